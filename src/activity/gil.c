#include "activity/gil.h"

#define HOG_MIN_NS (2 * MILLISECOND)

void gil_note_holder(struct thread_record *process, const struct trace_stack *stack)
{
    int64_t now_ns = (int64_t)stack->header.time_ns;
    struct gil_turn *turn = timeline_last(&process->gil_turns);
    if (!turn || turn->number != stack->holder_turn)
        turn = timeline_add(&process->gil_turns, sizeof(*turn), now_ns, now_ns);
    if (!turn)
        return;
    turn->span.end_ns = now_ns + 1;
    turn->tid = stack->holder_tid ? stack->holder_tid : turn->tid;
    turn->number = stack->holder_turn;
    turn->is_let_go = false;
    if (!turn->awaited_ns && (stack->header.flags & STACK_AWAITS_GIL))
        turn->awaited_ns = now_ns;
}

void gil_note_sleep(struct thread_record *thread)
{
    struct interval *sleep = timeline_last(&thread->intervals);
    if (sleep && sleep->state == THREAD_ASLEEP && sleep->span.start_ns == thread->gil_awaited_ns)
        sleep->is_for_gil = true;
}

/* To let go of the GIL is to wake a waiter, so until one is woken its holder still has it. */
void gil_note_wake(struct activity *activity, const struct thread_record *thread)
{
    const struct timeline *intervals = &thread->intervals;
    if (!thread->gil_awaited_ns || intervals->count - intervals->first < 2)
        return;
    const struct interval *wake = timeline_last(intervals);
    const struct interval *sleep = timeline_at(intervals, intervals->count - 2);
    const struct thread_record *process = find_thread(activity, thread->pid);
    struct gil_turn *turn = process ? timeline_last(&process->gil_turns) : NULL;
    if (!turn || turn->is_let_go || sleep->state != THREAD_ASLEEP || !sleep->is_for_gil ||
        sleep->span.start_ns >= turn->span.end_ns)
        return;
    turn->span.end_ns = max_i64(turn->span.end_ns, wake->span.start_ns);
    turn->is_let_go = wake->means != WOKEN_BY_TIMER;
}

uint32_t gil_hog(const struct thread_record *process, struct span window)
{
    if (span_length(window) < HOG_MIN_NS)
        return 0;
    struct walk walk = walk_over(&process->gil_turns, window), again = walk;
    uint32_t leader = 0;
    int64_t lead_ns = 0, held_ns = 0;
    /* A running vote, by time: a thread that has most of it is the one left in the lead. */
    for (const struct gil_turn *turn; (turn = walk_next(&walk)) != NULL;) {
        int64_t ns = span_length(span_shared(gil_awaited(turn), window));
        lead_ns += turn->tid == leader ? ns : -ns;
        leader = lead_ns < 0 ? turn->tid : leader;
        lead_ns = max_i64(lead_ns, -lead_ns);
    }
    for (const struct gil_turn *turn; (turn = walk_next(&again)) != NULL;)
        held_ns += turn->tid == leader ? span_length(span_shared(gil_awaited(turn), window)) : 0;
    return held_ns * 2 > span_length(window) ? leader : 0;
}
