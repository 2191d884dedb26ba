#include "sources/import/tcp.h"

#include <inttypes.h>
#include <stdlib.h>

#include "requests/matchers/content.h"
#include "sources/import/tcp_requests.h"
#include "sources/import/transfer.h"

#define CONNECTIONS_MAX 65536
/* Sooner than this, the same packet again is the capture's copy, as from a bridge or a mirror. */
#define COPY_NS MILLISECOND
/* Queues of a NIC or of the capture can put stamps this far out of order. */
#define DISORDER_NS MILLISECOND

struct tcp_capture *tcp_capture_new(const struct job *job)
{
    struct tcp_capture *capture = calloc(1, sizeof(*capture));
    if (!capture)
        return NULL;
    capture->job = job;
    TAILQ_INIT(&capture->by_age);
    capture->roles = roles_new(job->settings);
    capture->pool = request_pool_new(&tcp_source, capture, &content_matcher);
    if (capture->roles && capture->pool)
        return capture;
    tcp_capture_free(capture);
    return NULL;
}

static void free_connection(void *connection)
{
    request_table_free(((struct connection *)connection)->table);
    free(connection);
}

void tcp_capture_free(struct tcp_capture *capture)
{
    if (!capture)
        return;
    hash_table_free(&capture->connections, free_connection);
    request_pool_free(capture->pool);
    free(capture->roles);
    free(capture);
}

static void set_server(struct tcp_capture *capture, struct connection *connection,
                       struct sender *server)
{
    connection->server = server;
    connection->vantage = roles_add_server(capture->roles, &server->endpoint);
}

static void close_connection(struct tcp_capture *capture, struct connection *connection,
                             enum outcome outcome)
{
    tcp_requests_end(connection, outcome, false);
    capture->without_roles += !connection->server && connection->had_data;
    hash_table_remove(&capture->connections, &connection->link);
    TAILQ_REMOVE(&capture->by_age, connection, by_age);
    free_connection(connection);
}

static void begin_sending(struct sender *sender, uint32_t sequence)
{
    sender->has_sent = true;
    sender->origin = sender->next = sender->acknowledged = sender->hole_end = sequence;
}

static void move_on(struct sender *sender, uint32_t next)
{
    sender->position += next - sender->next;
    sender->next = next;
}

static void take_syn(struct tcp_capture *capture, struct connection *connection,
                     struct sender *from, const struct segment *segment)
{
    if (from->has_sent) {
        bool is_copy = connection->now_ns - from->syn_ns < COPY_NS;
        capture->retransmits += !is_copy;
        from->syn_ns = is_copy ? from->syn_ns : 0;
        return;
    }
    begin_sending(from, segment->sequence + 1);
    from->syn_ns = connection->now_ns;
    connection->is_new = true;
    if (!connection->table)
        set_server(capture, connection,
                   (segment->flags & TH_ACK) ? from : other_end(connection, from));
}

static void end_handshake(struct tcp_capture *capture, struct connection *connection)
{
    struct sender *server = connection->server, *client = other_end(connection, server);
    int64_t by_server = max_i64(server->syn_ns - client->syn_ns, 0);
    int64_t by_client = max_i64(connection->now_ns - server->syn_ns, 0);
    connection->vantage =
        roles_add_handshake(capture->roles, &server->endpoint, by_server, by_client);
    connection->handshake_ns = by_server + by_client;
    client->syn_ns = server->syn_ns = 0;
}

static void take_acknowledgement(struct tcp_capture *capture, struct connection *connection,
                                 struct sender *of, const struct segment *segment)
{
    if (!of->has_sent)
        begin_sending(of, segment->acknowledged);
    if (sequence_before(of->acknowledged, segment->acknowledged))
        of->acknowledged = segment->acknowledged;
    tcp_requests_acknowledge(connection, of, segment);
    if (sequence_before(of->next + of->has_finished, segment->acknowledged)) {
        tcp_requests_leave_out(capture, connection);
        move_on(of, segment->acknowledged);
    }
}

static void take_old_data(struct tcp_capture *capture, struct connection *connection,
                          struct sender *from, const struct segment *segment)
{
    int64_t now_ns = connection->now_ns;
    uint32_t end = segment->sequence + segment->bytes;
    bool is_needed = sequence_before(from->acknowledged, end);
    if (segment->bytes == 1 && end == from->next && !is_needed)
        return; /* a keep-alive */
    if (segment->sequence == from->latest_sequence && segment->ip_id == from->latest_ip_id &&
        now_ns - from->latest_ns < COPY_NS) {
        capture->copies++;
        return;
    }
    /* No sender can learn of a hole, and fill it, in less than a round trip. */
    bool was_overtaken = sequence_before(segment->sequence, from->hole_end) &&
                         now_ns - from->hole_ns <
                             (connection->handshake_ns ? connection->handshake_ns : DISORDER_NS);
    if (was_overtaken)
        sink_tally(capture->job->sink, (struct tally_window){TALLY_REORDERED, 1, now_ns, now_ns});
    capture->retransmits += !was_overtaken;
    if (is_needed && connection->table)
        tcp_requests_delay(connection, from, segment, was_overtaken);
}

static void find_server_by_content(struct tcp_capture *capture, struct connection *connection,
                                   struct sender *from, const struct segment *segment)
{
    enum likeness likeness =
        content_likeness(segment->payload, segment->captured, segment->bytes, false);
    struct sender *other = other_end(connection, from);
    if (likeness == ONLY_REQUEST)
        set_server(capture, connection, other);
    else if (likeness == UNLIKE_REQUEST && connection->may_have_asked == other)
        set_server(capture, connection, from);
    connection->may_have_asked = likeness == LIKE_REQUEST ? from : NULL;
}

static void make_table(struct tcp_capture *capture, struct connection *connection,
                       struct sender *from, const struct segment *segment)
{
    const struct job *job = capture->job;
    struct sender *ends = connection->senders;
    for (size_t i = 0; i < 2 && !connection->server; i++)
        if (roles_is_server(capture->roles, &ends[i].endpoint, &ends[!i].endpoint))
            set_server(capture, connection, &ends[i]);
    if (!connection->server)
        find_server_by_content(capture, connection, from, segment);
    if (!connection->server)
        return;
    struct connection_facts facts = {
        job->sink,
        names_keep(job->context->names, endpoint_name(&connection->server->endpoint).text),
        job->settings->link_mode,
        .is_new = connection->is_new,
        .names = job->context->names,
        .watched_ns = capture->first_ns};
    connection->table = request_table_new(capture->pool, &facts, connection);
}

static void take_new_data(struct tcp_capture *capture, struct connection *connection,
                          struct sender *from, const struct segment *segment)
{
    connection->had_data = true;
    if (sequence_before(from->next, segment->sequence)) {
        from->hole_end = segment->sequence;
        from->hole_ns = connection->now_ns;
    }
    capture->retransmits += sequence_before(segment->sequence, from->next);
    if (!connection->table)
        make_table(capture, connection, from, segment);
    if (connection->table)
        tcp_requests_add(connection, from, segment);
    move_on(from, segment->sequence + segment->bytes);
}

static void take_data(struct tcp_capture *capture, struct connection *connection,
                      struct sender *from, struct segment segment)
{
    segment.sequence += (segment.flags & TH_SYN) != 0;
    if (sequence_before(from->next, segment.sequence + segment.bytes))
        take_new_data(capture, connection, from, &segment);
    else
        take_old_data(capture, connection, from, &segment);
    from->latest_sequence = segment.sequence;
    from->latest_ip_id = segment.ip_id;
    from->latest_ns = connection->now_ns;
}

static void take_fin(struct connection *connection, struct sender *from,
                     const struct segment *segment)
{
    from->has_finished = true;
    if (!connection->closed_ns) {
        connection->closed_ns = connection->now_ns;
        connection->closer = party_of(connection, from);
    }
    const struct request *open = connection->table ? request_table_newest(connection->table) : NULL;
    if (from == connection->server && open && lacks_reply(open) && from->next == segment->sequence)
        tcp_requests_end(connection, OUTCOME_CLOSED, false);
}

static struct sender *sender_of(struct connection *connection, const struct segment *segment)
{
    return &connection->senders[!endpoints_equal(&connection->senders[0].endpoint, &segment->from)];
}

static void take_segment(struct tcp_capture *capture, struct connection *connection,
                         const struct segment *segment)
{
    struct sender *from = sender_of(connection, segment), *other = other_end(connection, from);
    if (segment->flags & TH_SYN)
        take_syn(capture, connection, from, segment);
    else if (other == connection->server && from->syn_ns && other->syn_ns)
        end_handshake(capture, connection);
    if (!from->has_sent)
        begin_sending(from, segment->sequence);
    if (segment->flags & TH_ACK)
        take_acknowledgement(capture, connection, other, segment);
    if (segment->bytes)
        take_data(capture, connection, from, *segment);
    if (segment->flags & TH_FIN)
        take_fin(connection, from, segment);
    if (connection->table)
        request_table_settle(connection->table);
    /* Until the last data is acknowledged, it may yet be sent again. */
    if (from->has_finished && other->has_finished &&
        !sequence_before(from->acknowledged, from->next) &&
        !sequence_before(other->acknowledged, other->next))
        close_connection(capture, connection, OUTCOME_CLOSED);
}

static bool is_its_segment(struct connection *connection, const struct segment *segment)
{
    const struct sender *from = sender_of(connection, segment);
    return endpoints_equal(&from->endpoint, &segment->from) &&
           endpoints_equal(&other_end(connection, from)->endpoint, &segment->to);
}

static struct connection *open_connection(struct tcp_capture *capture,
                                          const struct segment *segment)
{
    if (capture->connections.count == CONNECTIONS_MAX) {
        capture->crowded_out++;
        close_connection(capture, TAILQ_FIRST(&capture->by_age), OUTCOME_PENDING);
    }
    struct connection *connection = calloc(1, sizeof(*connection));
    if (connection) {
        connection->senders[0].endpoint = segment->from;
        connection->senders[1].endpoint = segment->to;
        hash_table_add(&capture->connections, &connection->link, segment_hash(segment));
        TAILQ_INSERT_TAIL(&capture->by_age, connection, by_age);
    }
    return connection;
}

/* NULL if there is none, or the segment has ended it. */
static struct connection *find_connection(struct tcp_capture *capture,
                                          const struct segment *segment, int64_t time_ns)
{
    struct connection *connection = hash_table_first(&capture->connections, segment_hash(segment));
    while (connection && !is_its_segment(connection, segment))
        connection = hash_table_next(&connection->link);
    if (!connection)
        return NULL;
    TAILQ_REMOVE(&capture->by_age, connection, by_age);
    TAILQ_INSERT_TAIL(&capture->by_age, connection, by_age);
    bool clock_went_back = time_ns < connection->now_ns - DISORDER_NS;
    if (clock_went_back)
        tcp_requests_leave_out(capture, connection);
    connection->now_ns = clock_went_back ? time_ns : max_i64(connection->now_ns, time_ns);
    const struct sender *from = sender_of(connection, segment);
    bool is_reset = segment->flags & TH_RST;
    bool is_reused = (segment->flags & (TH_SYN | TH_ACK)) == TH_SYN && from->has_sent &&
                     from->origin != segment->sequence + 1;
    if (!is_reset && !is_reused)
        return connection;
    close_connection(capture, connection, is_reset ? OUTCOME_RESET : OUTCOME_PENDING);
    return NULL;
}

/* Nobody waits for an import's messages, so they keep their order behind one that is in doubt. */
static void emit_finished(struct tcp_capture *capture, int64_t now_ns)
{
    for (struct request *held; (held = request_pool_emit_until_held(capture->pool)) != NULL;) {
        request_table_review(((struct captured_request *)held)->table, now_ns);
        if (held->is_held)
            return;
    }
}

int tcp_capture_add(struct tcp_capture *capture, const struct segment *segment, int64_t time_ns,
                    struct error *err)
{
    struct connection *connection = find_connection(capture, segment, time_ns);
    if (!capture->first_ns)
        capture->first_ns = time_ns;
    if (!connection && !(segment->flags & TH_RST) &&
        (segment->bytes || (segment->flags & TH_SYN))) {
        if (!(connection = open_connection(capture, segment)))
            return fail_memory(err);
        connection->now_ns = time_ns;
    }
    if (connection)
        take_segment(capture, connection, segment);
    emit_finished(capture, time_ns);
    return 0;
}

static void tell_of_omissions(const struct tcp_capture *capture)
{
    const struct sink *sink = capture->job->sink;
    if (capture->without_roles)
        sink_note(sink, NOTE_WARNING,
                  "TCP connections that began before the capture were left out (%s), as nothing "
                  "shows which end serves; name the server's port with --port",
                  format_count(capture->without_roles).text);
    if (capture->unseen)
        sink_note(sink, NOTE_WARNING,
                  "turns were left out (%s) where the capture missed their packets or its clock "
                  "went back; capture both directions, with a larger buffer (tcpdump -B)",
                  format_count(capture->unseen).text);
    if (capture->crowded_out)
        sink_note(sink, NOTE_WARNING,
                  "over %s TCP connections were open at once, which is the limit, so the quietest "
                  "were ended early (%s); narrow the capture with --port",
                  format_count(CONNECTIONS_MAX).text, format_count(capture->crowded_out).text);
    if (request_pool_refusals(capture->pool))
        sink_note(sink, NOTE_WARNING,
                  "too many requests were open at once, so writes were left out (%s); narrow the "
                  "capture with --port",
                  format_count(request_pool_refusals(capture->pool)).text);
    if (capture->copies)
        sink_note(sink, NOTE_WARNING,
                  "the capture has copies of TCP segments (%s), which were "
                  "passed over",
                  format_count(capture->copies).text);
}

void tcp_capture_finish(struct tcp_capture *capture, int64_t end_ns)
{
    while (capture->connections.count) {
        struct connection *connection = TAILQ_FIRST(&capture->by_age);
        connection->now_ns = max_i64(connection->now_ns, end_ns);
        close_connection(capture, connection, OUTCOME_PENDING);
        emit_finished(capture, end_ns);
    }
    const struct sink *sink = capture->job->sink;
    sink_fact(sink, "import.tcp_retransmits", "%" PRIu64, capture->retransmits);
    tell_of_omissions(capture);
    if (capture->any_called)
        sink_note(
            sink, NOTE_BLIND_SPOT,
            "For calls, 'remote' is everything from the capture to the server and back; if it "
            "was made on the server itself, give --at server.");
    if (capture->any_unpaired)
        sink_note(sink, NOTE_BLIND_SPOT,
                  "TCP data outside any turn has no reply to be timed by, so it takes no time "
                  "unless it waits for a retransmit.");
    if (capture->any_called || capture->any_served)
        sink_note(sink, NOTE_BLIND_SPOT,
                  "A capture sees only packets: not what a host was doing, nor a segment that was "
                  "lost before it got there; 'whylate trace' on the host sees more.");
}
