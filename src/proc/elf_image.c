#include "proc/elf_image.h"

#if defined(WHYLATE_HAS_LIBDW) && (defined(__x86_64__) || defined(__aarch64__))

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>
#include <zlib.h>
#ifdef WHYLATE_HAS_LIBLZMA
#include <lzma.h>
#endif

#include "base/order.h"
#include "proc/eh_frame.h"
#include "proc/go_functions.h"

#define UNPACKED_BYTES_MAX (16 * MIB)
#define UNPACKER_BYTES_MAX (80 * MIB) /* enough for xz -9 */

struct function {
    uint64_t start, size;
    const char *name;
};

struct image {
    struct elf_file file;
    struct frame_table frames;
    struct go_functions go;
    char *memory; /* the file's bytes, where it is none on disk */
    struct function *functions;
    size_t function_count;
    bool is_stripped;
    struct debug_link link;
    struct image *debug, *mini; /* only their functions are read */
};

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
    struct elf_symbols table = elf_file_symbols(&image->file, table_type, sizeof(struct function));
    image->functions = table.count ? calloc(table.count, sizeof(*image->functions)) : NULL;
    if (!image->functions)
        return false;
    for (const Elf64_Sym *symbol = table.each; symbol < table.each + table.count; symbol++) {
        const char *name = elf_string(table.names, symbol->st_name);
        if (GELF_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_size && symbol->st_shndx &&
            *name)
            image->functions[image->function_count++] =
                (struct function){symbol->st_value, symbol->st_size, name};
    }
    qsort(image->functions, image->function_count, sizeof(*image->functions), compare_functions);
    return true;
}

static void read_build_id(struct elf_file *file, char hex[BUILD_ID_SIZE])
{
    const Elf64_Shdr *section = elf_file_section(file, ".note.gnu.build-id");
    Elf_Data *data = elf_file_read_section(file, section, ELF_T_NHDR);
    GElf_Nhdr note;
    size_t name_at, id_at;
    if (!data || !gelf_getnote(data, 0, &note, &name_at, &id_at) ||
        note.n_type != NT_GNU_BUILD_ID || note.n_descsz > BUILD_ID_SIZE / 2)
        return;
    for (size_t i = 0; i < note.n_descsz; i++)
        snprintf(hex + 2 * i, 3, "%02x", ((const uint8_t *)data->d_buf)[id_at + i]);
}

/* The section is a name, padding and a checksum. */
static void read_link(struct elf_file *file, struct debug_link *link)
{
    read_build_id(file, link->build_id);
    const Elf_Data *data =
        elf_file_read_section(file, elf_file_section(file, ".gnu_debuglink"), ELF_T_BYTE);
    if (!data || data->d_size <= sizeof(link->checksum))
        return;
    size_t room = data->d_size - sizeof(link->checksum);
    memcpy(link->name, data->d_buf, min_size(room, sizeof(link->name) - 1));
    memcpy(&link->checksum, (const char *)data->d_buf + room, sizeof(link->checksum));
}

/* MiniDebugInfo, as Fedora and RHEL ship: a packed ELF file that names what is not exported. */
static void read_mini_debug_info(struct image *image)
{
#ifdef WHYLATE_HAS_LIBLZMA
    const Elf_Data *packed = elf_file_read_section(
        &image->file, elf_file_section(&image->file, ".gnu_debugdata"), ELF_T_BYTE);
    struct image *mini = image->mini = packed ? calloc(1, sizeof(*mini)) : NULL;
    if (!mini || !(mini->memory = malloc(UNPACKED_BYTES_MAX)))
        return;
    size_t taken = 0, size = 0;
    if (lzma_stream_buffer_decode(&(uint64_t){UNPACKER_BYTES_MAX}, 0, NULL, packed->d_buf, &taken,
                                  packed->d_size, (uint8_t *)mini->memory, &size,
                                  UNPACKED_BYTES_MAX) != LZMA_OK)
        size = 0;
    char *fitted = realloc(mini->memory, size + 1);
    mini->memory = fitted ? fitted : mini->memory;
    if (size && elf_file_open_memory(&mini->file, mini->memory, size) &&
        elf_file_reserve(&mini->file, size))
        read_functions(mini, SHT_SYMTAB);
#else
    (void)image;
#endif
}

static struct image *read_tables(struct image *image, bool is_open)
{
    if (!is_open) {
        image_free(image);
        return NULL;
    }
    frame_table_read(&image->frames, &image->file);
    go_functions_read(&image->go, &image->file);
    image->is_stripped = !read_functions(image, SHT_SYMTAB);
    if (image->is_stripped) {
        read_functions(image, SHT_DYNSYM);
        read_link(&image->file, &image->link);
        read_mini_debug_info(image);
    }
    elf_cntl(image->file.elf, ELF_C_FDDONE);
    return image;
}

struct image *image_read(int fd)
{
    struct image *image = calloc(1, sizeof(*image));
    return read_tables(image, image && elf_file_open(&image->file, fd));
}

struct image *image_of_vdso(size_t size)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    const Elf64_Ehdr *ours = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
    if (!ours)
        return NULL;
    size_t length = ours->e_shoff + (size_t)ours->e_shnum * ours->e_shentsize;
    struct image *image = length <= size ? calloc(1, sizeof(*image)) : NULL;
    char *copy = image ? image->memory = malloc(length) : NULL;
    if (copy)
        memcpy(copy, ours, length);
    return read_tables(image, copy && elf_file_open_memory(&image->file, copy, length));
}

const struct debug_link *image_debug_link(const struct image *image)
{
    return image && image->is_stripped ? &image->link : NULL;
}

static uint32_t file_checksum(int fd)
{
    uint8_t block[16 * KIB];
    uLong sum = 0;
    ssize_t size;
    for (off_t at = 0;
         at < (off_t)ELF_FILE_BYTES_MAX && (size = pread(fd, block, sizeof(block), at)) > 0;
         at += size)
        sum = crc32(sum, block, (uInt)size);
    return (uint32_t)sum;
}

static bool is_linked(const struct debug_link *link, struct image *debug, int fd)
{
    read_build_id(&debug->file, debug->link.build_id);
    return link->build_id[0] ? strcmp(link->build_id, debug->link.build_id) == 0
                             : link->checksum == file_checksum(fd);
}

bool image_add_symbols(struct image *image, int fd)
{
    struct image *debug = image->debug ? NULL : calloc(1, sizeof(*debug));
    if (!debug || !elf_file_open(&debug->file, fd) || !is_linked(&image->link, debug, fd) ||
        !read_functions(debug, SHT_SYMTAB)) {
        image_free(debug);
        return false;
    }
    elf_cntl(debug->file.elf, ELF_C_FDDONE);
    image->debug = debug;
    return true;
}

static void free_one(struct image *image)
{
    if (!image)
        return;
    frame_table_free(&image->frames);
    elf_file_close(&image->file);
    free(image->functions);
    free(image->memory);
    free(image);
}

void image_free(struct image *image)
{
    free_one(image ? image->debug : NULL);
    free_one(image ? image->mini : NULL);
    free_one(image);
}

static size_t bytes_of_one(const struct image *image)
{
    return image ? image->file.bytes_used : 0;
}

size_t image_bytes(const struct image *image)
{
    return image ? bytes_of_one(image) + bytes_of_one(image->debug) + bytes_of_one(image->mini) : 0;
}

static uint64_t function_start(const void *functions, size_t index)
{
    return ((const struct function *)functions)[index].start;
}

static const struct function *function_at(const struct image *image, uint64_t address)
{
    size_t before = count_up_to(image->functions, image->function_count, address, function_start);
    const struct function *nearest = before ? &image->functions[before - 1] : NULL;
    return nearest && address - nearest->start < nearest->size ? nearest : NULL;
}

static struct code_place look_up_address(const struct image *image, uint64_t address)
{
    struct go_function go = go_function_at(&image->go, address);
    if (go.name)
        return (struct code_place){go.name, go.start, go_frame_rule(&image->go, go, address),
                                   .is_go = true, .address = address};
    struct code_place place = {.function = address};
    struct frame_program program;
    if (frame_table_find(&image->frames, address, &program)) {
        place.rule = frame_program_run(&program, address);
        place.function = program.start;
    }
    const struct function *nearest = function_at(image, address);
    if (!nearest && image->debug)
        place.is_from_debug_file = (nearest = function_at(image->debug, address)) != NULL;
    if (!nearest && image->mini)
        place.is_from_debug_file = (nearest = function_at(image->mini, address)) != NULL;
    if (nearest) {
        place.symbol = nearest->name;
        place.function = nearest->start;
    }
    return place;
}

struct code_place image_look_up(const struct image *image, uint64_t file_offset)
{
    for (size_t i = 0; image && i < image->file.segment_count; i++) {
        const GElf_Phdr *segment = &image->file.segments[i];
        if (segment->p_type == PT_LOAD && (segment->p_flags & PF_X) &&
            file_offset - segment->p_offset < segment->p_filesz)
            return look_up_address(image, file_offset - segment->p_offset + segment->p_vaddr);
    }
    return (struct code_place){.function = file_offset};
}

size_t image_inlined_calls(const struct image *image, uint64_t address, const char **names,
                           size_t capacity)
{
    struct go_function function = go_function_at(&image->go, address);
    return function.name ? go_inlined_calls(&image->go, function, address, names, capacity) : 0;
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

const struct debug_link *image_debug_link(const struct image *image)
{
    (void)image;
    return NULL;
}

bool image_add_symbols(struct image *image, int fd)
{
    (void)image;
    (void)fd;
    return false;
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

size_t image_inlined_calls(const struct image *image, uint64_t address, const char **names,
                           size_t capacity)
{
    (void)image;
    (void)address;
    (void)names;
    (void)capacity;
    return 0;
}

#endif
