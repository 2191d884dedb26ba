/* A 200 ns phase timed by libwhylate, with a 500 ns stall in a random 1% of its runs. */
#include <whylate.h>

#include "support.h"

#define PHASE_NS 200
#define STALL_NS 500
#define CALIBRATION_STEPS 100000

/* Each step needs the one before it, so they take a steady time. */
static void work(int64_t steps)
{
    uint64_t value = 3;
    for (int64_t i = 0; i < steps; i++) {
        value *= value;
        __asm__ volatile("" : "+r"(value));
    }
}

static double steps_per_ns(void)
{
    int64_t fastest_ns = SECOND;
    for (int i = 0; i < 200; i++) {
        int64_t start_ns = monotonic_now();
        work(CALIBRATION_STEPS);
        fastest_ns = min_i64(fastest_ns, monotonic_now() - start_ns);
    }
    return CALIBRATION_STEPS / (double)fastest_ns;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        usage("COUNT PAUSE_NS");
    whylate_phase *phase = whylate_phase_get("decode");
    whylate_thread_prepare();
    double rate = steps_per_ns();
    int64_t pause_ns = number_argument(argv[2]);
    uint64_t random = 1;
    for (int64_t left = number_argument(argv[1]); left > 0; left--) {
        int64_t ns = PHASE_NS + (random_between(&random, 0, 99) == 0 ? STALL_NS : 0);
        int64_t steps = (int64_t)(rate * (double)ns);
        uint64_t start = whylate_begin();
        work(steps);
        whylate_end(phase, start);
        work((int64_t)(rate * (double)pause_ns));
    }
    return 0;
}
