#include "requests/holders/stints.h"

#define HABIT_CALLS 128
#define STINT_CALLS_MAX 1024
#define UNHEEDED_CALLS 64

struct habits task_habits(struct task task, int64_t time_ns)
{
    struct habits habits = {0};
    uint64_t end = task.thread ? timeline_seek(task.calls, time_ns) + 1 : 0;
    for (uint64_t back = 1; back <= HABIT_CALLS && back <= end; back++) {
        const struct socket_call *call = call_at(task, end - back);
        if (!call || !call->is_served)
            continue;
        habits.service = habits.service ? habits.service : call->address;
        habits.reads |= call->kind == CALL_READ;
        habits.replies |= call->kind == CALL_REPLY;
        habits.is_handed |= call->is_handed;
    }
    return habits;
}

int64_t task_usual_ns(struct task task)
{
    const struct timeline *samples = thread_log(task.thread, LOG_SERVICE_TIMES);
    size_t count = min_size(samples->count, SERVICE_TIMES);
    int64_t sorted[SERVICE_TIMES];
    for (size_t i = 0; i < count; i++) {
        const struct service_time *sample = timeline_at(samples, samples->count - 1 - i);
        size_t at = i;
        for (; at > 0 && sorted[at - 1] > span_length(sample->span); at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = span_length(sample->span);
    }
    return count ? max_i64(sorted[(count - 1) / 2], 1) : 0;
}

/* Whether both are for one request. */
static bool are_joined(const struct socket_call *call, const struct socket_call *next)
{
    return call && next && call->request.serial && call->request.serial == next->request.serial;
}

static bool is_reply(const struct socket_call *call)
{
    return call->is_served && call->kind == CALL_REPLY;
}

static bool stint_from(struct task task, bool fed, uint64_t first, struct stint *stint)
{
    const struct socket_call *call = call_at(task, first), *next = call_at(task, first + 1);
    if (!call)
        return false;
    *stint = (struct stint){.first = first, .last = first + 1};
    if (fed) {
        while (next && !is_reply(next) && stint->last - first < STINT_CALLS_MAX)
            next = call_at(task, ++stint->last);
        stint->is_closed = next && is_reply(next);
        stint->owner = stint->is_closed ? next->request : stint->owner;
    } else if (are_joined(call, next)) {
        while (are_joined(next, call_at(task, stint->last + 1)) &&
               stint->last - first < STINT_CALLS_MAX)
            next = call_at(task, ++stint->last);
        stint->is_closed = true;
        stint->owner = call->request;
    } else if (next ? call->kind == CALL_READ && next->kind == CALL_READ
                    : call->kind != CALL_REPLY) {
        /* Work before another's send may be for that one, even if it was read earlier. */
        stint->owner = call->request;
    }
    stint->span = (struct span){call->span.start_ns, next ? next->span.start_ns : STILL_GOING};
    return true;
}

bool stint_at(struct task task, bool fed, int64_t time_ns, struct stint *stint)
{
    if (!task.thread)
        return false;
    uint64_t at = timeline_seek(task.calls, time_ns + 1);
    at -= at > task.calls->first;
    for (size_t back = 1; back < STINT_CALLS_MAX && at > task.calls->first; back++, at--) {
        const struct socket_call *call = call_at(task, at);
        if (fed ? is_reply(call)
                : !are_joined(call_at(task, at - 1), call) ||
                      !are_joined(call, call_at(task, at + 1)))
            break;
    }
    return stint_from(task, fed, at, stint);
}

bool stint_next(struct task task, bool fed, struct stint *stint)
{
    return stint_from(task, fed, stint->last, stint);
}

bool stint_next_long(struct task task, int64_t least_ns, struct stint *stint)
{
    uint64_t next = stint->last;
    return stint->span.end_ns != STILL_GOING &&
           stint_at(task, false, stint->span.end_ns + least_ns - 1, stint) &&
           (stint->first >= next || stint_from(task, false, next, stint));
}

/* Whether data that the task read afterwards had been ready for much of the sleep. */
static bool left_data_unread(struct task task, const struct wakeup *woken)
{
    int64_t ready_by_ns =
        woken->time_ns - max_i64(UNHEEDED_NS, (woken->time_ns - woken->slept_ns) / 2);
    uint64_t first = timeline_seek(task.calls, woken->time_ns);
    const struct socket_call *call;
    for (uint64_t at = first; at < first + UNHEEDED_CALLS && (call = call_at(task, at)) != NULL;
         at++)
        if (call->kind == CALL_READ && ready_time(call) < ready_by_ns)
            return true;
    return false;
}

bool may_be_idle(struct task task, const struct wakeup *woken)
{
    return !woken->is_uninterruptible && !left_data_unread(task, woken);
}

int64_t idle_until(struct task task, struct span window)
{
    struct wakeups wakeups = wakeups_back_over(task.thread, window);
    for (const struct wakeup *woken; (woken = wakeups_previous(&wakeups)) != NULL;)
        if (may_be_idle(task, woken))
            return woken->time_ns;
    return 0;
}

/* A worker may need a lock, such as an interpreter's, to take a request that is already there. */
static bool is_brief(const struct wakeup *woken)
{
    return woken->time_ns - woken->slept_ns < UNHEEDED_NS;
}

/* A worker cannot have had a request before that was read. Returns when it could begin. */
static int64_t could_begin(struct task task, int64_t read_ns)
{
    struct wakeups wakeups = wakeups_over(task.thread, instant(read_ns));
    const struct wakeup *woken = wakeups_next(&wakeups);
    return woken ? max_i64(woken->time_ns, read_ns) : read_ns;
}

int64_t fed_at(const struct holders *holders, struct task task, const struct stint *stint,
               struct span wait)
{
    struct span span = {stint->span.start_ns, stint->is_closed ? stint->span.end_ns : wait.end_ns};
    int64_t read_ns = stint->owner.serial ? ready_time(call_at(task, stint->last)) : 0;
    int64_t begun_ns = read_ns > span.start_ns ? could_begin(task, read_ns) : 0;
    struct wakeups wakeups = wakeups_over(task.thread, span);
    const struct wakeup *woken;
    do
        woken = wakeups_next(&wakeups);
    while (woken && (woken->slept_ns < span.start_ns || is_brief(woken)));
    if (!woken && !stint->is_closed && parked_since(task.thread) >= span.start_ns &&
        parked_since(task.thread) < wait.start_ns)
        return STILL_GOING;
    if (!woken || woken->is_uninterruptible)
        return begun_ns;
    /* Another worker that ends its first sleep gives it a lock, if it had a request by then. */
    bool had_request = stint->owner.serial || woken->slept_ns > wait.start_ns;
    bool is_idle = woken->is_waker_unseen ||
                   (woken->is_by_sibling &&
                    (!had_request ||
                     !is_fed(task_habits(task_of(holders, woken->waker_tid), woken->time_ns))));
    return max_i64(begun_ns, is_idle ? woken->time_ns : 0);
}

struct request_ref served_in(const struct holders *holders, uint32_t tid, struct span window)
{
    struct task task = task_of(holders, tid);
    bool fed = is_fed(task_habits(task, window.end_ns));
    struct stint stint;
    int64_t middle_ns = window.start_ns + span_length(window) / 2;
    if (!stint_at(task, fed, middle_ns, &stint) ||
        stint.span.start_ns < holders->sampled_until_ns ||
        span_length(span_shared(stint.span, window)) * 2 < span_length(window))
        return (struct request_ref){0};
    struct span before = {stint.span.start_ns, min_i64(stint.span.end_ns, window.end_ns)};
    int64_t idle_ns = fed               ? fed_at(holders, task, &stint, window)
                      : stint.is_closed ? 0
                                        : idle_until(task, before);
    return idle_ns > (fed ? middle_ns : 0) ? (struct request_ref){0} : stint.owner;
}
