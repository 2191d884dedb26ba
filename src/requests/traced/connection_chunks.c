#include "requests/traced/connection_chunks.h"

#include "requests/traced/connection_state.h"
#include "requests/traced/reaction.h"

/* Of a measured round trip, this much may be spent after the stamps at the socket. */
#define RTT_IN_HOST_NS (20 * MICROSECOND)
/* Framed data that lay unread for less may be a ping or a goodbye. */
#define HUNG_READ_NS (100 * MILLISECOND)

static void use(struct connection *connection)
{
    if (!connection->is_used && connection->raw_view)
        raw_view_set_traced(connection->raw_view);
    connection->is_used = true;
}

/* Returns whether the holders need hear no more of it. */
static bool add_chunk(struct connection *connection, const struct chunk *chunk,
                      struct whole_call call)
{
    struct division *division = &connection->context->connections->division;
    division_begin(division, connection->context, call);
    if (!connection_table(connection))
        return false;
    request_table_add(connection->table, chunk);
    bool was_taken = division_end(division, connection->table, &connection->line);
    if (connection->context->settings->reads_payloads && !connection->tls)
        payload_limit_update(&connection->limiter, connection->context->tables,
                             &connection->setup.key, connection->table, chunk, call.send != NULL);
    /* A ping or a window update is no message, and takes no thread away from a request. */
    return was_taken || chunk->layer != LAYER_WIRE || connection_is_framed(connection);
}

/* By whether the data came too soon to be an answer to the last send. */
static enum crossing crossing_of(const struct connection *connection, const struct inbound *read)
{
    int64_t arrived_ns = arrival_start(&read->first), sent_ns = connection->last_send.call_ns;
    int64_t rtt_ns = read->least_rtt_us == UINT32_MAX ? 0 : read->least_rtt_us * MICROSECOND;
    if (!read->tid)
        return CROSSING_UNKNOWN;
    return arrived_ns && (arrived_ns < sent_ns ||
                          max_i64(read->first.transport_ns, read->first.readable_ns) <
                              sent_ns + (rtt_ns - RTT_IN_HOST_NS) * 3 / 4)
               ? CROSSING_SEEN
               : CROSSING_NONE;
}

static bool has_tls(struct connection *connection, struct seen_bytes seen)
{
    struct tls_sessions *sessions = connection->context->tls;
    if (sessions && !connection->tls && !connection->setup.key.is_udp && tls_begins_record(seen))
        connection->tls = tls_stream_new(sessions, connection);
    return connection->tls;
}

static void make_plaintext(struct chunk *chunk, const struct plaintext *plaintext)
{
    chunk->layer = LAYER_PLAINTEXT;
    chunk->range = plaintext->range;
    chunk->wire = plaintext->wire;
    chunk->seen = &plaintext->seen;
    chunk->seen_count = plaintext->seen.size > 0;
}

/* `plaintext` is NULL for a read of the socket itself. */
static bool add_inbound(struct connection *connection, const struct inbound *read,
                        struct unread_queue *unread, struct seen_bytes seen,
                        const struct plaintext *plaintext)
{
    int64_t arrived_ns = arrival_start(&read->first);
    struct chunk chunk = {
        .from = connection->setup.serves ? CLIENT : SERVER,
        .range = {read->position, read->position + read->bytes},
        .seen = &seen,
        .seen_count = seen.size > 0,
        .first_ns = arrived_ns ? arrived_ns : read->read_ns,
        .last_ns = read->newest_ns ? read->newest_ns : read->read_ns,
        .now_ns = read->read_ns,
        .crossing = crossing_of(connection, read),
    };
    if (plaintext)
        make_plaintext(&chunk, plaintext);
    else if (unread && has_tls(connection, seen))
        tls_stream_add_read(connection->tls, &chunk, read, unread);
    if (connection->write_read_ns && !read->repair_ns)
        chunk.pause_ns = max_i64(arrived_ns - connection->write_read_ns, 0);
    if (chunk.layer != LAYER_CIPHERTEXT)
        connection->write_read_ns = read->ends_write ? read->read_ns : 0;
    return add_chunk(
        connection, &chunk,
        (struct whole_call){&connection->calls, NULL, read, unread, plaintext != NULL});
}

void connection_read(struct connection *connection, const struct inbound *read,
                     struct unread_queue *unread, struct seen_bytes seen)
{
    const struct traffic_context *context = connection->context;
    use(connection);
    if (context->reactions && connection->is_input) {
        calls_service(context, &connection->calls);
        calls_read(context, &connection->calls, read, reactions_read(context, read));
    } else if (context->reactions || !add_inbound(connection, read, unread, seen, NULL)) {
        calls_read(context, &connection->calls, read, NULL);
    }
}

void connection_read_plaintext(struct connection *connection)
{
    for (struct plaintext plaintext; tls_stream_next_read(connection->tls, &plaintext);)
        add_inbound(connection, &plaintext.read, NULL, plaintext.seen, &plaintext);
}

/* Nobody has seen its bytes, so it is one turn, of which the matcher need not hear. */
static void add_unread_frames(struct connection *connection, const struct inbound *unread)
{
    struct request_pool *pool = connection->context->pool;
    struct request *request = unread->read_ns - unread->newest_ns < HUNG_READ_NS
                                  ? NULL
                                  : request_pool_get(pool, connection->calls.service, LINK_TURN);
    if (!request)
        return;
    connection_adopt(connection, as_traced(request));
    as_traced(request)->in = *unread;
    request->halves[CLIENT].has_data = true;
    request->outcome = OUTCOME_PENDING;
    request->end_ns = request->active_ns = unread->read_ns;
    request_pool_finish(pool, request);
}

void connection_add_unread(struct connection *connection, const struct inbound *unread)
{
    const struct traced_request *open = connection_newest(connection);
    if (connection->spans_loss || (open && lacks_reply(&open->request)))
        return;
    if (connection_is_framed(connection))
        add_unread_frames(connection, unread);
    else
        add_inbound(connection, unread, NULL, (struct seen_bytes){0}, NULL);
}

/* Adds the send's chunk, and then any plaintext in it. Returns as add_chunk() does. */
static bool add_outbound(struct connection *connection, struct chunk chunk,
                         const struct outbound *send)
{
    struct whole_call call = {&connection->calls, .send = send};
    bool is_dealt_with = add_chunk(connection, &chunk, call);
    for (struct plaintext plaintext;
         connection->tls && tls_stream_next_sent(connection->tls, &plaintext);) {
        make_plaintext(&chunk, &plaintext);
        add_chunk(connection, &chunk, call);
        chunk.continues_write = true;
        chunk.pause_ns = 0;
    }
    return is_dealt_with;
}

struct traced_request *connection_send(struct connection *connection, const struct outbound *send,
                                       struct written written)
{
    const struct traffic_context *context = connection->context;
    struct chunk chunk = {
        .from = local_party(connection),
        .range = {send->start, send->start + written.size},
        .seen = &written.seen,
        .seen_count = written.seen.size > 0,
        .first_ns = send->last_call_ns,
        .last_ns = send->last_call_ns,
        .now_ns = send->last_call_ns,
        .tid = send->tid,
        /* The hook fires for each piece of a long call, and the end that it promises is the same.
         */
        .continues_write = !connection->setup.key.is_udp &&
                           connection->last_send.tid == send->tid &&
                           connection->last_send.end == written.call_end,
    };
    connection_set_written(connection, send->start);
    if (has_tls(connection, written.seen)) {
        tls_stream_add_send(connection->tls, &chunk, send->pid);
        connection_read_plaintext(connection);
    }
    const struct traced_request *before = connection_last_sent(connection);
    if (before)
        chunk.pause_ns = span_length(outbound_idle(&before->out, send));
    connection->last_send = (struct last_send){send->last_call_ns, written.call_end, send->tid};
    if (send->cpu != NO_CPU)
        use(connection);
    if ((!context->reactions || connection->is_output) && add_outbound(connection, chunk, send))
        return connection_last_sent(connection);
    calls_send(context, &connection->calls, send, NULL, false);
    return NULL;
}
