#include "sources/phase/board_search.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/os.h"

static DIR *open_directory(uint32_t pid, const char *name)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%u/%s", (unsigned)pid, name);
    return opendir(path);
}

static bool is_board_link(int directory, const char *name)
{
    static const char wanted[] = "/memfd:" BOARD_NAME " (deleted)";
    char target[sizeof(wanted)];
    return readlinkat(directory, name, target, sizeof(target)) == sizeof(wanted) - 1 &&
           memcmp(target, wanted, sizeof(wanted) - 1) == 0;
}

/* Holds the file before opening it, in case the number has just gone to a device. */
static int open_board_link(int directory, const char *name)
{
    int held = openat(directory, name, O_PATH | O_CLOEXEC);
    if (held < 0)
        return errno == ENOENT ? -ENODATA : last_error();
    char path[64];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", held);
    int fd = -ENODATA;
    if (is_board_link(AT_FDCWD, path)) {
        fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        fd = fd < 0 ? last_error() : fd;
    }
    close(held);
    return fd;
}

int board_search(uint32_t pid)
{
    DIR *files = open_directory(pid, "fd");
    if (!files)
        return last_error();
    int fd = -ENODATA;
    for (const struct dirent *entry; fd == -ENODATA && (entry = readdir(files)) != NULL;) {
        errno = 0;
        if (is_board_link(dirfd(files), entry->d_name))
            fd = open_board_link(dirfd(files), entry->d_name);
        else if (errno == EACCES)
            fd = -EACCES;
    }
    closedir(files);
    return fd;
}

bool board_map(int fd, struct board_view *view, uint64_t *inode)
{
    struct stat status;
    struct statfs system;
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstatfs(fd, &system) != 0 ||
        system.f_type != TMPFS_MAGIC || fstat(fd, &status) != 0 ||
        status.st_size < (off_t)sizeof(struct board))
        return false;
    size_t size = min_size((size_t)status.st_size, BOARD_BYTES_MAX);
    /* Never written, so it stays the program's memory. Older kernels refuse to share a sealed file.
     */
    void *memory = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (memory == MAP_FAILED)
        return false;
    madvise(memory, size, MADV_DONTDUMP);
    *view = (struct board_view){memory, size};
    *inode = status.st_ino;
    return true;
}

void board_unmap(struct board_view *view)
{
    if (view->board)
        munmap((void *)view->board, view->size);
    *view = (struct board_view){0};
}

static uint32_t next_thread(DIR *threads)
{
    for (const struct dirent *entry; threads && (entry = readdir(threads)) != NULL;)
        if (entry->d_name[0] != '.')
            return (uint32_t)strtoul(entry->d_name, NULL, 10);
    return 0;
}

void process_children(uint32_t pid, struct buffer *pids)
{
    DIR *threads = open_directory(pid, "task");
    for (uint32_t tid; (tid = next_thread(threads)) != 0;) {
        char path[64], text[16 * KIB];
        snprintf(path, sizeof(path), "/proc/%u/task/%u/children", (unsigned)pid, (unsigned)tid);
        os_read_text(path, text, sizeof(text));
        /* Each is followed by a space, unless the text was cut there. */
        char *at = text;
        for (uint32_t child; (child = (uint32_t)strtoul(at, &at, 10)) != 0 && *at == ' ';)
            buffer_add(pids, &child, sizeof(child));
    }
    if (threads)
        closedir(threads);
}

struct status {
    char text[8 * KIB];
};

static void read_status(uint32_t id, struct status *status)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%u/status", (unsigned)id);
    os_read_text(path, status->text, sizeof(status->text));
}

/* The last number on the line; 0 if there is none. */
static uint32_t last_number(const struct status *status, const char *label)
{
    uint32_t number = 0;
    char *at = strstr(status->text, label);
    for (at = at ? at + strlen(label) : NULL; at && *at == '\t';)
        number = (uint32_t)strtoul(at + 1, &at, 10);
    return number;
}

bool process_is_running(uint32_t pid)
{
    struct status status;
    read_status(pid, &status);
    /* A first thread that has ended is a zombie while the others run. */
    return last_number(&status, "\nThreads:") > (strstr(status.text, "\nState:\tZ") ? 1U : 0U);
}

uint32_t process_of_thread(uint32_t tid)
{
    struct status status;
    read_status(tid, &status);
    return last_number(&status, "\nTgid:");
}

uint32_t process_own_id(uint32_t id)
{
    struct status status;
    read_status(id, &status);
    uint32_t own = last_number(&status, "\nNSpid:");
    return own ? own : last_number(&status, "\nPid:");
}

uint32_t process_find_thread(uint32_t pid, uint32_t own_id)
{
    DIR *threads = open_directory(pid, "task");
    uint32_t tid;
    while ((tid = next_thread(threads)) != 0 && process_own_id(tid) != own_id)
        continue;
    if (threads)
        closedir(threads);
    return tid;
}
