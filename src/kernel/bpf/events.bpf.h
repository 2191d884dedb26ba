/* SPDX-License-Identifier: GPL-2.0-only */
/* The way out to user space: each CPU's lane, and the kernel's rings for what a lane cannot take.
 */
#pragma once

#include "kernel/bpf/common.bpf.h"

/* Starts an event on the stack. Older verifiers want even its padding set. */
#define EVENT(type, name, now, event_kind, event_tid) \
    type name __attribute__((aligned(8)));            \
    __builtin_memset(&name, 0, sizeof(name));         \
    header_fill((struct trace_header *)&name, now, event_kind, event_tid)

#define FRESH(place) (*(volatile __typeof__(place) *)&(place))

SHARED_ARRAY(lanes, struct lane_page, 1); /* the loader sizes both */

struct ring {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 65536);
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __array(values, struct ring);
} rings SEC(".maps");

INLINE void header_fill(struct trace_header *header, uint64_t now, enum trace_kind kind,
                        uint32_t tid)
{
    *header = (struct trace_header){
        .time_ns = now, .kind = kind, .cpu = bpf_get_smp_processor_id(), .tid = tid};
}

INLINE void *ring_of(uint16_t cpu_number)
{
    uint32_t index = cpu_number % config.ring_count;
    return bpf_map_lookup_elem(&rings, &index);
}

INLINE void count_loss(struct trace_cpu *cpu, uint64_t now)
{
    if (!cpu->first_drop_ns)
        cpu->first_drop_ns = now;
    cpu->last_drop_ns = now;
    cpu->dropped++;
}

/*
 * Only this CPU writes here, but one program can interrupt or preempt another, and then it is
 * refused. The counts only rise, so reading `entered` last never hides a program that is inside.
 * Returns where to write `size` bytes, if there is `room`; lane_leave() must then follow.
 */
INLINE void *lane_enter(struct trace_lane *lane, uint32_t cpu_number, uint32_t room, uint32_t size)
{
    __sync_fetch_and_add(&lane->entered, size);
    uint64_t position = FRESH(lane->produced), left = position + FRESH(lane->refused);
    uint32_t index =
        cpu_number * config.lane_pages + (position / LANE_PAGE_BYTES & (config.lane_pages - 1));
    struct lane_page *page = bpf_map_lookup_elem(&lanes, &index);
    if (!page || FRESH(lane->entered) != left + size ||
        position + room - FRESH(lane->consumed) > config.lane_pages * LANE_PAGE_BYTES) {
        __sync_fetch_and_add(&lane->refused, size);
        return 0;
    }
    return &page->words[position % LANE_PAGE_BYTES / sizeof(uint64_t)];
}

INLINE void lane_leave(struct trace_lane *lane, uint32_t size)
{
    __asm__ volatile("" ::: "memory");
    FRESH(lane->produced) += size;
}

/*
 * Sends the first `size` bytes of an event that has room for `capacity`, a constant. Waking the
 * reader would cost an interrupt; it drains on a timer.
 */
INLINE void emit_part(struct trace_cpu *cpu, struct trace_header *event, uint32_t capacity,
                      uint32_t size)
{
    event->size = size;
    uint64_t *place = config.lane_pages && capacity <= LANE_EVENT_MAX
                          ? lane_enter(&cpu->lane, event->cpu, capacity, size)
                          : 0;
    if (place) {
        /* A copy of fixed length needs no call or loop. The next event overwrites the excess. */
        __builtin_memcpy(place, event, capacity);
        lane_leave(&cpu->lane, size);
        return;
    }
    void *ring = ring_of(event->cpu);
    if (ring && bpf_ringbuf_output(ring, event, size, BPF_RB_NO_WAKEUP))
        count_loss(cpu, event->time_ns);
}

INLINE void emit(struct trace_cpu *cpu, struct trace_header *event, uint32_t size)
{
    emit_part(cpu, event, size, size);
}

/* Leaves out the event's last member, `tail`, unless it is used. */
#define EMIT_WITH_TAIL(cpu, event, tail, is_used)                                   \
    _Static_assert(__builtin_offsetof(__typeof__(event), tail) % 8 == 0, "pad it"); \
    emit_part(cpu, &(event).header, sizeof(event),                                  \
              (is_used) ? sizeof(event) : __builtin_offsetof(__typeof__(event), tail))

/* Reports the segment that waits in `arriving`, if any. */
INLINE void emit_arriving(struct trace_cpu *cpu, struct trace_packet *arriving)
{
    if (!arriving->socket)
        return;
    emit(cpu, &arriving->header, sizeof(*arriving));
    arriving->socket = 0;
}

/* Reports the running thread's page faults since the last time that it was here. */
INLINE void count_faults(struct trace_cpu *cpu, struct task_struct *task, uint32_t tid,
                         uint64_t now)
{
    uint32_t total = BPF_CORE_READ(task, min_flt) + BPF_CORE_READ(task, maj_flt);
    if (tid && cpu->counted_tid == tid && total != cpu->fault_count) {
        EVENT(struct trace_fault, faults, now, TRACE_FAULT, tid);
        faults.since_ns = cpu->counted_ns;
        faults.count = total - cpu->fault_count;
        emit(cpu, &faults.header, sizeof(faults));
    }
    cpu->counted_ns = now;
    cpu->counted_tid = tid;
    cpu->fault_count = total;
}

INLINE void emit_header(struct trace_cpu *cpu, enum trace_kind kind, uint32_t tid)
{
    EVENT(struct trace_header, header, bpf_ktime_get_ns(), kind, tid);
    emit(cpu, &header, sizeof(header));
}
