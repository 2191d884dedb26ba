/* Finds out which runtime each traced process has, and passes questions on to it. */
#pragma once

#include "runtimes/runtime.h"

struct runtimes;

/* Either function may be NULL. */
struct runtimes_listener {
    /* `offsets` is NULL once they no longer hold. */
    void (*tell_offsets)(void *context, uint32_t pid, const struct runtime_offsets *offsets);
    /* Once for each version: a sentence that says why a process is treated as a native program. */
    void (*tell_unsupported)(void *context, const char *cause, const char *remedy);
    void *context;
};

/* `known` ends with NULL. It and `symbols` must outlive the result. */
struct runtimes *runtimes_new(const struct runtime *const *known, struct symbols *symbols,
                              struct runtimes_listener listener);
void runtimes_free(struct runtimes *runtimes);

/* Looks at the process, unless its runtime is known. */
void runtimes_note_process(struct runtimes *runtimes, uint32_t pid);
/* After exec. */
void runtimes_forget_process(struct runtimes *runtimes, uint32_t pid);
/* Call for every sample. It also looks again, ever more seldom, at a process that has none yet. */
void runtimes_note_stack(struct runtimes *runtimes, const struct trace_stack *stack);
/* The sample's frames: native ones, as its runtime has amended them. */
void runtimes_unwind(struct runtimes *runtimes, const struct trace_stack *stack,
                     struct frame_list *frames);

/* For a question to one runtime. NULL unless the process has it. Valid until the next call. */
struct runtime_process *runtimes_find(struct runtimes *runtimes, uint32_t pid,
                                      const struct runtime *runtime);
