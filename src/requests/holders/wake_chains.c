/* Hand-overs between threads: one that wakes another of its process may pass its request on. */
#include "activity/wakeups.h"
#include "requests/holders/tasks.h"

/* A search while tracing runs at every call to a service, so it is kept shortest. */
#define LIVE_HOPS_MAX 3
#define LIVE_STATES_MAX 16
/* A search for a finished request's chain tries so many wake-ups in all, and of each thread. */
#define WAKES_TRIED_MAX 48
#define WAKES_TRIED_EACH_MAX 8
#define IDLE_MIN_NS (200 * MICROSECOND)
#define RIVAL_NS (100 * MICROSECOND)

/* Whether another thread had woken it just before, so that one of the two only gave it a lock. */
static bool had_rival(struct task task, const struct wakeup *woken)
{
    struct wakeups wakeups =
        wakeups_back_over(task.thread, (struct span){woken->time_ns - RIVAL_NS, woken->time_ns});
    const struct wakeup *before = wakeups_previous_by_sibling(&wakeups, LIVE_STATES_MAX);
    return before && before->waker_tid != woken->waker_tid;
}

/* The request of the thread's last call, or failing that, that of the thread that woke it. */
static struct found_request find_request(const struct holders *holders, struct task task,
                                         int64_t time_ns)
{
    bool is_unsure = false;
    for (size_t hops = 0; task.thread && hops <= LIVE_HOPS_MAX; hops++) {
        const struct socket_call *call = timeline_before(task.calls, time_ns);
        struct span since = {call ? call->span.start_ns : 0, time_ns};
        enum request_state state = call ? holders->look_up(call->request).state : REQUEST_GONE;
        /* A loop that wakes runs any request, and an idle worker may only pass on a lock. */
        if (state == REQUEST_UNANSWERED)
            return (struct found_request){call->request, is_unsure || hops > 1 ||
                                                             thread_slept(task.thread, since)};
        /* A reply that has begun, such as a header, may need a call for its rest. */
        if (state == REQUEST_ANSWERING && hops == 0 && !thread_slept(task.thread, since))
            return (struct found_request){call->request, true};
        struct wakeups wakeups = wakeups_back_over(task.thread, since);
        const struct wakeup *woken = wakeups_previous_by_sibling(&wakeups, LIVE_STATES_MAX);
        if (!woken)
            break;
        is_unsure |= thread_slept(task.thread, (struct span){woken->time_ns, time_ns}) ||
                     had_rival(task, woken);
        task = task_of(holders, woken->waker_tid);
        time_ns = woken->time_ns;
    }
    return (struct found_request){.is_unsure = is_unsure};
}

struct chain_search {
    const struct held_request *request;
    struct task first;
    struct chain *chain;
    size_t wakes_tried;
    bool comes_back; /* to the first task */
};

/* Whether the sleep, most of the window, was for a thread that the sleeper had set to work. */
static bool waited_for_helper(struct task sleeper, const struct wakeup *woken, struct task waker,
                              struct span window)
{
    if (2 * (woken->time_ns - woken->slept_ns) < span_length(window))
        return false;
    struct wakeups wakeups =
        wakeups_over(waker.thread, (struct span){window.start_ns, woken->slept_ns});
    for (const struct wakeup *sent; (sent = wakeups_next(&wakeups)) != NULL;)
        if (sent->time_ns < woken->slept_ns && sent->waker_tid == sleeper.id)
            return true;
    return false;
}

static bool add_hop(struct chain *chain, struct task task, struct span span)
{
    chain->hops[chain->count++] = (struct holding){HELD_BY_TASK, task.id, .span = span};
    return true;
}

/* `task` had the request at the window's end: did it come from the first, by wake-ups alone? */
/* NOLINTNEXTLINE(misc-no-recursion): at most HOPS_MAX deep. */
static bool follow_back(struct chain_search *search, struct task task, struct span window,
                        size_t depth)
{
    const struct held_request *request = search->request;
    struct wakeups wakeups = wakeups_back_over(task.thread, window);
    bool is_first = task.id == search->first.id, had_other_work = false;
    const struct wakeup *woken;
    for (size_t tried = 0; tried < WAKES_TRIED_EACH_MAX &&
                           (woken = wakeups_previous_by_sibling(&wakeups, SIZE_MAX)) != NULL;) {
        struct span held = {woken->time_ns, window.end_ns};
        /* The helpers that wake a collector share its collection, not the request. */
        if (is_collecting(request->holders->activity, task.thread, held.start_ns))
            continue;
        if (!task_is_undivided(task, request, held) || depth == HOPS_MAX ||
            search->wakes_tried++ >= WAKES_TRIED_MAX)
            return false;
        tried++;
        struct task waker = task_of(request->holders, woken->waker_tid);
        if (!waker.thread)
            continue;
        const struct socket_call *other = task_other_held(waker, request, held.start_ns);
        bool by_others_reader = other && other->serial == other->request.serial;
        /* A worker that was later given another request must have had this one from its reader. */
        if (!other && (!had_other_work || waker.id == search->first.id) &&
            follow_back(search, waker, (struct span){window.start_ns, held.start_ns}, depth + 1))
            return add_hop(search->chain, task, held);
        /* A worker that waited for the loop to wake it had handed back what it had before. */
        if (search->comes_back && waker.id == search->first.id &&
            woken->time_ns - woken->slept_ns >= IDLE_MIN_NS)
            return false;
        had_other_work |= by_others_reader && !is_first;
        if (is_first && !by_others_reader && waited_for_helper(task, woken, waker, window))
            return false;
    }
    return is_first && task_is_undivided(task, request, window) &&
           add_hop(search->chain, task, window);
}

static bool find_chain(const struct held_request *request, struct task first, struct task last,
                       struct span window, struct chain *chain)
{
    chain->count = 0;
    return first.thread && last.thread &&
           follow_back(&(struct chain_search){request, first, chain, 0, first.id == last.id}, last,
                       window, 1);
}

const struct hand_over_provider wake_chains = {find_request, find_chain};
