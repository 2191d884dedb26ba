#include "analysis/modes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/chance.h"

/* A bin is this fraction of its value wide, but no finer than the coarsest cycle counters tick. */
#define BIN_DIVISOR 128
#define BIN_MIN_NS 48
#define BINS_MAX 4608 /* enough for 63 bits */
#define WINDOW_BINS_MAX 64
/* Both peaks stand this many times higher than the valley between them. */
#define PEAK_RATIO 3
#define CHANCE_MAX 1e-5
#define SHARE_MIN 0.0005
/* A mode reaches this many interquartile ranges from its median; the rest is tail. */
#define REACH 4

struct bins {
    const struct histogram *times;
    size_t count;
    int64_t edges[BINS_MAX + 1];
    uint64_t below[BINS_MAX + 1]; /* the values under each edge */
    size_t densest[BINS_MAX];     /* of the windows from each bin on */
    bool starts_mode[BINS_MAX + 1];
};

static void fill_bins(struct bins *bins, int64_t step_ns)
{
    struct histogram_bucket bucket = {0};
    bins->edges[0] = bins->times->min;
    uint64_t seen = 0;
    while (histogram_next(bins->times, &bucket)) {
        while (bucket.value >= bins->edges[bins->count] && bins->count < BINS_MAX) {
            int64_t edge = bins->edges[bins->count];
            int64_t width = max_i64(edge / BIN_DIVISOR, max_i64(step_ns, BIN_MIN_NS));
            bins->below[bins->count++] = seen;
            bins->edges[bins->count] = add_saturating(edge, width);
        }
        seen += bucket.count;
    }
    bins->below[bins->count] = seen;
}

static double held(const struct bins *bins, size_t first, size_t size)
{
    return (double)(bins->below[first + size] - bins->below[first]);
}

static double width(const struct bins *bins, size_t first, size_t size)
{
    return (double)(bins->edges[first + size] - bins->edges[first]);
}

static double density(const struct bins *bins, size_t first, size_t size)
{
    return held(bins, first, size) / width(bins, first, size);
}

/*
 * The chance that the peak stands this far above the valley by luck. Wider bins would make a hump
 * of any long tail, so a wider window must be denser too.
 */
static double peak_chance(const struct bins *bins, size_t peak, size_t valley, size_t size)
{
    double in_peak = held(bins, peak, size), in_valley = held(bins, valley, size);
    double wider = fmax(width(bins, peak, size) / width(bins, valley, size), 1);
    if (in_peak < PEAK_RATIO * wider * in_valley)
        return 1;
    return chance_of_hits(in_peak, in_peak + in_valley, wider / (wider + 1));
}

struct valley {
    size_t bin;
    double depth; /* its height against the lower peak's */
};

/* Looks through windows of `size` bins for a deeper valley than `best`. */
static void find_valley(struct bins *bins, size_t first, size_t end, size_t size,
                        struct valley *best)
{
    size_t last = end - size, left = first;
    bins->densest[last] = last;
    for (size_t at = last; at-- > first;) {
        size_t later = bins->densest[at + 1];
        bins->densest[at] = density(bins, at, size) >= density(bins, later, size) ? at : later;
    }
    for (size_t at = first + size; at + size <= last; at++) {
        if (held(bins, at - size, size) > held(bins, left, size))
            left = at - size;
        size_t right = bins->densest[at + size];
        double lower =
            fmin(held(bins, left, size) / width(bins, at, size), density(bins, right, size));
        double depth = (held(bins, at, size) + 1) / width(bins, at, size) / fmax(lower, 1e-300);
        if (depth < best->depth && peak_chance(bins, left, at, size) < CHANCE_MAX &&
            peak_chance(bins, right, at, size) < CHANCE_MAX)
            *best = (struct valley){at + size / 2, depth};
    }
}

/* Cuts each range at its deepest valley, until none has one. */
static void cut_at_valleys(struct bins *bins)
{
    bins->starts_mode[bins->count] = true;
    for (size_t first = 0; first < bins->count;) {
        size_t end = first + 1;
        while (!bins->starts_mode[end])
            end++;
        struct valley best = {0, 1};
        for (size_t size = 1; size <= WINDOW_BINS_MAX && 3 * size <= end - first; size *= 2)
            find_valley(bins, first, end, size, &best);
        if (best.bin)
            bins->starts_mode[best.bin] = true;
        else
            first = end;
    }
}

/* The value that lies `fraction` of the way through these bins' values. */
static int64_t value_at(const struct bins *bins, size_t first, size_t end, double fraction)
{
    double rank =
        (double)bins->below[first] + 0.5 + fraction * (held(bins, first, end - first) - 1);
    return histogram_percentile(bins->times, 100 * rank / (double)bins->times->count);
}

static struct mode describe(const struct bins *bins, size_t first, size_t end)
{
    int64_t median = value_at(bins, first, end, 0.5);
    int64_t spread = value_at(bins, first, end, 0.75) - value_at(bins, first, end, 0.25);
    int64_t reach = REACH * max_i64(spread, BIN_MIN_NS);
    while (bins->edges[first + 1] < median - reach)
        first++;
    while (bins->edges[end - 1] > median + reach)
        end--;
    return (struct mode){.messages = bins->below[end] - bins->below[first],
                         .low_ns = value_at(bins, first, end, 0),
                         .median_ns = value_at(bins, first, end, 0.5),
                         .high_ns = value_at(bins, first, end, 1)};
}

/* When there are too many, the smallest gives way. */
static void keep(struct modes *modes, const struct mode *mode)
{
    if (modes->count == MODES_MAX) {
        size_t least = 0;
        for (size_t i = 1; i < MODES_MAX; i++)
            if (modes->each[i].messages < modes->each[least].messages)
                least = i;
        if (modes->each[least].messages >= mode->messages)
            return;
        memmove(&modes->each[least], &modes->each[least + 1],
                (--modes->count - least) * sizeof(*mode));
    }
    modes->each[modes->count++] = *mode;
}

static void set_offsets(struct modes *modes)
{
    const struct mode *main = modes->each;
    for (size_t i = 0; i < modes->count; i++)
        if (modes->each[i].messages > main->messages)
            main = &modes->each[i];
    for (size_t i = 0; i < modes->count; i++)
        modes->each[i].offset_ns = modes->each[i].median_ns - main->median_ns;
}

bool modes_find(struct modes *modes, const struct histogram *times, int64_t step_ns)
{
    struct bins *bins = calloc(1, sizeof(*bins));
    if (!bins)
        return false;
    bins->times = times;
    fill_bins(bins, step_ns);
    cut_at_valleys(bins);
    modes->count = 0;
    for (size_t first = 0, end = 1; end <= bins->count; end++) {
        if (!bins->starts_mode[end])
            continue;
        struct mode mode = describe(bins, first, end);
        if ((double)mode.messages >= SHARE_MIN * (double)times->count)
            keep(modes, &mode);
        first = end;
    }
    if (modes->count == 1)
        modes->count = 0;
    set_offsets(modes);
    free(bins);
    return true;
}
