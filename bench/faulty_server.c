/*
 * An echo server for one client, which plants a 20 µs fault in every 25th request and logs it.
 * It knows nothing of the tracer, and is built without frame pointers.
 */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "plants.h"

#define WARM_UP_REQUESTS 2000
#define PLANT_EVERY 25
#define FRESH_BYTES (4 * MIB)

static int rival_bell;
static volatile uint8_t *fresh;

__attribute__((noinline)) static void crunch(void)
{
    for (int64_t until = monotonic_now() + HOLD_MIN_NS; monotonic_now() < until;)
        continue;
}

static void doze(void)
{
    nanosleep(&(struct timespec){.tv_nsec = HOLD_MIN_NS}, NULL);
}

static void touch_pages(void)
{
    int64_t until = monotonic_now() + HOLD_MIN_NS;
    for (size_t at = 0; at < FRESH_BYTES && monotonic_now() < until; at += 4 * KIB)
        fresh[at] = 1;
}

static void wake_rival(void)
{
    eventfd_write(rival_bell, 1);
}

static const struct {
    const char *name;
    void (*plant)(void);
} faults[] = {
    {"work", crunch}, {"sleep", doze}, {"page_faults", touch_pages}, {"preemption", wake_rival}};

static void start_rival(void)
{
    rival_bell = must(eventfd(0, 0), "eventfd");
    if (must(fork(), "fork") != 0)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "backup");
    become_real_time();
    for (eventfd_t rings; eventfd_read(rival_bell, &rings) == 0;)
        crunch();
    _exit(0);
}

/* Returns the size of the request; 0 at the end. */
static ssize_t next_request(int fd, int poller, bool spins, char *request, size_t capacity)
{
    ssize_t size;
    do {
        if (poller >= 0)
            epoll_wait(poller, &(struct epoll_event){0}, 1, -1);
        size = recv(fd, request, capacity, spins ? MSG_DONTWAIT : 0);
    } while (size < 0 && errno == EAGAIN);
    return size;
}

int main(int count, char **words)
{
    static struct plant plants[PLANTS_MAX];
    if (count != 4)
        usage("faulty_server CPU block|epoll|spin faults|none");
    pin_to((int)number_argument(words[1]));
    prctl(PR_SET_TIMERSLACK, 1);
    start_rival();
    memset(plants, 1, sizeof(plants));
    fresh = mmap(NULL, FRESH_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)fresh, FRESH_BYTES, MADV_NOHUGEPAGE);

    uint16_t port;
    int listener = loopback_listen(&port);
    printf("%u\n", port);
    fflush(stdout);
    int fd = must(accept(listener, NULL, NULL), "accept"), poller = -1;
    if (strcmp(words[2], "epoll") == 0) {
        poller = must(epoll_create1(0), "epoll_create1");
        must(epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}),
             "epoll_ctl");
    }
    bool spins = strcmp(words[2], "spin") == 0, is_faulty = strcmp(words[3], "faults") == 0;
    char request[4096];
    size_t planted = 0, served = 0;
    for (ssize_t size; (size = next_request(fd, poller, spins, request, sizeof(request))) > 0;) {
        bool due = is_faulty && ++served > WARM_UP_REQUESTS && served % PLANT_EVERY == 0 &&
                   planted < PLANTS_MAX;
        if (due) {
            plants[planted].start_ns = monotonic_now();
            faults[planted % ARRAY_SIZE(faults)].plant();
            plants[planted++].end_ns = monotonic_now();
        }
        send(fd, request, (size_t)size, MSG_NOSIGNAL);
        if (due)
            madvise((void *)fresh, FRESH_BYTES, MADV_DONTNEED);
    }
    for (size_t i = 0; i < planted; i++)
        printf("%s %" PRId64 " %" PRId64 "\n", faults[i % ARRAY_SIZE(faults)].name,
               plants[i].start_ns, plants[i].end_ns);
    return 0;
}
