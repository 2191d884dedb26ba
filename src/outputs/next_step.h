/* What the user should do about a verdict: its cause's remedy, fitted to the culprit and the run.
 */
#ifndef WHYLATE_OUTPUTS_NEXT_STEP_H
#define WHYLATE_OUTPUTS_NEXT_STEP_H

#include "analysis/summary.h"

const char *next_step(const struct blame *blame, const struct summary *summary);

#endif
