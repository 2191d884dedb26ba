/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Reports which goroutine makes a socket call, and which ones a reader starts. The hooks have
 * little stack to spare, so this is done in steps that pass on their state in a map.
 */
#pragma once

#include "kernel/bpf/goroutines.bpf.h"

#define GO_ID_BATCH 16
#define GO_CHILDREN_MAX 48
#define GO_QUICK_NS 50000

/* What a socket call says of the goroutine that makes it. */
enum go_call_kind {
    GO_CALLS, /* it sends to a service, or reads the reply */
    GO_REPLIES,
    GO_READS_REQUEST,
    GO_FINDS_NO_REQUEST,
};

struct go_call {
    struct trace_goroutine event, as_parent;
    uint64_t g, p;
    uint32_t place, at; /* of its process, and its own among the watched */
    uint32_t queued;    /* how many goroutines its p has queued since its last read */
    uint32_t may_start; /* goroutines for its requests, so `ids` has been read */
    struct {
        uint64_t next, end;
        uint32_t queue_head, queue_tail;
    } ids; /* of its p */
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(uint32_t));
    __uint(value_size, sizeof(struct go_call));
} go_calls SEC(".maps");

INLINE struct go_call *this_go_call(void)
{
    uint32_t zero = 0;
    return config.has_task_regs ? bpf_map_lookup_elem(&go_calls, &zero) : 0;
}

/* A request that its reader answers at once needs no more sightings, which spares most of them. */
INLINE bool go_ends_quickly(struct go_process *process, const struct go_thread *thread,
                            enum go_call_kind kind, uint64_t socket, uint64_t now)
{
    uint64_t at = go_index(thread->at, GO_WATCHED);
    struct go_watched *watched = &process->watched[at];
    if (socket != thread->socket || now - thread->called_ns >= GO_QUICK_NS || process->has_parked ||
        watched->unchanged_ns)
        return false;
    if (kind == GO_REPLIES) {
        watched->has_replied = true;
        process->is_used.each[at] = GO_SELDOM_LOOKED_AT;
        return true;
    }
    if (kind != GO_FINDS_NO_REQUEST ||
        go_word(thread->m + process->offsets.m_goroutine) != watched->g)
        return false;
    process->is_used.each[at] = GO_UNUSED;
    return true;
}

/* Returns whether there is a sighting to finish. */
VERIFIED_ONCE int go_begin_call(uint32_t tid, uint32_t pid, enum go_call_kind kind, uint64_t socket,
                                uint64_t now)
{
    struct go_call *call = this_go_call();
    if (!call)
        return false;
    call->place = go_claim_place(pid, now);
    struct go_process *process = go_process_at(call->place);
    if (!process)
        return false;
    const struct go_offsets *go = &process->offsets;
    struct go_thread *thread = go_thread_of(go, (struct ids){tid, pid}, now);
    if (!thread)
        return false;
    bool is_quick = go_ends_quickly(process, thread, kind, socket, now);
    thread->called_ns = now;
    if (is_quick)
        return false;
    thread->socket = 0;
    struct go_current current = go_current_of(go, thread->m);
    if (!current.g)
        return false;
    call->g = current.g;
    call->p = current.p;
    __builtin_memset(&call->event, 0, sizeof(call->event));
    header_fill(&call->event.header, now - 1, TRACE_GOROUTINE, tid);
    call->event.header.flags = SEEN_IN_CALL;
    call->event.pid = pid;
    call->event.id = go_identity_of(go, call->g).id;
    call->at = go_find_watched(call->place, call->event.id);
    /* One that answered its last request itself is back in the same place, and starts no handler.
     */
    uint64_t home = go_index(go_hash(call->event.id), GO_WATCHED);
    if (kind == GO_READS_REQUEST && call->at >= GO_WATCHED && !process->is_used.each[home] &&
        process->watched[home].id == call->event.id && process->watched[home].g == call->g)
        call->at = home;
    struct go_watched *watched = go_watched_at(process, call->at);
    call->may_start = kind == GO_READS_REQUEST
                          ? !watched || !watched->has_replied
                          : kind == GO_FINDS_NO_REQUEST && watched && watched->time_slice;
    if (kind == GO_FINDS_NO_REQUEST && !call->may_start)
        return watched != 0;
    if (kind == GO_READS_REQUEST && !call->may_start) {
        thread->socket = socket;
        thread->at = call->at;
    }
    if (kind == GO_CALLS && !process->makes_calls)
        process->makes_calls = true;
    if (call->may_start || process->makes_calls || process->has_parked)
        go_note_time_slice(call->p, &call->event);
    if (call->may_start && call->p)
        bpf_probe_read_user(&call->ids, sizeof(call->ids), (void *)(call->p + go->p_ids));
    if (kind < GO_READS_REQUEST)
        call->event.object = go_released_by(process, call->p, now);
    if (kind == GO_CALLS && go->g_parent)
        call->event.parent = go_word(call->g + go->g_parent);
    return true;
}

/*
 * A reader is back for more. If its time slice has not ended, the ids that its p has given out
 * since are its children's. Returns how many there are.
 */
VERIFIED_ONCE int go_count_children(void)
{
    struct go_call *call = this_go_call();
    struct go_process *process = call ? go_process_at(call->place) : 0;
    struct go_watched *reader = process ? go_watched_at(process, call->at) : 0;
    if (!reader || !call->may_start || !reader->time_slice ||
        reader->time_slice != call->event.time_slice)
        return 0;
    uint64_t count = call->ids.next - reader->next_id, first_count = count;
    call->queued = call->ids.queue_tail - reader->queue_tail;
    if (call->ids.end != reader->next_id + reader->ids_left) {
        first_count = reader->ids_left;
        count = first_count + GO_ID_BATCH - (call->ids.end - call->ids.next);
        count += call->queued + 1 >= count + GO_ID_BATCH ? GO_ID_BATCH : 0;
    }
    struct trace_cpu *cpu = count && count <= GO_CHILDREN_MAX ? this_cpu() : 0;
    if (!cpu)
        return 0;
    struct trace_goroutine *event = &call->as_parent;
    *event = call->event;
    event->header.flags = SEEN_AS_PARENT;
    event->children.first_id = reader->next_id;
    event->children.end_id = call->ids.next;
    event->children.first_count = first_count;
    event->children.count = count;
    emit(cpu, &event->header, sizeof(*event));
    return count;
}

/*
 * The last child is its p's next to run, and that is number 0 here. The others were put in the p's
 * queue, among any that the reader woke. Returns whether there are more to look at.
 */
VERIFIED_ONCE int go_watch_child(uint32_t number)
{
    struct go_call *call = this_go_call();
    struct go_process *process = call ? go_process_at(call->place) : 0;
    if (!process)
        return false;
    const struct trace_goroutine *parent = &call->as_parent;
    uint64_t in_queue = process->offsets.p_ids + sizeof(call->ids) +
                        (call->ids.queue_tail - number) % GO_QUEUE_SIZE * sizeof(uint64_t);
    uint64_t g = go_word(call->p + (number ? in_queue : process->offsets.p_next));
    uint64_t id = g ? go_identity_of(&process->offsets, g).id : 0;
    if (id - parent->children.first_id < parent->children.first_count ||
        parent->children.end_id - id - 1 < parent->children.count - parent->children.first_count)
        go_watch(call->place, g, id, parent->header.time_ns);
    return number < call->queued;
}

/* A goroutine is watched from reading a request until it finds no other to read. */
VERIFIED_ONCE int go_end_call(enum go_call_kind kind)
{
    struct go_call *call = this_go_call();
    struct go_process *process = call ? go_process_at(call->place) : 0;
    if (!process)
        return 0;
    if (kind == GO_READS_REQUEST && call->at >= GO_WATCHED)
        call->at = go_watch(call->place, call->g, call->event.id, call->event.header.time_ns);
    struct go_watched *watched = go_watched_at(process, call->at);
    if (watched) {
        go_end_state(process, watched, &call->event);
        watched->time_slice =
            kind == GO_READS_REQUEST && call->may_start ? call->event.time_slice : 0;
        watched->has_replied =
            kind == GO_REPLIES || (watched->has_replied && kind != GO_READS_REQUEST);
    }
    if (watched && kind == GO_READS_REQUEST) {
        watched->since_ns = call->event.header.time_ns;
        watched->is_holder = false;
        watched->next_id = call->ids.next;
        watched->ids_left = call->ids.end - call->ids.next;
        watched->queue_tail = call->ids.queue_tail;
    }
    if (watched && kind != GO_CALLS)
        process->is_used.each[go_index(call->at, GO_WATCHED)] =
            kind == GO_READS_REQUEST ? GO_LOOKED_AT
            : kind == GO_REPLIES     ? GO_SELDOM_LOOKED_AT
                                     : GO_UNUSED;
    struct trace_cpu *cpu =
        kind != GO_FINDS_NO_REQUEST || call->event.unchanged_ns ? this_cpu() : 0;
    if (cpu)
        emit(cpu, &call->event.header, sizeof(call->event));
    return 0;
}

INLINE bool has_met_go(void)
{
    struct trace_tables *shared = config.has_task_regs ? shared_tables() : 0;
    return shared && shared->has_go;
}

/* Just before the call's own event, whose time is `now`. */
INLINE void go_note_call(struct ids ids, enum go_call_kind kind, struct sock *sk, uint64_t now)
{
    if (!has_met_go() || !go_begin_call(ids.tid, ids.pid, kind, as_number(sk), now))
        return;
    if (kind >= GO_READS_REQUEST && go_count_children())
        for (uint32_t number = 0; number <= GO_CHILDREN_MAX && go_watch_child(number);)
            number++;
    go_end_call(kind);
}
