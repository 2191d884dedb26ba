#include "requests/holders/account.h"

#include "activity/wakeups.h"
#include "requests/holders/tasks.h"

/* A send call goes on for about this long after its hook. */
#define CALL_TAIL_NS (30 * MICROSECOND)
/* A reply that is read this soon after it came was being waited for. */
#define PROMPT_READ_NS (50 * MICROSECOND)

static void add_queued(const struct account *account, enum holding_kind kind, uint64_t task,
                       struct span span, enum queue queue, uint64_t giver)
{
    if (span_length(span) > 0)
        account->add(account->context, &(struct holding){kind, task, span, NULL, queue, giver});
}

static void add(const struct account *account, enum holding_kind kind, uint64_t task,
                int64_t start_ns, int64_t end_ns)
{
    add_queued(account, kind, task, (struct span){start_ns, end_ns}, QUEUE_NONE, 0);
}

static void add_unread(const struct account *account, enum holding_kind kind, uint64_t task,
                       int64_t start_ns, int64_t end_ns)
{
    add_queued(account, kind, task, (struct span){start_ns, end_ns}, QUEUE_SOCKET, 0);
}

/* When, within the window, a thread of its own process first woke it; or 0. */
static int64_t first_hand_over(struct task task, struct span window)
{
    struct wakeups wakeups = wakeups_over(task.thread, window);
    for (const struct wakeup *woken; (woken = wakeups_next(&wakeups)) != NULL;)
        if (woken->is_by_sibling && woken->time_ns >= window.start_ns)
            return woken->time_ns < window.end_ns ? woken->time_ns : 0;
    return 0;
}

static bool was_woken(struct task task, struct span window)
{
    struct wakeups wakeups = wakeups_over(task.thread, window);
    const struct wakeup *woken = wakeups_next(&wakeups);
    return woken && woken->time_ns < window.end_ns;
}

/* Until when a reader was busy with other messages. A loop may read many before it answers one. */
static int64_t backlog_end(const struct held_request *request, struct task task, struct span window)
{
    const struct socket_call *held = task_other_held(task, request, window.end_ns);
    if (held && held->kind == CALL_READ &&
        (held->span.start_ns >= window.start_ns ||
         !was_woken(task, (struct span){held->span.start_ns, window.start_ns})))
        return window.end_ns;
    const struct socket_call *other = task_last_other(task, request, window);
    return other ? min_i64(other->span.start_ns + CALL_TAIL_NS, window.end_ns) : window.start_ns;
}

void account_unread(const struct account *account, uint64_t reader, struct span window)
{
    const struct held_request *request = account->request;
    struct task task = task_of(request->holders, reader);
    if (!task.thread || span_length(window) == 0)
        return;
    /* A worker that another thread woke was waiting for work, not holding this up. */
    int64_t woken_ns = first_hand_over(task, window);
    if (woken_ns && !task_first_other(task, request, (struct span){window.start_ns, woken_ns})) {
        add_unread(account, HELD_UNPROVEN, reader, window.start_ns, woken_ns);
        window.start_ns = woken_ns;
    }
    int64_t free_ns = backlog_end(request, task, window);
    add_unread(account, HELD_BEHIND_OTHERS, reader, window.start_ns, free_ns);
    add_unread(account,
               task_is_known_since(task, request, free_ns) ? HELD_BY_TASK : HELD_AMONG_OTHERS,
               reader, free_ns, window.end_ns);
}

/* Until when a task that went on to other messages was still working on this one. */
static int64_t held_until(const struct held_request *request, struct task task, struct span window)
{
    const struct socket_call *other = task_first_other(task, request, window);
    /* The work before another's send may be for that one, even if it was read earlier. */
    if (!other || !task_is_known_since(task, request, window.start_ns) || other->kind != CALL_READ)
        return window.start_ns;
    /* A sleep that another message or thread ended was a wait for any work at all. */
    struct wakeups wakeups =
        wakeups_over(task.thread, (struct span){window.start_ns, other->span.start_ns});
    for (const struct wakeup *woken; (woken = wakeups_next(&wakeups)) != NULL;)
        if (woken->time_ns > window.start_ns && !woken->is_uninterruptible &&
            (woken->is_by_packet || woken->is_by_sibling || woken->is_waker_unseen))
            return max_i64(woken->slept_ns, window.start_ns);
    return other->span.start_ns;
}

/* For a window with no call to a service in it. Returns the time with no proven holder. */
static int64_t add_hand_overs(const struct account *account, struct task first, struct task last,
                              struct span window)
{
    struct chain chain;
    if (span_length(window) == 0)
        return 0;
    if (last.provider->find_chain(account->request, first, last, window, &chain)) {
        for (size_t i = 0; i < chain.count; i++)
            account->add(account->context, &chain.hops[i]);
        return 0;
    }
    bool is_one = first.thread && first.id == last.id;
    struct span rest = {is_one ? held_until(account->request, first, window) : window.start_ns,
                        window.end_ns};
    add(account, HELD_BY_TASK, first.id, window.start_ns, rest.start_ns);
    add_queued(account,
               is_one && !thread_slept(first.thread, rest) ? HELD_AMONG_OTHERS : HELD_UNPROVEN,
               last.id, rest, is_one ? QUEUE_LOOP : QUEUE_POOL, first.id);
    return span_length(rest);
}

/* False if the caller had its own work to do for as long as the call took. */
static bool was_waited_for(const struct held_request *request, const struct wait *wait)
{
    struct task caller = task_of(request->holders, wait->caller_tid);
    return (wait->reader_tid && wait->read_ns - wait->span.end_ns < PROMPT_READ_NS) ||
           !caller.thread || thread_slept(caller.thread, wait->span) ||
           !task_is_undivided(caller, request, wait->span);
}

/* Whether the task's next call, with no sleep first, was another request's reply. */
static bool answers_another(const struct held_request *request, struct task task,
                            struct span window)
{
    const struct socket_call *next = task_first_other(task, request, window);
    return next && next->kind == CALL_REPLY &&
           !thread_slept(task.thread, (struct span){window.start_ns, next->span.start_ns});
}

/* Whether a call was this request's, by what `reader` did from its reply until `next` went on. */
static bool is_own_call(const struct held_request *request, struct task reader, struct task next,
                        struct span after, bool is_unsure)
{
    struct chain chain;
    if (!reader.thread || span_length(after) == 0 ||
        (reader.id == next.id && !thread_slept(reader.thread, after)))
        return true;
    return (!is_unsure && !answers_another(request, reader, after)) ||
           next.provider->find_chain(request, reader, next, after, &chain);
}

/* Works back from the send, one call at a time. */
int64_t account_in_program(const struct account *account, uint64_t reader, uint64_t sender,
                           struct span window)
{
    const struct held_request *request = account->request;
    const struct waits *waits = request->waits;
    struct task next = task_of(request->holders, sender);
    size_t count = waits ? waits->count : 0;
    int64_t end_ns = window.end_ns;
    /* Later waits found no room, so what follows the last one is not known. */
    if (count == WAITS_MAX)
        end_ns = clamp_i64(waits->each[count - 1].read_ns, window.start_ns, end_ns);
    int64_t unheld_ns = window.end_ns - end_ns;
    while (count-- > 0 && end_ns > window.start_ns) {
        const struct wait *wait = &waits->each[count];
        if (wait->span.start_ns >= end_ns || wait->read_ns <= window.start_ns ||
            !was_waited_for(request, wait))
            continue;
        struct task resumed = task_of(request->holders, holder_after(wait));
        int64_t read_ns = min_i64(wait->read_ns, end_ns);
        struct span away = {max_i64(wait->span.start_ns, window.start_ns),
                            clamp_i64(wait->span.end_ns, window.start_ns, read_ns)};
        bool is_unsure = waits->unsure_ns && wait->span.start_ns >= waits->unsure_ns;
        /* A call that outlasted the request has no reply to go by. */
        bool outlasted = is_unsure && next.id && wait->read_ns > window.end_ns;
        struct span after = {outlasted ? away.start_ns : read_ns, end_ns};
        if (!is_own_call(request, resumed, next, after, is_unsure)) {
            /* Its tasks were wrongly taken to hold it at this call, so nothing earlier is sure. */
            add_queued(account, HELD_UNPROVEN, next.id, (struct span){window.start_ns, end_ns},
                       next.id == reader ? QUEUE_LOOP : QUEUE_POOL, reader);
            return unheld_ns + end_ns - window.start_ns;
        }
        unheld_ns += add_hand_overs(account, resumed, next, (struct span){read_ns, end_ns});
        account_unread(account, wait->reader_tid, (struct span){away.end_ns, read_ns});
        account->add(account->context, &(struct holding){HELD_UPSTREAM, wait->caller_tid, away,
                                                         .address = wait->address});
        end_ns = away.start_ns;
        next = task_of(request->holders, wait->caller_tid);
    }
    return unheld_ns + add_hand_overs(account, task_of(request->holders, reader), next,
                                      (struct span){window.start_ns, end_ns});
}
