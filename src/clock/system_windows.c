#include "clock/system.h"

#include <windows.h>

#include "base/util.h"

/* File times count 100 ns steps from 1601. */
#define FILE_TIME_AT_1970 INT64_C(116444736000000000)

int64_t monotonic_now(void)
{
    LARGE_INTEGER ticks, hz;
    QueryPerformanceFrequency(&hz);
    QueryPerformanceCounter(&ticks);
    return ticks.QuadPart / hz.QuadPart * SECOND +
           ticks.QuadPart % hz.QuadPart * SECOND / hz.QuadPart;
}

int64_t realtime_now(void)
{
    FILETIME now;
    GetSystemTimePreciseAsFileTime(&now);
    return (((int64_t)now.dwHighDateTime << 32 | now.dwLowDateTime) - FILE_TIME_AT_1970) * 100;
}

/* The time service never changes the performance counter's rate. */
int64_t raw_now(void)
{
    return monotonic_now();
}
