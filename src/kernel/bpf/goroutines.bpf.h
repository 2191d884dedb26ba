/* SPDX-License-Identifier: GPL-2.0-only */
/* Reports which goroutine a thread has at timer interrupts, switches and wake-ups. */
#pragma once

#include "kernel/bpf/go_watch.bpf.h"

#define GO_PERMIT_STOPPED 3
#define GO_SAMPLE_GAP_NS 200000
/* A thread that loses its CPU so soon after a socket call is taken to be still in it. */
#define GO_CALL_NS 30000
/* A shorter wait needs no holder. */
#define GO_LONG_WAIT_NS 500000

/* The start of a p. */
struct go_permit {
    uint32_t id, status;
    uint64_t link;
    uint32_t time_slices, unused;
};

struct go_current {
    uint64_t g, p;
};

/* An m has its g, one or two other words, and then p, nextp and oldp, where a call puts its p. */
INLINE struct go_current go_current_of(const struct go_offsets *go, uint64_t m)
{
    uint64_t words[6];
    bpf_probe_read_user(words, sizeof(words), (void *)(m + go->m_goroutine));
    uint64_t near = words[2] ? words[2] : words[4], far = words[3] ? words[3] : words[5];
    __asm__ volatile("" : "+r"(near), "+r"(far));
    return (struct go_current){words[0],
                               go->m_permit == go->m_goroutine + 2 * sizeof(uint64_t) ? near : far};
}

/* Returns whether that p has stopped the world. */
INLINE bool go_note_time_slice(uint64_t p, struct trace_goroutine *event)
{
    struct go_permit permit;
    if (!p || bpf_probe_read_user(&permit, sizeof(permit), (void *)p))
        return false;
    event->time_slice = (permit.id << 22) + permit.time_slices;
    return permit.status == GO_PERMIT_STOPPED;
}

/*
 * A goroutine that makes another runnable leaves it as its p's next to run, the only sign of who
 * had a mutex. Returns what that one had parked on, if a request has waited long for the same.
 */
INLINE uint64_t go_released_by(const struct go_process *process, uint64_t p, uint64_t now)
{
    uint64_t woken = p && process->has_parked ? go_word(p + process->offsets.p_next) : 0;
    uint64_t object = woken ? go_awaited_by(&process->offsets, woken) : 0;
    if (!object)
        return 0;
    const struct go_awaited *awaited = &process->awaited[go_index(go_hash(object), GO_REMEMBERED)];
    return awaited->object == object && now - awaited->since_ns >= GO_LONG_WAIT_NS ? object : 0;
}

/* Returns whether the thread has a goroutine. */
VERIFIED_ONCE int go_report_thread(uint32_t place, uint32_t tid, uint64_t m, uint32_t is_leaving,
                                   uint64_t now)
{
    struct go_process *process = go_process_at(place);
    if (!process)
        return false;
    const struct go_offsets *go = &process->offsets;
    struct go_current current = go_current_of(go, m);
    struct trace_cpu *cpu = current.g || !is_leaving ? this_cpu() : 0;
    if (!cpu)
        return false;
    task_change(tid, 0, TASK_WATCHED);
    EVENT(struct trace_goroutine, event, now, TRACE_GOROUTINE, tid);
    event.header.flags = SEEN_RUNNING;
    event.pid = process->pid;
    if (current.g) {
        struct go_identity identity = go_identity_of(go, current.g);
        bool is_in_call = identity.status == GO_IN_CALL;
        event.id = identity.id;
        event.parent = go->g_parent ? go_word(current.g + go->g_parent) : 0;
        if (go_note_time_slice(current.p, &event) && !is_in_call)
            event.collector = COLLECTOR_STOPS;
        else if (current.p && !is_in_call && go_word(current.p + go->p_mark_mode))
            event.collector = COLLECTOR_MARKS;
        else if (identity.status == GO_WAITING)
            event.collector = COLLECTOR_ASSISTED;
        if (is_leaving && (is_in_call || system_call_number() >= 0))
            event.header.flags = SEEN_IN_CALL;
        struct go_watched *watched = go_watched_at(process, go_find_watched(place, event.id));
        if (watched)
            go_end_state(process, watched, &event);
        if (is_leaving)
            event.object = go_released_by(process, current.p, now);
    }
    emit(cpu, &event.header, sizeof(event));
    return current.g != 0;
}

VERIFIED_ONCE int go_sample_sleep(uint32_t tid, uint32_t pid, uint64_t now)
{
    struct trace_cpu *cpu = config.has_task_regs ? this_cpu() : 0;
    struct stretch *stretch = cpu ? stretch_of(tid, now) : 0;
    if (stretch)
        sample_sleep(0, cpu, stretch, (struct ids){tid, pid}, current_call().call, now);
    return 0;
}

/* Whether the thread sleeps in a call that Go's scheduler waits in. */
INLINE bool go_may_be_idle(void)
{
    enum call_sort sort =
        config.has_task_regs ? call_sort(call_of_number(system_call_number())) : SORT_POLLS;
    return sort == SORT_POLLS || sort == SORT_FUTEX || sort == SORT_SLEEPS;
}

/* These three programs are attached only once a Go process has been met. */

/* It runs after the hook that reports the switch, and so can use that one's time. */
SEC("tp_btf/sched_switch")
int go_thread_leaves(uint64_t *arguments)
{
    struct ids ids = task_ids((struct task_struct *)arguments[1]);
    uint32_t place = ids.pid ? go_place_of(ids.pid) : GO_PROCESSES;
    struct go_process *process = go_process_at(place);
    struct trace_cpu *cpu = process ? this_cpu() : 0;
    if (!cpu)
        return 0;
    uint64_t now = cpu->switched_ns;
    struct go_thread *thread = go_thread_of(&process->offsets, ids, now);
    struct stretch *stretch = stretch_of(ids.tid, now);
    if (!thread || !stretch)
        return 0;
    /* A thread that the hook does not watch has no stretch to tell by. */
    bool sleeps = stretch->paused_ns == now || stretch->left_ns != now;
    if (!sleeps && now - thread->called_ns < GO_CALL_NS)
        return 0;
    if (sleeps && !go_look(place, ids.tid, now) && go_may_be_idle())
        return 0;
    /* Any goroutine's blocking call may hold up a request. */
    if (go_report_thread(place, ids.tid, thread->m, true, now) && stretch->paused_ns == now &&
        stretch->sleep_sampled_ns != now)
        go_sample_sleep(ids.tid, ids.pid, now);
    return 0;
}

SEC("tp_btf/hrtimer_expire_entry")
int go_timer_expires(uint64_t *arguments)
{
    struct ids ids = current_ids();
    uint32_t place = ids.pid ? go_place_of(ids.pid) : GO_PROCESSES;
    struct go_process *process = go_process_at(place);
    if (!process)
        return 0;
    uint64_t now = bpf_ktime_get_ns();
    struct go_thread *thread = go_thread_of(&process->offsets, ids, now);
    if (!thread || now - thread->sampled_ns < GO_SAMPLE_GAP_NS)
        return 0;
    thread->sampled_ns = now;
    go_report_thread(place, ids.tid, thread->m, false, now);
    go_look(place, ids.tid, now);
    return 0;
}

/* A goroutine that makes another runnable wakes a thread for it, unless one is looking for work. */
SEC("tp_btf/sched_waking")
int go_thread_wakes(uint64_t *arguments)
{
    struct ids ids = current_ids();
    if (!ids.pid || task_ids((struct task_struct *)arguments[0]).pid != ids.pid)
        return 0;
    uint32_t place = go_place_of(ids.pid);
    struct go_process *process = go_process_at(place);
    struct trace_cpu *cpu = process && process->has_parked ? this_cpu() : 0;
    if (!cpu || cpu->irq_entered_ns || cpu->softirq_entered_ns)
        return 0;
    const struct go_offsets *go = &process->offsets;
    EVENT(struct trace_goroutine, event, bpf_ktime_get_ns(), TRACE_GOROUTINE, ids.tid);
    struct go_thread *thread = go_thread_of(go, ids, event.header.time_ns);
    uint64_t g = thread ? go_word(thread->m + go->m_goroutine) : 0;
    uint64_t p = g ? go_word(thread->m + go->m_permit) : 0;
    if (!(event.object = go_released_by(process, p, event.header.time_ns)))
        return 0;
    struct trace_stack registers;
    read_registers(&registers, user_registers());
    event.header.flags = SEEN_WAKING;
    event.id = go_identity_of(go, g).id;
    event.parent = go->g_parent ? go_word(g + go->g_parent) : 0;
    event.pid = ids.pid;
    event.stack =
        go_note_stack(process, registers.ip, registers.frame_pointer, event.header.time_ns);
    go_note_time_slice(p, &event);
    /* It may hold the lock again, and then what it does meanwhile is wanted. */
    uint32_t at = go_find_watched(place, event.id);
    bool is_new = at >= GO_WATCHED;
    struct go_watched *watched =
        go_watched_at(process, is_new ? go_watch(place, g, event.id, event.header.time_ns) : at);
    if (watched) {
        watched->is_holder |= is_new;
        watched->since_ns = event.header.time_ns;
        go_end_state(process, watched, &event);
    }
    emit(cpu, &event.header, sizeof(event));
    return 0;
}
