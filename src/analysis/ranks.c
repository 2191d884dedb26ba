#include "analysis/ranks.h"

#include <math.h>

/* A loop of fixed length becomes vector code at any compiler's usual settings. */
#define CHUNK 64
/*
 * A prime above any count, so that every value is reached. In a full block it comes near the golden
 * section, so that values in order give good pivots too.
 */
#define STRIDE 1657
#define FEW 8 /* one in this many */
/* A float holds every whole number below this. */
#define FLOAT_EXACT (1 << 24)

struct split {
    uint32_t below, through;
};

static inline void split_at(const float *values, size_t count, float pivot, struct split *split)
{
    uint32_t below = 0, through = 0;
    for (size_t i = 0; i < count; i++) {
        /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): all are set. */
        below += values[i] < pivot;
        through += values[i] <= pivot;
    }
    split->below += below;
    split->through += through;
}

static struct split split_all(const float *values, size_t count, float pivot)
{
    struct split split = {0};
    size_t done = 0;
    for (; done + CHUNK <= count; done += CHUNK)
        split_at(values + done, CHUNK, pivot, &split);
    split_at(values + done, count - done, pivot, &split);
    return split;
}

/* Counting values for each pivot is faster than moving them, until few are left in the running. */
float percentile_of_floats(const float *values, size_t count, size_t percent)
{
    float left[RANKED_MAX];
    size_t rank = (count * percent + 99) / 100 - 1, first = 0, end = count;
    float low = -INFINITY, high = INFINITY;
    for (size_t step = 0; count > 0; step += STRIDE) {
        float pivot = values[step % count];
        if (pivot <= low || pivot >= high)
            continue;
        struct split split = split_all(values, count, pivot);
        if (rank < split.below) {
            high = pivot;
            end = split.below;
        } else if (rank >= split.through) {
            low = pivot;
            first = split.through;
        } else {
            return pivot;
        }
        if ((end - first) * FEW > count)
            continue;
        size_t kept = 0;
        for (size_t i = 0; i < count; i++) {
            float value = left[kept] = values[i];
            kept += (value > low) & (value < high);
        }
        values = left;
        count = end = kept;
        rank -= first;
        first = 0;
    }
    return 0;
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
