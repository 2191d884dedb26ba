/*
 * Go's goroutines, as the BPF programs see them, and the requests that they hold.
 *
 * A goroutine holds a request if it read it, or if it was started for it: by the reader, between
 * that read and its next, or by another that held it. It holds it on whichever thread it runs.
 */
#pragma once

#include "kernel/go_abi.h"
#include "requests/holders/go_stacks.h"
#include "requests/holders/tasks.h"

/* NULL when memory runs out. */
struct goroutines *goroutines_new(struct activity *activity, struct names *names,
                                  const struct lookups *host);
void goroutines_free(struct goroutines *goroutines);

void goroutines_add(const struct holders *holders, const struct trace_goroutine *event);
/* Gives a socket call to the goroutine that was just seen on the thread, if one was. */
void goroutines_add_call(const struct holders *holders, struct thread_record *thread,
                         const struct socket_call *call);
/* Forgets those that no request can ask about. */
void goroutines_sweep(const struct holders *holders, int64_t now_ns);

/* As in struct hand_over_provider: the goroutine's own, or that of the one that woke it. */
struct found_request goroutines_find_request(const struct holders *holders, struct task task,
                                             int64_t time_ns);

static inline bool runs_goroutines(struct thread_record *thread)
{
    return thread && thread_log(thread, LOG_GOROUTINES)->count;
}

/* Whether the thread passed from its call at one time to that at the other only by hand-overs. */
bool goroutines_handed_on(struct thread_record *thread, struct span calls);
