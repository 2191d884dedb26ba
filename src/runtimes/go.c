#include "runtimes/go.h"

#include <stdio.h>
#include <string.h>

#include "base/names.h"
#include "runtimes/go_types.h"
#include "runtimes/mapped_file.h"

#define BUILD_INFO_HEADER 32

/* Since Go 1.18 it follows the header of the build's description, as "go1.19.8". */
static void read_version(struct elf_file *file, char *version, size_t capacity)
{
    const Elf64_Shdr *section = elf_file_section(file, ".go.buildinfo");
    struct cursor info =
        go_read(file, (struct go_range){section->sh_addr, min_size(section->sh_size, 256)});
    char text[64];
    cursor_take(&info, BUILD_INFO_HEADER);
    cursor_string(&info, text, sizeof(text));
    if (!info.failed && starts_with(text, "go"))
        snprintf(version, capacity, "%.*s", (int)strspn(text + 2, "0123456789."), text + 2);
}

static enum recognition open_file(struct runtime_process *process, struct elf_file *file)
{
    if (!is_go_program(file))
        return RECOGNISED_NOT;
    read_version(file, process->version, sizeof(process->version));
    if (!go_find_offsets(file, &process->offsets.go))
        return RECOGNISED_UNSUPPORTED;
    process->offsets.kind = RUNTIME_GO;
    return RECOGNISED;
}

/* The program itself has the lowest code of any file. */
static enum recognition open_go(struct runtime_process *process, struct process_maps *maps)
{
    for (size_t i = 0; i < maps_count(maps); i++) {
        const struct mapping *mapping = maps_at(maps, i);
        if (!mapping->is_code || !mapping->inode)
            continue;
        struct mapped_file file;
        enum recognition answer =
            mapped_file_open(&file, maps, mapping) ? open_file(process, &file.elf) : RECOGNISED_NOT;
        mapped_file_close(&file);
        return answer;
    }
    return RECOGNISED_NOT;
}

const struct runtime go_runtime = {.name = "Go", .versions = "1.19 to 1.26", .open = open_go};
