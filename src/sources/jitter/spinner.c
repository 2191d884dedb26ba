#include "sources/jitter/spinner.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/os.h"

#define LOG_SIZE 32768
/* Two cache lines, since CPUs fetch them in pairs. */
#define APART 128
/* Logging a gap can miss the cache, and must not be taken for another gap. */
#define LOGGING_MAX_NS MICROSECOND

struct spinner {
    struct thread thread;
    struct timebase timebase;
    uint64_t threshold_ticks, logging_ticks;
    uint32_t tid;
    atomic_bool stops;
    char before_spinner_side[APART];
    _Atomic uint64_t written, dropped;
    char before_reader_side[APART];
    _Atomic uint64_t taken;
    uint64_t known_written, drops_taken;
    char before_log[APART];
    struct gap_ticks log[LOG_SIZE];
};

int64_t spinner_loop_time(const struct timebase *timebase)
{
    enum {
        ROUNDS = 50,
        TURNS = 64
    };
    int64_t least_ns = INT64_MAX;
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t first = timebase_ticks(timebase), last = first;
        for (int turn = 0; turn < TURNS; turn++)
            last = timebase_ticks(timebase);
        least_ns =
            min_i64(least_ns, timebase_convert(timebase, last) - timebase_convert(timebase, first));
    }
    return max_i64(least_ns / TURNS, 1);
}

static void *spin(void *argument)
{
    struct spinner *spinner = argument;
    const struct timebase timebase = spinner->timebase;
    const uint64_t threshold = spinner->threshold_ticks, logging = spinner->logging_ticks;
    uint64_t written = 0, dropped = 0, room_until = LOG_SIZE;
    spinner->tid = os_thread_id();
    uint64_t last = timebase_ticks(&timebase);
    /* The flag is read first, so that a gap which lasts until the stop is still seen. */
    for (bool stops = false; !stops;) {
        stops = atomic_load_explicit(&spinner->stops, memory_order_relaxed);
        uint64_t now = timebase_ticks(&timebase);
        if ((int64_t)(now - last) > (int64_t)threshold) {
            if (written == room_until)
                room_until = atomic_load_explicit(&spinner->taken, memory_order_acquire) + LOG_SIZE;
            if (written < room_until) {
                spinner->log[written++ % LOG_SIZE] = (struct gap_ticks){last, now};
                atomic_store_explicit(&spinner->written, written, memory_order_release);
            } else {
                atomic_store_explicit(&spinner->dropped, ++dropped, memory_order_relaxed);
            }
            uint64_t logged = timebase_ticks(&timebase);
            now = logged - now <= logging ? logged : now;
        }
        last = now;
    }
    return NULL;
}

/* Rounded up, so that every gap is longer than the threshold in nanoseconds too. */
static uint64_t ticks_in(const struct timebase *timebase, int64_t ns)
{
    double per_ns = timebase->uses_counter ? (double)timebase_hz(timebase) / 1e9 : 1;
    return (uint64_t)((double)(ns + 2) * per_ns) + 1;
}

int spinner_start(const struct timebase *timebase, int cpu, int64_t threshold_ns,
                  struct spinner **out, struct error *err)
{
    struct spinner *spinner = alloc_touched(sizeof(*spinner));
    if (!spinner)
        return fail_memory(err);
    spinner->timebase = *timebase;
    spinner->threshold_ticks = ticks_in(timebase, threshold_ns);
    spinner->logging_ticks = ticks_in(timebase, LOGGING_MAX_NS);
    int code = thread_start(&spinner->thread, "whylate-spin", cpu, spin, spinner, err);
    if (code)
        free(spinner);
    else
        *out = spinner;
    return code;
}

void spinner_ask_stop(struct spinner *spinner)
{
    atomic_store(&spinner->stops, true);
}

void spinner_stop(struct spinner *spinner)
{
    spinner_ask_stop(spinner);
    thread_join(&spinner->thread);
}

void spinner_free(struct spinner *spinner)
{
    if (spinner)
        spinner_stop(spinner);
    free(spinner);
}

const struct gap_ticks *spinner_peek(struct spinner *spinner)
{
    uint64_t taken = atomic_load_explicit(&spinner->taken, memory_order_relaxed);
    if (taken == spinner->known_written)
        spinner->known_written = atomic_load_explicit(&spinner->written, memory_order_acquire);
    return taken < spinner->known_written ? &spinner->log[taken % LOG_SIZE] : NULL;
}

void spinner_pass(struct spinner *spinner)
{
    atomic_fetch_add_explicit(&spinner->taken, 1, memory_order_release);
}

uint64_t spinner_take_drops(struct spinner *spinner)
{
    uint64_t drops = atomic_load(&spinner->dropped) - spinner->drops_taken;
    spinner->drops_taken += drops;
    return drops;
}

uint32_t spinner_thread_id(const struct spinner *spinner)
{
    return spinner->tid;
}
