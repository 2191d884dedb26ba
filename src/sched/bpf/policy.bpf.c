/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * One sched_ext scheduler for all five policies: they differ only in what moves a thread's virtual
 * time. Each CPU has its own queue and virtual clock, which its run queue's lock protects. CPUs
 * only ever pull work, because the kernel then checks affinity for us.
 */
#include "sched/bpf/clocks.bpf.h"
#include "sched/bpf/sched_ext.bpf.h"

#define SLICE_NS 2000000
/* A slice ends only at a tick, so fifo's must be long for nice to scale them. */
#define FIFO_SLICE_NS 10000000
#define FIFO_SLICE_MAX_NS 100000000
/* The most credit that a sleep can earn. */
#define SLEEPER_CREDIT_NS 3000000
/* A thread that wakes this far behind the running one takes its CPU. */
#define PREEMPT_LEAD_NS 1000000
#define BALANCE_EVERY_NS 16000000
#define NEIGHBOURS_MAX 1024
/* The kernel reads its clock once for both halves of a switch. */
#define SAME_SWITCH_NS 2000

const volatile struct policy_config settings SEC(".rodata.policy");

struct thread_state {
    int64_t vtime;
    int64_t place; /* its key in the queue */
    int cpu;       /* whose clock those two are on; -1 at first */
    bool keeps_place;
    /* pcsched: what has not been charged yet. */
    int64_t used_ns, overrun_ns;
    uint64_t requests;
};

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct thread_state);
} threads SEC(".maps");

SHARED_ARRAY(policy_cpus, struct policy_cpu, 1); /* the loader sizes it */
SHARED_ARRAY(ending, struct policy_exit, 1);

INLINE struct policy_cpu *cpu_numbered(uint32_t number)
{
    return bpf_map_lookup_elem(&policy_cpus, &number);
}

INLINE struct thread_state *state_of(struct task_struct *task)
{
    return bpf_task_storage_get(&threads, task, 0, 0);
}

INLINE int64_t weighted(int64_t ns, uint32_t weight)
{
    return (uint64_t)ns * SCX_NORMAL_WEIGHT / weight;
}

INLINE uint64_t slice_of(struct task_struct *task)
{
    if (settings.policy != POLICY_FIFO)
        return SLICE_NS;
    uint64_t slice = (uint64_t)ext(task)->scx.weight * (FIFO_SLICE_NS / SCX_NORMAL_WEIGHT);
    return slice < FIFO_SLICE_MAX_NS ? slice : FIFO_SLICE_MAX_NS;
}

/* The policy's clock on that CPU, brought up to date if it is older than `stale_ns`. */
INLINE int64_t read_clock(uint32_t number, int64_t now, int64_t stale_ns)
{
    if (settings.policy != POLICY_IRQA && settings.policy != POLICY_ACCA)
        return now;
    uint32_t zero = 0;
    struct trace_cpu *ledger = bpf_map_lookup_elem(&cpus, &number);
    struct cpu_charges *cpu = bpf_map_lookup_percpu_elem(&charges, &zero, number);
    if (!ledger || !cpu)
        return now;
    if (now - cpu->clocks.updated_ns > stale_ns)
        charge_clocks_update(&cpu->clocks, now, interrupt_time(ledger, cpu, now));
    return charge_clock(&cpu->clocks, settings.policy);
}

/* A thread keeps its lead or lag when it changes CPU. */
INLINE void move_to(struct thread_state *thread, int number, const struct policy_cpu *cpu)
{
    if (thread->cpu == number)
        return;
    const struct policy_cpu *from = cpu_numbered(thread->cpu);
    thread->cpu = number;
    if (settings.policy == POLICY_FIFO)
        return;
    int64_t lead = from ? thread->vtime - from->vtime : 0;
    thread->vtime = cpu->vtime + (lead > -SLEEPER_CREDIT_NS ? lead : -SLEEPER_CREDIT_NS);
    thread->place = cpu->vtime;
}

/* Requests are priced when their thread sleeps. One that runs on for a slice pays by time. */
INLINE int64_t price_requests(struct thread_state *thread, struct policy_cpu *cpu, int64_t used_ns,
                              bool sleeps)
{
    thread->used_ns += used_ns;
    thread->requests += cpu->requests;
    cpu->requests = 0;
    if (!sleeps && thread->used_ns < SLICE_NS)
        return 0;
    int64_t charge = charge_requests(&cpu->price, &thread->overrun_ns, thread->used_ns,
                                     thread->used_ns < SLICE_NS ? thread->requests : 0);
    thread->used_ns = 0;
    thread->requests = 0;
    return charge;
}

/* Charges the running thread for the time since its last bill. */
INLINE void bill(struct thread_state *thread, struct policy_cpu *cpu, int64_t now, bool sleeps)
{
    if (!cpu->weight || settings.policy == POLICY_FIFO)
        return;
    int64_t clock = read_clock(thread->cpu, now, 0), charge = clock - cpu->billed_clock_ns;
    charge = charge > 0 ? charge : 0;
    if (settings.policy == POLICY_PCSCHED)
        charge = price_requests(thread, cpu, charge, sleeps);
    thread->vtime += weighted(charge, cpu->weight);
    cpu->running_vtime = thread->vtime;
    cpu->billed_ns = now;
    cpu->billed_clock_ns = clock;
}

INLINE void end_outranking(struct policy_cpu *cpu, int64_t now)
{
    int64_t since = cpu->outranked_since_ns;
    cpu->outranked_since_ns = 0;
    if (since)
        cpu->outranked_ns += now - since;
}

SEC("struct_ops")
int choose_cpu(uint64_t *arguments)
{
    bool is_idle = false;
    return scx_bpf_select_cpu_dfl((struct task_struct *)arguments[0], (int)arguments[1],
                                  arguments[2], &is_idle);
}

INLINE void take_place(struct thread_state *thread, const struct policy_cpu *cpu, int64_t now)
{
    if (settings.policy == POLICY_FIFO && !thread->keeps_place)
        thread->vtime = now;
    else if (settings.policy != POLICY_FIFO && thread->vtime - cpu->vtime < -SLEEPER_CREDIT_NS)
        thread->vtime = cpu->vtime - SLEEPER_CREDIT_NS;
    thread->keeps_place = false;
    thread->place = thread->vtime;
}

INLINE bool deserves_cpu(const struct policy_cpu *cpu, int64_t vtime, int64_t now)
{
    return settings.policy != POLICY_FIFO && cpu->weight &&
           cpu->running_vtime + weighted(now - cpu->billed_ns, cpu->weight) - vtime >
               PREEMPT_LEAD_NS;
}

SEC("struct_ops")
int enqueue(uint64_t *arguments)
{
    struct task_struct *task = (struct task_struct *)arguments[0];
    uint64_t flags = arguments[1];
    int number = scx_bpf_task_cpu(task);
    struct policy_cpu *cpu = cpu_numbered(number);
    struct thread_state *thread = state_of(task);
    if (!cpu)
        return 0;
    int64_t now = bpf_ktime_get_ns(), vtime = settings.policy == POLICY_FIFO ? now : cpu->vtime;
    if (thread) {
        move_to(thread, number, cpu);
        take_place(thread, cpu, now);
        vtime = thread->place;
    }
    queue_insert(task, number, slice_of(task), vtime, flags);
    if (!cpu->weight && !cpu->outranked_since_ns)
        cpu->outranked_since_ns = now;

    if (flags & SCX_ENQ_WAKEUP) {
        if (deserves_cpu(cpu, vtime, now))
            scx_bpf_kick_cpu(number, SCX_KICK_PREEMPT);
    } else if (ext(task)->nr_cpus_allowed > 1) {
        /* It did not pass through choose_cpu(), so an idle CPU may be there to take it. */
        int idle = scx_bpf_pick_idle_cpu(ext(task)->cpus_ptr, 0);
        if (idle >= 0)
            scx_bpf_kick_cpu(idle, SCX_KICK_IDLE);
    }
    return 0;
}

/* Takes a thread from the next CPU in turn, if that has at least `least` waiting. */
INLINE bool pull(struct policy_cpu *cpu, uint32_t own, int least)
{
    uint32_t number = cpu->next_neighbour++ % settings.cpu_count;
    if (number == own || scx_bpf_dsq_nr_queued(number) < least || !queue_take(number))
        return false;
    struct policy_cpu *other = cpu_numbered(number);
    if (other && !scx_bpf_dsq_nr_queued(number))
        other->outranked_since_ns = 0;
    return true;
}

/* Evens out the queues' lengths. Pulling for a difference of one shares the odd thread around. */
INLINE bool balance(struct policy_cpu *cpu, uint32_t own, int runnable, int64_t now)
{
    if (settings.cpu_count == 1 || now - cpu->balanced_ns < BALANCE_EVERY_NS)
        return false;
    cpu->balanced_ns = now;
    return pull(cpu, own, runnable > 0 ? runnable : 1);
}

SEC("struct_ops")
int dispatch(uint64_t *arguments)
{
    uint32_t number = (uint32_t)arguments[0];
    struct task_struct *current = (struct task_struct *)arguments[1];
    struct policy_cpu *cpu = cpu_numbered(number);
    if (!cpu)
        return 0;
    int64_t now = bpf_ktime_get_ns();
    bool can_go_on = current && (ext(current)->scx.flags & SCX_TASK_QUEUED);
    if (balance(cpu, number, scx_bpf_dsq_nr_queued(number) + can_go_on, now))
        return 0;
    if (!current || !can_go_on) {
        if (queue_take(number))
            return 0;
        cpu->outranked_since_ns = 0;
        for (uint32_t i = 0; i < NEIGHBOURS_MAX && i < settings.cpu_count; i++)
            if (pull(cpu, number, 1))
                break;
        return 0;
    }

    /* The thread whose slice has ended is not in the queue yet, but may still be the most due. */
    struct thread_state *thread = state_of(current);
    if (thread)
        bill(thread, cpu, now, false);
    bool yields =
        settings.policy == POLICY_FIFO || !thread || queue_has_one_due(number, thread->vtime);
    if (yields && queue_take(number))
        return 0;
    if (thread && thread->vtime - cpu->vtime > 0)
        cpu->vtime = thread->vtime;
    set_slice(current, slice_of(current));
    return 0;
}

SEC("struct_ops")
int running(uint64_t *arguments)
{
    struct task_struct *task = (struct task_struct *)arguments[0];
    int number = scx_bpf_task_cpu(task);
    struct policy_cpu *cpu = cpu_numbered(number);
    struct thread_state *thread = state_of(task);
    if (!cpu)
        return 0;
    int64_t now = bpf_ktime_get_ns();
    end_outranking(cpu, now);
    cpu->weight = ext(task)->scx.weight;
    cpu->requests = 0;
    cpu->billed_ns = now;
    cpu->billed_clock_ns = read_clock(number, now, SAME_SWITCH_NS);
    if (!thread)
        return 0;
    move_to(thread, number, cpu);
    if (thread->place - cpu->vtime > 0)
        cpu->vtime = thread->place;
    cpu->running_vtime = thread->vtime;
    return 0;
}

SEC("struct_ops")
int stopping(uint64_t *arguments)
{
    struct task_struct *task = (struct task_struct *)arguments[0];
    bool is_runnable = (bool)arguments[1];
    int number = scx_bpf_task_cpu(task);
    struct policy_cpu *cpu = cpu_numbered(number);
    struct thread_state *thread = state_of(task);
    if (!cpu)
        return 0;
    int64_t now = bpf_ktime_get_ns();
    if (thread)
        bill(thread, cpu, now, !is_runnable);
    cpu->weight = 0;
    if (is_runnable || scx_bpf_dsq_nr_queued(number) > 0)
        cpu->outranked_since_ns = now;
    /* With some slice left it would wait for this CPU alone; in our queue, others can take it. */
    if (thread && is_runnable && ext(task)->scx.slice && ext(task)->nr_cpus_allowed > 1) {
        thread->keeps_place = now - thread->place < FIFO_SLICE_MAX_NS;
        set_slice(task, 0);
    }
    return 0;
}

SEC("struct_ops")
int tick(uint64_t *arguments)
{
    if (settings.policy == POLICY_IRQA || settings.policy == POLICY_ACCA)
        update_these_clocks();
    return 0;
}

SEC("struct_ops")
int enable(uint64_t *arguments)
{
    struct thread_state *thread = bpf_task_storage_get(&threads, (struct task_struct *)arguments[0],
                                                       0, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (thread)
        *thread = (struct thread_state){.cpu = -1};
    return 0;
}

SEC("struct_ops.s")
int start(uint64_t *arguments)
{
    for (uint32_t number = 0; number < settings.cpu_count; number++) {
        int code = scx_bpf_create_dsq(number, -1);
        if (code)
            return code;
    }
    return 0;
}

SEC("struct_ops")
int end(uint64_t *arguments)
{
    struct scx_exit_info *info = (struct scx_exit_info *)arguments[0];
    uint32_t zero = 0;
    struct policy_exit *exit = bpf_map_lookup_elem(&ending, &zero);
    if (!exit)
        return 0;
    bpf_probe_read_kernel_str(exit->reason, sizeof(exit->reason), info->reason);
    bpf_probe_read_kernel_str(exit->message, sizeof(exit->message), info->msg);
    exit->has_ended = 1;
    return 0;
}

SEC("tp_btf/sock_send_length")
int request_sent(uint64_t *arguments)
{
    struct policy_cpu *cpu = cpu_numbered(bpf_get_smp_processor_id());
    if (cpu && (int)arguments[1] > 0)
        cpu->requests++;
    return 0;
}

SEC("tp_btf/softirq_exit")
int softirq_done(uint64_t *arguments)
{
    on_softirq_done();
    return 0;
}

SEC("tp_btf/sched_wakeup")
int clock_wakeup(uint64_t *arguments)
{
    on_wakeup((struct task_struct *)arguments[0]);
    return 0;
}

SEC(".struct_ops.link")
struct sched_ext_ops scheduler = {
    .select_cpu = (void *)choose_cpu,
    .enqueue = (void *)enqueue,
    .dispatch = (void *)dispatch,
    .tick = (void *)tick,
    .running = (void *)running,
    .stopping = (void *)stopping,
    .enable = (void *)enable,
    .init = (void *)start,
    .exit = (void *)end,
    .flags = SCX_OPS_SWITCH_PARTIAL,
    .name = "whylate",
};
