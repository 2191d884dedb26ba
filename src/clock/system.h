/* The operating system's clocks, in nanoseconds. */
#ifndef WHYLATE_CLOCK_SYSTEM_H
#define WHYLATE_CLOCK_SYSTEM_H

#include <stdint.h>

int64_t monotonic_now(void);
int64_t realtime_now(void);

#endif
