/* The terminal's table of spikes by cause, with the culprits of each cause together. */
#ifndef WHYLATE_OUTPUTS_CAUSE_TABLE_H
#define WHYLATE_OUTPUTS_CAUSE_TABLE_H

#include "analysis/summary.h"
#include "outputs/terminal.h"

void cause_table_print(const struct terminal *terminal, const struct summary *summary);

#endif
