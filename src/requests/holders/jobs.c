#include "requests/holders/jobs.h"

#include "activity/stacks.h"

/* The BPF programs sample a worker's sleeps, except at the place where it is handed its work. */
bool is_idle_sleep(struct task worker, struct task feeder, const struct wakeup *woken)
{
    if (woken->is_waker_unseen)
        return !sleep_was_sampled(worker.thread, woken->slept_ns);
    return woken->is_by_sibling && !woken->is_uninterruptible &&
           (woken->waker_tid == feeder.id || !sleep_was_sampled(worker.thread, woken->slept_ns));
}

static bool is_hand_back(struct task worker, const struct wakeup *woken)
{
    return woken->is_poll && woken->waker_tid == worker.id;
}

struct job job_until(struct task worker, struct task feeder, int64_t since_ns, int64_t end_ns)
{
    struct job job = {{since_ns, end_ns}, true};
    const struct wakeup *woken;
    struct wakeups wakeups = wakeups_back_over(worker.thread, job.span);
    while ((woken = wakeups_previous(&wakeups)) != NULL && !is_idle_sleep(worker, feeder, woken))
        ;
    if (woken)
        job = (struct job){{woken->time_ns, end_ns}, false};
    wakeups = wakeups_over(feeder.thread, job.span);
    while ((woken = wakeups_next(&wakeups)) != NULL && woken->time_ns < end_ns)
        if (woken->time_ns > job.span.start_ns && is_hand_back(worker, woken))
            job = (struct job){{woken->time_ns, end_ns}, true};
    return job;
}

/* When the first wait for work that overlaps the window began and ended; either may be to come. */
static struct span next_idleness(struct task worker, struct task feeder, struct span window)
{
    struct wakeups wakeups = wakeups_over(worker.thread, window);
    for (const struct wakeup *woken; (woken = wakeups_next(&wakeups)) != NULL;)
        if (woken->time_ns > window.start_ns && is_idle_sleep(worker, feeder, woken))
            return (struct span){woken->slept_ns, woken->time_ns};
    int64_t parked_ns = parked_since(worker.thread);
    bool is_idle = parked_ns && !sleep_was_sampled(worker.thread, parked_ns);
    return (struct span){is_idle ? parked_ns : STILL_GOING, STILL_GOING};
}

bool job_from(struct task worker, struct task feeder, int64_t time_ns, int64_t until_ns,
              struct job *job)
{
    struct span idle = next_idleness(worker, feeder, (struct span){time_ns, STILL_GOING});
    bool was_queued = idle.start_ns > time_ns;
    if (!was_queued && (time_ns = idle.end_ns) < until_ns)
        idle = next_idleness(worker, feeder, (struct span){time_ns, STILL_GOING});
    if (time_ns >= until_ns)
        return false;
    *job = (struct job){{time_ns, max_i64(idle.start_ns, time_ns + 1)}, was_queued};
    struct wakeups wakeups = wakeups_over(feeder.thread, job->span);
    for (const struct wakeup *woken;
         (woken = wakeups_next(&wakeups)) != NULL && woken->time_ns < job->span.end_ns;)
        if (woken->time_ns > time_ns && is_hand_back(worker, woken))
            job->span.end_ns = woken->time_ns;
    return true;
}

/* It is gathered as another's work would be, as the worker's calls may not be known for its own. */
void charge_own_job(const struct search *search, struct task worker, struct span job,
                    struct span part)
{
    struct charges *charges = search->inheritance.charges;
    if (span_length(part) == 0)
        return;
    if (!timeline_first_in(worker.calls, part)) {
        charge_thread(charges, (uint32_t)worker.id, CHARGE_ALL, part);
        return;
    }
    struct inheritance own = {.charges = charges, .holders = search->inheritance.holders};
    inheritance_add(&own, worker, &(struct stint){.span = job}, part, 1);
    for (size_t i = 0; i < own.count; i++)
        own.pieces[i].evidence.flags &= (uint8_t)~EVIDENCE_INHERITED;
    inheritance_charge(&own, part, 0);
}
