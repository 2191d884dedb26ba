#include "sources/trace/upstream.h"

#include <stdlib.h>

#define HAND_OVERS_MAX 3
#define STRETCHES_SEARCHED_MAX 16

static bool is_unanswered(struct turn_ref request)
{
    const struct turn *turn = turn_of(request);
    return turn && !turn->has_out;
}

/* The latest time within the window that a thread of its own process woke this one. */
static const struct stretch *last_hand_over(const struct thread_record *thread, struct span window)
{
    const struct timeline *stretches = &thread->stretches;
    uint64_t at = timeline_seek(stretches, window.end_ns);
    for (size_t left = STRETCHES_SEARCHED_MAX; left > 0 && at > stretches->first; left--, at--) {
        const struct stretch *stretch = timeline_at(stretches, at - 1);
        if (stretch->span.start_ns < window.start_ns)
            break;
        if (is_hand_over(thread, stretch))
            return stretch;
    }
    return NULL;
}

/* The request that the thread last read, or failing that, the one held by the thread that woke it.
 */
static struct turn_ref held_by(const struct ledger *ledger, uint32_t tid, int64_t time_ns)
{
    const struct thread_record *thread = ledger_thread(ledger, tid);
    for (size_t hops = 0; thread && hops <= HAND_OVERS_MAX; hops++) {
        const struct socket_call *call = timeline_before(&thread->calls, time_ns);
        if (call && is_unanswered(call->request))
            return call->request;
        const struct stretch *woken =
            last_hand_over(thread, (struct span){call ? call->span.start_ns : 0, time_ns});
        if (!woken)
            break;
        thread = ledger_thread(ledger, woken->waker_tid);
        time_ns = woken->span.start_ns;
    }
    return (struct turn_ref){0};
}

static void add_wait(struct turn *request, struct wait wait)
{
    struct waits *waits = request->waits;
    uint32_t count = waits ? waits->count : 0;
    if (count == WAITS_MAX || span_length(wait.span) == 0)
        return;
    if (!waits || count == waits->capacity) {
        uint32_t capacity = count ? 2 * count : 2;
        waits = realloc(waits, sizeof(*waits) + capacity * sizeof(wait));
        if (!waits)
            return;
        waits->capacity = capacity;
        request->waits = waits;
    }
    waits->count = count + 1;
    for (; count > 0 && waits->each[count - 1].span.end_ns > wait.span.end_ns; count--)
        waits->each[count] = waits->each[count - 1];
    waits->each[count] = wait;
}

bool upstream_is_awaited(const struct upstream *call)
{
    return call->awaits_reply && is_unanswered(call->request);
}

struct turn_ref upstream_send(struct upstream *call, const struct ledger *ledger, uint32_t tid,
                              int64_t now_ns)
{
    if (!upstream_is_awaited(call))
        *call = (struct upstream){held_by(ledger, tid, now_ns), now_ns, tid, true};
    return call->request;
}

struct turn_ref upstream_read(struct upstream *call, const char *address, uint32_t tid,
                              int64_t readable_ns, int64_t read_ns)
{
    struct turn *request = turn_of(call->request);
    if (!request)
        return (struct turn_ref){0};
    struct span away = {call->since_ns, readable_ns ? min_i64(readable_ns, read_ns) : read_ns};
    add_wait(request, (struct wait){away, read_ns, call->tid, tid, address});
    *call = (struct upstream){call->request, read_ns, tid, false};
    return call->request;
}

void upstream_give_up(struct upstream *call, const char *address, int64_t now_ns)
{
    struct turn *request = call->awaits_reply ? turn_of(call->request) : NULL;
    if (request)
        add_wait(request, (struct wait){{call->since_ns, now_ns}, now_ns, call->tid, 0, address});
    call->awaits_reply = false;
}
