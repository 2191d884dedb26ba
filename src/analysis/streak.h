/* Spikes in a row, at twice the median or more: a level that has risen, and so one episode. */
#pragma once

#include "analysis/baseline.h"
#include "analysis/verdict.h"

/* Zero-initialise. */
struct streak {
    uint64_t episode, spikes;
    enum side side;
    enum cause cause;
    unsigned slack;
};

/* Whether a spike is slow enough to be part of one. */
bool streak_admits(const struct baseline *baseline, const struct message *message);
bool streak_continues(const struct streak *streak, const struct blame *blame);
/* Takes every message. `verdict` is NULL unless it is a spike. */
void streak_follow(struct streak *streak, const struct baseline *baseline,
                   const struct message *message, const struct verdict *verdict);
