#include "runtimes/runtimes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash_table.h"
#include "clock/system.h"
#include "proc/jit_names.h"
#include "proc/pace.h"
#include "proc/procfs.h"

/* Each with a runtime keeps a descriptor open. */
#define PROCESSES_MAX 512
#define FIRST_RETRY_NS (20 * MILLISECOND)
#define REMEMBERED 64

struct process {
    struct hash_link link;
    struct runtime_process seen;
    const struct runtime *runtime; /* NULL while it is treated as a native program */
    int64_t met_ns, retry_ns;
    uint64_t used;
};

struct runtimes {
    const struct runtime *const *known;
    struct symbols *symbols;
    struct runtimes_listener listener;
    struct hash_table by_pid;
    uint64_t uses;
    /* Hashes: of the sets of files that have no runtime to read, and of what the user was told. */
    uint32_t native[REMEMBERED], told[REMEMBERED];
    size_t told_count;
    struct process processes[PROCESSES_MAX];
};

struct runtimes *runtimes_new(const struct runtime *const *known, struct symbols *symbols,
                              struct runtimes_listener listener)
{
    struct runtimes *runtimes = calloc(1, sizeof(*runtimes));
    if (runtimes) {
        runtimes->known = known;
        runtimes->symbols = symbols;
        runtimes->listener = listener;
    }
    return runtimes;
}

static void drop(struct runtimes *runtimes, struct process *process)
{
    if (process->runtime && process->runtime->close)
        process->runtime->close(&process->seen);
    if (process->used) {
        memory_close(&process->seen.memory);
        hash_table_remove(&runtimes->by_pid, &process->link);
    }
    *process = (struct process){0};
}

void runtimes_free(struct runtimes *runtimes)
{
    if (!runtimes)
        return;
    for (size_t i = 0; i < PROCESSES_MAX; i++)
        drop(runtimes, &runtimes->processes[i]);
    hash_table_free(&runtimes->by_pid, NULL);
    free(runtimes);
}

static struct process *find(struct runtimes *runtimes, uint32_t pid)
{
    struct process *process = hash_table_first(&runtimes->by_pid, hash_u64(pid));
    while (process && process->seen.pid != pid)
        process = hash_table_next(&process->link);
    if (process) {
        process->used = ++runtimes->uses;
        process->seen.memory.reads_left = MEMORY_READS_MAX;
    }
    return process;
}

/* In place of the one that was used longest ago. */
static struct process *add(struct runtimes *runtimes, uint32_t pid)
{
    struct process *process = runtimes->processes;
    for (struct process *each = process; each < runtimes->processes + PROCESSES_MAX; each++)
        process = each->used < process->used ? each : process;
    drop(runtimes, process);
    *process = (struct process){
        .seen = {.pid = pid, .memory.fd = -1}, .met_ns = monotonic_now(), .used = ++runtimes->uses};
    hash_table_add(&runtimes->by_pid, &process->link, hash_u64(pid));
    return process;
}

static uint32_t hash_code_files(const struct process_maps *maps)
{
    uint32_t hash = 0;
    for (size_t i = 0; i < maps_count(maps); i++) {
        const struct mapping *mapping = maps_at(maps, i);
        const char *path = maps_path(maps, mapping);
        if (mapping->is_code && mapping->inode)
            hash += hash_u64(mapping->inode ^ (mapping->end - mapping->start) << 20) ^
                    hash_bytes(path, strlen(path));
    }
    return hash;
}

static void tell_unsupported(struct runtimes *runtimes, const struct runtime *runtime,
                             const struct runtime_process *seen)
{
    char what[96], cause[256], remedy[128];
    bool is_readable = seen->memory.fd >= 0;
    snprintf(what, sizeof(what), "%s%s%s", runtime->name, seen->version[0] ? " " : "",
             seen->version);
    uint32_t hash = hash_bytes(what, strlen(what)) + is_readable;
    for (size_t i = 0; i < runtimes->told_count; i++)
        if (runtimes->told[i] == hash)
            return;
    if (runtimes->told_count == REMEMBERED || !runtimes->listener.tell_unsupported)
        return;
    runtimes->told[runtimes->told_count++] = hash;
    snprintf(cause, sizeof(cause), "process %u runs %s, %s, so it is treated as a native program",
             (unsigned)seen->pid, what,
             is_readable ? "which whylate cannot look inside" : "and its memory cannot be read");
    if (is_readable)
        snprintf(remedy, sizeof(remedy), "use %s %s", runtime->name, runtime->versions);
    else
        snprintf(remedy, sizeof(remedy), "run whylate as root, with CAP_SYS_PTRACE");
    runtimes->listener.tell_unsupported(runtimes->listener.context, cause, remedy);
}

static void tell_offsets(const struct runtimes *runtimes, uint32_t pid,
                         const struct runtime_offsets *offsets)
{
    if (runtimes->listener.tell_offsets)
        runtimes->listener.tell_offsets(runtimes->listener.context, pid, offsets);
}

/* Returns whether the answer would be the same for any process with these files. */
static bool ask_each(struct runtimes *runtimes, struct process *process, struct process_maps *maps)
{
    struct runtime_process *seen = &process->seen;
    bool is_final = true;
    for (const struct runtime *const *each = runtimes->known; *each && !process->runtime; each++) {
        *seen = (struct runtime_process){.pid = seen->pid, .memory = seen->memory};
        seen->memory.reads_left = MEMORY_READS_MAX;
        pace_long_step();
        enum recognition answer = (*each)->open(seen, maps);
        if (answer == RECOGNISED)
            process->runtime = *each;
        else if (answer == RECOGNISED_NOT)
            continue;
        else if (seen->memory.fd < 0
                     ? seen->memory.is_forbidden && process_is_running(seen->pid)
                     : answer == RECOGNISED_UNSUPPORTED && !memory_is_gone(&seen->memory))
            tell_unsupported(runtimes, *each, seen);
        is_final = false;
    }
    return is_final;
}

/* `ip` is a place in its code, or 0. One that is new shows that it has loaded more files. */
static void recognise(struct runtimes *runtimes, struct process *process, uint64_t ip)
{
    struct runtime_process *seen = &process->seen;
    int64_t now = monotonic_now();
    process->retry_ns = now + FIRST_RETRY_NS + (now - process->met_ns);
    struct process_maps *maps = symbols_maps(runtimes->symbols, seen->pid);
    if (ip)
        maps_find(maps, ip, true);
    uint32_t files = hash_code_files(maps), *native = &runtimes->native[files % REMEMBERED];
    if (!files || *native == files)
        return;
    seen->memory = memory_open(seen->pid);
    if (ask_each(runtimes, process, maps) && process_is_running(seen->pid))
        *native = files;
    if (!process->runtime)
        memory_close(&seen->memory);
    else if (seen->offsets.kind != RUNTIME_NONE)
        tell_offsets(runtimes, seen->pid, &seen->offsets);
}

void runtimes_note_process(struct runtimes *runtimes, uint32_t pid)
{
    struct process *process = find(runtimes, pid);
    /* One that has ended keeps what is known of it, until another has its pid. */
    if (process && process->runtime && memory_is_gone(&process->seen.memory) &&
        process_is_running(pid)) {
        drop(runtimes, process);
        process = NULL;
    }
    process = process ? process : add(runtimes, pid);
    if (!process->runtime && monotonic_now() >= process->retry_ns)
        recognise(runtimes, process, 0);
}

void runtimes_forget_process(struct runtimes *runtimes, uint32_t pid)
{
    struct process *process = find(runtimes, pid);
    if (process && process->runtime)
        tell_offsets(runtimes, pid, NULL);
    if (process)
        drop(runtimes, process);
}

/* A child that ended before it was looked at had its parent's runtime. NULL if there is none. */
static struct process *owner_of(struct runtimes *runtimes, const struct trace_stack *stack)
{
    struct process *process = find(runtimes, stack->pid);
    if ((!process || !process->runtime) && stack->parent_pid)
        process = find(runtimes, stack->parent_pid);
    return process && process->runtime ? process : NULL;
}

void runtimes_note_stack(struct runtimes *runtimes, const struct trace_stack *stack)
{
    struct process *process = find(runtimes, stack->pid);
    process = process ? process : add(runtimes, stack->pid);
    if (!process->runtime && monotonic_now() >= process->retry_ns)
        recognise(runtimes, process, stack->ip);
    if ((process = owner_of(runtimes, stack)) != NULL && process->runtime->note_stack)
        process->runtime->note_stack(&process->seen, stack);
}

void runtimes_unwind(struct runtimes *runtimes, const struct trace_stack *stack,
                     struct frame_list *frames)
{
    struct stack_sample sample = sample_of(stack);
    frames->count =
        symbols_unwind(runtimes->symbols, &sample, frames->each, ARRAY_SIZE(frames->each));
    struct process *process = owner_of(runtimes, stack);
    if (process && process->runtime->frames)
        process->runtime->frames(&process->seen, stack, frames);
    frames->count = jit_frames_tidy(frames->each, frames->count);
}

struct runtime_process *runtimes_find(struct runtimes *runtimes, uint32_t pid,
                                      const struct runtime *runtime)
{
    struct process *process = find(runtimes, pid);
    return process && process->runtime == runtime ? &process->seen : NULL;
}
