#include "clock/system.h"

#include <time.h>

#include "base/util.h"

int64_t system_clock_now(int clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

int64_t monotonic_now(void)
{
    return system_clock_now(CLOCK_MONOTONIC);
}

int64_t realtime_now(void)
{
    return system_clock_now(CLOCK_REALTIME);
}

int64_t raw_now(void)
{
    return system_clock_now(CLOCK_MONOTONIC_RAW);
}

struct clock_offset system_clock_offset(int64_t (*now)(void))
{
    struct clock_offset best = {.bound_ns = INT64_MAX};
    for (int i = 0; i < 4; i++) {
        int64_t before = monotonic_now(), other = now(), half = (monotonic_now() - before) / 2;
        if (half + 1 < best.bound_ns)
            best = (struct clock_offset){other - before - half, half + 1};
    }
    return best;
}
