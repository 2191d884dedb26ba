/* Groups times that are within 0.8% of each other: a histogram in an eighth of the memory. */
#pragma once

#include <stdlib.h>

#include "base/histogram.h"

#define GROUP_BITS 7
#define GROUP_COLUMNS ((size_t)1 << GROUP_BITS)
#define GROUP_ROWS (64 - GROUP_BITS)
#define GROUP_COUNT (GROUP_ROWS * GROUP_COLUMNS)
/* How far a time can lie from the middle of its group, as a share of it. */
#define GROUP_ERROR (0.5 / GROUP_COLUMNS)

/* A sum for each group. Zero-initialise. A row covers one power of two, and is made when used. */
struct sums {
    double *rows[GROUP_ROWS];
};

static inline size_t group_of(int64_t ns)
{
    size_t row = histogram_row_of(ns << (HISTOGRAM_BITS - GROUP_BITS));
    size_t halvings = histogram_row_shift(row);
    return halvings * GROUP_COLUMNS + (size_t)(ns >> halvings);
}

void sums_free(struct sums *sums);
/* Each function here that returns false has run out of memory. */
static inline bool sums_add(struct sums *sums, size_t group, int64_t value)
{
    double **row = &sums->rows[group / GROUP_COLUMNS];
    if (!*row && (*row = calloc(GROUP_COLUMNS, sizeof(double))) == NULL)
        return false;
    (*row)[group % GROUP_COLUMNS] += (double)value;
    return true;
}

double sums_at(const struct sums *sums, size_t group);

/* Zero-initialise. */
struct grouped_times {
    uint64_t count;
    int64_t min, max;
    double sum;
    struct sums counts;
};

static inline void grouped_widen(struct grouped_times *times, int64_t min, int64_t max,
                                 uint64_t count, double sum)
{
    times->min = times->count ? min_i64(times->min, min) : min;
    times->max = max_i64(times->max, max);
    times->count += count;
    times->sum += sum;
}

static inline bool grouped_add(struct grouped_times *times, int64_t ns)
{
    grouped_widen(times, ns, ns, 1, (double)ns);
    return sums_add(&times->counts, group_of(ns), 1);
}

bool grouped_merge(struct grouped_times *into, const struct grouped_times *from);
/* From a histogram to empty times, and from times to an empty histogram. */
bool grouped_from_histogram(struct grouped_times *times, const struct histogram *from);
bool grouped_to_histogram(const struct grouped_times *times, struct histogram *to);
