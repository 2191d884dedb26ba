/* Charges a thread's time to the garbage collections that provably held it up. */
#include "activity/causes.h"
#include "activity/slice.h"

/* A thread that waits for CPython's lock tries again every 5 ms. */
#define RETRY_MAX_NS (6 * MILLISECOND)

struct gc_pass {
    struct charges *charges;
    const struct thread_record *thread;
    enum charge_mode mode;
    struct span left; /* of the window, still to be charged */
};

/* Time lost to other processes. The collector's own helpers are part of the collection. */
static int64_t time_kept_off(const struct activity *activity, const struct interval *wait,
                             uint32_t pid, struct span window)
{
    int64_t ns = 0;
    struct walk walk = walk_over(&activity->cpus[wait->from_cpu].runs, window);
    for (const struct cpu_run *run; (run = walk_next(&walk)) != NULL;)
        if (is_throttled_for(wait, run) || (!run->is_idle && run->pid != pid))
            ns += span_length(walk.shared);
    return ns;
}

/* If the collector mostly waited for a CPU, that is the cause, and not the collection. */
static bool was_starved(const struct activity *activity, const struct thread_record *collector,
                        struct span window)
{
    int64_t kept_ns = 0;
    struct walk walk = walk_over(&collector->intervals, window);
    for (const struct interval *wait; (wait = walk_next(&walk)) != NULL;) {
        if (wait->state != THREAD_WAITING || wait->was_woken)
            continue;
        kept_ns += wait->cgroup ? span_length(walk.shared)
                                : time_kept_off(activity, wait, collector->pid, walk.shared);
    }
    return kept_ns * 4 > span_length(window) * 3;
}

static void charge_held(struct gc_pass *pass, const struct pause *pause, struct span held)
{
    struct charges *charges = pass->charges;
    held = span_shared(held, pass->left);
    if (span_length(held) == 0)
        return;
    charge_without_gc(charges, pass->thread->tid, pass->mode,
                      (struct span){pass->left.start_ns, held.start_ns});
    const struct thread_record *collector =
        activity_thread(charges->activity, pause->collector_tid);
    struct slice slice = slice_of(charges, held);
    if (collector && was_starved(charges->activity, collector, pause->span))
        charge_without_gc(charges, collector->tid, CHARGE_OUTSIDE, held);
    else
        add_rest_why(&slice, (struct why){CAUSE_GC_PAUSE, pause->reason, NULL},
                     named(pause->runtime));
    pass->left.start_ns = held.end_ns;
}

/* Where the thread's code stood as it fell asleep; 0 if that was not recorded. */
static uint64_t sleep_site(const struct thread_record *thread, const struct interval *sleep)
{
    const struct stack_mark *mark =
        timeline_first_in(&thread->stacks, instant(sleep->span.start_ns));
    return mark && mark->asleep ? mark->site : 0;
}

/*
 * Whether a sleep that timed out was a try for the runtime's lock. The thread must soon sleep again
 * at the same place, either still within the pause or until a sibling wakes it.
 */
static bool is_tried_again(const struct thread_record *thread, const struct pause *pause,
                           const struct interval *sleep)
{
    uint64_t site = sleep_site(thread, sleep);
    int64_t woke_ns = sleep->span.end_ns;
    struct walk walk =
        walk_over(&thread->intervals, (struct span){woke_ns, woke_ns + RETRY_MAX_NS});
    const struct interval *again = walk_next(&walk);
    while (again && again->state != THREAD_ASLEEP)
        again = walk_next(&walk);
    if (!site || !again || sleep_site(thread, again) != site)
        return false;
    const struct interval *wake = walk_peek(&walk);
    return again->span.start_ns < pause->span.end_ns || (wake && is_woken_by_sibling(thread, wake));
}

/* A thread that waited for a timer or a packet of its own only happened to sleep meanwhile. */
static bool slept_for(const struct gc_pass *pass, const struct pause *pause,
                      const struct interval *sleep, const struct interval *wake)
{
    if (sleep->is_for_gil)
        return pause->stops_all;
    if (!wake || !wake->was_woken || (wake->flags & WAKE_BY_PACKET))
        return false;
    if (!pause->stops_all)
        return wake->waker_tid == pause->collector_tid && sleep->span.end_ns >= pause->span.end_ns;
    if (is_woken_by_sibling(pass->thread, wake))
        return true;
    if (sleep->span.end_ns > pause->span.end_ns + RETRY_MAX_NS)
        return false;
    return sleep->span.start_ns >= pause->span.start_ns ||
           is_tried_again(pass->thread, pause, sleep);
}

/* The part of a bystander's interval that the pause accounts for; it may be empty. */
static struct span held_part(const struct gc_pass *pass, const struct pause *pause,
                             const struct interval *interval, const struct interval *next)
{
    static const struct span none;
    bool in_call = pass->mode == CHARGE_OUTSIDE;
    /* One that kept running was in native code, which a collection does not stop. */
    if (interval->state == THREAD_RUNNING || interval->state == THREAD_UNSEEN)
        return none;
    if (interval->state == THREAD_WAITING)
        return pause->stops_all && (interval->was_woken || !in_call) ? pause->span : none;
    if (in_call || !slept_for(pass, pause, interval, next))
        return none;
    int64_t margin_ns = next->waker_tid == pause->collector_tid ? pause->margin_ns : 0;
    return (struct span){pause->span.start_ns - margin_ns, pause->span.end_ns + margin_ns};
}

static void charge_bystander(struct gc_pass *pass, const struct pause *pause, struct span window)
{
    struct walk walk = walk_over(&pass->thread->intervals, window);
    for (const struct interval *interval; (interval = walk_next(&walk)) != NULL;) {
        struct span held = held_part(pass, pause, interval, walk_peek(&walk));
        charge_held(pass, pause, span_shared(held, interval->span));
    }
}

bool is_collecting(const struct activity *activity, const struct thread_record *thread,
                   int64_t time_ns)
{
    const struct thread_record *process =
        activity->has_pauses ? activity_thread(activity, thread->pid) : NULL;
    if (!process)
        return false;
    struct walk walk = walk_over(&process->pauses, instant(time_ns));
    for (const struct pause *pause; (pause = walk_next(&walk)) != NULL;)
        if (pause->collector_tid == thread->tid)
            return true;
    return false;
}

void charge_thread(struct charges *charges, uint32_t tid, enum charge_mode mode, struct span window)
{
    const struct activity *activity = charges->activity;
    const struct thread_record *thread =
        activity->has_pauses ? activity_thread(activity, tid) : NULL;
    const struct thread_record *process = thread ? activity_thread(activity, thread->pid) : NULL;
    struct gc_pass pass = {charges, thread, mode, window};
    if (process) {
        struct walk walk = walk_over(&process->pauses, window);
        for (const struct pause *pause; (pause = walk_next(&walk)) != NULL;) {
            if (pause->collector_tid != tid)
                charge_bystander(&pass, pause, walk.shared);
            else if (mode != CHARGE_OUTSIDE)
                charge_held(&pass, pause, walk.shared);
        }
    }
    charge_without_gc(charges, tid, mode, pass.left);
}
