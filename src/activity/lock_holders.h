/* Whom a sleeping thread waited for. */
#pragma once

#include "activity/sleeps.h"
#include "model/message.h"

/* For each wake-up by an unlock: the thread's last interval is `wake`. */
void note_handover(struct activity *activity, const struct thread_record *thread,
                   const struct interval *wake);

struct found_holder {
    struct lock_holder holder;
    struct span span; /* covers the time for which it was waited for */
    uint64_t serial;  /* of the message that it served, or 0 */
    bool was_idle;    /* it waited for a request meanwhile */
};

/*
 * Its name and ids. All zero unless one thread kept the sleeper waiting for most of the window. The
 * sleep must have a `wake`. It is costly, so only for spikes.
 */
struct found_holder find_holder(struct activity *activity, uint32_t sleeper_tid,
                                struct sleep_reason sleep, struct span window);
