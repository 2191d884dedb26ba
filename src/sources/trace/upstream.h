/* Ties a call to the request that its thread held, and tells that request how long it waited. */
#ifndef WHYLATE_SOURCES_TRACE_UPSTREAM_H
#define WHYLATE_SOURCES_TRACE_UPSTREAM_H

#include "sources/trace/turn.h"

/* A socket's latest call. Zero-initialise. */
struct upstream {
    struct turn_ref request;
    int64_t since_ns; /* the call began, or its reply was last read */
    uint32_t tid;
    bool awaits_reply;
};

/* These two return the request that the call is for, if any. Connecting counts as sending. */
struct turn_ref upstream_send(struct upstream *call, const struct ledger *ledger, uint32_t tid,
                              int64_t now_ns);
struct turn_ref upstream_read(struct upstream *call, const char *address, uint32_t tid,
                              int64_t readable_ns, int64_t read_ns);
/* No reply will come. */
void upstream_give_up(struct upstream *call, const char *address, int64_t now_ns);
/* Whether a request that has not been answered is waiting for this call. */
bool upstream_is_awaited(const struct upstream *call);

#endif
