#include "proc/perf_map.h"

#include <ctype.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "clock/system.h"
#include "proc/maps.h"
#include "proc/pace.h"
#include "proc/procfs.h"

/* Of a larger file only the end is read, which no earlier line can contradict. */
#define TAIL_BYTES ((off_t)(16 * MIB))
#define LINE_BYTES_MAX (16 * KIB)
#define PAGE_SHIFT 12
#define CODE_BYTES_MAX (64 * MIB)
#define BUCKETS 32768
#define LINKS_MAX (UINT32_C(1) << 21)
#define STEPS_MAX 65536
#define MARK_BYTES 256
/* A file's times, and a process's start, are only as fine as the kernel's tick. */
#define TICK_MAX_NS (10 * MILLISECOND)
#define SEARCH_GAP_NS (250 * MILLISECOND)
/* However often the file changes, reading it takes at most this part of the time, after a burst. */
#define READING_PART 10
#define READING_BURST_NS SECOND

struct entry {
    uint64_t start, size;
    off_t line_at;
    int64_t written_ns; /* at the latest */
};

/* An entry is linked, newest first, into the bucket of each page that it covers. */
struct link {
    uint32_t entry, next; /* `next`, like a bucket, counts from 1 */
};

struct perf_map {
    uint32_t pid;
    int fd;
    struct stat status; /* as of the last reading */
    off_t found_bytes;  /* so much of it was there at `found_ns`, if it has not been read since */
    int64_t found_ns;
    int64_t searched_ns, read_ns, budget_spent_until_ns;
    bool is_behind; /* the file has lines that were not taken in */
    off_t read_from, read_to;
    bool is_mid_line;
    uint32_t mark; /* a hash of both ends of what was read, to tell growth from a rewrite */
    struct buffer entries, links;
    uint32_t *buckets;
};

struct perf_map *perf_map_new(uint32_t pid)
{
    struct perf_map *map = calloc(1, sizeof(*map));
    if (map) {
        map->pid = pid;
        map->fd = -1;
    }
    return map;
}

void perf_map_unload(struct perf_map *map)
{
    buffer_free(&map->entries);
    buffer_free(&map->links);
    free(map->buckets);
    map->buckets = NULL;
    map->read_from = map->read_to = 0;
    map->read_ns = 0;
}

void perf_map_free(struct perf_map *map)
{
    if (!map)
        return;
    perf_map_unload(map);
    if (map->fd >= 0)
        close(map->fd);
    free(map);
}

size_t perf_map_bytes(const struct perf_map *map)
{
    return map && map->buckets
               ? map->entries.capacity + map->links.capacity + BUCKETS * sizeof(*map->buckets)
               : 0;
}

static int64_t age_of(const struct stat *status)
{
    int64_t seconds = clamp_i64(status->st_mtim.tv_sec, 0, INT64_MAX / SECOND - 1);
    return realtime_now() - (seconds * SECOND + status->st_mtim.tv_nsec);
}

/* Anyone can put a file or a link in /tmp, and an earlier process with that pid may have. */
static bool is_own_map(uint32_t pid, const struct stat *status)
{
    return S_ISREG(status->st_mode) && status->st_nlink == 1 &&
           (status->st_uid == 0 || status->st_uid == process_user(pid)) &&
           age_of(status) <= process_age_ns(pid) + TICK_MAX_NS;
}

/* As the process sees it: in its own /tmp, under the pid that it has for itself. */
static int open_handle(uint32_t pid)
{
    char path[32];
    snprintf(path, sizeof(path), "tmp/perf-%u.map", (unsigned)process_own_id(pid));
    struct open_how how = {.flags = O_PATH | O_NOFOLLOW | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT};
    int root = open(process_path(pid, "root").text, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return -1;
    int handle = (int)syscall(SYS_openat2, root, path, &how, sizeof(how));
    close(root);
    return handle;
}

void perf_map_find(struct perf_map *map)
{
    int64_t now = monotonic_now();
    if (map->searched_ns && now - map->searched_ns < SEARCH_GAP_NS)
        return;
    map->searched_ns = now;
    struct stat found, held;
    int handle = open_handle(map->pid);
    if (handle < 0)
        return;
    if (fstat(handle, &found) == 0 &&
        (fstat(map->fd, &held) != 0 || held.st_ino != found.st_ino ||
         held.st_dev != found.st_dev) &&
        is_own_map(map->pid, &found)) {
        perf_map_unload(map);
        if (map->fd >= 0)
            close(map->fd);
        map->fd = reopen_for_reading(handle);
        map->found_bytes = found.st_size;
        map->found_ns = now;
    }
    close(handle);
}

static bool take_hex(char **at, uint64_t *value)
{
    *at += strspn(*at, " \t");
    if (!isxdigit((unsigned char)**at))
        return false;
    *value = strtoull(*at, at, 16);
    return **at == ' ' || **at == '\t';
}

/* Returns the name, or NULL if it is no such line. */
static char *parse_line(char *line, struct entry *entry)
{
    bool is_valid = take_hex(&line, &entry->start) && take_hex(&line, &entry->size) &&
                    entry->size - 1 < CODE_BYTES_MAX && entry->start + entry->size > entry->start;
    return is_valid ? line + strspn(line, " \t") : NULL;
}

static uint32_t *bucket_of(const struct perf_map *map, uint64_t page)
{
    return &map->buckets[hash_u64(page) % BUCKETS];
}

static uint64_t last_page(const struct entry *entry)
{
    return (entry->start + entry->size - 1) >> PAGE_SHIFT;
}

static bool is_full(const struct perf_map *map)
{
    return map->links.size / sizeof(struct link) >= LINKS_MAX || map->links.failed ||
           map->entries.failed;
}

static void add_entry(struct perf_map *map, const struct entry *entry)
{
    uint32_t index = (uint32_t)(map->entries.size / sizeof(*entry));
    buffer_add(&map->entries, entry, sizeof(*entry));
    for (uint64_t page = entry->start >> PAGE_SHIFT; page <= last_page(entry) && !is_full(map);
         page++) {
        uint32_t *bucket = bucket_of(map, page);
        buffer_add(&map->links, &(struct link){index, *bucket}, sizeof(struct link));
        *bucket = (uint32_t)(map->links.size / sizeof(struct link));
    }
}

static void take_line(struct perf_map *map, char *line, off_t line_at, int64_t written_ns)
{
    const struct entry *each = (const struct entry *)map->entries.data;
    size_t count = map->entries.size / sizeof(*each);
    struct entry entry = {.line_at = line_at, .written_ns = written_ns};
    if (line_at < map->found_bytes)
        entry.written_ns = min_i64(written_ns, map->found_ns);
    if (!map->is_mid_line && !(count && each[count - 1].line_at == line_at) &&
        parse_line(line, &entry))
        add_entry(map, &entry);
}

/* A last line without its end is still being written. It replaces others, but has no name yet. */
static bool read_lines(struct perf_map *map, int64_t written_ns)
{
    char text[LINE_BYTES_MAX];
    while (map->read_to < map->status.st_size && !is_full(map)) {
        ssize_t size = pread(map->fd, text, sizeof(text), map->read_to);
        if (size <= 0)
            return false;
        size = min_i64(size, map->status.st_size - map->read_to);
        char *line = text;
        for (char *end; (end = memchr(line, '\n', (size_t)(text + size - line))) != NULL;
             line = end + 1) {
            *end = '\0';
            take_line(map, line, map->read_to + (line - text), written_ns);
            map->is_mid_line = false;
            pace_step();
        }
        if (line == text && size < (ssize_t)sizeof(text)) {
            text[size] = '\0';
            take_line(map, text, map->read_to, written_ns);
            break;
        }
        map->is_mid_line = line == text;
        map->read_to += line == text ? size : line - text;
    }
    return !is_full(map);
}

static uint32_t mark_of(const struct perf_map *map)
{
    char ends[2][MARK_BYTES] = {0};
    off_t size = min_i64(map->read_to - map->read_from, MARK_BYTES);
    bool is_there = pread(map->fd, ends[0], (size_t)size, map->read_from) == size &&
                    pread(map->fd, ends[1], (size_t)size, map->read_to - size) == size;
    return hash_bytes(ends, sizeof(ends)) + is_there;
}

static void catch_up(struct perf_map *map)
{
    int64_t now = monotonic_now();
    struct stat status;
    map->is_behind = true;
    if (fstat(map->fd, &status) != 0)
        return;
    bool is_same = map->buckets && status.st_size == map->status.st_size &&
                   memcmp(&status.st_mtim, &map->status.st_mtim, sizeof(status.st_mtim)) == 0;
    if (!is_same && map->budget_spent_until_ns - now > READING_BURST_NS)
        return;
    if (!map->buckets || (!is_same && status.st_size <= map->status.st_size) ||
        status.st_size - map->read_from > TAIL_BYTES * 3 / 2 || mark_of(map) != map->mark) {
        perf_map_unload(map);
        if ((map->buckets = calloc(BUCKETS, sizeof(*map->buckets))) == NULL)
            return;
        map->read_from = map->read_to = max_i64(status.st_size - TAIL_BYTES, 0);
        map->is_mid_line = map->read_from > 0;
    }
    map->status = status;
    map->is_behind = !read_lines(map, now - max_i64(age_of(&status) - TICK_MAX_NS, 0));
    map->mark = mark_of(map);
    map->read_ns = now;
    map->found_bytes = 0;
    map->budget_spent_until_ns =
        max_i64(map->budget_spent_until_ns, now) + READING_PART * (monotonic_now() - now);
}

/* Names are read from the file when needed. One that has changed since gives none. */
static bool read_name(const struct perf_map *map, const struct entry *entry, struct jit_name *name)
{
    char line[LINE_BYTES_MAX];
    ssize_t size = pread(map->fd, line, sizeof(line), entry->line_at);
    char *end = size > 0 ? memchr(line, '\n', (size_t)size) : NULL;
    if (!end)
        return false;
    while (end > line && isspace((unsigned char)end[-1]))
        end--;
    *end = '\0';
    struct entry again;
    const char *text = parse_line(line, &again);
    if (!text || again.start != entry->start || again.size != entry->size)
        return false;
    *name = jit_name(text);
    return true;
}

/* Walks the entries of one page, newest first. */
struct page_walk {
    const struct perf_map *map;
    uint32_t next;
    int steps_left;
};

static const struct entry *next_entry(struct page_walk *walk)
{
    if (!walk->next || --walk->steps_left < 0)
        return NULL;
    const struct link *link = (const struct link *)walk->map->links.data + (walk->next - 1);
    walk->next = link->next;
    return (const struct entry *)walk->map->entries.data + link->entry;
}

/* Other code in any part of its place shows that it had gone by then. */
static bool was_replaced(struct page_walk *walk, const struct entry *entry, int64_t time_ns)
{
    for (uint64_t page = entry->start >> PAGE_SHIFT; page <= last_page(entry); page++) {
        walk->next = *bucket_of(walk->map, page);
        for (const struct entry *later; (later = next_entry(walk)) != NULL && later > entry;)
            if (later->written_ns <= time_ns && later->start < entry->start + entry->size &&
                entry->start < later->start + later->size)
                return true;
    }
    return walk->steps_left < 0;
}

bool perf_map_name(struct perf_map *map, uint64_t address, int64_t time_ns, struct jit_name *name)
{
    if (time_ns >= map->read_ns || map->is_behind) {
        perf_map_find(map);
        catch_up(map);
    }
    if (map->is_behind || !map->buckets)
        return false;
    /* Lines have no times, so all that may have been the latest at that time must agree. */
    struct page_walk walk = {map, *bucket_of(map, address >> PAGE_SHIFT), STEPS_MAX};
    bool is_named = false;
    for (const struct entry *entry; (entry = next_entry(&walk)) != NULL;) {
        if (address - entry->start >= entry->size)
            continue;
        bool was_there = entry->written_ns <= time_ns;
        if (was_there && was_replaced(&walk, entry, time_ns))
            return is_named;
        struct jit_name found;
        if (!read_name(map, entry, &found) || (is_named && strcmp(found.text, name->text) != 0))
            return false;
        *name = found;
        if (was_there)
            return true;
        is_named = true;
        walk.steps_left -= STEPS_MAX / 64;
    }
    return is_named && walk.steps_left >= 0;
}
