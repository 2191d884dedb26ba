#include "sources/import/udp.h"

#include <stdlib.h>

#include "base/hash_table.h"
#include "requests/matchers/content.h"
#include "requests/table.h"
#include "sources/import/roles.h"
#include "sources/import/transfer.h"

#define EXCHANGES_MAX 65536

/* A client's port and a server's, for as long as a request is open between them. */
struct exchange {
    struct hash_link link;
    TAILQ_ENTRY(exchange) by_age;
    struct endpoint ends[2]; /* by party */
    struct request_table *table;
    enum party local, writing;
    uint64_t positions[2];
    int64_t stamp_ns; /* of its latest datagram */
    int64_t now_ns;   /* the same, but it never goes back */
};

struct udp_capture {
    const struct job *job;
    struct roles *roles;
    struct request_pool *pool;
    struct hash_table exchanges;
    TAILQ_HEAD(, exchange) by_age; /* the one that has been quiet longest is first */
    uint64_t crowded_out;
};

static void take(void *owner, struct request *request, struct byte_range range, enum taking how)
{
    const struct exchange *exchange = owner;
    struct captured_request *captured = (struct captured_request *)request;
    const struct endpoint *ends = exchange->ends;
    (void)range, (void)how;
    captured->local = exchange->local;
    captured->flow = (struct flow){ends[exchange->local], ends[!exchange->local], TRANSPORT_UDP};
    captured->transfers[exchange->writing] =
        (struct transfer){.first_ns = exchange->stamp_ns, .last_ns = exchange->stamp_ns};
}

static bool has_left(void *owner, const struct request *request, bool surely)
{
    (void)owner, (void)request, (void)surely;
    return true;
}

static void emit(void *context, struct request *request)
{
    captured_emit((const struct captured_request *)request, ((struct udp_capture *)context)->job);
}

struct udp_capture *udp_capture_new(const struct job *job)
{
    static const struct request_source source = {sizeof(struct captured_request),
                                                 sizeof(struct captured_request),
                                                 take,
                                                 captured_join,
                                                 has_left,
                                                 .emit = emit};
    struct udp_capture *capture = calloc(1, sizeof(*capture));
    if (!capture)
        return NULL;
    capture->job = job;
    TAILQ_INIT(&capture->by_age);
    capture->roles = roles_new(job->settings);
    capture->pool = request_pool_new(&source, capture, &content_matcher);
    if (capture->roles && capture->pool)
        return capture;
    udp_capture_free(capture);
    return NULL;
}

static void free_exchange(void *exchange)
{
    request_table_free(((struct exchange *)exchange)->table);
    free(exchange);
}

void udp_capture_free(struct udp_capture *capture)
{
    if (!capture)
        return;
    hash_table_free(&capture->exchanges, free_exchange);
    request_pool_free(capture->pool);
    free(capture->roles);
    free(capture);
}

static void close_exchange(struct udp_capture *capture, struct exchange *exchange, int64_t now_ns)
{
    int64_t end_ns = clamp_i64(now_ns, exchange->now_ns, exchange->now_ns + DATAGRAM_WAIT_NS);
    request_table_end(exchange->table, &(struct ending){OUTCOME_PENDING, .end_ns = end_ns}, false);
    hash_table_remove(&capture->exchanges, &exchange->link);
    TAILQ_REMOVE(&capture->by_age, exchange, by_age);
    free_exchange(exchange);
    request_pool_emit(capture->pool, INT64_MAX);
}

static enum party sender_of(const struct exchange *exchange, const struct segment *segment)
{
    return endpoints_equal(&exchange->ends[CLIENT], &segment->from) ? CLIENT : SERVER;
}

static struct exchange *find_exchange(struct udp_capture *capture, const struct segment *segment)
{
    struct exchange *exchange = hash_table_first(&capture->exchanges, segment_hash(segment));
    for (; exchange; exchange = hash_table_next(&exchange->link)) {
        enum party from = sender_of(exchange, segment);
        if (endpoints_equal(&exchange->ends[from], &segment->from) &&
            endpoints_equal(&exchange->ends[!from], &segment->to))
            break;
    }
    return exchange;
}

static struct exchange *open_exchange(struct udp_capture *capture, const struct segment *segment,
                                      int64_t now_ns)
{
    const struct job *job = capture->job;
    struct names *names = job->context->names;
    if (!TAILQ_EMPTY(&capture->by_age) && capture->exchanges.count == EXCHANGES_MAX) {
        capture->crowded_out++;
        close_exchange(capture, TAILQ_FIRST(&capture->by_age), now_ns);
    }
    struct connection_facts facts = {job->sink, names_keep(names, endpoint_name(&segment->to).text),
                                     job->settings->link_mode, .is_udp = true, .names = names};
    struct exchange *exchange = calloc(1, sizeof(*exchange));
    if (!exchange || !(exchange->table = request_table_new(capture->pool, &facts, exchange))) {
        free(exchange);
        return NULL;
    }
    exchange->ends[CLIENT] = segment->from;
    exchange->ends[SERVER] = segment->to;
    exchange->local =
        roles_add_server(capture->roles, &segment->to) == VANTAGE_SERVER ? SERVER : CLIENT;
    hash_table_add(&capture->exchanges, &exchange->link, segment_hash(segment));
    TAILQ_INSERT_TAIL(&capture->by_age, exchange, by_age);
    return exchange;
}

static void add_datagram(struct udp_capture *capture, struct exchange *exchange,
                         const struct segment *segment, int64_t time_ns)
{
    enum party from = exchange->writing = sender_of(exchange, segment);
    int64_t now_ns = exchange->now_ns = max_i64(exchange->now_ns, time_ns);
    uint64_t start = exchange->positions[from];
    struct chunk chunk = {
        .from = from,
        .range = {start, exchange->positions[from] += segment->bytes},
        .seen = &(struct seen_bytes){0, segment->payload, segment->captured},
        .seen_count = segment->captured > 0,
        .first_ns = now_ns,
        .last_ns = now_ns,
        .now_ns = now_ns,
    };
    exchange->stamp_ns = time_ns;
    TAILQ_REMOVE(&capture->by_age, exchange, by_age);
    TAILQ_INSERT_TAIL(&capture->by_age, exchange, by_age);
    request_table_add(exchange->table, &chunk);
    request_table_settle(exchange->table);
    request_pool_emit(capture->pool, INT64_MAX);
    if (!request_table_oldest(exchange->table))
        close_exchange(capture, exchange, now_ns);
}

int udp_capture_add(struct udp_capture *capture, const struct segment *segment, int64_t time_ns,
                    struct error *err)
{
    struct exchange *exchange;
    while ((exchange = TAILQ_FIRST(&capture->by_age)) != NULL &&
           time_ns - exchange->now_ns > DATAGRAM_WAIT_NS)
        close_exchange(capture, exchange, time_ns);
    if (!segment->bytes)
        return 0;
    if (!(exchange = find_exchange(capture, segment))) {
        /* A server's reply may be a second one, or to a question from before the capture. */
        if (content_likeness(segment->payload, segment->captured, segment->bytes, true) !=
            ONLY_REQUEST)
            return roles_knows_server(capture->roles, &segment->from);
        if (!(exchange = open_exchange(capture, segment, time_ns)))
            return fail_memory(err);
    }
    add_datagram(capture, exchange, segment, time_ns);
    return 1;
}

void udp_capture_finish(struct udp_capture *capture, int64_t end_ns)
{
    for (struct exchange *open = TAILQ_FIRST(&capture->by_age), *next; open; open = next) {
        next = TAILQ_NEXT(open, by_age);
        close_exchange(capture, open, end_ns);
    }
    if (capture->crowded_out)
        sink_note(capture->job->sink, NOTE_WARNING,
                  "over %s UDP ports awaited a reply at once, which is the limit, so the oldest "
                  "were ended early (%s); narrow the capture with --port",
                  format_count(EXCHANGES_MAX).text, format_count(capture->crowded_out).text);
}
