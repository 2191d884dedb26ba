/* Charges a thread's time to those that had CPython's GIL. */
#pragma once

#include "activity/lock_holders.h"
#include "activity/slice.h"

/* Adds what the holder did meanwhile. */
typedef void holder_describer(const struct charges *sleepers, struct found_holder *found);

/* Takes from the slice, which lies in the thread's sleep at that position. */
void add_gil_waits(struct slice *slice, uint64_t position, enum charge_mode mode,
                   holder_describer *describe);
/* For any of the window that lies before the thread was started. */
void charge_unborn(struct charges *charges, const struct thread_record *thread,
                   enum charge_mode mode, struct span window, holder_describer *describe);
