/* What a program can find out for itself. Each ends the program if the library is wrong. */
#include <errno.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "user.h"

static int by_value(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

/* Each span lies between two timings of our own, so its percentiles must too. */
void check_figures(void)
{
    enum {
        COUNT = 200
    };
    whylate_phase *outer = whylate_phase_get("outer"), *inner = whylate_phase_get("inner");
    CHECK(outer && outer != inner && whylate_phase_get("outer") == outer);
    CHECK(strcmp(whylate_phase_name(inner), "inner") == 0);
    CHECK(whylate_phase_percentile(inner, 50) == 0);
    int64_t least[COUNT], most[COUNT], began = now_on(CLOCK_MONOTONIC);
    for (int i = 0; i < COUNT; i++) {
        WHYLATE_SCOPE(outer);
        int64_t before = now_on(CLOCK_MONOTONIC);
        uint64_t start = whylate_begin();
        least[i] = (i + 1) * US;
        spin(least[i]);
        whylate_end(inner, start);
        most[i] = now_on(CLOCK_MONOTONIC) - before;
    }
    qsort(most, COUNT, sizeof(most[0]), by_value);
    for (int rank = 1; rank <= COUNT; rank++) {
        int64_t ns = whylate_phase_percentile(inner, rank * 100.0 / COUNT);
        CHECK(ns >= least[rank - 1] * 99 / 100 && ns <= most[rank - 1] * 101 / 100);
    }
    struct whylate_stats stats = WHYLATE_STATS_INIT;
    CHECK(whylate_phase_stats(inner, &stats) == 0);
    CHECK(stats.count == COUNT && whylate_phase_count(outer) == COUNT);
    CHECK(stats.min_ns < stats.p50_ns && stats.p50_ns < stats.p90_ns && stats.mean_ns >= 100 * US);
    CHECK(whylate_phase_percentile(outer, 100) >= stats.max_ns);

    struct whylate_span span = WHYLATE_SPAN_INIT;
    for (size_t rank = 0; rank < WHYLATE_SLOWEST_MAX; rank++) {
        CHECK(whylate_phase_slowest(inner, rank, &span) == 0);
        CHECK(span.duration_ns >= least[COUNT - 1 - rank] * 99 / 100);
        CHECK(rank ? span.duration_ns <= stats.max_ns : span.duration_ns == stats.max_ns);
        CHECK(span.cpu >= 0 && span.thread_id == (uint64_t)getpid());
        CHECK(span.start_ns > began - MS && span.start_ns < now_on(CLOCK_MONOTONIC));
        CHECK(llabs(span.wall_start_ns - now_on(CLOCK_REALTIME)) < 60000 * MS);
    }
    CHECK(whylate_phase_slowest(inner, WHYLATE_SLOWEST_MAX, &span) == -ENOENT);
    struct whylate_status status = status_now();
    CHECK(status.empty_span_ns > 0 && status.span_cost_ns > status.empty_span_ns);
    CHECK(status.lost_calls == 0 && status.api_version == WHYLATE_API_VERSION);
}

void check_bad_input(void)
{
    errno = EDOM;
    whylate_end(NULL, whylate_begin());
    whylate_record(NULL, &(struct whylate_message)WHYLATE_MESSAGE_INIT);
    whylate_link(NULL, WHYLATE_REQUEST_READ, 1);
    CHECK(whylate_phase_count(NULL) == 0 && whylate_phase_percentile(NULL, 50) == 0);
    CHECK(whylate_phase_name(NULL)[0] == '\0' && whylate_phase_stats(NULL, NULL) == -EINVAL);

    whylate_phase *phase = whylate_phase_get("phase");
    empty_spans(phase, 100);
    whylate_end(phase, 0);
    whylate_end(phase, UINT64_MAX);
    whylate_record(phase, NULL);
    whylate_record(phase, &(struct whylate_message){0});
    whylate_link(phase, (enum whylate_link_point)7, 1);
    CHECK(whylate_phase_count(phase) == 100 && status_now().lost_calls == 8);

    char name[WHYLATE_NAME_MAX + 2] = "";
    memset(name, 'x', WHYLATE_NAME_MAX + 1);
    CHECK(!whylate_phase_get(NULL) && !whylate_phase_get("") && !whylate_phase_get(name));
    CHECK(whylate_phase_get(name + 1) && !whylate_phase_get_as("phase", WHYLATE_GC));
    for (int i = 2; i < WHYLATE_PHASES_MAX + 10; i++) {
        snprintf(name, sizeof(name), "%d", i);
        CHECK((whylate_phase_get(name) != NULL) == (i < WHYLATE_PHASES_MAX));
    }
    CHECK(whylate_phase_get("phase") == phase && status_now().refused_names == 14);
    CHECK(errno == EDOM);
}

/* As from programs built with an earlier and a later header. */
void check_struct_sizes(void)
{
    whylate_phase *phase = whylate_phase_get("phase");
    empty_spans(phase, 3);
    struct {
        struct whylate_stats known;
        uint64_t later;
    } stats = {.known = {.size = offsetof(struct whylate_stats, min_ns), .min_ns = -7}, .later = 7};
    CHECK(whylate_phase_stats(phase, &stats.known) == 0);
    CHECK(stats.known.count == 3 && stats.known.min_ns == -7);
    stats.known.size = sizeof(stats);
    CHECK(whylate_phase_stats(phase, &stats.known) == 0);
    CHECK(stats.known.size == sizeof(stats) && stats.known.min_ns >= 0 && stats.later == 0);
}

static void move_to(int cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    CHECK(sched_setaffinity(0, sizeof(set), &set) == 0);
}

void check_moves(void)
{
    cpu_set_t allowed;
    CHECK(sched_getaffinity(0, sizeof(allowed), &allowed) == 0);
    whylate_phase *phase = whylate_phase_get("move");
    int64_t began = now_on(CLOCK_MONOTONIC);
    uint64_t count = 0;
    for (int cpu = 0; count < 20; cpu = (cpu + 1) % CPU_SETSIZE) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        WHYLATE_SCOPE(phase);
        move_to(cpu);
        count++;
    }
    CHECK(whylate_phase_percentile(phase, 100) <= now_on(CLOCK_MONOTONIC) - began);
    /* As if the first CPU's counter were ahead. */
    whylate_end(phase, whylate_begin() + 5000);
    CHECK(whylate_phase_count(phase) == count + 1 && whylate_phase_percentile(phase, 0) >= 0);
    CHECK(whylate_phase_percentile(phase, 100) <= now_on(CLOCK_MONOTONIC) - began);
}

void check_no_faults(void)
{
    whylate_phase *phase = whylate_phase_get("phase");
    struct whylate_message message = WHYLATE_MESSAGE_INIT;
    struct rusage before, after;
    CHECK(whylate_thread_prepare() == 0);
    getrusage(RUSAGE_THREAD, &before);
    for (int i = 0; i < 100000; i++) {
        empty_spans(phase, 1);
        whylate_record(phase, &message);
    }
    getrusage(RUSAGE_THREAD, &after);
    /* The rings cover a thousand pages. Code can fault in too. */
    CHECK(after.ru_minflt - before.ru_minflt < 16);
}

static void *time_spans(void *count)
{
    whylate_phase *phase = whylate_phase_get("shared"), *own = whylate_phase_get("asked");
    struct whylate_span span = WHYLATE_SPAN_INIT;
    for (long i = 0; i < *(const long *)count; i++) {
        WHYLATE_SCOPE(phase);
        if (i % 1000 == 0) {
            WHYLATE_SCOPE(own);
            whylate_phase_percentile(phase, 99);
            whylate_phase_slowest(phase, 0, &span);
            whylate_link(own, WHYLATE_REQUEST_SENT, (uintptr_t)&span);
            whylate_link(own, WHYLATE_REPLY_READ, (uintptr_t)&span);
            status_now();
        }
    }
    return NULL;
}

static void run_threads(size_t count, long spans)
{
    pthread_t threads[4];
    for (size_t i = 0; i < count; i++)
        CHECK(pthread_create(&threads[i], NULL, time_spans, &spans) == 0);
    for (size_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

static long shared_kib(void)
{
    char line[256];
    long kib = 0;
    FILE *status = fopen("/proc/self/status", "r");
    CHECK(status);
    while (fgets(line, sizeof(line), status))
        kib = strncmp(line, "RssShmem:", 9) == 0 ? strtol(line + 9, NULL, 10) : kib;
    fclose(status);
    return kib;
}

/* They race for the first call, too. */
void check_threads(void)
{
    run_threads(4, 5000);
    long before = shared_kib();
    for (int i = 0; i < 40; i++)
        run_threads(1, 10);
    CHECK(whylate_phase_count(whylate_phase_get("shared")) == 4 * 5000 + 40 * 10);
    CHECK(shared_kib() - before < 1024);
    CHECK(whylate_flush() == 0 && status_now().unrecorded_calls == 0);
}

void check_socket(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    CHECK(bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0);
    CHECK(getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}) == 0);
    CHECK(whylate_socket_enable_stamps(-1) == -EBADF && whylate_socket_enable_stamps(fd) == 0);

    struct whylate_message message = WHYLATE_MESSAGE_INIT;
    _Alignas(struct cmsghdr) char control[WHYLATE_CONTROL_SIZE];
    struct msghdr header = {.msg_control = control};
    CHECK(whylate_socket_read_stamps(&header, &message) == -ENODATA && message.read_ns > 0);
    /* The kernel takes a moment to start stamping. */
    for (int tries = 0; !message.kernel_ns; tries++, nap(MS)) {
        CHECK(tries < 5000);
        message.sent_ns = now_on(CLOCK_REALTIME);
        CHECK(sendto(fd, "", 0, 0, (struct sockaddr *)&address, sizeof(address)) == 0);
        header.msg_controllen = sizeof(control);
        CHECK(recvmsg(fd, &header, 0) == 0);
        whylate_socket_read_stamps(&header, &message);
    }
    CHECK(message.sent_ns <= message.kernel_ns && message.kernel_ns <= message.read_ns);
    CHECK(message.nic_ns == 0);

    /* Loopback has no hardware stamps, so put one where a NIC's would be. */
    const struct timespec hardware = {7, 9};
    memcpy(control + CMSG_LEN(0) + 2 * sizeof(hardware), &hardware, sizeof(hardware));
    CHECK(whylate_socket_read_stamps(&header, &message) == 0 && message.nic_ns == 7000 * MS + 9);
}
