/* A connection whose bytes a test makes up, and the requests that the matchers find in them. */
#pragma once

#include <inttypes.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "requests/matchers/content.h"
#include "requests/table.h"

enum wire_flag {
    WIRE_IS_OLD = 1 << 0, /* older than the trace */
    WIRE_IS_UDP = 1 << 1,
    WIRE_SHOWS_BYTES = 1 << 2, /* each line ends with the sizes of the request and its reply */
};

struct wire {
    struct names *names;
    struct request_pool *pool;
    struct request_table *table;
    struct sink sink;
    unsigned flags;
    uint64_t positions[2];
    int64_t now_ns;
    uint64_t losses, pushed;
    struct buffer lines;
};

static inline void wire_take(void *owner __attribute__((unused)),
                             struct request *request __attribute__((unused)),
                             struct byte_range range, enum taking how __attribute__((unused)))
{
    if (range.start > range.end)
        abort();
}

static inline void wire_join(struct request *whole __attribute__((unused)),
                             const struct request *part __attribute__((unused)),
                             enum taking how __attribute__((unused)))
{
}

static inline bool wire_has_left(void *owner __attribute__((unused)),
                                 const struct request *request __attribute__((unused)),
                                 bool surely __attribute__((unused)))
{
    return true;
}

/* "redis GET -> OK", and then in brackets whatever is unusual. */
static inline void wire_emit(void *context, struct request *request)
{
    struct wire *wire = context;
    struct buffer *out = &wire->lines;
    const struct operation *operation = &request->operation;
    if (!request->halves[CLIENT].has_data) {
        wire->pushed += operation->protocol ? request->halves[SERVER].bytes : 0;
        return;
    }
    buffer_printf(out, "%s %s", operation->protocol ? protocol_name(operation->protocol) : "?",
                  operation->name ? operation->name : "?");
    if (operation->status)
        buffer_printf(out, " -> %s", operation->status);
    if (request->link != LINK_EXACT)
        buffer_printf(out, " [%s]", request->is_paired ? link_name(request->link) : "unpaired");
    if (request->outcome != OUTCOME_OK)
        buffer_printf(out, " [%s]", outcome_name(request->outcome));
    buffer_puts(out, operation->flags & OPERATION_FAILED ? " [failed]" : "");
    buffer_puts(out, operation->flags & OPERATION_WAITS ? " [waits]" : "");
    buffer_puts(out, operation->flags & OPERATION_SETS_UP ? " [sets up]" : "");
    for (size_t i = 0; trace_context_is_set(&operation->trace) && i < 24; i++)
        buffer_printf(out, "%s%02x", i % 16 ? "" : " ", ((const uint8_t *)&operation->trace)[i]);
    if (wire->flags & WIRE_SHOWS_BYTES)
        buffer_printf(out, " %" PRIu64 "/%" PRIu64, request->halves[CLIENT].bytes,
                      request->halves[SERVER].bytes);
    buffer_puts(out, "\n");
}

static inline void wire_put(void *context, const struct record *record)
{
    if (record->type == RECORD_TALLY && record->tally.what == TALLY_FRAMING_LOST)
        ((struct wire *)context)->losses += (uint64_t)record->tally.count;
}

static inline void wire_open(struct wire *wire, unsigned flags)
{
    static const struct request_source source = {
        sizeof(struct request), sizeof(struct request), wire_take, wire_join,
        wire_has_left,          .emit = wire_emit};
    *wire = (struct wire){names_new(), .sink = {wire_put, wire}, .flags = flags, .now_ns = SECOND};
    wire->pool = request_pool_new(&source, wire, &content_matcher);
    struct connection_facts facts = {&wire->sink, "service", .is_new = !(flags & WIRE_IS_OLD),
                                     .is_udp = flags & WIRE_IS_UDP, .names = wire->names};
    wire->table = wire->pool ? request_table_new(wire->pool, &facts, wire) : NULL;
    if (!wire->names || !wire->table)
        abort();
}

/* One read or send of `size` bytes, of which those pieces are seen. */
static inline void wire_send_pieces(struct wire *wire, enum party from, uint64_t size,
                                    const struct seen_bytes *pieces, size_t count)
{
    int64_t now_ns = wire->now_ns += MICROSECOND;
    uint64_t start = wire->positions[from];
    wire->positions[from] += size;
    request_table_add(
        wire->table,
        &(struct chunk){
            from, {start, start + size}, pieces, count, now_ns, now_ns, .now_ns = now_ns});
    request_table_settle(wire->table);
    request_pool_emit(wire->pool, INT64_MAX);
}

/* The first `seen` bytes are copied, so that a read past them is caught. */
static inline void wire_send(struct wire *wire, enum party from, const void *bytes, uint64_t size,
                             size_t seen)
{
    uint8_t *copy = malloc(max_size(seen, 1));
    if (!copy)
        abort();
    wire_send_pieces(wire, from, size, &(struct seen_bytes){0, memcpy(copy, bytes, seen), seen},
                     seen > 0);
    free(copy);
}

/* The server closes. Returns a line for each request as it finished; release it with free(). */
static inline char *wire_close(struct wire *wire)
{
    request_table_end(wire->table,
                      &(struct ending){OUTCOME_CLOSED, wire->now_ns, wire->now_ns, SERVER}, false);
    request_table_free(wire->table);
    request_pool_emit(wire->pool, INT64_MAX);
    request_pool_free(wire->pool);
    names_free(wire->names);
    if (wire->pushed)
        buffer_printf(&wire->lines, "pushed %" PRIu64 "\n", wire->pushed);
    if (wire->losses)
        buffer_printf(&wire->lines, "lost %" PRIu64 "\n", wire->losses);
    buffer_add(&wire->lines, "", 1);
    return (char *)wire->lines.data;
}
