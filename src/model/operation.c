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

bool operations_may_be_one(const char *a, const char *b)
{
    if (!a || !b)
        return a == b;
    for (bool is_path = false;; is_path = true, a++, b++) {
        size_t in_a = strcspn(a, "/"), in_b = strcspn(b, "/");
        bool is_any = is_path && ((in_a == 1 && *a == '*') || (in_b == 1 && *b == '*'));
        if (!is_any && (in_a != in_b || memcmp(a, b, in_a) != 0))
            return false;
        a += in_a;
        b += in_b;
        if (!*a || !*b)
            return *a == *b;
    }
}

bool trace_context_is_set(const struct trace_context *trace)
{
    static const struct trace_context none;
    return memcmp(trace->trace_id, none.trace_id, sizeof(none.trace_id)) != 0;
}

static void put_id(char *text, const uint8_t *id, size_t size)
{
    static const char digits[] = "0123456789abcdef";
    bool is_set = false;
    for (size_t i = 0; i < size; i++)
        is_set |= id[i] != 0;
    for (size_t i = 0; is_set && i < size; i++) {
        *text++ = digits[id[i] >> 4];
        *text++ = digits[id[i] & 15];
    }
    *text = '\0';
}

struct trace_text trace_context_text(const struct trace_context *trace)
{
    struct trace_text text;
    put_id(text.trace_id, trace->trace_id, sizeof(trace->trace_id));
    put_id(text.span_id, trace->span_id, sizeof(trace->span_id));
    return text;
}
