/* Gathers what tasks did while a request waited, as inherited evidence for one of its stages. */
#pragma once

#include "activity/causes.h"
#include "requests/holders/stints.h"

/* Set the first two, and zero `count`. Blockers of one kind make one piece. */
struct inheritance {
    struct charges *charges;
    const struct holders *holders;
    size_t count;
    struct inherited {
        struct evidence evidence;
        struct request_ref blocker; /* the one that gave the most */
        int64_t most_ns;
    } pieces[MESSAGE_EVIDENCE_MAX];
};

/* The work of a stint that was looked at. Many requests wait behind the same ones. */
#define STINT_WORKS 64
struct stint_work {
    uint64_t task;
    struct span span;
    struct evidence work, sleep; /* the largest piece of each; `ns` is 0 for none */
};

/* Good until the next call. */
const struct stint_work *work_of_stint(const struct inheritance *inheritance, struct task task,
                                       struct span stint);

/* Adds `share` of what the task did in that part of the stint. */
void inheritance_add(struct inheritance *inheritance, struct task task, const struct stint *stint,
                     struct span part, double share);
/* Gives it all to the message, within the wait. */
void inheritance_charge(struct inheritance *inheritance, struct span wait, uint32_t workers);
/* Whether the costly search for roots is due. If not, the charges note that it would help. */
bool looks_for_roots(struct charges *charges, const struct holders *holders);
