/* Makes chunks of a connection's reads and sends, and adds them to its table. */
#pragma once

#include "requests/traced/connection.h"
#include "requests/traced/unread.h"

/* A read can carry several requests, whose own packets are found in `unread`; NULL for UDP. */
void connection_read(struct connection *connection, const struct inbound *read,
                     struct unread_queue *unread, struct seen_bytes seen);
/* With --tls: takes what its session has returned to the program. */
void connection_read_plaintext(struct connection *connection);
/* Data that nobody read is a request too, unless it is the rest of one or needs no reply. */
void connection_add_unread(struct connection *connection, const struct inbound *unread);

/* What a send call is to write, or the first part of that. */
struct written {
    uint64_t size;
    uint64_t call_end; /* the position at which all of the call would end */
    struct seen_bytes seen;
};

/* Returns the request that has the last of those bytes, if any. */
struct traced_request *connection_send(struct connection *connection, const struct outbound *send,
                                       struct written written);
