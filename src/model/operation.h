/* What a request asked for, and how that went. Recordings store these numbers: only append. */
#pragma once

#include "base/util.h"

/* Of a name, with its final zero. */
#define OPERATION_SIZE 160
/* For what is too rare to have a name of its own. */
#define OTHER_OPERATIONS "(other)"

enum protocol {
    PROTOCOL_NONE,
    PROTOCOL_HTTP1,
    PROTOCOL_HTTP2,
    PROTOCOL_GRPC,
    PROTOCOL_REDIS,
    PROTOCOL_POSTGRES,
    PROTOCOL_MYSQL,
    PROTOCOL_MEMCACHED,
    PROTOCOL_KAFKA,
    PROTOCOL_DNS,
    PROTOCOL_TLS, /* a handshake */
    PROTOCOL_COUNT,
};

enum operation_flag {
    OPERATION_FAILED = 1 << 0,
    /* It waits by design, as BRPOP or a stream does, so it is never a spike. */
    OPERATION_WAITS = 1 << 1,
    /* A handshake or a login, not one of the program's requests. */
    OPERATION_SETS_UP = 1 << 2,
};

/* From a W3C traceparent. All zero for none. */
struct trace_context {
    uint8_t trace_id[16], span_id[8];
};

/* Its strings last as long as the run, and hold none of the users' data. Either may be NULL. */
struct operation {
    const char *name, *status;
    uint8_t protocol; /* enum protocol */
    uint8_t flags;    /* enum operation_flag */
    struct trace_context trace;
};

/* NULL for none. */
const char *protocol_name(enum protocol protocol);
/* Whether they differ only where a route has "*", as it does until a segment has been seen often.
 */
bool operations_may_be_one(const char *a, const char *b);
bool trace_context_is_set(const struct trace_context *trace);

struct trace_text {
    char trace_id[33], span_id[17];
};

/* In hexadecimal; an id that is not set is empty. */
struct trace_text trace_context_text(const struct trace_context *trace);
