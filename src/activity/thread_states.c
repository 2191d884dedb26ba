#include "activity/thread_states.h"

/* A wake this soon before a thread leaves the CPU was meant for that sleep. */
#define EARLY_WAKE_NS (20 * MICROSECOND)
/* A program's own readings of the clock can be this far from the kernel's. */
#define CLOCK_SLACK_NS (25 * MICROSECOND)

static struct interval *begin(struct thread_record *thread, enum thread_state state, uint16_t cpu,
                              int64_t now_ns)
{
    struct interval *last = timeline_last(&thread->intervals);
    if (last)
        last->span.end_ns = now_ns = max_i64(now_ns, last->span.start_ns);
    struct interval *interval =
        timeline_add(&thread->intervals, sizeof(*interval), now_ns, STILL_GOING);
    if (interval) {
        interval->state = (uint8_t)state;
        interval->cpu = interval->from_cpu = cpu;
    }
    return interval;
}

/* The last interval has ended, at some time after `sure_ns`. */
static void lose_sight(struct thread_record *thread, int64_t sure_ns)
{
    struct interval *last = timeline_last(&thread->intervals);
    if (sure_ns > last->span.start_ns)
        begin(thread, THREAD_UNSEEN, last->cpu, sure_ns);
    else
        last->state = THREAD_UNSEEN;
}

struct interval *thread_wakes(struct thread_record *thread, const struct trace_wake *wake)
{
    const struct interval *last = timeline_last(&thread->intervals);
    if (last && last->state != THREAD_ASLEEP) {
        thread->early_wake = *wake;
        return NULL;
    }
    struct interval *wait =
        begin(thread, THREAD_WAITING, wake->header.cpu, (int64_t)wake->header.time_ns);
    thread->throttled_total_ns = wake->throttled_ns;
    if (wait) {
        wait->flags = wake->header.flags;
        wait->was_woken = true;
        wait->rank = wake->rank;
        wait->lacks_runtime = wake->lacks_runtime;
        wait->means = wake->means;
        wait->waker_tid = wake->waker_tid;
        wait->waker_pid = wake->waker_pid;
    }
    return wait;
}

struct interval *thread_leaves(struct thread_record *thread, const struct trace_switch *event)
{
    const struct trace_header *header = &event->header;
    struct interval *interval =
        begin(thread, (header->flags & SWITCH_RUNNABLE) ? THREAD_WAITING : THREAD_ASLEEP,
              header->cpu, (int64_t)header->time_ns);
    thread->throttled_total_ns = event->throttled_ns;
    thread->waited_total_ns = event->waited_ns;
    bool has_handed_back = thread->has_handed_back;
    if (!(header->flags & SWITCH_RUNNABLE)) {
        thread->next_stall.reason = REASON_NONE;
        thread->has_handed_back = false;
    }
    if (interval) {
        interval->follows_hand_back = has_handed_back;
        interval->flags = header->flags;
        interval->rank = event->rank;
        interval->call = event->call;
        interval->site = event->site;
    }
    return interval;
}

const struct trace_wake *thread_early_wake(const struct thread_record *thread)
{
    const struct interval *last = timeline_last(&thread->intervals);
    bool is_early =
        last && last->state == THREAD_ASLEEP &&
        last->span.start_ns - (int64_t)thread->early_wake.header.time_ns < EARLY_WAKE_NS;
    return is_early ? &thread->early_wake : NULL;
}

/* No wake-up was seen, but the scheduler's own count of the thread's waits dates it. */
static void date_wake(struct thread_record *thread, const struct trace_switch *event)
{
    const struct interval *sleep = timeline_last(&thread->intervals);
    int64_t waited_ns = (int64_t)(event->next_waited_ns - thread->waited_total_ns);
    int64_t woken_ns = (int64_t)event->header.time_ns - waited_ns;
    if (!event->next_waited_ns || waited_ns < 0 || woken_ns < sleep->span.start_ns) {
        lose_sight(thread, 0);
        return;
    }
    struct interval *wait = begin(thread, THREAD_WAITING, event->header.cpu, woken_ns);
    if (wait) {
        wait->was_woken = wait->is_waker_unseen = true;
        wait->rank = event->next_rank;
    }
}

void thread_arrives(struct thread_record *thread, const struct trace_switch *event)
{
    struct interval *last = timeline_last(&thread->intervals);
    if (last && last->state == THREAD_ASLEEP) {
        date_wake(thread, event);
    } else if (last && last->state == THREAD_WAITING) {
        last->cpu = event->header.cpu;
        last->throttled_ns = (int64_t)(event->next_throttled_ns - thread->throttled_total_ns);
    } else {
        thread_vanishes(thread);
    }
    begin(thread, THREAD_RUNNING, event->header.cpu, (int64_t)event->header.time_ns);
}

bool thread_runs(struct thread_record *thread, uint16_t cpu, int64_t taken_ns, int64_t now_ns)
{
    struct interval *last = timeline_last(&thread->intervals);
    if (last && now_ns <= last->span.start_ns)
        return false;
    bool is_change = !last || last->state != THREAD_RUNNING || last->cpu != cpu;
    if (last && last->state == THREAD_WAITING) {
        last->cpu = cpu;
        lose_sight(thread, taken_ns < now_ns ? taken_ns : 0);
    } else if (last && last->state == THREAD_ASLEEP) {
        lose_sight(thread, 0);
    } else if (is_change) {
        thread_vanishes(thread);
    }
    if (is_change)
        begin(thread, THREAD_RUNNING, cpu, now_ns);
    thread->ran_ns = max_i64(thread->ran_ns, now_ns);
    return is_change;
}

void thread_vanishes(struct thread_record *thread)
{
    const struct interval *last = timeline_last(&thread->intervals);
    if (last && last->state == THREAD_RUNNING)
        lose_sight(thread, thread->ran_ns);
}

void thread_ran(struct thread_record *thread, int64_t time_ns)
{
    uint64_t at = timeline_seek(&thread->intervals, time_ns + CLOCK_SLACK_NS);
    struct interval *interval =
        at < thread->intervals.count ? timeline_at(&thread->intervals, at) : NULL;
    if (interval && interval->state != THREAD_RUNNING &&
        interval->span.start_ns < time_ns - CLOCK_SLACK_NS)
        interval->state = THREAD_UNSEEN;
}
