#include "activity/activity.h"

#include <stdlib.h>

#include "activity/gil.h"
#include "activity/interrupts.h"
#include "activity/lock_holders.h"
#include "activity/sampled_pauses.h"
#include "activity/stacks.h"
#include "activity/thread_states.h"

#define THREADS_MAX 65536
#define EXITED_KEPT_NS (2 * SECOND)
#define WAIT_KEPT_NS (10 * SECOND)
#define QUIET_KEPT_NS (600 * SECOND)
/* The usual period of the limit on real-time tasks; no throttling outlasts it. */
#define REALTIME_PERIOD_NS SECOND
/* With no hook for it, a fault's end is inferred only from an event this soon after it. */
#define FAULT_MAX_NS (5 * MILLISECOND)
/* Faults this close are one run: it is the largest base page, and a file's fault-around. */
#define FAULT_STRIDE_MAX 65536

struct activity *activity_new(size_t cpu_count, struct names *names, const struct lookups *host,
                              struct host_traits traits)
{
    struct activity *activity = calloc(1, sizeof(*activity));
    struct cpu_record *cpus = calloc(cpu_count, sizeof(*cpus));
    if (!activity || !cpus) {
        free(activity);
        free(cpus);
        return NULL;
    }
    activity->names = names;
    activity->host = host;
    activity->traits = traits;
    activity->cpu_count = cpu_count;
    activity->cpus = cpus;
    return activity;
}

static bool thread_free(void *activity, void *entry)
{
    struct thread_record *thread = entry;
    timeline_free(&thread->intervals);
    timeline_free(&thread->faults);
    stacks_free(activity, thread);
    timeline_free(&thread->pauses);
    timeline_free(&thread->gil_turns);
    timeline_free(&thread->stalls);
    timeline_free(&thread->sleep_notes);
    for (size_t i = 0; i < LOG_COUNT; i++)
        timeline_free(&thread->logs[i]);
    free(thread);
    return true;
}

void activity_free(struct activity *activity)
{
    if (!activity)
        return;
    hash_table_sweep(&activity->threads, thread_free, activity);
    hash_table_free(&activity->threads, NULL);
    for (size_t i = 0; i < activity->cpu_count; i++) {
        timeline_free(&activity->cpus[i].irqs);
        timeline_free(&activity->cpus[i].softirqs);
        timeline_free(&activity->cpus[i].runs);
        timeline_free(&activity->cpus[i].steals);
    }
    timeline_free(&activity->losses);
    timeline_free(&activity->handovers);
    free(activity->cpus);
    free(activity);
}

struct sweep {
    struct activity *activity;
    int64_t now_ns;
};

static bool free_if_stale(void *context, void *entry)
{
    const struct sweep *sweep = context;
    struct thread_record *thread = entry;
    int64_t quiet_ns = sweep->now_ns - thread->seen_ns;
    bool is_stale = thread->exited_ns ? quiet_ns > EXITED_KEPT_NS
                                      : quiet_ns > QUIET_KEPT_NS && !thread->is_kept;
    stacks_sweep(sweep->activity, thread, sweep->now_ns);
    return is_stale && thread_free(sweep->activity, thread);
}

void activity_sweep(struct activity *activity, int64_t now_ns)
{
    hash_table_sweep(&activity->threads, free_if_stale, &(struct sweep){activity, now_ns});
}

struct visitor {
    bool (*visit)(void *context, const struct live_thread *thread);
    void *context;
};

static bool visit_thread(void *context, void *entry)
{
    const struct visitor *visitor = context;
    struct thread_record *thread = entry;
    const struct interval *last = timeline_last(&thread->intervals);
    if (last && thread->pid && !thread->exited_ns) {
        struct live_thread live = {thread->tid, thread->pid,
                                   last->state == THREAD_RUNNING ? last->cpu : -1,
                                   thread->logs[LOG_SOCKET_CALLS].count > 0};
        thread->is_kept = visitor->visit(visitor->context, &live);
    }
    return false;
}

void activity_visit_threads(struct activity *activity,
                            bool (*visit)(void *context, const struct live_thread *thread),
                            void *context)
{
    hash_table_sweep(&activity->threads, visit_thread, &(struct visitor){visit, context});
}

struct lister {
    void (*visit)(void *context, uint32_t tid);
    void *context;
    int64_t time_ns;
};

static bool list_thread(void *context, void *entry)
{
    const struct lister *lister = context;
    const struct thread_record *thread = entry;
    if (!thread->exited_ns || thread->exited_ns > lister->time_ns)
        lister->visit(lister->context, thread->tid);
    return false;
}

void activity_list_threads(struct activity *activity, int64_t time_ns,
                           void (*visit)(void *context, uint32_t tid), void *context)
{
    hash_table_sweep(&activity->threads, list_thread, &(struct lister){visit, context, time_ns});
}

struct thread_record *activity_thread(const struct activity *activity, uint32_t tid)
{
    return find_thread(activity, tid);
}

struct timeline *thread_log(struct thread_record *thread, enum thread_log log)
{
    return &thread->logs[log];
}

void thread_keep(struct thread_record *thread, int64_t now_ns, int64_t waited_ns)
{
    thread->longest_wait_ns = max_i64(thread->longest_wait_ns, min_i64(waited_ns, WAIT_KEPT_NS));
    thread->intervals.needed_ns = thread->faults.needed_ns = thread->stalls.needed_ns =
        thread->sleep_notes.needed_ns = thread->logs[LOG_SOCKET_CALLS].needed_ns =
            max_i64(now_ns - 2 * thread->longest_wait_ns, 1);
}

struct culprit thread_culprit(const struct thread_record *thread)
{
    return (struct culprit){thread->name, thread->pid};
}

/* `pid` is 0 where the event does not say. */
static struct thread_record *see_thread(struct activity *activity, uint32_t tid, uint32_t pid,
                                        int64_t now_ns)
{
    struct thread_record *thread = activity_thread(activity, tid);
    if (!thread && activity->threads.count < THREADS_MAX &&
        (thread = calloc(1, sizeof(*thread))) != NULL) {
        thread->tid = tid;
        hash_table_add(&activity->threads, &thread->link, tid);
    }
    if (thread) {
        thread->pid = pid ? pid : thread->pid;
        thread->seen_ns = now_ns;
    }
    return thread;
}

/* Whatever a thread does proves that it has the CPU, whether or not a switch said so. */
static void prove_running(struct activity *activity, struct thread_record *thread, uint16_t cpu,
                          int64_t now_ns)
{
    struct cpu_run *current = &activity->cpus[cpu].current;
    if (thread_runs(thread, cpu, current->span.start_ns, now_ns) && current->span.start_ns &&
        current->span.start_ns < now_ns && current->tid != thread->tid)
        *current =
            (struct cpu_run){.span.start_ns = now_ns, .tid = thread->tid, .rank = RANK_DEADLINE};
}

/* For a thread that an event names in passing, and that may not be traced. */
static void prove_known_running(struct activity *activity, uint32_t tid,
                                const struct trace_header *event)
{
    struct thread_record *thread = tid ? activity_thread(activity, tid) : NULL;
    if (thread && thread->intervals.count)
        prove_running(activity, thread, event->cpu, (int64_t)event->time_ns);
}

static void note_quota(struct activity *activity, struct thread_record *thread,
                       struct interval *interval, const char cgroup[static 2 * TRACE_NAME_SIZE])
{
    if (interval && (interval->flags & SWITCH_THROTTLED))
        interval->cgroup = thread->cgroup =
            keep_name(activity, cgroup, 2 * (size_t)TRACE_NAME_SIZE);
}

/* A thread that wakes a loop has, as a rule, finished something. */
static void note_hand_back(struct activity *activity, const struct thread_record *woken,
                           uint32_t waker_tid)
{
    const struct interval *sleep = timeline_at(
        &woken->intervals, woken->intervals.count - min_size(woken->intervals.count, 2));
    struct thread_record *waker = find_thread(activity, waker_tid);
    if (waker && call_sort(sleep->call) == SORT_POLLS)
        waker->has_handed_back = true;
}

static void add_wake(struct activity *activity, const struct trace_wake *wake)
{
    prove_known_running(activity, wake->waker_tid, &wake->header);
    struct thread_record *thread =
        see_thread(activity, wake->header.tid, 0, (int64_t)wake->header.time_ns);
    if (wake->header.flags & WAKE_BY_INTERRUPT)
        activity->cpus[wake->header.cpu].woken_tid = wake->header.tid;
    struct interval *wait = thread ? thread_wakes(thread, wake) : NULL;
    if (!wait)
        return;
    note_quota(activity, thread, wait, wake->cgroup);
    if (wake->means == WOKEN_BY_UNLOCK)
        note_handover(activity, thread, wait);
    else if (is_woken_by_sibling(thread, wait))
        note_hand_back(activity, thread, wake->waker_tid);
    gil_note_wake(activity, thread);
}

static void add_leaving(struct activity *activity, const struct trace_switch *event)
{
    int64_t now = (int64_t)event->header.time_ns;
    struct thread_record *thread = see_thread(activity, event->header.tid, event->pid, now);
    if (!thread)
        return;
    if (!thread->name || strncmp(thread->name, event->name, sizeof(event->name)) != 0)
        thread->name = keep_name(activity, event->name, sizeof(event->name));
    if (thread->intervals.count)
        thread_runs(thread, event->header.cpu,
                    activity->cpus[event->header.cpu].current.span.start_ns, now);
    note_quota(activity, thread, thread_leaves(thread, event), event->cgroup);
    if (thread->gil_awaited_ns == now)
        gil_note_sleep(thread);
    if (event->header.flags & SWITCH_RUNNABLE)
        timeline_keep_with(&activity->cpus[event->header.cpu].runs, &thread->intervals, now);
}

static void add_arrival(struct activity *activity, const struct trace_switch *event)
{
    struct thread_record *thread =
        see_thread(activity, event->next_tid, event->next_pid, (int64_t)event->header.time_ns);
    if (!thread)
        return;
    const struct trace_wake *wake = thread_early_wake(thread);
    if (wake)
        note_quota(activity, thread, thread_wakes(thread, wake), wake->cgroup);
    thread_arrives(thread, event);
}

/* Another task is leaving this CPU, so the one last seen on it left without an event. */
static void lose_current(struct activity *activity, uint16_t cpu)
{
    struct thread_record *thread = activity_thread(activity, activity->cpus[cpu].current.tid);
    const struct interval *last = thread ? timeline_last(&thread->intervals) : NULL;
    if (last && last->cpu == cpu)
        thread_vanishes(thread);
}

static void add_run(struct activity *activity, const struct trace_switch *event)
{
    struct cpu_record *cpu = &activity->cpus[event->header.cpu];
    const struct cpu_run *current = &cpu->current;
    int64_t since_ns = max_i64((int64_t)event->since_ns, current->span.start_ns);
    bool saw_start = current->span.start_ns == since_ns && since_ns;
    bool is_whole = !saw_start || current->tid == event->header.tid;
    bool is_idle = event->header.flags & SWITCH_LEFT_IDLE;
    if (!saw_start || since_ns - cpu->rt_throttled_ns > REALTIME_PERIOD_NS)
        cpu->rt_throttled_ns = 0;
    if (!is_whole)
        lose_current(activity, event->header.cpu);
    /* Two tasks shared the time. If one was the idle task, the CPU's busy time is not known. */
    if (!is_whole && (is_idle || current->is_idle))
        return;
    struct cpu_run *run =
        timeline_add(&cpu->runs, sizeof(*run), since_ns, (int64_t)event->header.time_ns);
    if (!run)
        return;
    run->tid = event->header.tid;
    run->pid = event->pid;
    run->idle_state = event->idle_state;
    run->rank = saw_start && current->rank > event->rank ? current->rank : event->rank;
    run->is_idle = is_idle;
    run->is_rt_throttled = cpu->rt_throttled_ns != 0;
    memcpy(run->name, event->name, is_whole ? sizeof(run->name) - 1 : 0);
}

static void add_switch(struct activity *activity, const struct trace_switch *event)
{
    struct cpu_record *cpu = &activity->cpus[event->header.cpu];
    int64_t now = (int64_t)event->header.time_ns;
    add_run(activity, event);
    cpu_end_timer_tail(cpu, now);
    cpu_add_steal(cpu, event->steal_ns, now);
    if (event->header.flags & SWITCH_LEFT_WATCHED)
        add_leaving(activity, event);
    if (event->header.flags & SWITCH_NEXT_WATCHED)
        add_arrival(activity, event);
    /* Nothing but throttling replaces a runnable real-time task with an ordinary one. */
    if (event->next_rank)
        cpu->rt_throttled_ns = 0;
    else if ((event->header.flags & SWITCH_RUNNABLE) && event->rank && event->rank < RANK_DEADLINE)
        cpu->rt_throttled_ns = now;
    cpu->current = (struct cpu_run){.span.start_ns = now,
                                    .tid = event->next_tid,
                                    .rank = event->next_rank,
                                    .is_idle = event->next_is_idle};
}

static void add_irq(struct activity *activity, const struct trace_interrupt *event)
{
    prove_known_running(activity, event->header.tid, &event->header);
    cpu_add_irq(activity, event);
}

static void add_fault(struct activity *activity, struct thread_record *thread,
                      const struct trace_header *event)
{
    int64_t now = (int64_t)event->time_ns;
    struct fault *last = timeline_last(&thread->faults);
    if (event->kind == TRACE_FAULT_END) {
        /* The way into the kernel and back is outside the hooks, and costs about as much again. */
        const struct interval *running = timeline_last(&thread->intervals);
        if (last && (!running || running->span.start_ns <= last->latest_ns) &&
            (activity->traits.sees_fault_ends || now - last->latest_ns < FAULT_MAX_NS)) {
            last->span.end_ns = max_i64(last->span.end_ns, now + activity->traits.fault_ns / 2);
            last->is_unfinished = false;
        }
        return;
    }
    const struct trace_fault *fault = (const struct trace_fault *)event;
    if (fault->count) {
        last = timeline_add(&thread->faults, sizeof(*last), (int64_t)fault->since_ns, now);
        if (last)
            last->count = (uint32_t)fault->count;
        return;
    }
    uint64_t address = fault->address;
    /* Faults in quick succession leave no time for anything else between them. */
    bool follows = last && now - last->span.end_ns < 2 * activity->traits.fault_ns;
    if (follows)
        last->span.end_ns = now;
    /* Apart, the faults of one large buffer would outnumber what a timeline keeps. */
    if (!follows || llabs((int64_t)(address - last->latest_address)) > FAULT_STRIDE_MAX) {
        last = timeline_add(&thread->faults, sizeof(*last), now, now);
        if (!last)
            return;
        last->address = address;
        last->reason = (event->flags & FAULT_ON_PROTECTED) ? REASON_COPY : REASON_MINOR;
    }
    last->span.end_ns = now + activity->traits.fault_ns;
    last->latest_ns = now;
    last->latest_address = address;
    last->is_unfinished = true;
}

/* Asks the host while the thread lives: one that never leaves its CPU is named by no switch. */
static void meet_thread(struct activity *activity, struct thread_record *thread)
{
    if (!thread->name) {
        struct found_name name = activity->host->thread_name(activity->host->context, thread->tid);
        thread->name = name.text[0] ? names_keep_passing(activity->names, name.text) : NULL;
    }
    activity_note_process(activity, thread->pid);
    thread->has_symbols = true;
}

static void add_stack(struct activity *activity, struct thread_record *thread,
                      const struct trace_stack *stack)
{
    thread->pid = stack->pid;
    if (!thread->has_symbols)
        meet_thread(activity, thread);
    int64_t now = (int64_t)stack->header.time_ns;
    if (stack->header.flags & STACK_AWAITS_GIL) {
        thread->gil_awaited_ns = now;
        gil_note_sleep(thread);
    } else {
        activity->host->note_stack(activity->host->context, stack);
        stacks_add(activity, thread, stack);
    }
    struct thread_record *process =
        stack->holder_turn ? see_thread(activity, stack->pid, stack->pid, now) : NULL;
    if (process)
        gil_note_holder(process, stack);
    if (process && (stack->header.flags & STACK_COLLECTING))
        sampled_pauses_add(activity, process, thread);
}

/* The thread that the event came from, which was therefore running. NULL if there is no room. */
static struct thread_record *running_thread(struct activity *activity,
                                            const struct trace_header *event)
{
    struct thread_record *thread = see_thread(activity, event->tid, 0, (int64_t)event->time_ns);
    if (thread)
        prove_known_running(activity, event->tid, event);
    return thread;
}

static void add_exec(struct activity *activity, const struct trace_header *event)
{
    /* A thread that calls exec takes its process's id, so that event proves nothing of it. */
    struct thread_record *thread = see_thread(activity, event->tid, 0, (int64_t)event->time_ns);
    if (!thread)
        return;
    activity->host->forget_process(activity->host->context, event->tid);
    thread->name = NULL;
    thread->has_symbols = false;
}

void activity_add(struct activity *activity, const struct trace_header *event)
{
    struct thread_record *thread;
    switch ((enum trace_kind)event->kind) {
    case TRACE_WAKE:
        add_wake(activity, (const struct trace_wake *)event);
        break;
    case TRACE_SWITCH:
        add_switch(activity, (const struct trace_switch *)event);
        break;
    case TRACE_IRQ:
        add_irq(activity, (const struct trace_interrupt *)event);
        break;
    case TRACE_SOFTIRQ:
        cpu_add_softirq(activity, (const struct trace_interrupt *)event);
        break;
    case TRACE_FAULT:
    case TRACE_FAULT_END:
        if ((thread = running_thread(activity, event)) != NULL)
            add_fault(activity, thread, event);
        break;
    case TRACE_STACK:
        if ((thread = running_thread(activity, event)) != NULL)
            add_stack(activity, thread, (const struct trace_stack *)event);
        break;
    case TRACE_SLEEP:
        if ((thread = activity_thread(activity, event->tid)) != NULL)
            sleeps_add_note(activity, thread, (const struct trace_sleep *)event);
        break;
    case TRACE_MEMORY:
        if ((thread = running_thread(activity, event)) != NULL)
            sleeps_add_memory(activity, thread, (const struct trace_memory *)event);
        break;
    case TRACE_EXIT:
        if ((thread = running_thread(activity, event)) != NULL)
            thread->exited_ns = (int64_t)event->time_ns;
        break;
    case TRACE_EXEC:
        add_exec(activity, event);
        break;
    case TRACE_ARRIVED:
    case TRACE_LEFT:
    case TRACE_PASSED_ON:
    case TRACE_ON_WIRE:
    case TRACE_UNIX:
    case TRACE_READ:
    case TRACE_SEND:
    case TRACE_STATE:
    case TRACE_PAYLOAD:
    case TRACE_GOROUTINE:
    case TRACE_TLS:
        break; /* about sockets, or what holds their requests */
    }
}

void activity_note_process(struct activity *activity, uint32_t pid)
{
    activity->host->note_process(activity->host->context, pid);
}

struct thread_record *activity_add_running(struct activity *activity, uint32_t tid, uint32_t pid,
                                           uint16_t cpu, int64_t now_ns)
{
    struct thread_record *thread =
        cpu < activity->cpu_count ? see_thread(activity, tid, pid, now_ns) : NULL;
    if (!thread)
        return NULL;
    if (!thread->has_symbols)
        meet_thread(activity, thread);
    thread->exited_ns = 0;
    cpu_end_timer_tail(&activity->cpus[cpu], now_ns);
    const struct interval *last = timeline_last(&thread->intervals);
    /* A send may be reported by its packet, on another CPU. */
    prove_running(activity, thread, last && last->state == THREAD_RUNNING ? last->cpu : cpu,
                  now_ns);
    return thread;
}

void activity_add_span(struct activity *activity, uint32_t tid, struct span span)
{
    struct thread_record *thread = activity_thread(activity, tid);
    if (thread) {
        thread_ran(thread, span.start_ns);
        thread_ran(thread, span.end_ns);
    }
}

void activity_add_pause(struct activity *activity, uint32_t pid, const struct pause *pause)
{
    see_thread(activity, pause->collector_tid, pid, pause->span.end_ns);
    struct thread_record *process = see_thread(activity, pid, pid, pause->span.end_ns);
    if (!process || !timeline_add(&process->pauses, sizeof(*pause), pause->span.start_ns, 0))
        return;
    /* Pauses of different threads can arrive out of order. */
    const struct timeline *pauses = &process->pauses;
    uint64_t at = pauses->count - 1;
    for (; at > pauses->first; at--) {
        const struct pause *before = timeline_at(pauses, at - 1);
        if (before->span.end_ns <= pause->span.end_ns)
            break;
        *(struct pause *)timeline_at(pauses, at) = *before;
    }
    struct pause *kept = timeline_at(pauses, at);
    *kept = *pause;
    kept->runtime = names_keep(activity->names, pause->runtime);
    activity->has_pauses = true;
}

void activity_add_loss(struct activity *activity, struct span window)
{
    struct span *last = timeline_last(&activity->losses);
    if (last && window.start_ns <= last->end_ns)
        *last = (struct span){min_i64(last->start_ns, window.start_ns),
                              max_i64(last->end_ns, window.end_ns)};
    else
        timeline_add(&activity->losses, sizeof(window), window.start_ns, window.end_ns);
}

bool activity_lost_events(const struct activity *activity, int64_t from_ns, int64_t to_ns)
{
    return timeline_first_in(&activity->losses, (struct span){from_ns, to_ns}) != NULL;
}
