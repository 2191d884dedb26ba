#include "outputs/spool.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/os.h"
#include "clock/system.h"

#define WRITE_BYTES (64 * KIB)
#define STALLED_NS (2 * SECOND)

struct spool {
    int fd;
    struct thread thread;
    struct lock lock;
    struct buffer queued; /* under the lock */
    struct buffer writing;
    struct bell work, progress;
    atomic_size_t backlog;
    atomic_int failure;
    atomic_bool closing;
    int64_t stalled_since_ns; /* since a stop was requested; else 0 */
};

static void write_out(struct spool *spool)
{
    for (size_t at = 0, size; at < spool->writing.size; at += size) {
        size = min_size(spool->writing.size - at, WRITE_BYTES);
        if (!atomic_load(&spool->failure))
            atomic_store(&spool->failure, os_write_all(spool->fd, spool->writing.data + at, size));
        atomic_fetch_sub(&spool->backlog, size);
        bell_ring(&spool->progress);
    }
    spool->writing.size = 0;
}

static void *run_thread(void *argument)
{
    struct spool *spool = argument;
    while (!atomic_load(&spool->closing)) {
        bell_wait(&spool->work, 3600 * SECOND);
        bell_clear(&spool->work);
        lock_take(&spool->lock);
        struct buffer empty = spool->writing;
        spool->writing = spool->queued;
        spool->queued = empty;
        lock_release(&spool->lock);
        write_out(spool);
    }
    return NULL;
}

static void spool_free(struct spool *spool)
{
    bell_close(&spool->work);
    bell_close(&spool->progress);
    buffer_free(&spool->queued);
    buffer_free(&spool->writing);
    free(spool);
}

int spool_open(int fd, struct spool **out, struct error *err)
{
    struct spool *spool = calloc(1, sizeof(*spool));
    if (!spool)
        return fail_memory(err);
    spool->fd = fd;
    spool->work.fd = spool->progress.fd = -1;
    lock_init(&spool->lock);
    int code = bell_open(&spool->work, err);
    if (!code)
        code = bell_open(&spool->progress, err);
    if (!code)
        code = thread_start(&spool->thread, "whylate-print", -1, run_thread, spool, err);
    if (code)
        spool_free(spool);
    else
        *out = spool;
    return code;
}

void spool_add(struct spool *spool, struct buffer *text)
{
    if (text->size == 0 && !text->failed)
        return;
    lock_take(&spool->lock);
    size_t before = spool->queued.size;
    buffer_add(&spool->queued, text->data, text->size);
    atomic_fetch_add(&spool->backlog, spool->queued.size - before);
    if (spool->queued.failed || text->failed)
        atomic_store(&spool->failure, -ENOMEM);
    lock_release(&spool->lock);
    text->size = 0;
    bell_ring(&spool->work);
}

size_t spool_backlog(struct spool *spool)
{
    return atomic_load(&spool->backlog);
}

int spool_failure(struct spool *spool)
{
    return atomic_load(&spool->failure);
}

bool spool_wait(struct spool *spool, size_t backlog, int64_t timeout_ns)
{
    for (int64_t start = monotonic_now(), now = start; spool_backlog(spool) > backlog;
         now = monotonic_now()) {
        if (stop_requested() && !spool->stalled_since_ns)
            spool->stalled_since_ns = now;
        if (now - start >= timeout_ns ||
            (spool->stalled_since_ns && now - spool->stalled_since_ns >= STALLED_NS))
            return false;
        if (bell_wait(&spool->progress, min_i64(timeout_ns - (now - start), 100 * MILLISECOND)))
            spool->stalled_since_ns = 0;
        bell_clear(&spool->progress);
    }
    return true;
}

int spool_close(struct spool *spool)
{
    if (!spool)
        return 0;
    /* Its thread is stuck in a write, so it and its memory are left to the end of the process. */
    if (!spool_wait(spool, 0, INT64_MAX))
        return -ETIMEDOUT;
    atomic_store(&spool->closing, true);
    bell_ring(&spool->work);
    thread_join(&spool->thread);
    int code = spool_failure(spool);
    spool_free(spool);
    return code;
}
