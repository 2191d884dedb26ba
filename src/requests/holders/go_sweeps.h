/* Finds the work for Go's collector that only a stack shows. */
#pragma once

#include "requests/holders/go_records.h"

/* Whether the frames, which may be NULL, are the collector's. Sets an enum reason if they are. */
bool is_collecting_stack(const char *stack, uint8_t *reason);

/* Marks the thread's tenants in and next to the window that swept. It unwinds, so only for spikes.
 */
void find_sweeps(struct activity *activity, struct thread_record *thread, struct span window);
