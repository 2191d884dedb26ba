#include "requests/traced/byte_streams.h"

#include <stdlib.h>

#include "requests/traced/connection_chunks.h"
#include "requests/traced/packets.h"
#include "requests/traced/payloads.h"

/* Of a connection that no traced thread has touched: it may belong to some other process. */
#define UNCLAIMED_UNREAD_MAX 64

/* Positions are TCP's sequence numbers, widened so that they never wrap. 0 stands for unknown. */
struct byte_streams {
    const struct traffic_context *context;
    struct connection *connection;
    int64_t called_ns; /* of the latest read or send */
    struct {
        uint64_t latest; /* position of any kind, to widen the next by */
        uint64_t arrived_end, read_end;
        uint64_t missing_bytes;
        int64_t hole_ns; /* since when those have held up the data behind them */
        struct unread_queue unread;
    } in;
    struct {
        uint64_t latest, written_end, left_end;
        uint64_t promised_end; /* by the latest send call, which may write less */
        uint64_t given_end;    /* the connection has had the bytes before this */
        struct outbound *rest; /* that call, if its last bytes have yet to be given; else NULL */
        int64_t left_ns;
        uint32_t ifindex;
        struct request_ref left_part; /* it has left, and so has every request before it */
    } out;
};

struct byte_streams *byte_streams_new(const struct traffic_context *context,
                                      struct connection *connection)
{
    struct byte_streams *streams = malloc(sizeof(*streams));
    if (streams)
        *streams = (struct byte_streams){context, .connection = connection};
    return streams;
}

void byte_streams_free(struct byte_streams *streams)
{
    if (!streams)
        return;
    free(streams->in.unread.items);
    free(streams->out.rest);
    free(streams);
}

/* Each event's number is well within 2 GiB of the last, though a whole reply's need not be. */
static uint64_t widen(uint64_t *latest, uint32_t sequence)
{
    if (!*latest)
        *latest = (UINT64_C(1) << 62) + sequence;
    return *latest += (uint64_t)(int32_t)(sequence - (uint32_t)*latest);
}

/* Returns how long a segment that fills a hole had held up the data behind it. */
static int64_t time_hole(struct byte_streams *streams, const struct trace_packet *event,
                         uint64_t skipped, bool fills)
{
    int64_t now = (int64_t)event->header.time_ns;
    uint64_t *missing = &streams->in.missing_bytes;
    if (!streams->in.unread.has_holes)
        *missing = 0;
    int64_t repair_ns = fills && *missing ? now - streams->in.hole_ns : 0;
    if (fills || (skipped && !*missing))
        streams->in.hole_ns = now;
    *missing += skipped;
    if (fills)
        *missing -= min_size(*missing, event->bytes);
    streams->in.unread.has_holes |= skipped > 0;
    return repair_ns;
}

void byte_streams_add_arrival(struct byte_streams *streams, const struct trace_packet *event)
{
    uint64_t start = widen(&streams->in.latest, event->sequence), end = start + event->bytes;
    uint64_t arrived_end = streams->in.arrived_end;
    bool is_old = arrived_end >= end;
    if (is_old && (!streams->in.unread.has_holes || streams->in.read_end >= end))
        return; /* a needless retransmit */
    bool after_hole = arrived_end && arrived_end < start && streams->in.read_end < start;
    int64_t repair_ns = time_hole(streams, event, after_hole ? start - arrived_end : 0, is_old);
    if (!is_old)
        streams->in.arrived_end = end;

    struct unread *unread =
        unread_add(&streams->in.unread,
                   connection_is_used(streams->connection) ? UNREAD_MAX : UNCLAIMED_UNREAD_MAX);
    if (!unread)
        return;
    unread->arrival = packets_arrival(streams->context, event);
    unread->arrival.transport_ns =
        (int64_t)(event->middle_ns ? event->middle_ns : event->header.time_ns);
    if (event->readable_after_ns)
        unread->arrival.readable_ns = (int64_t)event->header.time_ns + event->readable_after_ns;
    unread->start = start;
    unread->end = end;
    unread->is_pushed = event->header.flags & PACKET_PUSHED;
    unread->is_marked = is_marked(streams->context, event->mark);
    unread->fills_hole = is_old;
    unread->repair_ns = repair_ns;
}

static void note_retransmit(struct outbound *out, int64_t now_ns)
{
    int64_t *before = out->resent_before_ns;
    memmove(before + 1, before, sizeof(out->resent_before_ns) - sizeof(*before));
    before[0] = out->resent_ns;
    out->resent_ns = now_ns;
}

/* The receiver has since said that it had the data, so the retransmit mended no loss. */
static void discount_retransmits(const struct byte_streams *streams, const struct trace_call *call)
{
    struct traced_request *traced = connection_last_sent(streams->connection);
    struct outbound *out = traced ? &traced->out : NULL;
    /* The needless ones are the latest: an earlier one is what brought the data. */
    for (; out && out->resent_ns && out->needless_retransmits != call->needless_retransmits;
         out->needless_retransmits++) {
        int64_t *before = out->resent_before_ns;
        out->resent_ns = before[0];
        memmove(before, before + 1, sizeof(out->resent_before_ns) - sizeof(*before));
        before[ARRAY_SIZE(out->resent_before_ns) - 1] = 0;
        traced->request.is_explained = false;
    }
}

/* After lost events, a request is still waiting only if no byte of a reply was missed. */
static void check_after_loss(struct byte_streams *streams, const struct trace_call *call)
{
    if (!connection_spans_loss(streams->connection))
        return;
    bool is_read = call->header.kind == TRACE_READ;
    bool still_waits =
        connection_serves(streams->connection)
            ? (is_read ? call->written : call->position) == (uint32_t)streams->out.written_end
            : is_read && call->position - call->bytes == (uint32_t)streams->in.read_end;
    connection_end_loss(streams->connection, !still_waits);
    if (!still_waits)
        streams->in.read_end = 0;
}

static void forget_rest(struct byte_streams *streams)
{
    free(streams->out.rest);
    streams->out.rest = NULL;
}

/* Gives the connection the unseen end of the latest send call, as far as it was surely written. */
static void give_rest(struct byte_streams *streams, uint64_t written_end)
{
    struct outbound *rest = streams->out.rest;
    uint64_t end = min_size(written_end, streams->out.promised_end);
    if (!rest || end <= streams->out.given_end)
        return;
    rest->start = rest->left_end = streams->out.given_end;
    streams->out.given_end = end;
    connection_send(streams->connection, rest,
                    (struct written){end - rest->start, streams->out.promised_end, {0}});
    if (end == streams->out.promised_end)
        forget_rest(streams);
}

/*
 * Bytes that were not copied would cost the framing, yet a later piece of the call, or its retry,
 * may still show them. So they are kept back until they are known to be written.
 */
static void give_send(struct byte_streams *streams, const struct outbound *send,
                      struct seen_bytes seen)
{
    uint64_t call_end = streams->out.promised_end, end = send->start + seen.offset + seen.size;
    end = min_size(max_size(end, max_size(streams->out.given_end, send->start + 1)), call_end);
    if (end < call_end && (seen.size || connection_is_framed(streams->connection)) &&
        (streams->out.rest = malloc(sizeof(*send))) != NULL) {
        *streams->out.rest = *send;
        streams->out.rest->cpu = NO_CPU; /* it is no call of its own */
    } else {
        end = call_end;
    }
    streams->out.given_end = end;
    connection_send(streams->connection, send, (struct written){end - send->start, call_end, seen});
    if (streams->out.rest && !connection_is_framed(streams->connection))
        give_rest(streams, call_end);
}

void byte_streams_add_read(struct byte_streams *streams, const struct trace_call *call,
                           bool is_closing)
{
    struct unread_queue *unread = &streams->in.unread;
    check_after_loss(streams, call);
    streams->out.written_end = widen(&streams->out.latest, call->written);
    give_rest(streams, streams->out.written_end);
    uint64_t position = widen(&streams->in.latest, call->position);
    /* The position counts a FIN too. */
    uint64_t end = position - (is_closing && position == streams->in.arrived_end + 1);
    struct byte_range range = {end - call->bytes, end};
    /* One hook shows only the position. */
    if (!call->bytes && (streams->in.read_end || unread->count))
        range.start = streams->in.read_end ? streams->in.read_end : unread_at(unread, 0)->start;
    streams->in.read_end = position;
    if (range.start >= range.end)
        return;
    struct inbound read = inbound_of(call);
    read.is_marked = is_marked(streams->context, call->mark);
    if (streams->context->settings->has_plain_stages)
        read.last_rtt_us = 0; /* so nothing is guessed about the far end */
    streams->called_ns = read.read_ns;
    if (!streams->out.rest)
        streams->out.promised_end = streams->out.written_end;
    unread_stamp(unread, range, false, &read);
    discount_retransmits(streams, call);
    connection_set_written(streams->connection, streams->out.written_end);
    connection_set_acknowledged(streams->connection,
                                streams->out.written_end - call->unacknowledged);
    connection_read(streams->connection, &read, unread,
                    payloads_of_call(streams->context->payloads, call));
    unread_consume(unread, range.end);
    connection_settle(streams->connection, read.read_ns);
}

void byte_streams_add_send(struct byte_streams *streams, const struct trace_call *call)
{
    check_after_loss(streams, call);
    struct outbound send = outbound_of(&call->header, call->pid, (int64_t)call->header.time_ns,
                                       widen(&streams->out.latest, call->position));
    send.first_hold = send.hold = (uint8_t)call->hold;
    send.cache_misses = call->cache_misses;
    send.needless_retransmits = call->needless_retransmits;
    send.is_marked = is_marked(streams->context, call->mark);
    give_rest(streams, send.start);
    forget_rest(streams);
    /* The hook fires again for each piece of a long call. */
    if (streams->out.promised_end != send.start + call->bytes)
        streams->called_ns = send.call_ns;
    streams->out.promised_end = send.start + call->bytes;
    discount_retransmits(streams, call);
    connection_set_acknowledged(streams->connection, send.start - call->unacknowledged);
    give_send(streams, &send, payloads_of_call(streams->context->payloads, call));
    connection_settle(streams->connection, send.call_ns);
}

/* Data that no hook saw being written, as from sendfile on older kernels. */
static void imply_send(struct byte_streams *streams, const struct trace_packet *event,
                       uint64_t start)
{
    if (start < streams->out.promised_end)
        return;
    const struct traced_request *last = connection_newest(streams->connection);
    struct outbound send = outbound_of(&event->header, event->pid, 0, start);
    if (!send.tid && last && has_out(last))
        send.tid = send.last_tid = last->out.last_tid;
    if (!send.tid && !(last && last->serves && has_in(last)))
        return;
    send.last_call_ns = (int64_t)(event->middle_ns ? event->middle_ns : event->header.time_ns);
    connection_send(streams->connection, &send,
                    (struct written){event->bytes, start + event->bytes, {0}});
}

/* Sent by another context, or after the call that wrote its first byte had returned. */
static bool was_held(const struct byte_streams *streams, const struct traced_request *traced,
                     const struct trace_packet *event)
{
    const struct outbound *out = &traced->out;
    bool by_later_call = out->left_end < out->last_call_start && out->first_hold != HOLD_NONE;
    return event->middle_ns && (event->header.tid != out->last_tid || by_later_call ||
                                streams->called_ns > out->last_call_ns);
}

/* `sent` has some of the request's bytes, or lies between them. */
static void add_to_request(struct byte_streams *streams, struct traced_request *traced,
                           const struct trace_packet *event, struct byte_range sent, bool repeated)
{
    struct outbound *out = &traced->out;
    int64_t now = (int64_t)event->header.time_ns;
    /* A bond or a VLAN passes the packet on to the device below it. */
    bool passed_down = repeated && event->ifindex != streams->out.ifindex;
    if (repeated && !passed_down && sent.start < out->left_end)
        note_retransmit(out, now);
    if (passed_down && sent.end == out->left_end && !out->resent_ns) {
        if (out->first.left_ns == out->last.left_ns)
            out->first.left_ns = now;
        out->last.left_ns = now;
    } else if (out->left_end < sent.end) {
        packets_add_departure(streams->context, traced, event, sent.end,
                              was_held(streams, traced, event));
    }
    traced->request.active_ns = now;
    traced->request.is_explained = false;
}

/* A first request can be open in thousands of parts, so new data skips those that have left. */
static void add_to_requests(struct byte_streams *streams, const struct trace_packet *event,
                            struct byte_range packet, bool repeated)
{
    const struct request_table *table = connection_requests(streams->connection);
    struct request *request = repeated ? NULL : request_of(streams->out.left_part);
    if (request && (request->is_closed || request->is_finished))
        request = NULL;
    for (bool all_left = !repeated; table && (request = request_table_next(table, request));) {
        const struct half *sent = sent_half(as_traced(request));
        bool has_left = sent->end_known && sent->range.end <= packet.start;
        struct traced_request *traced = as_traced(request);
        if (has_left && is_exact(traced) && traced->out.left_end < sent->range.end)
            traced->out.left_unseen = true;
        all_left &= has_left;
        if (all_left && request->whole.serial)
            streams->out.left_part = ref_to(request);
        if (sent->has_data && sent->range.start < packet.end && !has_left)
            add_to_request(streams, traced, event, packet, repeated);
    }
}

bool byte_streams_add_departure(struct byte_streams *streams, const struct trace_packet *event)
{
    struct connection *connection = streams->connection;
    uint64_t start = widen(&streams->out.latest, event->sequence), end = start + event->bytes;
    int64_t now = (int64_t)event->header.time_ns;
    bool repeated = start < streams->out.left_end;
    if (connection_spans_loss(connection) && connection_serves(connection) &&
        (!repeated || start != streams->out.written_end))
        connection_end_loss(connection, start != streams->out.written_end);
    if (!repeated) {
        streams->out.left_ns = now;
        streams->out.ifindex = event->ifindex;
        give_rest(streams, end);
        imply_send(streams, event, start);
    }
    if (streams->out.left_end < end)
        streams->out.left_end = end;

    add_to_requests(streams, event, (struct byte_range){start, end}, repeated);
    connection_settle(connection, now);
    return !repeated;
}

bool byte_streams_have_unread(const struct byte_streams *streams)
{
    return streams->in.unread.count > 0;
}

void byte_streams_give_unread(struct byte_streams *streams, int64_t end_ns)
{
    const struct unread *first = unread_at(&streams->in.unread, 0);
    int64_t arrived_ns = arrival_start(&first->arrival);
    /* If data left since, the request was read in part, or in a way that no hook sees. */
    if (arrived_ns < streams->out.left_ns)
        return;
    connection_set_written(streams->connection, streams->out.left_end);
    connection_add_unread(streams->connection,
                          &(struct inbound){.first = first->arrival,
                                            .last = first->arrival,
                                            .newest_ns = arrived_ns,
                                            .read_ns = end_ns,
                                            .position = first->start,
                                            .bytes = streams->in.arrived_end - first->start,
                                            .is_marked = first->is_marked});
}

int64_t byte_streams_left_ns(const struct byte_streams *streams)
{
    return streams->out.left_ns;
}

void byte_streams_interrupt(struct byte_streams *streams)
{
    /* The next read's or send's position will show whether a reply was missed. */
    connection_interrupt(streams->connection,
                         connection_serves(streams->connection) || streams->in.read_end);
    unread_drop(&streams->in.unread, streams->in.unread.count);
    forget_rest(streams);
    streams->in.arrived_end = streams->out.left_end = 0;
    if (!connection_spans_loss(streams->connection))
        streams->in.read_end = 0;
}
