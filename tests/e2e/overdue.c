/*
 * Echoes the socket on its standard input, one byte at a time. A byte of N above 0 first costs
 * N * 100 µs of work, 40 frames and 8 KB down the stack. With "pool", a worker does that.
 * With "rest", it sleeps as long after the reply instead. With "fork", each request has a process.
 */
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define WHOLE __attribute__((noinline))

static sem_t handed, done;
static unsigned char request;
static volatile unsigned sum;

static long long now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

static WHOLE void scan_table(void)
{
    for (long long until = now_us() + request * 100; now_us() < until;)
        for (unsigned i = 0; i < 5000; i++)
            sum += i;
}

static WHOLE void descend(int levels) /* NOLINT(misc-no-recursion) */
{
    volatile char locals[200];
    locals[levels] = 0;
    if (levels)
        descend(levels - 1);
    else
        scan_table();
    sum += locals[levels];
}

static WHOLE void handle(void)
{
    if (request)
        descend(39);
    sum++;
}

static void *work(void *unused)
{
    for (; sem_wait(&handed) == 0; sem_post(&done))
        handle();
    return unused;
}

int main(int count, char **words)
{
    const char *mode = count > 1 ? words[1] : "";
    pthread_t worker;
    sem_init(&handed, 0, 0);
    sem_init(&done, 0, 0);
    pthread_create(&worker, NULL, work, NULL);
    bool forks = strcmp(mode, "fork") == 0;
    for (int status = 0; forks && fork() != 0;)
        if (wait(&status) < 0 || status)
            return 0;
    while (read(0, &request, 1) == 1) {
        if (!*mode || forks)
            handle();
        else if (strcmp(mode, "pool") == 0 && (sem_post(&handed) != 0 || sem_wait(&done) != 0))
            return 1;
        if (write(0, &request, 1) != 1)
            return 1;
        if (request && strcmp(mode, "rest") == 0)
            usleep(request * 100);
        if (forks)
            return 0;
    }
    return forks;
}
