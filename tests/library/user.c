/* Uses libwhylate in the way that its argument names. It prints only when a check fails. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "user.h"

static const char *program;

static void brief(void)
{
    empty_spans(whylate_phase_get("brief"), 10);
}

/* One span in a hundred sleeps. */
static void sleepy_round(whylate_phase *phase)
{
    for (int i = 0; i < 100; i++) {
        WHYLATE_SCOPE(phase);
        spin(5 * US);
        if (i == 50)
            nap(5 * MS);
    }
}

static void sleepy(void)
{
    for (int round = 0; round < 20; round++)
        sleepy_round(whylate_phase_get("step"));
}

static void endless(void)
{
    for (int64_t end = now_on(CLOCK_MONOTONIC) + 60000 * MS; now_on(CLOCK_MONOTONIC) < end;)
        sleepy_round(whylate_phase_get("step"));
}

/* Its first span is by far its slowest. */
static void flood(void)
{
    whylate_phase *phase = whylate_phase_get("flood");
    uint64_t start = whylate_begin();
    nap(50 * MS);
    whylate_end(phase, start);
    empty_spans(phase, 299999);
    CHECK(whylate_phase_count(phase) == 300000);
}

static void await_child(pid_t child)
{
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void family(void)
{
    whylate_phase *phase = whylate_phase_get("family");
    empty_spans(phase, 100);
    CHECK(whylate_flush() == 0);
    uint64_t start = whylate_begin();
    pid_t child = fork();
    whylate_end(phase, start);
    if (child == 0) {
        empty_spans(phase, 19);
        CHECK(whylate_phase_count(phase) == 20);
        return;
    }
    await_child(child);
    if ((child = fork()) == 0)
        _exit(execl(program, program, "brief", NULL));
    await_child(child);
    CHECK(whylate_phase_count(phase) == 101);
}

static void collect(void)
{
    whylate_phase *work = whylate_phase_get("work");
    whylate_phase *collector = whylate_phase_get_as("collector", WHYLATE_GC);
    for (int i = 0; i < 1000; i++) {
        WHYLATE_SCOPE(work);
        spin(5 * US);
        if (i % 100 == 50) {
            WHYLATE_SCOPE(collector);
            nap(5 * MS);
        }
    }
}

static void *end_spans(void *fd)
{
    for (uint64_t start; read(*(const int *)fd, &start, sizeof(start)) == sizeof(start);)
        whylate_end(whylate_phase_get("handed"), start);
    return NULL;
}

/* The thread that ends the spans sleeps through the slow one, which is no cause of its delay. */
static void hand_over(void)
{
    int ends[2];
    pthread_t thread;
    CHECK(pipe(ends) == 0 && pthread_create(&thread, NULL, end_spans, &ends[0]) == 0);
    for (int i = 0; i < 200; i++, nap(100 * US)) {
        uint64_t start = whylate_begin();
        spin(i == 150 ? 20 * MS : US);
        CHECK(write(ends[1], &start, sizeof(start)) == sizeof(start));
    }
    close(ends[1]);
    pthread_join(thread, NULL);
}

/* Number 500 is late in the network, 600 on this host, and 700 never comes. The NIC keeps TAI. */
static void feed(void)
{
    whylate_phase *prices = whylate_phase_get("prices");
    struct whylate_message message = WHYLATE_MESSAGE_INIT;
    int64_t first = now_on(CLOCK_REALTIME) - 200 * MS;
    for (message.sequence = 1; message.sequence <= 1000; message.sequence++) {
        message.sent_ns = first + (int64_t)message.sequence * 150 * US;
        int64_t arrived = message.sent_ns + (message.sequence == 500 ? 90 : 10) * US;
        message.nic_ns = arrived + 37000 * MS;
        message.read_ns = arrived + (message.sequence == 600 ? 72 : 2) * US;
        if (message.sequence != 700)
            whylate_record(prices, &message);
    }
}

static void *reply_backwards(void *service)
{
    for (uint64_t i = 9; i > 0; i--)
        whylate_link(service, WHYLATE_REPLY_SENT, UINT64_MAX - i);
    return NULL;
}

/* The request with the highest id gets no reply. */
static void links(void)
{
    whylate_phase *service = whylate_phase_get("orders");
    for (uint64_t i = 0; i < 10; i++)
        whylate_link(service, WHYLATE_REQUEST_READ, UINT64_MAX - i);
    nap(MS);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, reply_backwards, service) == 0);
    pthread_join(thread, NULL);
}

static void unwritable(void)
{
    brief();
    CHECK(whylate_flush() < 0);
    CHECK(status_now().output_error != 0 && status_now().unrecorded_calls == 10);
}

static void out_of_memory(void)
{
    uint64_t counted = 0;
    for (int i = 0; i < WHYLATE_PHASES_MAX; i++) {
        char name[16];
        snprintf(name, sizeof(name), "%d", i);
        empty_spans(whylate_phase_get(name), 1);
        counted += whylate_phase_count(whylate_phase_get(name));
    }
    CHECK(counted > 0 && counted + status_now().lost_calls == WHYLATE_PHASES_MAX);
    CHECK(whylate_thread_prepare() == -ENOMEM);
}

/* As a daemon does. Its own new files take the numbers of the library's. */
static void close_all(void)
{
    brief();
    CHECK(whylate_flush() == 0);
    FILE *own = tmpfile();
    CHECK(own);
    for (int fd = 3; fd < 64; fd++)
        dup2(fileno(own), fd);
    brief();
    struct stat status;
    CHECK(whylate_flush() == -EBADF && fstat(fileno(own), &status) == 0 && status.st_size == 0);
}

static void end_first_thread(void)
{
    brief();
    pthread_exit(NULL);
}

static void end_abruptly(void)
{
    brief();
    _exit(whylate_flush());
}

int main(int count, char **words)
{
    /* clang-format off */
    static const struct {
        const char *name;
        void (*run)(void);
    } uses[] = {
        {"figures", check_figures}, {"bad_input", check_bad_input}, {"moves", check_moves},
        {"struct_sizes", check_struct_sizes}, {"no_faults", check_no_faults},
        {"threads", check_threads}, {"socket", check_socket},
        {"brief", brief}, {"sleepy", sleepy}, {"endless", endless}, {"flood", flood},
        {"family", family}, {"collect", collect}, {"feed", feed}, {"links", links},
        {"unwritable", unwritable}, {"close_all", close_all}, {"out_of_memory", out_of_memory},
        {"end_first_thread", end_first_thread}, {"end_abruptly", end_abruptly},
        {"hand_over", hand_over},
    };
    /* clang-format on */
    program = words[0];
    for (size_t i = 0; count == 2 && i < sizeof(uses) / sizeof(uses[0]); i++) {
        if (strcmp(words[1], uses[i].name) == 0) {
            uses[i].run();
            return 0;
        }
    }
    return 2;
}
