/* What other modules give to the activity, besides the kernel's events. */
#pragma once

#include "activity/timeline.h"

struct host_traits {
    int64_t fault_ns; /* the least that a page fault costs here */
    uint32_t own_pid;
    bool is_virtual;
    bool sees_fault_ends; /* a hook shows them; otherwise they are inferred */
};

/* A garbage collection, or another stop that a runtime makes. */
struct pause {
    struct span span;
    const char *runtime;
    uint32_t collector_tid;
    bool stops_all;    /* no other thread can run the runtime's code meanwhile */
    int64_t margin_ns; /* stopping and restarting the threads can take this long on either side */
    uint8_t reason;    /* enum reason */
};

/* Timelines that other modules fill and read, and that last as long as their thread is known. */
enum thread_log {
    LOG_SOCKET_CALLS,
    LOG_SERVICE_TIMES,
    LOG_SPANS,
    LOG_GOROUTINES,
    LOG_COUNT,
};
