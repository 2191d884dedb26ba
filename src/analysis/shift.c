#include "analysis/shift.h"

#include "analysis/level.h"
#include "analysis/ranks.h"

#define LASTING_NS SECOND
#define DRIFT_SCORE_MAX 500
/* One message, or one second, on the wrong side undoes this many on the right one. */
#define PENALTY 3

/* Whether the change between these is large enough to report. */
static bool far_above(int64_t high_ns, int64_t low_ns)
{
    return high_ns - low_ns >= max_i64(min_i64(10 * MICROSECOND, low_ns), low_ns / 10 + 1);
}

static void track(struct drift *drift, bool beyond, int64_t start_ns)
{
    if (drift->score == 0 && beyond)
        drift->start_ns = start_ns;
    drift->score = clamp_i64(drift->score + (beyond ? 1 : -PENALTY), 0, DRIFT_SCORE_MAX);
}

void shift_watch_message(struct shift_watch *watch, const struct message *message)
{
    watch->now_ns = max_i64(watch->now_ns, message->start_ns);
    if (!watch->started)
        return;
    /* A change too small to report must start no drift, or a later shift would be dated from it. */
    int64_t median = watch->reference.p50;
    track(&watch->rise, far_above(message->total_ns, median), message->start_ns);
    track(&watch->fall, far_above(median, message->total_ns), message->start_ns);
}

static void start_level(struct shift_watch *watch, const struct profile *profile, int64_t start_ns)
{
    watch->started = true;
    watch->reference = *profile;
    watch->reference_start_ns = start_ns;
    watch->rise = watch->fall = (struct drift){0};
    watch->change.blocks = 0;
}

/* Adds a block that lies far from the reference. `earliest_ns` is when the one before it began. */
static void extend_change(struct shift_watch *watch, const struct profile *profile, bool rose,
                          int64_t earliest_ns, int64_t block_ns)
{
    struct change *change = &watch->change;
    if (change->blocks == 0 || change->rose != rose) {
        int64_t start_ns = max_i64((rose ? &watch->rise : &watch->fall)->start_ns, earliest_ns);
        /* Messages come as they end, so a long one can have begun before the last shift. */
        start_ns = max_i64(start_ns, watch->reference_start_ns + 1);
        *change = (struct change){.rose = rose, .start_ns = start_ns};
        block_ns = watch->now_ns - start_ns;
    }
    change->lasted_ns += block_ns;
    change->medians[change->blocks++ % CHANGE_BLOCKS] = profile->p50;
    change->maybe_step |= profile_has_stage_flag(profile, STAGE_MAYBE_STEP);
}

/* Whether the change has lasted, and this block is typical of its last second. */
static bool is_settled(const struct change *change, const struct profile *profile)
{
    if (change->lasted_ns < LASTING_NS)
        return false;
    int64_t medians[CHANGE_BLOCKS];
    double per_second = (double)change->blocks * LASTING_NS / (double)change->lasted_ns;
    size_t count = (size_t)clamp_i64((int64_t)per_second, 1, CHANGE_BLOCKS);
    for (size_t i = 0; i < count; i++)
        medians[i] = change->medians[(change->blocks - 1 - i) % CHANGE_BLOCKS];
    int64_t median = percentile_of_times(medians, count, 50);
    return !far_above(profile->p50, median) && !far_above(median, profile->p50);
}

static struct blame blame_change(const struct profile *high, const struct profile *low,
                                 enum message_kind kind)
{
    struct message typical;
    struct verdict verdict;
    profile_typical_message(high, &typical);
    typical.origin.kind = kind;
    verdict_make(&verdict, &typical, low, high->p50 - low->p50);
    verdict.main.cpu = -1;
    return verdict.main;
}

bool shift_watch_profile(struct shift_watch *watch, const struct profile *profile,
                         int64_t block_start_ns, struct shift *shift)
{
    int64_t earliest_ns = watch->block_start_ns;
    int64_t block_ns = max_i64(watch->now_ns - block_start_ns, 0);
    watch->block_start_ns = block_start_ns;
    if (!watch->started) {
        start_level(watch, profile, block_start_ns);
        return false;
    }
    struct change *change = &watch->change;
    bool rose = profile->p50 > watch->reference.p50;
    const struct profile *high = rose ? profile : &watch->reference;
    const struct profile *low = rose ? &watch->reference : profile;
    const struct drift *drift = rose ? &watch->rise : &watch->fall;
    /* The test on p10 keeps a median that flips between two modes from counting. */
    bool is_far = far_above(high->p50, low->p50) && high->p10 > low->p50;
    /* A block that straddles the change would give half its size now and half later. */
    if (!is_far || drift->score == 0 || drift->start_ns > block_start_ns) {
        change->lasted_ns -= PENALTY * min_i64(block_ns, DURATION_MAX);
        if (change->lasted_ns <= 0)
            *change = (struct change){0};
        return false;
    }
    extend_change(watch, profile, rose, earliest_ns, block_ns);
    if (!is_settled(change, profile))
        return false;

    shift->start_ns = change->start_ns;
    shift->before_ns = watch->reference.p50;
    shift->after_ns = profile->p50;
    shift->blame = blame_change(high, low, shift->kind);
    /* Only the first blocks after a clock's step are marked. */
    if (rose && change->maybe_step)
        shift->blame = (struct blame){.stage = shift->blame.stage, .cpu = -1};
    bool was_level = change->start_ns - watch->reference_start_ns >= STARTING_NS;
    start_level(watch, profile, change->start_ns);
    return was_level;
}

int64_t shift_watch_earliest(const struct shift_watch *watch, int64_t block_start_ns)
{
    int64_t drift_ns = min_i64(watch->rise.score ? watch->rise.start_ns : TIME_MAX,
                               watch->fall.score ? watch->fall.start_ns : TIME_MAX);
    int64_t next_ns = max_i64(drift_ns, min_i64(watch->block_start_ns, block_start_ns));
    return min_i64(next_ns, watch->change.blocks ? watch->change.start_ns : TIME_MAX);
}
