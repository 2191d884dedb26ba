#include "requests/holders/background.h"

#include <string.h>

#include "activity/stacks.h"
#include "base/names.h"
#include "model/call_stack.h"
#include "model/frames.h"
#include "requests/holders/batches.h"

/* Work with no request before or after it outweighs so many times that it followed a read. */
#define SURE_SCORE 32
#define SCORE_MIN (-4)
#define LONGER_TIMES_MAX 3
#define FLUSH_CALLS 64
#define BATCH_CALLS 256
#define LEARNED_MIN_NS MILLISECOND

static struct work_kind *find_kind(struct background *background, uint64_t task, const char *stack)
{
    struct work_kind *found = NULL;
    for (size_t i = 0; i < min_size(background->added, BACKGROUND_KINDS); i++) {
        struct work_kind *kind = &background->kinds[i];
        if (kind->task == task && stacks_are_alike(kind->stack, stack) &&
            (!found || kind->score > found->score))
            found = kind;
    }
    return found;
}

/* NULL if there is no stack. */
static struct work_kind *find_or_add(struct background *background, uint64_t task,
                                     const char *stack)
{
    struct work_kind *kind = find_kind(background, task, stack);
    if (!kind && stack && *stack) {
        kind = &background->kinds[background->added++ % BACKGROUND_KINDS];
        *kind = (struct work_kind){.task = task, .stack = stack};
    }
    return kind;
}

/* All of a runtime's code can have one path, so brief work there says nothing of long work. */
static bool is_background(const struct work_kind *kind, int64_t ns)
{
    return kind && kind->score > 0 && ns <= LONGER_TIMES_MAX * kind->longest_ns;
}

static bool is_between_two(struct task task, const struct stint *stint)
{
    const struct socket_call *first = call_at(task, stint->first);
    return !stint->owner.serial && first->kind != CALL_REPLY &&
           first->span.start_ns == stint->span.start_ns;
}

/* Of the request that was read before the stint and the one answered after it, the one that fits.
 */
static struct request_ref owner_by_operation(struct task task, const struct stint *stint,
                                             const char *operation)
{
    struct request_ref before = call_at(task, stint->first)->request,
                       after = call_at(task, stint->last)->request;
    if (!operation || !is_between_two(task, stint) || !request_of(before) || !request_of(after))
        return (struct request_ref){0};
    bool fits_before = same_name(request_of(before)->operation.name, operation);
    bool fits_after = same_name(request_of(after)->operation.name, operation);
    return fits_before == fits_after ? (struct request_ref){0} : fits_before ? before : after;
}

/*
 * asyncio reads all that is ready, and then runs those requests' tasks in turn, ahead of timers'.
 * So a task's work that ends in the reply to a request of that batch is that request's.
 */
static struct request_ref owner_in_batch(struct task task, const struct stint *stint,
                                         const char *stack)
{
    const struct socket_call *last = call_at(task, stint->last);
    if (stint->owner.serial || !stack || !strstr(stack, FRAME_ASYNCIO_CALLBACK) ||
        strstr(stack, FRAME_ASYNCIO_READ) || last->kind != CALL_REPLY || !last->is_served ||
        call_at(task, stint->first)->span.start_ns != stint->span.start_ns)
        return stint->owner;
    const struct socket_call *call;
    for (uint64_t at = stint->first;
         stint->first - at < BATCH_CALLS && (call = call_at(task, at)) != NULL; at--) {
        if (call->request.serial != last->request.serial)
            continue;
        struct span since = {call->span.start_ns, stint->span.start_ns};
        return call->kind == CALL_READ && !idle_until(task, since) ? last->request : stint->owner;
    }
    return stint->owner;
}

/* How strongly this one stint says that its work is no request's. */
static int score_of(const struct holders *holders, struct task task, const struct stint *stint)
{
    /* A timer's long work follows whichever request came last, and that is seldom a rare one. */
    if (timer_was_due(task.thread, stint->span) && !batches_owner_stands_out(holders, task, stint))
        return 1;
    if (stint->owner.serial)
        return -1;
    const struct socket_call *last = call_at(task, stint->last);
    /* Work before a send may be for that message. */
    return is_between_two(task, stint)                  ? 0
           : last->kind == CALL_READ && last->is_served ? SURE_SCORE
                                                        : 1;
}

/* A loop that flushes for other requests too is not doing so because of this one. */
static bool is_routine_flush(struct task task, const struct stint *stint)
{
    if (time_flushing(task.thread, stint->span).ns * 2 < span_length(stint->span))
        return false;
    const struct socket_call *from =
        call_at(task, stint->first - min_size(stint->first - task.calls->first, FLUSH_CALLS));
    struct span before = {from->span.start_ns, stint->span.start_ns};
    struct flushing earlier = time_flushing(task.thread, before);
    const struct socket_call *between = call_at(task, timeline_seek(task.calls, earlier.first_ns));
    /* One flush may sleep several times. */
    return earlier.ns && between && between->span.start_ns < earlier.last_ns;
}

void background_review(const struct inheritance *inheritance, struct task task, struct stint *stint)
{
    struct background *background = inheritance->holders->background;
    if (stint->span.end_ns == STILL_GOING)
        return;
    const struct stint_work *done = work_of_stint(inheritance, task, stint->span);
    const struct evidence *chief = done->sleep.ns > done->work.ns ? &done->sleep : &done->work;
    stint->owner = owner_in_batch(task, stint, chief->stack);
    struct work_kind *kind = find_or_add(background, task.id, chief->stack);
    if (kind && stint->span.end_ns > kind->counted_ns) {
        kind->counted_ns = stint->span.end_ns;
        int score = score_of(inheritance->holders, task, stint);
        kind->longest_ns = max_i64(kind->longest_ns, score > 0 ? chief->ns : 0);
        kind->score = (int)clamp_i64(kind->score + score, SCORE_MIN, SURE_SCORE);
        kind->owner = owner_by_operation(task, stint, kind->operation);
    }
    if (kind && kind->owner.serial && kind->counted_ns == stint->span.end_ns)
        stint->owner = kind->owner;
    if (stint->owner.serial && (is_background(kind, chief->ns) || is_routine_flush(task, stint)))
        stint->owner = (struct request_ref){0};
}

void background_mark(const struct charges *charges, const struct holders *holders, uint64_t task)
{
    for (size_t i = 0; i < charges->message->evidence_count; i++) {
        struct evidence *piece = &charges->message->evidence[i];
        /* A request does need the flush that it waits for. */
        if (piece->stage != charges->stage || !piece->stack || piece->reason == REASON_DISK ||
            (piece->flags & EVIDENCE_INHERITED))
            continue;
        struct work_kind *kind = piece->ns >= LEARNED_MIN_NS
                                     ? find_or_add(holders->background, task, piece->stack)
                                     : find_kind(holders->background, task, piece->stack);
        if (is_background(kind, piece->ns))
            piece->flags |= EVIDENCE_INHERITED;
        else if (kind)
            kind->operation = charges->message->operation.name;
    }
}
