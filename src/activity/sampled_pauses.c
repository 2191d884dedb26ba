#include "activity/sampled_pauses.h"

#include "model/cause.h"

static const char runtime[] = "CPython";

/* So many samples before the latest. NULL unless the thread was running in it. */
static const struct stack_mark *earlier(const struct timeline *marks, uint64_t steps)
{
    const struct stack_mark *mark =
        marks->count - marks->first > steps ? timeline_at(marks, marks->count - 1 - steps) : NULL;
    return mark && !mark->asleep ? mark : NULL;
}

/* As for stacks, a sample speaks for the time half way to its neighbours. */
void sampled_pauses_add(struct activity *activity, struct thread_record *process,
                        const struct thread_record *thread)
{
    struct pause *last = timeline_last(&process->pauses);
    const struct stack_mark *from = earlier(&thread->stacks, 1), *to = earlier(&thread->stacks, 0);
    /* Markers are exact. */
    if (!from || !to || from->since_ns != to->since_ns || (last && last->runtime != runtime))
        return;
    struct span seen = {from->span.start_ns, to->span.start_ns};
    int64_t half_ns = span_length(seen) / 2;
    if (last && last->collector_tid == thread->tid && last->span.end_ns >= seen.start_ns) {
        last->span.end_ns = max_i64(last->span.end_ns, seen.end_ns + half_ns);
        return;
    }
    const struct stack_mark *before = earlier(&thread->stacks, 2);
    int64_t free_ns = max_i64(before ? before->span.start_ns : 0, from->since_ns);
    int64_t start_ns = seen.start_ns - min_i64(half_ns, (seen.start_ns - free_ns) / 2);
    struct span span = {max_i64(start_ns, last ? last->span.end_ns : 0), seen.end_ns + half_ns};
    if (span_length(span) == 0 || !(last = timeline_add(&process->pauses, sizeof(*last), 0, 0)))
        return;
    *last = (struct pause){.span = span,
                           .runtime = runtime,
                           .collector_tid = thread->tid,
                           .stops_all = true,
                           .reason = REASON_STOP};
    activity->has_pauses = true;
}
