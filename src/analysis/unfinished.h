/* The requests that never finished: how many, and the oldest of them. */
#ifndef WHYLATE_ANALYSIS_UNFINISHED_H
#define WHYLATE_ANALYSIS_UNFINISHED_H

#include "analysis/judge.h"

#define UNFINISHED_KEPT 1000

struct unfinished_request {
    struct origin origin;
    uint64_t number;
    int64_t start_ns, age_ns;
    struct stage stuck_in;
    uint8_t outcome; /* enum outcome */
};

/* Zero-initialise. */
struct unfinished {
    uint64_t counts[OUTCOME_COUNT], total;
    size_t kept;
    struct unfinished_request oldest[UNFINISHED_KEPT]; /* by age */
};

/* Ignores a message that finished. */
void unfinished_add(struct unfinished *unfinished, const struct judged *judged);

#endif
