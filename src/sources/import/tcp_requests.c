#include "sources/import/tcp_requests.h"

#include "sources/import/transfer.h"

/* No path has smaller segments, so one below this was the last of its write. */
#define FULL_SEGMENT_MIN 500

static struct request *latest_request(const struct connection *connection,
                                      const struct sender *sender)
{
    return connection->table ? request_table_latest(connection->table, party_of(connection, sender))
                             : NULL;
}

/* How far its data has been acknowledged. */
static uint64_t acknowledged_position(const struct sender *sender)
{
    return sender->position - (sequence_before(sender->acknowledged, sender->next)
                                   ? sender->next - sender->acknowledged
                                   : 0);
}

static struct transfer *latest_transfer(const struct connection *connection,
                                        const struct sender *sender)
{
    struct captured_request *captured =
        (struct captured_request *)latest_request(connection, sender);
    return captured ? &captured->transfers[party_of(connection, sender)] : NULL;
}

static void take(void *owner, struct request *request, struct byte_range range, enum taking how)
{
    struct connection *connection = owner;
    struct captured_request *captured = (struct captured_request *)request;
    const struct sender *local = connection->vantage == VANTAGE_SERVER
                                     ? connection->server
                                     : other_end(connection, connection->server);
    enum party from = party_of(connection, connection->writing);
    struct transfer more = {.first_ns = connection->now_ns, .last_ns = connection->now_ns};
    (void)range;
    captured->table = connection->table;
    captured->local = party_of(connection, local);
    captured->flow =
        (struct flow){local->endpoint, other_end(connection, local)->endpoint, TRANSPORT_TCP};
    if (how != TAKING_MORE) {
        captured->transfers[from] = more;
    } else {
        more.has_writes = !connection->writing->is_within_write;
        transfer_extend(&captured->transfers[from], &more);
    }
}

/* The D-SACK that shows a retransmit to be needless may follow the first copy's acknowledgement. */
static bool may_prove_needless(const struct connection *connection, const struct request *request)
{
    const struct transfer *reply = &((const struct captured_request *)request)->transfers[SERVER];
    return reply->latest_wait_ns && connection->now_ns - transfer_end(reply) < SILENCE_NS;
}

/* A party's latest write may be sent again until it is acknowledged. A reply proves a request. */
static bool has_left(void *owner, const struct request *request, bool surely)
{
    const struct connection *connection = owner;
    const struct half *reply = &request->halves[SERVER];
    if (request->link == LINK_EXACT && reply->has_data)
        return surely || (acknowledged_position(connection->server) >= reply->range.end &&
                          !may_prove_needless(connection, request));
    for (const struct sender *from = connection->senders; from < connection->senders + 2; from++)
        if ((surely || !request->is_paired) && latest_request(connection, from) == request &&
            sequence_before(from->acknowledged, from->next))
            return false;
    return true;
}

static void emit(void *context, struct request *request)
{
    struct tcp_capture *capture = context;
    const struct captured_request *captured = (const struct captured_request *)request;
    if (request->is_paired)
        *(captured->local == SERVER ? &capture->any_served : &capture->any_called) = true;
    else
        capture->any_unpaired = true;
    captured_emit(captured, capture->job);
}

const struct request_source tcp_source = {sizeof(struct captured_request),
                                          sizeof(struct captured_request),
                                          take,
                                          captured_join,
                                          has_left,
                                          .emit = emit};

void tcp_requests_end(struct connection *connection, enum outcome outcome, bool may_resume)
{
    if (connection->table)
        request_table_end(connection->table,
                          &(struct ending){outcome, connection->now_ns, connection->closed_ns,
                                           connection->closer},
                          may_resume);
}

void tcp_requests_leave_out(struct tcp_capture *capture, struct connection *connection)
{
    struct request_table *table = connection->table;
    connection->missed_data = true;
    for (struct request *open = table ? request_table_oldest(table) : NULL; open;
         open = request_table_next(table, open)) {
        capture->unseen += open->is_paired && !open->is_hidden && !open->whole.serial;
        open->is_hidden |= open->is_paired;
    }
}

void tcp_requests_acknowledge(struct connection *connection, const struct sender *of,
                              const struct segment *segment)
{
    struct transfer *transfer = latest_transfer(connection, of);
    for (struct request *request = NULL;
         segment->reports_duplicate && connection->table &&
         (request = request_table_next(connection->table, request)) != NULL;)
        if (request->link == LINK_EXACT || request == latest_request(connection, of))
            transfer_undo_wait(
                &((struct captured_request *)request)->transfers[party_of(connection, of)]);
    if (transfer)
        transfer->met_closed_window |= segment->window == 0;
}

static void delay(struct request *request, enum party party, bool was_overtaken, int64_t now_ns)
{
    struct transfer *transfer = &((struct captured_request *)request)->transfers[party];
    if (now_ns < transfer_end(transfer))
        return;
    if (was_overtaken) {
        transfer_extend(transfer, &(struct transfer){.last_ns = now_ns});
    } else {
        transfer->latest_wait_ns = now_ns - transfer_end(transfer);
        transfer->waited_after_ns += transfer->latest_wait_ns;
    }
}

/* All that was sent from there on is held behind the hole. A request that has a reply was not. */
void tcp_requests_delay(struct connection *connection, const struct sender *from,
                        const struct segment *segment, bool was_overtaken)
{
    enum party party = party_of(connection, from);
    uint32_t sent_since = from->next - segment->sequence;
    for (struct request *request = NULL;
         (request = request_table_next(connection->table, request)) != NULL;)
        if (request->link == LINK_EXACT && request->halves[party].has_data &&
            request->halves[party].range.end > from->position - sent_since &&
            (party == SERVER || lacks_reply(request)))
            delay(request, party, was_overtaken, connection->now_ns);
    /* Of turns, earlier writes are gone, and only the latest can be held. */
    struct request *turn = latest_request(connection, from);
    if (turn && turn->link != LINK_EXACT &&
        (!turn->is_paired || turn->whole.serial ||
         sent_since - segment->bytes < turn->halves[party].bytes))
        delay(turn, party, was_overtaken, connection->now_ns);
}

/* No timer runs in a capture, so what a silence has ended is found out when data comes again. */
static void catch_up(struct connection *connection, const struct sender *from)
{
    struct request_table *table = connection->table;
    const struct request *open = request_table_newest(table);
    bool is_awaited = open && lacks_reply(open) && request_table_expects_replies(table);
    if (connection->missed_data && from != connection->server) {
        connection->missed_data = false;
        request_table_abandon(table);
    } else if (!is_awaited &&
               request_table_is_overdue(table, connection->now_ns - connection->data_ns)) {
        tcp_requests_end(connection, OUTCOME_PENDING, !connection->missed_data);
    }
    request_table_review(table, connection->now_ns);
    connection->data_ns = connection->now_ns;
}

void tcp_requests_add(struct connection *connection, struct sender *from,
                      const struct segment *segment)
{
    catch_up(connection, from);
    uint32_t new_bytes = segment->sequence + segment->bytes - from->next;
    const struct transfer *before = latest_transfer(connection, from);
    const struct sender *other = other_end(connection, from);
    int64_t now_ns = connection->now_ns;
    uint32_t old = new_bytes < segment->bytes ? segment->bytes - new_bytes : 0;
    struct seen_bytes seen = {new_bytes + old - segment->bytes,
                              segment->payload + min_size(old, segment->captured),
                              segment->captured - min_size(old, segment->captured)};
    struct chunk chunk = {
        .from = party_of(connection, from),
        .range = {from->position, from->position + new_bytes},
        .seen = &seen,
        .seen_count = seen.size > 0,
        .first_ns = now_ns,
        .last_ns = now_ns,
        .now_ns = now_ns,
        .pause_ns =
            before && !from->is_within_write ? max_i64(now_ns - transfer_end(before), 0) : 0,
        .crossing =
            sequence_before(segment->acknowledged, other->next) ? CROSSING_SEEN : CROSSING_NONE,
        .continues_write = from->is_within_write,
    };
    connection->writing = from;
    request_table_add(connection->table, &chunk);
    from->is_within_write = !(segment->flags & TH_PUSH) && segment->bytes >= FULL_SEGMENT_MIN;
}
