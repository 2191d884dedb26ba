/* Looks back along a task's queue of requests for the stall that may have begun it. */
#pragma once

#include "requests/holders/tasks.h"

/* Remembers searches, since all the requests of a queue look back over the same calls. */
struct pile_ups;

/* Release it with free(). NULL when memory runs out. */
struct pile_ups *pile_ups_new(void);
/* The longest time between two calls, begun before the wait, since the task had nothing waiting. */
struct span longest_in_queue(struct pile_ups *pile_ups, struct task task, struct span wait);
