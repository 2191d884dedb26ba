#include "proc/go_module.h"

#include "proc/pace.h"

#define MAGIC_1_18 0xfffffff0
#define MAGIC_1_20 0xfffffff1
#define HEADER_BYTES 72
#define HEADER_TO_NAMES_MAX 256
#define CANDIDATES_MAX 64
#define WORD sizeof(uint64_t)

/* The words of runtime.moduledata. A slice takes three: its address, length and capacity. */
enum module_word {
    MODULE_HEADER = 0,
    MODULE_NAMES = 1,
    MODULE_PC_VALUES = 10,
    MODULE_FUNCTIONS = 13,
    MODULE_TEXT = 22,
    MODULE_TYPES_1_18 = 35, /* followed by their end, the read-only data, and the functions' data */
    MODULE_TYPES_1_20 = 37,
};

bool is_go_program(const struct elf_file *file)
{
    return elf_file_section(file, ".go.buildinfo") != NULL;
}

static Elf_Data *read_range(struct elf_file *file, struct go_range range)
{
    const GElf_Phdr *segment = elf_file_segment_at(file, range.address, PF_R);
    uint64_t into = segment ? range.address - segment->p_vaddr : 0;
    return segment && range.size <= segment->p_filesz - into
               ? elf_file_read(file, segment->p_offset + into, range.size, ELF_T_BYTE)
               : NULL;
}

static struct cursor bytes_of(const Elf_Data *data)
{
    return data ? cursor_over(data->d_buf, data->d_size) : cursor_over("", 0);
}

struct cursor go_read(struct elf_file *file, struct go_range range)
{
    return bytes_of(read_range(file, range));
}

struct cursor go_read_pointers(struct elf_file *file, const struct go_module *module,
                               struct go_range range)
{
    Elf_Data *data = read_range(file, range);
    const Elf_Data *table = data && range.size >= WORD ? module->relocations : NULL;
    for (size_t i = 0; table && i < table->d_size / sizeof(Elf64_Rela); i++) {
        const Elf64_Rela *each = (const Elf64_Rela *)table->d_buf + i;
        if ((each->r_info == R_X86_64_RELATIVE || each->r_info == R_AARCH64_RELATIVE) &&
            each->r_offset - range.address <= range.size - WORD)
            store_le((uint8_t *)data->d_buf + (each->r_offset - range.address),
                     (uint64_t)each->r_addend, WORD);
    }
    return bytes_of(data);
}

static uint64_t word_at(struct cursor words, size_t index)
{
    return go_number(words, index * WORD, WORD);
}

static struct go_range slice_at(struct cursor words, size_t index)
{
    return (struct go_range){word_at(words, index), word_at(words, index + 1)};
}

/* From the address to the end of its section. */
static struct go_range rest_of_section(const struct elf_file *file, uint64_t address)
{
    for (Elf_Scn *each = NULL; (each = elf_nextscn(file->elf, each)) != NULL;) {
        const Elf64_Shdr *section = elf64_getshdr(each);
        if (section && section->sh_type == SHT_PROGBITS && (section->sh_flags & SHF_ALLOC) &&
            address - section->sh_addr < section->sh_size)
            return (struct go_range){address, section->sh_size - (address - section->sh_addr)};
    }
    return (struct go_range){0};
}

/* These words have moved before, so they are used only if they make sense. */
static void find_types(const struct elf_file *file, struct cursor words, struct go_module *module)
{
    size_t at = module->is_1_19 ? MODULE_TYPES_1_18 : MODULE_TYPES_1_20;
    uint64_t start = word_at(words, at), end = word_at(words, at + 1);
    if (start >= end || end - start > rest_of_section(file, start).size ||
        word_at(words, at + 2) > start)
        return;
    module->types = (struct go_range){start, end - start};
    module->function_data = rest_of_section(file, word_at(words, at + 3));
}

static bool read_module(struct elf_file *file, struct cursor words, struct go_module *module)
{
    uint64_t address = word_at(words, MODULE_HEADER);
    struct cursor header = go_read(file, (struct go_range){address, HEADER_BYTES});
    uint64_t magic = go_number(header, 0, 4);
    module->is_1_19 = magic == MAGIC_1_18;
    module->code_unit = (uint8_t)go_number(header, 6, 1);
    module->function_count = word_at(header, 1);
    module->text = word_at(words, MODULE_TEXT);
    module->names = slice_at(words, MODULE_NAMES);
    module->pc_values = slice_at(words, MODULE_PC_VALUES);
    module->functions = slice_at(words, MODULE_FUNCTIONS);
    /* The header has the same tables, as offsets from itself. */
    if ((magic != MAGIC_1_18 && magic != MAGIC_1_20) || go_number(header, 7, 1) != WORD ||
        !module->code_unit || address + word_at(header, 4) != module->names.address ||
        address + word_at(header, 7) != module->pc_values.address ||
        address + word_at(header, 8) != module->functions.address ||
        module->function_count >= module->functions.size / WORD ||
        !elf_file_segment_at(file, module->text, PF_X))
        return false;
    find_types(file, words, module);
    return true;
}

static bool may_be_module(struct cursor words)
{
    struct go_range names = slice_at(words, MODULE_NAMES);
    uint64_t apart = names.address - word_at(words, MODULE_HEADER);
    return apart >= HEADER_BYTES && apart <= HEADER_TO_NAMES_MAX && names.size &&
           names.size == word_at(words, MODULE_NAMES + 2) &&
           word_at(words, MODULE_FUNCTIONS) > names.address + names.size;
}

bool go_module_find(struct elf_file *file, struct go_module *module)
{
    /* It has had a section of its own since Go 1.26. */
    const Elf64_Shdr *section = elf_file_section(file, ".go.module");
    section = section ? section : elf_file_section(file, ".noptrdata");
    if (!section || !is_go_program(file))
        return false;
    *module = (struct go_module){0};
    pace_long_step();
    if (file->header.e_type == ET_DYN)
        module->relocations =
            elf_file_read_section(file, elf_file_section_of_type(file, SHT_RELA), ELF_T_RELA);
    struct cursor words =
        go_read_pointers(file, module, (struct go_range){section->sh_addr, section->sh_size});
    for (size_t tried = 0; cursor_left(&words) >= WORD && tried < CANDIDATES_MAX;
         words.at += WORD) {
        if (!may_be_module(words))
            continue;
        if (read_module(file, words, module))
            return true;
        tried++;
    }
    return false;
}
