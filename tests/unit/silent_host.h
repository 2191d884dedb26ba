/* A host that knows nothing, so that made-up pids are never looked up on the real one. */
#pragma once

#include "activity/lookups.h"

#define UNUSED __attribute__((unused))

static inline struct found_name no_name(void *context UNUSED, uint32_t number UNUSED)
{
    return (struct found_name){""};
}

static inline struct found_name no_container(void *context, uint32_t pid, int64_t now_ns UNUSED)
{
    return no_name(context, pid);
}

static inline void no_frames(void *context UNUSED, const struct trace_stack *stack UNUSED,
                             struct found_stack *out)
{
    out->text[0] = '\0';
}

static inline struct found_name anonymous(void *context UNUSED, uint32_t pid UNUSED,
                                          uint64_t address UNUSED)
{
    return (struct found_name){"anonymous memory"};
}

static inline void ignore_process(void *context UNUSED, uint32_t pid UNUSED)
{
}

static inline void no_sockets(void *context UNUSED,
                              void (*take)(void *, const struct open_socket *) UNUSED,
                              void *taker UNUSED)
{
}

static void ignore_stack(void *context, const struct trace_stack *stack)
{
    (void)context;
    (void)stack;
}

static const struct lookups silent_host = {.list_sockets = no_sockets,
                                           .thread_name = no_name,
                                           .container = no_container,
                                           .idle_state_name = no_name,
                                           .note_process = ignore_process,
                                           .forget_process = ignore_process,
                                           .note_stack = ignore_stack,
                                           .unwind = no_frames,
                                           .mapping_name = anonymous};
