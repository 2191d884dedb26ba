/*
 * Long work that shares its CPU takes several times as long. The task beside it is then not the
 * root, since the work alone would have been far too slow.
 */
#pragma once

#include "base/util.h"

/* Less than a time slice is not stretched in proportion: it is interrupted once, or never. */
#define SLOWED_WORK_MIN_NS (2 * MILLISECOND)
#define SLOWED_TIMES_MAX 5

/* Of a delay of `whole_ns`, whether that part and the waits for a CPU that it drew out are most. */
static inline bool outweighs_preemption(int64_t ns, int64_t preempted_ns, int64_t whole_ns)
{
    return ns >= whole_ns / SLOWED_TIMES_MAX && ns >= (whole_ns - preempted_ns) / 2;
}

/* A usual message takes `usual_ns`. */
static inline bool is_slowed_work(int64_t work_ns, int64_t preempted_ns, int64_t whole_ns,
                                  int64_t usual_ns)
{
    return work_ns >= SLOWED_WORK_MIN_NS && work_ns / SLOWED_TIMES_MAX >= usual_ns &&
           outweighs_preemption(work_ns, preempted_ns, whole_ns);
}
