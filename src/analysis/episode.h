/* Tells a message that was late by itself from one that only queued behind a stalled one. */
#pragma once

#include "analysis/verdict.h"

#define STALLS_TRACKED 1024
/* The tracer can hold one flow's messages back while those of others go by. */
#define EPISODES_OPEN 32

/* The latest stalled message of a flow, and the queue behind it. */
struct stall {
    struct flow flow;
    uint32_t kind;
    uint64_t own_feed; /* in place of a flow; else 0 */
    int64_t head_end_ns, head_total_ns, last_end_ns;
    int64_t last_wait_ns;  /* how long the latest in the queue waited */
    int64_t late_since_ns; /* from then on, the flow has always had a late message in flight */
    struct blame blame;    /* as those in the queue inherit it */
    struct root root;
    bool chain_is_broken;
    uint64_t episode;
};

/* Zero-initialise. Flows that share a slot forget each other, which only splits an episode. */
struct episodes {
    uint64_t count;
    struct stall latest[EPISODES_OPEN]; /* the first stall of each, by its number */
    struct stall stalls[STALLS_TRACKED];
};

/*
 * For a late message: returns the stall that it queued behind, or NULL. `normal_ns` is the longest
 * that a message takes with nothing in its way.
 */
const struct stall *episodes_follow(struct episodes *episodes, const struct message *message,
                                    int64_t normal_ns);
/* One disturbance can hold up several flows at once. Returns its episode, or 0. */
uint64_t episodes_shared(const struct episodes *episodes, const struct message *message,
                         const struct blame *blame);
/* For late message `number`, which followed none. A verdict with no episode gets a new one. */
void episodes_lead(struct episodes *episodes, const struct message *message, uint64_t number,
                   struct verdict *verdict);
/* For a message that followed `stall`: whether it says nothing about what is normal. */
bool stall_is_passing_queue(const struct stall *stall, const struct message *message);
/* Forgets every stall, and keeps the count. */
void episodes_forget(struct episodes *episodes);
