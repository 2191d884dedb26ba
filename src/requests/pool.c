#include "requests/pool.h"

#include <stdlib.h>
#include <string.h>

#define REQUESTS_MAX 262144
#define HELD_MAX 8192
#define WAITING_MAX 65536

struct request_pool {
    const struct request_source *source;
    void *context;
    const struct matcher *matcher;
    struct request_list spare, finished;
    uint64_t serial, refusals;
    size_t allocated, held;
    max_align_t shared[];
};

struct request_pool *request_pool_new(const struct request_source *source, void *context,
                                      const struct matcher *matcher)
{
    struct request_pool *pool = calloc(1, sizeof(*pool) + matcher->shared_size);
    if (!pool)
        return NULL;
    *pool = (struct request_pool){source, context, .matcher = matcher};
    TAILQ_INIT(&pool->spare);
    TAILQ_INIT(&pool->finished);
    return pool;
}

static struct request *take_first(struct request_list *list)
{
    struct request *request = TAILQ_FIRST(list);
    if (request)
        TAILQ_REMOVE(list, request, in_list);
    return request;
}

void request_pool_free(struct request_pool *pool)
{
    if (!pool)
        return;
    for (struct request *request; (request = take_first(&pool->finished)) != NULL;)
        request_pool_drop(pool, request);
    for (struct request *request = TAILQ_FIRST(&pool->spare), *next; request; request = next) {
        next = TAILQ_NEXT(request, in_list);
        free(request);
    }
    if (pool->matcher->clean_up_shared)
        pool->matcher->clean_up_shared(pool->shared);
    free(pool);
}

uint64_t request_pool_serial(struct request_pool *pool)
{
    return ++pool->serial;
}

uint64_t request_pool_refusals(const struct request_pool *pool)
{
    return pool->refusals;
}

struct request *request_pool_get(struct request_pool *pool, const char *service, enum link link)
{
    struct request *request = take_first(&pool->spare);
    if (!request && pool->allocated < REQUESTS_MAX &&
        (request = malloc(pool->source->request_size)) != NULL)
        pool->allocated++;
    if (!request) {
        pool->refusals++;
        return NULL;
    }
    memset(request, 0, pool->source->request_size);
    request->serial = request_pool_serial(pool);
    request->service = service;
    request->link = (uint8_t)link;
    request->is_paired = link != LINK_NONE;
    request->outcome = OUTCOME_OK;
    return request;
}

void request_pool_drop(struct request_pool *pool, struct request *request)
{
    if (pool->source->clean_up)
        pool->source->clean_up(request);
    request->serial = 0;
    TAILQ_INSERT_HEAD(&pool->spare, request, in_list);
}

void request_pool_finish(struct request_pool *pool, struct request *request)
{
    request->is_finished = true;
    TAILQ_INSERT_TAIL(&pool->finished, request, in_list);
}

static void emit(struct request_pool *pool, struct request *request)
{
    if (!request->is_hidden)
        pool->source->emit(pool->context, request);
    request_pool_drop(pool, request);
}

/* A held one leaves the queue too, and is emitted on its release. */
static void emit_first(struct request_pool *pool)
{
    struct request *request = take_first(&pool->finished), *next = TAILQ_FIRST(&pool->finished);
    /* Requests wait here long enough to leave the cache. */
    for (size_t at = 0; next && at < pool->source->request_size; at += 64)
        __builtin_prefetch((const char *)next + at);
    request->is_due = true;
    if (!request->is_held)
        emit(pool, request);
    else if (pool->source->prepare)
        pool->source->prepare(pool->context, request);
}

void request_pool_emit(struct request_pool *pool, int64_t time_ns)
{
    while (!TAILQ_EMPTY(&pool->finished) && TAILQ_FIRST(&pool->finished)->active_ns <= time_ns)
        emit_first(pool);
}

struct request *request_pool_emit_until_held(struct request_pool *pool)
{
    struct request *first;
    while ((first = TAILQ_FIRST(&pool->finished)) != NULL &&
           (!first->is_held || pool->serial - first->serial >= WAITING_MAX))
        emit_first(pool);
    return first;
}

bool request_pool_hold(struct request_pool *pool, struct request *request)
{
    request->is_held = true;
    return ++pool->held <= HELD_MAX;
}

void request_pool_release(struct request_pool *pool, struct request *request)
{
    request->is_held = false;
    pool->held--;
    if (request->is_due)
        emit(pool, request);
}

const struct request_source *request_pool_source(const struct request_pool *pool)
{
    return pool->source;
}

const struct matcher *request_pool_matcher(struct request_pool *pool, void **shared)
{
    *shared = pool->shared;
    return pool->matcher;
}
