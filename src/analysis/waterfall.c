#include "analysis/waterfall.h"

void waterfall_keep(struct waterfall *waterfall, const struct judged *judged,
                    const struct summary *so_far, int64_t elapsed_ns)
{
    const struct message *message = judged->message;
    waterfall->number = judged->number;
    waterfall->service_id = judged->service->id;
    waterfall->elapsed_ns = elapsed_ns;
    waterfall->realtime_ns =
        so_far->has_clock ? message->start_ns + so_far->realtime_offset_ns : -1;
    waterfall->threshold_ns = judged->threshold_ns;
    waterfall->usual_total_ns = judged->normal->p50;
    for (size_t i = 0; i < message->stage_count; i++) {
        const struct part *part = profile_part(judged->normal, stage_key(&message->stages[i]));
        waterfall->usual_ns[i] = part ? part->median_ns : -1;
    }
    waterfall->is_by_operation = judged->is_by_operation;
    waterfall->is_spike = judged->verdict != NULL;
    waterfall->verdict = judged->verdict ? *judged->verdict : (struct verdict){0};
    message_copy(&waterfall->message, message);
}

/* If not, the blame was taken over from the message ahead in its flow, and is about that one. */
static bool has_evidence_of(const struct message *message, const struct blame *blame)
{
    for (size_t i = 0; i < message->evidence_count; i++)
        if (message->evidence[i].cause == blame->cause &&
            (message->evidence[i].flags & EVIDENCE_INHERITED))
            return true;
    return !blame->inherited;
}

bool waterfall_blames(const struct waterfall *waterfall, size_t stage)
{
    const struct message *message = &waterfall->message;
    const struct verdict *verdict = &waterfall->verdict;
    if (!waterfall->is_spike || !has_evidence_of(message, &verdict->main) ||
        stage_key(&message->stages[stage]) != stage_key(&verdict->main.stage))
        return false;
    /* A round trip may cross the network twice. */
    for (size_t i = 0; i < message->stage_count; i++)
        if (stage_key(&message->stages[i]) == stage_key(&verdict->main.stage) &&
            message->stages[i].ns > message->stages[stage].ns)
            return false;
    return true;
}

struct extent stage_extent(const struct message *message, size_t stage)
{
    int64_t start_ns = 0;
    for (size_t i = 0; i < stage; i++)
        start_ns += message->stages[i].ns;
    return (struct extent){start_ns, start_ns + message->stages[stage].ns};
}

bool evidence_extent(const struct message *message, const struct evidence *evidence,
                     struct extent *extent)
{
    int64_t start_ns = max_i64(evidence->start_ns, message->start_ns);
    int64_t end_ns = min_i64(evidence->end_ns, message_end(message));
    bool known = !(evidence->flags & EVIDENCE_NO_WINDOW) && start_ns < end_ns;
    *extent = known ? (struct extent){start_ns - message->start_ns, end_ns - message->start_ns}
                    : stage_extent(message, evidence->stage);
    return known;
}
