/* What is known of a connection from its start. */
#pragma once

#include "requests/traced/context.h"

struct connection_setup {
    struct trace_flow key;
    bool serves;
    bool is_new;         /* its handshake was seen */
    bool is_unconnected; /* UDP */
    /* The same connection from its other end, if that is traced too. May be NULL. */
    struct connection *(*far_end)(const struct traffic_context *context,
                                  const struct trace_flow *key);
};
