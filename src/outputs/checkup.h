/* The doctor's findings, for people and for scripts. */
#ifndef WHYLATE_OUTPUTS_CHECKUP_H
#define WHYLATE_OUTPUTS_CHECKUP_H

#include "model/checkup.h"
#include "outputs/terminal.h"

void checkup_print(const struct terminal *terminal, const struct checkup *checkup);
void checkup_json(struct buffer *out, const struct checkup *checkup);

#endif
