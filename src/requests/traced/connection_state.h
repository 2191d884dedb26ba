/* Private to connection.c and connection_chunks.c. */
#pragma once

#include "requests/traced/connection_setup.h"
#include "requests/traced/division.h"
#include "requests/traced/payload_limits.h"
#include "requests/traced/raw_view.h"
#include "requests/traced/tls_stream.h"

struct connection {
    const struct traffic_context *context;
    struct connection_setup setup;
    struct request_table *table;
    struct socket_calls calls;
    struct line line;
    struct opening *opening;
    struct raw_view *raw_view;
    struct payload_limiter limiter;
    struct tls_stream *tls; /* NULL unless --tls finds records in it */
    uint64_t acknowledged_end;
    int64_t active_ns;
    TAILQ_ENTRY(connection) by_activity;
    bool is_listed, is_used, spans_loss;
    bool is_hidden;           /* outside the filter, and followed only as another's call */
    bool is_input, is_output; /* of reactions */

    int64_t
        write_read_ns; /* when the last read returned, if it ended with a write of the sender's */
    struct last_send {
        int64_t call_ns;
        uint64_t end;
        uint32_t tid;
    } last_send;
};

struct connections {
    TAILQ_HEAD(, connection) unexplained; /* the one that has been quiet longest is first */
    uint64_t emitted;
    struct division division; /* of the read or send that is being added */
};

static inline enum party local_party(const struct connection *connection)
{
    return connection->setup.serves ? SERVER : CLIENT;
}

/* Made on demand, since many connections that the kernel reports are other processes'. */
struct request_table *connection_table(struct connection *connection);
/* Gives a new request what it needs to know of its connection. */
void connection_adopt(struct connection *connection, struct traced_request *traced);
