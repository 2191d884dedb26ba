#include "activity/gil_waits.h"

#include "activity/gil.h"

static void add_gil_turn(struct slice *slice, const struct gil_turn *turn, struct span window,
                         holder_describer *describe)
{
    struct charges *charges = slice->charges;
    struct gil_holder *last = &slice->activity->gil_holder;
    const struct thread_record *thread = turn->tid ? find_thread(slice->activity, turn->tid) : NULL;
    struct found_holder found = {.span = gil_awaited(turn)};
    struct why why = because(REASON_LOCK);
    if (thread && !charges->is_for_holder && may_name(charges, span_length(window))) {
        found.holder = (struct lock_holder){thread->name, .pid = thread->pid, .tid = thread->tid};
        if (last->holder.tid != thread->tid ||
            memcmp(&last->span, &found.span, sizeof(found.span)) != 0) {
            describe(charges, &found);
            *last = (struct gil_holder){found.span, found.holder, found.serial};
        }
        found.holder = last->holder;
        found.serial = last->serial;
        why.holder = &found;
    }
    add_why(slice, why, window, span_length(window),
            (struct culprit){CULPRIT_GIL, slice->thread->pid}, false);
}

/* Those of one holder, or with 0 of all. */
static void add_gil_turns(struct slice *slice, const struct thread_record *process, uint32_t tid,
                          holder_describer *describe)
{
    struct walk walk = walk_over(&process->gil_turns, slice->span);
    for (const struct gil_turn *turn; (turn = walk_next(&walk)) != NULL;)
        if (turn->tid != slice->thread->tid && (!tid || turn->tid == tid))
            add_gil_turn(slice, turn, span_shared(walk.shared, gil_awaited(turn)), describe);
}

static bool was_parked(const struct thread_record *thread, struct span window)
{
    int64_t ns = 0;
    struct walk walk = thread ? walk_over(&thread->intervals, window) : (struct walk){0};
    for (const struct interval *interval; thread && (interval = walk_next(&walk)) != NULL;)
        if (interval->state == THREAD_ASLEEP && call_sort(interval->call) == SORT_FUTEX)
            ns += span_length(walk.shared);
    return ns * 2 > span_length(window);
}

/*
 * The sibling that woke a thread, or started it, needed the GIL for that, so one that hogged the
 * GIL until then held both up. To a thread with the message, that sibling must have had no other
 * reason to be late, such as I/O under a lock.
 */
static void add_gil_hog(struct slice *slice, const struct thread_record *process,
                        const struct interval *wake, enum charge_mode mode,
                        holder_describer *describe)
{
    uint32_t hog = mode != CHARGE_OUTSIDE && is_woken_by_sibling(slice->thread, wake)
                       ? gil_hog(process, (struct span){slice->span.start_ns, wake->span.start_ns})
                       : 0;
    if (hog && (mode != CHARGE_ALL ||
                was_parked(find_thread(slice->activity, wake->waker_tid), slice->span)))
        add_gil_turns(slice, process, hog, describe);
}

/* NULL unless it has a GIL. */
static const struct thread_record *python_process(const struct slice *slice)
{
    const struct thread_record *process = find_thread(slice->activity, slice->thread->pid);
    return process && process->gil_turns.count ? process : NULL;
}

void add_gil_waits(struct slice *slice, uint64_t position, enum charge_mode mode,
                   holder_describer *describe)
{
    const struct timeline *intervals = &slice->thread->intervals;
    const struct interval *sleep = timeline_at(intervals, position);
    const struct thread_record *process = python_process(slice);
    uint32_t hog;
    if (process && sleep->is_for_gil && mode == CHARGE_ALL)
        add_gil_turns(slice, process, 0, describe);
    else if (process && sleep->is_for_gil && mode != CHARGE_OUTSIDE &&
             (hog = gil_hog(process, sleep->span)) != 0)
        add_gil_turns(slice, process, hog, describe);
    else if (process && !sleep->is_for_gil && position + 1 < intervals->count)
        add_gil_hog(slice, process, timeline_at(intervals, position + 1), mode, describe);
    if (sleep->is_for_gil && mode == CHARGE_ALL)
        add_rest_why(slice, because(REASON_LOCK),
                     (struct culprit){CULPRIT_GIL, slice->thread->pid});
}

void charge_unborn(struct charges *charges, const struct thread_record *thread,
                   enum charge_mode mode, struct span window, holder_describer *describe)
{
    const struct timeline *intervals = &thread->intervals;
    const struct interval *first =
        intervals->count && !intervals->first ? timeline_at(intervals, 0) : NULL;
    if (!first || first->span.start_ns <= window.start_ns)
        return;
    struct slice slice = slice_of(
        charges, (struct span){window.start_ns, min_i64(window.end_ns, first->span.start_ns)});
    slice.thread = thread;
    const struct thread_record *process = python_process(&slice);
    if (process)
        add_gil_hog(&slice, process, first, mode, describe);
}
