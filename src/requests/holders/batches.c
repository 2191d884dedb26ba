#include "requests/holders/batches.h"

#include "requests/holders/goroutines.h"
#include "requests/holders/usual_times.h"

#define BATCH_MAX 4096
#define CALLER_BATCH_MAX 256
#define RECENT_CALLS 128
/* A rare operation has at most one such part of the recent requests. */
#define RARE_PART 8
/* Reads are of one round if the time between them is under this part of the stint. */
#define ROUND_GAP_PART 8

static struct operation_id id_of(const struct socket_call *call)
{
    return (struct operation_id){call->address, call->operation, true};
}

void batches_add_reply(const struct holders *holders, struct task task,
                       const struct socket_call *reply)
{
    struct span busy = {ready_time(reply), reply->span.start_ns};
    if (!holders->usual_times || !task.thread ||
        !usual_times_want(holders->usual_times, id_of(reply), busy.end_ns))
        return;
    /* An operation that lets its loop go idle does not block it. */
    struct wakeups wakeups = wakeups_back_over(task.thread, busy);
    const struct wakeup *woken;
    while ((woken = wakeups_previous(&wakeups)) != NULL &&
           (woken->is_other_call || woken->is_uninterruptible))
        ;
    busy.start_ns = woken ? woken->time_ns : busy.start_ns;
    usual_times_add(holders->usual_times, id_of(reply), busy.end_ns, span_length(busy));
}

static bool reads_request(const struct socket_call *call)
{
    return call && call->is_served && call->kind == CALL_READ;
}

static bool answers_request(const struct socket_call *call)
{
    return call && call->is_served && call->kind == CALL_REPLY;
}

static bool are_one_call(const struct socket_call *call, const struct socket_call *next)
{
    return call && next && call->span.start_ns == next->span.start_ns &&
           call->request.serial != next->request.serial;
}

/* The position of the first of the reads that came just before the stint, with no rest between. */
static uint64_t round_start(struct task task, const struct stint *stint, int64_t stint_ns)
{
    uint64_t at = stint->first;
    for (; stint->first - at < BATCH_MAX && reads_request(call_at(task, at - 1)); at--) {
        struct span gap = {call_at(task, at - 1)->span.start_ns, call_at(task, at)->span.start_ns};
        if (span_length(gap) &&
            (span_length(gap) * ROUND_GAP_PART > stint_ns || thread_slept(task.thread, gap)))
            break;
    }
    return at;
}

/* Whether the task answered it, or may yet, before it went on from its next replies to new work. */
static bool is_answered_next(struct task task, uint64_t from, uint64_t serial)
{
    bool has_replied = false;
    const struct socket_call *call;
    for (uint64_t at = from; at - from < BATCH_MAX && (call = call_at(task, at)) != NULL; at++) {
        if (call->request.serial == serial)
            return true;
        if (has_replied && call->kind == CALL_READ)
            return false;
        has_replied |= answers_request(call);
    }
    return true;
}

/* Of the requests at those positions, the one whose operation alone can take so long; or NULL. */
static const struct socket_call *find_suspect(const struct holders *holders, struct task task,
                                              uint64_t from, uint64_t to, int64_t ns)
{
    struct line_up line_up = {holders->usual_times, ns, .count = 0};
    const struct socket_call *suspect = NULL;
    for (uint64_t at = from; at <= to; at++)
        if (line_up_add(&line_up, id_of(call_at(task, at))))
            suspect = call_at(task, at);
    return suspect && suspect->operation && line_up_is_decided(&line_up) ? suspect : NULL;
}

static void infer(struct stint *stint, const struct socket_call *owner)
{
    stint->is_closed &= owner && owner->request.serial == stint->owner.serial;
    stint->owner = owner ? owner->request : (struct request_ref){0};
    stint->is_inferred = owner != NULL;
}

/* Whether the reply is on the same connection as the call before, and replies there keep order. */
static bool follows_on(const struct socket_call *before, const struct socket_call *reply)
{
    return answers_request(reply) && reply->ordered_port &&
           reply->ordered_port == before->ordered_port && reply->address == before->address;
}

static void review_after_reads(const struct holders *holders, struct task task, struct stint *stint,
                               int64_t ns)
{
    const struct socket_call *read = call_at(task, stint->first),
                             *next = call_at(task, stint->last);
    uint64_t first = round_start(task, stint, ns);
    const struct socket_call *suspect = find_suspect(holders, task, first, stint->first, ns);
    if (suspect && is_answered_next(task, stint->last, suspect->request.serial))
        infer(stint, suspect);
    else if (are_one_call(call_at(task, stint->first - 1), read))
        infer(stint, follows_on(read, next) && !are_one_call(next, call_at(task, stint->last + 1))
                         ? next
                         : NULL);
}

/* It had read the next request already, and works through that connection's in order. */
static void review_between_replies(const struct holders *holders, struct task task,
                                   struct stint *stint, int64_t ns)
{
    uint64_t last = stint->last;
    while (last - stint->last < BATCH_MAX &&
           are_one_call(call_at(task, last), call_at(task, last + 1)))
        last++;
    infer(stint, last == stint->last ? call_at(task, last)
                                     : find_suspect(holders, task, stint->last, last, ns));
}

void batches_review(const struct holders *holders, struct task task, struct stint *stint)
{
    const struct socket_call *call = call_at(task, stint->first),
                             *next = call_at(task, stint->last);
    if (!call || !next || stint->last != stint->first + 1 || !holders->usual_times ||
        runs_goroutines(task.thread))
        return;
    int64_t ns = next->span.start_ns - call->span.start_ns;
    if (reads_request(call))
        review_after_reads(holders, task, stint, ns);
    else if (answers_request(call) && follows_on(call, next) && !next->is_handed &&
             next->request.serial != call->request.serial)
        review_between_replies(holders, task, stint, ns);
}

bool batches_owner_stands_out(const struct holders *holders, struct task task,
                              const struct stint *stint)
{
    struct line_up line_up = {holders->usual_times, span_length(stint->span), .count = 0};
    const char *operation = NULL;
    const struct socket_call *call;
    for (uint64_t at = stint->first; holders->usual_times && stint->first - at < RECENT_CALLS &&
                                     (call = call_at(task, at)) != NULL;
         at--) {
        if (!reads_request(call))
            continue;
        line_up_add(&line_up, id_of(call));
        operation = call->request.serial == stint->owner.serial ? call->operation : operation;
    }
    return operation && line_up_is_decided(&line_up) && line_up.suspected.name == operation &&
           line_up.suspects * RARE_PART <= line_up.count;
}

static bool takes_up_request(const struct holders *holders, const struct socket_call *call)
{
    return call && call->kind == CALL_READ && holders->look_up(call->request).state != REQUEST_GONE;
}

void batches_review_call(const struct holders *holders, struct upstream *call, bool is_merged)
{
    struct task task = task_of(holders, call->tid);
    uint64_t end = task.thread ? task.calls->count : 0, last = end - 1;
    const struct socket_call *read = NULL;
    while (end && end - last < CALLER_BATCH_MAX && (read = call_at(task, last)) != NULL &&
           read->kind != CALL_READ)
        last--;
    if (!takes_up_request(holders, read) || runs_goroutines(task.thread))
        return;
    uint64_t first = last;
    for (const struct socket_call *before;
         last - first < CALLER_BATCH_MAX &&
         takes_up_request(holders, before = call_at(task, first - 1)) &&
         before->request.serial != call_at(task, first)->request.serial &&
         (are_one_call(before, read) ||
          (is_merged &&
           !thread_slept(task.thread, (struct span){before->span.start_ns, read->span.start_ns})));)
        first--;
    if (first == last)
        return;
    call->is_unsure = true;
    /* As a rule it takes them in order, and each makes one call or gets its reply. */
    uint64_t likeliest = first + (end - 1 - last);
    if (likeliest <= last &&
        holders->look_up(call_at(task, likeliest)->request).state == REQUEST_UNANSWERED &&
        !thread_slept(task.thread, (struct span){read->span.start_ns, call->since_ns}))
        call->request = call_at(task, likeliest)->request;
}
