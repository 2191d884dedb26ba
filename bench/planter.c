/*
 * A real-time task that takes one CPU for 20 to 40 µs every few milliseconds. It watches a copy of
 * the victim's socket, without reading it, to log whether a message was kept waiting.
 */
#include <poll.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/os.h"
#include "plants.h"

static int copy_socket(int pid, int fd)
{
    int process = must((int)syscall(SYS_pidfd_open, pid, 0), "open the victim");
    return must((int)syscall(SYS_pidfd_getfd, process, fd, 0), "copy the victim's socket");
}

static bool has_data(int fd)
{
    struct pollfd watch = {.fd = fd, .events = POLLIN};
    return poll(&watch, 1, 0) > 0 && (watch.revents & POLLIN);
}

static struct plant plant_one(int socket_fd, uint64_t *random)
{
    struct plant plant = {.due_ns = monotonic_now() + next_spacing_ns(random)};
    struct timespec due = {.tv_sec = plant.due_ns / SECOND, .tv_nsec = plant.due_ns % SECOND};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
    plant.start_ns = monotonic_now();
    int64_t until_ns = plant.start_ns + next_hold_ns(random);
    do {
        if (!plant.data_ns && has_data(socket_fd))
            plant.data_ns = monotonic_now();
        plant.end_ns = monotonic_now();
    } while (plant.end_ns < until_ns);
    return plant;
}

int main(int argc, char **argv)
{
    if (argc != 5)
        usage("CPU VICTIM_PID VICTIM_FD MILLISECONDS\nPrints its log as it ends.");
    int socket_fd = copy_socket((int)number_argument(argv[2]), (int)number_argument(argv[3]));
    int64_t end_ns = monotonic_now() + number_argument(argv[4]) * MILLISECOND;
    static struct plant plants[PLANTS_MAX];
    size_t count = 0;
    uint64_t random = 1;
    pin_to((int)number_argument(argv[1]));
    become_real_time();
    while (count < PLANTS_MAX && monotonic_now() < end_ns)
        plants[count++] = plant_one(socket_fd, &random);
    print_plants(plants, count);
    return 0;
}
