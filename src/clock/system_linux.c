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
