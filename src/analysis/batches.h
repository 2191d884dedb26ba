/*
 * How sure a run's figures are. Neighbouring messages are alike, so their number overstates what is
 * known. A second reading cuts each service's run into batches, and how those differ sets the
 * error.
 */
#pragma once

#include "analysis/summary.h"

#define BATCHES 24
#define PERCENTILES_MAX 20

struct percentiles {
    size_t count;
    double each[PERCENTILES_MAX];
};

/* The whole time of a service's messages, or one stage's. */
struct batched_times {
    const struct histogram *times;
    uint32_t key; /* of the stage */
    int64_t percentile_ns[PERCENTILES_MAX];
    double messages[BATCHES], sum_ns[BATCHES], above[PERCENTILES_MAX][BATCHES];
};

struct batched_operation {
    const struct operation_row *row;
    uint64_t seen;
    struct histogram times;
    struct batched_times total;
};

struct batched_service {
    const struct service_summary *summary;
    uint64_t seen;
    double spikes[BATCHES], by_cause[SIDE_COUNT][CAUSE_COUNT][BATCHES];
    struct batched_times total;
    size_t operation_count; /* of those that have a name and all their times */
    struct batched_operation *operations;
    size_t stage_count;
    struct batched_times stages[];
};

/* Zero-initialise. */
struct batches {
    const struct percentiles *percentiles;
    size_t service_count;
    struct batched_service **services; /* those that can be compared */
};

/* Takes the finished summary of the first reading. Returns false when memory runs out. */
bool batches_init(struct batches *batches, const struct summary *summary,
                  const struct percentiles *percentiles);
void batches_free(struct batches *batches);
void batches_add(struct batches *batches, const struct judged *judged);
/* NULL if it is not compared. */
struct batched_operation *batched_operation(const struct batched_service *service, uint64_t key);
/* NULL if no message has that stage. */
const struct batched_times *batched_stage(const struct batched_service *service, uint32_t key);

/* The truth lies outside the interval with no more than the chance that was asked for. */
struct estimate {
    double value, low, high;
    bool has_interval; /* not from too few messages */
};

struct estimate estimate_percentile(const struct batched_times *times, size_t at, double percent,
                                    double chance);
struct estimate estimate_mean(const struct batched_times *times, double chance);
/* The share of a service's messages that were counted; `counted` may be NULL for none. */
struct estimate estimate_share(const struct batched_service *service, const double *counted,
                               double chance);
