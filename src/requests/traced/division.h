/* Gives each request in one read or send its own part of that call's stamps, and its holder. */
#pragma once

#include "requests/table.h"
#include "requests/traced/calls.h"
#include "requests/traced/head_of_line.h"
#include "requests/traced/unread.h"

/* A read or a send on one connection. */
struct whole_call {
    struct socket_calls *socket;
    const struct outbound *send; /* NULL for a read */
    const struct inbound *read;
    struct unread_queue *unread; /* has the read's packets; may be NULL */
    bool is_plaintext;           /* the read has the stamps of a whole record */
};

struct division {
    const struct traffic_context *context;
    struct whole_call call;
    bool was_taken;
    /* Framed requests are dealt with once all that the call carries are known. */
    size_t framed_count;
    struct request_ref framed[TABLE_REQUESTS_MAX];
    struct traced_request *answered[TABLE_REQUESTS_MAX];
};

void division_begin(struct division *division, const struct traffic_context *context,
                    struct whole_call call);
/* As in struct request_source. */
void division_take(struct division *division, struct traced_request *traced,
                   struct byte_range range, enum taking how);
/* Once the table has had the call's chunk. Returns whether any request took some of it. */
bool division_end(struct division *division, const struct request_table *table, struct line *line);
