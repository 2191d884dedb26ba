#include "model/operation.h"

#include <string.h>

const char *protocol_name(enum protocol protocol)
{
    static const char *const names[PROTOCOL_COUNT] = {
        [PROTOCOL_HTTP1] = "http1",
        [PROTOCOL_HTTP2] = "http2",
        [PROTOCOL_GRPC] = "grpc",
        [PROTOCOL_REDIS] = "redis",
        [PROTOCOL_POSTGRES] = "postgres",
        [PROTOCOL_MYSQL] = "mysql",
        [PROTOCOL_MEMCACHED] = "memcached",
        [PROTOCOL_KAFKA] = "kafka",
        [PROTOCOL_DNS] = "dns",
        [PROTOCOL_TLS] = "tls",
    };
    return protocol < PROTOCOL_COUNT ? names[protocol] : NULL;
}

bool trace_context_is_set(const struct trace_context *trace)
{
    static const struct trace_context none;
    return memcmp(trace->trace_id, none.trace_id, sizeof(none.trace_id)) != 0;
}
