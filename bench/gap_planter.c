/* A real-time task that takes one CPU for 5 µs every few milliseconds. */
#include <time.h>

#include "plants.h"

#define HOLD_NS (5 * MICROSECOND)

static struct plant plant_one(uint64_t *random)
{
    struct plant plant = {.due_ns = monotonic_now() + next_spacing_ns(random)};
    struct timespec due = {.tv_sec = plant.due_ns / SECOND, .tv_nsec = plant.due_ns % SECOND};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
    plant.start_ns = monotonic_now();
    while (plant.end_ns < plant.start_ns + HOLD_NS)
        plant.end_ns = monotonic_now();
    return plant;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        usage("CPU COUNT\nPrints its log as it ends.");
    static struct plant plants[PLANTS_MAX];
    size_t count = (size_t)clamp_i64(number_argument(argv[2]), 0, PLANTS_MAX);
    uint64_t random = 1;
    pin_to((int)number_argument(argv[1]));
    become_real_time();
    for (size_t i = 0; i < count; i++)
        plants[i] = plant_one(&random);
    print_plants(plants, count);
    return 0;
}
