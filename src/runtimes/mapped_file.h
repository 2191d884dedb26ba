/* An ELF file of a process, and where its addresses lie in that process's memory. */
#pragma once

#include "proc/elf_file.h"
#include "proc/maps.h"

struct mapped_file {
    struct elf_file elf;
    int fd;
    uint64_t bias; /* add it to an address in the file */
    struct elf_symbols exported;
};

/* `code` is a mapping of its code. Close it whatever the result. */
bool mapped_file_open(struct mapped_file *file, const struct process_maps *maps,
                      const struct mapping *code);
/* Opens the one with at least so much code that exports the symbol. Close it only if found. */
bool mapped_file_find(struct mapped_file *file, const struct process_maps *maps, size_t code_bytes,
                      const char *symbol);
void mapped_file_close(struct mapped_file *file);
/* NULL unless the file defines it for others to use. */
const Elf64_Sym *mapped_file_export(struct mapped_file *file, const char *name);
/* The address in the process; 0 if there is no such export. */
uint64_t mapped_file_address(struct mapped_file *file, const char *name);
