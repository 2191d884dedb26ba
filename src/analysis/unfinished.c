#include "analysis/unfinished.h"

#include <stdio.h>

void unfinished_add(struct unfinished *unfinished, const struct judged *judged)
{
    const struct message *message = judged->message;
    if (message->operation.flags & OPERATION_WAITS)
        return;
    if (message->outcome <= OUTCOME_OK || message->stage_count == 0) {
        unfinished->longest_finished_ns =
            max_i64(unfinished->longest_finished_ns, message->total_ns);
        return;
    }
    unfinished->counts[message->outcome]++;
    unfinished->total++;
    struct unfinished_request *oldest = unfinished->oldest;
    size_t at = unfinished->kept;
    if (at < UNFINISHED_KEPT)
        unfinished->kept++;
    else if (oldest[--at].age_ns >= message->total_ns)
        return;
    for (; at > 0 && oldest[at - 1].age_ns < message->total_ns; at--)
        oldest[at] = oldest[at - 1];
    oldest[at] = (struct unfinished_request){
        .origin = message->origin,
        .number = judged->number,
        .start_ns = message->start_ns,
        .age_ns = message->total_ns,
        .stuck_in = message->stages[message->stage_count - 1],
        .outcome = message->outcome,
    };
    if (message->operation.name)
        snprintf(oldest[at].operation, OPERATION_SIZE, "%s", message->operation.name);
}

static bool was_in_flight(const struct unfinished *unfinished, int64_t age_ns)
{
    return age_ns <= unfinished->longest_finished_ns;
}

uint64_t unfinished_within(const struct unfinished *unfinished, int64_t age_ns)
{
    uint64_t count = unfinished->total, unkept_pending = unfinished->counts[OUTCOME_PENDING];
    for (size_t i = 0; i < unfinished->kept; i++) {
        const struct unfinished_request *request = &unfinished->oldest[i];
        bool is_pending = request->outcome == OUTCOME_PENDING;
        unkept_pending -= is_pending;
        count -=
            request->age_ns > age_ns || (is_pending && was_in_flight(unfinished, request->age_ns));
    }
    /* Those that were not kept are younger than all that were. */
    if (unkept_pending && was_in_flight(unfinished, unfinished->oldest[UNFINISHED_KEPT - 1].age_ns))
        count -= unkept_pending;
    return count;
}
