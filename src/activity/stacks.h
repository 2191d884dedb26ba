/* Each thread's stack samples, and the call path that most of those in a window share. */
#pragma once

#include "activity/timeline.h"
#include "kernel/abi.h"

struct activity;
struct found_stack;
struct thread_record;

/* The strings are NULL unless one call path holds most of the time. */
struct thread_stack {
    const char *frames;    /* the deepest such path: innermost first, a line each */
    const char *line;      /* the few frames that say most, for a culprit */
    enum system_call call; /* where most of the time was spent */
};

/* Of the time that the thread ran, or else slept, in the window. It unwinds, so only for spikes. */
struct thread_stack thread_stack(struct activity *activity, const struct thread_record *thread,
                                 struct span window, bool asleep);

/* Of the first sample in the window, if the thread was running then and it can be unwound. */
bool sampled_frames(struct activity *activity, const struct thread_record *thread,
                    struct span window, struct found_stack *out);

/* Whether a timer of its loop came due just as the work that was sampled in the window began. */
bool timer_was_due(const struct thread_record *thread, struct span window);

bool sleep_was_sampled(const struct thread_record *thread, int64_t slept_ns);

void stacks_add(struct activity *activity, struct thread_record *thread,
                const struct trace_stack *stack);
/* Lets go of old copies of stacks, which a quiet thread would keep for ever. */
void stacks_sweep(struct activity *activity, struct thread_record *thread, int64_t now_ns);
void stacks_free(struct activity *activity, struct thread_record *thread);
