/*
 * What whylate knows of one language runtime. It only reads the process's files and memory, and
 * trusts neither: what does not add up gives no answer, never a guess.
 */
#pragma once

#include "kernel/abi.h"
#include "kernel/runtime_abi.h"
#include "proc/maps.h"
#include "proc/process_memory.h"
#include "proc/symbols.h"

enum recognition {
    RECOGNISED_NOT,       /* depends on its files alone, so is not asked again for the same ones */
    RECOGNISED_TOO_EARLY, /* it is still starting, and is asked again */
    RECOGNISED_UNSUPPORTED, /* the process is treated as a native program, and the user is told */
    RECOGNISED,
};

struct runtime_process {
    uint32_t pid;
    struct process_memory memory; /* its budget is renewed before each call */

    /* open() sets these. */
    char version[32];               /* as "3.11" */
    struct runtime_offsets offsets; /* given to the BPF programs, unless its kind is RUNTIME_NONE */
    void *state;                    /* the runtime's own; only with RECOGNISED */
};

/* A sample's frames, innermost first. */
struct frame_list {
    size_t count;
    struct stack_frame each[STACK_FRAMES_MAX];
};

static inline struct stack_sample sample_of(const struct trace_stack *stack)
{
    return (struct stack_sample){.pid = stack->pid,
                                 .ip = stack->ip,
                                 .sp = stack->sp,
                                 .frame_pointer = stack->frame_pointer,
                                 .link = stack->link,
                                 .is_copy = stack->header.flags & STACK_IS_COPY,
                                 .size = stack_own_bytes(stack),
                                 .data = stack->data,
                                 .parent_pid = stack->parent_pid,
                                 .below = stack->below,
                                 .upper = stack->upper,
                                 .time_ns = (int64_t)stack->header.time_ns};
}

/* A runtime has only the functions that it needs, beside open(). */
struct runtime {
    const char *name;     /* as "CPython" */
    const char *versions; /* those that it can read, as "3.11 to 3.14" */

    enum recognition (*open)(struct runtime_process *process, struct process_maps *maps);
    void (*close)(struct runtime_process *process);
    /* Of every sample, as it arrives: the chance to read what will be gone by the time of a spike.
     */
    void (*note_stack)(struct runtime_process *process, const struct trace_stack *stack);
    /* Turns a sample's native frames into the program's own. The process may have ended. */
    void (*frames)(struct runtime_process *process, const struct trace_stack *stack,
                   struct frame_list *frames);
};

/* Ends with NULL. */
extern const struct runtime *const all_runtimes[];
