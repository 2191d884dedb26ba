#include "base/os.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

void cpu_list_allowed(struct cpu_list *list)
{
    cpu_set_t set;
    list->count = 0;
    if (sched_getaffinity(0, sizeof(set), &set) != 0)
        return;
    for (size_t cpu = 0; cpu < CPUS_MAX; cpu++)
        if (CPU_ISSET(cpu, &set))
            list->cpus[list->count++] = (uint16_t)cpu;
}

/* Isolated CPUs lie outside the inherited mask and can still be used, so ask the kernel. */
bool os_cpu_usable(int cpu)
{
    cpu_set_t before, wanted;
    if (sched_getaffinity(0, sizeof(before), &before) != 0)
        return false;
    if (CPU_ISSET((size_t)cpu, &before))
        return true;
    CPU_ZERO(&wanted);
    CPU_SET((size_t)cpu, &wanted);
    bool usable = sched_setaffinity(0, sizeof(wanted), &wanted) == 0;
    sched_setaffinity(0, sizeof(before), &before);
    return usable;
}

int os_current_cpu(void)
{
    return sched_getcpu();
}

int thread_start(struct thread *thread, const char *name, int cpu, void *(*run)(void *),
                 void *argument, struct error *err)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (cpu >= 0) {
        cpu_set_t set;
        CPU_ZERO(&set);
        CPU_SET((size_t)cpu, &set);
        pthread_attr_setaffinity_np(&attributes, sizeof(set), &set);
    }
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(&thread->handle, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    if (code != 0)
        return fail(err, -code, "cannot start a thread: %s; use fewer, or raise ulimit -u",
                    strerror(code));
    pthread_setname_np(thread->handle, name);
    thread->started = true;
    return 0;
}

void thread_join(struct thread *thread)
{
    if (thread->started)
        pthread_join(thread->handle, NULL);
    thread->started = false;
}

int os_run_on_cpu(const char *name, int cpu, void *(*run)(void *), void *argument,
                  struct error *err)
{
    struct thread thread = {0};
    int code = thread_start(&thread, name, cpu, run, argument, err);
    thread_join(&thread);
    return code;
}

void lock_init(struct lock *lock)
{
    pthread_mutex_init(&lock->handle, NULL);
}

void lock_take(struct lock *lock)
{
    pthread_mutex_lock(&lock->handle);
}

void lock_release(struct lock *lock)
{
    pthread_mutex_unlock(&lock->handle);
}

uint32_t os_thread_id(void)
{
    return (uint32_t)syscall(SYS_gettid);
}

uint32_t os_process_id(void)
{
    return (uint32_t)getpid();
}

void os_tighten_timers(void)
{
    prctl(PR_SET_TIMERSLACK, 1UL);
}

int bell_open(struct bell *bell, struct error *err)
{
    bell->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (bell->fd >= 0)
        return 0;
    int code = last_error();
    return fail(err, code, "cannot create an eventfd: %s; raise ulimit -n", strerror(-code));
}

void bell_close(struct bell *bell)
{
    if (bell->fd >= 0)
        close(bell->fd);
    bell->fd = -1;
}

void bell_ring(const struct bell *bell)
{
    eventfd_write(bell->fd, 1);
}

void bell_clear(const struct bell *bell)
{
    eventfd_t rings;
    eventfd_read(bell->fd, &rings);
}

bool bell_wait(const struct bell *bell, int64_t timeout_ns)
{
    struct pollfd watch = {.fd = bell->fd, .events = POLLIN};
    timeout_ns = max_i64(timeout_ns, 0);
    struct timespec timeout = {.tv_sec = timeout_ns / SECOND, .tv_nsec = timeout_ns % SECOND};
    return ppoll(&watch, 1, &timeout, NULL) > 0;
}

/* Signals belong to the process, so this state has to be global. */
static atomic_bool stop_wanted;
static atomic_int signals_seen;
static struct bell stop_alarm = {.fd = -1};

void stop_request(void)
{
    atomic_store(&stop_wanted, true);
    bell_ring(&stop_alarm);
}

static void on_stop_signal(int number)
{
    int saved = errno;
    /* Two can come from one keypress, through a wrapper that forwards signals. */
    if (atomic_fetch_add(&signals_seen, 1) >= 2)
        _exit(128 + number);
    stop_request();
    errno = saved;
}

int stop_on_signals(struct error *err)
{
    int code = bell_open(&stop_alarm, err);
    if (code)
        return code;
    struct sigaction action = {.sa_handler = on_stop_signal};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    return 0;
}

bool stop_requested(void)
{
    return atomic_load_explicit(&stop_wanted, memory_order_relaxed);
}

const struct bell *stop_bell(void)
{
    return &stop_alarm;
}

/* With one of the three closed, a socket or the recording would take its number and its text. */
static void fill_standard_streams(void)
{
    for (int fd = 0; fd <= 2; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", O_RDONLY);
}

void os_prepare_process(void)
{
    fill_standard_streams();
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

uint64_t os_random(void)
{
    uint64_t value;
    if (getrandom(&value, sizeof(value), GRND_NONBLOCK) == (ssize_t)sizeof(value))
        return value;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)hash_u64((uint64_t)now.tv_nsec) << 32 |
           hash_u64((uint64_t)now.tv_sec + os_process_id());
}

size_t os_raise_file_limit(size_t wanted)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return wanted;
    if (limit.rlim_cur < wanted) {
        struct rlimit raised = {min_size(wanted, limit.rlim_max), limit.rlim_max};
        if (setrlimit(RLIMIT_NOFILE, &raised) == 0)
            limit = raised;
    }
    return limit.rlim_cur;
}

bool os_kernel_at_least(int major, int minor)
{
    struct utsname system;
    if (uname(&system) != 0)
        return false;
    char *end;
    long running_major = strtol(system.release, &end, 10);
    long running_minor = *end == '.' ? strtol(end + 1, NULL, 10) : 0;
    return running_major > major || (running_major == major && running_minor >= minor);
}

bool os_is_virtual(void)
{
    char text[4096];
    os_read_text("/proc/cpuinfo", text, sizeof(text));
    return strstr(text, " hypervisor") != NULL;
}

int64_t os_measure_page_fault(void)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), batch = 8, size = 4 * batch * page;
    volatile uint8_t *fresh =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (fresh == MAP_FAILED)
        return 0;
    int64_t best = INT64_MAX;
    for (size_t at = 0; at < size;) {
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        for (size_t i = 0; i < batch; i++, at += page)
            fresh[at] = 1;
        clock_gettime(CLOCK_MONOTONIC, &end);
        best = min_i64(best, (end.tv_sec - start.tv_sec) * SECOND + end.tv_nsec - start.tv_nsec);
    }
    munmap((void *)fresh, size);
    return best / (int64_t)batch;
}

bool os_read_text(const char *path, char *text, size_t capacity)
{
    text[0] = '\0';
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    size_t length = fread(text, 1, capacity - 1, file);
    fclose(file);
    if (length > 0 && text[length - 1] == '\n')
        length--;
    text[length] = '\0';
    return length > 0;
}

int os_write_all(int fd, const void *data, size_t size)
{
    for (const uint8_t *at = data; size > 0;) {
        ssize_t written = write(fd, at, size);
        if (written >= 0) {
            at += written;
            size -= (size_t)written;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            return last_error();
        }
    }
    return 0;
}

bool os_is_destination(FILE *stream, const char *path)
{
    struct stat opened, named;
    return fstat(fileno(stream), &opened) == 0 && stat(path, &named) == 0 &&
           opened.st_dev == named.st_dev && opened.st_ino == named.st_ino &&
           (!S_ISCHR(named.st_mode) || os_is_terminal(stream));
}

bool os_is_terminal(FILE *stream)
{
    const char *kind = getenv("TERM");
    return isatty(fileno(stream)) && !(kind && strcmp(kind, "dumb") == 0);
}

void os_terminal_size(FILE *stream, int *columns, int *rows)
{
    struct winsize size = {0};
    ioctl(fileno(stream), TIOCGWINSZ, &size);
    *columns = size.ws_col ? size.ws_col : TERMINAL_COLUMNS_DEFAULT;
    *rows = size.ws_row ? size.ws_row : TERMINAL_ROWS_DEFAULT;
}
