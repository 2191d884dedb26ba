#include "requests/holders/full_pools.h"

#include <stdlib.h>

#include "requests/holders/hand_backs.h"
#include "requests/holders/jobs.h"

#define POOL_WAIT_MIN_NS (200 * MICROSECOND)
#define LIST_KEPT_NS (100 * MILLISECOND)
/* So many workers stand for the whole pool. */
#define SAMPLED_MAX 16

struct pool {
    uint32_t count;
    size_t sampled;
    struct task workers[SAMPLED_MAX];
};

/* Adds `share` of the worker's blockers, and returns that of its ordinary stints. */
static double add_worker(struct search *search, struct task worker, double share)
{
    bool fed = search->queue == QUEUE_POOL;
    int64_t ordinary_ns = 0;
    struct stint stint;
    for (bool more = stint_at(worker, fed, search->wait.start_ns, &stint);
         more && stint.span.start_ns < search->wait.end_ns;
         more = stint_next(worker, fed, &stint)) {
        if (is_blocker(search, worker, &stint))
            inheritance_add(&search->inheritance, worker, &stint,
                            span_shared(stint.span, search->wait), share);
        else
            ordinary_ns += span_length(span_shared(stint.span, search->wait));
    }
    return (double)ordinary_ns * share;
}

/* Any worker could have taken the request, so each is to blame for an equal part. */
static void charge_workers(struct search *search, const struct pool *pool)
{
    double ordinary_ns = 0;
    for (size_t i = 0; i < pool->sampled; i++) {
        int64_t usual_ns = pool->workers[i].thread ? task_usual_ns(pool->workers[i]) : 0;
        /* A worker that began during an incident has known nothing better. */
        if (usual_ns && (!search->usual_ns || usual_ns * USUAL_TIMES < search->usual_ns))
            search->usual_ns = usual_ns;
    }
    for (size_t i = 0; i < pool->sampled; i++)
        ordinary_ns += add_worker(search, pool->workers[i], 1.0 / (double)pool->sampled);
    charge_pool_wait(search, pool->workers[0], pool->count, (int64_t)ordinary_ns);
}

static void list_worker(void *context, uint32_t tid)
{
    const struct holders *holders = context;
    struct worker_list *list = holders->workers;
    struct habits habits = task_habits(task_of(holders, tid), list->listed_ns);
    if (list->count < WORKERS_MAX && habits.service == list->service && is_fed(habits) == list->fed)
        list->tids[list->count++] = tid;
}

/* Of the threads that serve as this task does. */
static const struct worker_list *list_pool(const struct search *search, struct task task,
                                           struct pool *pool)
{
    struct holders holders = *search->request->holders;
    struct worker_list *list = holders.workers;
    struct habits habits = task_habits(task, search->wait.end_ns);
    if (list->service != habits.service || list->fed != is_fed(habits) ||
        llabs(list->listed_ns - search->wait.end_ns) > LIST_KEPT_NS) {
        list->service = habits.service;
        list->fed = is_fed(habits);
        list->listed_ns = search->wait.end_ns;
        list->count = 0;
        if (list->service)
            activity_list_threads(holders.activity, search->wait.start_ns, list_worker, &holders);
    }
    pool->count = list->count;
    pool->sampled = min_size(list->count, SAMPLED_MAX);
    for (size_t i = 0; i < pool->sampled; i++)
        pool->workers[i] = task_of(&holders, list->tids[i * list->count / pool->sampled]);
    return list;
}

/* Whether a worker that reads its own requests held one for most of the wait. */
static bool was_taken(const struct search *search, struct task worker)
{
    int64_t ns = 0;
    struct stint stint;
    for (bool more = stint_at(worker, false, search->wait.start_ns, &stint);
         more && stint.span.start_ns < search->wait.end_ns;
         more = stint_next(worker, false, &stint))
        ns += stint.owner.serial ? span_length(span_shared(stint.span, search->wait)) : 0;
    return ns * 4 >= span_length(search->wait) * 3;
}

/* For workers that read and answer requests. */
static bool charge_readers(struct search *search, struct task task, struct pool *pool)
{
    if (!search->request->is_for_any_worker || !was_taken(search, task))
        return false;
    const struct worker_list *list = list_pool(search, task, pool);
    for (size_t i = 0; i < list->count; i++)
        if (!was_taken(search, task_of(search->request->holders, list->tids[i])))
            return false;
    if (pool->count < 2)
        return false;
    charge_workers(search, pool);
    return true;
}

/* The stint in which a worker that was soon busy, and served only earlier ones, had it. */
static bool find_own_stint(const struct search *search, struct task worker, struct stint *stint)
{
    bool more = stint_at(worker, true, search->wait.start_ns, stint);
    if (!more || stint->span.start_ns > search->wait.start_ns ||
        !task_is_known_since(worker, search->request, stint->span.start_ns))
        return false;
    for (; more && stint->is_closed; more = stint_next(worker, true, stint)) {
        bool is_own = stint->owner.serial == search->request->serial;
        if ((!is_own && ready_time(call_at(worker, stint->last)) > search->wait.start_ns) ||
            fed_at(search->request->holders, worker, stint, search->wait) >
                search->wait.start_ns + span_length(search->wait) / 4)
            return false;
        if (is_own)
            return stint->span.start_ns > search->wait.start_ns;
    }
    return false;
}

/* Whether a fed worker waited for work through much of the wait. */
static bool was_idle(const struct search *search, struct task worker, struct span wait)
{
    int64_t ns = 0;
    struct stint stint;
    for (bool more = stint_at(worker, true, wait.start_ns, &stint);
         more && stint.span.start_ns < wait.end_ns; more = stint_next(worker, true, &stint)) {
        int64_t fed_ns = fed_at(search->request->holders, worker, &stint, wait);
        ns += span_length(span_shared(wait, (struct span){stint.span.start_ns, fed_ns}));
    }
    return ns * 4 > span_length(wait);
}

/* For workers that take requests from a queue. The request's own stint is left to the caller. */
static bool charge_queue(struct search *search, const struct pool *pool, const struct stint *own)
{
    struct span wait = {search->wait.start_ns, min_i64(own->span.start_ns, search->wait.end_ns)};
    for (size_t i = 0; i < pool->sampled; i++)
        if (was_idle(search, pool->workers[i], wait))
            return false;
    search->wait = wait;
    charge_workers(search, pool);
    return true;
}

/*
 * However it came by the request, a worker has been on it since its last reply or wait for work.
 * If that is the lesser part of the wait, the request may have been elsewhere, and nothing is sure.
 */
static bool charge_last_job(const struct search *search, struct task worker, struct task reader)
{
    struct span wait = search->wait;
    struct stint stint;
    if (!stint_at(worker, true, wait.end_ns - 1, &stint) ||
        stint.owner.serial != search->request->serial ||
        !task_is_known_since(worker, search->request, wait.start_ns))
        return false;
    int64_t since_ns = stint.span.start_ns < wait.end_ns ? stint.span.start_ns + 1 : 0;
    struct span job = job_until(worker, reader, max_i64(since_ns, wait.start_ns), wait.end_ns).span;
    if (span_length(job) * 2 < span_length(wait))
        return false;
    charge_thread(search->inheritance.charges, (uint32_t)worker.id, CHARGE_PROCESS_STOPS,
                  (struct span){wait.start_ns, job.start_ns});
    charge_own_job(search, worker, job, job);
    return true;
}

/* For workers that answer the requests that another thread reads. */
static bool charge_repliers(struct search *search, struct task task, uint64_t reader,
                            struct pool *pool)
{
    struct span wait = search->wait;
    struct task feeder = task_of(search->request->holders, reader);
    struct stint own;
    if (!is_fed(task_habits(task, wait.end_ns)) || !feeder.thread ||
        task_habits(feeder, wait.end_ns).replies)
        return false;
    if (!find_own_stint(search, task, &own) || list_pool(search, task, pool)->count < 2 ||
        !charge_queue(search, pool, &own))
        return charge_last_job(search, task, feeder);
    struct span job = {search->wait.end_ns + 1, wait.end_ns};
    charge_own_job(search, task, job, job);
    return true;
}

bool charge_full_pool(struct search *search, struct task task, uint64_t reader)
{
    if (span_length(search->wait) < POOL_WAIT_MIN_NS)
        return false;
    struct pool pool = {0};
    return search->queue == QUEUE_POOL   ? charge_repliers(search, task, reader, &pool)
           : search->queue == QUEUE_LOOP ? charge_hand_backs(search, task)
                                         : charge_readers(search, task, &pool);
}
