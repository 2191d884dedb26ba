#include "analysis/groups.h"

void sums_free(struct sums *sums)
{
    for (size_t row = 0; row < GROUP_ROWS; row++)
        free(sums->rows[row]);
}

double sums_at(const struct sums *sums, size_t group)
{
    const double *row = sums->rows[group / GROUP_COLUMNS];
    return row ? row[group % GROUP_COLUMNS] : 0;
}

/* The first group from `group` on that has a count, or GROUP_COUNT. */
static size_t next_used(const struct grouped_times *times, size_t group)
{
    while (group < GROUP_COUNT && sums_at(&times->counts, group) == 0)
        group += times->counts.rows[group / GROUP_COLUMNS] ? 1 : GROUP_COLUMNS;
    return group;
}

bool grouped_merge(struct grouped_times *into, const struct grouped_times *from)
{
    for (size_t at = next_used(from, 0); at < GROUP_COUNT; at = next_used(from, at + 1))
        if (!sums_add(&into->counts, at, (int64_t)sums_at(&from->counts, at)))
            return false;
    if (from->count)
        grouped_widen(into, from->min, from->max, from->count, from->sum);
    return true;
}

bool grouped_from_histogram(struct grouped_times *times, const struct histogram *from)
{
    for (struct histogram_bucket bucket = {0}; histogram_next(from, &bucket);)
        if (!sums_add(&times->counts, group_of(bucket.value), (int64_t)bucket.count))
            return false;
    grouped_widen(times, from->min, from->max, from->count, from->sum);
    return true;
}

static int64_t middle_of(size_t group)
{
    size_t halvings = histogram_row_shift(group / GROUP_COLUMNS);
    return (int64_t)(((group - halvings * GROUP_COLUMNS) * 2 + 1) * (UINT64_C(1) << halvings) / 2);
}

bool grouped_to_histogram(const struct grouped_times *times, struct histogram *to)
{
    for (size_t at = next_used(times, 0); at < GROUP_COUNT; at = next_used(times, at + 1))
        if (!histogram_add(to, clamp_i64(middle_of(at), times->min, times->max),
                           (uint64_t)sums_at(&times->counts, at)))
            return false;
    to->min = times->min;
    to->max = times->max;
    to->sum = times->sum;
    return true;
}
