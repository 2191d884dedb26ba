/* The summary of a run, for people. */
#ifndef WHYLATE_OUTPUTS_REPORT_H
#define WHYLATE_OUTPUTS_REPORT_H

#include "analysis/summary.h"
#include "outputs/terminal.h"

void report_summary(const struct terminal *terminal, const struct summary *summary);
/* A line of names and a line of figures. */
void report_percentiles(const struct terminal *terminal, const struct histogram *times);

#endif
