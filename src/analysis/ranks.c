#include "analysis/ranks.h"

#include <math.h>

/* A loop of fixed length becomes vector code at any compiler's usual settings. */
#define CHUNK 64
/* Near the golden section of RANKED_MAX, so that values in order give good pivots too. */
#define STRIDE 633
/* A float holds every whole number below this. */
#define FLOAT_EXACT (1 << 24)

struct split {
    uint32_t below, through;
};

static inline void split_at(const float *values, size_t count, float pivot, struct split *split)
{
    uint32_t below = 0, through = 0;
    for (size_t i = 0; i < count; i++) {
        below += values[i] < pivot;
        through += values[i] <= pivot;
    }
    split->below += below;
    split->through += through;
}

/* Counting every value for each pivot is several times faster than moving some of them. */
float percentile_of_floats(const float *values, size_t count, size_t percent)
{
    size_t rank = (count * percent + 99) / 100 - 1;
    float low = -INFINITY, high = INFINITY;
    for (size_t at = 0;; at = (at + STRIDE) % RANKED_MAX) {
        if (at >= count || values[at] <= low || values[at] >= high)
            continue;
        struct split split = {0};
        size_t done = 0;
        for (; done + CHUNK <= count; done += CHUNK)
            split_at(values + done, CHUNK, values[at], &split);
        split_at(values + done, count - done, values[at], &split);
        if (rank < split.below)
            high = values[at];
        else if (rank >= split.through)
            low = values[at];
        else
            return values[at];
    }
}

/* Rounding keeps the order, so each round comes nearer, until the rest is exact. */
int64_t percentile_of_times(const int64_t *values, size_t count, size_t percent)
{
    float rests[RANKED_MAX];
    for (int64_t found = 0;;) {
        for (size_t i = 0; i < count; i++)
            rests[i] = (float)(values[i] - found);
        float rest = percentile_of_floats(rests, count, percent);
        found += (int64_t)rest;
        if (fabsf(rest) < FLOAT_EXACT)
            return found;
    }
}
