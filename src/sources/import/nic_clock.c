#include "sources/import/nic_clock.h"

#include <stdlib.h>

/* A steady offset below this cannot be told from a slow reader, and misleads no verdict. */
#define PLAUSIBLE_NS (100 * MILLISECOND)
#define WHOLE_SECONDS_MAX 60
#define WANDER_MIN_NS (2 * MICROSECOND)
#define END_POINTS_MIN 8
#define END_POINTS_MAX 512

static int64_t floor_at(const struct floor *delays, size_t at)
{
    return delays->points[at].ns - delays->above_ns[at];
}

/* The median of three, as one wild stamp takes the floor down with it. */
static int64_t floor_between(const struct floor *delays, size_t from, size_t to)
{
    int64_t a = floor_at(delays, from), b = floor_at(delays, to);
    return clamp_i64(floor_at(delays, (from + to) / 2), min_i64(a, b), max_i64(a, b));
}

static bool is_level(const struct floor *delays, size_t from, size_t to)
{
    int64_t drift_ns =
        llabs(delays->points[to].at_ns - delays->points[from].at_ns) / NIC_CLOCK_LIKE;
    return llabs(floor_at(delays, to) / 2 - floor_at(delays, from) / 2) * 2 <=
           WANDER_MIN_NS + drift_ns;
}

static void go_relative(struct nic_clock *clock, const struct sink *sink, const char *why)
{
    clock->is_relative = true;
    sink_note(sink, NOTE_WARNING,
              "%s is not on the host's clock (%s), so the stage beside it is relative: measured "
              "from its running minimum. If the clocks are kept in step, give --same-clock",
              clock->name, why);
}

static void meet(struct nic_clock *clock, int64_t floor_ns, const struct sink *sink)
{
    int64_t rest_ns = (floor_ns % SECOND + SECOND) % SECOND, whole_ns = floor_ns - rest_ns;
    clock->is_known = true;
    if (rest_ns >= PLAUSIBLE_NS || llabs(whole_ns) > WHOLE_SECONDS_MAX * SECOND) {
        struct error why;
        error_set(&why, "they are %s apart", format_duration(llabs(floor_ns)).text);
        go_relative(clock, sink, why.text);
        return;
    }
    clock->whole_seconds_ns = whole_ns;
    clock->first_floor_ns = rest_ns;
    if (whole_ns)
        sink_note(sink, NOTE_WARNING,
                  "%s is %d whole seconds from the host's stamps, as when a NIC's clock is in TAI "
                  "and the host's in UTC; it is corrected by those seconds",
                  clock->name, (int)llabs(whole_ns / SECOND));
}

void nic_clock_study(struct nic_clock *clock, struct floor *delays, const struct sink *sink)
{
    if (delays->count == 0)
        return;
    floor_find(delays);
    size_t last = delays->count - 1;
    size_t reach = min_size(max_size(last / 8, END_POINTS_MIN), min_size(last, END_POINTS_MAX));
    int64_t end_ns = floor_between(delays, last - reach, last);
    if (!clock->is_known)
        meet(clock, is_level(delays, 0, reach) ? floor_between(delays, 0, reach) : end_ns, sink);
    if (clock->is_relative || last < 4 * END_POINTS_MIN)
        return;
    /* A stall passes, and a queue is never level, so what is left is the clock's doing. */
    int64_t first_ns = clock->first_floor_ns + clock->whole_seconds_ns;
    int64_t wander_ns = max_i64(WANDER_MIN_NS, clock->first_floor_ns);
    if (floor_drift(delays->points, delays->count) != 0)
        go_relative(clock, sink, "they drift apart");
    else if (end_ns < first_ns - wander_ns ||
             (end_ns > first_ns + wander_ns && is_level(delays, last - reach, last)))
        go_relative(clock, sink, "the least delay moved and stayed, as after a drift or a step");
}

int64_t nic_clock_delay(const struct nic_clock *clock, const struct floor *delays, size_t at)
{
    return clock->is_relative ? clock->first_floor_ns + delays->above_ns[at]
                              : delays->points[at].ns - clock->whole_seconds_ns;
}
