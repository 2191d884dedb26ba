#include "requests/traced/stages.h"

#include "activity/wakeups.h"
#include "requests/holders/go_review.h"
#include "requests/traced/head_of_line.h"
#include "requests/traced/stage_causes.h"

/* Looking for the causes of shorter stages would cost more than they last. */
#define EXPLAINED_MIN_NS (3 * MICROSECOND)

/* A connection left idle for longer was not opened for its first call. */
#define CONNECT_TO_CALL_NS (10 * MILLISECOND)

/*
 * Ends stage `id` at `time_ns`. With no such stamp, or one out of order, it joins the next stage.
 * Returns whether it made a stage that is long enough to explain.
 */
static bool stamp(struct build *build, enum stage_id id, enum side side, int64_t time_ns)
{
    struct message *message = build->charges.message;
    if (!build->now_ns) {
        message->start_ns = build->now_ns = time_ns;
        return false;
    }
    build->merged_side =
        (uint8_t)(build->merged_first ? side_merge(build->merged_side, side) : side);
    if (!build->merged_first)
        build->merged_first = (uint8_t)id;
    if (time_ns < build->now_ns)
        return false;
    build->first = build->merged_first;
    build->window = (struct span){build->now_ns, time_ns};
    build->charges.stage =
        message_add_stage(message, (struct stage){build->merged_first, (uint8_t)id,
                                                  build->merged_side, 0, time_ns - build->now_ns});
    build->now_ns = time_ns;
    build->merged_first = 0;
    return span_length(build->window) >= build->explained_min_ns;
}

static bool local_stamp(struct build *build, enum stage_id id, int64_t time_ns)
{
    return stamp(build, id, SIDE_LOCAL, time_ns);
}

static int64_t arrival_edge(const struct arrival *arrival)
{
    return arrival->wire.ns ? arrival->wire.ns : arrival_start(arrival);
}

/* Ends a stage of the far side at an arrival. If that lacks its stamp, the NIC's time is in it. */
static bool stamp_arrival(struct build *build, enum stage_id id, const struct arrival *arrival)
{
    if (!arrival->wire.is_missing)
        return stamp(build, id, SIDE_REMOTE, arrival_edge(arrival));
    stamp(build, id, SIDE_REMOTE, 0);
    return local_stamp(build, STAGE_RX_DRIVER, arrival_edge(arrival));
}

/* From the last stamp, a NIC's, to one of the kernel's; or the other way. */
static void add_nic_stage(struct build *build, enum stage_id first, enum stage_id last,
                          int64_t end_ns)
{
    local_stamp(build, first, 0);
    local_stamp(build, last, max_i64(end_ns, build->now_ns));
}

static void add_arrival(struct build *build)
{
    const struct inbound *in = &build->traced->in;
    const struct arrival *last = &in->last;
    if (arrival_edge(last) > arrival_edge(&in->first) && arrival_start(&in->first) &&
        stamp_arrival(build, STAGE_RX_REST, last))
        charge_arriving(build);
    if (last->wire.ns)
        add_nic_stage(build, STAGE_RX_NIC, STAGE_RX_DRIVER, arrival_start(last));
    if (last->outer_ns && local_stamp(build, STAGE_RX_FORWARD, last->entered_ns))
        charge_packet(&build->charges, last->cpu, build->window);
    if ((last->entered_ns || !last->transport_ns) &&
        local_stamp(build, STAGE_RX_IP, last->transport_ns))
        charge_packet(&build->charges, last->cpu, build->window);
    if (arrival_start(last) != last->readable_ns || !last->readable_ns)
        if (local_stamp(build, STAGE_RX_TRANSPORT, last->readable_ns))
            charge_packet(&build->charges, last->cpu, build->window);
}

/* Returns whether the connection was still waiting for its accept after the last stamp. */
static bool add_accept_queue(struct build *build)
{
    const struct traced_request *traced = build->traced;
    const struct opening *opening = traced->opening;
    if (!opening || opening->queued_until_ns <= build->now_ns)
        return false;
    bool to_the_end = opening->is_still_queued && !traced->in.tid && !has_out(traced);
    int64_t limit_ns = has_in(traced) ? traced->in.read_ns : traced->out.last_call_ns;
    if (local_stamp(build, STAGE_ACCEPT_QUEUE,
                    to_the_end ? limit_ns : min_i64(opening->queued_until_ns, limit_ns)))
        charge_unaccepted(&build->charges, &build->request,
                          has_in(traced) ? traced->in.tid : traced->out.tid, build->window,
                          traced->request.service);
    return true;
}

static void add_read(struct build *build)
{
    const struct inbound *in = &build->traced->in;
    struct charges *charges = &build->charges;
    int64_t ready_ns = max_i64(in->last.readable_ns, in->last.transport_ns);
    bool was_queued = add_accept_queue(build);
    if (!in->tid) {
        if (in->read_ns > build->now_ns)
            local_stamp(build, STAGE_RX_QUEUE, in->read_ns);
        return;
    }
    int64_t running_ns = ready_ns && !was_queued ? wakeup_end(charges->activity, in->tid, ready_ns,
                                                              in->last.cpu, in->read_ns)
                                                 : 0;
    if (running_ns && local_stamp(build, STAGE_RX_WAKEUP, running_ns))
        charge_thread(charges, in->tid, CHARGE_OUTSIDE, build->window);
    /* With no arrival, the window may be the wait for the data, when the reader is blameless. */
    if (local_stamp(build, STAGE_RX_QUEUE, ready_ns ? in->copy_ns : 0) && ready_ns)
        charge_reader(charges, &build->request, in->tid, build->window);
    if (!local_stamp(build, STAGE_RX_COPY, max_i64(in->read_ns, build->now_ns)) || !ready_ns)
        return;
    if (build->first == STAGE_RX_COPY)
        charge_thread(charges, in->tid, CHARGE_OUTSIDE, build->window);
    else
        charge_reader(charges, &build->request, in->tid, build->window);
}

static void add_forwarding(struct build *build)
{
    const struct outbound *out = &build->traced->out;
    if (out->forwarded_ns > build->now_ns &&
        local_stamp(build, STAGE_TX_FORWARD, out->forwarded_ns) && out->forwarded_qdisc)
        charge(&build->charges, CAUSE_QDISC, out->forwarded_queueing, out->forwarded_qdisc);
    if (out->wire.ns)
        add_nic_stage(build, STAGE_TX_DRIVER, STAGE_TX_NIC, out->wire.ns);
}

static void add_departure(struct build *build)
{
    const struct outbound *out = &build->traced->out;
    const struct departure *first = &out->first;
    local_stamp(build, STAGE_TX_COPY, 0); /* no hook lies between the copy and the transport */
    if (local_stamp(build, STAGE_TX_TRANSPORT, first->transmit_ns))
        charge_sending(build);
    if (local_stamp(build, STAGE_TX_IP, first->queued_ns))
        charge_sending(build);
    if (local_stamp(build, STAGE_TX_QUEUE, max_i64(first->left_ns, build->now_ns))) {
        if (build->first == STAGE_TX_QUEUE)
            charge_queue(build, first, out->tid);
        else if (!first->qdisc_device)
            charge_sending(build);
    }
    if (out->last.left_ns > first->left_ns && local_stamp(build, STAGE_TX_REST, out->last.left_ns))
        charge_rest(build);
    add_forwarding(build);
}

static void begin_at_arrival(struct build *build)
{
    const struct inbound *in = &build->traced->in;
    int64_t first_ns = arrival_edge(arrival_start(&in->first) ? &in->first : &in->last);
    local_stamp(build, STAGE_RX_DRIVER,
                first_ns      ? first_ns
                : in->copy_ns ? in->copy_ns
                              : in->read_ns);
    if (first_ns) {
        add_arrival(build);
        add_read(build);
    } else if (in->copy_ns) {
        local_stamp(build, STAGE_RX_COPY, in->read_ns);
    }
}

static void begin_at_send(struct build *build)
{
    const struct outbound *out = &build->traced->out;
    if (out->call_ns) {
        if (build->now_ns != out->call_ns)
            local_stamp(build, STAGE_APP, out->call_ns);
        if (out->first.left_ns)
            add_departure(build);
        return;
    }
    local_stamp(build, STAGE_TX_IP,
                out->first.queued_ns ? out->first.queued_ns : out->first.left_ns);
    if (out->first.queued_ns && local_stamp(build, STAGE_TX_QUEUE, out->first.left_ns))
        charge_queue(build, &out->first, out->tid);
    if (out->last.left_ns > out->first.left_ns &&
        local_stamp(build, STAGE_TX_REST, out->last.left_ns))
        charge_rest(build);
    add_forwarding(build);
}

/* Data that was lost had not really left until it was sent again. */
static void add_resend(struct build *build)
{
    int64_t resent_ns = build->traced->out.resent_ns;
    if (resent_ns > build->now_ns && stamp(build, STAGE_NETWORK, SIDE_NETWORK, resent_ns))
        charge(&build->charges, CAUSE_RETRANSMIT, build->window, NULL);
}

static void add_served(struct build *build)
{
    const struct traced_request *traced = build->traced;
    const struct outbound *out = &traced->out;
    begin_at_arrival(build);
    if (!traced->in.tid)
        return; /* it was never read */
    int64_t app_end_ns =
        has_out(traced) ? out->call_ns : max_i64(traced->request.end_ns, build->now_ns);
    if (local_stamp(build, STAGE_APP, app_end_ns)) {
        /* With no reply there is no sender, and nothing shows that a thread still held it. */
        charge_program(&build->charges, &build->request, traced->in.tid, out->tid, build->window);
        charge_line(&build->charges, build->request.holders, traced, build->window);
        if (has_out(traced) && traced->in.tid == out->tid &&
            out->cache_misses > traced->in.cache_misses)
            charge_cache_misses(&build->charges, out->cache_misses - traced->in.cache_misses);
    }
    if (out->first.left_ns) {
        add_departure(build);
        add_resend(build);
    }
}

static void add_connect(struct build *build)
{
    const struct traced_request *traced = build->traced;
    const struct opening *opening = traced->opening;
    int64_t end_ns = has_out(traced) ? opening->established_ns : traced->request.end_ns;
    int64_t idle_ns = has_out(traced) ? traced->out.call_ns - end_ns : 0;
    if (idle_ns < 0 || idle_ns > max_i64(CONNECT_TO_CALL_NS, end_ns - opening->connect_ns))
        return;
    local_stamp(build, STAGE_APP, opening->connect_ns);
    if (stamp(build, STAGE_CONNECT, SIDE_REMOTE, end_ns) && opening->resent_syn)
        charge_resend(build, build->window);
    if (has_out(traced) && local_stamp(build, STAGE_APP, traced->out.call_ns))
        charge_reader(&build->charges, &build->request, traced->out.tid, build->window);
}

static void add_greeting(struct build *build)
{
    const struct traced_request *traced = build->traced;
    if (traced->out.call_ns < traced->opening->queued_until_ns)
        return;
    local_stamp(build, STAGE_RX_TRANSPORT, traced->opening->established_ns);
    add_accept_queue(build);
}

static void add_called(struct build *build)
{
    const struct traced_request *traced = build->traced;
    const struct inbound *in = &traced->in;
    if (traced->opening && traced->opening->connect_ns)
        add_connect(build);
    if (!has_out(traced) && !has_in(traced))
        return; /* it never connected */
    begin_at_send(build);
    /* With no departure seen, this host's sending is part of the wait. */
    if (!traced->out.first.left_ns && build->now_ns)
        local_stamp(build, STAGE_TX_COPY, 0);
    int64_t back_ns =
        has_in(traced) ? arrival_edge(&in->first) : max_i64(traced->request.end_ns, build->now_ns);
    if (has_in(traced) ? stamp_arrival(build, STAGE_REMOTE, &in->first)
                       : stamp(build, STAGE_REMOTE, SIDE_REMOTE, back_ns)) {
        if (traced->out.resent_ns > build->window.start_ns)
            charge_resend(build, (struct span){build->window.start_ns,
                                               min_i64(traced->out.resent_ns, back_ns)});
        else if (build->first == STAGE_REMOTE && !in->first.wire.is_missing)
            charge_remote(build);
    }
    if (has_in(traced)) {
        add_arrival(build);
        add_read(build);
    }
}

static void add_nic_bounds(const struct traced_request *traced, struct message *message)
{
    const struct wire_stamp *first = &traced->in.first.wire, *last = &traced->in.last.wire;
    message->bound_ns = (int64_t)last->bound_ns + traced->out.wire.bound_ns +
                        (first->ns == last->ns ? 0 : first->bound_ns);
    for (size_t i = 0; message->bound_ns && i < message->stage_count; i++) {
        struct stage *stage = &message->stages[i];
        if (stage->side != SIDE_LOCAL || stage->first == STAGE_RX_NIC ||
            stage->last == STAGE_TX_NIC)
            stage->flags |= STAGE_BOUNDED;
    }
}

/* With events missing, even the stamps may be another message's, so no side is sure. */
static void void_verdict(struct message *message)
{
    message->flags |= MESSAGE_EVIDENCE_LOST;
    message->evidence_count = 0;
    for (size_t i = 0; i < message->stage_count; i++)
        message->stages[i].flags |= STAGE_HELD;
}

/* How many of its bytes have left. */
static uint64_t bytes_left(const struct traced_request *traced)
{
    const struct half *sent = sent_half(traced);
    if (traced->out.left_unseen)
        return sent->bytes;
    uint64_t of_others = sent->range.end - sent->range.start - sent->bytes;
    uint64_t passed = traced->out.left_end - traced->out.start;
    return sent->has_data && traced->out.first.left_ns && passed > of_others ? passed - of_others
                                                                             : 0;
}

static bool build_message(const struct holders *holders, const struct traced_request *traced,
                          int64_t explained_min_ns, bool name_symbols, struct message *message)
{
    struct build build = {
        .traced = traced,
        .explained_min_ns = explained_min_ns,
        .request = {holders, serial_of(traced), traced->waits,
                    traced->serves && (traced->opening || traced->is_shared ||
                                       traced->flow.transport == TRANSPORT_UDP)},
        .charges = {.activity = holders->activity,
                    .message = message,
                    .name_symbols = name_symbols},
    };
    enum message_kind kind = kind_of(traced);
    bool reads_first = kind == KIND_SERVED || kind == KIND_RECEIVED || kind == KIND_REACTED;
    uint64_t written = bytes_left(traced);
    message_reset(message);
    message->origin.kind = kind;
    message->origin.service = traced->request.service;
    message->origin.flow = traced->flow;
    message->origin.pid = reads_first ? traced->in.pid : traced->out.pid;
    message->origin.tid = reads_first ? traced->in.tid : traced->out.tid;
    if (kind == KIND_CALLED && !has_out(traced) && traced->opening) {
        message->origin.pid = traced->opening->pid;
        message->origin.tid = traced->opening->tid;
    }
    message->sequence = (uint32_t)(reads_first ? traced->in.position : traced->out.start);
    message->bytes = reads_first ? traced->in.bytes : written;
    message->reply_bytes = reads_first ? written : traced->in.bytes;
    message->outcome = traced->request.outcome;
    message->link = traced->request.link;
    message->operation = traced->request.operation;
    message->on_behalf_of = traced->on_behalf_of;

    if (kind == KIND_SERVED || kind == KIND_REACTED) {
        add_served(&build);
    } else if (kind == KIND_CALLED) {
        add_called(&build);
    } else if (kind == KIND_RECEIVED) {
        begin_at_arrival(&build);
    } else {
        if (traced->opening && traced->opening->queued_until_ns)
            add_greeting(&build);
        begin_at_send(&build);
        add_resend(&build);
    }
    /* Data that never left waited in the transport to the end. */
    if (has_out(traced) && !traced->out.first.left_ns && !traced->out.left_unseen &&
        kind != KIND_CALLED)
        local_stamp(&build, STAGE_TX_TRANSPORT, max_i64(traced->request.end_ns, build.now_ns));
    go_review(&build.charges, holders);
    add_nic_bounds(traced, message);
    if (activity_lost_events(holders->activity, message->start_ns, message_end(message)))
        void_verdict(message);
    return build.charges.wants_symbols;
}

bool stages_time(const struct holders *holders, const struct traced_request *traced,
                 struct message *message)
{
    if (traced->in.bytes >= WINDOW_BYTES_MIN)
        return false;
    build_message(holders, traced, INT64_MAX, false, message);
    return true;
}

bool stages_explain(const struct holders *holders, const struct traced_request *traced,
                    bool name_symbols, struct message *message)
{
    return build_message(holders, traced, EXPLAINED_MIN_NS, name_symbols, message);
}
