#include "clock/timebase.h"

#include <stdlib.h>
#include <string.h>

#include "base/os.h"

#define ONE ((uint64_t)1 << TIMEBASE_SHIFT)
#define CALIBRATION_NS (5 * MILLISECOND)
/* Long enough to know the rate within 1 ppm, short enough to follow a slewing clock. */
#define RATE_SPAN_NS (100 * MILLISECOND)
#define STALE_NS MILLISECOND
/* A reading this slow was interrupted, and is taken again. */
#define SLOW_READING_NS 300
#define CPU_AGREEMENT_NS (2 * MICROSECOND)

/* Split, so that the product fits 64 bits for any span and any counter of 1 MHz or more. */
static int64_t ticks_to_ns(const struct timebase *base, uint64_t ticks)
{
    uint64_t low = ticks & (ONE - 1);
    return (int64_t)((ticks >> TIMEBASE_SHIFT) * base->multiplier +
                     low * (base->multiplier >> TIMEBASE_SHIFT) +
                     (low * (base->multiplier & (ONE - 1)) >> TIMEBASE_SHIFT));
}

int64_t timebase_convert(const struct timebase *base, uint64_t ticks)
{
    if (ticks >= base->tie.ticks)
        return base->tie.monotonic_ns + ticks_to_ns(base, ticks - base->tie.ticks);
    return base->tie.monotonic_ns - ticks_to_ns(base, base->tie.ticks - ticks);
}

static struct clock_reading read_clocks(const struct timebase *base, int tries, int64_t enough_ns)
{
    struct clock_reading best = {.spread_ns = INT64_MAX};
    for (int i = 0; i < tries; i++) {
        /* Symmetric, so that the three midpoints are one instant. */
        int64_t before = monotonic_now();
        uint64_t first = timebase_ticks(base);
        int64_t realtime = realtime_now();
        uint64_t last = timebase_ticks(base);
        int64_t spread_ns = monotonic_now() - before;
        if (spread_ns < best.spread_ns)
            best = (struct clock_reading){first + (last - first) / 2, before + spread_ns / 2,
                                          realtime, spread_ns};
        if (spread_ns <= enough_ns)
            break;
    }
    return best;
}

static double measured_rate(const struct clock_reading *from, const struct clock_reading *to)
{
    if (to->ticks <= from->ticks)
        return 0;
    return (double)(to->monotonic_ns - from->monotonic_ns) / (double)(to->ticks - from->ticks);
}

static void set_rate(struct timebase *base, double ns_per_tick)
{
    base->multiplier = (uint64_t)(ns_per_tick * (double)ONE + 0.5);
    base->stale_ticks = (uint64_t)((double)STALE_NS / ns_per_tick);
}

static void set_offset(struct timebase *base, const struct clock_reading *reading)
{
    base->realtime_offset_ns = reading->realtime_ns - reading->monotonic_ns;
    base->offset_bound_ns = reading->spread_ns / 2 + 1;
}

void timebase_init(struct timebase *base, bool uses_counter, const struct clock_reading *first,
                   const struct clock_reading *second)
{
    *base = (struct timebase){.uses_counter = uses_counter, .tie = *second, .rate_origin = *first};
    set_rate(base, uses_counter ? measured_rate(first, second) : 1);
    set_offset(base, second);
}

/* On Linux the two clocks slew together, so their offset changes only when one is stepped. */
static void follow_realtime(struct timebase *base, const struct clock_reading *reading)
{
    int64_t bound = reading->spread_ns / 2 + 1;
    int64_t change = reading->realtime_ns - reading->monotonic_ns - base->realtime_offset_ns;
    int64_t drift =
        (reading->monotonic_ns - base->tie.monotonic_ns) / 1000 * REALTIME_DRIFT_PPM / 1000;
    bool stepped = llabs(change) > bound + base->offset_bound_ns + MICROSECOND + drift;
    if (stepped) {
        if (!base->stepped)
            base->step_after_ns = base->tie.monotonic_ns;
        base->step_before_ns = reading->monotonic_ns;
        base->stepped = true;
    }
    if (stepped || REALTIME_DRIFT_PPM > 0 || bound < base->offset_bound_ns)
        set_offset(base, reading);
}

void timebase_tie(struct timebase *base, const struct clock_reading *reading)
{
    follow_realtime(base, reading);
    if (base->uses_counter &&
        reading->monotonic_ns - base->rate_origin.monotonic_ns >= RATE_SPAN_NS) {
        /* No daemon slews by a fifth: that is a suspend or a migration, not a rate. */
        double rate = measured_rate(&base->rate_origin, reading);
        double ratio = rate * (double)ONE / (double)base->multiplier;
        if (ratio > 0.8 && ratio < 1.2)
            set_rate(base, rate);
        base->rate_origin = *reading;
    }
    base->tie = *reading;
}

void timebase_retie(struct timebase *base)
{
    int64_t enough_ns = max_i64(SLOW_READING_NS, 4 * base->offset_bound_ns);
    struct clock_reading reading = read_clocks(base, 4, enough_ns);
    timebase_tie(base, &reading);
}

struct cpu_visit {
    const struct timebase *base;
    struct clock_reading reading;
};

static void *visit_cpu(void *argument)
{
    struct cpu_visit *visit = argument;
    visit->reading = read_clocks(visit->base, 16, 0);
    return NULL;
}

/*
 * The kernel checks that the counters agree before it keeps time with them, and goes on checking.
 * Relying on that spares a visit to CPUs that may be running someone's pinned, real-time work.
 */
static bool kernel_trusts_counter(void)
{
    char source[64];
    os_read_text(CLOCKSOURCE_PATH, source, sizeof(source));
    return strcmp(source, "tsc") == 0 || strcmp(source, "arch_sys_counter") == 0;
}

static int check_cpus_agree(struct timebase *base, struct error *why_not)
{
    struct cpu_list cpus;
    cpu_list_allowed(&cpus);
    for (int i = 0; i < cpus.count; i++) {
        struct cpu_visit visit = {.base = base};
        timebase_retie(base);
        int code = os_run_on_cpu("whylate-clock", cpus.cpus[i], visit_cpu, &visit, why_not);
        if (code)
            return code;
        int64_t drift = (visit.reading.monotonic_ns - base->tie.monotonic_ns) / 1000;
        int64_t apart = timebase_convert(base, visit.reading.ticks) - visit.reading.monotonic_ns;
        if (llabs(apart) > CPU_AGREEMENT_NS + drift + visit.reading.spread_ns)
            return fail(why_not, -ERANGE, "the cycle counter of CPU %d is %lld ns from the others",
                        cpus.cpus[i], (long long)apart);
    }
    return 0;
}

static int calibrate_counter(struct timebase *base, struct error *why_not)
{
    const char *choice = getenv("WHYLATE_CLOCK");
    if (choice && strcmp(choice, "system") == 0)
        return fail(why_not, -ECANCELED, "WHYLATE_CLOCK=system is set");
    if (!counter_invariant())
        return fail(why_not, -ENOTSUP, "this CPU does not promise an invariant cycle counter");

    *base = (struct timebase){.uses_counter = true, .multiplier = ONE};
    struct clock_reading first = read_clocks(base, 32, 0);
    while (monotonic_now() - first.monotonic_ns < CALIBRATION_NS)
        continue;
    struct clock_reading second = read_clocks(base, 32, 0);
    double rate = measured_rate(&first, &second);
    if (rate < 0.01 || rate > 1000)
        return fail(why_not, -ERANGE, "the cycle counter does not tick at a usable rate");
    timebase_init(base, true, &first, &second);
    return kernel_trusts_counter() ? 0 : check_cpus_agree(base, why_not);
}

void timebase_calibrate(struct timebase *base, struct error *why_not)
{
    why_not->text[0] = '\0';
    if (calibrate_counter(base, why_not) == 0)
        return;
    *base = (struct timebase){.multiplier = ONE};
    struct clock_reading reading = read_clocks(base, 32, 0);
    timebase_init(base, false, &reading, &reading);
}

int64_t timebase_hz(const struct timebase *base)
{
    return (int64_t)(1e9 * (double)ONE / (double)base->multiplier + 0.5);
}

const char *timebase_name(const struct timebase *base)
{
    return base->uses_counter ? COUNTER_NAME : "system";
}
