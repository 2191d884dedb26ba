/* The results of 'whylate selftest', as a table and as JSON. */
#ifndef WHYLATE_OUTPUTS_SCORECARD_H
#define WHYLATE_OUTPUTS_SCORECARD_H

#include "model/scorecard.h"
#include "outputs/terminal.h"

void scorecard_print(const struct terminal *terminal, const struct scorecard *card);
void scorecard_json(struct buffer *out, const struct scorecard *card);

#endif
