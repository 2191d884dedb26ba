#include "sources/trace/causes.h"

#include "base/os.h"

/* Less than this explains nothing, and would only swell recordings. */
#define CHARGE_MIN_NS 500
#define SYMBOLS_MIN_NS (5 * MICROSECOND)
/* Steal is known only between ticks. Smaller amounts cannot be told from work by their size. */
#define THEFT_MATCH_MIN_NS (100 * MICROSECOND)
/* Beyond this, a thread that waited beside an idle CPU was kept waiting by something else. */
#define IDLE_EXIT_MAX_NS (2 * MILLISECOND)
/* From a packet's arrival to the wake-up that it causes. */
#define WAKE_AFTER_READABLE_NS (200 * MICROSECOND)
/* A send call goes on for about this long after its hook. */
#define CALL_TAIL_NS (30 * MICROSECOND)
#define FAULT_TO_SLEEP_NS (200 * MICROSECOND)
/* Misses overlap, so each is taken to cost well under a trip to memory. */
#define CACHE_MISS_NS 30

/* One piece of a thread's time, and how much of it nothing has claimed yet. */
struct slice {
    struct span span;
    int64_t left_ns;
    uint16_t cpu;
    const struct thread_record *thread;
};

static void add(struct charges *charges, struct slice *slice, enum cause cause, struct span window,
                int64_t ns, struct culprit culprit, bool estimated)
{
    ns = min_i64(ns, slice->left_ns);
    slice->left_ns -= max_i64(ns, 0);
    if (ns < CHARGE_MIN_NS)
        return;
    struct evidence evidence = {
        .cause = (uint8_t)cause,
        .flags = estimated ? EVIDENCE_ESTIMATED : 0,
        .stage = charges->stage,
        .cpu = slice->cpu == UINT16_MAX ? -1 : slice->cpu,
        .tid = slice->thread ? slice->thread->tid : 0,
        .ns = ns,
        .start_ns = window.start_ns,
        .end_ns = window.end_ns,
        .culprit = culprit,
    };
    message_add_evidence(charges->message, &evidence);
}

static struct culprit named(const char *name)
{
    return (struct culprit){.name = name};
}

static void add_rest(struct charges *charges, struct slice *slice, enum cause cause,
                     struct culprit culprit)
{
    add(charges, slice, cause, slice->span, slice->left_ns, culprit, false);
}

static struct slice slice_of(struct span span, uint16_t cpu, const struct thread_record *thread)
{
    return (struct slice){span, span_length(span), cpu, thread};
}

void charge(struct charges *charges, enum cause cause, struct span window, const char *culprit)
{
    struct slice slice = slice_of(window, UINT16_MAX, NULL);
    add_rest(charges, &slice, cause, named(culprit));
}

static int64_t irq_time(const struct cpu_record *cpu, struct span window)
{
    int64_t ns = 0;
    struct walk walk = walk_over(&cpu->irqs, window.start_ns, window.end_ns);
    while (walk_next(&walk))
        ns += span_length(walk.shared);
    return ns;
}

/* `for_packet`: a light receive softirq, or a wake-up call, is the message's own. */
static void add_interrupts(struct charges *charges, struct slice *slice, bool for_packet)
{
    const struct cpu_record *cpu = &charges->ledger->cpus[slice->cpu];
    struct walk walk = walk_over(&cpu->irqs, slice->span.start_ns, slice->span.end_ns);
    for (const struct interrupt *irq; (irq = walk_next(&walk)) != NULL;)
        if (!(for_packet && irq->is_wake_up))
            add(charges, slice, CAUSE_IRQ, walk.shared, span_length(walk.shared), named(irq->name),
                false);
    walk = walk_over(&cpu->softirqs, slice->span.start_ns, slice->span.end_ns);
    for (const struct interrupt *softirq; (softirq = walk_next(&walk)) != NULL;)
        if (!(for_packet && softirq->is_light))
            add(charges, slice, CAUSE_SOFTIRQ, walk.shared,
                span_length(walk.shared) - irq_time(cpu, walk.shared), named(softirq->name), false);
}

static void add_thefts(struct charges *charges, struct slice *slice)
{
    if (slice->left_ns < 10 * MICROSECOND)
        return;
    struct walk walk = walk_over(&charges->ledger->cpus[slice->cpu].thefts, slice->span.start_ns,
                                 slice->span.end_ns);
    for (const struct theft *theft; (theft = walk_next(&walk)) != NULL;) {
        int64_t inside = span_length(walk.shared);
        int64_t certain = theft->ns - (span_length(theft->span) - inside);
        bool fits = theft->ns >= THEFT_MATCH_MIN_NS && theft->ns <= inside + inside / 4;
        add(charges, slice, CAUSE_STEAL, walk.shared, fits ? theft->ns : certain, named(NULL),
            true);
    }
}

void charge_packet(struct charges *charges, uint16_t cpu, struct span window)
{
    struct slice slice = slice_of(window, cpu, NULL);
    add_interrupts(charges, &slice, true);
    add_thefts(charges, &slice);
}

static bool may_name(struct charges *charges, int64_t ns)
{
    charges->wants_symbols |= ns >= SYMBOLS_MIN_NS;
    return charges->name_symbols && ns >= SYMBOLS_MIN_NS;
}

static struct culprit mapping_of(struct charges *charges, const struct slice *slice,
                                 uint64_t address)
{
    char text[128];
    if (!may_name(charges, span_length(slice->span)))
        return named(NULL);
    symbols_name_mapping(charges->ledger->symbols, slice->thread->pid, address, text, sizeof(text));
    return named(names_keep(charges->ledger->names, text));
}

/* Where the thread was within the window; failing that, just the thread. */
static struct culprit stack_of(struct charges *charges, const struct slice *slice,
                               struct span window, bool asleep)
{
    const struct thread_record *thread = slice->thread;
    struct walk walk = walk_over(&thread->stacks, window.start_ns, window.end_ns);
    for (const struct stack_mark *mark; (mark = walk_next(&walk)) != NULL;) {
        const struct trace_stack *stack = ledger_stack(charges->ledger, mark->number);
        if (!stack || mark->asleep != asleep || !may_name(charges, slice->left_ns))
            continue;
        char text[192];
        struct stack_sample sample = {stack->pid,  stack->ip,
                                      stack->sp,   stack->frame_pointer,
                                      stack->link, stack->header.flags & STACK_IS_COPY,
                                      stack->size, stack->data};
        if (symbols_name_stack(charges->ledger->symbols, &sample, text, sizeof(text)))
            return (struct culprit){names_keep(charges->ledger->names, text), thread->pid};
    }
    return (struct culprit){thread->name, thread->name ? thread->pid : 0};
}

static void add_faults(struct charges *charges, struct slice *slice)
{
    const struct cpu_record *cpu = &charges->ledger->cpus[slice->cpu];
    struct walk walk = walk_over(&slice->thread->faults, slice->span.start_ns, slice->span.end_ns);
    const struct fault *first = walk_next(&walk);
    if (!first)
        return;
    struct span window = walk.shared;
    int64_t ns = 0;
    do {
        ns += span_length(walk.shared) - irq_time(cpu, walk.shared);
        window.end_ns = walk.shared.end_ns;
    } while (walk_next(&walk));
    add(charges, slice, CAUSE_PAGE_FAULT, window, ns, mapping_of(charges, slice, first->address),
        true);
}

static struct culprit message_ahead(const struct charges *charges, const struct slice *slice)
{
    const struct timeline *calls = &slice->thread->calls;
    uint64_t at = timeline_seek(calls, slice->span.start_ns);
    const struct socket_call *call = at < calls->count ? timeline_at(calls, at) : NULL;
    if ((!call || call->turn == charges->turn) && at > calls->first)
        call = timeline_at(calls, at - 1);
    return named(call ? call->ahead_name : NULL);
}

static void add_running(struct charges *charges, struct slice *slice, enum duty duty)
{
    add_interrupts(charges, slice, false);
    if (duty != DUTY_BACKLOG)
        add_faults(charges, slice);
    add_thefts(charges, slice);
    if (duty == DUTY_BACKLOG)
        add_rest(charges, slice, CAUSE_APP_BACKLOG, message_ahead(charges, slice));
    else if (duty == DUTY_PROGRAM)
        add_rest(charges, slice, CAUSE_APP_WORK, stack_of(charges, slice, slice->span, false));
}

static void add_sleep(struct charges *charges, struct slice *slice, const struct stretch *sleep,
                      enum duty duty)
{
    struct walk faults = walk_over(&slice->thread->faults, sleep->span.start_ns - FAULT_TO_SLEEP_NS,
                                   sleep->span.start_ns);
    const struct fault *fault = NULL;
    for (const struct fault *next; (next = walk_next(&faults)) != NULL;)
        fault = next;
    bool in_fault = fault && (sleep->flags & SWITCH_UNINTERRUPTIBLE) && fault->is_unfinished;
    struct span start = {sleep->span.start_ns, sleep->span.start_ns + 1};
    if (duty == DUTY_BACKLOG)
        add_rest(charges, slice, CAUSE_APP_BACKLOG, message_ahead(charges, slice));
    else if (in_fault)
        add_rest(charges, slice, CAUSE_PAGE_FAULT, mapping_of(charges, slice, fault->address));
    else if (duty == DUTY_PROGRAM)
        add_rest(charges, slice, CAUSE_APP_SLEEP, stack_of(charges, slice, start, true));
}

static const char *idle_state_name(struct ledger *ledger, uint32_t state)
{
    static const uint32_t without_driver = 1; /* what the default idle loop reports */
    char path[96], name[32];
    if (state >= ARRAY_SIZE(ledger->idle_names))
        return NULL;
    if (!ledger->idle_names[state]) {
        snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu0/cpuidle/state%u/name",
                 (unsigned)state);
        if (!os_read_text(path, name, sizeof(name)))
            snprintf(name, sizeof(name), "%s", state == without_driver ? "halt" : "idle");
        ledger->idle_names[state] = names_keep(ledger->names, name);
    }
    return ledger->idle_names[state];
}

static struct culprit move_of(struct ledger *ledger, const struct stretch *wait)
{
    char text[32];
    snprintf(text, sizeof(text), "CPU %u to %u", wait->from_cpu, wait->cpu);
    return named(names_keep(ledger->names, text));
}

static struct culprit task_of(struct ledger *ledger, const struct run *run)
{
    if (run->pid == ledger->own_pid)
        return named(CULPRIT_SELF);
    return (struct culprit){names_keep(ledger->names, run->name), run->pid};
}

/* Shares a wait among the tasks, and the idleness, that had the CPU. */
static void add_runs(struct charges *charges, const struct slice *slice, const struct stretch *wait)
{
    struct ledger *ledger = charges->ledger;
    bool moved = !wait->was_woken && wait->cpu != wait->from_cpu;
    struct walk walk =
        walk_over(&ledger->cpus[slice->cpu].runs, slice->span.start_ns, slice->span.end_ns);
    for (const struct run *run; (run = walk_next(&walk)) != NULL;) {
        struct slice part = slice_of(walk.shared, slice->cpu, slice->thread);
        add_interrupts(charges, &part, wait->was_woken);
        bool is_mover = strncmp(run->name, "migration/", strlen("migration/")) == 0;
        if (moved && (is_mover || run->is_idle)) {
            add_rest(charges, &part, CAUSE_MIGRATION, move_of(ledger, wait));
        } else if (!run->is_idle) {
            /* A thread that sleeps as it is woken is still on the CPU itself. */
            if (run->tid != slice->thread->tid)
                add_rest(charges, &part, CAUSE_PREEMPTED, task_of(ledger, run));
        } else if (wait->was_woken) {
            add_thefts(charges, &part);
            if (part.left_ns <= IDLE_EXIT_MAX_NS)
                add_rest(charges, &part, CAUSE_IDLE_EXIT,
                         named(idle_state_name(ledger, run->idle_state)));
        }
    }
}

/* A thread that moved waited on its old CPU until the new one came free. */
static int64_t move_time(const struct ledger *ledger, const struct stretch *wait)
{
    struct walk walk =
        walk_over(&ledger->cpus[wait->from_cpu].runs, wait->span.start_ns, wait->span.end_ns);
    const struct run *first = walk_next(&walk);
    bool pushed = first && strncmp(first->name, "migration/", strlen("migration/")) == 0;
    return pushed ? walk.shared.end_ns : wait->span.end_ns;
}

static void add_waiting(struct charges *charges, struct slice *slice, const struct stretch *wait,
                        enum duty duty)
{
    /* The cgroup's total covers all its CPUs, so it proves only that a quota ran out meanwhile. */
    if (wait->cgroup ||
        (wait->throttled_ns > 0 && wait->throttled_ns * 2 >= span_length(wait->span))) {
        add(charges, slice, CAUSE_THROTTLED, slice->span, slice->left_ns,
            named(wait->cgroup ? wait->cgroup : slice->thread->cgroup), !wait->cgroup);
        return;
    }
    if (duty == DUTY_PROCESS || wait->span.end_ns == STILL_GOING)
        return;
    if (!wait->was_woken && wait->cpu != wait->from_cpu) {
        int64_t moved_ns =
            clamp_i64(move_time(charges->ledger, wait), slice->span.start_ns, slice->span.end_ns);
        struct slice before =
            slice_of((struct span){slice->span.start_ns, moved_ns}, wait->from_cpu, slice->thread);
        add_runs(charges, &before, wait);
        slice->span.start_ns = moved_ns;
    }
    add_runs(charges, slice, wait);
}

void charge_thread(struct charges *charges, uint32_t tid, enum duty duty, struct span window)
{
    const struct thread_record *thread = ledger_thread(charges->ledger, tid);
    if (!thread || span_length(window) == 0)
        return;
    struct walk walk = walk_over(&thread->stretches, window.start_ns, window.end_ns);
    for (const struct stretch *stretch; (stretch = walk_next(&walk)) != NULL;) {
        struct slice slice = slice_of(walk.shared, stretch->cpu, thread);
        if (stretch->state == THREAD_WAITING)
            add_waiting(charges, &slice, stretch, duty);
        else if (duty != DUTY_PROCESS && stretch->state == THREAD_ASLEEP)
            add_sleep(charges, &slice, stretch, duty);
        else if (duty != DUTY_PROCESS)
            add_running(charges, &slice, duty);
    }
}

/* The first and last calls that the thread made within the window for other messages; 0 if none. */
static struct span other_calls(const struct charges *charges, const struct thread_record *thread,
                               struct span window)
{
    struct span calls = {0, 0};
    if (!timeline_reaches(&thread->calls, window.start_ns))
        calls = (struct span){window.start_ns, window.start_ns};
    struct walk walk = walk_over(&thread->calls, window.start_ns, window.end_ns);
    for (const struct socket_call *call; (call = walk_next(&walk)) != NULL;)
        if (call->turn != charges->turn)
            calls = (struct span){calls.start_ns ? calls.start_ns : call->span.start_ns,
                                  call->span.start_ns};
    return calls;
}

/* The first wake-up within the window that came from a thread of the sleeper's own process. */
static const struct stretch *hand_over(const struct thread_record *thread, uint32_t waker_tid,
                                       struct span window)
{
    struct walk walk = walk_over(&thread->stretches, window.start_ns, window.end_ns);
    for (const struct stretch *stretch; (stretch = walk_next(&walk)) != NULL;)
        if (stretch->was_woken && stretch->span.start_ns >= window.start_ns &&
            (waker_tid ? stretch->waker_tid == waker_tid : stretch->waker_pid == thread->pid))
            return stretch;
    return NULL;
}

void charge_reader(struct charges *charges, uint32_t tid, struct span window)
{
    const struct thread_record *thread = ledger_thread(charges->ledger, tid);
    if (!thread)
        return;
    /* A worker that another thread woke was waiting for work, not holding this up. */
    const struct stretch *woken = hand_over(thread, 0, window);
    struct span others = other_calls(charges, thread, window);
    if (woken && (!others.start_ns || others.start_ns > woken->span.start_ns)) {
        charge_thread(charges, tid, DUTY_PROCESS,
                      (struct span){window.start_ns, woken->span.start_ns});
        window.start_ns = woken->span.start_ns;
    }
    int64_t free_ns =
        others.end_ns ? min_i64(others.end_ns + CALL_TAIL_NS, window.end_ns) : window.start_ns;
    charge_thread(charges, tid, DUTY_BACKLOG, (struct span){window.start_ns, free_ns});
    charge_thread(charges, tid, DUTY_PROGRAM, (struct span){free_ns, window.end_ns});
}

/* A thread holds the message only until it turns to another. */
static void charge_holder(struct charges *charges, const struct thread_record *thread,
                          struct span window)
{
    struct span others = other_calls(charges, thread, window);
    int64_t held_ns = others.start_ns ? others.start_ns : window.end_ns;
    charge_thread(charges, thread->tid, DUTY_PROGRAM, (struct span){window.start_ns, held_ns});
    charge_thread(charges, thread->tid, DUTY_PROCESS, (struct span){held_ns, window.end_ns});
}

void charge_program(struct charges *charges, uint32_t reader_tid, uint32_t sender_tid,
                    struct span window)
{
    const struct thread_record *reader = ledger_thread(charges->ledger, reader_tid);
    const struct thread_record *sender = ledger_thread(charges->ledger, sender_tid);
    if (reader && reader == sender) {
        charge_holder(charges, reader, window);
        return;
    }
    const struct stretch *woken = reader && sender ? hand_over(sender, reader_tid, window) : NULL;
    struct span reading = {window.start_ns, woken ? woken->span.start_ns : 0};
    if (woken && !other_calls(charges, reader, reading).start_ns) {
        charge_holder(charges, reader, reading);
        charge_holder(charges, sender, (struct span){reading.end_ns, window.end_ns});
    } else {
        charge_thread(charges, sender_tid, DUTY_PROCESS, window);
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

int64_t wakeup_end(const struct ledger *ledger, uint32_t tid, int64_t readable_ns, uint16_t cpu,
                   int64_t read_ns)
{
    const struct thread_record *thread = ledger_thread(ledger, tid);
    if (!thread)
        return 0;
    struct walk walk = walk_over(&thread->stretches, readable_ns, read_ns);
    const struct stretch *wait = walk_next(&walk);
    /* It may have been on its way to sleep as the data came. */
    if (wait && wait->state == THREAD_RUNNING && wait->span.end_ns - readable_ns < 5 * MICROSECOND)
        wait = walk_next(&walk);
    if (wait && wait->state == THREAD_ASLEEP) {
        wait = walk_next(&walk);
        bool by_this_packet = wait && (wait->flags & WAKE_BY_PACKET) && wait->from_cpu == cpu &&
                              wait->span.start_ns - readable_ns < WAKE_AFTER_READABLE_NS;
        if (!by_this_packet)
            return 0;
    }
    bool for_data = wait && wait->was_woken && (wait->flags & WAKE_BY_PACKET);
    return for_data && wait->span.end_ns <= read_ns ? wait->span.end_ns : 0;
}
