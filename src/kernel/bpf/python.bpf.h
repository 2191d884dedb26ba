/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Adds a thread's Python frames to a sample of its stack. The thread stands still meanwhile, so
 * they are those of that instant. runtimes/python_names.c names them.
 *
 * The hook on switches has next to no stack to spare. So the steps are separate functions, which
 * keep what they need in a map. They are global, so that each is verified only once in a program.
 */
#pragma once

#include "kernel/bpf/runtimes.bpf.h"

#define PYTHON_THREAD_SLOTS 4096
#define PYTHON_THREADS_SEARCHED 48
/* A pthread_t is the thread pointer on x86-64, and lies less than this below it on arm64. */
#define PTHREAD_BYTES_MAX 4096
/* All of the GIL's mutexes and condition variables begin within this of its `last_holder`. */
#define GIL_BYTES 176
#define STACK_DEPTH_MAX (1U << 30)
#define POINTER_TAGS 3

struct python_thread {
    uint32_t tid;
    uint64_t state; /* its PyThreadState; or the next one to try, in a search that was cut short */
    uint64_t interpreter;   /* 0 unless in such a search */
    uint64_t collecting_at; /* the instruction that it was at, if its last sample was collecting */
};

/* Which thread has a PyThreadState. The id that it holds is of the process's own pid namespace. */
struct python_state_owner {
    uint64_t state;
    uint32_t pid, tid;
};

struct python_walk {
    struct python_offsets at;
    uint32_t pid, tid, slot, count;
    uint64_t sp, thread_pointer;
    uint64_t word, state, interpreter, frame, cframe, instruction;
    struct {
        uint64_t holder;
        uint32_t is_locked, padding;
        uint64_t turns;
    } gil;
    uint64_t object[PYTHON_OBJECT_BYTES / 8 + 1];
    struct python_code_marks marks;
    struct python_frame frames[PYTHON_FRAMES_MAX];
};

#define PYTHON_ARRAY(name, map_type, value_type, count) \
    struct {                                            \
        __uint(type, map_type);                         \
        __uint(max_entries, count);                     \
        __uint(key_size, sizeof(uint32_t));             \
        __uint(value_size, sizeof(value_type));         \
    } name SEC(".maps")

PYTHON_ARRAY(python_threads, BPF_MAP_TYPE_ARRAY, struct python_thread, PYTHON_THREAD_SLOTS);
PYTHON_ARRAY(python_owners, BPF_MAP_TYPE_ARRAY, struct python_state_owner, PYTHON_THREAD_SLOTS);
PYTHON_ARRAY(python_walks, BPF_MAP_TYPE_PERCPU_ARRAY, struct python_walk, 1);

INLINE struct python_walk *python_walk(void)
{
    uint32_t zero = 0;
    return config.has_task_regs ? bpf_map_lookup_elem(&python_walks, &zero) : 0;
}

/* 0 if it cannot be read. Following NULL would cost a fault. */
INLINE uint64_t member_of(struct python_walk *walk, uint64_t object, uint32_t offset)
{
    if (!object)
        return 0;
    bpf_probe_read_user(&walk->word, sizeof(walk->word), (void *)(object + offset));
    return walk->word;
}

INLINE uint64_t copied_member(const struct python_walk *walk, uint8_t offset)
{
    return walk->object[offset / 8];
}

INLINE struct python_thread *python_thread(struct python_walk *walk)
{
    walk->slot = walk->tid % PYTHON_THREAD_SLOTS;
    return bpf_map_lookup_elem(&python_threads, &walk->slot);
}

INLINE struct python_state_owner *python_owner(struct python_walk *walk, uint64_t state)
{
    walk->slot = ((state + walk->pid) * 0x9e3779b97f4a7c15ULL >> 32) % PYTHON_THREAD_SLOTS;
    return bpf_map_lookup_elem(&python_owners, &walk->slot);
}

/* In 3.11, a thread that has yet to start has its creator's id, but no frame. */
INLINE bool is_own_state(struct python_walk *walk, uint64_t state)
{
    uint64_t id = member_of(walk, state, walk->at.thread_id);
    if (walk->thread_pointer - id >= PTHREAD_BYTES_MAX || !id)
        return false;
    walk->frame = walk->cframe = member_of(walk, state, walk->at.thread_frame);
    if (walk->at.has_cframes)
        walk->frame = member_of(walk, walk->cframe, walk->at.cframe_frame);
    return walk->frame != 0;
}

/* Returns 1 once it is found, 0 to go on, and -1 at the end of the last list. */
__attribute__((noinline)) int python_try_state(void)
{
    struct python_walk *walk = python_walk();
    if (!walk)
        return -1;
    if (is_own_state(walk, walk->state))
        return 1;
    walk->state = walk->interpreter ? member_of(walk, walk->state, walk->at.thread_next) : 0;
    if (walk->state)
        return 0;
    walk->interpreter = walk->interpreter
                            ? member_of(walk, walk->interpreter, walk->at.interpreter_next)
                            : member_of(walk, walk->at.interpreters, 0);
    walk->state = member_of(walk, walk->interpreter, walk->at.interpreter_threads);
    return walk->interpreter ? 0 : -1;
}

/* Returns whether there is another frame to add. */
__attribute__((noinline)) int python_add_frame(void)
{
    struct python_walk *walk = python_walk();
    if (!walk)
        return 0;
    uint64_t count = walk->count;
    if (count >= PYTHON_FRAMES_MAX)
        return 0;
    struct python_frame *out = &walk->frames[count];
    if (bpf_probe_read_user(walk->object, walk->at.frame_entry + 1, (void *)walk->frame))
        return 0;
    walk->count++;
    *out = (struct python_frame){.code = copied_member(walk, walk->at.frame_code) & ~POINTER_TAGS};
    if (walk->count == 1)
        walk->instruction = copied_member(walk, walk->at.frame_instruction);
    if (((uint8_t *)walk->object)[walk->at.frame_entry] >= walk->at.least_entry) {
        uint64_t depth = (walk->at.cframe_previous ? walk->cframe : walk->frame) - walk->sp;
        out->entry_depth = depth < STACK_DEPTH_MAX ? depth : 0;
        if (walk->at.cframe_previous)
            walk->cframe = member_of(walk, walk->cframe, walk->at.cframe_previous);
        else
            out->code = 0;
    }
    walk->frame = copied_member(walk, walk->at.frame_previous);
    if (out->code) {
        /* Its name is the last of the three. */
        if (bpf_probe_read_user(walk->object, walk->at.code_name + 8, (void *)out->code))
            return 0;
        walk->marks =
            (struct python_code_marks){.name = copied_member(walk, walk->at.code_name),
                                       .file = copied_member(walk, walk->at.code_file),
                                       .line = ((uint32_t *)walk->object)[walk->at.code_line / 4]};
        bpf_probe_read_user_str(walk->marks.text, sizeof(walk->marks.text),
                                (void *)(walk->marks.name + walk->at.string_text));
        out->fingerprint = python_fingerprint(&walk->marks);
    }
    return walk->frame != 0;
}

__attribute__((noinline)) int python_begin(void)
{
    struct python_walk *walk = python_walk();
    struct python_thread *thread = walk ? python_thread(walk) : 0;
    if (!thread)
        return 0;
    if (thread->tid != walk->tid)
        *thread = (struct python_thread){.tid = walk->tid};
    walk->state = thread->state;
    walk->interpreter = thread->interpreter;
    walk->count = 0;
    walk->thread_pointer = thread_pointer();
    return 0;
}

__attribute__((noinline)) int python_end(void)
{
    struct python_walk *walk = python_walk();
    struct python_thread *thread = walk ? python_thread(walk) : 0;
    if (!thread)
        return 0;
    /* One that has been freed can keep its id, and a last frame that has no code. */
    thread->state = walk->count == 1 && !walk->frames[0].code ? 0 : walk->state;
    thread->interpreter = walk->count ? 0 : walk->interpreter;
    struct python_state_owner *owner = python_owner(walk, walk->state);
    if (owner && walk->count)
        *owner = (struct python_state_owner){walk->state, walk->pid, walk->tid};
    return 0;
}

/* Returns the thread that has it, or 0. */
__attribute__((noinline)) int python_read_gil(void)
{
    struct python_walk *walk = python_walk();
    if (!walk)
        return 0;
    bpf_probe_read_user(&walk->gil, sizeof(walk->gil), (void *)walk->at.gil_holder);
    const struct python_state_owner *owner = python_owner(walk, walk->gil.holder);
    return owner && walk->gil.is_locked == 1 && owner->state == walk->gil.holder &&
                   owner->pid == walk->pid
               ? owner->tid
               : 0;
}

/*
 * A finalizer can let go of the GIL in mid-collection, so the collector's flag proves nothing
 * alone. The thread must also run with the GIL, at the same instruction as in its last sample.
 */
__attribute__((noinline)) int python_is_collecting(int runs_with_gil)
{
    struct python_walk *walk = python_walk();
    struct python_thread *thread = walk ? python_thread(walk) : 0;
    if (!thread)
        return 0;
    bool is_flagged = runs_with_gil && (uint32_t)member_of(walk, walk->at.collecting, 0);
    bool has_stayed = thread->collecting_at == walk->instruction;
    thread->collecting_at = is_flagged ? walk->instruction : 0;
    return is_flagged && has_stayed;
}

/* NULL unless the process runs Python. */
INLINE struct python_walk *python_walk_for(struct ids ids)
{
    const struct runtime_offsets *runtime = runtime_of(ids.pid);
    struct python_walk *walk = runtime && runtime->kind == RUNTIME_PYTHON ? python_walk() : 0;
    if (walk) {
        walk->at = runtime->python;
        walk->pid = ids.pid;
        walk->tid = ids.tid;
    }
    return walk;
}

/* Of the current thread, as it falls asleep in that call. */
INLINE bool python_awaits_gil(struct ids ids, enum system_call call)
{
    const struct python_walk *walk =
        config.has_task_regs && call_sort(call) == SORT_FUTEX ? python_walk_for(ids) : 0;
    if (!walk)
        return false;
#ifdef WHYLATE_BPF_ARM64
    uint64_t futex = ((struct pt_regs___arm64 *)user_registers())->orig_x0;
#else
    uint64_t futex = ((struct pt_regs___x86 *)user_registers())->di;
#endif
    return futex - walk->at.gil_holder < GIL_BYTES;
}

/* After python_walk_for(). */
INLINE void python_add_gil(struct trace_stack *stack)
{
    stack->holder_tid = python_read_gil();
    const struct python_walk *walk = python_walk();
    if (walk && walk->gil.is_locked == 1)
        stack->holder_turn = walk->gil.turns | 1U << 31;
}

/* `stack` has its copy, and space for frames after the `room` of that, which is a constant. */
INLINE void python_add_to_stack(struct trace_stack *stack, bool is_running, uint32_t room)
{
    struct python_walk *walk = python_walk_for((struct ids){stack->header.tid, stack->pid});
    if (!walk)
        return;
    walk->sp = stack->sp;
    python_begin();
    int found = 0;
    for (int i = 0; i < PYTHON_THREADS_SEARCHED && !found; i++)
        found = python_try_state();
    for (int i = 0; found > 0 && i < PYTHON_FRAMES_MAX && python_add_frame(); i++)
        ;
    python_end();
    python_add_gil(stack);
    if (python_is_collecting(is_running && walk->count && stack->holder_tid == walk->tid))
        stack->header.flags |= STACK_COLLECTING;
    uint64_t bytes = walk->count * sizeof(struct python_frame), size = stack->size;
    if (bytes > sizeof(walk->frames) || size > room)
        return;
    bpf_probe_read_kernel(stack->data + size, bytes, walk->frames);
    stack->size += bytes;
    stack->runtime_bytes = bytes;
}
