/* Finds the collections of a CPython that has no markers to probe, from the samples of its stacks.
 */
#pragma once

#include "activity/records.h"

/* The thread's latest sample has STACK_COLLECTING. `process` is its main thread. */
void sampled_pauses_add(struct activity *activity, struct thread_record *process,
                        const struct thread_record *thread);
