/* Where a late message's extra time went, and what took it. */
#pragma once

#include "analysis/profile.h"

#define VERDICT_OTHERS_MAX 2

struct blame {
    struct stage stage; /* its `ns` is this stage's excess */
    enum side side;
    enum cause cause;
    enum reason reason;
    struct culprit culprit;
    const char *stack;
    bool culprit_unrecorded;
    bool estimated;
    bool has_accomplices; /* other culprits of the same cause took part of `explained_ns` */
    int32_t cpu;          /* of the evidence; -1 when unknown */
    int64_t explained_ns; /* how much of the excess the cause accounts for */
    bool inherited;       /* the message only waited behind this */
    uint32_t workers;     /* of the pool that it waited for */
    struct lock_holder holder;
    uint64_t other;                 /* the evidence's link, a serial */
    uint64_t behind, holder_number; /* numbers of messages, or 0 */
    /* Of the request in which the delay arose, and of the holder's; NULL if not known. */
    const char *operation, *holder_operation;
};

/* For `upstream`: the message at the last tier that the delay could be followed to. */
struct root {
    bool is_known;
    const char *service;
    uint64_t number; /* 0 if it is in a joined recording, and not itself in the report */
    struct blame blame;
};

struct verdict {
    int64_t excess_ns;
    struct blame main;
    size_t other_count; /* other stages with a fifth of the excess or more */
    struct blame others[VERDICT_OTHERS_MAX];
    struct root root;
    uint64_t episode;     /* counted from 1 */
    uint64_t same_delay;  /* the number of a later tier's spike, whose delay this repeats; or 0 */
    bool is_follower;     /* an earlier spike already stands for this stall */
    bool chain_is_broken; /* the wait goes on past the last link that is proven */
};

/* The blame for the delay itself: that of the last tier. */
static inline const struct blame *verdict_root(const struct verdict *verdict)
{
    return verdict->root.is_known ? &verdict->root.blame : &verdict->main;
}

/* The message that shows the root best, for the verdict of message `number`. */
static inline uint64_t verdict_root_number(const struct verdict *verdict, uint64_t number)
{
    if (verdict_root(verdict)->behind)
        return verdict_root(verdict)->behind;
    if (verdict->root.number)
        return verdict->root.number;
    return verdict->main.behind ? verdict->main.behind : number;
}

/* Takes from a piece of evidence what it says of the cause. */
void blame_evidence(struct blame *blame, const struct evidence *evidence);
/* `excess_ns` is how late the message is as a whole. */
void verdict_make(struct verdict *verdict, const struct message *message,
                  const struct profile *normal, int64_t excess_ns);
