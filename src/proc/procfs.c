#include "proc/procfs.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/os.h"
#include "clock/system.h"

struct label process_path(uint32_t pid, const char *name)
{
    struct label path;
    snprintf(path.text, sizeof(path.text), "/proc/%u/%s", (unsigned)pid, name);
    return path;
}

DIR *process_directory(uint32_t pid, const char *name)
{
    return opendir(process_path(pid, name).text);
}

uint32_t next_pid(DIR *directory)
{
    for (const struct dirent *entry; directory && (entry = readdir(directory)) != NULL;) {
        unsigned long pid = strtoul(entry->d_name, NULL, 10);
        if (pid > 0 && pid < PID_LIMIT)
            return (uint32_t)pid;
    }
    return 0;
}

void process_children(uint32_t pid, struct buffer *pids)
{
    DIR *threads = process_directory(pid, "task");
    for (uint32_t tid; (tid = next_pid(threads)) != 0;) {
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
    os_read_text(process_path(id, "status").text, status->text, sizeof(status->text));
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

/* A first thread that has ended is a zombie while the others run. */
static bool is_running(const struct status *status)
{
    return last_number(status, "\nThreads:") > (strstr(status->text, "\nState:\tZ") ? 1U : 0U);
}

bool process_is_running(uint32_t pid)
{
    struct status status;
    read_status(pid, &status);
    return is_running(&status);
}

uint32_t process_parent(uint32_t pid)
{
    struct status status;
    read_status(pid, &status);
    return is_running(&status) ? last_number(&status, "\nPPid:") : 0;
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
    DIR *threads = process_directory(pid, "task");
    uint32_t tid;
    while ((tid = next_pid(threads)) != 0 && process_own_id(tid) != own_id)
        continue;
    if (threads)
        closedir(threads);
    return tid;
}

uint32_t process_user(uint32_t pid)
{
    struct status status;
    read_status(pid, &status);
    return last_number(&status, "\nUid:");
}

int64_t process_age_ns(uint32_t pid)
{
    char text[KIB];
    os_read_text(process_path(pid, "stat").text, text, sizeof(text));
    /* The 22nd field. The second is its name, which can hold anything. */
    const char *at = strrchr(text, ')');
    for (int field = 2; at && field < 22; field++)
        at = strchr(at + 1, ' ');
    int64_t tick_ns = SECOND / sysconf(_SC_CLK_TCK);
    return at ? system_clock_now(CLOCK_BOOTTIME) - strtoll(at, NULL, 10) * tick_ns : 0;
}

uint64_t inode_of(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? status.st_ino : 0;
}

bool proc_shows_our_pids(void)
{
    char text[16] = "";
    return readlink("/proc/self", text, sizeof(text) - 1) > 0 &&
           strtoul(text, NULL, 10) == os_process_id();
}

int64_t time_namespace_offset(void)
{
    char text[256];
    os_read_text("/proc/self/timens_offsets", text, sizeof(text));
    char *at = strstr(text, "monotonic");
    if (!at)
        return 0;
    int64_t seconds = strtoll(at + strlen("monotonic"), &at, 10);
    return seconds * SECOND + strtoll(at, NULL, 10);
}
