#include "model/message.h"

#include <stdlib.h>

#include "base/names.h"

static const struct kind_info kinds[] = {
    [KIND_UNKNOWN] = {"unknown", "message", "messages"},
    [KIND_ROUNDTRIP] = {"roundtrip", "round trip", "round trips"},
    [KIND_SERVED] = {"served", "request served", "requests served"},
    [KIND_CALLED] = {"called", "call", "calls"},
    [KIND_RECEIVED] = {"received", "message received", "messages received"},
    [KIND_SENT] = {"sent", "message sent", "messages sent"},
    [KIND_REACTED] = {"reacted", "reaction", "reactions"},
    [KIND_SPAN] = {"span", "span", "spans"},
    [KIND_GAP] = {"gap", "gap", "gaps"},
};
_Static_assert(ARRAY_SIZE(kinds) == KIND_COUNT, "a kind has no row");

const struct kind_info *kind_info(enum message_kind kind)
{
    return &kinds[kind];
}

const char *outcome_name(enum outcome outcome)
{
    static const char *const names[OUTCOME_COUNT] = {"unknown", "ok", "closed", "reset", "pending"};
    return names[outcome];
}

const char *link_name(enum link link)
{
    static const char *const names[LINK_COUNT] = {NULL,      "exact",  "turn",
                                                  "guessed", "thread", "ambiguous"};
    return names[link];
}

void message_reset(struct message *message)
{
    memset(message, 0, offsetof(struct message, stages));
    message->outcome = OUTCOME_OK;
}

void message_copy(struct message *to, const struct message *from)
{
    memcpy(to, from, message_head_size(from));
    memcpy(to->evidence, from->evidence, from->evidence_count * sizeof(struct evidence));
}

void message_set_span(struct message *span, const char *name, uint32_t pid, uint32_t tid,
                      int64_t start_ns, int64_t ns)
{
    message_reset(span);
    span->origin.service = name;
    span->origin.kind = KIND_SPAN;
    span->origin.pid = pid;
    span->origin.tid = tid;
    span->start_ns = start_ns;
    message_add_stage(span, (struct stage){STAGE_APP, STAGE_APP, SIDE_LOCAL, 0, ns});
}

struct message *message_duplicate(const struct message *message)
{
    struct message *copy = malloc(offsetof(struct message, evidence) +
                                  message->evidence_count * sizeof(struct evidence));
    if (copy)
        message_copy(copy, message);
    return copy;
}

uint8_t message_add_stage(struct message *message, struct stage stage)
{
    message->total_ns += stage.ns;
    if (message->stage_count < MESSAGE_STAGES_MAX) {
        message->stages[message->stage_count] = stage;
        return message->stage_count++;
    }
    struct stage *final = &message->stages[MESSAGE_STAGES_MAX - 1];
    final->last = stage.last;
    final->side = (uint8_t)side_merge(final->side, stage.side);
    final->flags |= stage.flags;
    final->ns += stage.ns;
    return MESSAGE_STAGES_MAX - 1;
}

void message_shift(struct message *message, int64_t offset_ns)
{
    message->start_ns += offset_ns;
    for (size_t i = 0; i < message->evidence_count; i++) {
        message->evidence[i].start_ns += offset_ns;
        message->evidence[i].end_ns += offset_ns;
    }
}

static bool needs_second_stamp(const struct stage *stage)
{
    bool is_rest = stage->first == STAGE_RX_REST || stage->first == STAGE_TX_REST;
    return stage->first != STAGE_REMOTE && !(is_rest && stage->first == stage->last);
}

bool message_is_timed(const struct message *message)
{
    if (message->origin.kind != KIND_RECEIVED && message->origin.kind != KIND_SENT)
        return message->total_ns > 0 || message->outcome <= OUTCOME_OK;
    for (size_t i = 0; i < message->stage_count; i++)
        if (needs_second_stamp(&message->stages[i]))
            return true;
    return false;
}

bool same_culprit(const struct culprit *a, const struct culprit *b)
{
    return a->pid == b->pid && same_name(a->name, b->name);
}

void message_add_evidence(struct message *message, const struct evidence *evidence)
{
    int64_t stage_ns = message->stages[evidence->stage].ns;
    struct evidence *place = NULL;
    for (size_t i = 0; i < message->evidence_count; i++) {
        struct evidence *held = &message->evidence[i];
        if (held->stage == evidence->stage && held->cause == evidence->cause &&
            held->reason == evidence->reason && held->flags == evidence->flags &&
            held->other == evidence->other && held->holder.tid == evidence->holder.tid &&
            same_culprit(&held->culprit, &evidence->culprit)) {
            held->stack = held->stack ? held->stack : evidence->stack;
            held->ns = min_i64(held->ns + evidence->ns, stage_ns);
            held->start_ns = min_i64(held->start_ns, evidence->start_ns);
            held->end_ns = max_i64(held->end_ns, evidence->end_ns);
            return;
        }
        if (held->ns < (place ? place->ns : evidence->ns))
            place = held;
    }
    if (message->evidence_count < MESSAGE_EVIDENCE_MAX)
        place = &message->evidence[message->evidence_count++];
    if (place) {
        *place = *evidence;
        place->ns = min_i64(evidence->ns, stage_ns);
    }
}
