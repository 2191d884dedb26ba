/* Charges a thread's time to the garbage collections that provably held it, and the rest as ever.
 */
#include "sources/trace/causes.h"

/* A thread that waits for CPython's lock tries again every 5 ms. */
#define RETRY_MAX_NS (6 * MILLISECOND)

struct sweep {
    struct charges *charges;
    const struct thread_record *thread;
    enum duty duty;
    int64_t charged_ns; /* everything before this is done */
};

static bool was_preempted(const struct stretch *stretch)
{
    return stretch->state == THREAD_WAITING && !stretch->was_woken &&
           stretch->span.end_ns != STILL_GOING;
}

/* A collection that was mostly kept from its CPU is long only for that reason. */
static bool was_starved(const struct thread_record *collector, struct span window)
{
    int64_t waited_ns = 0;
    struct walk walk = walk_over(&collector->stretches, window.start_ns, window.end_ns);
    for (const struct stretch *stretch; (stretch = walk_next(&walk)) != NULL;)
        waited_ns += was_preempted(stretch) ? span_length(walk.shared) : 0;
    return waited_ns * 4 > span_length(window) * 3;
}

static void charge_held(struct sweep *sweep, const struct pause *pause, struct span held)
{
    struct charges *charges = sweep->charges;
    held.start_ns = max_i64(held.start_ns, sweep->charged_ns);
    if (span_length(held) == 0)
        return;
    charge_stretches(charges, sweep->thread->tid, sweep->duty,
                     (struct span){sweep->charged_ns, held.start_ns});
    const struct thread_record *collector = ledger_thread(charges->ledger, pause->collector_tid);
    if (collector && was_starved(collector, pause->span))
        charge_stretches(charges, collector->tid, DUTY_KERNEL, held);
    else
        charge(charges, CAUSE_GC_PAUSE, held, pause->runtime);
    sweep->charged_ns = held.end_ns;
}

/* A thread that waited for a timer or a packet of its own only happened to sleep meanwhile. */
static bool slept_for(const struct sweep *sweep, const struct pause *pause,
                      const struct stretch *sleep, const struct stretch *wake)
{
    if (!wake || !wake->was_woken || (wake->flags & WAKE_BY_PACKET))
        return false;
    if (!pause->stops_all)
        return wake->waker_tid == pause->collector_tid && sleep->span.end_ns >= pause->span.end_ns;
    if (wake->waker_pid == sweep->thread->pid)
        return true;
    return sleep->span.start_ns >= pause->span.start_ns &&
           sleep->span.end_ns <= pause->span.end_ns + RETRY_MAX_NS;
}

/* One that kept running was in native code, which a collection does not stop. */
static void charge_bystander(struct sweep *sweep, const struct pause *pause, struct span window)
{
    struct walk walk = walk_over(&sweep->thread->stretches, window.start_ns, window.end_ns);
    for (const struct stretch *stretch; (stretch = walk_next(&walk)) != NULL;) {
        bool in_call = sweep->duty == DUTY_KERNEL;
        bool held = stretch->state == THREAD_ASLEEP
                        ? !in_call && slept_for(sweep, pause, stretch, walk_peek(&walk))
                        : stretch->state == THREAD_WAITING && pause->stops_all &&
                              (stretch->was_woken || !in_call);
        if (held)
            charge_held(sweep, pause, walk.shared);
    }
}

void charge_thread(struct charges *charges, uint32_t tid, enum duty duty, struct span window)
{
    const struct ledger *ledger = charges->ledger;
    const struct thread_record *thread = ledger->has_pauses ? ledger_thread(ledger, tid) : NULL;
    const struct thread_record *process = thread ? ledger_thread(ledger, thread->pid) : NULL;
    struct sweep sweep = {charges, thread, duty, window.start_ns};
    if (process) {
        struct walk walk = walk_over(&process->pauses, window.start_ns, window.end_ns);
        for (const struct pause *pause; (pause = walk_next(&walk)) != NULL;) {
            if (pause->collector_tid != tid)
                charge_bystander(&sweep, pause, walk.shared);
            else if (duty != DUTY_KERNEL)
                charge_held(&sweep, pause, walk.shared);
        }
    }
    charge_stretches(charges, tid, duty, (struct span){sweep.charged_ns, window.end_ns});
}
