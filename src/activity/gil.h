/*
 * Who had CPython's GIL, and who waited for it. Wake-ups alone cannot say: a waiter gives up every
 * 5 ms, and is woken by whoever had the lock last. Samples read the holder from the interpreter.
 */
#pragma once

#include "activity/records.h"

/* A time in which the GIL did not change hands. */
struct gil_turn {
    struct span span;
    uint32_t tid; /* 0 if no sample knew it */
    uint32_t number;
    int64_t awaited_ns; /* when a thread first fell asleep for it; or 0 */
    bool is_let_go;     /* since its last sample, so far as wake-ups show */
};

/* For a sample with a `holder_turn`. `process` is its main thread. */
void gil_note_holder(struct thread_record *process, const struct trace_stack *stack);
/* After a switch, or a sample with STACK_AWAITS_GIL, which come in either order. */
void gil_note_sleep(struct thread_record *thread);
/* The thread's last interval is a wake-up. */
void gil_note_wake(struct activity *activity, const struct thread_record *thread);

static inline struct span gil_awaited(const struct gil_turn *turn)
{
    return (struct span){turn->awaited_ns ? turn->awaited_ns : turn->span.end_ns,
                         turn->span.end_ns};
}

/* The thread that others waited for through most of the window, and for long; or 0. */
uint32_t gil_hog(const struct thread_record *process, struct span window);
