/* Notices when what is normal has changed for good. */
#ifndef WHYLATE_ANALYSIS_SHIFT_H
#define WHYLATE_ANALYSIS_SHIFT_H

#include "analysis/verdict.h"

struct shift {
    const char *service;
    enum message_kind kind;
    int64_t start_ns;
    int64_t before_ns, after_ns; /* the medians */
    struct blame blame;          /* for a fall, of the time that went away */
};

/* A run of messages that nearly all lie on one side of the old median. */
struct drift {
    int64_t score;
    uint64_t messages;
    int64_t start_ns, end_ns;
};

/* Zero-initialise. */
struct shift_watch {
    bool started;
    struct profile reference; /* what was normal after the last shift */
    struct drift rise, fall;
};

void shift_watch_message(struct shift_watch *watch, const struct message *message);
/*
 * Takes each new profile, of a block that began at `block_start_ns`. If it shows a shift, returns
 * true and fills in `shift`, whose service and kind the caller has set.
 */
bool shift_watch_profile(struct shift_watch *watch, const struct profile *profile,
                         int64_t block_start_ns, struct shift *shift);

#endif
