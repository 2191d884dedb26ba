#include "clock/system.h"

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
