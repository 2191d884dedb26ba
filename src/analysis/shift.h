/* Notices when what is normal has changed for good. */
#pragma once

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
    int64_t start_ns;
};

#define CHANGE_BLOCKS 128

/* A run of blocks that nearly all lie far to one side of it. */
struct change {
    size_t blocks;
    bool rose;
    bool maybe_step; /* of a clock */
    int64_t start_ns, lasted_ns;
    int64_t medians[CHANGE_BLOCKS]; /* of the latest */
};

/* Zero-initialise. */
struct shift_watch {
    bool started;
    struct profile reference; /* what was normal after the last shift */
    int64_t reference_start_ns;
    int64_t now_ns, block_start_ns; /* the starts of the latest message and block */
    struct drift rise, fall;
    struct change change;
};

void shift_watch_message(struct shift_watch *watch, const struct message *message);
/*
 * Takes each new profile, of a block that began at `block_start_ns`. If it shows a shift, returns
 * true and fills in `shift`, whose service and kind the caller has set.
 */
bool shift_watch_profile(struct shift_watch *watch, const struct profile *profile,
                         int64_t block_start_ns, struct shift *shift);
/*
 * No shift that is yet to be found starts before both this and every later message. The block that
 * is being filled began at `block_start_ns`.
 */
int64_t shift_watch_earliest(const struct shift_watch *watch, int64_t block_start_ns);
