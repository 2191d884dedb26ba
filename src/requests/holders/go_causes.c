#include "requests/holders/go_causes.h"

#include <stdio.h>

#include "requests/holders/go_review.h"
#include "requests/holders/go_runs.h"
#include "requests/holders/goroutines.h"
#include "requests/holders/inheritance.h"
#include "requests/holders/references.h"

/* Go's idle threads wait for its timers in whole milliseconds. */
#define TIMER_SLACK_NS MILLISECOND
/* A release may be seen so long after the waiter was seen to be free. */
#define RELEASE_SEEN_NS (200 * MICROSECOND)
#define NAMED_MIN_NS (20 * MICROSECOND)

/* The account of one goroutine's time in a window. */
struct go_account {
    struct charges *charges;
    const struct holders *holders;
    const struct goroutine *goroutine;
    uint64_t serial;           /* of its request */
    const struct waits *waits; /* may be NULL */
    struct span window;
    int64_t unheld_ns;
    /* Not yet charged, since a longer time on one thread has more stacks to go by. */
    struct span running;
    uint32_t running_tid;
};

static void charge_goroutine(struct go_account *account, uint32_t sender_tid);

static void flush_running(struct go_account *account)
{
    charge_thread(account->charges, account->running_tid, CHARGE_ALL, account->running);
    account->running = (struct span){0};
}

static void add_running(struct go_account *account, uint32_t tid, const struct tenant *tenant,
                        struct span span)
{
    span = span_shared(span, account->window);
    if (span_length(span) == 0)
        return;
    if (tenant->collector) {
        charge_collector(account->charges, tid, tenant->collector, span);
        return;
    }
    if (tid != account->running_tid || span.start_ns != account->running.end_ns) {
        flush_running(account);
        account->running_tid = tid;
        account->running.start_ns = span.start_ns;
    }
    account->running.end_ns = span.end_ns;
}

/* The first match among the frames of the runtime and its library. */
static struct evidence why_parked(const char *library)
{
    static const struct {
        const char *frame;
        enum cause cause;
        enum reason reason;
    } waits[] = {
        {"runtime.gcAssistAlloc", CAUSE_GC_PAUSE, REASON_ASSIST},
        {"runtime.gcStart", CAUSE_GC_PAUSE, REASON_STOP},
        {"runtime.gcWaitOnMark", CAUSE_GC_PAUSE, REASON_NONE},
        {"runtime.stopTheWorld", CAUSE_GC_PAUSE, REASON_STOP},
        {"Mutex).", CAUSE_APP_SLEEP, REASON_LOCK},
        {"time.Sleep", CAUSE_APP_SLEEP, REASON_SLEEP_TIMER},
        {"Transport).RoundTrip", CAUSE_UPSTREAM, REASON_NONE},
        {"runtime.chan", CAUSE_APP_SLEEP, REASON_CHANNEL},
        {"runtime.selectgo", CAUSE_APP_SLEEP, REASON_CHANNEL},
        {"sync.(*Cond).Wait", CAUSE_APP_SLEEP, REASON_CHANNEL},
        {"sync.(*WaitGroup).Wait", CAUSE_APP_SLEEP, REASON_CHANNEL},
    };
    for (size_t i = 0; i < ARRAY_SIZE(waits); i++)
        if (strstr(library, waits[i].frame))
            return (struct evidence){(uint8_t)waits[i].cause, .reason = (uint8_t)waits[i].reason};
    return (struct evidence){.cause = CAUSE_APP_SLEEP};
}

/* A goroutine cannot have had the lock while it waited for it too, or before its request came. */
static int64_t could_hold_since(const struct goroutine *goroutine, uint64_t object,
                                struct span span)
{
    if (!goroutine)
        return span.start_ns;
    const struct timeline *sightings = &goroutine->sightings;
    int64_t later_ns = span.end_ns;
    for (uint64_t at = timeline_seek(sightings, span.end_ns);
         at > sightings->first && later_ns > span.start_ns; at--) {
        const struct sighting *sighting = timeline_at(sightings, at - 1);
        if (sighting->kind == SEEN_PARKED && sighting->object == object)
            return later_ns;
        later_ns = sighting->span.start_ns;
        if (sighting->served)
            return max_i64(later_ns, span.start_ns);
    }
    return max_i64(goroutine->born_ns, span.start_ns);
}

/* The release that ended most of a wait, and since when its goroutine had the lock; or NULL. */
static const struct release *chief_release(const struct go_account *account, uint64_t object,
                                           struct span wait, struct span *held)
{
    const struct goroutines *goroutines = account->holders->goroutines;
    const struct go_program *program = find_program(goroutines, account->goroutine->pid);
    if (!program)
        return NULL;
    struct walk walk =
        walk_over(&program->releases, (struct span){wait.start_ns, wait.end_ns + RELEASE_SEEN_NS});
    int64_t since_ns = wait.start_ns;
    for (const struct release *release; (release = walk_next(&walk)) != NULL;) {
        if (release->object != object)
            continue;
        *held = (struct span){since_ns, release->span.start_ns};
        held->start_ns =
            could_hold_since(find_goroutine(goroutines, program->pid, release->id), object, *held);
        if (span_length(*held) * 2 > span_length(wait))
            return release;
        since_ns = held->end_ns;
    }
    return NULL;
}

/* The last socket call before the release, if its goroutine read a call's reply in it; or NULL. */
static const struct socket_call *reply_before(const struct holders *holders,
                                              const struct release *release)
{
    struct task task = task_of(holders, release->tid);
    const struct socket_call *call =
        task.calls ? timeline_before(task.calls, release->span.end_ns + 1) : NULL;
    const struct tenant *reader = call ? tenant_at_call(task.thread, call->span.start_ns) : NULL;
    return reader && reader->id == release->id && call->made_as == CALL_READ && !call->is_served
               ? call
               : NULL;
}

/* Whether the call that it answers was under way for most of the span. Any thread may have sent it.
 */
static bool was_awaited(const struct holders *holders, const struct go_program *program,
                        const struct socket_call *reply, struct span span)
{
    int64_t sent_ns = 0;
    for (size_t i = 0; i < min_size(program->thread_count, GO_THREADS_MAX); i++) {
        struct task task = task_of(holders, program->tids[i]);
        if (!task.calls)
            continue;
        struct walk walk =
            walk_over(task.calls, (struct span){span.start_ns - span_length(span), span.end_ns});
        for (const struct socket_call *call; (call = walk_next(&walk)) != NULL;)
            if (call->made_as == CALL_SEND && call->serial == reply->serial)
                sent_ns = max_i64(sent_ns, call->span.start_ns);
    }
    return sent_ns &&
           span_length(span_shared(span, (struct span){sent_ns, ready_time(reply)})) * 2 >
               span_length(span);
}

/*
 * A goroutine that only reads replies, as http.Client's does, wakes the caller, which can release
 * a lock before it is seen. So the caller is the holder: the request's own goroutine, or else NULL.
 */
static const struct goroutine *releaser_of(const struct holders *holders, uint32_t pid,
                                           const struct release *release)
{
    const struct goroutine *seen = find_goroutine(holders->goroutines, pid, release->id);
    if (!reply_before(holders, release) || (seen && seen->has_sent))
        return seen;
    return find_reader(holders->goroutines, pid, release->request.serial);
}

/* `wait` lasts until the waiter was next seen. */
/* NOLINTNEXTLINE(misc-no-recursion): a holder's own waits are followed no further. */
static void add_holder(const struct go_account *account, uint64_t object, struct span wait,
                       struct evidence *piece)
{
    const struct holders *holders = account->holders;
    struct span held;
    const struct release *release = chief_release(account, object, wait, &held);
    if (!release)
        return;
    uint32_t pid = account->goroutine->pid;
    const struct goroutine *releaser = releaser_of(holders, pid, release);
    const struct socket_call *reply = reply_before(holders, release);
    char name[32] = "a goroutine";
    if (releaser || !reply)
        snprintf(name, sizeof(name), "goroutine %llu",
                 (unsigned long long)(releaser ? releaser->id : release->id));
    piece->holder = (struct lock_holder){
        keep_text(holders->goroutines, name),
        name_stack(holders->goroutines, pid, release->stack).frames, pid, .tid = release->tid};
    bool is_own = release->request.serial && release->request.serial == account->serial;
    piece->other = is_own ? 0 : references_add(holders->references, release->request);

    struct message meanwhile;
    message_set_span(&meanwhile, NULL, pid, release->tid, held.start_ns, span_length(held));
    struct charges charges = *account->charges;
    charges.message = &meanwhile;
    charges.stage = 0;
    charges.is_for_holder = true;
    struct waits **waits = holders->look_up(release->request).waits;
    struct go_account own = {
        &charges,      holders, releaser, release->request.serial, waits ? *waits : NULL,
        .window = held};
    if (own.goroutine)
        charge_goroutine(&own, 0);
    go_review(&charges, holders);
    const struct evidence *chief = chief_piece(&meanwhile);
    if (!is_own && reply && (!chief || (chief->cause == CAUSE_APP_SLEEP && !chief->reason)) &&
        was_awaited(holders, find_program(holders->goroutines, pid), reply, held)) {
        piece->holder.cause = CAUSE_UPSTREAM;
        piece->holder.culprit.name = reply->address;
        piece->holder.stack = chief ? chief->stack : NULL;
        return;
    }
    if (!chief)
        return;
    /* What a request's own goroutines do is its own doing. */
    if (is_own) {
        *piece = *chief;
        return;
    }
    piece->holder.cause = chief->cause;
    piece->holder.reason = chief->reason;
    piece->holder.culprit = chief->culprit;
    piece->holder.stack = chief->stack ? chief->stack : piece->holder.stack;
}

/* Charges the part of the span in which the request waited for its calls; `rest` gets the others.
 */
static void add_away(struct go_account *account, struct span span, uint32_t tid,
                     const struct evidence *rest)
{
    struct charges *charges = account->charges;
    const struct waits *waits = account->waits;
    bool may_call = !rest || (rest->cause != CAUSE_GC_PAUSE && rest->reason != REASON_LOCK &&
                              rest->reason != REASON_SLEEP_TIMER);
    size_t count = waits && may_call ? waits->count : 0;
    for (int64_t end_ns = span.end_ns; end_ns > span.start_ns;) {
        const struct wait *wait = count ? &waits->each[--count] : NULL;
        if (wait && (wait->span.start_ns >= end_ns || wait->read_ns <= span.start_ns))
            continue;
        struct span after = {wait ? min_i64(wait->read_ns, end_ns) : span.start_ns, end_ns};
        if (rest)
            charge_remainder(charges, tid, CHARGE_PROCESS_STOPS, after, *rest);
        else
            account->unheld_ns +=
                charge_awake(charges, task_of(account->holders, tid), after, CHARGE_CPU_WAITS);
        if (!wait)
            break;
        struct span away = {max_i64(wait->span.start_ns, span.start_ns),
                            clamp_i64(wait->span.end_ns, span.start_ns, after.start_ns)};
        charge_thread_wait(charges, account->holders, account->serial, wait->reader_tid,
                           (struct span){away.end_ns, after.start_ns});
        charge_call(charges, away, wait->address, rest ? rest->stack : NULL);
        end_ns = away.start_ns;
    }
}

/*
 * Every thread looks at the goroutines as it goes to sleep, so one that was last seen parked stayed
 * so at least until a thread woke. Returns when the wait is known to have ended, at the earliest.
 */
/* NOLINTNEXTLINE(misc-no-recursion) */
static int64_t add_parked(struct go_account *account, const struct sighting *parked,
                          const struct sighting *next, int64_t limit_ns, bool *was_ready)
{
    struct charges *charges = account->charges;
    const struct holders *holders = account->holders;
    struct span span = {parked->span.start_ns, max_i64(next->unchanged_ns, parked->span.start_ns)};
    int64_t woken_ns = last_woken(activity_thread(holders->activity, next->tid),
                                  (struct span){span.start_ns, next->span.start_ns});
    span.end_ns = min_i64(max_i64(span.end_ns, next->has_gap ? 0 : woken_ns), limit_ns);
    /* No other wait has a time.Sleep that has yet to end. */
    bool is_timer = parked->sleep_end_ns > span.start_ns && parked->sleep_end_ns <= limit_ns;
    if (is_timer)
        span.end_ns = min_i64(
            clamp_i64(woken_ns, parked->sleep_end_ns, parked->sleep_end_ns + TIMER_SLACK_NS),
            limit_ns);
    *was_ready = is_timer;
    struct span part = span_shared(span, account->window);
    struct evidence piece = {CAUSE_APP_SLEEP,
                             .reason = is_timer ? REASON_SLEEP_TIMER : REASON_NONE};
    if (span_length(part) >= NAMED_MIN_NS && looks_for_roots(charges, holders)) {
        uint32_t pid = account->goroutine->pid;
        struct named_stack stack = name_stack(holders->goroutines, pid, parked->stack);
        piece = stack.line ? why_parked(stack.library) : piece;
        piece.stack = piece.cause == CAUSE_GC_PAUSE ? NULL : stack.frames;
        piece.culprit = piece.cause == CAUSE_GC_PAUSE
                            ? (struct culprit){CULPRIT_GO, 0}
                            : (struct culprit){stack.line, stack.line ? pid : 0};
        if (!charges->is_for_holder &&
            (piece.reason == REASON_LOCK || piece.reason == REASON_CHANNEL))
            add_holder(account, parked->object, (struct span){span.start_ns, next->span.start_ns},
                       &piece);
    }
    add_away(account, part, next->tid, &piece);
    return span.end_ns;
}

/* A sighting on a thread, and the tenant next to it there: before (-1) or after (1). */
struct on_thread {
    const struct thread_record *thread;
    const struct tenant *own, *neighbour; /* NULL if not known */
};

static struct on_thread place_of(const struct go_account *account, const struct sighting *sighting,
                                 int step)
{
    struct thread_record *thread =
        is_on_thread(sighting) ? activity_thread(account->holders->activity, sighting->tid) : NULL;
    if (!thread)
        return (struct on_thread){0};
    const struct timeline *log = thread_log(thread, LOG_GOROUTINES);
    uint64_t at = timeline_seek(log, sighting->span.start_ns), other = at + (uint64_t)step;
    const struct tenant *own = at < log->count ? timeline_at(log, at) : NULL;
    if (!own || own->id != account->goroutine->id || other < log->first || other >= log->count)
        return (struct on_thread){0};
    return (struct on_thread){thread, own, timeline_at(log, other)};
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void add_between(struct go_account *account, const struct sighting *first,
                        const struct sighting *second)
{
    struct span gap = {first->span.start_ns, second->span.start_ns}, rest = gap;
    struct on_thread left = place_of(account, first, 1), came = place_of(account, second, -1);
    bool stayed = left.own && left.neighbour == came.own;
    if (left.own)
        rest.start_ns = min_i64(
            divide(left.thread, left.own, left.neighbour, stayed).first_until_ns, gap.end_ns);
    if (came.own)
        rest.end_ns =
            clamp_i64(max_i64(divide(came.thread, came.neighbour, came.own, stayed).second_from_ns,
                              second->unchanged_ns),
                      rest.start_ns, gap.end_ns);
    if (left.own)
        add_running(account, first->tid, left.own, (struct span){gap.start_ns, rest.start_ns});
    /* Once it has ended, its reply waits for whichever goroutine sends it. */
    bool was_ready = first->kind == SEEN_RUNNABLE || first->kind == SEEN_ENDED ||
                     (left.own && left.own->is_sample && second->kind == SEEN_RUNNABLE);
    if (first->kind == SEEN_PARKED)
        rest.start_ns = add_parked(account, first, second, rest.end_ns, &was_ready);
    struct span part = span_shared(rest, account->window);
    if (was_ready)
        account->unheld_ns += charge_thread_wait(account->charges, account->holders,
                                                 account->serial, second->tid, part);
    else
        add_away(account, part, second->tid, NULL);
    if (came.own)
        add_running(account, second->tid, came.own, (struct span){rest.end_ns, gap.end_ns});
}

/* `sender_tid` is that of another goroutine that sent the reply at the window's end; or 0. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static void charge_goroutine(struct go_account *account, uint32_t sender_tid)
{
    const struct timeline *sightings = &account->goroutine->sightings;
    struct span window = account->window;
    uint64_t at = timeline_seek(sightings, window.start_ns);
    struct sighting first = {instant(window.start_ns), .kind = SEEN_AWAKE};
    if (at > sightings->first)
        first = *(const struct sighting *)timeline_at(sightings, at - 1);
    else if (account->goroutine->born_ns && !sightings->first)
        first.kind = SEEN_RUNNABLE;
    while (first.span.start_ns < window.end_ns) {
        const struct sighting *next = at < sightings->count ? timeline_at(sightings, at++) : NULL;
        /* Any change would have been reported. */
        struct sighting second =
            next ? *next
                 : (struct sighting){instant(window.end_ns), sender_tid ? 0 : window.end_ns,
                                     .tid = first.tid, .kind = SEEN_AWAKE};
        if (sender_tid && second.span.start_ns >= window.end_ns)
            second =
                (struct sighting){instant(window.end_ns), second.unchanged_ns, .tid = sender_tid,
                                  .kind = SEEN_AWAKE, .has_gap = second.has_gap};
        add_between(account, &first, &second);
        first = second;
    }
    flush_running(account);
}

/* Whether it read or answered another request within the window, or at either end of it. */
static bool served_another(const struct goroutine *goroutine, uint64_t serial, struct span window)
{
    struct walk walk =
        walk_over(&goroutine->sightings, (struct span){window.start_ns - 1, window.end_ns});
    for (const struct sighting *sighting; (sighting = walk_next(&walk)) != NULL;)
        if (sighting->served && sighting->served != serial)
            return true;
    return false;
}

bool go_charge_program(struct charges *charges, const struct held_request *request,
                       uint32_t reader_tid, uint32_t sender_tid, struct span window,
                       int64_t *unheld_ns)
{
    const struct holders *holders = request->holders;
    struct thread_record *thread = activity_thread(holders->activity, reader_tid);
    if (!runs_goroutines(thread))
        return false;
    const struct tenant *reader = tenant_at_call(thread, window.start_ns);
    const struct tenant *sender =
        tenant_at_call(activity_thread(holders->activity, sender_tid), window.end_ns);
    const struct goroutine *goroutine = find_handler(holders->goroutines, request->serial);
    if (!goroutine && reader && (!sender_tid || (sender && sender->id == reader->id))) {
        goroutine = find_goroutine(holders->goroutines, thread_culprit(thread).pid, reader->id);
        /* Once it has begun its reply it is seldom looked at, and its thread may then tell more. */
        if (goroutine && (served_another(goroutine, request->serial, window) ||
                          (reader->has_replied &&
                           !timeline_first_in(&goroutine->sightings,
                                              (struct span){window.start_ns, window.end_ns - 1}))))
            return false;
    }
    if (!goroutine)
        return false;
    struct go_account account = {charges,         holders,        goroutine,
                                 request->serial, request->waits, .window = window};
    charge_goroutine(&account, sender && sender->id == goroutine->id ? 0 : sender_tid);
    *unheld_ns = account.unheld_ns;
    return true;
}

/* Whether the goroutine that read at the window's end was answering another request within it. */
static bool was_answering(const struct holders *holders, struct thread_record *thread,
                          struct span window)
{
    const struct tenant *reader = timeline_first_in(thread_log(thread, LOG_GOROUTINES),
                                                    (struct span){window.end_ns - 1, STILL_GOING});
    const struct goroutine *goroutine =
        reader ? find_goroutine(holders->goroutines, thread_culprit(thread).pid, reader->id) : NULL;
    return !goroutine ||
           served_another(goroutine, 0, (struct span){window.start_ns, window.end_ns - 1});
}

bool go_charge_reader(struct charges *charges, const struct held_request *request, uint32_t tid,
                      struct span window)
{
    struct thread_record *thread = activity_thread(request->holders->activity, tid);
    if (!runs_goroutines(thread) || was_answering(request->holders, thread, window))
        return false;
    charge_thread_wait(charges, request->holders, request->serial, tid, window);
    return true;
}
