#include "runtimes/mapped_file.h"

#include <string.h>
#include <unistd.h>

bool mapped_file_open(struct mapped_file *file, const struct process_maps *maps,
                      const struct mapping *code)
{
    *file = (struct mapped_file){.fd = maps_open(maps, code)};
    if (file->fd < 0 || !elf_file_open(&file->elf, file->fd))
        return false;
    for (size_t i = 0; i < file->elf.segment_count; i++) {
        const GElf_Phdr *segment = &file->elf.segments[i];
        if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X) &&
            code->offset < segment->p_offset + segment->p_filesz &&
            segment->p_offset < code->offset + (code->end - code->start)) {
            file->bias = (code->start - code->offset) - (segment->p_vaddr - segment->p_offset);
            return true;
        }
    }
    return false;
}

bool mapped_file_find(struct mapped_file *file, const struct process_maps *maps, size_t code_bytes,
                      const char *symbol)
{
    for (size_t i = 0; i < maps_count(maps); i++) {
        const struct mapping *code = maps_at(maps, i);
        if (!code->is_code || !code->inode || code->end - code->start < code_bytes)
            continue;
        if (mapped_file_open(file, maps, code) && mapped_file_export(file, symbol))
            return true;
        mapped_file_close(file);
    }
    return false;
}

void mapped_file_close(struct mapped_file *file)
{
    elf_file_close(&file->elf);
    if (file->fd >= 0)
        close(file->fd);
    file->fd = -1;
}

const Elf64_Sym *mapped_file_export(struct mapped_file *file, const char *name)
{
    if (!file->exported.count)
        file->exported = elf_file_symbols(&file->elf, SHT_DYNSYM, 0);
    for (size_t i = 0; i < file->exported.count; i++) {
        const Elf64_Sym *symbol = &file->exported.each[i];
        if (symbol->st_shndx != SHN_UNDEF &&
            strcmp(elf_string(file->exported.names, symbol->st_name), name) == 0)
            return symbol;
    }
    return NULL;
}

uint64_t mapped_file_address(struct mapped_file *file, const char *name)
{
    const Elf64_Sym *symbol = mapped_file_export(file, name);
    return symbol ? file->bias + symbol->st_value : 0;
}
