#include "requests/traced/stamps.h"

struct inbound inbound_of(const struct trace_call *call)
{
    /* Most datagrams are copied with no hook, so a time there may be some earlier read's. */
    return (struct inbound){.copy_ns = call->flow.is_udp ? 0 : (int64_t)call->copy_ns,
                            .read_ns = (int64_t)call->header.time_ns,
                            .first_read_ns = (int64_t)call->header.time_ns,
                            .bytes = call->bytes,
                            .cache_misses = call->cache_misses,
                            .tid = call->header.tid,
                            .pid = call->pid,
                            .first_tid = call->header.tid,
                            .least_rtt_us = call->least_rtt_us,
                            .last_rtt_us = call->last_rtt_us,
                            .cpu = call->header.cpu};
}

struct outbound outbound_of(const struct trace_header *event, uint32_t pid, int64_t call_ns,
                            uint64_t start)
{
    return (struct outbound){.call_ns = call_ns,
                             .last_call_ns = call_ns,
                             .tid = event->tid,
                             .pid = pid,
                             .last_tid = event->tid,
                             .cpu = event->tid ? event->cpu : NO_CPU,
                             .start = start,
                             .last_call_start = start,
                             .left_end = start};
}

void inbound_add(struct inbound *in, const struct inbound *more, enum taking how)
{
    if (how == TAKING_FIRST) {
        *in = *more;
        return;
    }
    struct inbound before = *in;
    *in = *more;
    in->position = before.position;
    in->bytes += before.bytes;
    in->is_marked |= before.is_marked;
    if (how == TAKING_ANEW)
        return;
    if (arrival_start(&before.first))
        in->first = before.first;
    if (!arrival_start(&more->last))
        in->last = before.last;
    in->first_read_ns = before.first_read_ns;
    in->first_tid = before.first_tid;
    in->starved_ns =
        before.starved_ns +
        max_i64((more->newest_ns ? more->newest_ns : more->read_ns) - before.read_ns, 0);
    in->repair_ns += before.repair_ns;
    in->least_rtt_us = before.least_rtt_us;
    in->last_rtt_us = before.last_rtt_us;
}

struct span outbound_idle(const struct outbound *out, const struct outbound *more)
{
    int64_t left_ns = max_i64(out->last.left_ns, out->resent_ns);
    bool was_idle =
        out->first.left_ns && out->left_end >= more->start && more->last_call_ns > left_ns;
    return was_idle ? (struct span){left_ns, more->last_call_ns} : (struct span){0};
}

void outbound_add(struct outbound *out, const struct outbound *more, enum taking how)
{
    bool is_marked = out->is_marked || more->is_marked;
    if (how != TAKING_MORE) {
        uint64_t start = how == TAKING_ANEW ? out->start : more->start;
        *out = *more;
        out->start = start;
        out->is_marked = is_marked;
        return;
    }
    struct span idle = outbound_idle(out, more);
    out->idle_ns += span_length(idle);
    if (span_length(idle) > span_length(out->longest_idle))
        out->longest_idle = idle;
    out->last_call_ns = more->last_call_ns;
    out->last_tid = more->last_tid;
    out->last_call_start = more->last_call_start;
    out->resent_ns = max_i64(out->resent_ns, more->resent_ns);
    out->was_held |= more->was_held;
    out->left_unseen = false;
    out->is_marked = is_marked;
    if (more->hold != HOLD_NONE)
        out->hold = more->hold;
    if (!out->first.left_ns)
        out->first = more->first;
    if (more->first.left_ns) {
        out->last = more->last;
        out->forwarded_ns = more->forwarded_ns;
        out->forwarded_qdisc = more->forwarded_qdisc;
        out->forwarded_queueing = more->forwarded_queueing;
        out->left_end = more->left_end;
    }
}

bool traced_has_left(const struct traced_request *traced, bool surely)
{
    const struct outbound *out = &traced->out;
    const struct half *sent = sent_half(traced);
    /* A reply proves that its request left, even where no hook saw that. */
    bool has_reply = !traced->serves && traced->request.is_paired && has_in(traced);
    if (!sent->has_data || out->left_unseen || (has_reply && (surely || !out->first.left_ns)))
        return true;
    return out->first.left_ns && (surely || sent->end_known ? out->left_end >= sent->range.end
                                                            : out->last_call_start < out->left_end);
}
