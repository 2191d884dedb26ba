#include "sources/phase/pause_sites.h"

#include <stdio.h>

#include "base/names.h"
#include "proc/elf_file.h"
#include "proc/exits.h"

#define OPERATIONS_MAX 1024
/* An object points past the first two words of its class's virtual table. */
#define TABLE_HEAD_BYTES 16

struct operation {
    uint64_t distance; /* from the probed function to where an object of its class points */
    char name[64];
};

/* A bit for each kind of pause that the file's runtime has. */
static unsigned kinds_in(int fd)
{
    struct elf_file file;
    unsigned kinds = 0;
    struct elf_symbols table =
        elf_file_open(&file, fd) ? elf_file_symbols(&file, SHT_DYNSYM, 0) : (struct elf_symbols){0};
    for (const Elf64_Sym *symbol = table.each; symbol < table.each + table.count; symbol++)
        for (int kind = 0; kind < PAUSE_KINDS && symbol->st_shndx != SHN_UNDEF; kind++)
            if (starts_with(elf_string(table.names, symbol->st_name), pause_probe(kind)->export))
                kinds |= 1U << kind;
    elf_file_close(&file);
    return kinds;
}

/* For the one function that was just added. Unlike the kernel's probe, these change no stack. */
static bool add_returns(const struct catalog *catalog, int fd, size_t before, struct buffer *sites)
{
    if (sites->size != before + sizeof(struct site))
        return false;
    struct site begin = *(const struct site *)(sites->data + before);
    struct exits exits = exits_find(catalog, fd, begin.offset);
    sites->size = before;
    for (size_t i = 0; i < exits.count; i++)
        buffer_add(sites, &(struct site){exits.offsets[i], .role = SITE_END, .slot = begin.slot},
                   sizeof(begin));
    buffer_add(sites, &begin, sizeof(begin));
    return exits.are_known;
}

/* Ends first, so that no pause is left open by a probe that is not there yet. */
static bool add_ends(const struct catalog *catalog, int fd, const struct pause_ends *ends,
                     uint8_t slot, struct buffer *sites)
{
    size_t before = sites->size;
    if (ends->begin &&
        (!ends->end || sites_add(catalog, ends->provider, ends->end, SITE_END, slot, sites)) &&
        sites_add(catalog, ends->provider, ends->begin, SITE_BEGIN, slot, sites) &&
        (!ends->ends_by_returning || add_returns(catalog, fd, before, sites)))
        return true;
    sites->size = before;
    return false;
}

static void list_operations(struct elf_file *file, struct buffer *operations)
{
    struct elf_symbols table = elf_file_symbols(file, SHT_SYMTAB, 0);
    const Elf64_Sym *probed = table.each, *end = table.each + table.count;
    while (probed < end && strcmp(elf_string(table.names, probed->st_name), HOTSPOT_EVALUATE) != 0)
        probed++;
    for (const Elf64_Sym *symbol = table.each; probed < end && symbol < end; symbol++) {
        const char *name = hotspot_operation_of(elf_string(table.names, symbol->st_name));
        if (!name || operations->size >= OPERATIONS_MAX * sizeof(struct operation))
            continue;
        struct operation operation = {symbol->st_value + TABLE_HEAD_BYTES - probed->st_value, ""};
        snprintf(operation.name, sizeof(operation.name), "%s", name);
        buffer_add(operations, &operation, sizeof(operation));
    }
}

void pause_sites_find(struct pause_sites *found, int fd, struct buffer *sites)
{
    struct catalog catalog = {0};
    unsigned kinds = kinds_in(fd);
    if (kinds && catalog_read(&catalog, fd, true)) {
        for (int kind = 0; kind < PAUSE_KINDS; kind++) {
            const struct pause_probe *probe = pause_probe(kind);
            if ((kinds >> kind & 1) &&
                !add_ends(&catalog, fd, &probe->places[0], PAUSE_SLOT(kind), sites) &&
                !add_ends(&catalog, fd, &probe->places[1], PAUSE_SLOT(kind), sites) &&
                probe->if_absent)
                found->if_absent = probe->if_absent;
        }
        if (kinds >> PAUSE_HOTSPOT_OPERATION & 1)
            list_operations(catalog.file, &found->operations);
    }
    catalog_close(&catalog);
}

void pause_sites_free(struct pause_sites *found)
{
    buffer_free(&found->operations);
}

const char *pause_sites_operation(const struct pause_sites *found, const struct uprobe_hit *hit)
{
    const struct operation *each = (const struct operation *)found->operations.data;
    for (size_t i = 0; i < found->operations.size / sizeof(*each); i++)
        if (each[i].distance == hit->class_distance)
            return each[i].name;
    /* Without symbols, the probe is on a marker that only collections pass. */
    return found->operations.size ? NULL : "";
}
