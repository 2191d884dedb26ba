#include "activity/causes.h"

#include <stdio.h>

#include "activity/cpu_waits.h"
#include "activity/gil_waits.h"
#include "activity/lock_holders.h"
#include "activity/stacks.h"
#include "model/frames.h"
#include "model/slowed_work.h"

/* Waking an idle CPU for up to this long is part of the price of any sleep. */
#define USUAL_WAKE_NS (50 * MICROSECOND)
/* A page fault usually costs no more than this many of the cheapest. */
#define FAULT_COST_SPREAD 3
/* The cost of a fault that clears a huge page. */
#define HUGE_FAULT_NS (500 * MICROSECOND)
/* Forgotten events may have been this much denser than the oldest that remain. */
#define FORGOTTEN_MARGIN 2
/* Misses overlap, so each is taken to cost well under a trip to memory. */
#define CACHE_MISS_NS 30

/* All that a thread ran in a window has one stack, however many pieces that time is in. */
struct work {
    struct span window;
    bool is_named;
    struct thread_stack stack;
};

void charge(struct charges *charges, enum cause cause, struct span window, const char *culprit)
{
    struct slice slice = slice_of(charges, window);
    add_rest(&slice, cause, named(culprit));
}

void charge_estimate(struct charges *charges, enum cause cause, struct span window, int64_t ns,
                     const char *culprit)
{
    struct slice slice = slice_of(charges, window);
    add(&slice, cause, window, ns, named(culprit), true);
}

/* A socket with a timeout is polled first. */
static bool is_blocking_read(enum system_call call)
{
    return call_sort(call) == SORT_READS || call == SYSCALL_recvfrom || call == SYSCALL_recvmsg ||
           call == SYSCALL_poll || call == SYSCALL_ppoll;
}

void charge_call(struct charges *charges, struct span window, const char *address,
                 const char *stack)
{
    struct slice slice = slice_of(charges, window);
    slice.stack = stack;
    add_rest(&slice, CAUSE_UPSTREAM, named(address));
}

const char *blocked_stack(struct charges *charges, uint32_t tid, struct span window)
{
    const struct thread_record *thread = activity_thread(charges->activity, tid);
    if (!thread || !may_name(charges, span_length(window)))
        return NULL;
    struct walk walk = walk_over(&thread->intervals, window);
    int64_t blocked_ns = 0;
    for (const struct interval *interval; (interval = walk_next(&walk)) != NULL;)
        if (interval->state == THREAD_ASLEEP && is_blocking_read(interval->call))
            blocked_ns += span_length(walk.shared);
    return blocked_ns * 2 > span_length(window)
               ? thread_stack(charges->activity, thread, window, true).frames
               : NULL;
}

void charge_packet(struct charges *charges, uint16_t cpu, struct span window)
{
    struct slice slice = slice_of(charges, window);
    slice.cpu = &charges->activity->cpus[cpu];
    add_interrupts(&slice, true);
    add_steals(&slice, false);
}

static struct culprit mapping_of(const struct slice *slice, uint64_t address)
{
    const struct lookups *host = slice->activity->host;
    if (!may_name(slice->charges, span_length(slice->span)))
        return named(NULL);
    struct found_name name = host->mapping_name(host->context, slice->thread->pid, address);
    return named(name.text[0] ? names_keep_passing(slice->activity->names, name.text) : NULL);
}

static struct thread_stack stack_in(const struct slice *slice, struct span window, bool asleep)
{
    if (!may_name(slice->charges, slice->left_ns))
        return (struct thread_stack){0};
    return thread_stack(slice->activity, slice->thread, window, asleep);
}

static struct thread_stack work_stack(const struct slice *slice)
{
    struct work *work = slice->work;
    if (!work->is_named) {
        work->stack = stack_in(slice, work->window, false);
        work->is_named = slice->left_ns >= SYMBOLS_MIN_NS;
    }
    return work->stack;
}

/* Gives the next piece of evidence that stack, and returns its culprit; with none, the thread. */
static struct culprit stack_of(struct slice *slice, struct thread_stack stack)
{
    const struct thread_record *thread = slice->thread;
    slice->stack = stack.frames;
    if (stack.line)
        return (struct culprit){stack.line, thread->pid};
    return (struct culprit){thread->name, thread->name ? thread->pid : 0};
}

/*
 * For faults that were only counted. Their least cost is charged if the slice covers most of their
 * span, and the most that they could cost is charged to nothing else.
 */
static void add_counted_faults(struct slice *slice, const struct fault *faults, struct span shared)
{
    int64_t least_ns = faults->count * slice->activity->traits.fault_ns;
    int64_t most_ns = max_i64(FAULT_COST_SPREAD * least_ns, HUGE_FAULT_NS);
    int64_t rest_ns = max_i64(slice->left_ns - most_ns, 0);
    if (span_length(shared) * 4 >= span_length(faults->span) * 3)
        add(slice, CAUSE_PAGE_FAULT, shared, least_ns, named(NULL), true);
    slice->left_ns = rest_ns;
}

static void add_faults(struct slice *slice)
{
    struct walk walk = walk_over(&slice->thread->faults, slice->span);
    const struct fault *first = walk_next(&walk);
    for (; first && first->count; first = walk_next(&walk))
        add_counted_faults(slice, first, walk.shared);
    if (!first)
        return;
    struct span window = walk.shared;
    /* A running vote, by time: a mapping that has most of it is the one left in the lead. */
    struct culprit leader = named(NULL);
    int64_t ns = 0, lead_ns = 0, by_reason[REASON_COUNT] = {0};
    enum reason reason = first->reason;
    for (const struct fault *fault = first; fault; fault = walk_next(&walk)) {
        int64_t own_ns = span_length(walk.shared) - time_taken(&slice->cpu->irqs, walk.shared) -
                         time_taken(&slice->thread->stalls, walk.shared);
        struct culprit mapping = mapping_of(slice, fault->address);
        lead_ns += same_name(mapping.name, leader.name) ? own_ns : -own_ns;
        leader = lead_ns < 0 ? mapping : leader;
        lead_ns = max_i64(lead_ns, -lead_ns);
        by_reason[fault->reason] += own_ns;
        reason = by_reason[fault->reason] > by_reason[reason] ? fault->reason : reason;
        ns += own_ns;
        window.end_ns = walk.shared.end_ns;
    }
    /* A shared file's page is protected too, only so that the first write is noticed. */
    if (reason == REASON_COPY && leader.name && leader.name[0] != '[' &&
        !same_name(leader.name, "anonymous memory"))
        reason = REASON_MINOR;
    add_why(slice, (struct why){CAUSE_PAGE_FAULT, reason, NULL}, window, ns, leader, true);
}

static void add_memory_stalls(struct slice *slice)
{
    struct walk walk = walk_over(&slice->thread->stalls, slice->span);
    for (const struct memory_stall *stall; (stall = walk_next(&walk)) != NULL;)
        add_why(slice, because(stall->reason), walk.shared,
                span_length(walk.shared) - time_taken(&slice->cpu->irqs, walk.shared),
                named(stall->cgroup), false);
}

static struct culprit message_ahead(const struct slice *slice)
{
    const struct other_messages *others = &slice->charges->others;
    return named(others->name_ahead(others->context, slice->thread->tid, slice->span.start_ns));
}

/* A sleep can be so short that its timer fires before the thread has left the CPU. */
static void add_short_sleeps(struct slice *slice)
{
    struct walk walk = walk_over(&slice->cpu->irqs, slice->span);
    slice->sleeper_tid = slice->thread->tid;
    for (const struct interrupt *irq; (irq = walk_next(&walk)) != NULL;) {
        if (irq->woke_tid != slice->sleeper_tid)
            continue;
        struct span sleep = walk.shared;
        /* Setting its timer cost about as much as the tail of a timer interrupt. */
        sleep.start_ns =
            max_i64(sleep.start_ns - slice->activity->timer_tail_ns, walk.window.start_ns);
        add_why(slice, because(REASON_SLEEP_TIMER), sleep, span_length(sleep),
                stack_of(slice, stack_in(slice, walk.shared, false)), true);
    }
}

/* Time that forgotten faults and interrupts may have taken is not called the program's work. */
static void withhold_forgotten(struct slice *slice)
{
    int64_t ns = timeline_forgotten_ns(&slice->thread->faults, slice->span) +
                 timeline_forgotten_ns(&slice->cpu->irqs, slice->span) +
                 timeline_forgotten_ns(&slice->cpu->softirqs, slice->span);
    slice->left_ns = max_i64(slice->left_ns - FORGOTTEN_MARGIN * ns, 0);
}

/* Puts the system call before a culprit that does not show it, or before the file. */
static inline struct culprit with_call(const struct slice *slice, struct culprit culprit,
                                       enum system_call call, const char *file)
{
    const char *where = file ? file : culprit.name;
    if (!where || !slice->charges->name_symbols)
        return culprit;
    const char *name = system_call_name(call);
    if (!name || (!file && starts_with(where, name)))
        return (struct culprit){where, slice->thread->pid};
    char text[256];
    snprintf(text, sizeof(text), "%s %s %s", name, file ? "of" : "in", where);
    return (struct culprit){names_keep_passing(slice->activity->names, text), slice->thread->pid};
}

static void add_work(struct slice *slice)
{
    struct thread_stack stack = work_stack(slice);
    struct why why = {CAUSE_APP_WORK, is_in_call(stack.call) ? REASON_SYSCALL : REASON_NONE, NULL};
    if (stack.call == SYSCALL_NONE)
        why.reason = REASON_USER;
    add_rest_why(slice, why, with_call(slice, stack_of(slice, stack), stack.call, NULL));
}

static void add_running(struct slice *slice, const struct interval *next, enum charge_mode mode)
{
    *slice = part_of(slice, (struct span){slice->span.start_ns, add_lead_in(slice, next)});
    if (mode == CHARGE_ALL)
        add_short_sleeps(slice);
    add_interrupts(slice, false);
    if (slice->thread->stalls.count)
        add_memory_stalls(slice);
    if (mode != CHARGE_BACKLOG)
        add_faults(slice);
    add_steals(slice, mode != CHARGE_OUTSIDE);
    if (mode == CHARGE_ALL)
        withhold_forgotten(slice);
    if (mode == CHARGE_BACKLOG)
        add_rest(slice, CAUSE_APP_BACKLOG, message_ahead(slice));
    else if (mode == CHARGE_ALL)
        add_work(slice);
}

/* The page fault that it slept in, or NULL. */
static const struct fault *fault_before(const struct slice *slice, const struct interval *sleep)
{
    int64_t slept_ns = sleep->span.start_ns;
    if (!(sleep->flags & SWITCH_UNINTERRUPTIBLE))
        return NULL;
    const struct timeline *faults = &slice->thread->faults;
    /* In no call, it is in its latest fault, however long ago that began. */
    const struct fault *fault =
        sleep->call == SYSCALL_NONE ? timeline_before(faults, slept_ns) : NULL;
    struct walk walk = walk_over(faults, (struct span){slept_ns - FAULT_TO_SLEEP_NS, slept_ns});
    for (const struct fault *next; (next = walk_next(&walk)) != NULL;)
        fault = next;
    /* With no hook for a fault's end, the sleep may be that of a system call just after it. */
    return fault && fault->is_unfinished &&
                   (slice->activity->traits.sees_fault_ends || !is_in_call(sleep->call))
               ? fault
               : NULL;
}

static int64_t time_awaiting_sockets(const struct thread_record *thread, struct span window)
{
    int64_t ns = 0;
    struct walk walk = walk_over(&thread->intervals, window);
    for (const struct interval *interval; (interval = walk_next(&walk)) != NULL;) {
        const struct interval *wake = walk_peek(&walk);
        if (interval->state == THREAD_ASLEEP && wake && wake->was_woken &&
            ((wake->flags & WAKE_BY_PACKET) || wake->means == WOKEN_BY_SOCKET))
            ns += span_length(walk.shared);
    }
    return ns;
}

const struct evidence *chief_piece(const struct message *message)
{
    int64_t ns[CAUSE_COUNT] = {0};
    const struct evidence *chief = NULL, *end = message->evidence + message->evidence_count;
    for (const struct evidence *each = message->evidence; each < end; each++)
        ns[each->cause] += each->ns;
    bool is_work = is_slowed_work(ns[CAUSE_APP_WORK], ns[CAUSE_PREEMPTED], message->total_ns, 0);
    for (const struct evidence *each = message->evidence; each < end; each++)
        if ((is_work ? each->cause == CAUSE_APP_WORK : ns[each->cause] * 2 >= message->total_ns) &&
            (!chief || each->ns > chief->ns))
            chief = each;
    return chief;
}

/* Adds what the holder did meanwhile, if it is traced. */
static void describe_holder(const struct charges *sleepers, struct found_holder *found)
{
    const struct thread_record *thread = activity_thread(sleepers->activity, found->holder.tid);
    struct span window = found->span;
    if (!thread || activity_lost_events(sleepers->activity, window.start_ns, window.end_ns))
        return;
    struct message meanwhile;
    message_set_span(&meanwhile, NULL, thread->pid, thread->tid, window.start_ns,
                     span_length(window));
    struct charges charges = {.activity = sleepers->activity,
                              .message = &meanwhile,
                              .name_symbols = true,
                              .is_for_holder = true};
    charge_thread(&charges, thread->tid, CHARGE_ALL, window);
    const struct other_messages *others = &sleepers->others;
    if (others->served_by)
        found->serial = others->served_by(others->context, thread->tid, window);
    const struct evidence *chief = chief_piece(&meanwhile);
    if (!chief)
        return;
    struct lock_holder *holder = &found->holder;
    holder->cause = chief->cause;
    holder->reason = chief->reason;
    holder->culprit = chief->culprit;
    holder->stack = chief->stack;
    if (chief->cause != CAUSE_APP_SLEEP || chief->reason != REASON_NONE)
        return;
    const char *called =
        others->awaited_by ? others->awaited_by(others->context, thread->tid, window) : NULL;
    if (called) {
        holder->cause = CAUSE_UPSTREAM;
        holder->culprit = named(called);
    } else if (!found->serial && time_awaiting_sockets(thread, window) * 2 >= span_length(window)) {
        holder->culprit = (struct culprit){"idle, waiting on a socket", thread->pid};
        found->was_idle = true;
    }
}

/* To the kernel, both are waits that may time out: a JVM checks a monitor again now and then. */
static enum reason reason_in_runtime(const char *frames, enum reason reason)
{
    if (frames && starts_with(frames, FRAME_JAVA_MONITOR "\n"))
        return REASON_LOCK;
    return frames && !reason && starts_with(frames, FRAME_JAVA_SLEEP) ? REASON_SLEEP_TIMER : reason;
}

/* A newcomer can take one ahead of the queue, and then wakes a waiter that it hardly delayed. */
static bool is_java_lock(const char *frames)
{
    return frames && (starts_with(frames, FRAME_JAVA_MONITOR "\n") ||
                      starts_with(frames, FRAME_JAVA_PARK "\n"));
}

static void add_own_sleep(struct slice *slice, const struct interval *sleep,
                          struct sleep_reason found)
{
    struct charges *charges = slice->charges;
    struct found_holder holder;
    struct why why = {CAUSE_APP_SLEEP, found.reason, NULL};
    if (found.wake && !charges->is_for_holder && may_name(charges, slice->left_ns)) {
        holder = find_holder(slice->activity, slice->thread->tid, found,
                             span_shared(slice->span, sleep->span));
        if (holder.holder.tid)
            describe_holder(charges, &holder);
        why.holder = &holder;
    }
    struct culprit culprit = stack_of(slice, stack_in(slice, instant(sleep->span.start_ns), true));
    why.reason = reason_in_runtime(slice->stack, why.reason);
    if (why.holder && holder.was_idle && is_java_lock(slice->stack))
        why.holder = NULL;
    add_rest_why(slice, why, with_call(slice, culprit, sleep->call, found.object));
}

static void add_sleep(struct slice *slice, uint64_t position, enum charge_mode mode)
{
    const struct interval *sleep = timeline_at(&slice->thread->intervals, position);
    add_gil_waits(slice, position, mode, describe_holder);
    if (mode == CHARGE_PROCESS_STOPS || mode == CHARGE_CPU_WAITS || !slice->left_ns)
        return;
    if (mode == CHARGE_BACKLOG) {
        add_rest(slice, CAUSE_APP_BACKLOG, message_ahead(slice));
        return;
    }
    if (mode != CHARGE_ALL && !(sleep->flags & SWITCH_UNINTERRUPTIBLE))
        return;
    struct sleep_reason found = sleep_reason(slice->thread, position);
    const struct fault *fault = fault_before(slice, sleep);
    bool is_for_io = found.reason == REASON_MAJOR || found.reason == REASON_DISK;
    if (reason_info(found.reason)->cause == CAUSE_MEMORY_PRESSURE)
        add_rest_why(slice, because(found.reason), named(found.object));
    else if (fault || found.reason == REASON_MAJOR)
        add_rest_why(slice,
                     (struct why){CAUSE_PAGE_FAULT, is_for_io ? REASON_MAJOR : REASON_NONE, NULL},
                     fault ? mapping_of(slice, fault->latest_address) : named(NULL));
    else if (mode == CHARGE_ALL)
        add_own_sleep(slice, sleep, found);
}

/* How long a woken thread waited only for its own timer, and for its idle CPU to get going. */
static int64_t wake_time(const struct activity *activity, const struct interval *wait)
{
    if (wait->state != THREAD_WAITING || !wait->was_woken || wait->cgroup)
        return 0;
    const struct cpu_record *cpu = &activity->cpus[wait->cpu];
    const struct cpu_run *run = timeline_first_in(&cpu->runs, wait->span);
    const struct interrupt *irq = timeline_first_in(&cpu->irqs, instant(wait->span.start_ns));
    int64_t ns = 0;
    if (run && is_throttled_for(wait, run))
        return 0;
    if (run && run->is_idle)
        ns = span_length(span_shared(run->span, wait->span));
    else if (irq && irq->woke_tid)
        ns = min_i64(irq->span.end_ns, wait->span.end_ns) - wait->span.start_ns;
    return min_i64(ns, USUAL_WAKE_NS);
}

/* A sleep also costs setting its timer and waking up, neither of which would happen without it. */
static struct span whole_sleep(const struct activity *activity, const struct timeline *intervals,
                               uint64_t position)
{
    struct span span = ((const struct interval *)timeline_at(intervals, position))->span;
    if (position + 1 == intervals->count)
        return span;
    const struct interval *wait = timeline_at(intervals, position + 1);
    if (wait->flags & WAKE_BY_INTERRUPT)
        span.start_ns -= activity->timer_tail_ns;
    span.end_ns += wake_time(activity, wait);
    return span;
}

/* The walk's current interval, with its end moved so that a sleep gets all of its cost. */
static struct span program_share(const struct activity *activity, const struct walk *walk,
                                 int64_t from_ns)
{
    const struct timeline *intervals = walk->timeline;
    const struct interval *interval = timeline_at(intervals, walk->position - 1);
    const struct interval *next = walk_peek(walk);
    int64_t end_ns = interval->span.end_ns;
    if (interval->state == THREAD_ASLEEP)
        end_ns = whole_sleep(activity, intervals, walk->position - 1).end_ns;
    else if (next && next->state == THREAD_ASLEEP && next->span.start_ns < walk->window.end_ns)
        end_ns = whole_sleep(activity, intervals, walk->position).start_ns;
    return (struct span){from_ns, clamp_i64(end_ns, from_ns, walk->window.end_ns)};
}

void charge_without_gc(struct charges *charges, uint32_t tid, enum charge_mode mode,
                       struct span window)
{
    const struct thread_record *thread = activity_thread(charges->activity, tid);
    if (!thread || span_length(window) == 0)
        return;
    struct walk walk = walk_over(&thread->intervals, window);
    struct work work = {.window = window};
    charge_unborn(charges, thread, mode, window, describe_holder);
    int64_t charged_ns = 0;
    bool only_waits = mode == CHARGE_PROCESS_STOPS || mode == CHARGE_CPU_WAITS;
    for (const struct interval *interval; (interval = walk_next(&walk)) != NULL;) {
        struct span share = walk.shared;
        if (mode == CHARGE_ALL)
            share =
                program_share(charges->activity, &walk, charged_ns ? charged_ns : share.start_ns);
        charged_ns = share.end_ns;
        struct slice slice = slice_of(charges, share);
        slice.cpu = &charges->activity->cpus[interval->cpu];
        slice.thread = thread;
        slice.work = &work;
        if (interval->state == THREAD_WAITING)
            add_waiting(&slice, interval, mode);
        else if (interval->state == THREAD_ASLEEP)
            add_sleep(&slice, walk.position - 1, mode);
        else if (!only_waits && interval->state == THREAD_RUNNING)
            add_running(&slice, walk_peek(&walk), mode);
    }
}

void charge_cache_misses(struct charges *charges, uint64_t misses)
{
    struct message *message = charges->message;
    for (size_t i = 0; i < message->evidence_count; i++) {
        struct evidence *work = &message->evidence[i];
        /* The counter is the CPU's, so it is the thread's only if nothing else ran. */
        if (work->stage != charges->stage || work->cause != CAUSE_APP_WORK ||
            work->ns < message->stages[work->stage].ns * 9 / 10)
            continue;
        struct evidence stalls = *work;
        stalls.cause = CAUSE_CACHE_MISS;
        stalls.reason = REASON_NONE;
        stalls.flags |= EVIDENCE_ESTIMATED;
        stalls.ns = min_i64((int64_t)(misses & UINT32_MAX) * CACHE_MISS_NS, work->ns);
        stalls.culprit = named("last-level cache misses");
        if (stalls.ns >= CHARGE_MIN_NS) {
            work->ns -= stalls.ns;
            message_add_evidence(message, &stalls);
        }
        return;
    }
}
