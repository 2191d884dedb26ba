/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Samples stacks: of a thread that sleeps while it holds a request, and of one whose stretch of
 * work is overdue. A stretch runs from one socket call, or idle sleep, to the next.
 *
 * Timer interrupts that come anyway find an overdue stretch, and our own timer then follows it.
 * Shorter ones would be missed, so after one of those the timer runs periodically for a while.
 * Setting it at each request instead would cost every request microseconds in a VM.
 */
#pragma once

#include "kernel/bpf/go_threads.bpf.h"
#include "kernel/bpf/python.bpf.h"
#include "kernel/bpf/sleeps.bpf.h"

/* A stack costs a microsecond or so: allow one of a sleep this often on each CPU, with bursts. */
#define SLEEP_STACK_EVERY_NS 200000ULL
#define SLEEP_STACK_BURST 64
#define STACK_PAGE 4096
#define FRAME_BYTES_MAX (1 << 20)
#define RED_ZONE 128 /* below sp, where a function that calls none may keep things on x86 */
#define STACK_WALK_BYTES (STACK_FRAMES_MAX * sizeof(uint64_t))

#define OVERDUE_NS 100000ULL
/* Samples lie an eighth of the stretch so far apart, between OVERDUE_NS and this. */
#define SAMPLE_GAP_MAX_NS 16000000ULL
/* Ticks find a stretch of this length early enough. */
#define FOUND_BY_TICKS_NS 10000000ULL
#define PATIENCE_MAX_NS 2000000ULL
#define LATELY_NS 1000000000ULL
/* An interrupt takes about 10 µs in a VM, so this is 2% of a CPU at most. */
#define PERIOD_MIN_NS 500000
#define PERIOD_MAX_NS 2000000
/* A short overdue stretch keeps the periodic timer running for so many times its own length. */
#define PERIODIC_TIMES 256
/* A poll's timeout is in whole milliseconds, and so this inexact. */
#define DEADLINE_SLACK_NS 1200000ULL
/* Where timers are denser, one is nearly always due. */
#define DEADLINE_NOTICE_NS 10000000ULL
#define IDLE_LEAD_MAX 4
#define STRETCH_SLOTS 4096

struct stretch {
    uint32_t tid;
    uint32_t usual_ns[2]; /* the upper quartile of its stretches: without a request, and with one */
    uint8_t has_request, is_resting;
    uint8_t serves; /* it has read a request, or been handed one */
    uint8_t is_off_cpu;
    uint64_t began_ns;   /* moved on by the time that it spends off its CPU */
    uint64_t first_ns;   /* the same, unmoved */
    uint64_t left_ns;    /* when it last left its CPU */
    uint64_t sampled_ns; /* how far into the stretch its last sample was */
    uint64_t paused_ns;  /* when it last slept or replied, as one that polls for input never does */
    uint64_t sleep_sampled_ns;
    uint64_t deadline_ns, announced_ns; /* when its last poll was to time out; since when it was */
    struct periodic periodic;           /* taken along to whichever CPU it runs on */
    uint64_t idle_site; /* of a pool's worker: where it mostly sleeps when handed a request */
    uint32_t idle_lead; /* by how many times, up to IDLE_LEAD_MAX */
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, STRETCH_SLOTS);
    __uint(key_size, sizeof(uint32_t));
    __uint(value_size, sizeof(struct stretch));
} stretches SEC(".maps");

struct stack_timer {
    struct bpf_timer timer;
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1); /* the loader makes it one for each CPU */
    __type(key, uint32_t);
    __type(value, struct stack_timer);
} stack_timers SEC(".maps");

/* Two threads may share a slot. Each then starts afresh when it takes it over. */
INLINE struct stretch *stretch_of(uint32_t tid, uint64_t now)
{
    uint32_t slot = tid % STRETCH_SLOTS;
    struct stretch *stretch = bpf_map_lookup_elem(&stretches, &slot);
    if (stretch && stretch->tid != tid)
        *stretch = (struct stretch){.tid = tid, .began_ns = now, .first_ns = now};
    return stretch;
}

INLINE void read_registers(struct trace_stack *stack, void *saved)
{
#ifdef WHYLATE_BPF_ARM64
    struct pt_regs___arm64 *registers = saved;
    stack->ip = BPF_CORE_READ(registers, pc);
    stack->frame_pointer = BPF_CORE_READ(registers, regs[29]);
    stack->link = BPF_CORE_READ(registers, regs[30]);
#else
    struct pt_regs___x86 *registers = saved;
    stack->ip = BPF_CORE_READ(registers, ip);
    stack->frame_pointer = BPF_CORE_READ(registers, bp);
#endif
    stack->sp = BPF_CORE_READ(registers, sp);
}

INLINE uint64_t site_of(struct task_struct *task)
{
    struct trace_stack stack;
    read_registers(&stack, (void *)bpf_task_pt_regs(task));
    return stack_site(&stack);
}

/* A thread's own data lies just above its stack, and the main thread's arguments above its. */
INLINE uint64_t stack_height(uint64_t sp)
{
    struct task_struct *task = (struct task_struct *)bpf_get_current_task();
    uint64_t own = thread_pointer() - sp;
    uint64_t main = BPF_CORE_READ(task, mm, start_stack) - sp;
    return own < main ? own : main;
}

/* A read that fails costs a microsecond, as where a page is untouched. `room` is a constant. */
INLINE uint32_t copy_stack(struct trace_stack *stack, uint32_t room)
{
    uint8_t *data = stack->data;
    uint64_t sp = stack->sp, size = stack_height(sp) + stack->below;
    /* Past a large frame, the callers are found from the frame pointer, if that is one. */
    uint64_t lower = room - room / 4, skipped = stack->frame_pointer - sp + stack->below;
    uint64_t upper =
        skipped >= lower && skipped < size && skipped < FRAME_BYTES_MAX ? size - skipped : 0;
    size = upper ? lower : size < room ? size : room;
    if (!bpf_probe_read_user(data, size, (void *)(sp - stack->below))) {
        upper = upper < room / 4 ? upper : room / 4;
        if (upper && !bpf_probe_read_user(data + lower, upper, (void *)stack->frame_pointer))
            stack->upper = upper;
        return size + stack->upper;
    }
    stack->below = 0;
    size = (~sp & (STACK_PAGE - 1)) + 1;
    if (bpf_probe_read_user(data, size, (void *)sp))
        return 0;
#pragma unroll
    for (uint32_t page = 1; page < room / STACK_PAGE; page++, size += STACK_PAGE)
        if (bpf_probe_read_user(data + size, STACK_PAGE, (void *)(sp + size)))
            break;
    return size;
}

INLINE uint32_t forked_from(void)
{
    struct task_struct *task = (struct task_struct *)bpf_get_current_task();
    if (!(BPF_CORE_READ(task, group_leader, flags) & PF_FORKNOEXEC))
        return 0;
    struct task_struct *parent = BPF_CORE_READ(task, real_parent);
    return config.pid_namespace ? visible_ids(parent).pid : BPF_CORE_READ(parent, tgid);
}

/* A loop polls until its next timer is due. */
INLINE void note_deadline(struct stretch *stretch, uint64_t now)
{
#ifdef WHYLATE_BPF_ARM64
    int timeout_ms = BPF_CORE_READ((struct pt_regs___arm64 *)user_registers(), regs[3]);
#else
    int timeout_ms = BPF_CORE_READ((struct pt_regs___x86 *)user_registers(), r10);
#endif
    uint64_t deadline_ns = timeout_ms > 0 ? now + timeout_ms * 1000000ULL : 0;
    /* A loop may work a little between choosing its timeout and polling. */
    if (deadline_ns - stretch->deadline_ns + 2 * DEADLINE_SLACK_NS > 4 * DEADLINE_SLACK_NS)
        stretch->announced_ns = now;
    stretch->deadline_ns = deadline_ns;
}

INLINE bool timer_was_due(const struct stretch *stretch)
{
    return stretch && stretch->deadline_ns >= stretch->announced_ns + DEADLINE_NOTICE_NS &&
           stretch->deadline_ns - stretch->first_ns + DEADLINE_SLACK_NS <= 2 * DEADLINE_SLACK_NS;
}

/* With `room`, a constant, for its data. NULL if the ring is full. */
INLINE struct trace_stack *begin_stack(struct trace_cpu *cpu, struct ids ids, uint64_t now,
                                       uint32_t room)
{
    void *ring = ring_of(bpf_get_smp_processor_id());
    struct trace_stack *stack = ring ? bpf_ringbuf_reserve(ring, sizeof(*stack) + room, 0) : 0;
    if (!stack) {
        count_loss(cpu, now);
        return 0;
    }
    __builtin_memset(stack, 0, sizeof(*stack));
    header_fill(&stack->header, now, TRACE_STACK, ids.tid);
    stack->header.size = sizeof(*stack) + room;
    stack->pid = ids.pid;
    stack->parent_pid = forked_from();
    return stack;
}

/*
 * Of the current thread; `since_ns` is 0 for a sleep. Most programs have no frame pointers, so the
 * stack is copied, to be unwound only for a spike. Before Linux 5.15, the kernel walks it, from a
 * hook's `context`.
 */
INLINE void emit_stack(void *context, struct trace_cpu *cpu, struct ids ids, uint64_t now,
                       uint64_t since_ns, enum system_call call, uint32_t room)
{
    struct trace_stack *stack;
    if (config.has_task_regs) {
        if (!(stack = begin_stack(cpu, ids, now, room + PYTHON_SAMPLE_BYTES)))
            return;
        read_registers(stack, user_registers());
        if (since_ns)
            go_choose_stack(stack);
        stack->header.flags = STACK_IS_COPY;
        stack->header.flags |= timer_was_due(stretch_of(ids.tid, now)) ? STACK_TIMER_DUE : 0;
        stack->below = since_ns ? RED_ZONE : 0;
        stack->size = copy_stack(stack, room);
        python_add_to_stack(stack, since_ns, room);
    } else {
        if (!context || !(stack = begin_stack(cpu, ids, now, STACK_WALK_BYTES)))
            return;
        long size = bpf_get_stack(context, stack->data, STACK_WALK_BYTES, BPF_F_USER_STACK);
        stack->size = size > 0 ? size : 0;
        stack->ip = *(uint64_t *)stack->data;
    }
    stack->header.flags |= since_ns ? 0 : STACK_ASLEEP;
    stack->since_ns = since_ns;
    stack->call = call;
    bpf_ringbuf_submit(stack, BPF_RB_NO_WAKEUP);
}

INLINE void set_timer(struct trace_cpu *cpu, uint64_t now, uint64_t after_ns)
{
    uint32_t number = bpf_get_smp_processor_id();
    struct stack_timer *own = config.has_timers ? bpf_map_lookup_elem(&stack_timers, &number) : 0;
    if (own && !bpf_timer_start(&own->timer, after_ns, 0))
        cpu->sample_due_ns = now + after_ns;
}

/* Our timer leaves a thread alone for twice what its stretches often take, within limits. */
INLINE uint64_t patience(const struct stretch *stretch)
{
    uint64_t ns = 2 * (uint64_t)stretch->usual_ns[stretch->has_request & 1];
    return ns < OVERDUE_NS ? OVERDUE_NS : ns < PATIENCE_MAX_NS ? ns : PATIENCE_MAX_NS;
}

/* A thread that polls for input only looks overdue, and must not be interrupted. */
INLINE bool may_interrupt(const struct stretch *stretch, uint64_t now)
{
    return stretch->serves && now - stretch->paused_ns < LATELY_NS;
}

INLINE void keep_periodic(struct trace_cpu *cpu, uint64_t now)
{
    if (now < cpu->periodic.until_ns && cpu->sample_due_ns <= now)
        set_timer(cpu, now, cpu->periodic.every_ns);
}

INLINE void sample_stretch(void *context, struct trace_cpu *cpu, struct stretch *stretch,
                           struct ids ids, uint64_t now)
{
    uint64_t ran_ns = now - stretch->began_ns, gap_ns = stretch->sampled_ns / 8;
    uint64_t least_ns = patience(stretch);
    gap_ns = gap_ns < least_ns / 4 ? least_ns / 4 : gap_ns;
    gap_ns = gap_ns < OVERDUE_NS ? OVERDUE_NS : gap_ns;
    gap_ns = gap_ns > SAMPLE_GAP_MAX_NS ? SAMPLE_GAP_MAX_NS : gap_ns;
    /* The spans of a thread that is watched for them begin and end unseen. */
    if (!stretch->serves && task_has(ids.tid, TASK_HOLDING))
        gap_ns = OVERDUE_NS;
    if (ran_ns >= OVERDUE_NS && ran_ns >= stretch->sampled_ns + gap_ns - gap_ns / 4) {
        emit_stack(context, cpu, ids, now, stretch->first_ns, current_call().call,
                   TRACE_STACK_BYTES);
        stretch->sampled_ns = ran_ns;
    }
    /* Unless this is our timer, only a stretch that is overdue already is worth setting it for. */
    uint64_t next_ns = stretch->sampled_ns + gap_ns;
    uint64_t after_ns = (next_ns > least_ns ? next_ns : least_ns) - ran_ns;
    bool is_set = cpu->sample_due_ns > now && cpu->sample_due_ns <= now + after_ns;
    if (ran_ns >= least_ns / 2 && may_interrupt(stretch, now) && !is_set)
        set_timer(cpu, now, after_ns);
}

/* In a timer interrupt, ours or not. */
INLINE void sample_if_overdue(void *context, struct trace_cpu *cpu, uint64_t now)
{
    struct ids ids = current_ids();
    struct stretch *stretch = thread_watched(ids) ? stretch_of(ids.tid, now) : 0;
    if (stretch && !stretch->is_off_cpu && stretch->began_ns <= now) {
        sample_stretch(context, cpu, stretch, ids, now);
        if (stretch->serves && !may_interrupt(stretch, now))
            cpu->periodic.until_ns = 0;
    }
    keep_periodic(cpu, now);
}

/* The next stretch like this one should be found early enough to sample most of it. */
INLINE void note_overdue(struct trace_cpu *cpu, struct stretch *stretch, uint64_t ran_ns,
                         uint64_t now)
{
    struct periodic *periodic = &cpu->periodic;
    uint64_t ns = ran_ns * PERIODIC_TIMES, most_ns = PERIOD_MAX_NS;
    if (periodic->until_ns > now) {
        ns += periodic->until_ns - now;
        /* Shorter ones may still be coming. */
        most_ns = 2 * periodic->every_ns < most_ns ? 2 * periodic->every_ns : most_ns;
    }
    periodic->until_ns = now + (ns < LATELY_NS ? ns : LATELY_NS);
    ns = ran_ns / 3 < most_ns ? ran_ns / 3 : most_ns;
    periodic->every_ns = ns > PERIOD_MIN_NS ? ns : PERIOD_MIN_NS;
    stretch->periodic = *periodic;
}

INLINE void begin_stretch(struct stretch *stretch, uint64_t now, bool has_request)
{
    stretch->began_ns = stretch->first_ns = now;
    stretch->sampled_ns = 0;
    stretch->is_off_cpu = false;
    stretch->has_request = has_request;
}

INLINE void end_stretch(struct trace_cpu *cpu, struct stretch *stretch, uint64_t now)
{
    uint64_t ran_ns = now - stretch->began_ns;
    uint32_t *usual_ns = &stretch->usual_ns[stretch->has_request & 1];
    /* Nearly always, which spares the rest. */
    if (ran_ns < OVERDUE_NS / 2 && *usual_ns < OVERDUE_NS / 2)
        return;
    if (stretch->has_request && ran_ns >= patience(stretch) && ran_ns < FOUND_BY_TICKS_NS)
        note_overdue(cpu, stretch, ran_ns, now);
    uint32_t step_ns = *usual_ns / 32 + 1000;
    if (ran_ns < *usual_ns)
        *usual_ns -= *usual_ns > step_ns ? step_ns : *usual_ns;
    else if (*usual_ns < FOUND_BY_TICKS_NS)
        *usual_ns += 3 * step_ns;
}

/* After a read or a send, once TASK_HOLDING says what it did. */
INLINE void stacks_note_call(struct trace_cpu *cpu, struct ids ids, uint64_t now, bool replies)
{
    struct stretch *stretch = stretch_of(ids.tid, now);
    if (!stretch)
        return;
    end_stretch(cpu, stretch, now);
    begin_stretch(stretch, now, task_has(ids.tid, TASK_HOLDING));
    stretch->is_resting = false;
    stretch->serves |= stretch->has_request && task_has(ids.tid, TASK_SERVES);
    if (replies)
        stretch->paused_ns = now;
    if (stretch->periodic.until_ns > cpu->periodic.until_ns)
        cpu->periodic = stretch->periodic;
    if (may_interrupt(stretch, now))
        keep_periodic(cpu, now);
}

/* A thread that holds a request wakes another of its process. */
INLINE void stacks_note_handover(struct task_struct *task, uint32_t tid, uint32_t waker_tid,
                                 uint64_t now)
{
    struct stretch *stretch = stretch_of(tid, now);
    if (!stretch)
        return;
    stretch->is_resting = false;
    if (!task_has(waker_tid, TASK_SERVES))
        return;
    stretch->serves = true;
    if (!config.has_task_regs || task_has(tid, TASK_SERVES))
        return;
    /* Now and then it is only handed a lock. */
    uint64_t site = site_of(task);
    if (site == stretch->idle_site)
        stretch->idle_lead += stretch->idle_lead < IDLE_LEAD_MAX;
    else if (stretch->idle_lead)
        stretch->idle_lead--;
    else
        stretch->idle_site = site;
}

/* A thread that has had none lately may overdraw, so that a busy neighbour cannot starve it. */
INLINE void sample_sleep(void *context, struct trace_cpu *cpu, struct stretch *stretch,
                         struct ids ids, enum system_call call, uint64_t now)
{
    uint64_t burst_ns = SLEEP_STACK_BURST * SLEEP_STACK_EVERY_NS, oldest = now - burst_ns;
    if (cpu->stack_credit_ns > now + (now - stretch->sleep_sampled_ns > burst_ns ? burst_ns : 0))
        return;
    stretch->sleep_sampled_ns = now;
    bool is_rare = cpu->stack_credit_ns < oldest - 4 * SLEEP_STACK_EVERY_NS;
    cpu->stack_credit_ns =
        (cpu->stack_credit_ns > oldest ? cpu->stack_credit_ns : oldest) + SLEEP_STACK_EVERY_NS;
    /* Most sleeps turn out to be on time, so where they are many, each gets one page. */
    if (is_rare)
        emit_stack(context, cpu, ids, now, 0, call, TRACE_STACK_BYTES);
    else
        emit_stack(context, cpu, ids, now, 0, call, STACK_PAGE);
}

/* Such waits are many, and where they fall in the program says nothing: only the holder does. */
INLINE void sample_gil_wait(struct trace_cpu *cpu, struct ids ids, uint64_t now)
{
    struct trace_stack *stack = begin_stack(cpu, ids, now, 0);
    if (!stack)
        return;
    stack->header.flags = STACK_ASLEEP | STACK_AWAITS_GIL;
    python_add_gil(stack);
    bpf_ringbuf_submit(stack, BPF_RB_NO_WAKEUP);
}

/* Whether it cannot be waiting for work, so that requests may queue behind the sleep. */
INLINE bool is_held_up(const struct stretch *stretch, enum system_call call, uint32_t state)
{
    enum call_sort sort = call_sort(call);
    return stretch->serves && ((state & TASK_UNINTERRUPTIBLE) || sort == SORT_WRITES ||
                               sort == SORT_LOCKS || sort == SORT_SLEEPS || sort == SORT_REAPS);
}

/* The current thread, which is watched, leaves its CPU. The hook has no room to inline this. */
static __attribute__((noinline)) void stacks_note_leaving(void *context, struct trace_cpu *cpu,
                                                          const struct trace_switch *event,
                                                          uint32_t state)
{
    struct ids ids = {event->header.tid, event->pid};
    uint64_t now = event->header.time_ns;
    struct stretch *stretch = stretch_of(ids.tid, now);
    if (!stretch)
        return;
    if (state) {
        stretch->paused_ns = now;
        if (config.has_task_regs &&
            (event->call == SYSCALL_epoll_wait || event->call == SYSCALL_epoll_pwait))
            note_deadline(stretch, now);
        /* A worker may take requests from a queue unseen, until it is back where it waits for them.
         */
        bool holds = task_has(ids.tid, TASK_HOLDING);
        if (config.has_task_regs && stretch->idle_site && !task_has(ids.tid, TASK_SERVES)) {
            stretch->is_resting = stretch->idle_site == site_of(bpf_get_current_task_btf());
            holds = !stretch->is_resting;
        }
        if (python_awaits_gil(ids, event->call))
            sample_gil_wait(cpu, ids, now);
        else if (holds || is_held_up(stretch, event->call, state))
            sample_sleep(context, cpu, stretch, ids, event->call, now);
        if (!holds) {
            end_stretch(cpu, stretch, now);
            begin_stretch(stretch, now, false);
        }
    }
    stretch->left_ns = now;
    stretch->is_off_cpu = true;
}

/* A watched thread gets a CPU. */
INLINE void stacks_note_arrival(uint32_t tid, uint64_t now)
{
    struct stretch *stretch = stretch_of(tid, now);
    if (!stretch || !stretch->is_off_cpu)
        return;
    stretch->began_ns += now - stretch->left_ns;
    /* A timer that came due meanwhile can run only now. */
    if (stretch->deadline_ns > stretch->left_ns && stretch->deadline_ns < now)
        stretch->deadline_ns = now;
    if (stretch->paused_ns == stretch->left_ns)
        stretch->paused_ns = now;
    stretch->is_off_cpu = false;
    stretch->has_request = !stretch->is_resting && task_has(tid, TASK_HOLDING);
}
