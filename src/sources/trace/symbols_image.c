#include "sources/trace/symbols_image.h"

#if defined(WHYLATE_HAS_LIBDW) && (defined(__x86_64__) || defined(__aarch64__))

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <gelf.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

#include "base/buffer.h"

#ifdef __x86_64__
enum {
    MACHINE = EM_X86_64,
    REGISTER_FP = 6,
    REGISTER_SP = 7
};
#else
enum {
    MACHINE = EM_AARCH64,
    REGISTER_FP = 29,
    REGISTER_SP = 31
};
#endif

#define CODE_SEGMENTS_MAX 8
#define TABLE_BYTES_MAX (256 * MIB)

struct function {
    uint64_t start, size;
    const char *name;
};

struct image {
    Elf *elf;
    Dwarf_CFI *cfi;
    void *memory; /* the vDSO's bytes */
    size_t bytes, segment_count, function_count, start_count;
    GElf_Phdr segments[CODE_SEGMENTS_MAX];
    struct function *functions;
    /* .eh_frame_hdr lists where every function starts, even in a stripped file. */
    const uint8_t *starts;
    uint64_t starts_base;
};

static void read_starts(struct image *image, const GElf_Phdr *header)
{
    static const uint8_t usual[] = {1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4,
                                    DW_EH_PE_datarel | DW_EH_PE_sdata4};
    const size_t preamble = 12;
    if (header->p_filesz < preamble || header->p_filesz > TABLE_BYTES_MAX)
        return;
    Elf_Data *data =
        elf_getdata_rawchunk(image->elf, (int64_t)header->p_offset, header->p_filesz, ELF_T_BYTE);
    if (!data || memcmp(data->d_buf, usual, sizeof(usual)) != 0)
        return;
    image->starts = (const uint8_t *)data->d_buf + preamble;
    image->start_count = min_size(load_le(image->starts - 4, 4), (data->d_size - preamble) / 8);
    image->starts_base = header->p_vaddr;
    /* The rules themselves, and libdw's notes on them, take about this much. */
    image->bytes += 8 * data->d_size;
}

static void read_segments(struct image *image)
{
    GElf_Phdr header;
    for (int i = 0; gelf_getphdr(image->elf, i, &header); i++) {
        if (header.p_type == PT_GNU_EH_FRAME && !image->starts)
            read_starts(image, &header);
        else if (header.p_type == PT_LOAD && (header.p_flags & PF_X) &&
                 image->segment_count < CODE_SEGMENTS_MAX)
            image->segments[image->segment_count++] = header;
    }
}

/* Of several names for one address, the one that programmers write sorts last. */
static int compare_functions(const void *left, const void *right)
{
    const struct function *a = left, *b = right;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    size_t a_rank = strspn(a->name, "_"), b_rank = strspn(b->name, "_");
    if (a_rank == b_rank) {
        a_rank = strcspn(a->name, "@");
        b_rank = strcspn(b->name, "@");
    }
    return a_rank == b_rank ? strcmp(b->name, a->name) : a_rank > b_rank ? -1 : 1;
}

static bool read_functions(struct image *image, GElf_Word table_type)
{
    GElf_Shdr header, strings;
    Elf_Scn *section = NULL;
    do {
        section = elf_nextscn(image->elf, section);
        if (!section || !gelf_getshdr(section, &header))
            return false;
    } while (header.sh_type != table_type);
    if (!gelf_getshdr(elf_getscn(image->elf, header.sh_link), &strings) ||
        header.sh_size > TABLE_BYTES_MAX || strings.sh_size > TABLE_BYTES_MAX)
        return false;
    Elf_Data *data = elf_getdata(section, NULL);
    size_t count = data ? data->d_size / sizeof(Elf64_Sym) : 0;
    image->functions = count ? calloc(count, sizeof(*image->functions)) : NULL;
    if (!image->functions)
        return false;
    image->bytes += 2 * header.sh_size + strings.sh_size;
    GElf_Sym symbol;
    for (size_t i = 0; i < count && gelf_getsym(data, (int)i, &symbol); i++) {
        if (GELF_ST_TYPE(symbol.st_info) != STT_FUNC || !symbol.st_size || !symbol.st_shndx)
            continue;
        const char *name = elf_strptr(image->elf, header.sh_link, symbol.st_name);
        if (name && *name)
            image->functions[image->function_count++] =
                (struct function){symbol.st_value, symbol.st_size, name};
    }
    qsort(image->functions, image->function_count, sizeof(*image->functions), compare_functions);
    return true;
}

/* Without this section libdw reads the whole file, and libelf then leaks the sections it had. */
static bool has_sections_but_no_frames(Elf *elf)
{
    GElf_Shdr header;
    size_t names = 0;
    elf_getshdrstrndx(elf, &names);
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section)) != NULL;) {
        const char *name =
            gelf_getshdr(section, &header) ? elf_strptr(elf, names, header.sh_name) : NULL;
        if (names && name && strcmp(name, ".eh_frame") == 0)
            return false;
    }
    return elf_nextscn(elf, NULL) != NULL;
}

/* Takes over both arguments. */
static struct image *image_from(Elf *elf, void *memory)
{
    GElf_Ehdr header;
    bool native = elf && gelf_getehdr(elf, &header) && header.e_machine == MACHINE &&
                  header.e_ident[EI_CLASS] == ELFCLASS64;
    struct image *image = native ? calloc(1, sizeof(*image)) : NULL;
    if (!image) {
        elf_end(elf);
        free(memory);
        return NULL;
    }
    image->elf = elf;
    image->memory = memory;
    read_segments(image);
    if (!read_functions(image, SHT_SYMTAB))
        read_functions(image, SHT_DYNSYM);
    image->cfi = has_sections_but_no_frames(elf) ? NULL : dwarf_getcfi_elf(elf);
    elf_cntl(elf, ELF_C_FDDONE);
    return image;
}

struct image *image_read(int fd)
{
    elf_version(EV_CURRENT);
    /* Read, not mapped: a file that is cut short later must not raise SIGBUS here. */
    return image_from(elf_begin(fd, ELF_C_READ, NULL), NULL);
}

struct image *image_of_vdso(size_t size)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    const Elf64_Ehdr *ours = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
    if (!ours)
        return NULL;
    size_t length = ours->e_shoff + (size_t)ours->e_shnum * ours->e_shentsize;
    char *copy = length <= size ? malloc(length) : NULL;
    if (!copy)
        return NULL;
    memcpy(copy, ours, length);
    elf_version(EV_CURRENT);
    return image_from(elf_memory(copy, length), copy);
}

void image_free(struct image *image)
{
    if (!image)
        return;
    if (image->cfi)
        dwarf_cfi_end(image->cfi);
    elf_end(image->elf);
    free(image->functions);
    free(image->memory);
    free(image);
}

size_t image_bytes(const struct image *image)
{
    return image ? image->bytes : 0;
}

static uint64_t symbol_start(const struct image *image, size_t index)
{
    return image->functions[index].start;
}

static uint64_t listed_start(const struct image *image, size_t index)
{
    return image->starts_base + (uint64_t)(int32_t)load_le(image->starts + 8 * index, 4);
}

/* How many of a sorted table's entries start at or before `address`. */
static size_t count_up_to(const struct image *image, size_t count, uint64_t address,
                          uint64_t (*start_of)(const struct image *, size_t))
{
    size_t low = 0;
    while (low < count) {
        size_t middle = low + (count - low) / 2;
        if (start_of(image, middle) <= address)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

/* False if the register is lost, or kept anywhere but in itself or on the stack. */
static bool find_saved(Dwarf_Frame *frame, int number, int32_t *at)
{
    Dwarf_Op storage[3], *ops;
    size_t count;
    if (dwarf_frame_register(frame, number, storage, &ops, &count) != 0)
        return false;
    if (count != 2 || ops[0].atom != DW_OP_call_frame_cfa || ops[1].atom != DW_OP_plus_uconst)
        return count == 0 && !ops;
    *at = (int32_t)ops[1].number;
    return true;
}

static struct frame_rule rule_of(Dwarf_Frame *frame)
{
    struct frame_rule rule = {.base = FRAME_LAST};
    Dwarf_Op *ops;
    size_t count;
    int return_register = dwarf_frame_info(frame, NULL, NULL, NULL);
    if (return_register < 0 || dwarf_frame_cfa(frame, &ops, &count) != 0 || count != 1 ||
        ops->atom != DW_OP_bregx || (ops->number != REGISTER_SP && ops->number != REGISTER_FP) ||
        !find_saved(frame, return_register, &rule.return_at))
        return rule;
    rule.base = ops->number == REGISTER_SP ? FRAME_FROM_SP : FRAME_FROM_FP;
    rule.size = (int32_t)ops->number2;
    find_saved(frame, REGISTER_FP, &rule.frame_pointer_at);
    return rule;
}

static struct code_place look_up_address(const struct image *image, uint64_t address)
{
    struct code_place place = {.function = address};
    Dwarf_Frame *frame;
    if (image->cfi && dwarf_cfi_addrframe(image->cfi, address, &frame) == 0) {
        place.rule = rule_of(frame);
        free(frame);
        size_t listed = count_up_to(image, image->start_count, address, listed_start);
        if (listed)
            place.function = listed_start(image, listed - 1);
    }
    size_t before = count_up_to(image, image->function_count, address, symbol_start);
    const struct function *nearest = before ? &image->functions[before - 1] : NULL;
    if (nearest && address - nearest->start < nearest->size) {
        place.symbol = nearest->name;
        place.function = nearest->start;
    }
    return place;
}

struct code_place image_look_up(const struct image *image, uint64_t file_offset)
{
    for (size_t i = 0; image && i < image->segment_count; i++) {
        const GElf_Phdr *segment = &image->segments[i];
        if (file_offset - segment->p_offset < segment->p_filesz)
            return look_up_address(image, file_offset - segment->p_offset + segment->p_vaddr);
    }
    return (struct code_place){.function = file_offset};
}

#else

struct image *image_read(int fd)
{
    (void)fd;
    return NULL;
}

struct image *image_of_vdso(size_t size)
{
    (void)size;
    return NULL;
}

void image_free(struct image *image)
{
    (void)image;
}

size_t image_bytes(const struct image *image)
{
    (void)image;
    return 0;
}

struct code_place image_look_up(const struct image *image, uint64_t file_offset)
{
    (void)image;
    return (struct code_place){.function = file_offset};
}

#endif
