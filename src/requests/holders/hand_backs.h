/* For a loop that gives work to a pool, gets the results back, and sends the replies itself. */
#pragma once

#include "requests/holders/blockers.h"

/* For the time between the loop's read and its send. False if no worker provably took most of it.
 */
bool charge_hand_backs(const struct search *search, struct task loop);
