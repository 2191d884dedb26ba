/* The requests that never finished, for people. */
#ifndef WHYLATE_OUTPUTS_UNFINISHED_H
#define WHYLATE_OUTPUTS_UNFINISHED_H

#include "analysis/unfinished.h"
#include "outputs/terminal.h"

/* Writes nothing if there are none. */
void report_unfinished(const struct terminal *terminal, const struct unfinished *unfinished);

#endif
