/* The requests that never finished: how many, and the oldest of them. */
#pragma once

#include "analysis/judge.h"

#define UNFINISHED_KEPT 1000

struct unfinished_request {
    struct origin origin;
    char operation[OPERATION_SIZE]; /* empty for none */
    uint64_t number;
    int64_t start_ns, age_ns;
    struct stage stuck_in;
    uint8_t outcome; /* enum outcome */
};

/* Zero-initialise. */
struct unfinished {
    uint64_t counts[OUTCOME_COUNT], total;
    int64_t longest_finished_ns;
    size_t kept;
    struct unfinished_request oldest[UNFINISHED_KEPT]; /* by age */
};

/* Takes every message. */
void unfinished_add(struct unfinished *unfinished, const struct judged *judged);
/*
 * How many were given up on or left waiting at an age of `age_ns` or less. One that was pending for
 * no longer than others took was only in flight at the end, and does not count.
 */
uint64_t unfinished_within(const struct unfinished *unfinished, int64_t age_ns);
