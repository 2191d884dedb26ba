/* What differs between operating systems, apart from sockets and clocks. */
#ifndef WHYLATE_BASE_OS_H
#define WHYLATE_BASE_OS_H

#include <pthread.h>
#include <stdio.h>

#include "base/units.h"

#define CPUS_MAX 1024

struct cpu_list {
    int count;
    uint16_t cpus[CPUS_MAX];
};

/* "3" or "0,2-5". Refuses CPUs that this process may not use. */
int cpu_list_parse(const char *text, struct cpu_list *list, struct error *err);
void cpu_list_allowed(struct cpu_list *list);
bool cpu_list_has(const struct cpu_list *list, int cpu);
/* The CPU for the Nth thread, or -1 from an empty list. */
int cpu_list_pick(const struct cpu_list *list, size_t thread);
struct label cpu_list_name(const struct cpu_list *list);
int os_current_cpu(void);

struct thread {
    pthread_t handle;
    bool started;
};

/* The thread takes no signals. It is pinned to `cpu` unless that is negative. */
int thread_start(struct thread *thread, const char *name, int cpu, void *(*run)(void *),
                 void *argument, struct error *err);
/* Does nothing for a thread that never started. */
void thread_join(struct thread *thread);
uint32_t os_thread_id(void);
uint32_t os_process_id(void);
/* Makes the calling thread's timed waits end on time. */
void os_tighten_timers(void);

/* Wakes a waiting thread; its descriptor can be polled beside sockets. */
struct bell {
    int fd;
};

int bell_open(struct bell *bell, struct error *err);
void bell_close(struct bell *bell);
void bell_ring(const struct bell *bell);
void bell_clear(const struct bell *bell);
/* Returns whether it rang, and leaves it ringing. */
bool bell_wait(const struct bell *bell, int64_t timeout_ns);

/* After this, SIGINT and SIGTERM only request a stop. A third one ends the process. */
int stop_on_signals(struct error *err);
void stop_request(void);
bool stop_requested(void);
/* Rings, and stays ringing, once a stop is requested. */
const struct bell *stop_bell(void);
/* Turns a closed pipe and a file size limit from fatal signals into write errors. */
void os_report_write_errors(void);

/* Zeroed memory whose pages are all present, for timed paths. Release with free(). */
void *alloc_touched(size_t size);
uint64_t os_random(void);
/* Raises the limit on open files toward `wanted`, and returns what it now is. */
size_t os_raise_file_limit(size_t wanted);
bool os_kernel_at_least(int major, int minor);
bool os_is_virtual(void);
/* The least that touching a fresh page costs here, in nanoseconds. */
int64_t os_measure_page_fault(void);

/* Reads a small file into `text` without its final newline. */
bool os_read_text(const char *path, char *text, size_t capacity);
/* Returns 0 or -errno. */
int os_write_all(int fd, const void *data, size_t size);

/* Whether what is written to `path` would mix with what is written to the stream. */
bool os_is_destination(FILE *stream, const char *path);
bool os_is_terminal(FILE *stream);
bool os_wants_colour(FILE *stream);
void os_terminal_size(FILE *stream, int *columns, int *rows);

#endif
