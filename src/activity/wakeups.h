/* When a thread slept, and what ended each sleep. */
#pragma once

#include "activity/activity.h"

struct wakeup {
    int64_t slept_ns, time_ns; /* when the sleep began, and when it ended */
    uint32_t waker_tid;
    bool is_by_sibling;       /* a thread of the same process */
    bool is_by_other_process; /* as opposed to that, or to an interrupt */
    bool is_by_packet, is_waker_unseen;
    /* Of the sleep. The last is for a known system call that is no poll. */
    bool is_uninterruptible, is_poll, is_other_call;
};

/* A cursor. The wake-up that it gives is good until it moves again. */
struct wakeups {
    const struct thread_record *thread;
    struct span window;
    uint64_t position;
    struct wakeup current;
};

/* Forwards, over those whose sleep, or wait for a CPU after it, overlaps the window. */
struct wakeups wakeups_over(const struct thread_record *thread, struct span window);
const struct wakeup *wakeups_next(struct wakeups *wakeups);
/* Backwards, over those within the window after which the thread got a CPU by its end. */
struct wakeups wakeups_back_over(const struct thread_record *thread, struct span window);
/* Time in which the thread was not seen counts as a sleep whose waker was not seen. */
const struct wakeup *wakeups_previous(struct wakeups *wakeups);
/* Gives up after `states_max` changes of the thread's state. */
const struct wakeup *wakeups_previous_by_sibling(struct wakeups *wakeups, size_t states_max);

/* Of sleeps in calls such as fsync. */
struct flushing {
    int64_t ns, first_ns, last_ns; /* in all; when the first and the last began */
};

struct flushing time_flushing(const struct thread_record *thread, struct span window);
/* When the futex wait that the thread is still in began; 0 if it is in none. */
int64_t parked_since(const struct thread_record *thread);
/* When it next ran, if it was off its CPU at that time; else that time. */
int64_t thread_runs_again(const struct thread_record *thread, int64_t time_ns);
struct running {
    int64_t ns, until_ns; /* both 0 if it did not run */
};
struct running time_running(const struct thread_record *thread, struct span window);
/* True also if that is not known. */
bool thread_slept(const struct thread_record *thread, struct span window);
/* When the thread got a CPU after sleeping for this data; 0 if it did not sleep for it. */
int64_t wakeup_end(const struct activity *activity, uint32_t tid, int64_t readable_ns, uint16_t cpu,
                   int64_t read_ns);
