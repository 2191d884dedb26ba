/* Finds how much of a recording must be judged for a time window or a trace id. */
#pragma once

#include "analysis/filter.h"

/*
 * A number after which no message can pass the filter, which must be unused. It is 0 if that is not
 * known, as for a pipe.
 */
uint64_t survey_last_wanted(const char *path, const struct filter *filter);
