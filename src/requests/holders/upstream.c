#include "requests/holders/upstream.h"

#include <stdlib.h>

#include "activity/wakeups.h"
#include "requests/holders/goroutines.h"

/* This is done at each send of a reply, so only for the latest. */
#define WAITS_RELEASED_MAX 32

static struct found_request find_request(const struct holders *holders, uint32_t tid,
                                         int64_t time_ns)
{
    struct task task = task_of(holders, tid);
    return runs_goroutines(task.thread) ? goroutines_find_request(holders, task, time_ns)
                                        : task.provider->find_request(holders, task, time_ns);
}

/* Returns false if the call's request is gone. */
static bool add_wait(const struct holders *holders, const struct upstream *call, struct wait wait)
{
    struct waits **kept = holders->look_up(call->request).waits, *waits = kept ? *kept : NULL;
    uint32_t count = waits ? waits->count : 0;
    if (!kept || count == WAITS_MAX || span_length(wait.span) == 0)
        return kept != NULL;
    if (!waits || count == waits->capacity) {
        uint32_t capacity = count ? 2 * count : 2;
        waits = realloc(waits, sizeof(*waits) + capacity * sizeof(wait));
        if (!waits)
            return true;
        waits->capacity = capacity;
        waits->unsure_ns = count ? waits->unsure_ns : 0;
        *kept = waits;
    }
    if (call->is_unsure && (!waits->unsure_ns || wait.span.start_ns < waits->unsure_ns))
        waits->unsure_ns = wait.span.start_ns;
    waits->count = count + 1;
    for (; count > 0 && waits->each[count - 1].span.end_ns > wait.span.end_ns; count--)
        waits->each[count] = waits->each[count - 1];
    waits->each[count] = wait;
    return true;
}

bool upstream_is_awaited(const struct holders *holders, const struct upstream *call)
{
    return call->awaits_reply && holders->look_up(call->request).state == REQUEST_UNANSWERED;
}

bool upstream_is_orphan(const struct holders *holders, const struct upstream *call)
{
    return call->is_unsure || holders->look_up(call->request).state != REQUEST_UNANSWERED;
}

struct request_ref upstream_send(const struct holders *holders, struct upstream *call, uint32_t tid,
                                 int64_t now_ns)
{
    if (!upstream_is_awaited(holders, call)) {
        struct found_request found = find_request(holders, tid, now_ns);
        *call = (struct upstream){found.request, now_ns, tid, true, .is_unsure = found.is_unsure};
    }
    return call->request;
}

void upstream_restart(const struct holders *holders, struct upstream *call, uint32_t tid,
                      int64_t now_ns)
{
    if (find_request(holders, tid, now_ns).request.serial != call->request.serial)
        return;
    call->since_ns = now_ns;
    call->tid = tid;
}

void upstream_resume(const struct holders *holders, struct upstream *call, const char *address,
                     uint32_t tid, int64_t now_ns)
{
    struct task writer = task_of(holders, tid);
    struct span since = {call->since_ns, now_ns};
    upstream_restart(holders, call, tid, now_ns);
    if (!writer.thread || call->since_ns != now_ns)
        return;
    struct wakeups wakeups = wakeups_over(writer.thread, since);
    for (const struct wakeup *woken; (woken = wakeups_next(&wakeups)) != NULL;) {
        struct span sleep = {max_i64(woken->slept_ns, since.start_ns),
                             min_i64(woken->time_ns, now_ns)};
        if (woken->is_by_other_process)
            add_wait(holders, call, (struct wait){sleep, sleep.end_ns, tid, .address = address});
    }
}

/* Whether the thread's only calls, since the orphan's reply woke it, were for that orphan. */
static bool woke_only_for(const struct holders *holders, struct task task,
                          const struct orphan_call *orphan, int64_t now_ns)
{
    int64_t woke_ns = wakeup_end(holders->activity, (uint32_t)task.id, orphan->readable_ns,
                                 orphan->cpu, orphan->read_ns);
    if (!woke_ns || thread_slept(task.thread, (struct span){woke_ns, now_ns}))
        return false;
    struct walk walk = walk_over(task.calls, (struct span){orphan->readable_ns, now_ns});
    for (const struct socket_call *call; (call = walk_next(&walk)) != NULL;)
        if (call->serial != orphan->serial)
            return false;
    return true;
}

void upstream_adopt(const struct holders *holders, struct request_ref request, uint32_t tid,
                    struct span open, const struct orphan_call *orphan)
{
    struct task task = task_of(holders, tid);
    struct socket_call *read = task.thread ? timeline_last(task.calls) : NULL;
    if (!read || read->serial != orphan->serial || read->request.serial == request.serial ||
        orphan->sent_ns < open.start_ns ||
        !(woke_only_for(holders, task, orphan, open.end_ns) ||
          goroutines_handed_on(task.thread, (struct span){orphan->read_ns, open.end_ns})))
        return;
    struct upstream call = {request, orphan->sent_ns,  orphan->sender_tid, true,
                            true,    orphan->explainer};
    read->request =
        upstream_read(holders, &call, orphan->address, tid, orphan->readable_ns, orphan->read_ns);
}

void upstream_release(const struct holders *holders, struct request_ref request, uint32_t tid)
{
    struct waits **waits = holders->look_up(request).waits;
    size_t count = waits && *waits ? (*waits)->count : 0;
    for (size_t i = count - min_size(count, WAITS_RELEASED_MAX); i < count; i++) {
        struct task helper = task_of(holders, holder_after(&(*waits)->each[i]));
        struct socket_call *last = helper.thread ? timeline_last(helper.calls) : NULL;
        if (last && helper.id != tid && last->request.serial == request.serial)
            last->kind = CALL_REPLY;
    }
}

struct request_ref upstream_read(const struct holders *holders, struct upstream *call,
                                 const char *address, uint32_t tid, int64_t readable_ns,
                                 int64_t read_ns)
{
    struct span away = {call->since_ns, readable_ns ? min_i64(readable_ns, read_ns) : read_ns};
    if (!add_wait(holders, call,
                  (struct wait){away, read_ns, call->tid, tid, address, call->explainer}))
        return (struct request_ref){0};
    *call = (struct upstream){call->request, read_ns, tid, false, .is_unsure = call->is_unsure};
    return call->request;
}

void upstream_give_up(const struct holders *holders, struct upstream *call, const char *address,
                      int64_t now_ns)
{
    if (call->awaits_reply)
        add_wait(holders, call,
                 (struct wait){
                     {call->since_ns, now_ns}, now_ns, call->tid, 0, address, call->explainer});
    call->awaits_reply = false;
}
