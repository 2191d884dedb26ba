#include "analysis/shift.h"

#include "analysis/baseline.h"

#define LASTING_MESSAGES 500
#define LASTING_NS (2 * SECOND)
/* One message on the wrong side undoes this many on the right one. */
#define DRIFT_PENALTY 3

/* Whether the change between these is large enough to report. */
static bool far_above(int64_t high_ns, int64_t low_ns)
{
    return high_ns - low_ns >= max_i64(min_i64(10 * MICROSECOND, low_ns), low_ns / 10 + 1);
}

static void track(struct drift *drift, bool beyond, int64_t start_ns)
{
    if (drift->score == 0 && !beyond)
        return;
    if (drift->score == 0)
        *drift = (struct drift){.start_ns = start_ns};
    drift->score = clamp_i64(drift->score + (beyond ? 1 : -DRIFT_PENALTY), 0, LASTING_MESSAGES);
    drift->messages++;
    drift->end_ns = start_ns;
}

void shift_watch_message(struct shift_watch *watch, const struct message *message)
{
    if (!watch->started)
        return;
    /* A change too small to report must start no drift, or a later shift would be dated from it. */
    int64_t median = watch->reference.p50;
    track(&watch->rise, far_above(message->total_ns, median), message->start_ns);
    track(&watch->fall, far_above(median, message->total_ns), message->start_ns);
}

static bool lasted(const struct drift *drift, int64_t block_start_ns)
{
    /* A block that straddles the change would give half its size now and half later. */
    if (drift->score == 0 || drift->start_ns > block_start_ns)
        return false;
    return drift->messages >= LASTING_MESSAGES ||
           (drift->messages >= BLOCK_MESSAGES_MIN && drift->end_ns - drift->start_ns >= LASTING_NS);
}

bool shift_watch_profile(struct shift_watch *watch, const struct profile *profile,
                         int64_t block_start_ns, struct shift *shift)
{
    bool rose = profile->p50 > watch->reference.p50;
    const struct profile *high = rose ? profile : &watch->reference;
    const struct profile *low = rose ? &watch->reference : profile;
    const struct drift *drift = rose ? &watch->rise : &watch->fall;
    /* The test on p10 keeps a median that flips between two modes from counting. */
    bool shifted = watch->started && far_above(high->p50, low->p50) && high->p10 > low->p50 &&
                   lasted(drift, block_start_ns);
    if (shifted) {
        struct message typical;
        struct verdict verdict;
        profile_typical_message(high, &typical);
        typical.origin.kind = shift->kind;
        verdict_make(&verdict, &typical, low, high->p50 - low->p50);
        shift->start_ns = drift->start_ns;
        shift->before_ns = watch->reference.p50;
        shift->after_ns = profile->p50;
        shift->blame = verdict.main;
        shift->blame.cpu = -1;
    }
    if (shifted || !watch->started)
        *watch = (struct shift_watch){.started = true, .reference = *profile};
    return shifted;
}
