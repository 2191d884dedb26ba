/* Made-up stack samples, whose data is their frames. */
#pragma once

#include "activity_events.h"

#define IN_FORK 0x80

static struct lookups host;
static unsigned unwound;

static inline void unwind(void *context UNUSED, const struct trace_stack *stack,
                          struct found_stack *out)
{
    snprintf(out->text, sizeof(out->text), "%s", (const char *)stack->data);
    unwound++;
}

static inline void give_frames(void)
{
    host = silent_host;
    host.unwind = unwind;
    activity->host = &host;
}

/* `frames` has a space or a newline after each. The stretch began at `since_us`. */
static inline void sample_since(uint32_t tid, uint8_t flags, int64_t since_us, int64_t us,
                                const char *frames)
{
    struct trace_stack *stack = must(calloc(1, sizeof(*stack) + TRACE_STACK_BYTES));
    stack->header = header(TRACE_STACK, flags, tid == WORKER, tid, us);
    stack->pid = MAIN;
    stack->size = TRACE_STACK_BYTES;
    stack->since_ns = flags & STACK_ASLEEP ? 0 : (uint64_t)at(since_us);
    stack->call = flags & IN_FORK ? SYSCALL_fork : SYSCALL_NONE;
    for (size_t i = 0; frames[i]; i++)
        stack->data[i] = frames[i] == ' ' && !strchr(frames, '\n') ? '\n' : (uint8_t)frames[i];
    activity_add(activity, &stack->header);
    free(stack);
}
