#include "analysis/join_call.h"

#include <stdlib.h>
#include <string.h>

#include "analysis/traced.h"

/* Every bit of it must depend on every bit of the parts, since its top bits pick samples. */
static uint64_t key_of(const struct message *message)
{
    const uint64_t parts[] = {(uint32_t)message->sequence, message->bytes, message->reply_bytes, 0};
    uint64_t key = 0;
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
        key = (key ^ key >> 29 ^ parts[i]) * UINT64_C(0xbf58476d1ce4e5b9);
    return key;
}

static bool is_between_hosts(const struct stage *stage, bool with_forwarding)
{
    if (stage->last == STAGE_RX_FORWARD || stage->last == STAGE_TX_FORWARD)
        return with_forwarding;
    return stage->side != SIDE_LOCAL && stage->last != STAGE_CONNECT;
}

/* The end of the run of stages from `at` on that are all between the hosts, or all not. */
static size_t skip(const struct message *message, size_t at, bool between_hosts,
                   bool with_forwarding)
{
    while (at < message->stage_count &&
           is_between_hosts(&message->stages[at], with_forwarding) == between_hosts)
        at++;
    return at;
}

static bool find_turnaround(const struct message *message, bool with_forwarding,
                            struct turnaround *turnaround)
{
    bool is_call = message->origin.kind == KIND_CALLED;
    if ((!is_call && message->origin.kind != KIND_SERVED) ||
        message->origin.flow.transport != TRANSPORT_TCP || message->outcome != OUTCOME_OK ||
        (message->flags & MESSAGE_EVIDENCE_LOST))
        return false;
    size_t first = skip(message, 0, !is_call, with_forwarding);
    size_t end = skip(message, first, is_call, with_forwarding);
    if (first == end)
        return false;
    *turnaround =
        (struct turnaround){key_of(message), traced_stage_start(message, first),
                            traced_stage_start(message, end), (uint8_t)first, (uint8_t)end};
    return true;
}

bool turnaround_of(const struct message *message, struct turnaround *turnaround)
{
    return find_turnaround(message, true, turnaround);
}

static int64_t length_of(const struct turnaround *turnaround)
{
    return turnaround->end_ns - turnaround->start_ns;
}

bool turnaround_offsets(const struct turnaround *call, const struct turnaround *served,
                        struct offset_range *offsets)
{
    int64_t slack_ns = traced_drift(length_of(served)) + TIE_ERROR_NS;
    *offsets = (struct offset_range){call->start_ns, served->end_ns - call->end_ns - slack_ns,
                                     served->start_ns - call->start_ns};
    return offsets->low_ns <= offsets->high_ns;
}

bool offsets_agree(const struct offset_range *a, const struct offset_range *b)
{
    int64_t slack_ns = traced_drift(llabs(a->at_ns - b->at_ns)) + TIE_ERROR_NS;
    return a->low_ns <= b->high_ns + slack_ns && b->low_ns <= a->high_ns + slack_ns;
}

static void add_own_stages(struct message *joined, const struct message *call, size_t first,
                           size_t end)
{
    for (size_t at = first; at < end; at++)
        traced_copy_evidence(joined, message_add_stage(joined, call->stages[at]), call, at, false,
                             0);
}

/* The network's stage. If it also covers time that a host's stamps missed, its side is not sure. */
static struct stage stage_between(const struct message *call, const struct turnaround *away,
                                  const struct stage *arrival)
{
    const struct stage *first = &call->stages[away->first], *last = &call->stages[away->end - 1];
    struct stage between = {STAGE_NETWORK, STAGE_NETWORK, SIDE_NETWORK, STAGE_BOUNDED, 0};
    if (arrival->first == STAGE_RX_COPY || arrival->first == STAGE_APP) {
        between.last = arrival->first == STAGE_APP ? STAGE_RX_COPY : STAGE_RX_QUEUE;
        between.side = SIDE_REMOTE;
    }
    if (first->first != STAGE_REMOTE)
        between.first = first->first;
    if (last->last != STAGE_REMOTE && last->last != STAGE_RX_REST)
        between.last = last->last;
    if (first->side != SIDE_REMOTE || last->side != SIDE_REMOTE)
        between.side = SIDE_UNKNOWN;
    return between;
}

/* Of a host's evidence about the time outside that host, only packet loss is certain. */
static void add_losses(struct message *joined, uint8_t between, const struct message *from,
                       size_t first, size_t end, int64_t shift_ns)
{
    struct message losses;
    losses.evidence_count = 0;
    for (size_t i = 0; i < from->evidence_count; i++)
        if (from->evidence[i].cause == CAUSE_RETRANSMIT ||
            from->evidence[i].cause == CAUSE_ACCEPT_BACKLOG)
            losses.evidence[losses.evidence_count++] = from->evidence[i];
    for (size_t at = first; at < end; at++)
        traced_copy_evidence(joined, between, &losses, at, from->origin.kind == KIND_SERVED,
                             shift_ns);
}

/* The stages fill `room_ns`, which is less than their sum if the server's clock ran fast. */
static void add_peer_stages(struct message *joined, const struct message *served,
                            const struct turnaround *stay, int64_t room_ns, int64_t shift_ns)
{
    int64_t left_ns = room_ns;
    for (size_t at = stay->first; at < stay->end; at++) {
        struct stage stage = served->stages[at];
        stage.side = SIDE_PEER;
        if (room_ns < length_of(stay))
            stage.ns = (int64_t)((double)stage.ns * (double)room_ns / (double)length_of(stay));
        stage.ns = at + 1 == stay->end ? left_ns : min_i64(stage.ns, left_ns);
        left_ns -= stage.ns;
        traced_copy_evidence(joined, message_add_stage(joined, stage), served, at, true, shift_ns);
    }
}

void join_call(struct message *joined, const struct message *call, const struct message *served)
{
    struct turnaround away, stay;
    if (!find_turnaround(call, false, &away) || !find_turnaround(served, false, &stay)) {
        message_copy(joined, call);
        return;
    }
    struct stage between = stage_between(call, &away, &served->stages[stay.first]);
    /* Between namespaces of one kernel, both ends saw the same forwarding: it is their network. */
    if (length_of(&away) < length_of(&stay)) {
        turnaround_of(call, &away);
        turnaround_of(served, &stay);
    }
    memcpy(joined, call, offsetof(struct message, stages));
    /* One end may have seen only encrypted bytes, or none. */
    if (!call->operation.name && served->operation.name)
        joined->operation = served->operation;
    joined->flags |= served->flags & MESSAGE_UNSAMPLED;
    joined->total_ns = joined->stage_count = joined->evidence_count = 0;
    joined->bound_ns += traced_drift(length_of(&stay));
    add_own_stages(joined, call, 0, away.first);

    between.ns = max_i64(length_of(&away) - length_of(&stay), 0);
    /* Each direction is taken to be half the network's time, for drawing evidence only. */
    int64_t shift_ns = away.start_ns + between.ns / 2 - stay.start_ns;
    uint8_t index = message_add_stage(joined, between);
    add_losses(joined, index, call, away.first, away.end, 0);
    add_losses(joined, index, served, 0, stay.first, shift_ns);
    add_losses(joined, index, served, stay.end, served->stage_count, shift_ns);

    add_peer_stages(joined, served, &stay, length_of(&away) - between.ns, shift_ns);
    add_own_stages(joined, call, away.end, call->stage_count);
}
