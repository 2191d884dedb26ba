/* SPDX-License-Identifier: GPL-2.0-only */
/* Reports which goroutine a thread has at timer interrupts and switches, and which ones wake
 * others. */
#pragma once

#include "kernel/bpf/go_watch.bpf.h"

#define GO_PERMIT_STOPPED 3
/* Several timers can expire in one interrupt. */
#define GO_SAMPLE_GAP_NS 50000

/* The start of a p. */
struct go_permit {
    uint32_t id, status;
    uint64_t link;
    uint32_t time_slices, unused;
};

/* A thread in a call has put its p aside. */
INLINE uint64_t go_permit_of(const struct go_offsets *go, uint64_t m)
{
    uint64_t permits[3];
    bpf_probe_read_user(permits, sizeof(permits), (void *)(m + go->m_permit));
    return permits[0] ? permits[0] : permits[2];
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
 * A goroutine that makes another runnable leaves it as its p's next to run. That is the only sign
 * of who had a mutex. Returns what that other one had parked on, if a watched one has waited long
 * there.
 */
INLINE uint64_t go_released_by(const struct go_process *process, uint64_t p, uint64_t now)
{
    uint64_t woken = p && process->parked_ns ? go_word(p + process->offsets.p_next) : 0;
    uint64_t object = woken ? go_awaited_by(&process->offsets, woken) : 0;
    const struct go_awaited *awaited = &process->awaited[go_index(go_hash(object), GO_REMEMBERED)];
    return awaited->object == object && now - awaited->since_ns >= OVERDUE_NS ? object : 0;
}

enum go_tenancy {
    GO_NOT_SEEN,
    GO_IDLE,
    GO_BUSY,
};

/* At a timer interrupt, or as the thread leaves its CPU. Returns an enum go_tenancy. */
VERIFIED_ONCE int go_report_thread(uint32_t tid, uint32_t pid, uint32_t is_leaving, uint64_t now)
{
    const struct go_offsets *go = go_offsets_of(pid);
    struct go_thread *thread = go ? go_thread_of(go, (struct ids){tid, pid}, now) : 0;
    struct trace_cpu *cpu = this_cpu();
    if (!thread || !cpu || (!is_leaving && now - thread->sampled_ns < GO_SAMPLE_GAP_NS))
        return GO_NOT_SEEN;
    uint64_t g = go_word(thread->m + go->m_goroutine);
    if (is_leaving && !g)
        return GO_IDLE;
    task_change(tid, 0, TASK_WATCHED);
    EVENT(struct trace_goroutine, event, now, TRACE_GOROUTINE, tid);
    event.header.flags = SEEN_RUNNING;
    event.pid = pid;
    if (!is_leaving)
        thread->sampled_ns = now;
    if (g) {
        struct go_identity identity = go_identity_of(go, g);
        uint64_t p = go_permit_of(go, thread->m);
        bool is_in_call = identity.status == GO_IN_CALL;
        event.id = identity.id;
        event.parent = go->g_parent ? go_word(g + go->g_parent) : 0;
        if (go_note_time_slice(p, &event) && !is_in_call)
            event.collector = COLLECTOR_STOPS;
        else if (p && !is_in_call && go_word(p + go->p_mark_mode))
            event.collector = COLLECTOR_MARKS;
        else if (identity.status == GO_WAITING)
            event.collector = COLLECTOR_ASSISTED;
        if (is_leaving && (is_in_call || system_call_number() >= 0))
            event.header.flags = SEEN_IN_CALL;
        uint32_t place = go_place_of(pid);
        struct go_process *process = go_process_at(place);
        struct go_watched *watched =
            process ? go_watched_at(process, go_find_watched(place, event.id)) : 0;
        if (watched)
            go_end_state(process, watched, &event);
        if (process && is_leaving)
            event.object = go_released_by(process, p, now);
    }
    emit(cpu, &event.header, sizeof(event));
    return g ? GO_BUSY : GO_IDLE;
}

/* These three programs are attached only once a Go process has been met. */

/* It runs after the hook that reports the switch, and so can use that one's time. */
SEC("tp_btf/sched_switch")
int go_thread_leaves(uint64_t *arguments)
{
    struct ids ids = task_ids((struct task_struct *)arguments[1]);
    uint32_t place = ids.pid ? go_place_of(ids.pid) : GO_PROCESSES;
    struct trace_cpu *cpu = place < GO_PROCESSES ? this_cpu() : 0;
    uint32_t tenancy = cpu ? go_report_thread(ids.tid, ids.pid, true, cpu->switched_ns) : 0;
    if (!cpu || tenancy == GO_NOT_SEEN)
        return 0;
    /* Any goroutine's blocking call may hold up a request. */
    struct stretch *stretch = stretch_of(ids.tid, cpu->switched_ns);
    if (tenancy == GO_BUSY && stretch && stretch->paused_ns == cpu->switched_ns &&
        stretch->sleep_sampled_ns != cpu->switched_ns)
        sample_sleep(0, cpu, stretch, ids, current_call().call, cpu->switched_ns);
    go_look(place, ids.tid, bpf_ktime_get_ns());
    return 0;
}

SEC("tp_btf/hrtimer_expire_entry")
int go_timer_expires(uint64_t *arguments)
{
    struct ids ids = current_ids();
    uint32_t place = ids.pid ? go_place_of(ids.pid) : GO_PROCESSES;
    uint64_t now = place < GO_PROCESSES ? bpf_ktime_get_ns() : 0;
    if (now && go_report_thread(ids.tid, ids.pid, false, now) != GO_NOT_SEEN)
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
    struct trace_cpu *cpu = process && process->parked_ns ? this_cpu() : 0;
    const struct go_offsets *go = cpu ? go_offsets_of(ids.pid) : 0;
    if (!go || cpu->irq_entered_ns || cpu->softirq_entered_ns)
        return 0;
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
    event.stack = go_note_stack(place, registers.ip, registers.frame_pointer, event.header.time_ns);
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
