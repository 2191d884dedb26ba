/*
 * Divides a worker's time into jobs, where it may make no socket call to go by. A job ends as the
 * worker wakes the thread that feeds it, or falls asleep for want of another. One that ends in
 * neither way is not seen to end, and counts with the next.
 */
#pragma once

#include "requests/holders/blockers.h"

struct job {
    struct span span; /* it ends at STILL_GOING if its end is not known yet */
    bool was_queued;  /* the worker came to it from another, and not from a wait for work */
};

/* The one that the worker was on just before then. Nothing before `since_ns` is looked at. */
struct job job_until(struct task worker, struct task feeder, int64_t since_ns, int64_t end_ns);
/* The one under way at that time, or else the next. False if there is none before `until_ns`. */
bool job_from(struct task worker, struct task feeder, int64_t time_ns, int64_t until_ns,
              struct job *job);
/* Whether the sleep was a wait for work. */
bool is_idle_sleep(struct task worker, struct task feeder, const struct wakeup *woken);

/* Charges a part of the job as the request's own work. */
void charge_own_job(const struct search *search, struct task worker, struct span job,
                    struct span part);
