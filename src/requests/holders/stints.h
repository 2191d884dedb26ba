/*
 * Divides a task's time at its socket calls, into stints. What it did up to the next call is the
 * best proof of whose work that was: a loop may read and run many requests before it answers one.
 */
#pragma once

#include "activity/wakeups.h"
#include "requests/holders/tasks.h"

/* Data that lay unread through this much of a sleep shows that it was no wait for work. */
#define UNHEEDED_NS (200 * MICROSECOND)

/* How a task has lately dealt with requests. */
struct habits {
    const char *service; /* that it last served; NULL for none */
    bool reads, replies;
    bool is_handed; /* it answers requests that other tasks read */
};

/* The time from one call to a later one that went to a single request, or to none. */
struct stint {
    struct span span;         /* it ends at STILL_GOING if no call has ended it */
    struct request_ref owner; /* none for work that is no request, or not provably one's */
    uint64_t first, last;     /* the positions of those calls */
    bool is_closed;           /* the call that ends it is its owner's too */
    bool is_inferred;         /* the owner is one of a batch, as batches.h picked it */
};

struct habits task_habits(struct task task, int64_t time_ns);
/* How long it usually takes over a request, unswayed by a recent incident; 0 if not known. */
int64_t task_usual_ns(struct task task);

/* Whether it takes its requests from another task, so that only its replies divide its time. */
static inline bool is_fed(struct habits habits)
{
    return habits.is_handed && !habits.reads;
}

/* NULL if there is none at that position. */
static inline const struct socket_call *call_at(struct task task, uint64_t position)
{
    return position >= task.calls->first && position < task.calls->count
               ? timeline_at(task.calls, position)
               : NULL;
}

/* The stint under way at that time, or else the first after it. Both return false for none. */
bool stint_at(struct task task, bool fed, int64_t time_ns, struct stint *stint);
bool stint_next(struct task task, bool fed, struct stint *stint);
/* The same, for a task that is not fed, but it may pass over stints that are shorter than that. */
bool stint_next_long(struct task task, int64_t least_ns, struct stint *stint);
/* The request that the thread served for most of the window; none if there is no such one. */
struct request_ref served_in(const struct holders *holders, uint32_t tid, struct span window);

/* Whether the sleep may have been a wait for any work at all. */
bool may_be_idle(struct task task, const struct wakeup *woken);
/* The end of the last such sleep in the window; or 0. */
int64_t idle_until(struct task task, struct span window);
/* The same for a fed task's stint, while a request was in `wait`. */
int64_t fed_at(const struct holders *holders, struct task task, const struct stint *stint,
               struct span wait);
