/* The output of 'whylate clock'. */
#ifndef WHYLATE_OUTPUTS_CLOCKS_H
#define WHYLATE_OUTPUTS_CLOCKS_H

#include "model/clock_survey.h"
#include "outputs/terminal.h"

void clocks_print(const struct terminal *terminal, const struct clock_survey *survey);
void clocks_json(struct buffer *out, const struct clock_survey *survey);

#endif
