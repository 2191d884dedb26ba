/* A service's table of operations. */
#pragma once

#include "analysis/summary.h"
#include "outputs/terminal.h"

/* Writes nothing if it has none. */
void operations_report(const struct terminal *terminal, const struct service_summary *service);
void operations_json(struct buffer *out, const struct service_summary *service);
