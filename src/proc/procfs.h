/* Processes and their threads, as /proc shows them. */
#pragma once

#include <dirent.h>

#include "base/buffer.h"
#include "base/units.h"

#define PID_LIMIT (4U << 20) /* the kernel's PID_MAX_LIMIT */
#define INITIAL_PID_NAMESPACE 0xeffffffcU

/* "/proc/PID/NAME" */
struct label process_path(uint32_t pid, const char *name);
/* Opens one such as "task" or "fd"; NULL, with errno set, if that fails. */
DIR *process_directory(uint32_t pid, const char *name);
/* From a listing of /proc, or of a process's threads; 0 at its end. */
uint32_t next_pid(DIR *directory);

/* 0 if the process has ended. */
uint32_t process_parent(uint32_t pid);
/* Appends a uint32_t for each. */
void process_children(uint32_t pid, struct buffer *pids);
bool process_is_running(uint32_t pid);
/* The process that a thread belongs to; 0 if there is none. */
uint32_t process_of_thread(uint32_t tid);
/* The id that a process or thread has in its own pid namespace; 0 if it has ended. */
uint32_t process_own_id(uint32_t id);
/* The reverse, for a thread of that process. */
uint32_t process_find_thread(uint32_t pid, uint32_t own_id);
/* The user that owns the files that it makes. */
uint32_t process_user(uint32_t pid);
/* How long ago it was forked, a tick too long at most; 0 if it has ended. */
int64_t process_age_ns(uint32_t pid);
/* 0 if there is no such file. */
uint64_t inode_of(const char *path);

/* False where /proc was mounted in another pid namespace. */
bool proc_shows_our_pids(void);
/* What to add to the kernel's CLOCK_MONOTONIC to get ours, in a time namespace. */
int64_t time_namespace_offset(void);
