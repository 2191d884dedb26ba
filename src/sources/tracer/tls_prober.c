#include "sources/tracer/tls_prober.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os.h"
#include "clock/system.h"
#include "kernel/uprobes.h"
#include "proc/code_files.h"
#include "proc/procfs.h"
#include "sources/tracer/tls_sites.h"

#define PROCESSES_MAX 256
#define FILES_MAX 4096
#define FILES_OF_PROCESS_MAX 8
#define DESCRIPTORS_MAX 32768 /* a probe takes one or two */
#define BATCH_MAX 64
#define FIRST_WAIT_NS (50 * MILLISECOND)
#define LONGEST_WAIT_NS (5 * SECOND)

struct known_file {
    struct known_file *next;
    uint64_t device, inode;
    int fd; /* -1 if it has no sites */
    struct buffer sites;
};

struct probed_process {
    uint32_t pid;
    int64_t born_ns; /* pids are used again */
    int64_t due_ns, wait_ns;
    size_t file_count;
    const struct known_file *files[FILES_OF_PROCESS_MAX];
    struct buffer links;
};

struct batch {
    size_t count;
    uint32_t pids[BATCH_MAX];
};

struct tls_prober {
    const struct probes *probes;
    struct batch wanted;
    struct thread worker;
    atomic_bool is_working, must_stop;
    bool has_told;
    /* The worker's, while it works: */
    struct batch batch;
    struct known_file *files;
    size_t file_count, process_count;
    struct probed_process processes[PROCESSES_MAX];
    struct error trouble;
};

/* Reads the file the first time that it is met. NULL if there is no room. */
static const struct known_file *know_file(struct tls_prober *prober, int fd, const char *name)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return NULL;
    struct known_file *file = prober->files;
    while (file && (file->inode != status.st_ino || file->device != status.st_dev))
        file = file->next;
    if (file || prober->file_count == FILES_MAX || !(file = malloc(sizeof(*file))))
        return file;
    *file = (struct known_file){prober->files, status.st_dev, status.st_ino, .fd = -1};
    prober->files = file;
    prober->file_count++;
    if (!tls_sites_find(fd, &file->sites))
        error_set(&prober->trouble, "the TLS functions of %.100s have no safe places for probes",
                  name);
    if (file->sites.size)
        file->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return file;
}

struct look {
    struct tls_prober *prober;
    struct probed_process *process;
};

static void add_file(void *context, int fd, const char *name)
{
    const struct look *look = context;
    struct probed_process *process = look->process;
    const struct known_file *file = know_file(look->prober, fd, name);
    for (size_t i = 0; i < process->file_count; i++)
        if (process->files[i] == file)
            return;
    if (file && file->fd >= 0 && process->file_count < FILES_OF_PROCESS_MAX)
        process->files[process->file_count++] = file;
}

static int place(struct tls_prober *prober, struct probed_process *process,
                 const struct known_file *file, bool ties)
{
    const struct tls_site *sites = (const struct tls_site *)file->sites.data;
    int code = 0;
    for (size_t i = 0; i < file->sites.size / sizeof(*sites) && !code; i++)
        if (sites[i].ties == ties)
            code = uprobes_attach_program(loader_program(&prober->probes->loader, sites[i].program),
                                          file->fd, sites[i].offset, process->pid, &process->links,
                                          &prober->trouble);
    return code;
}

static int64_t birth_of(uint32_t pid)
{
    return monotonic_now() - process_age_ns(pid);
}

static bool has_ended(const struct probed_process *process)
{
    return !process_is_running(process->pid) || birth_of(process->pid) > process->born_ns + SECOND;
}

static void move_links(struct buffer *to, struct buffer *from)
{
    if (from->size && buffer_reserve(to, from->size)) {
        buffer_add(to, from->data, from->size);
        from->size = 0;
    }
    uprobes_detach(from);
}

static void forget_processes(struct tls_prober *prober, bool all)
{
    struct buffer links = {0};
    for (size_t i = prober->process_count; i-- > 0;) {
        if (all || has_ended(&prober->processes[i])) {
            move_links(&links, &prober->processes[i].links);
            prober->processes[i] = prober->processes[--prober->process_count];
        }
    }
    uprobes_detach(&links);
}

/* NULL if there is no room. */
static struct probed_process *process_of(struct tls_prober *prober, uint32_t pid)
{
    for (size_t i = 0; i < prober->process_count; i++)
        if (prober->processes[i].pid == pid && !has_ended(&prober->processes[i]))
            return &prober->processes[i];
    if (prober->process_count == PROCESSES_MAX)
        forget_processes(prober, false);
    if (prober->process_count == PROCESSES_MAX) {
        error_set(&prober->trouble, "at most %d processes are probed at once; select fewer",
                  PROCESSES_MAX);
        return NULL;
    }
    struct probed_process *process = &prober->processes[prober->process_count++];
    *process = (struct probed_process){pid, birth_of(pid), .wait_ns = FIRST_WAIT_NS};
    return process;
}

/* `command` may be NULL. */
static void look_at(struct tls_prober *prober, uint32_t pid, char **command)
{
    struct probed_process *process = process_is_running(pid) ? process_of(prober, pid) : NULL;
    if (!process || monotonic_now() < process->due_ns)
        return;
    size_t known = process->file_count;
    struct file_visitor visitor = {add_file, &(struct look){prober, process}};
    if (command)
        code_files_of_command(command, &visitor);
    else
        code_files_of_process(pid, &visitor);
    struct error before = prober->trouble;
    int code = 0;
    for (int ties = 0; ties <= 1; ties++)
        for (size_t i = known; i < process->file_count && !code; i++)
            code = place(prober, process, process->files[i], ties);
    if (code && !process_is_running(pid))
        prober->trouble = before;
    process->due_ns = monotonic_now() + process->wait_ns;
    process->wait_ns = min_i64(2 * process->wait_ns, LONGEST_WAIT_NS);
}

int tls_prober_open(const struct probes *probes, uint8_t bits, struct tls_prober **out,
                    struct error *err)
{
    int code = uprobes_check(err);
    if (code)
        return code;
    if (!probes->reads_tls)
        return fail(
            err, -ENOTSUP,
            "--tls cannot work on this kernel, which shows no TCP send calls or refuses the "
            "probes; see 'whylate doctor', or leave it out");
    struct tls_prober *prober = *out = calloc(1, sizeof(*prober));
    if (!prober)
        return fail_memory(err);
    prober->probes = probes;
    os_raise_file_limit(DESCRIPTORS_MAX);
    DIR *processes = bits ? opendir("/proc") : NULL;
    for (uint32_t pid; (pid = next_pid(processes)) != 0 && !stop_requested();) {
        if ((probes->tasks[pid] & bits) != bits || pid == os_process_id())
            continue;
        size_t count = prober->process_count;
        look_at(prober, pid, NULL);
        /* One with no such library takes no room until it has such traffic. */
        if (prober->process_count > count && !prober->processes[count].file_count)
            prober->process_count--;
    }
    if (processes)
        closedir(processes);
    return 0;
}

void tls_prober_close(struct tls_prober *prober)
{
    if (!prober)
        return;
    prober->must_stop = true;
    thread_join(&prober->worker);
    forget_processes(prober, true);
    for (struct known_file *file; (file = prober->files) != NULL; free(file)) {
        prober->files = file->next;
        if (file->fd >= 0)
            close(file->fd);
        buffer_free(&file->sites);
    }
    free(prober);
}

void tls_prober_add_command(struct tls_prober *prober, uint32_t pid, char **command)
{
    look_at(prober, pid, command);
}

void tls_prober_want(struct tls_prober *prober, uint32_t pid)
{
    struct batch *wanted = &prober->wanted;
    for (size_t i = 0; i < wanted->count; i++)
        if (wanted->pids[i] == pid)
            return;
    if (wanted->count < BATCH_MAX && pid != os_process_id())
        wanted->pids[wanted->count++] = pid;
}

static void *work(void *argument)
{
    struct tls_prober *prober = argument;
    for (size_t i = 0; i < prober->batch.count && !prober->must_stop; i++)
        look_at(prober, prober->batch.pids[i], NULL);
    prober->is_working = false;
    return NULL;
}

void tls_prober_tick(struct tls_prober *prober, const struct sink *sink)
{
    if (prober->is_working)
        return;
    thread_join(&prober->worker);
    if (prober->trouble.text[0] && !prober->has_told) {
        prober->has_told = true;
        sink_note(sink, NOTE_WARNING, "--tls cannot read some connections: %s",
                  prober->trouble.text);
    }
    if (!prober->wanted.count)
        return;
    prober->batch = prober->wanted;
    prober->wanted.count = 0;
    prober->is_working = true;
    if (thread_start(&prober->worker, "whylate-tls", -1, work, prober, &prober->trouble) != 0)
        prober->is_working = false;
}
