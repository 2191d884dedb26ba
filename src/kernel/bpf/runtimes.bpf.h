/* SPDX-License-Identifier: GPL-2.0-only */
/* Which processes have a language runtime whose memory the programs can read. */
#pragma once

#include "kernel/bpf/common.bpf.h"
#include "kernel/runtime_abi.h"

/* By pid. Those of processes that have ended are the first to make room. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, RUNTIME_PROCESSES_MAX);
    __uint(key_size, sizeof(uint32_t));
    __uint(value_size, sizeof(struct runtime_offsets));
} runtimes SEC(".maps");

/* NULL for a native program, and until user space has looked at the process. */
INLINE const struct runtime_offsets *runtime_of(uint32_t pid)
{
    return bpf_map_lookup_elem(&runtimes, &pid);
}

/* The current thread's. Needs `config.has_task_regs`. */
INLINE uint64_t thread_pointer(void)
{
    struct task_struct *task = bpf_get_current_task_btf();
#ifdef WHYLATE_BPF_ARM64
    return ((struct task_struct___arm64 *)task)->thread.uw.tp_value;
#else
    return ((struct task_struct___x86 *)task)->thread.fsbase;
#endif
}

INLINE void runtimes_forget(uint32_t pid)
{
    bpf_map_delete_elem(&runtimes, &pid);
}

INLINE void runtimes_note_fork(uint32_t parent_pid, uint32_t pid)
{
    const struct runtime_offsets *inherited = runtime_of(parent_pid);
    if (inherited)
        bpf_map_update_elem(&runtimes, &pid, inherited, BPF_ANY);
    else
        runtimes_forget(pid);
}
