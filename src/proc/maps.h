/* One process's mappings, remembered from /proc so that they outlive it. */
#pragma once

#include "base/buffer.h"

struct mapping {
    uint64_t start, end, offset, inode;
    uint64_t image_serial; /* the caller's note of the file's image; each reading clears it */
    uint32_t path_at;
    bool is_code, is_unreadable;
};

struct process_maps {
    uint32_t pid;
    int root_fd; /* only for a process with a root of its own; otherwise -1 */
    int64_t tried_ns, budget_spent_until_ns;
    struct buffer mappings, paths;
    uint64_t program_inode;
    char program_name[64]; /* the one that it was started by, which may be a link's; or empty */
};

static inline size_t maps_count(const struct process_maps *maps)
{
    return maps->mappings.size / sizeof(struct mapping);
}

/* In order of address. */
static inline const struct mapping *maps_at(const struct process_maps *maps, size_t index)
{
    return (const struct mapping *)maps->mappings.data + index;
}

void maps_init(struct process_maps *maps, uint32_t pid);
void maps_free(struct process_maps *maps);
/* Reads /proc again if the last reading is a second old. */
void maps_freshen(struct process_maps *maps);
/* An unknown address may cause another reading of /proc, which invalidates earlier results. */
struct mapping *maps_find(struct process_maps *maps, uint64_t address, bool wants_code);
/* The file's name without its directory, "[heap]" and the like, or "". */
const char *maps_name(const struct process_maps *maps, const struct mapping *mapping);
const char *maps_path(const struct process_maps *maps, const struct mapping *mapping);
/* The very file that was mapped, open for reading, or -1. */
int maps_open(const struct process_maps *maps, const struct mapping *mapping);
/* For a path that the process controls, and that may be a device or a pipe. -1 unless a file. */
int open_regular(int directory, const char *path);
/* For a descriptor that was opened with O_PATH. */
int reopen_for_reading(int handle);
