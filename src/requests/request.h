/* A request and its reply, or data that pairs with nothing, as ranges of a connection's bytes. */
#pragma once

#include <sys/queue.h>

#include "base/names.h"
#include "model/message.h"

/* Positions in what one party has sent. They never wrap. */
struct byte_range {
    uint64_t start, end;
};

/* What one party sent. Where requests interleave, `range` holds others' bytes too.
 * With --tls, `range` is of records on the wire, and `bytes` counts plaintext. */
struct half {
    struct byte_range range;
    uint64_t bytes;
    int64_t first_ns, last_ns;
    bool has_data;
    bool end_known; /* until then `range` ends where a send call meant to, and it may write less */
};

/* Requests are reused, so only a matching serial shows that this is still the same one. */
struct request_ref {
    struct request *request;
    uint64_t serial;
};

/* A source puts this at the start of a larger struct, which holds its own stamps. */
struct request {
    TAILQ_ENTRY(request) in_list;
    struct request *next_held;
    uint64_t serial;
    struct request_ref whole; /* if this may prove to be a later part of that one */
    const char *service;
    struct half halves[2]; /* by enum party */
    struct operation operation;
    uint64_t id, memo; /* as in struct frame */
    int64_t active_ns; /* of its latest event */
    int64_t end_ns;    /* when it was given up, if it never finished */
    uint8_t link, outcome;
    bool is_paired;      /* if not, it has one half, and nobody waits for the other */
    bool is_in_order;    /* its protocol's replies keep the order of the requests */
    bool is_closed;      /* it takes no more bytes */
    bool is_hidden;      /* it gives no message */
    bool may_have_ended; /* in bytes that were not seen */
    bool is_withdrawn;   /* its halves proved to be unrelated, so each gives a message */
    bool is_resumed;     /* its reply went on after a silence, so it has given a message before */
    bool is_explained;   /* the source has its message ready; any change clears this */
    bool is_finished, is_held, is_due; /* the last: it would have been emitted, but is held */
};

/* Its service's name. Guessed requests have one of their own, so that they are never pooled. */
const char *request_service(const struct request *request, struct names *names);

static inline struct request_ref ref_to(struct request *request)
{
    return (struct request_ref){request, request->serial};
}

/* NULL for none, or one that is gone. */
static inline struct request *request_of(struct request_ref ref)
{
    return ref.serial && ref.request->serial == ref.serial ? ref.request : NULL;
}

static inline bool lacks_reply(const struct request *request)
{
    return request->is_paired && !request->halves[SERVER].has_data;
}
