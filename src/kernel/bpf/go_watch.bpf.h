/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The goroutines that may hold requests. Parking one makes no kernel event, so they are looked at
 * whenever a thread of their process leaves its CPU or is interrupted by a timer.
 *
 * CPUs share a process's table with no lock. A race can lose a sighting, but not make one up: an
 * entry counts only while its g still has its id.
 *
 * Functions that are not static are verified once, and not at each turn of a loop. They can take
 * only numbers.
 */
#pragma once

#include "kernel/bpf/go_threads.bpf.h"
#include "kernel/bpf/stacks.bpf.h"

#define GO_PROCESSES 64
#define GO_WATCHED 256
#define GO_WAYS 4 /* the places where an entry, of either table, may lie */
#define GO_REMEMBERED 128
#define GO_FRAMES 40
/* An entry that is this old makes room for another. */
#define GO_STALE_NS 10000000000ULL
/* Looks take at most this share of one CPU, after a burst. */
#define GO_LOOK_PART 100
#define GO_LOOK_BURST_NS 50000000ULL
#define GO_SELDOM_NS 1000000ULL
/* A stack is sent again after about a second, in case the reader lost it. */
#define GO_RESEND_SHIFT 30
/* A process is checked to be still the same program about every 16 ms. */
#define GO_RENEWAL_SHIFT 24
#define VERIFIED_ONCE __attribute__((noinline))

/* Of an entry. After a reply, more of it may follow, but mostly its goroutine only tidies up. */
enum go_use {
    GO_UNUSED,
    GO_LOOKED_AT,
    GO_SELDOM_LOOKED_AT,
};

struct go_watched {
    uint64_t g, id;
    uint64_t since_ns;
    uint64_t unchanged_ns; /* 0 unless `state` has been reported, and is off any thread */
    uint32_t state;        /* its status, and its count of stops */
    /* From its last read, for finding the goroutines that it then starts. */
    uint32_t time_slice, queue_tail;
    uint8_t ids_left;
    uint8_t is_holder; /* it is watched only because another waited for it */
    uint8_t
        has_replied; /* since its last read. This outlasts the watch, until the entry is reused */
    uint64_t next_id;
};

struct go_process {
    uint32_t pid;
    struct go_offsets offsets;
    uint64_t used_ns;
    uint8_t has_parked; /* a goroutine that holds a request was parked at the last look */
    uint8_t makes_calls;
    /* Those above are seldom written, so that CPUs go on sharing their line. */
    uint64_t credit_ns __attribute__((aligned(64)));
    uint64_t skipped_ns, thorough_ns; /* when a look was last left out; or left nobody out */
    union {
        uint8_t each[GO_WATCHED];
        uint64_t words[GO_WATCHED / sizeof(uint64_t)];
    } is_used;
    struct go_watched watched[GO_WATCHED];
    /* By hash: the stacks that were sent, and what watched goroutines have parked on. */
    uint32_t sent[GO_REMEMBERED];
    struct go_awaited {
        uint64_t object, since_ns;
    } awaited[GO_REMEMBERED];
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, GO_PROCESSES);
    __uint(key_size, sizeof(uint32_t));
    __uint(value_size, sizeof(struct go_process));
} go_processes SEC(".maps");

/* So that the compiler keeps the mask that shows the verifier its bounds. */
INLINE uint64_t go_index(uint64_t number, uint32_t count)
{
    __asm__ volatile("" : "+r"(number));
    return number & (count - 1);
}

INLINE uint32_t go_hash(uint64_t number)
{
    return (number * 0x9e3779b97f4a7c15ULL) >> 32;
}

INLINE struct go_process *go_process_at(uint32_t place)
{
    return config.has_task_regs ? bpf_map_lookup_elem(&go_processes, &place) : 0;
}

/* GO_PROCESSES if it has none. */
INLINE uint32_t go_place_of(uint32_t pid)
{
    for (uint32_t way = 0; way < GO_WAYS; way++) {
        struct go_process *process = go_process_at((pid + way) % GO_PROCESSES);
        if (process && process->pid == pid)
            return (pid + way) % GO_PROCESSES;
    }
    return GO_PROCESSES;
}

/* The same for any process, but takes one over for a Go process that has none. */
VERIFIED_ONCE int go_claim_place(uint32_t pid, uint64_t now)
{
    uint32_t place = go_place_of(pid);
    struct go_process *process = go_process_at(place);
    if (process && now >> GO_RENEWAL_SHIFT == process->used_ns >> GO_RENEWAL_SHIFT)
        return place;
    const struct go_offsets *go = go_offsets_of(pid);
    if (!go) {
        if (process)
            process->pid = 0;
        return GO_PROCESSES;
    }
    /* The last owner's entries then fail their check. */
    for (uint32_t way = 0; way < GO_WAYS && !process; way++) {
        place = (pid + way) % GO_PROCESSES;
        process = go_process_at(place);
        if (process && process->pid && (int64_t)(now - process->used_ns) < (int64_t)GO_STALE_NS)
            process = 0;
    }
    if (!process)
        return GO_PROCESSES;
    process->offsets = *go;
    process->used_ns = now;
    process->pid = pid;
    return place;
}

/* Its place among the watched; or GO_WATCHED. */
VERIFIED_ONCE int go_find_watched(uint32_t place, uint64_t id)
{
    struct go_process *process = go_process_at(place);
    for (uint32_t way = 0; process && way < GO_WAYS; way++) {
        uint64_t at = go_index(go_hash(id) + way, GO_WATCHED);
        if (process->is_used.each[at] && process->watched[at].id == id)
            return at;
    }
    return GO_WATCHED;
}

INLINE struct go_watched *go_watched_at(struct go_process *process, uint32_t at)
{
    return at < GO_WATCHED ? &process->watched[go_index(at, GO_WATCHED)] : 0;
}

INLINE bool go_has_ended(const struct go_watched *watched, struct go_identity identity)
{
    return identity.id != watched->id || identity.status == GO_DEAD;
}

/* For one that is not watched yet. Returns its place; or GO_WATCHED if there is no room. */
VERIFIED_ONCE int go_watch(uint32_t place, uint64_t g, uint64_t id, uint64_t now)
{
    struct go_process *process = go_process_at(place);
    for (uint32_t way = 0; process && way < GO_WAYS; way++) {
        uint64_t at = go_index(go_hash(id) + way, GO_WATCHED);
        struct go_watched *entry = &process->watched[at];
        if (process->is_used.each[at] && (int64_t)(now - entry->since_ns) < (int64_t)GO_STALE_NS &&
            (entry->unchanged_ns ||
             !go_has_ended(entry, go_identity_of(&process->offsets, entry->g))))
            continue;
        *entry = (struct go_watched){g, id, now};
        process->is_used.each[at] = GO_LOOKED_AT;
        return at;
    }
    return GO_WATCHED;
}

/* Says how long the state that was last reported is known to have lasted, and ends it. */
INLINE void go_end_state(const struct go_process *process, struct go_watched *watched,
                         struct trace_goroutine *event)
{
    event->unchanged_ns = watched->unchanged_ns;
    event->has_gap = watched->unchanged_ns && process->skipped_ns > watched->unchanged_ns;
    watched->unchanged_ns = 0;
}

/* Go always keeps frame pointers: each points at its caller's, with the return address after it. */
struct go_frame {
    uint64_t caller, return_address;
};

VERIFIED_ONCE int go_send_stack(uint32_t hash, uint64_t pc, uint64_t frame_pointer)
{
    struct trace_cpu *cpu = config.has_task_regs ? this_cpu() : 0;
    struct trace_stack *stack =
        cpu ? begin_stack(cpu, current_ids(), bpf_ktime_get_ns(), GO_FRAMES * sizeof(uint64_t)) : 0;
    if (!stack)
        return 0;
    struct go_frame frame = {frame_pointer};
    uint32_t count = 0;
    for (; count < GO_FRAMES && frame.caller; count++) {
        bpf_probe_read_user(&frame, sizeof(frame), (void *)frame.caller);
        ((uint64_t *)stack->data)[count] = frame.return_address;
    }
    stack->header.flags = STACK_OF_GOROUTINE;
    stack->size = count * sizeof(uint64_t);
    stack->ip = pc;
    stack->sp = hash;
    bpf_ringbuf_submit(stack, BPF_RB_NO_WAKEUP);
    return 0;
}

VERIFIED_ONCE int go_hash_stack(uint64_t sum, uint64_t frame_pointer)
{
    struct go_frame frame = {frame_pointer};
    for (uint32_t count = 0; config.has_task_regs && count < GO_FRAMES && frame.caller; count++) {
        bpf_probe_read_user(&frame, sizeof(frame), (void *)frame.caller);
        sum = (sum ^ sum >> 29 ^ frame.return_address) * 0x9e3779b97f4a7c15ULL;
    }
    return sum >> 32 | 1;
}

/* Returns a hash of the stack, which it sends unless it has lately. */
INLINE uint32_t go_note_stack(struct go_process *process, uint64_t pc, uint64_t frame_pointer,
                              uint64_t now)
{
    uint32_t hash = go_hash_stack(pc + process->pid, frame_pointer);
    uint32_t mark = hash + (uint32_t)(now >> GO_RESEND_SHIFT);
    uint32_t *sent = &process->sent[go_index(hash >> 1, GO_REMEMBERED)];
    if (*sent != mark) {
        *sent = mark;
        go_send_stack(hash, pc, frame_pointer);
    }
    return hash;
}

/*
 * What a goroutine parked on: the first argument of the function that parked it. That still needs
 * it afterwards, so it lies where tracebacks find arguments, at the bottom of its caller's frame.
 */
INLINE uint64_t go_awaited_by(const struct go_offsets *go, uint64_t g)
{
    uint64_t frame = go_word(g + go->g_saved_frame_pointer);
    frame = frame ? go_word(frame) : 0;
#ifdef WHYLATE_BPF_ARM64
    frame = frame ? go_word(frame) : 0;
#endif
    return frame ? go_word(frame + sizeof(struct go_frame)) : 0;
}

/* Two looks that give the same saw one unbroken wait. 0 if it has ended. */
INLINE uint32_t go_state_of(const struct go_offsets *go, const struct go_watched *watched)
{
    struct go_identity identity = go_identity_of(go, watched->g);
    uint8_t stops;
    if (go_has_ended(watched, identity))
        return 0;
    bpf_probe_read_user(&stops, sizeof(stops), (void *)(watched->g + go->g_stops));
    return identity.status | (uint32_t)stops << 16 | 1U << 24;
}

INLINE enum sighting_kind go_kind_of(const struct go_offsets *go, uint64_t g, uint32_t state)
{
    uint32_t status = state & GO_STATUS_MASK;
    if (!state)
        return SEEN_ENDED;
    if (status == GO_RUNNABLE || status == GO_PREEMPTED)
        return SEEN_RUNNABLE;
    /* One that helps the collector is marked as waiting, but keeps its thread. */
    return status == GO_WAITING && !go_word(g + go->g_thread) ? SEEN_PARKED : SEEN_AWAKE;
}

INLINE void go_describe_wait(struct go_process *process, uint64_t g, struct trace_goroutine *event)
{
    const struct go_offsets *go = &process->offsets;
    uint64_t timer = go->g_timer ? go_word(g + go->g_timer) : g;
    event->sleep_end_ns = timer && go->sleep_end ? go_word(timer + go->sleep_end) : 0;
    event->object = go_awaited_by(go, g);
    event->stack = go_note_stack(process, go_word(g + go->g_saved + sizeof(uint64_t)),
                                 go_word(g + go->g_saved_frame_pointer), event->header.time_ns);
}

/* Reports a watched goroutine if it has changed. Returns whether a request is parked with it. */
VERIFIED_ONCE int go_look_at(uint32_t place, uint32_t at, uint32_t tid, uint64_t now)
{
    struct go_process *process = go_process_at(place);
    struct trace_cpu *cpu = this_cpu();
    if (!process || !cpu || !process->is_used.each[go_index(at, GO_WATCHED)])
        return false;
    struct go_watched *watched = &process->watched[go_index(at, GO_WATCHED)];
    bool is_stale = watched->is_holder && (int64_t)(now - watched->since_ns) > (int64_t)GO_STALE_NS;
    uint32_t state = is_stale ? 0 : go_state_of(&process->offsets, watched);
    if (watched->unchanged_ns && state == watched->state) {
        watched->unchanged_ns = now;
        return (state & GO_STATUS_MASK) == GO_WAITING && !watched->is_holder;
    }
    enum sighting_kind kind =
        is_stale ? SEEN_AWAKE : go_kind_of(&process->offsets, watched->g, state);
    bool waits = kind == SEEN_PARKED || kind == SEEN_RUNNABLE;
    if (!state)
        process->is_used.each[go_index(at, GO_WATCHED)] = GO_UNUSED;
    if (!waits && !watched->unchanged_ns)
        return false;
    EVENT(struct trace_goroutine, event, bpf_ktime_get_ns(), TRACE_GOROUTINE, tid);
    event.header.flags = kind;
    event.id = watched->id;
    event.pid = process->pid;
    if (kind == SEEN_PARKED)
        go_describe_wait(process, watched->g, &event);
    /* Another CPU may have run it meanwhile, or reported it. */
    if (waits && (go_state_of(&process->offsets, watched) != state ||
                  (watched->unchanged_ns && state == watched->state)))
        return false;
    go_end_state(process, watched, &event);
    watched->state = state;
    watched->unchanged_ns = waits ? event.header.time_ns : 0;
    emit(cpu, &event.header, sizeof(event));
    if (waits && process->is_used.each[go_index(at, GO_WATCHED)])
        process->is_used.each[go_index(at, GO_WATCHED)] = GO_LOOKED_AT;
    if (kind != SEEN_PARKED || watched->is_holder)
        return false;
    struct go_awaited *awaited = &process->awaited[go_index(go_hash(event.object), GO_REMEMBERED)];
    if (awaited->object != event.object)
        *awaited = (struct go_awaited){event.object, event.header.time_ns};
    return true;
}

/* At those of a word of `is_used` whose bytes are set in `wanted`. */
VERIFIED_ONCE int go_look_at_eight(uint32_t place, uint32_t word, uint64_t wanted, uint32_t tid,
                                   uint64_t now)
{
    uint32_t has_parked = false;
    for (uint32_t i = 0; i < sizeof(wanted); i++, wanted >>= 8)
        if ((uint8_t)wanted)
            has_parked |= go_look_at(place, word * sizeof(wanted) + i, tid, now);
    return has_parked;
}

/* Returns whether any may be watched. */
INLINE bool go_look(uint32_t place, uint32_t tid, uint64_t now)
{
    struct go_process *process = go_process_at(place);
    if (!process)
        return false;
    if (process->credit_ns > now) {
        process->skipped_ns = now;
        return true;
    }
    uint64_t uses = 0x0101010101010101 * GO_LOOKED_AT, began_ns = 0;
    if (now - process->thorough_ns >= GO_SELDOM_NS) {
        process->thorough_ns = now;
        uses = ~0ULL;
    }
    uint32_t has_parked = false;
    for (uint32_t word = 0; word < GO_WATCHED / sizeof(uint64_t); word++) {
        uint64_t wanted = process->is_used.words[word] & uses;
        if (wanted) {
            began_ns = began_ns ? began_ns : bpf_ktime_get_ns();
            has_parked |= go_look_at_eight(place, word, wanted, tid, now);
        }
    }
    if (process->has_parked != has_parked)
        process->has_parked = has_parked;
    uint64_t oldest = now - GO_LOOK_BURST_NS;
    if (began_ns)
        process->credit_ns = (process->credit_ns > oldest ? process->credit_ns : oldest) +
                             (bpf_ktime_get_ns() - began_ns) * GO_LOOK_PART;
    return began_ns != 0;
}
