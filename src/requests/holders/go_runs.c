#include "requests/holders/go_runs.h"

#include "requests/holders/blockers.h"
#include "requests/holders/go_sweeps.h"

/* A goroutine that keeps a thread for less is one of the ordinary messages ahead. */
#define BLOCKER_MIN_NS (200 * MICROSECOND)
#define THREADS_TRIED_MAX 3

int64_t last_woken(const struct thread_record *thread, struct span span)
{
    if (!thread)
        return span.start_ns;
    struct wakeups wakeups = wakeups_back_over(thread, span);
    const struct wakeup *woken = wakeups_previous(&wakeups);
    return woken ? clamp_i64(woken->time_ns, span.start_ns, span.end_ns) : span.start_ns;
}

/*
 * A thread that leaves its CPU with a goroutine still has it when it comes back, and any other
 * sleep is idleness. Beyond that a sample speaks for the time around it, and a call only for
 * itself.
 */
struct division divide(const struct thread_record *thread, const struct tenant *first,
                       const struct tenant *second, bool may_be_one)
{
    int64_t end_ns = second->span.start_ns;
    int64_t back_ns = min_i64(thread_runs_again(thread, first->span.start_ns), end_ns);
    struct span rest = {back_ns, end_ns};
    if (span_length(rest) && thread_slept(thread, rest)) {
        struct wakeups wakeups = wakeups_over(thread, rest);
        const struct wakeup *woken = wakeups_next(&wakeups);
        int64_t woken_ns = last_woken(thread, rest);
        return (struct division){
            first->is_sample && woken ? clamp_i64(woken->slept_ns, back_ns, end_ns) : back_ns,
            second->is_sample && woken_ns > back_ns
                ? min_i64(thread_runs_again(thread, woken_ns), end_ns)
                : end_ns};
    }
    if (may_be_one && first->id == second->id && first->collector == second->collector)
        return (struct division){end_ns, end_ns};
    if (first->is_sample && second->is_sample)
        back_ns = end_ns = back_ns + span_length(rest) / 2;
    return (struct division){first->is_sample ? end_ns : back_ns,
                             second->is_sample ? back_ns : end_ns};
}

struct runs runs_over(struct activity *activity, struct thread_record *thread, struct span window)
{
    find_sweeps(activity, thread, window);
    const struct timeline *log = thread_log(thread, LOG_GOROUTINES);
    uint64_t position = timeline_seek(log, window.start_ns);
    return (struct runs){thread, log, window, .position = position - (position > log->first)};
}

const struct run *runs_next(struct runs *runs)
{
    const struct timeline *log = runs->log;
    while (runs->position < log->count) {
        const struct tenant *tenant = timeline_at(log, runs->position);
        struct run run = {
            {tenant->span.start_ns, tenant->span.start_ns}, *tenant, tenant->is_sample};
        if (runs->position > log->first)
            run.span.start_ns =
                divide(runs->thread, timeline_at(log, runs->position - 1), tenant, true)
                    .second_from_ns;
        if (run.span.start_ns >= runs->window.end_ns)
            break;
        while (++runs->position < log->count) {
            const struct tenant *next = timeline_at(log, runs->position);
            run.span.end_ns = divide(runs->thread, tenant, next, true).first_until_ns;
            if (run.span.end_ns < next->span.start_ns || next->id != tenant->id ||
                next->collector != tenant->collector ||
                next->request.serial != tenant->request.serial ||
                tenant->has_replied > next->has_replied ||
                (tenant->has_replied && !run.tenant.has_replied) ||
                run.span.end_ns >= runs->window.end_ns)
                break;
            tenant = next;
            run.is_sampled |= tenant->is_sample;
        }
        bool counts = tenant->collector || (tenant->id && span_length(run.span) >= BLOCKER_MIN_NS);
        run.span = span_shared(run.span, runs->window);
        runs->current = run;
        if (counts && span_length(run.span))
            return &runs->current;
    }
    return NULL;
}

static int64_t time_busy(struct activity *activity, struct thread_record *thread,
                         struct span window)
{
    int64_t ns = 0;
    struct runs runs = thread ? runs_over(activity, thread, window) : (struct runs){0};
    for (const struct run *run; thread && (run = runs_next(&runs)) != NULL;)
        ns += run->tenant.collector || run->is_sampled ? span_length(run->span) : 0;
    return ns;
}

struct busy_thread {
    uint32_t tid;
    int64_t ns;
};

static struct busy_thread busiest_thread(const struct holders *holders, uint32_t pid,
                                         struct span window)
{
    const struct go_program *program = find_program(holders->goroutines, pid);
    struct busy_thread busiest = {0};
    for (size_t i = 0; program && i < min_size(program->thread_count, GO_THREADS_MAX); i++) {
        uint32_t tid = program->tids[i];
        int64_t ns = time_busy(holders->activity, activity_thread(holders->activity, tid), window);
        if (ns > busiest.ns)
            busiest = (struct busy_thread){tid, ns};
    }
    return busiest;
}

static int64_t time_charged(const struct charges *charges)
{
    int64_t ns = 0;
    for (size_t i = 0; i < charges->message->evidence_count; i++)
        ns += charges->message->evidence[i].ns;
    return ns;
}

void charge_remainder(struct charges *charges, uint32_t tid, enum charge_mode mode,
                      struct span span, struct evidence piece)
{
    int64_t before_ns = time_charged(charges);
    charge_thread(charges, tid, mode, span);
    piece.ns = span_length(span) - max_i64(time_charged(charges) - before_ns, 0);
    piece.stage = charges->stage;
    piece.cpu = -1;
    piece.start_ns = span.start_ns;
    piece.end_ns = span.end_ns;
    if (piece.ns >= CHARGE_MIN_NS)
        message_add_evidence(charges->message, &piece);
}

void charge_collector(struct charges *charges, uint32_t tid, enum collector_work work,
                      struct span span)
{
    static const uint8_t reasons[] = {
        [COLLECTOR_ASSISTED] = REASON_ASSIST, [COLLECTOR_STOPS] = REASON_STOP};
    const struct thread_record *thread = activity_thread(charges->activity, tid);
    /* A short job that mostly waited for a CPU is no cause. Marking would have gone on anyway. */
    bool was_starved =
        work != COLLECTOR_MARKS && thread && time_running(thread, span).ns * 4 < span_length(span);
    charge_remainder(charges, tid, was_starved ? CHARGE_CPU_WAITS : CHARGE_PROCESS_STOPS, span,
                     (struct evidence){CAUSE_GC_PAUSE,
                                       work < ARRAY_SIZE(reasons) ? reasons[work] : REASON_NONE,
                                       .culprit.name = CULPRIT_GO});
}

int64_t charge_awake(struct charges *charges, struct task task, struct span span,
                     enum charge_mode if_busy)
{
    if (!task.thread || span_length(span) == 0)
        return span_length(span);
    int64_t before_ns = time_charged(charges);
    struct span awake = {last_woken(task.thread, span), span.end_ns};
    bool serves_others = timeline_first_in(task.calls, awake) && !thread_slept(task.thread, awake);
    charge_thread(charges, (uint32_t)task.id, CHARGE_PROCESS_STOPS,
                  (struct span){span.start_ns, awake.start_ns});
    charge_thread(charges, (uint32_t)task.id, serves_others ? if_busy : CHARGE_CPU_WAITS, awake);
    return span_length(span) - (time_charged(charges) - before_ns);
}

/* A wait that one thread ended. */
struct thread_wait {
    struct task task;
    uint64_t serial; /* of the request that waited */
    int64_t unheld_ns;
    struct inheritance inheritance;
};

static void add_run(struct thread_wait *wait, struct task task, const struct run *run)
{
    struct charges *charges = wait->inheritance.charges;
    struct request_ref owner = run_owner(run);
    if (run->tenant.collector)
        charge_collector(charges, (uint32_t)task.id, run->tenant.collector, run->span);
    else if (owner.serial && owner.serial == wait->serial)
        charge_thread(charges, (uint32_t)task.id, CHARGE_ALL, run->span);
    else
        inheritance_add(&wait->inheritance, task, &(struct stint){run->span, .owner = owner},
                        run->span, 1);
}

/* A quota stops the whole program, but shows only in the threads that were awake. 0 for none. */
static uint32_t longest_throttled(const struct thread_wait *wait, struct span span)
{
    const struct go_program *program =
        find_program(wait->inheritance.holders->goroutines, thread_culprit(wait->task.thread).pid);
    struct busy_thread longest = {0};
    struct message trial;
    struct charges charges = {wait->inheritance.charges->activity, .message = &trial};
    for (size_t i = 0; program && i < min_size(program->thread_count, GO_THREADS_MAX); i++) {
        message_set_span(&trial, NULL, 0, 0, span.start_ns, span_length(span));
        charge_thread(&charges, program->tids[i], CHARGE_PROCESS_STOPS, span);
        if (time_charged(&charges) > longest.ns)
            longest = (struct busy_thread){program->tids[i], time_charged(&charges)};
    }
    return longest.tid;
}

static void add_runs(struct thread_wait *wait, struct task task, struct span span, size_t depth);

/* A thread that slept on while there was work had no p, so other threads had them all. */
/* NOLINTNEXTLINE(misc-no-recursion): at most THREADS_TRIED_MAX deep. */
static void add_between_runs(struct thread_wait *wait, struct span span, size_t depth)
{
    const struct holders *holders = wait->inheritance.holders;
    struct span asleep = {span.start_ns, depth ? span.end_ns : last_woken(wait->task.thread, span)};
    struct busy_thread busy = {0};
    if (span_length(asleep) >= BLOCKER_MIN_NS && depth < THREADS_TRIED_MAX)
        busy = busiest_thread(holders, thread_culprit(wait->task.thread).pid, asleep);
    if (busy.ns * 4 > span_length(asleep)) {
        add_runs(wait, task_of(holders, busy.tid), asleep, depth + 1);
        span.start_ns = asleep.end_ns;
    } else if (span_length(asleep) >= BLOCKER_MIN_NS) {
        charge_thread(wait->inheritance.charges, longest_throttled(wait, asleep),
                      CHARGE_PROCESS_STOPS, asleep);
        span.start_ns = asleep.end_ns;
    }
    wait->unheld_ns += charge_awake(wait->inheritance.charges, wait->task, span, CHARGE_BACKLOG);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void add_runs(struct thread_wait *wait, struct task task, struct span span, size_t depth)
{
    struct runs runs = runs_over(wait->inheritance.holders->activity, task.thread, span);
    for (const struct run *run; (run = runs_next(&runs)) != NULL;) {
        if (depth > 0 && !run->tenant.collector && !run->is_sampled)
            continue;
        add_between_runs(wait, (struct span){span.start_ns, run->span.start_ns}, depth);
        add_run(wait, task, run);
        span.start_ns = run->span.end_ns;
    }
    add_between_runs(wait, span, depth);
}

/* The ordinary messages that piled up behind a blocker would not have been ahead without it. */
static void blame_pile_up(const struct charges *charges)
{
    struct message *message = charges->message;
    struct evidence *backlog = backlog_of(charges), *blocker = NULL;
    for (struct evidence *each = message->evidence;
         backlog && each < message->evidence + message->evidence_count; each++)
        if (each->stage == charges->stage && each->ns >= (blocker ? blocker : backlog)->ns &&
            (each->cause == CAUSE_GC_PAUSE || (each->flags & EVIDENCE_INHERITED)))
            blocker = each;
    if (!blocker)
        return;
    blocker->ns += backlog->ns;
    blocker->start_ns = min_i64(blocker->start_ns, backlog->start_ns);
    blocker->end_ns = max_i64(blocker->end_ns, backlog->end_ns);
    *backlog = message->evidence[--message->evidence_count];
}

int64_t charge_thread_wait(struct charges *charges, const struct holders *holders, uint64_t serial,
                           uint32_t tid, struct span span)
{
    struct task task = task_of(holders, tid);
    if (!task.thread || span_length(span) < BLOCKED_MIN_NS || !looks_for_roots(charges, holders))
        return charge_awake(charges, task, span, CHARGE_BACKLOG);
    struct thread_wait wait = {task, serial, .inheritance = {charges, .holders = holders}};
    add_runs(&wait, task, span, 0);
    inheritance_charge(&wait.inheritance, span, 0);
    blame_pile_up(charges);
    return wait.unheld_ns;
}
