#include "sources/phase/probe_plan.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/names.h"
#include "proc/exits.h"

#define FILES_MAX 4096
/* No smaller file holds a runtime. */
#define RUNTIME_BYTES_MIN ((off_t)MIB)

bool spec_in_file(const struct probe_spec *spec, int fd, const char *name)
{
    struct stat named, given;
    size_t length = strlen(spec->file);
    if (!strchr(spec->file, '/'))
        return length == 0 || (starts_with(name, spec->file) && strchr(".-", name[length]));
    return stat(spec->file, &named) == 0 && fstat(fd, &given) == 0 &&
           named.st_dev == given.st_dev && named.st_ino == given.st_ino;
}

static bool wants_functions(const struct probe_plan *plan, int fd, const char *name)
{
    for (size_t i = 0; i < plan->specs->count; i++)
        if (!plan->specs->each[i].provider[0] && spec_in_file(&plan->specs->each[i], fd, name))
            return true;
    return false;
}

/* For a file with exceptions. Ends go first, so that no span is left open by a missing probe. */
static void add_return_sites(struct planned_file *file, const struct catalog *catalog, int fd,
                             bool is_forced)
{
    struct buffer sites = {0};
    for (size_t i = 0; i < planned_site_count(file); i++) {
        struct site site = *planned_site(file, i);
        if (site.role == SITE_FUNCTION) {
            struct exits exits = exits_find(catalog, fd, site.offset);
            site.has_return_sites = exits.are_known && exits.has_calls && !is_forced;
            site.is_exposed = !site.has_return_sites && (!exits.are_known || exits.has_calls);
            for (size_t at = 0; site.has_return_sites && at < exits.count; at++) {
                struct site end = {
                    .offset = exits.offsets[at], .role = SITE_RETURN, .slot = site.slot};
                buffer_add(&sites, &end, sizeof(end));
            }
        }
        buffer_add(&sites, &site, sizeof(site));
    }
    buffer_free(&file->sites);
    file->sites = sites;
}

static void find_sites(struct probe_plan *plan, struct planned_file *file, int fd, const char *name,
                       off_t bytes)
{
    struct catalog catalog = {0};
    if (plan->specs->count && catalog_read(&catalog, fd, wants_functions(plan, fd, name))) {
        for (size_t i = 0; i < plan->specs->count; i++)
            if (spec_in_file(&plan->specs->each[i], fd, name))
                sites_find(&catalog, &plan->specs->each[i], (uint8_t)i, &file->sites,
                           &plan->refusals[i]);
        file->throws = catalog.throws;
        if (catalog.throws || (catalog.has_exceptions && !starts_with(name, "libc.")))
            add_return_sites(file, &catalog, fd, plan->specs->is_forced);
    }
    catalog_close(&catalog);
    if (plan->wants_gc && bytes >= RUNTIME_BYTES_MIN)
        pause_sites_find(&file->pauses, fd, &file->sites);
}

struct planned_file *probe_plan_file(struct probe_plan *plan, int fd, const char *name)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return NULL;
    struct planned_file **link = &plan->files;
    while (*link && ((*link)->inode != status.st_ino || (*link)->device != status.st_dev))
        link = &(*link)->next;
    if (*link || plan->file_count == FILES_MAX || (*link = calloc(1, sizeof(**link))) == NULL)
        return *link;
    struct planned_file *file = *link;
    plan->file_count++;
    file->device = status.st_dev;
    file->inode = status.st_ino;
    snprintf(file->name, sizeof(file->name), "%s", name);
    find_sites(plan, file, fd, name, status.st_size);
    file->fd = file->sites.size ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;
    return file;
}

const struct site *probe_plan_site(const struct probe_plan *plan, size_t slot,
                                   const struct planned_file **file)
{
    for (*file = plan->files; *file; *file = (*file)->next)
        for (size_t i = 0; i < planned_site_count(*file); i++)
            if (planned_site(*file, i)->slot == slot && planned_site(*file, i)->role != SITE_RETURN)
                return planned_site(*file, i);
    return NULL;
}

void probe_plan_free(struct probe_plan *plan)
{
    for (struct planned_file *file; (file = plan->files) != NULL;) {
        plan->files = file->next;
        if (file->fd >= 0)
            close(file->fd);
        buffer_free(&file->sites);
        pause_sites_free(&file->pauses);
        free(file);
    }
}
