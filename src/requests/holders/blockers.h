/* Finds what a request queued behind. This is costly, so it is only for those that may be late. */
#pragma once

#include "requests/holders/inheritance.h"

#define BLOCKED_MIN_NS (10 * MICROSECOND)
/* A blocker takes so many times as long as a usual request, or else much of the whole wait. */
#define USUAL_TIMES 5

/* For the blockers of one wait. */
struct search {
    const struct held_request *request;
    enum queue queue;
    struct span wait;
    int64_t stage_ns, usual_ns;
    struct inheritance inheritance;
};

/* Beside the wait, or beside a usual request. */
bool is_long_stint(const struct search *search, const struct stint *stint);
/* If so, only the busy part of the stint is left. */
bool is_blocker(const struct search *search, struct task task, struct stint *stint);
/* Charges the wait for one task. Time that no blocker accounts for is charged in `mode`. */
void charge_behind_task(struct search *search, struct task task, enum charge_mode mode);
/* Charges what was gathered of a full pool. `task` names the ordinary messages that were ahead. */
void charge_pool_wait(struct search *search, struct task task, uint32_t workers,
                      int64_t ordinary_ns);
/* The stage's largest piece of `app_backlog`, or NULL. */
struct evidence *backlog_of(const struct charges *charges);
