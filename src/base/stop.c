/* The request to stop, and reads that heed it. */
#include "base/stop.h"

#include <stdatomic.h>

/* Signals belong to the process, so this state has to be global. */
static atomic_bool stop_wanted;
static atomic_int signals_seen;
static struct bell stop_alarm = {.fd = -1};

int stop_on_signals(struct error *err)
{
    int code = bell_open(&stop_alarm, err);
    if (!code)
        os_catch_stop_signals();
    return code;
}

void stop_request(void)
{
    atomic_store(&stop_wanted, true);
    bell_ring(&stop_alarm);
}

bool stop_for_signal(void)
{
    stop_request();
    /* Two can come from one keypress, through a wrapper that forwards signals. */
    return atomic_fetch_add(&signals_seen, 1) < 2;
}

bool stop_requested(void)
{
    return atomic_load_explicit(&stop_wanted, memory_order_relaxed);
}

const struct bell *stop_bell(void)
{
    return &stop_alarm;
}

int64_t stop_aware_read(FILE *file, void *into, size_t capacity)
{
    if (os_is_pipe(file))
        return os_read_pipe(file, into, capacity);
    size_t size = fread(into, 1, capacity, file);
    return size == 0 && ferror(file) ? last_error() : (int64_t)size;
}
