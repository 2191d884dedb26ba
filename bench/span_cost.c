/*
 * Prints what one recorded span costs, and what two bare fenced reads of the cycle counter do, in
 * nanoseconds, for each of the given CPUs. All the CPUs run the same test at the same time.
 */
#include <stdlib.h>

#include "base/os.h"
#include "clock/timebase.h"
#include "whylate.h"

#define ROUNDS 301
#define SPANS 4000

struct runner {
    struct thread thread;
    double span_ns[ROUNDS], bare_ns[ROUNDS];
};

static pthread_barrier_t barrier;
static whylate_phase *phase;

static inline uint64_t bare_read(void)
{
#if defined(__x86_64__)
    _mm_lfence();
    return __rdtsc();
#else
    return counter_read();
#endif
}

static double time_bare_reads(void)
{
    static _Thread_local volatile uint64_t kept;
    uint64_t sum = 0;
    int64_t began = monotonic_now();
    for (int i = 0; i < SPANS; i++) {
        uint64_t start = bare_read();
        sum += bare_read() - start;
    }
    kept = kept + sum;
    return (double)(monotonic_now() - began) / SPANS;
}

static double time_spans(void)
{
    whylate_phase *timed = phase;
    int64_t began = monotonic_now();
    for (int i = 0; i < SPANS; i++)
        whylate_end(timed, whylate_begin());
    return (double)(monotonic_now() - began) / SPANS;
}

static void *run(void *argument)
{
    struct runner *runner = argument;
    whylate_thread_prepare();
    for (int round = 0; round < ROUNDS; round++) {
        pthread_barrier_wait(&barrier);
        runner->bare_ns[round] = time_bare_reads();
        pthread_barrier_wait(&barrier);
        runner->span_ns[round] = time_spans();
    }
    return NULL;
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values)
{
    qsort(values, ROUNDS, sizeof(*values), by_value);
    return values[ROUNDS / 2];
}

int main(int count, char **words)
{
    static struct cpu_list cpus;
    struct error err = {"usage: bench_span_cost CPUS"};
    if (count != 2 || cpu_list_parse(words[1], &cpus, &err) != 0) {
        fprintf(stderr, "%s\n", err.text);
        return 2;
    }
    static struct runner runners[CPUS_MAX];
    phase = whylate_phase_get("empty");
    pthread_barrier_init(&barrier, NULL, (unsigned)cpus.count);
    for (int i = 0; i < cpus.count; i++) {
        if (thread_start(&runners[i].thread, "spans", cpus.cpus[i], run, &runners[i], &err) != 0) {
            fprintf(stderr, "%s\n", err.text);
            return 1;
        }
    }
    for (int i = 0; i < cpus.count; i++) {
        thread_join(&runners[i].thread);
        printf("%.3f %.3f\n", median(runners[i].span_ns), median(runners[i].bare_ns));
    }
    return whylate_phase_count(phase) == (uint64_t)cpus.count * ROUNDS * SPANS ? 0 : 1;
}
