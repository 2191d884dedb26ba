/* What can make a message late. Recordings and the peer protocol store these numbers: only append.
 */
#pragma once

#include "base/util.h"

enum cause {
    CAUSE_UNKNOWN,
    CAUSE_APP_WORK,
    CAUSE_APP_SLEEP,
    CAUSE_APP_BACKLOG,
    CAUSE_UPSTREAM,
    CAUSE_GC_PAUSE,
    CAUSE_PAGE_FAULT,
    CAUSE_PREEMPTED,
    CAUSE_THROTTLED,
    CAUSE_IRQ,
    CAUSE_SOFTIRQ,
    CAUSE_IDLE_EXIT,
    CAUSE_MIGRATION,
    CAUSE_CACHE_MISS,
    CAUSE_STEAL,
    CAUSE_TCP_HOLD,
    CAUSE_QDISC,
    CAUSE_RETRANSMIT,
    CAUSE_ACCEPT_BACKLOG,
    CAUSE_PATH_DELAY,
    CAUSE_SENDER_LATE,
    CAUSE_MEMORY_PRESSURE,
    CAUSE_COUNT,
};

/* What kind of its cause a delay was. Each belongs to one cause. */
enum reason {
    REASON_NONE,
    REASON_LOCK,
    REASON_DISK,
    REASON_SLEEP_TIMER,
    REASON_PIPE,
    REASON_CHILD,
    REASON_USER,
    REASON_SYSCALL,
    REASON_MINOR,
    REASON_MAJOR,
    REASON_COPY,
    REASON_QUOTA,
    REASON_REALTIME,
    REASON_RECLAIM,
    REASON_COMPACTION,
    REASON_LIMIT,
    REASON_WRITEBACK,
    REASON_DEVICE,
    REASON_IRQ_TIMER,
    REASON_IPI,
    REASON_STOP,
    REASON_ASSIST,
    REASON_SAFEPOINT,
    REASON_CHANNEL,
    REASON_COUNT,
};

/* The culprit of `throttled`, where it is the kernel's limit on real-time tasks and no cgroup's. */
#define CULPRIT_REALTIME "real-time limit"

enum cause_trait {
    /* Delay from outside the program: evidence of it can make a spike under the auto rule. */
    CAUSE_OUTSIDE = 1 << 0,
    /* It happens on one host, so its evidence can settle the side of a merged stage. */
    CAUSE_ON_HOST = 1 << 1,
    /* Its evidence names a culprit, where the source can see one. */
    CAUSE_HAS_CULPRIT = 1 << 2,
};

struct cause_info {
    const char *name;
    unsigned traits;
    const char *meaning;
    const char *next_step;
};

struct reason_info {
    const char *name; /* NULL for none */
    enum cause cause;
    const char *next_step; /* in place of the cause's; may be NULL */
};

const struct cause_info *cause_info(enum cause cause);
const struct reason_info *reason_info(enum reason reason);

/* Whether such waiters form a queue, in which each may be woken by the one ahead. */
static inline bool is_queue(enum reason reason)
{
    return reason == REASON_LOCK || reason == REASON_CHANNEL;
}
