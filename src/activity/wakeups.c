#include "activity/wakeups.h"

#include "activity/sleeps.h"

/* From a packet's arrival to the wake-up that it causes. */
#define WAKE_AFTER_READABLE_NS (200 * MICROSECOND)

static const struct wakeup *wakeup_at(struct wakeups *wakeups, uint64_t position)
{
    const struct timeline *intervals = &wakeups->thread->intervals;
    const struct interval *wait = timeline_at(intervals, position);
    const struct interval *sleep = timeline_at(intervals, position - (position > intervals->first));
    bool is_by_sibling = is_woken_by_sibling(wakeups->thread, wait);
    wakeups->current = (struct wakeup){
        .slept_ns = sleep->span.start_ns,
        .time_ns = wait->span.start_ns,
        .waker_tid = wait->waker_tid,
        .is_by_sibling = is_by_sibling,
        .is_by_other_process = wait->waker_pid && !is_by_sibling,
        .is_by_packet = wait->flags & WAKE_BY_PACKET,
        .is_waker_unseen = wait->is_waker_unseen,
        .is_uninterruptible =
            sleep->state == THREAD_ASLEEP && (sleep->flags & SWITCH_UNINTERRUPTIBLE),
        .is_poll = call_sort(sleep->call) == SORT_POLLS,
        .is_other_call = sleep->call != SYSCALL_UNSEEN && call_sort(sleep->call) != SORT_POLLS,
    };
    return &wakeups->current;
}

struct wakeups wakeups_over(const struct thread_record *thread, struct span window)
{
    return (struct wakeups){
        thread, window, timeline_seek(&thread->intervals, window.start_ns), {0}};
}

const struct wakeup *wakeups_next(struct wakeups *wakeups)
{
    const struct timeline *intervals = &wakeups->thread->intervals;
    while (wakeups->position < intervals->count) {
        const struct interval *interval = timeline_at(intervals, wakeups->position++);
        if (interval->was_woken) {
            const struct wakeup *woken = wakeup_at(wakeups, wakeups->position - 1);
            return woken->slept_ns < wakeups->window.end_ns ? woken : NULL;
        }
        if (interval->span.start_ns >= wakeups->window.end_ns)
            break;
    }
    return NULL;
}

struct wakeups wakeups_back_over(const struct thread_record *thread, struct span window)
{
    return (struct wakeups){thread, window, timeline_seek(&thread->intervals, window.end_ns), {0}};
}

const struct wakeup *wakeups_previous(struct wakeups *wakeups)
{
    const struct timeline *intervals = &wakeups->thread->intervals;
    while (wakeups->position > intervals->first) {
        const struct interval *interval = timeline_at(intervals, --wakeups->position);
        if (interval->span.start_ns < wakeups->window.start_ns)
            break;
        if (interval->was_woken)
            return wakeup_at(wakeups, wakeups->position);
        if (interval->state == THREAD_UNSEEN) {
            wakeups->current = (struct wakeup){interval->span.start_ns, interval->span.end_ns,
                                               .is_waker_unseen = true};
            return &wakeups->current;
        }
    }
    return NULL;
}

const struct wakeup *wakeups_previous_by_sibling(struct wakeups *wakeups, size_t states_max)
{
    const struct timeline *intervals = &wakeups->thread->intervals;
    for (; states_max > 0 && wakeups->position > intervals->first; states_max--) {
        const struct interval *interval = timeline_at(intervals, --wakeups->position);
        if (interval->span.start_ns < wakeups->window.start_ns)
            break;
        if (is_woken_by_sibling(wakeups->thread, interval))
            return wakeup_at(wakeups, wakeups->position);
    }
    return NULL;
}

struct flushing time_flushing(const struct thread_record *thread, struct span window)
{
    struct flushing found = {0};
    struct walk walk = walk_over(&thread->intervals, window);
    for (const struct interval *interval; (interval = walk_next(&walk)) != NULL;) {
        if (interval->state != THREAD_ASLEEP || call_sort(interval->call) != SORT_SYNCS)
            continue;
        found.first_ns = found.ns ? found.first_ns : walk.shared.start_ns;
        found.last_ns = walk.shared.start_ns;
        found.ns += span_length(walk.shared);
    }
    return found;
}

int64_t parked_since(const struct thread_record *thread)
{
    const struct interval *last = timeline_last(&thread->intervals);
    bool is_parked = last && last->state == THREAD_ASLEEP &&
                     (call_sort(last->call) == SORT_FUTEX || last->call == SYSCALL_UNSEEN);
    return is_parked ? last->span.start_ns : 0;
}

int64_t thread_runs_again(const struct thread_record *thread, int64_t time_ns)
{
    struct walk walk = walk_over(&thread->intervals, (struct span){time_ns, STILL_GOING});
    for (const struct interval *interval;
         (interval = walk_next(&walk)) != NULL && interval->span.start_ns <= time_ns &&
         (interval->state == THREAD_ASLEEP || interval->state == THREAD_WAITING);)
        time_ns = interval->span.end_ns;
    return time_ns;
}

struct running time_running(const struct thread_record *thread, struct span window)
{
    struct running ran = {0};
    struct walk walk = walk_over(&thread->intervals, window);
    for (const struct interval *interval; (interval = walk_next(&walk)) != NULL;)
        if (interval->state == THREAD_RUNNING && span_length(walk.shared))
            ran = (struct running){ran.ns + span_length(walk.shared), walk.shared.end_ns};
    return ran;
}

bool thread_slept(const struct thread_record *thread, struct span window)
{
    struct walk walk = walk_over(&thread->intervals, window);
    for (const struct interval *interval; (interval = walk_next(&walk)) != NULL;)
        if (interval->state == THREAD_ASLEEP || interval->state == THREAD_UNSEEN)
            return true;
    return !timeline_reaches(&thread->intervals, window.start_ns);
}

int64_t wakeup_end(const struct activity *activity, uint32_t tid, int64_t readable_ns, uint16_t cpu,
                   int64_t read_ns)
{
    const struct thread_record *thread = activity_thread(activity, tid);
    if (!thread)
        return 0;
    struct walk walk = walk_over(&thread->intervals, (struct span){readable_ns, read_ns});
    const struct interval *wait = walk_next(&walk);
    /* It may have been on its way to sleep as the data came. */
    if (wait && wait->state == THREAD_RUNNING && wait->span.end_ns - readable_ns < 5 * MICROSECOND)
        wait = walk_next(&walk);
    if (wait && wait->state == THREAD_ASLEEP) {
        wait = walk_next(&walk);
        bool by_this_packet = wait && (wait->flags & WAKE_BY_PACKET) && wait->from_cpu == cpu &&
                              wait->span.start_ns - readable_ns < WAKE_AFTER_READABLE_NS;
        if (!by_this_packet)
            return 0;
    }
    bool for_data = wait && wait->was_woken && (wait->flags & WAKE_BY_PACKET);
    const struct interval *next = for_data ? walk_peek(&walk) : NULL;
    bool saw_end = next && next->state == THREAD_RUNNING && wait->state == THREAD_WAITING;
    return saw_end && wait->span.end_ns <= read_ns ? wait->span.end_ns : 0;
}
