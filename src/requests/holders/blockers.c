#include "requests/holders/blockers.h"

#include "activity/wakeups.h"
#include "requests/holders/background.h"
#include "requests/holders/batches.h"
#include "requests/holders/pile_ups.h"

/* A stint that fills one such part of a wait is a blocker, however usual it is. */
#define WAIT_PART 3
#define UNUSUAL_MIN_NS (50 * MICROSECOND)
#define BATCH_CALLS_MIN 8
/* A queue that outlasts its stall by this many times is overload. */
#define DRAIN_TIMES 4
/* With more waiting than this for each turn, the CPU went to other threads than the workers. */
#define TURNS_MAX 8

/* Cuts off the stint's start, up to where the task last waited for work. Returns whether it did. */
static bool cut_idleness(const struct search *search, struct task task, struct stint *stint)
{
    struct span span = {stint->span.start_ns, stint->span.end_ns == STILL_GOING
                                                  ? search->wait.end_ns
                                                  : stint->span.end_ns};
    int64_t busy_ns = 0;
    if (search->queue == QUEUE_POOL) {
        busy_ns = fed_at(search->request->holders, task, stint, search->wait);
    } else if (!stint->is_closed) {
        struct wakeups wakeups = wakeups_back_over(task.thread, span);
        /* A thread that keeps its requests to itself waits for more in a poll. */
        bool keeps_it = stint->owner.serial && !task_habits(task, span.end_ns).is_handed;
        for (const struct wakeup *woken;
             !busy_ns && (woken = wakeups_previous(&wakeups)) != NULL;) {
            if (keeps_it && woken->is_other_call && !woken->is_by_packet)
                continue;
            /* Another thread may hand it the request, and a listener may be ignored on purpose. */
            bool may_ignore = woken->is_by_sibling || search->queue == QUEUE_ACCEPT;
            bool left_it_unread = search->queue == QUEUE_SOCKET &&
                                  woken->time_ns >= search->wait.start_ns + UNHEEDED_NS;
            if (may_ignore ? !woken->is_uninterruptible
                           : !left_it_unread && may_be_idle(task, woken))
                busy_ns = woken->time_ns;
        }
        stint->owner = busy_ns ? (struct request_ref){0} : stint->owner;
    }
    stint->span.start_ns = max_i64(stint->span.start_ns, busy_ns);
    return busy_ns != 0;
}

static int64_t unusual_ns(const struct search *search)
{
    return search->usual_ns ? max_i64(UNUSUAL_MIN_NS, USUAL_TIMES * search->usual_ns) : INT64_MAX;
}

static bool is_unusual(const struct search *search, int64_t ns)
{
    return ns >= unusual_ns(search);
}

/* No shorter stint is long. */
static int64_t long_ns(const struct search *search)
{
    return max_i64(BLOCKED_MIN_NS, min_i64(search->stage_ns / WAIT_PART, unusual_ns(search)));
}

bool is_long_stint(const struct search *search, const struct stint *stint)
{
    int64_t shared_ns = span_length(span_shared(stint->span, search->wait));
    int64_t end_ns = stint->span.end_ns == STILL_GOING ? search->wait.end_ns : stint->span.end_ns;
    return shared_ns >= BLOCKED_MIN_NS && (shared_ns * WAIT_PART >= search->stage_ns ||
                                           is_unusual(search, end_ns - stint->span.start_ns));
}

static bool is_own(const struct search *search, const struct stint *stint)
{
    return stint->owner.serial == search->request->serial;
}

/* Whether a thread of its own process woke the task at that time. */
static bool was_handed_work(struct task task, int64_t time_ns)
{
    struct wakeups wakeups = wakeups_over(task.thread, instant(time_ns - 1));
    const struct wakeup *woken = wakeups_next(&wakeups);
    return woken && woken->is_by_sibling;
}

bool is_blocker(const struct search *search, struct task task, struct stint *stint)
{
    if (!is_long_stint(search, stint) ||
        !task_is_known_since(task, search->request, stint->span.start_ns))
        return false;
    if (search->queue != QUEUE_POOL)
        batches_review(search->request->holders, task, stint);
    const struct socket_call *end = call_at(task, stint->last);
    /* A worker that is woken, and then reads the request, has been preparing for that. */
    if (cut_idleness(search, task, stint) && search->queue != QUEUE_LOOP && end &&
        end->request.serial == search->request->serial &&
        was_handed_work(task, stint->span.start_ns))
        return false;
    /* A few microseconds that are nobody's are only the way from a wake-up or a reply to a read. */
    if (!stint->owner.serial && span_length(stint->span) < UNUSUAL_MIN_NS)
        return false;
    return (!is_own(search, stint) || (stint->is_inferred && search->queue == QUEUE_LOOP)) &&
           is_long_stint(search, stint);
}

/*
 * A loop that answers a later request and then reads on has had its chance to answer this one,
 * which was not ready. Returns when that last happened in the window; or 0.
 */
static int64_t overtaken_at(const struct search *search, struct task task, struct span window)
{
    const struct socket_call *call, *read = NULL;
    for (uint64_t at = timeline_seek(task.calls, window.end_ns);
         (call = call_at(task, --at)) != NULL && call->span.start_ns >= window.start_ns;) {
        if (call->kind == CALL_READ)
            read = call;
        else if (read && call->kind == CALL_REPLY && call->request.serial > search->request->serial)
            return read->span.start_ns;
    }
    return 0;
}

/*
 * A loop that sleeps until new data comes, and reads that first, was not watching this socket.
 * Returns when that last happened in the window; or 0.
 */
static int64_t ignored_until(struct task task, struct span window)
{
    struct wakeups wakeups = wakeups_back_over(task.thread, window);
    for (const struct wakeup *woken; (woken = wakeups_previous(&wakeups)) != NULL;) {
        struct stint stint;
        if (!woken->is_by_packet || woken->is_uninterruptible ||
            woken->time_ns < window.start_ns + UNHEEDED_NS ||
            !stint_at(task, false, woken->time_ns, &stint) || stint.is_closed)
            continue;
        const struct socket_call *next = call_at(task, stint.last);
        if (next && next->kind == CALL_READ && next->is_served &&
            ready_time(next) > woken->time_ns - UNHEEDED_NS)
            return woken->time_ns;
    }
    return 0;
}

struct evidence *backlog_of(const struct charges *charges)
{
    struct evidence *most = NULL;
    for (size_t i = 0; i < charges->message->evidence_count; i++) {
        struct evidence *piece = &charges->message->evidence[i];
        if (piece->stage == charges->stage && piece->cause == CAUSE_APP_BACKLOG &&
            (!most || piece->ns > most->ns))
            most = piece;
    }
    return most;
}

/* Workers that outnumber the CPUs take turns. The root is the work that they share them for. */
static void count_turns_as_work(struct inheritance *inheritance)
{
    struct evidence *work = NULL;
    for (size_t i = 0; i < inheritance->count; i++) {
        struct evidence *piece = &inheritance->pieces[i].evidence;
        if (piece->cause == CAUSE_APP_WORK && (!work || piece->ns > work->ns))
            work = piece;
    }
    for (size_t i = 0; work && i < inheritance->count; i++) {
        struct evidence *piece = &inheritance->pieces[i].evidence;
        if (piece->cause == CAUSE_PREEMPTED && piece->culprit.pid == work->culprit.pid &&
            piece->ns <= work->ns * TURNS_MAX) {
            work->ns += piece->ns;
            piece->ns = 0;
        }
    }
}

void charge_pool_wait(struct search *search, struct task task, uint32_t workers,
                      int64_t ordinary_ns)
{
    struct charges *charges = search->inheritance.charges;
    const struct other_messages *others = &charges->others;
    count_turns_as_work(&search->inheritance);
    inheritance_charge(&search->inheritance, search->wait, workers);
    if (search->queue == QUEUE_ACCEPT)
        return;
    charge_estimate(charges, CAUSE_APP_BACKLOG, search->wait, ordinary_ns,
                    others->name_ahead(others->context, (uint32_t)task.id, search->wait.end_ns));
    struct evidence *backlog = backlog_of(charges);
    if (backlog)
        backlog->workers = workers;
}

/* The ordinary messages that piled up in a stall would not have been ahead without it. */
static void blame_pile_up(struct search *search, struct task task)
{
    struct evidence *backlog = backlog_of(search->inheritance.charges);
    if (!backlog || backlog->ns * 10 < search->stage_ns)
        return;
    struct span stall = longest_in_queue(search->request->holders->pile_ups, task, search->wait);
    struct stint stint;
    if (!is_unusual(search, span_length(stall)) || !stint_at(task, false, stall.start_ns, &stint))
        return;
    struct span wait = search->wait;
    search->wait = stall;
    bool is_stall = is_blocker(search, task, &stint);
    search->wait = wait;
    stall = span_shared(stall, stint.span);
    int64_t ns = min_i64(min_i64(backlog->ns, span_length(wait)),
                         span_length(stall) - span_length(span_shared(stall, wait)));
    if (!is_stall || ns <= 0 || wait.start_ns - stall.end_ns > DRAIN_TIMES * span_length(stall))
        return;
    background_review(&search->inheritance, task, &stint);
    inheritance_add(&search->inheritance, task, &stint, stall,
                    (double)ns / (double)span_length(stall));
    struct message *message = search->inheritance.charges->message;
    if ((backlog->ns -= ns) < CHARGE_MIN_NS)
        *backlog = message->evidence[--message->evidence_count];
}

/* From `queued_ns` on, the time is that of ordinary messages ahead. */
static void charge_between(struct charges *charges, struct task task, enum charge_mode mode,
                           struct span span, int64_t queued_ns)
{
    queued_ns = clamp_i64(queued_ns, span.start_ns, span.end_ns);
    charge_thread(charges, (uint32_t)task.id, mode, (struct span){span.start_ns, queued_ns});
    charge_thread(charges, (uint32_t)task.id, CHARGE_BACKLOG,
                  (struct span){queued_ns, span.end_ns});
}

void charge_behind_task(struct search *search, struct task task, enum charge_mode mode)
{
    struct charges *charges = search->inheritance.charges;
    struct span left = search->wait;
    int64_t overtaken_ns = 0, queued_ns = STILL_GOING;
    if (search->queue == QUEUE_LOOP) {
        /* While the loop was idle, the request waited for something else. */
        search->wait.start_ns = max_i64(left.start_ns, idle_until(task, left));
        overtaken_ns = overtaken_at(search, task, search->wait);
        int64_t ready_ns = max_i64(search->wait.start_ns, overtaken_ns);
        if (timeline_seek(task.calls, left.end_ns) - timeline_seek(task.calls, ready_ns) >=
                BATCH_CALLS_MIN &&
            task_is_known_since(task, search->request, ready_ns))
            queued_ns = ready_ns;
    } else if (search->queue == QUEUE_SOCKET) {
        search->wait.start_ns = max_i64(left.start_ns, ignored_until(task, left));
        charge_thread(charges, (uint32_t)task.id, CHARGE_PROCESS_STOPS,
                      (struct span){left.start_ns, search->wait.start_ns});
        left = search->wait;
    }
    struct stint stint;
    for (bool more = stint_at(task, false, search->wait.start_ns, &stint);
         more && stint.span.start_ns < left.end_ns;
         more = stint_next_long(task, long_ns(search), &stint)) {
        if (!is_blocker(search, task, &stint))
            continue;
        struct span part = span_shared(stint.span, search->wait);
        /* A loop may need one more round to come to it. */
        if (part.end_ns < overtaken_ns && (left.end_ns - part.end_ns) * 8 > span_length(part))
            continue;
        charge_between(charges, task, mode, (struct span){left.start_ns, part.start_ns}, queued_ns);
        background_review(&search->inheritance, task, &stint);
        if (is_own(search, &stint))
            charge_thread(charges, (uint32_t)task.id, CHARGE_ALL, part);
        else
            inheritance_add(&search->inheritance, task, &stint, part, 1);
        left.start_ns = part.end_ns;
    }
    charge_between(charges, task, mode, left, queued_ns);
    blame_pile_up(search, task);
    inheritance_charge(&search->inheritance, search->wait, 0);
}
