/* How well a client's recording joined its server's. */
#ifndef WHYLATE_OUTPUTS_JOINED_H
#define WHYLATE_OUTPUTS_JOINED_H

#include "analysis/summary.h"
#include "outputs/terminal.h"

/* Writes nothing unless recordings were joined. */
void joined_report(const struct terminal *terminal, const struct join_counts *join);
/* The field `join`. */
void joined_json(struct buffer *out, const struct join_counts *join);

#endif
