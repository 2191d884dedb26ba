/* W3C Trace Context. */
#pragma once

#include "protocols/parser.h"

/* Reads "00-TRACE-SPAN-FLAGS". Anything else leaves `trace` as it is. */
void traceparent_read(struct frame_text value, struct trace_context *trace);
