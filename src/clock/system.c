#include "clock/system.h"

#include <time.h>

#include "base/util.h"

static int64_t read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

int64_t monotonic_now(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

int64_t realtime_now(void)
{
    return read_clock(CLOCK_REALTIME);
}
