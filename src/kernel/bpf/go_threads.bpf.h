/* SPDX-License-Identifier: GPL-2.0-only */
/* Finds the goroutine that the current thread runs. A read that fails gives zeros. */
#pragma once

#include "kernel/bpf/runtimes.bpf.h"

#define GO_THREAD_SLOTS 4096
#define GO_THREAD_RETRY_NS 10000000ULL

/* From runtime/runtime2.go, where these numbers have never changed. */
enum go_status {
    GO_RUNNABLE = 1,
    GO_RUNNING = 2,
    GO_IN_CALL = 3,
    GO_WAITING = 4,
    GO_DEAD = 6,
    GO_PREEMPTED = 9,
    GO_STATUS_MASK = 0xfff, /* leaves out the bit that the collector sets during a scan */
};

struct go_identity {
    uint32_t status, unused;
    uint64_t id;
};

struct go_thread {
    uint32_t tid, pid;
    uint64_t m;
    uint64_t tried_ns, sampled_ns;
    uint64_t called_ns; /* its last socket call */
    /* If that was by a goroutine that answers its requests itself: the socket, and its entry. */
    uint64_t socket;
    uint32_t at;
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, GO_THREAD_SLOTS);
    __uint(key_size, sizeof(uint32_t));
    __uint(value_size, sizeof(struct go_thread));
} go_threads SEC(".maps");

/* NULL unless it is a Go process. Older kernels do not give a thread's registers. */
INLINE const struct go_offsets *go_offsets_of(uint32_t pid)
{
    const struct runtime_offsets *runtime = config.has_task_regs ? runtime_of(pid) : 0;
    return runtime && runtime->kind == RUNTIME_GO ? &runtime->go : 0;
}

INLINE uint64_t go_word(uint64_t address)
{
    uint64_t word;
    bpf_probe_read_user(&word, sizeof(word), (void *)address);
    return word;
}

INLINE struct go_identity go_identity_of(const struct go_offsets *go, uint64_t g)
{
    struct go_identity identity;
    bpf_probe_read_user(&identity, sizeof(identity), (void *)(g + go->g_status));
    identity.status &= GO_STATUS_MASK;
    return identity;
}

/* A g begins with the bounds of its stack. */
INLINE bool go_is_on_stack(uint64_t g, uint64_t sp)
{
    return sp >= go_word(g) && sp < go_word(g + sizeof(uint64_t));
}

/* Go code keeps its g in a register. Assembly and C need not, so what is there is checked. */
INLINE uint64_t go_find_thread(const struct go_offsets *go)
{
#ifdef WHYLATE_BPF_ARM64
    struct pt_regs___arm64 *saved = user_registers();
    uint64_t g = BPF_CORE_READ(saved, regs[28]);
#else
    struct pt_regs___x86 *saved = user_registers();
    uint64_t g = BPF_CORE_READ(saved, r14);
#endif
    if (!g || !go_is_on_stack(g, BPF_CORE_READ(saved, sp)))
        return 0;
    uint64_t m = go_word(g + go->g_thread);
    return m && go_word(go_word(m) + go->g_thread) == m ? m : 0;
}

/* Of the current thread, which keeps one m for life. NULL while that is not known. */
INLINE struct go_thread *go_thread_of(const struct go_offsets *go, struct ids ids, uint64_t now)
{
    uint32_t slot = ids.tid % GO_THREAD_SLOTS;
    struct go_thread *thread = bpf_map_lookup_elem(&go_threads, &slot);
    if (!thread)
        return 0;
    if (thread->tid != ids.tid || thread->pid != ids.pid)
        *thread = (struct go_thread){ids.tid, ids.pid};
    if (!thread->m && now - thread->tried_ns >= GO_THREAD_RETRY_NS) {
        thread->tried_ns = now;
        thread->m = go_find_thread(go);
    }
    return thread->m ? thread : 0;
}

/* At an exec, after which the thread has another m or none. */
INLINE void go_forget_thread(uint32_t tid)
{
    uint32_t slot = tid % GO_THREAD_SLOTS;
    struct go_thread *thread = bpf_map_lookup_elem(&go_threads, &slot);
    if (thread && thread->tid == tid)
        thread->tid = 0;
}

/*
 * A thread reads the clock, and does the runtime's own work, on a second stack. Its goroutine's
 * says more, so this points a sample's registers there.
 */
static __attribute__((noinline)) void go_choose_stack(struct trace_stack *stack)
{
    const struct go_offsets *go = go_offsets_of(stack->pid);
    struct go_thread *thread =
        go ? go_thread_of(go, (struct ids){stack->header.tid, stack->pid}, stack->header.time_ns)
           : 0;
    uint64_t g = thread ? go_word(thread->m + go->m_goroutine) : 0;
    if (!g)
        return;
    uint64_t place = thread->m + go->m_vdso;
    if (!go_word(place)) {
        /* In a call, the second stack has the frames of C code. */
        if (go_is_on_stack(g, stack->sp) || go_identity_of(go, g).status == GO_IN_CALL)
            return;
        place = g + go->g_saved;
    }
    uint64_t sp = go_word(place);
    if (!go_is_on_stack(g, sp))
        return;
    stack->sp = sp;
    stack->ip = go_word(place + sizeof(uint64_t)) - 1; /* within the call, not after it */
    stack->frame_pointer = stack->link = 0;
}
