/* Learns what is normal from one block of messages, to judge the next against, but no incident. */
#pragma once

#include "analysis/block.h"
#include "analysis/level.h"
#include "analysis/rule.h"
#include "analysis/sleeps.h"
#include "base/histogram.h"

/* Zero-initialise. */
struct baseline {
    struct profile profile;
    int64_t threshold_ns, margin_ns;
    bool settled; /* the profile comes from a whole block */

    struct profile latest;   /* of the last block, whether or not it was learned */
    int64_t latest_start_ns; /* when that block began */
    enum incident incident;  /* what it was, if it was not */

    struct level level;
    size_t block_target, profiled_count, spike_run;
    struct block block;
    struct histogram history; /* for percentile rules only */
};

/* For good: no time at all is normal. */
void baseline_make_instant(struct baseline *baseline, const struct rule *rule);
/* Starts a new baseline with what another has learned. */
void baseline_inherit(struct baseline *baseline, const struct baseline *from);
void baseline_free(struct baseline *baseline);
/* Returns true when this message ended a block, and so made a new `latest`. */
bool baseline_learn(struct baseline *baseline, const struct rule *rule,
                    const struct message *message, bool spike);
/* Before the first block ends: makes a profile of the messages so far. */
void baseline_improvise(struct baseline *baseline, const struct rule *rule);
/* Ends the block now, if it is long enough to trust. */
bool baseline_end_block(struct baseline *baseline, const struct rule *rule);
/* Notes whether a slow message had slept, to judge those that no thread provably held. */
void baseline_learn_slowness(const struct baseline *baseline, struct sleeps *sleeps,
                             const struct message *message);
/* As baseline_is_spike(), or whether it could be, given the evidence that was skipped. */
bool baseline_may_be_spike(const struct baseline *baseline, const struct rule *rule,
                           const struct sleeps *sleeps, const struct message *message);
bool baseline_is_spike(const struct baseline *baseline, const struct rule *rule,
                       const struct sleeps *sleeps, const struct message *message);
