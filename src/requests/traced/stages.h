/* Splits a traced request's time into stages, and charges each with its causes. */
#pragma once

#include "requests/holders/holders.h"
#include "requests/traced/stamps.h"

/* With no evidence. Returns false, and does nothing, where even the stages depend on that. */
bool stages_time(const struct holders *holders, const struct traced_request *traced,
                 struct message *message);
/* Returns whether `name_symbols` would name a culprit better, or find a root. */
bool stages_explain(const struct holders *holders, const struct traced_request *traced,
                    bool name_symbols, struct message *message);
