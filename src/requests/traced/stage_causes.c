#include "requests/traced/stage_causes.h"

#include "requests/traced/far_end.h"
#include "requests/traced/head_of_line.h"

/* For `ns` that were measured, in pieces that lie somewhere in the window. */
static void charge_part(struct charges *charges, enum cause cause, struct span window, int64_t ns,
                        const char *culprit)
{
    if (ns >= span_length(window))
        charge(charges, cause, window, culprit);
    else
        charge_estimate(charges, cause, window, ns, culprit);
}

/* A reader that falls behind closes its window, and so holds the rest back at the sender. */
void charge_arriving(struct build *build)
{
    const struct traced_request *traced = build->traced;
    const struct inbound *in = &traced->in;
    struct charges *charges = &build->charges;
    struct span window = build->window;
    int64_t length = span_length(window), repair_ns = min_i64(in->repair_ns, length);
    bool was_full =
        in->bytes >= WINDOW_BYTES_MIN && in->starved_ns * 2 <= length && repair_ns * 2 <= length;
    if (was_full)
        charges->message->stages[charges->stage].flags |= STAGE_HELD;
    if (!was_full || in->starved_ns * 10 > length) {
        charge_part(charges, CAUSE_RETRANSMIT, window, repair_ns, NULL);
        return;
    }
    int64_t read_ns = clamp_i64(in->first_read_ns, window.start_ns, window.end_ns);
    charge_reader(charges, &build->request, in->first_tid, (struct span){window.start_ns, read_ns});
    charge_program(charges, &build->request, in->first_tid, in->tid,
                   (struct span){read_ns, window.end_ns});
}

static const char *hold_name(enum hold_reason reason)
{
    static const char *const names[] = {
        [HOLD_NONE] = "pacing or small queues",
        [HOLD_CORK] = "cork",
        [HOLD_RECEIVE_WINDOW] = "receive window",
        [HOLD_CONGESTION_WINDOW] = "congestion window",
        [HOLD_NAGLE] = "Nagle",
    };
    return names[reason];
}

void charge_sending(struct build *build)
{
    const struct traced_request *traced = build->traced;
    if (build->first == STAGE_APP)
        charge_program(&build->charges, &build->request, traced->in.tid, traced->out.tid,
                       build->window);
    else if (traced->out.first.was_held && build->first == STAGE_TX_COPY)
        charge(&build->charges, CAUSE_TCP_HOLD, build->window, hold_name(traced->out.first_hold));
    else if (!traced->out.first.was_held)
        charge_thread(&build->charges, traced->out.tid, CHARGE_OUTSIDE, build->window);
}

/* The thread's own delays count only as long as the packet was still in its hands. */
void charge_queue(struct build *build, const struct departure *packet, uint32_t tid)
{
    struct span window = {packet->queued_ns, packet->left_ns};
    struct message *message = build->charges.message;
    uint8_t before = message->evidence_count;
    if (!packet->was_held && (!packet->qdisc_device || packet->left_at_once))
        charge_thread(&build->charges, tid, CHARGE_OUTSIDE, window);
    if (packet->qdisc_device && !packet->left_at_once && message->evidence_count == before)
        charge(&build->charges, CAUSE_QDISC, window, packet->qdisc_device);
}

void charge_rest(struct build *build)
{
    const struct outbound *out = &build->traced->out;
    struct charges *charges = &build->charges;
    struct span window = build->window;
    int64_t queued_ns = clamp_i64(out->last.queued_ns ? out->last.queued_ns : window.end_ns,
                                  window.start_ns, window.end_ns);
    int64_t written_ns = clamp_i64(out->last_call_ns, window.start_ns, queued_ns);
    if (out->was_held &&
        (out->hold == HOLD_RECEIVE_WINDOW || out->hold == HOLD_CONGESTION_WINDOW)) {
        /* A writer that is short of window sleeps in its send call, through no fault of its own. */
        struct span sending = {window.start_ns, queued_ns};
        if (out->last.was_held)
            charge_part(charges, CAUSE_TCP_HOLD, sending, span_length(sending) - out->idle_ns,
                        hold_name(out->hold));
        if (out->longest_idle.start_ns >= window.start_ns && out->longest_idle.end_ns <= queued_ns)
            charge_program(charges, &build->request, out->tid, out->last_tid, out->longest_idle);
    } else {
        charge_program(charges, &build->request, out->tid, out->last_tid,
                       (struct span){window.start_ns, written_ns});
        if (out->last.was_held)
            charge(charges, CAUSE_TCP_HOLD, (struct span){written_ns, queued_ns},
                   hold_name(out->hold));
        else
            charge_thread(charges, out->last_tid, CHARGE_OUTSIDE,
                          (struct span){written_ns, queued_ns});
    }
    struct departure last = out->last;
    last.queued_ns = queued_ns;
    charge_queue(build, &last, out->last_tid);
}

/* A full accept queue drops packets, so its clients see only loss. */
void charge_resend(struct build *build, struct span window)
{
    const struct opening *opening = build->traced->opening;
    const char *listener = opening ? opening->full_listener : NULL;
    charge(&build->charges, listener ? CAUSE_ACCEPT_BACKLOG : CAUSE_RETRANSMIT, window, listener);
}

void charge_remote(struct build *build)
{
    const struct traced_request *traced = build->traced;
    struct charges *charges = &build->charges;
    bool is_linked = traced->far_end.serial && looks_for_roots(charges, build->request.holders);
    charge_far_end(charges, build->window, traced->in.least_rtt_us, traced->in.last_rtt_us,
                   is_linked ? traced->far_end_ns : 0);
    if (is_linked)
        link_upstream(charges, build->request.holders, traced->request.service, traced->far_end);
    charge_line(charges, build->request.holders, traced, build->window);
}
