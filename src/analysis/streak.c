#include "analysis/streak.h"

/* After this many spikes in a row, a change of cause starts no new episode. */
#define STREAK_SURE 8
/* A raised median stays one episode across this many messages that are on time. */
#define STREAK_SLACK 32

bool streak_continues(const struct streak *streak, const struct blame *blame)
{
    return streak->spikes >= STREAK_SURE ||
           (streak->spikes && streak->side == blame->side && streak->cause == blame->cause);
}

static void extend_streak(struct streak *streak, const struct baseline *baseline,
                          const struct verdict *verdict)
{
    *streak = (struct streak){
        .episode = verdict->episode,
        .spikes = streak->spikes + 1,
        .side = verdict->main.side,
        .cause = verdict->main.cause,
        .slack = baseline->incident == INCIDENT_MEDIAN ? STREAK_SLACK : 0,
    };
}

static void interrupt_streak(struct streak *streak)
{
    if (streak->slack)
        streak->slack--;
    else
        streak->spikes = 0;
}

bool streak_admits(const struct baseline *baseline, const struct message *message)
{
    int64_t median = baseline->profile.p50;
    return median > 0 && baseline->threshold_ns >= median && message->total_ns >= 2 * median;
}

void streak_follow(struct streak *streak, const struct baseline *baseline,
                   const struct message *message, const struct verdict *verdict)
{
    if (verdict && streak_admits(baseline, message))
        extend_streak(streak, baseline, verdict);
    else
        interrupt_streak(streak);
}
