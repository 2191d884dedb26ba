#include "analysis/baseline.h"

#define MARGIN_FLOOR_NS (10 * MICROSECOND)
/* This many spikes in a row make a block of their own. */
#define SPIKE_RUN_MAX 128

void baseline_free(struct baseline *baseline)
{
    block_free(&baseline->block);
    histogram_free(&baseline->history);
}

static int64_t margin_of(const struct profile *profile)
{
    /* A relative stage leaves out the usual time, so a small median does not mean a fast path. */
    int64_t floor_ns = profile_has_stage_flag(profile, STAGE_RELATIVE)
                           ? MARGIN_FLOOR_NS
                           : min_i64(MARGIN_FLOOR_NS, profile->p50);
    return max_i64(4 * (profile->p50 - profile->p10), floor_ns);
}

static struct marks marks_of(const struct profile *profile)
{
    return (struct marks){(double)profile->p50, (double)profile->p90,
                          (double)(profile->p90 + margin_of(profile))};
}

static void set_threshold(struct baseline *baseline, const struct rule *rule)
{
    const struct profile *profile = &baseline->profile;
    baseline->margin_ns = max_i64(margin_of(profile), level_swing_ns(&baseline->level));
    switch (rule->kind) {
    case RULE_AUTO:
        baseline->threshold_ns = profile->p90 + baseline->margin_ns;
        break;
    case RULE_TIMES: {
        double threshold = (double)profile->p50 * rule->number;
        baseline->threshold_ns = threshold < (double)TIME_MAX ? (int64_t)threshold : TIME_MAX;
        break;
    }
    case RULE_ABOVE:
        baseline->threshold_ns = profile->p50 + rule->ns;
        break;
    case RULE_ABSOLUTE:
        baseline->threshold_ns = rule->ns;
        break;
    case RULE_PERCENTILE:
        baseline->threshold_ns = histogram_percentile(&baseline->history, rule->number);
        break;
    }
}

void baseline_make_instant(struct baseline *baseline, const struct rule *rule)
{
    baseline->settled = true;
    set_threshold(baseline, rule);
}

void baseline_inherit(struct baseline *baseline, const struct baseline *from)
{
    if (!from->settled)
        return;
    baseline->profile = from->profile;
    baseline->threshold_ns = from->threshold_ns;
    baseline->margin_ns = from->margin_ns;
    baseline->settled = true;
    baseline->incident = from->incident;
    baseline->level = from->level;
    baseline->block_target = from->block_target;
}

/* Where the whole block would raise the threshold, its stalls are left out. */
static void profile_block(const struct baseline *baseline, struct profile *profile)
{
    struct picks calm;
    block_profile(&baseline->block, NULL, profile);
    if (baseline->settled && !level_compare(&baseline->level, marks_of(profile)))
        return;
    /* A stall's last victims wait briefly, and pass for calm at first. */
    while (block_pick_calm(&baseline->block, profile->p90, &calm))
        block_profile(&baseline->block, &calm, profile);
}

/* Learns from `latest`, unless that is an incident, and starts a block of `target` messages. */
static void finish_block(struct baseline *baseline, const struct rule *rule, size_t target)
{
    /* After what may be a clock's step, the old times are no measure of the new. */
    if (profile_has_stage_flag(&baseline->latest, STAGE_MAYBE_STEP))
        baseline->level = (struct level){0};
    baseline->incident =
        level_follow(&baseline->level, marks_of(&baseline->latest), baseline->block.busy_ns);
    if (!baseline->incident)
        baseline->profile = baseline->latest;
    set_threshold(baseline, rule);
    baseline->settled = true;
    baseline->latest_start_ns = baseline->block.start_ns;
    baseline->block_target = target;
    baseline->spike_run = 0;
    block_clear(&baseline->block);
}

bool baseline_learn(struct baseline *baseline, const struct rule *rule,
                    const struct message *message, bool spike)
{
    struct block *block = &baseline->block;
    block_add(block, message);
    baseline->spike_run = spike && baseline->settled ? baseline->spike_run + 1 : 0;
    if (rule->kind == RULE_PERCENTILE)
        histogram_add(&baseline->history, message->total_ns, 1);

    if (baseline->spike_run >= SPIKE_RUN_MAX) {
        struct picks run;
        block_pick_last(block, baseline->spike_run, &run);
        block_profile(block, &run, &baseline->latest);
        /* The rise may be brief, so the blocks after it start short and double. */
        finish_block(baseline, rule, SPIKE_RUN_MAX);
        return true;
    }
    bool full = block->count >= (baseline->settled ? baseline->block_target : BLOCK_MESSAGES);
    bool slow = message->start_ns - block->start_ns >= SLOW_BLOCK_NS;
    return (full || slow) && baseline_end_block(baseline, rule);
}

bool baseline_end_block(struct baseline *baseline, const struct rule *rule)
{
    if (baseline->block.count < BLOCK_MESSAGES_MIN)
        return false;
    profile_block(baseline, &baseline->latest);
    finish_block(baseline, rule, min_size(baseline->block.count * 2, BLOCK_MESSAGES));
    return true;
}

void baseline_improvise(struct baseline *baseline, const struct rule *rule)
{
    if (baseline->settled || baseline->block.count <= baseline->profiled_count * 9 / 8)
        return;
    profile_block(baseline, &baseline->profile);
    baseline->profiled_count = baseline->block.count;
    set_threshold(baseline, rule);
}

/* What the evidence says of a message's time beyond the usual. */
struct delays {
    int64_t outside_ns, asleep_ns;
    bool unattributed;
};

static struct delays delays_of(const struct baseline *baseline, const struct sleeps *sleeps,
                               const struct message *message)
{
    const struct profile *profile = &baseline->profile;
    struct delays delays = {0};
    for (size_t i = 0; i < message->evidence_count; i++) {
        const struct evidence *evidence = &message->evidence[i];
        if (evidence->flags & EVIDENCE_INHERITED)
            continue;
        if (cause_info(evidence->cause)->traits & CAUSE_OUTSIDE)
            delays.outside_ns += profile_evidence_excess(profile, message, evidence);
        else if (evidence->cause == CAUSE_APP_SLEEP)
            delays.asleep_ns += profile_evidence_excess(profile, message, evidence);
    }
    if (delays.asleep_ns && sleep_is_usual(sleeps, message, baseline->margin_ns))
        delays.asleep_ns = 0;
    for (size_t i = 0; i < message->stage_count; i++)
        delays.unattributed |= (message->stages[i].flags & STAGE_UNATTRIBUTED) &&
                               message->stages[i].ns > baseline->margin_ns;
    return delays;
}

static bool is_slow(const struct baseline *baseline, const struct message *message)
{
    return message->total_ns - baseline->profile.p50 > baseline->margin_ns;
}

void baseline_learn_slowness(const struct baseline *baseline, struct sleeps *sleeps,
                             const struct message *message)
{
    if (!is_slow(baseline, message) || (message->flags & MESSAGE_EVIDENCE_SKIPPED))
        return;
    struct delays delays = delays_of(baseline, sleeps, message);
    if (!delays.unattributed && delays.outside_ns < baseline->margin_ns)
        sleeps_count_slow(sleeps, delays.asleep_ns >= baseline->margin_ns);
}

bool baseline_is_spike(const struct baseline *baseline, const struct rule *rule,
                       const struct sleeps *sleeps, const struct message *message)
{
    if (message->total_ns > baseline->threshold_ns)
        return true;
    if (rule->kind != RULE_AUTO || !is_slow(baseline, message))
        return false;
    /* A fault that hits over a tenth of the messages hides inside p90, but not from evidence. */
    struct delays delays = delays_of(baseline, sleeps, message);
    return delays.outside_ns + delays.asleep_ns >= baseline->margin_ns ||
           (delays.unattributed && sleeps_explain_slowness(sleeps));
}

bool baseline_may_be_spike(const struct baseline *baseline, const struct rule *rule,
                           const struct sleeps *sleeps, const struct message *message)
{
    return ((message->flags & MESSAGE_EVIDENCE_SKIPPED) && rule->kind == RULE_AUTO &&
            is_slow(baseline, message)) ||
           baseline_is_spike(baseline, rule, sleeps, message);
}
