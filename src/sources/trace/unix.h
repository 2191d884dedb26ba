/* Calls over Unix sockets. They are no messages, but a request may wait for them. */
#ifndef WHYLATE_SOURCES_TRACE_UNIX_H
#define WHYLATE_SOURCES_TRACE_UNIX_H

#include "sources/trace/traffic.h"

void unix_add(struct traffic *traffic, const struct trace_unix *event);

#endif
