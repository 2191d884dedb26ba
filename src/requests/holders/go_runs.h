/* Divides a thread's time among its goroutines, and charges those that wait for a thread. */
#pragma once

#include "activity/causes.h"
#include "requests/holders/go_records.h"

#define CULPRIT_GO "Go"

/* The time between two successive tenants of a thread. What lies between the parts is neither's. */
struct division {
    int64_t first_until_ns, second_from_ns;
};

/* `may_be_one` is false if the goroutine is known to have left the thread in between. */
struct division divide(const struct thread_record *thread, const struct tenant *first,
                       const struct tenant *second, bool may_be_one);

/* An unbroken time that a thread gave to one goroutine. */
struct run {
    struct span span;
    struct tenant tenant; /* the first */
    bool is_sampled;      /* and so it was not all spent in a blocking call */
};

struct runs {
    const struct thread_record *thread;
    const struct timeline *log;
    struct span window;
    uint64_t position;
    struct run current;
};

struct runs runs_over(struct activity *activity, struct thread_record *thread, struct span window);
/* Gives those of the collector and of blockers, cut to the window. */
const struct run *runs_next(struct runs *runs);

static inline struct request_ref run_owner(const struct run *run)
{
    return run->tenant.has_replied ? (struct request_ref){0} : run->tenant.request;
}

/* For time that the thread gave to the collector. */
void charge_collector(struct charges *charges, uint32_t tid, enum collector_work work,
                      struct span span);
/*
 * For work on that request that was ready to be done throughout the span, and that thread `tid`
 * then took up. Returns how much of the span nothing accounts for.
 */
int64_t charge_thread_wait(struct charges *charges, const struct holders *holders, uint64_t serial,
                           uint32_t tid, struct span span);
/*
 * The same for what held the thread up since it last woke, with `if_busy` for when it served other
 * messages then.
 */
int64_t charge_awake(struct charges *charges, struct task task, struct span span,
                     enum charge_mode if_busy);

/* Charges the thread in that mode, and adds the piece for the rest of the span. */
void charge_remainder(struct charges *charges, uint32_t tid, enum charge_mode mode,
                      struct span span, struct evidence piece);
/* When, within the span, the thread was last woken; else the span's start. */
int64_t last_woken(const struct thread_record *thread, struct span span);
