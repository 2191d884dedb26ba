/* The stage of a message that is being explained, and how to read a thread's time for it. */
#pragma once

#include "activity/activity.h"

/* Less than this explains nothing, and would only swell recordings. */
#define CHARGE_MIN_NS 500

/* What is known of the messages that threads served. */
struct other_messages {
    /* What to call the one that the thread was serving then. Needed for CHARGE_BACKLOG. */
    const char *(*name_ahead)(const void *context, uint32_t tid, int64_t time_ns);
    /* For an evidence's `other`: the one that took most of the window, or 0. May be NULL. */
    uint64_t (*served_by)(const void *context, uint32_t tid, struct span window);
    /* The service that it had called, and awaited for most of the window; or NULL. May be NULL. */
    const char *(*awaited_by)(const void *context, uint32_t tid, struct span window);
    const void *context;
};

struct charges {
    struct activity *activity;
    struct message *message;
    uint8_t stage;
    struct other_messages others;
    const struct steal *placed_steal; /* one steal cannot explain two stages */
    bool name_symbols;                /* costly, so only for spikes */
    bool wants_symbols;               /* set when that would name some culprit better */
    bool is_for_holder;               /* whose own sleeps are followed no further */
    bool ignores_steals;              /* the caller has a better way to find them */
};

/* What it means for the thread to run, or to sleep, in a window. */
enum charge_mode {
    CHARGE_OUTSIDE,       /* it is in a system call, or being woken: only outside delays count */
    CHARGE_ALL,           /* it holds the message: running is its work, and sleeping its sleep */
    CHARGE_BACKLOG,       /* it serves other messages */
    CHARGE_CPU_WAITS,     /* it has work for the message, among others: waits for a CPU count */
    CHARGE_PROCESS_STOPS, /* it may not hold the message: only process-wide stops count */
};
