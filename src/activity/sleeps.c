#include "activity/sleeps.h"

#include <stdio.h>

/* A wait goes on if, woken for nothing, the thread runs less than this before it sleeps again. */
#define RETRY_MAX_NS MILLISECOND
#define RETRY_STATES_MAX 256
/* From finding that a page was evicted to sleeping for it, the thread only asks for that page. */
#define REFAULT_TO_SLEEP_NS MILLISECOND
/* The thread can lose its CPU in between. */
#define DECISION_TO_PAUSE_NS (10 * MILLISECOND)

/* What more is known of an uninterruptible sleep. */
struct sleep_note {
    struct span span; /* the instant at which it began */
    const char *object;
    uint8_t reason; /* if the way into the sleep settles it */
    /* These hold instead if a timer ends it. */
    uint8_t pause_reason;
    const char *pause_cgroup;
};

const char *system_call_name(enum system_call call)
{
#define AS_NAME(name, sort, x86, arm64) [SYSCALL_##name] = #name,
    static const char *const names[] = {SYSTEM_CALLS(AS_NAME)};
    return call < SYSCALL_COUNT ? names[call] : NULL;
}

static void note_major_fault(struct thread_record *thread, int64_t now_ns)
{
    struct fault *fault = timeline_last(&thread->faults);
    if (!fault || fault->count || now_ns - fault->latest_ns >= FAULT_TO_SLEEP_NS)
        return;
    /* Mapping the pages around it, which comes first, looks like its end. */
    fault->is_unfinished = true;
    fault->reason = REASON_MAJOR;
    fault->span.end_ns = max_i64(fault->span.end_ns, now_ns);
}

void sleeps_add_memory(struct activity *activity, struct thread_record *thread,
                       const struct trace_memory *event)
{
    int64_t now_ns = (int64_t)event->header.time_ns;
    const char *cgroup =
        event->cgroup[0] ? keep_name(activity, event->cgroup, sizeof(event->cgroup)) : NULL;
    struct memory_stall stall = {{now_ns, now_ns}, cgroup, REASON_RECLAIM};
    struct memory_stall *last = timeline_last(&thread->stalls);
    switch ((enum memory_step)event->header.flags) {
    case MEMORY_GOES_ON:
        if (last && span_length(last->span) == 0)
            last->span.end_ns = now_ns;
        return;
    case MEMORY_REFAULTS:
        stall.reason = cgroup ? REASON_LIMIT : REASON_RECLAIM;
        thread->next_stall = stall;
        return;
    case MEMORY_MAY_PAUSE:
        stall.reason = REASON_WRITEBACK;
        thread->next_stall = stall;
        return;
    case MEMORY_LIMIT_RECLAIMS:
        stall.reason = REASON_LIMIT;
        break;
    case MEMORY_COMPACTS:
        stall.reason = REASON_COMPACTION;
        break;
    case MEMORY_RECLAIMS:
        break;
    }
    if ((last = timeline_add(&thread->stalls, sizeof(stall), now_ns, now_ns)) != NULL)
        *last = stall;
}

/* Whether this wait for I/O is the one that the thread's last memory event foretold. */
static bool is_foretold(const struct memory_stall *stall, const struct trace_sleep *event)
{
    enum call_sort sort = call_sort(event->call);
    /* Reading ahead need not sleep, and then says nothing of a later flush. */
    return stall->reason != REASON_NONE && stall->reason != REASON_WRITEBACK &&
           sort != SORT_SYNCS && sort != SORT_FLUSHES;
}

static void add_lead_in(struct thread_record *thread, int64_t slept_ns)
{
    const struct memory_stall *last = timeline_last(&thread->stalls);
    int64_t start_ns = max_i64(thread->next_stall.span.start_ns, last ? last->span.end_ns : 0);
    if (start_ns >= slept_ns || slept_ns - start_ns > REFAULT_TO_SLEEP_NS)
        return;
    struct memory_stall *stall = timeline_add(&thread->stalls, sizeof(*stall), start_ns, slept_ns);
    if (stall) {
        stall->cgroup = thread->next_stall.cgroup;
        stall->reason = thread->next_stall.reason;
    }
}

/* The kernel pauses a thread that has dirtied too much, or cannot get back under memory.high. */
static void note_pause(const struct thread_record *thread, struct sleep_note *note, bool is_for_io)
{
    const struct memory_stall *stall =
        is_for_io ? &thread->next_stall : timeline_last(&thread->stalls);
    if (stall && stall->reason == (is_for_io ? REASON_WRITEBACK : REASON_LIMIT) &&
        note->span.start_ns - stall->span.end_ns < DECISION_TO_PAUSE_NS) {
        note->pause_reason = stall->reason;
        note->pause_cgroup = stall->cgroup;
    }
}

void sleeps_add_note(struct activity *activity, struct thread_record *thread,
                     const struct trace_sleep *event)
{
    int64_t now_ns = (int64_t)event->header.time_ns;
    bool is_for_io = event->header.flags & SLEEP_FOR_IO;
    struct sleep_note *note = timeline_add(&thread->sleep_notes, sizeof(*note), now_ns, now_ns + 1);
    if (!note)
        return;
    if (is_for_io && event->call == SYSCALL_NONE)
        note_major_fault(thread, now_ns);
    if (event->header.flags & SLEEP_KILLABLE)
        note_pause(thread, note, is_for_io);
    if (is_for_io && is_foretold(&thread->next_stall, event)) {
        note->reason = thread->next_stall.reason;
        note->object = thread->next_stall.cgroup;
        add_lead_in(thread, now_ns);
        return;
    }
    if (is_for_io)
        note->reason = event->call == SYSCALL_NONE ? REASON_MAJOR : REASON_DISK;
    if (event->file[0]) {
        char text[sizeof(*event)];
        snprintf(text, sizeof(text), "%.*s (%.*s)", (int)sizeof(event->file), event->file,
                 (int)sizeof(event->device), event->device);
        note->object = names_keep_passing(activity->names, text);
    }
}

static const struct interval *wake_after(const struct thread_record *thread, uint64_t position)
{
    const struct interval *next = position + 1 < thread->intervals.count
                                      ? timeline_at(&thread->intervals, position + 1)
                                      : NULL;
    return next && next->was_woken ? next : NULL;
}

static struct sleep_reason ended_by(enum reason reason, const struct interval *wake)
{
    return (struct sleep_reason){reason, NULL, wake->waker_tid ? wake : NULL};
}

static struct sleep_reason reason_in_kernel(const struct thread_record *thread,
                                            const struct interval *sleep,
                                            const struct interval *wake)
{
    const struct sleep_note *note =
        timeline_first_in(&thread->sleep_notes, instant(sleep->span.start_ns));
    enum call_sort sort = call_sort(sleep->call);
    if (!note)
        return (struct sleep_reason){0};
    if (note->pause_reason && (!wake || wake->is_waker_unseen || wake->means == WOKEN_BY_TIMER))
        return (struct sleep_reason){note->pause_reason, note->pause_cgroup, NULL};
    if (note->reason != REASON_NONE)
        return (struct sleep_reason){note->reason, note->object, NULL};
    /* A wait for a file system's journal is not counted as I/O. */
    if (sort == SORT_SYNCS || sort == SORT_FLUSHES)
        return (struct sleep_reason){REASON_DISK, note->object, NULL};
    if (!wake || wake->is_waker_unseen)
        return (struct sleep_reason){0};
    if (wake->means == WOKEN_SOMEHOW || wake->means == WOKEN_BY_TIMER)
        return (struct sleep_reason){note->object ? REASON_DISK : REASON_NONE, note->object, NULL};
    /* Another program's thread let go of one of the kernel's locks, or of its parent after vfork.
     */
    return ended_by(
        sort == SORT_FORKS && wake->means == WOKEN_BY_CHILD ? REASON_CHILD : REASON_LOCK, wake);
}

/* A latch is set from another process. Within one, such a wake-up hands an idle loop its work. */
static enum reason reason_of_poll(enum wake_means means, bool is_by_sibling)
{
    if (means == WOKEN_BY_CHILD)
        return REASON_CHILD;
    if (is_by_sibling)
        return REASON_NONE;
    if (means == WOKEN_BY_SIGNAL || means == WOKEN_BY_EVENTFD || means == WOKEN_BY_PIPE_BYTE)
        return REASON_LOCK;
    return means == WOKEN_BY_PIPE ? REASON_PIPE : REASON_NONE;
}

/* What the sleep was for, if a thread ended it in the way that its call waits for. */
static enum reason reason_of_wake(const struct thread_record *thread, enum call_sort sort,
                                  const struct interval *wake)
{
    enum wake_means means = wake->means;
    if (sort == SORT_POLLS)
        return reason_of_poll(means, is_woken_by_sibling(thread, wake));
    if (sort == SORT_FUTEX)
        return means == WOKEN_BY_UNLOCK ? REASON_LOCK : REASON_NONE;
    if (sort == SORT_LOCKS)
        return means == WOKEN_BY_UNLOCK || means == WOKEN_BY_CLOSE || means == WOKEN_BY_CHILD
                   ? REASON_LOCK
                   : REASON_NONE;
    if (sort != SORT_READS && sort != SORT_WRITES && sort != SORT_REAPS)
        return REASON_NONE;
    if (means == WOKEN_BY_PIPE || means == WOKEN_BY_PIPE_BYTE)
        return REASON_PIPE;
    if (means == WOKEN_BY_EVENTFD)
        return REASON_LOCK;
    return means == WOKEN_BY_CHILD ? REASON_CHILD : REASON_NONE;
}

/* Moves to the sleep that takes the same wait up again, if there is one. */
static bool find_retry(const struct thread_record *thread, uint64_t *position, uint64_t end)
{
    const struct interval *sleep = timeline_at(&thread->intervals, *position);
    int64_t ran_ns = 0;
    while (++*position < end && ran_ns < RETRY_MAX_NS) {
        const struct interval *next = timeline_at(&thread->intervals, *position);
        if (next->call != SYSCALL_UNSEEN && !(next->flags & SWITCH_UNINTERRUPTIBLE))
            return next->call == sleep->call && next->site == sleep->site &&
                   !next->follows_hand_back &&
                   !timeline_first_in(&thread->logs[LOG_SOCKET_CALLS],
                                      (struct span){sleep->span.end_ns, next->span.start_ns});
        if (next->state != THREAD_WAITING && !(next->flags & SWITCH_UNINTERRUPTIBLE))
            ran_ns += min_i64(span_length(next->span), RETRY_MAX_NS);
    }
    return false;
}

/* Waits for locks are often cut by a timer, to look for a deadlock say, and then go on. */
static struct sleep_reason reason_in_call(const struct thread_record *thread, uint64_t position,
                                          enum call_sort sort)
{
    uint64_t end = min_size(thread->intervals.count, position + RETRY_STATES_MAX);
    const struct interval *first = wake_after(thread, position), *wake = first;
    for (; wake; wake = wake_after(thread, position)) {
        enum reason reason = reason_of_wake(thread, sort, wake);
        if (reason != REASON_NONE)
            return ended_by(reason, wake);
        bool is_cut = wake->means == WOKEN_BY_TIMER || wake->means == WOKEN_BY_SIGNAL ||
                      wake->is_waker_unseen;
        if (!is_cut || !find_retry(thread, &position, end))
            break;
    }
    if (sort == SORT_REAPS)
        return (struct sleep_reason){.reason = REASON_CHILD};
    bool may_time_out = sort == SORT_POLLS || sort == SORT_FUTEX || sort == SORT_LOCKS;
    bool timed_out = may_time_out && wake && first->means == WOKEN_BY_TIMER;
    return (struct sleep_reason){.reason = timed_out ? REASON_SLEEP_TIMER : REASON_NONE};
}

struct sleep_reason sleep_reason(const struct thread_record *thread, uint64_t position)
{
    const struct interval *sleep = timeline_at(&thread->intervals, position);
    const struct memory_stall *stall =
        timeline_first_in(&thread->stalls, instant(sleep->span.start_ns));
    enum call_sort sort = call_sort(sleep->call);
    if (stall)
        return (struct sleep_reason){stall->reason, stall->cgroup, NULL};
    if (sleep->flags & SWITCH_UNINTERRUPTIBLE)
        return reason_in_kernel(thread, sleep, wake_after(thread, position));
    if (sleep->is_for_gil)
        return (struct sleep_reason){.reason = REASON_LOCK};
    if (sort == SORT_SLEEPS)
        return (struct sleep_reason){.reason = REASON_SLEEP_TIMER};
    return reason_in_call(thread, position, sort);
}
