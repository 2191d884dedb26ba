/* Chooses the requests from whose evidence baselines learn, whether or not they are late. */
#pragma once

#include "requests/traced/stamps.h"

/* Release it with free(). NULL when memory runs out. */
struct sampling *sampling_new(void);
/* Takes the first requests of each kind in every second, and a share of the rest. */
bool sampling_takes(struct sampling *sampling, const struct traced_request *traced);
