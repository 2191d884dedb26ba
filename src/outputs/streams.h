/* The streams of a feed, for people. */
#ifndef WHYLATE_OUTPUTS_STREAMS_H
#define WHYLATE_OUTPUTS_STREAMS_H

#include "analysis/summary.h"
#include "outputs/terminal.h"

/* Writes nothing for a run without streams. */
void report_streams(const struct terminal *terminal, const struct summary *summary);

#endif
