#include "proc/maps.h"

#include <elf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/names.h"
#include "clock/system.h"
#include "proc/procfs.h"

#define MAPPINGS_MAX 8192 /* past this only code is kept, up to as many again */
#define PATH_BYTES_MAX MIB
/* Reading takes the target's memory lock, so after a short burst it is allowed only this often. */
#define READING_GAP_NS (250 * MILLISECOND)
#define READING_BURST 4

void maps_init(struct process_maps *maps, uint32_t pid)
{
    *maps = (struct process_maps){.pid = pid, .root_fd = -1};
}

void maps_free(struct process_maps *maps)
{
    if (maps->root_fd >= 0)
        close(maps->root_fd);
    buffer_free(&maps->mappings);
    buffer_free(&maps->paths);
    maps_init(maps, 0);
}

static char *after_field(char *at)
{
    at += strcspn(at, " ");
    return at + strspn(at, " ");
}

/* "start-end perms offset device inode path" */
static void add_line(struct process_maps *maps, char *line)
{
    struct mapping mapping = {.path_at = (uint32_t)maps->paths.size};
    char *at;
    line[strcspn(line, "\n")] = '\0';
    mapping.start = strtoull(line, &at, 16);
    if (*at != '-')
        return;
    mapping.end = strtoull(at + 1, &at, 16);
    at = after_field(at);
    mapping.is_code = strnlen(at, 3) == 3 && at[2] == 'x';
    mapping.offset = strtoull(after_field(at), &at, 16);
    mapping.inode = strtoull(after_field(after_field(at)), &at, 10);
    char *path = after_field(at), *deleted = strstr(path, " (deleted)");
    if (deleted)
        *deleted = '\0';
    size_t share = mapping.is_code ? 2 : 1;
    if (maps_count(maps) >= share * MAPPINGS_MAX || maps->paths.size >= share * PATH_BYTES_MAX)
        return;
    buffer_add(&maps->paths, path, strlen(path) + 1);
    buffer_add(&maps->mappings, &mapping, sizeof(mapping));
}

/* A container's files can be reached through this after its process has gone. */
static int open_foreign_root(uint32_t pid)
{
    struct label path = process_path(pid, "root");
    struct stat theirs, ours;
    if (stat(path.text, &theirs) != 0 || stat("/", &ours) != 0 ||
        (theirs.st_dev == ours.st_dev && theirs.st_ino == ours.st_ino))
        return -1;
    return open(path.text, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

/* What it gave to exec. A program that sets its title overwrites its arguments, but not this. */
static void read_exec_path(uint32_t pid, char *path, size_t capacity)
{
    Elf64_auxv_t entries[64];
    int fd = open(process_path(pid, "auxv").text, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd >= 0 ? read(fd, entries, sizeof(entries)) : 0, length = 0;
    if (fd >= 0)
        close(fd);
    for (ssize_t i = 0; i < size / (ssize_t)sizeof(*entries); i++) {
        if (entries[i].a_type != AT_EXECFN ||
            (fd = open(process_path(pid, "mem").text, O_RDONLY | O_CLOEXEC)) < 0)
            continue;
        length = pread(fd, path, capacity - 1, (off_t)entries[i].a_un.a_val);
        close(fd);
    }
    path[max_i64(length, 0)] = '\0';
}

/* The path counts only if it leads to the program: a script's does not. */
static void find_program_name(struct process_maps *maps)
{
    char started[PATH_MAX], path[PATH_MAX + 64];
    struct stat program, found;
    if (stat(process_path(maps->pid, "exe").text, &program) != 0 ||
        program.st_ino == maps->program_inode)
        return;
    maps->program_inode = program.st_ino;
    maps->program_name[0] = '\0';
    read_exec_path(maps->pid, started, sizeof(started));
    snprintf(path, sizeof(path), "/proc/%u/%s/%s", maps->pid, *started == '/' ? "root" : "cwd",
             started);
    if (stat(path, &found) == 0 && found.st_ino == program.st_ino &&
        found.st_dev == program.st_dev && !starts_with(started, "/proc/") &&
        !starts_with(started, "/dev/"))
        snprintf(maps->program_name, sizeof(maps->program_name), "%s", strrchr(path, '/') + 1);
}

/* Keeps the old mappings if the process has gone. */
static bool read_mappings(struct process_maps *maps)
{
    int64_t now = monotonic_now();
    if (maps->budget_spent_until_ns - now > (READING_BURST - 1) * READING_GAP_NS)
        return false;
    maps->budget_spent_until_ns = max_i64(maps->budget_spent_until_ns, now) + READING_GAP_NS;
    maps->tried_ns = now;
    char line[PATH_MAX + 256];
    FILE *file = fopen(process_path(maps->pid, "maps").text, "re");
    if (!file)
        return false;
    find_program_name(maps);
    struct process_maps fresh = *maps;
    fresh.mappings = fresh.paths = (struct buffer){0};
    fresh.root_fd = open_foreign_root(maps->pid);
    while (fgets(line, sizeof(line), file))
        add_line(&fresh, line);
    bool whole =
        !ferror(file) && fresh.mappings.size && !fresh.mappings.failed && !fresh.paths.failed;
    fclose(file);
    maps_free(whole ? maps : &fresh);
    if (whole)
        *maps = fresh;
    return whole;
}

void maps_freshen(struct process_maps *maps)
{
    if (!maps->tried_ns || monotonic_now() - maps->tried_ns >= SECOND)
        read_mappings(maps);
}

static int compare_address(const void *key, const void *element)
{
    uint64_t address = *(const uint64_t *)key;
    const struct mapping *mapping = element;
    return address < mapping->start ? -1 : address >= mapping->end;
}

static struct mapping *search(const struct process_maps *maps, uint64_t address, bool wants_code)
{
    if (!maps->mappings.size)
        return NULL;
    struct mapping *mapping =
        bsearch(&address, maps->mappings.data, maps_count(maps), sizeof(*mapping), compare_address);
    return mapping && (mapping->is_code || !wants_code) ? mapping : NULL;
}

struct mapping *maps_find(struct process_maps *maps, uint64_t address, bool wants_code)
{
    struct mapping *mapping = search(maps, address, wants_code);
    return mapping || !read_mappings(maps) ? mapping : search(maps, address, wants_code);
}

const char *maps_path(const struct process_maps *maps, const struct mapping *mapping)
{
    return (const char *)maps->paths.data + mapping->path_at;
}

const char *maps_name(const struct process_maps *maps, const struct mapping *mapping)
{
    const char *path = maps_path(maps, mapping);
    if (path[0] == '/' && maps->program_name[0] && mapping->inode == maps->program_inode)
        return maps->program_name;
    return path[0] == '/' ? strrchr(path, '/') + 1 : path;
}

int reopen_for_reading(int handle)
{
    char again[64];
    snprintf(again, sizeof(again), "/proc/self/fd/%d", handle);
    return open(again, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

int open_regular(int directory, const char *path)
{
    int handle = openat(directory, path, O_PATH | O_CLOEXEC), fd = -1;
    if (handle < 0)
        return -1;
    struct stat status;
    if (fstat(handle, &status) == 0 && S_ISREG(status.st_mode))
        fd = reopen_for_reading(handle);
    close(handle);
    return fd;
}

static int open_same_file(int directory, const char *path, const struct mapping *mapping)
{
    int fd = open_regular(directory, path);
    struct stat status;
    /* Overlay file systems put their layer's number in an inode's high bits. */
    if (fd < 0 || (fstat(fd, &status) == 0 && (uint32_t)status.st_ino == (uint32_t)mapping->inode))
        return fd;
    close(fd);
    return -1;
}

int maps_open(const struct process_maps *maps, const struct mapping *mapping)
{
    const char *path = maps_path(maps, mapping);
    if (path[0] != '/')
        return -1;
    char link[PATH_MAX + 64];
    /* This finds even a deleted file, but needs privilege and a living process. */
    snprintf(link, sizeof(link), "/proc/%u/map_files/%" PRIx64 "-%" PRIx64, maps->pid,
             mapping->start, mapping->end);
    int fd = open_same_file(AT_FDCWD, link, mapping);
    snprintf(link, sizeof(link), "/proc/%u/root%s", maps->pid, path);
    if (fd < 0)
        fd = open_same_file(AT_FDCWD, link, mapping);
    if (fd < 0 && maps->root_fd >= 0)
        fd = open_same_file(maps->root_fd, path + 1, mapping);
    return fd >= 0 ? fd : open_same_file(AT_FDCWD, path, mapping);
}
