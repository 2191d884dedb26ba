/* The sites to probe in each file of code: the user's probes, and the runtimes' pauses. */
#pragma once

#include "sources/phase/pause_sites.h"

#define PLAN_SLOTS PAUSE_SLOT(PAUSE_KINDS)

struct planned_file {
    struct planned_file *next;
    uint64_t device, inode;
    int fd; /* -1 if it has no sites */
    struct buffer sites;
    struct pause_sites pauses;
    bool throws; /* as in struct catalog */
    char name[64];
};

/* Zero-initialise, and set the first group. */
struct probe_plan {
    const struct probe_specs *specs;
    bool wants_gc;

    struct planned_file *files;
    size_t file_count;
    struct error refusals[PROBE_SPECS_MAX]; /* why a function that was found cannot be timed */
};

void probe_plan_free(struct probe_plan *plan);
/* Reads the file the first time that it is met. NULL if there is no room for it. */
struct planned_file *probe_plan_file(struct probe_plan *plan, int fd, const char *name);
/* Whether the spec's FILE, which may be empty, means this file. */
bool spec_in_file(const struct probe_spec *spec, int fd, const char *name);
/* The first site of the slot that is no return, and its file; NULL if there is none. */
const struct site *probe_plan_site(const struct probe_plan *plan, size_t slot,
                                   const struct planned_file **file);

static inline size_t planned_site_count(const struct planned_file *file)
{
    return file->sites.size / sizeof(struct site);
}

static inline const struct site *planned_site(const struct planned_file *file, size_t index)
{
    return (const struct site *)file->sites.data + index;
}
