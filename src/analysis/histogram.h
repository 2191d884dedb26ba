/* Counts of non-negative values, in buckets narrow enough for percentiles within 0.05%. */
#ifndef WHYLATE_ANALYSIS_HISTOGRAM_H
#define WHYLATE_ANALYSIS_HISTOGRAM_H

#include "base/util.h"

#define HISTOGRAM_BITS 10
#define HISTOGRAM_ROWS (64 - HISTOGRAM_BITS)

/* Zero-initialise. A row covers one power of two, and is allocated when first used. */
struct histogram {
    uint64_t count;
    int64_t min, max;
    double sum;
    uint64_t *rows[HISTOGRAM_ROWS];
};

void histogram_free(struct histogram *histogram);
/* These two return false when memory runs out. */
bool histogram_add(struct histogram *histogram, int64_t value, uint64_t count);
bool histogram_merge(struct histogram *into, const struct histogram *from);

/* Which of `count` sorted values is the percentile, counting from 1. */
uint64_t nearest_rank(uint64_t count, double percent);
/* Nearest rank. 0 for an empty histogram, as is the mean. */
int64_t histogram_percentile(const struct histogram *histogram, double percent);
int64_t histogram_mean(const struct histogram *histogram);
uint64_t histogram_count_below(const struct histogram *histogram, int64_t value);

/* Zero-initialise. */
struct histogram_bucket {
    int64_t value;
    uint64_t count;
    size_t next;
};

/* Moves on to the next bucket that holds something. Returns false after the last. */
bool histogram_next(const struct histogram *histogram, struct histogram_bucket *bucket);

#endif
