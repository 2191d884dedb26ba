/*
 * Finds the Go runtime's description of its own program (runtime.moduledata) in an ELF file. The
 * runtime needs it and the tables that it points to, so even a stripped file has them.
 */
#pragma once

#include "base/buffer.h"
#include "proc/elf_file.h"

/* Addresses are the file's own, as if it were loaded where it was linked. */
struct go_range {
    uint64_t address, size;
};

struct go_module {
    bool is_1_19;      /* or 1.18, whose tables are the same; else 1.20 or later */
    uint8_t code_unit; /* the size of the shortest instruction: 1 on x86, 4 on arm64 */
    uint64_t text;     /* where the offsets of functions count from */
    uint64_t function_count;
    struct go_range names, pc_values, functions;
    /* These two are empty if the version is not known. */
    struct go_range types, function_data;
    const Elf_Data *relocations; /* may be NULL */
};

bool is_go_program(const struct elf_file *file);
/* False unless it is a Go program with tables of a known format. */
bool go_module_find(struct elf_file *file, struct go_module *module);
/* Empty if the range is not in the file. It lives until the file is closed. */
struct cursor go_read(struct elf_file *file, struct go_range range);
/* The same, with the pointers that a position-independent program leaves for its loader to set. */
struct cursor go_read_pointers(struct elf_file *file, const struct go_module *module,
                               struct go_range range);

/* A little-endian number at an offset in a table; 0 if that is outside it. */
static inline uint64_t go_number(struct cursor table, uint64_t offset, size_t size)
{
    size_t length = cursor_left(&table);
    return offset < length && size <= length - offset ? load_le(table.at + offset, size) : 0;
}
