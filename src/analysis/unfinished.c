#include "analysis/unfinished.h"

void unfinished_add(struct unfinished *unfinished, const struct judged *judged)
{
    const struct message *message = judged->message;
    if (message->outcome <= OUTCOME_OK || message->stage_count == 0)
        return;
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
}
