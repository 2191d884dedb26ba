/* What the request tables of one run share: bounded memory, and the queue of finished requests. */
#pragma once

#include "requests/matcher.h"

enum taking {
    TAKING_FIRST,
    TAKING_MORE,
    TAKING_ANEW, /* what came before needed no reply, so the request's time starts here */
};

/* How a source keeps its stamps in its requests. `owner` is the table's. */
struct request_source {
    size_t request_size;
    size_t copied_size; /* what lies before this points to no memory of the request's own */
    /* `range` of the chunk that is being added is now the request's. */
    void (*take)(void *owner, struct request *request, struct byte_range range, enum taking how);
    /* The same for all of `part`, which is then dropped. */
    void (*join)(struct request *whole, const struct request *part, enum taking how);
    /* With `surely`, false too if its last send call may only have stalled. */
    bool (*has_left)(void *owner, const struct request *request, bool surely);
    void (*emit)(void *context, struct request *request);
    /* These may be NULL. The first is for a request that is due, but held. */
    void (*prepare)(void *context, struct request *request);
    void (*on_multiplexed)(void *owner);
    void (*clean_up)(struct request *request);
};

struct request_pool;

TAILQ_HEAD(request_list, request);

/* NULL when memory runs out. */
struct request_pool *request_pool_new(const struct request_source *source, void *context,
                                      const struct matcher *matcher);
/* After its tables. What was not emitted is dropped. */
void request_pool_free(struct request_pool *pool);
/* Emits in order of finishing, up to the first request that was active after `time_ns`. */
void request_pool_emit(struct request_pool *pool, int64_t time_ns);
/* The same, up to the first that is held, which it returns. Very many newer ones overtake that. */
struct request *request_pool_emit_until_held(struct request_pool *pool);
/* One that no request has. */
uint64_t request_pool_serial(struct request_pool *pool);
/* How many found no room. */
uint64_t request_pool_refusals(const struct request_pool *pool);

/* NULL if there is no room. It goes back through one of the next two. */
struct request *request_pool_get(struct request_pool *pool, const char *service, enum link link);
void request_pool_drop(struct request_pool *pool, struct request *request);
void request_pool_finish(struct request_pool *pool, struct request *request);
/* Keeps a finished request from being emitted. Returns false once too many are held. */
bool request_pool_hold(struct request_pool *pool, struct request *request);
void request_pool_release(struct request_pool *pool, struct request *request);

const struct request_source *request_pool_source(const struct request_pool *pool);
/* With the memory that its connections share. */
const struct matcher *request_pool_matcher(struct request_pool *pool, void **shared);
