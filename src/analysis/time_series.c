#include "analysis/time_series.h"

#include <stdlib.h>
#include <string.h>

uint64_t time_axis_slot(const struct time_axis *axis, int64_t time_ns)
{
    return ((uint64_t)time_ns + (UINT64_C(1) << 63)) >> axis->shift;
}

static uint64_t slots_spanned(const struct time_axis *axis)
{
    return time_axis_slot(axis, axis->last_ns) - time_axis_slot(axis, axis->first_ns) + 1;
}

bool time_axis_cover(struct time_axis *axis, int64_t time_ns, size_t limit)
{
    unsigned before = axis->shift;
    axis->first_ns = axis->started ? min_i64(axis->first_ns, time_ns) : time_ns;
    axis->last_ns = axis->started ? max_i64(axis->last_ns, time_ns) : time_ns;
    axis->started = true;
    while (slots_spanned(axis) > limit)
        axis->shift++;
    return axis->shift != before;
}

static void merge(struct time_series *series, const struct time_slot *from)
{
    struct time_slot *into =
        &series->slots[time_axis_slot(&series->axis, from->first_ns) % TIME_SLOTS];
    if (into->spikes + into->others == 0) {
        *into = *from;
        return;
    }
    into->spikes += from->spikes;
    into->others += from->others;
    into->first_ns = min_i64(into->first_ns, from->first_ns);
    into->last_ns = max_i64(into->last_ns, from->last_ns);
    into->threshold_ns = max_i64(into->threshold_ns, from->threshold_ns);
    into->fastest_ns = min_i64(into->fastest_ns, from->fastest_ns);
    into->slowest_ns = max_i64(into->slowest_ns, from->slowest_ns);
    into->sum_ns += from->sum_ns;
}

static bool cover(struct time_series *series, int64_t time_ns, size_t limit)
{
    if (!time_axis_cover(&series->axis, time_ns, limit))
        return true;
    struct time_slot *narrow = malloc(sizeof(series->slots));
    if (!narrow)
        return false;
    memcpy(narrow, series->slots, sizeof(series->slots));
    memset(series->slots, 0, sizeof(series->slots));
    for (size_t i = 0; i < TIME_SLOTS; i++)
        if (narrow[i].spikes + narrow[i].others)
            merge(series, &narrow[i]);
    free(narrow);
    return true;
}

bool time_series_add(struct time_series *series, int64_t time_ns, const struct judged *judged)
{
    if (!cover(series, time_ns, TIME_SLOTS))
        return false;
    bool is_spike = judged->verdict != NULL;
    if (!is_spike && !message_is_in_totals(judged->message))
        return true;
    int64_t total_ns = is_spike ? 0 : judged->message->total_ns;
    struct time_slot alone = {
        .spikes = is_spike,
        .others = !is_spike,
        .first_ns = time_ns,
        .last_ns = time_ns,
        .threshold_ns =
            judged->is_by_operation ? judged->service_threshold_ns : judged->threshold_ns,
        .fastest_ns = is_spike ? INT64_MAX : total_ns,
        .slowest_ns = total_ns,
        .sum_ns = (double)total_ns,
    };
    merge(series, &alone);
    return true;
}

bool time_series_shorten(struct time_series *series, size_t limit)
{
    return cover(series, series->axis.first_ns, limit);
}

size_t time_series_length(const struct time_series *series)
{
    return (size_t)slots_spanned(&series->axis);
}

const struct time_slot *time_series_at(const struct time_series *series, size_t index)
{
    uint64_t first = time_axis_slot(&series->axis, series->axis.first_ns);
    return &series->slots[(first + index) % TIME_SLOTS];
}

int64_t time_slot_mean(const struct time_slot *slot)
{
    return slot->others ? (int64_t)(slot->sum_ns / (double)slot->others + 0.5) : 0;
}
