/* SPDX-License-Identifier: GPL-2.0-only */
/* What happens to traced threads: sleeps, wake-ups, waits for a CPU, faults, forks and exits. */
#pragma once

#include "kernel/bpf/runtimes.bpf.h"
#include "kernel/bpf/stacks.bpf.h"

#define CGROUP_DEPTH_MAX 16
#define IDLE_EXIT ((uint32_t)-1)

INLINE bool counts_steal(struct task_struct *task)
{
    return bpf_core_field_exists(task->se.cfs_rq) &&
           bpf_core_field_exists(task->se.cfs_rq->rq->prev_steal_time_rq);
}

/* For a task that the verifier knows nothing of; a hook's argument can be read with no calls. */
INLINE uint64_t steal_total(struct task_struct *task)
{
    return counts_steal(task) ? BPF_CORE_READ(task, se.cfs_rq, rq, prev_steal_time_rq) : 0;
}

INLINE bool has_quotas(struct task_struct *task)
{
    return bpf_core_field_exists(task->se.cfs_rq) &&
           bpf_core_field_exists(task->se.cfs_rq->throttle_count);
}

INLINE uint64_t throttled_total(struct task_struct *task)
{
    return has_quotas(task) ? task->se.cfs_rq->tg->cfs_bandwidth.throttled_time : 0;
}

/* Throttling has no tracepoint, but shows in the task and its run queue. */
INLINE bool is_throttled(struct task_struct *task, char *cgroup, uint32_t capacity)
{
    bool throttled = bpf_core_field_exists(task->throttled)
                         ? task->throttled
                         : has_quotas(task) && task->se.cfs_rq->throttle_count > 0;
    if (throttled && has_quotas(task))
        bpf_probe_read_kernel_str(cgroup, capacity,
                                  BPF_CORE_READ(task, se.cfs_rq, tg, css.cgroup, kn, name));
    return throttled;
}

/* The kernel counts priorities downwards, to -1 for a deadline task. */
INLINE uint8_t rank_of(struct task_struct *task)
{
    int priority = task->prio;
    return priority < MAX_RT_PRIO ? MAX_RT_PRIO - 1 - priority : 0;
}

/*
 * Whether the real-time tasks of its CPU, or of its cgroup there, have used up their share. From
 * Linux 6.12 the fair server then runs ordinary tasks, and is queued as a deadline task meanwhile.
 */
INLINE bool lacks_runtime(struct task_struct *task)
{
    if (bpf_core_field_exists(task->se.cfs_rq) &&
        BPF_CORE_READ(task, se.cfs_rq, rq, dl.dl_nr_running))
        return true;
    if (!bpf_core_field_exists(((struct rt_rq *)0)->rt_throttled))
        return false;
    if (bpf_core_field_exists(task->rt.rt_rq))
        return BPF_CORE_READ(task, rt.rt_rq, rt_throttled);
    return bpf_core_field_exists(task->se.cfs_rq) &&
           BPF_CORE_READ(task, se.cfs_rq, rq, rt.rt_throttled);
}

/* How long the task has waited for CPUs in all. The kernel adds a wait only after its switch. */
INLINE uint64_t waited_total(struct task_struct *task)
{
    if (!bpf_core_field_exists(task->sched_info.run_delay) ||
        !bpf_core_field_exists(task->se.cfs_rq))
        return 0;
    uint64_t queued_ns = task->sched_info.last_queued;
    return task->sched_info.run_delay + (queued_ns ? task->se.cfs_rq->rq->clock - queued_ns : 0);
}

/* A pool's worker may never use a socket, so it is followed once a request's holder wakes it. */
INLINE bool is_handed_a_request(const struct trace_cpu *cpu, struct ids woken)
{
    if (config.process_bits || cpu->irq_entered_ns || cpu->softirq_entered_ns)
        return false;
    struct ids waker = current_ids();
    if (waker.pid != woken.pid || !task_has(waker.tid, TASK_HOLDING))
        return false;
    task_change(woken.tid, 0, TASK_WATCHED);
    return true;
}

INLINE void emit_wake(struct trace_cpu *cpu, struct task_struct *task, struct ids ids)
{
    EVENT(struct trace_wake, wake, bpf_ktime_get_ns(), TRACE_WAKE, ids.tid);
    struct ids waker = {0};
    wake.means = means_of_wake(cpu, task, ids);
    if (cpu->irq_entered_ns || (cpu->softirq_entered_ns && cpu->softirq_vector != NET_RX_SOFTIRQ))
        wake.header.flags = WAKE_BY_INTERRUPT;
    else if (cpu->softirq_entered_ns)
        wake.header.flags = WAKE_BY_PACKET;
    else
        waker = current_ids();
    /* So that its stacks are sampled, and its calls seen. */
    if (waker.pid == ids.pid && task_has(waker.tid, TASK_HOLDING)) {
        task_change(ids.tid, 0, TASK_HOLDING);
        stacks_note_handover(task, ids.tid, waker.tid, wake.header.time_ns);
    }
    wake.waker_tid = waker.tid;
    wake.waker_pid = waker.pid;
    wake.rank = rank_of(task);
    wake.lacks_runtime = wake.rank && lacks_runtime(task);
    wake.throttled_ns = throttled_total(task);
    wake.header.flags |=
        is_throttled(task, wake.cgroup, sizeof(wake.cgroup)) ? SWITCH_THROTTLED : 0;
    EMIT_WITH_TAIL(cpu, wake, cgroup, wake.header.flags & SWITCH_THROTTLED);
}

SEC("tp_btf/sched_waking")
int thread_wakes(uint64_t *arguments)
{
    struct task_struct *task = (struct task_struct *)arguments[0];
    struct ids ids = task_ids(task);
    struct trace_cpu *cpu = this_cpu();
    if (cpu && (thread_watched(ids) || is_handed_a_request(cpu, ids)))
        emit_wake(cpu, task, ids);
    return 0;
}

INLINE uint32_t task_state(struct task_struct *task)
{
    if (bpf_core_field_exists(task->__state))
        return task->__state;
    return ((struct task_struct___before_5_14 *)task)->state;
}

INLINE void describe_next(struct trace_switch *event, struct task_struct *next, struct ids ids)
{
    event->next_tid = ids.tid;
    event->next_pid = ids.pid;
    event->next_rank = rank_of(next);
    event->next_is_idle = !next->pid;
    event->steal_ns = counts_steal(next) ? next->se.cfs_rq->rq->prev_steal_time_rq : 0;
    if (event->header.flags & SWITCH_NEXT_WATCHED) {
        event->next_throttled_ns = throttled_total(next);
        event->next_waited_ns = waited_total(next);
    }
}

SEC("tp_btf/sched_switch")
int threads_switch(uint64_t *arguments)
{
    struct task_struct *left = (struct task_struct *)arguments[1];
    struct task_struct *next = (struct task_struct *)arguments[2];
    struct trace_cpu *cpu = this_cpu();
    if (!cpu)
        return 0;
    uint64_t now = bpf_ktime_get_ns(), since = cpu->switched_ns;
    struct ids ids = task_ids(left), next_ids = task_ids(next);
    uint32_t state = (bool)arguments[0] ? 0 : task_state(left);
    uint8_t flags = (thread_watched(ids) ? SWITCH_LEFT_WATCHED : 0) |
                    (thread_watched(next_ids) ? SWITCH_NEXT_WATCHED : 0);
    cpu->switched_ns = now;
    cpu->switched_to = next->pid;
    cpu->queued_skb = cpu->looped_ns = 0;
    cpu->fault_tid = 0;
    if (config.counts_faults && flags) {
        count_faults(cpu, left, ids.tid, now);
        count_faults(cpu, next, (flags & SWITCH_NEXT_WATCHED) ? next_ids.tid : 0, now);
    }
    if (flags)
        cpu->interest_until_ns = now + INTEREST_NS;
    else if (now > cpu->interest_until_ns)
        return 0;

    EVENT(struct trace_switch, event, now, TRACE_SWITCH, ids.tid);
    flags |= (state ? 0 : SWITCH_RUNNABLE) | (left->pid ? 0 : SWITCH_LEFT_IDLE) |
             ((state & TASK_UNINTERRUPTIBLE) ? SWITCH_UNINTERRUPTIBLE : 0);
    event.pid = ids.pid;
    event.rank = rank_of(left);
    event.idle_state = cpu->idle_state;
    event.since_ns = since;
    if (flags & SWITCH_LEFT_WATCHED) {
        event.throttled_ns = throttled_total(left);
        event.waited_ns = waited_total(left);
        describe_sleep(cpu, &event, state);
        stacks_note_leaving(arguments, cpu, &event, state);
    }
    if (flags & SWITCH_NEXT_WATCHED)
        stacks_note_arrival(next_ids.tid, now);
    bpf_get_current_comm(event.name, sizeof(event.name));
    event.header.flags =
        flags | (is_throttled(left, event.cgroup, sizeof(event.cgroup)) ? SWITCH_THROTTLED : 0);
    describe_next(&event, next, next_ids);
    EMIT_WITH_TAIL(cpu, event, cgroup, event.header.flags & SWITCH_THROTTLED);
    return 0;
}

/*
 * Some kernels run no hook while certain tasks have the CPU, and so none for a switch away from
 * one. From Linux 6.16 this hook follows each switch, in the thread that it brought in.
 */
SEC("tp_btf/sched_exit_tp")
int thread_resumes(uint64_t *arguments)
{
    struct trace_cpu *cpu = this_cpu();
    struct task_struct *task = bpf_get_current_task_btf();
    if (!cpu || !(bool)arguments[0])
        return 0;
    if (cpu->switched_to == (uint32_t)task->pid)
        return 0;
    struct ids ids = task_ids(task);
    if (!thread_watched(ids))
        return 0;
    uint64_t now = bpf_ktime_get_ns();
    stacks_note_arrival(ids.tid, now);
    EVENT(struct trace_switch, event, now, TRACE_SWITCH, 0);
    event.header.flags = SWITCH_NEXT_WATCHED;
    event.since_ns = cpu->switched_ns;
    describe_next(&event, task, ids);
    EMIT_WITH_TAIL(cpu, event, cgroup, false);
    cpu->switched_ns = now;
    cpu->switched_to = task->pid;
    cpu->interest_until_ns = now + INTEREST_NS;
    return 0;
}

SEC("tp_btf/cpu_idle")
int cpu_idles(uint64_t *arguments)
{
    struct trace_cpu *cpu = this_cpu();
    if (cpu && (uint32_t)arguments[0] != IDLE_EXIT)
        cpu->idle_state = (uint32_t)arguments[0];
    return 0;
}

/* From x86's error code: the page is present, and the access a write. */
INLINE uint8_t fault_flags(uint64_t error_code)
{
    return (error_code & 3) == 3 ? FAULT_ON_PROTECTED : 0;
}

INLINE int on_fault(uint64_t address, uint8_t flags)
{
    struct ids ids = current_ids();
    struct trace_cpu *cpu = this_cpu();
    /* A fault in an interrupt is a failed peek at memory, ours perhaps, and costs the thread none.
     */
    if (!cpu || cpu->irq_entered_ns || cpu->softirq_entered_ns || !thread_watched(ids))
        return 0;
    EVENT(struct trace_fault, fault, bpf_ktime_get_ns(), TRACE_FAULT, ids.tid);
    fault.header.flags = flags;
    fault.address = address;
    emit(cpu, &fault.header, sizeof(fault));
    cpu->fault_tid = ids.tid;
    return 0;
}

SEC("tp_btf/page_fault_user")
int user_faults(uint64_t *arguments)
{
    return on_fault(arguments[0], fault_flags(arguments[2]));
}

/* As when a read copies into a buffer that has never been touched. */
SEC("tp_btf/page_fault_kernel")
int kernel_faults(uint64_t *arguments)
{
    /* A failed peek at memory, such as our copy of a stack, is not served and costs next to
     * nothing. */
    if ((int64_t)arguments[0] <= 0 ||
        BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), pagefault_disabled))
        return 0;
    return on_fault(arguments[0], fault_flags(arguments[2]));
}

/* handle_mm_fault is not told the error code. */
SEC("tp_btf/page_fault_user")
int fault_raised(uint64_t *arguments)
{
    struct trace_cpu *cpu = this_cpu();
    if (cpu)
        cpu->fault_flags = fault_flags(arguments[2]);
    return 0;
}

SEC("fentry/handle_mm_fault")
int fault_starts(uint64_t *arguments)
{
    struct trace_cpu *cpu = this_cpu();
    if (!cpu)
        return 0;
    uint8_t flags = cpu->fault_flags;
    cpu->fault_flags = 0;
    return on_fault(arguments[1], flags);
}

SEC("fexit/handle_mm_fault")
int fault_ends(uint64_t *arguments)
{
    struct ids ids = current_ids();
    struct trace_cpu *cpu = this_cpu();
    if (cpu && thread_watched(ids))
        emit_header(cpu, TRACE_FAULT_END, ids.tid);
    return 0;
}

/* A new page is counted once it is cleared or copied, which is near the end of its fault. */
SEC("tp_btf/rss_stat")
int page_counted(uint64_t *arguments)
{
    struct trace_cpu *cpu = this_cpu();
    if (!cpu || !cpu->fault_tid || !config.has_task_regs)
        return 0;
    if (system_call_number() < 0)
        emit_header(cpu, TRACE_FAULT_END, cpu->fault_tid);
    cpu->fault_tid = 0;
    return 0;
}

SEC("tp_btf/sched_process_fork")
int task_forks(uint64_t *arguments)
{
    struct ids parent = task_ids((struct task_struct *)arguments[0]);
    struct task_struct *task = (struct task_struct *)arguments[1];
    struct ids child = task_ids(task);
    uint8_t *bits = task_bits(parent.pid);
    uint8_t inherited = bits && child.pid == child.tid ? *bits & (TASK_BY_PID | TASK_BY_CGROUP) : 0;
    /* This also clears whatever an earlier holder of the pid left. */
    task_change(child.tid, 0xff, inherited);
    if (child.pid == child.tid)
        runtimes_note_fork(parent.pid, child.pid);
    /* A thread's first wake-up passes no other hook, and may hand it a request. */
    struct trace_cpu *cpu = this_cpu();
    if (cpu && child.pid == parent.pid && task_has(parent.tid, TASK_HOLDING)) {
        task_change(child.tid, 0, TASK_WATCHED);
        emit_wake(cpu, task, child);
    }
    return 0;
}

SEC("tp_btf/sched_process_exit")
int task_exits(uint64_t *arguments)
{
    struct ids ids = task_ids((struct task_struct *)arguments[0]);
    struct trace_cpu *cpu = this_cpu();
    if (cpu && thread_watched(ids))
        emit_header(cpu, TRACE_EXIT, ids.tid);
    return 0;
}

SEC("tp_btf/sched_process_exec")
int task_execs(uint64_t *arguments)
{
    struct ids ids = task_ids((struct task_struct *)arguments[0]);
    struct trace_cpu *cpu = this_cpu();
    runtimes_forget(ids.pid);
    go_forget_thread(ids.tid);
    if (cpu && thread_watched(ids))
        emit_header(cpu, TRACE_EXEC, ids.tid);
    return 0;
}

SEC("tp_btf/cgroup_attach_task")
int task_changes_cgroup(uint64_t *arguments)
{
    struct cgroup *cgroup = (struct cgroup *)arguments[0];
    if (!config.cgroup_inode ||
        BPF_CORE_READ(cgroup, root, hierarchy_id) != config.cgroup_hierarchy)
        return 0;
    bool inside = BPF_CORE_READ(cgroup, kn, id) == config.cgroup_inode;
    struct cgroup_subsys_state *above = BPF_CORE_READ(cgroup, self.parent);
    for (int depth = 0; depth < CGROUP_DEPTH_MAX && above && !inside; depth++) {
        inside = BPF_CORE_READ(above, cgroup, kn, id) == config.cgroup_inode;
        above = BPF_CORE_READ(above, parent);
    }
    task_change(task_ids((struct task_struct *)arguments[2]).pid, TASK_BY_CGROUP,
                inside ? TASK_BY_CGROUP : 0);
    return 0;
}
