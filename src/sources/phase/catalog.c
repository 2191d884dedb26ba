#include "sources/phase/catalog.h"

#include <gelf.h>
#include <string.h>

#ifdef __aarch64__
#define MACHINE EM_AARCH64
#else
#define MACHINE EM_X86_64
#endif

#define NOTE_STAPSDT 3
#define SEGMENTS_MAX 16
#define TABLE_BYTES_MAX (256 * MIB)

struct reading {
    struct catalog *catalog;
    uint64_t entry, marker_base;
    size_t segment_count;
    GElf_Phdr segments[SEGMENTS_MAX];
};

/* 0 unless a segment with these permissions holds the address. */
static uint64_t offset_of(const struct reading *reading, uint64_t address, GElf_Word flags)
{
    for (size_t i = 0; i < reading->segment_count; i++) {
        const GElf_Phdr *segment = &reading->segments[i];
        if ((segment->p_flags & flags) && address - segment->p_vaddr < segment->p_filesz)
            return address - segment->p_vaddr + segment->p_offset;
    }
    return 0;
}

static void read_segments(struct reading *reading)
{
    Elf *elf = reading->catalog->elf;
    GElf_Phdr header;
    for (int i = 0; gelf_getphdr(elf, i, &header); i++) {
        if (header.p_type == PT_LOAD && reading->segment_count < SEGMENTS_MAX)
            reading->segments[reading->segment_count++] = header;
        if (header.p_type != PT_INTERP || header.p_filesz > 4 * KIB)
            continue;
        Elf_Data *path =
            elf_getdata_rawchunk(elf, (int64_t)header.p_offset, header.p_filesz, ELF_T_BYTE);
        if (path && path->d_size && memchr(path->d_buf, '\0', path->d_size))
            reading->catalog->loader = path->d_buf;
    }
}

static void read_functions(struct reading *reading, Elf_Scn *section, const GElf_Shdr *header)
{
    Elf_Data *data = elf_getdata(section, NULL);
    GElf_Sym symbol;
    for (int i = 0; data && gelf_getsym(data, i, &symbol); i++) {
        unsigned type = GELF_ST_TYPE(symbol.st_info);
        const char *name = elf_strptr(reading->catalog->elf, header->sh_link, symbol.st_name);
        reading->catalog->throws |= name && strcmp(name, "__cxa_throw") == 0;
        if ((type != STT_FUNC && type != STT_GNU_IFUNC) || symbol.st_shndx == SHN_UNDEF)
            continue;
        struct place place = {
            .name = name,
            .offset = offset_of(reading, symbol.st_value, PF_X),
            .size = symbol.st_size,
            .is_indirect = type == STT_GNU_IFUNC,
            .is_entry = symbol.st_value == reading->entry,
        };
        if (place.name && place.offset)
            buffer_add(&reading->catalog->places, &place, sizeof(place));
    }
}

static const char *take_string(struct cursor *cursor)
{
    const char *text = (const char *)cursor->at;
    cursor_take(cursor, strnlen(text, cursor_left(cursor)) + 1);
    return text;
}

/* Three addresses (the marker, .stapsdt.base and the semaphore), then the provider and the name. */
static void read_marker(struct reading *reading, const uint8_t *note, size_t size)
{
    struct cursor cursor = cursor_over(note, size);
    cursor_take(&cursor, 3 * sizeof(uint64_t));
    struct place place = {.provider = take_string(&cursor)};
    place.name = take_string(&cursor);
    if (cursor.failed)
        return;
    /* A tool that moved the sections has left the notes as they were. */
    uint64_t moved = reading->marker_base ? reading->marker_base - load_le(note + 8, 8) : 0;
    uint64_t semaphore = load_le(note + 16, 8);
    place.offset = offset_of(reading, load_le(note, 8) + moved, PF_X);
    place.semaphore = semaphore ? offset_of(reading, semaphore + moved, PF_W) : 0;
    if (place.offset)
        buffer_add(&reading->catalog->places, &place, sizeof(place));
}

static void read_markers(struct reading *reading, Elf_Scn *section)
{
    Elf_Data *data = elf_getdata(section, NULL);
    GElf_Nhdr note;
    size_t name_at, text_at;
    for (size_t at = 0; data && (at = gelf_getnote(data, at, &note, &name_at, &text_at)) != 0;)
        if (note.n_type == NOTE_STAPSDT)
            read_marker(reading, (const uint8_t *)data->d_buf + text_at, note.n_descsz);
}

static void read_sections(struct reading *reading, bool with_functions)
{
    struct catalog *catalog = reading->catalog;
    Elf_Scn *markers = NULL;
    size_t names = 0;
    elf_getshdrstrndx(catalog->elf, &names);
    for (Elf_Scn *section = NULL; (section = elf_nextscn(catalog->elf, section)) != NULL;) {
        GElf_Shdr header;
        const char *name =
            gelf_getshdr(section, &header) ? elf_strptr(catalog->elf, names, header.sh_name) : NULL;
        if (!name || header.sh_size > TABLE_BYTES_MAX)
            continue;
        catalog->is_go |= strcmp(name, ".go.buildinfo") == 0 || strcmp(name, ".gopclntab") == 0;
        catalog->has_exceptions |= strcmp(name, ".gcc_except_table") == 0;
        catalog->has_full_symbols |= header.sh_type == SHT_SYMTAB;
        if (strcmp(name, ".stapsdt.base") == 0)
            reading->marker_base = header.sh_addr;
        else if (strcmp(name, ".note.stapsdt") == 0)
            markers = section;
        else if (with_functions && (header.sh_type == SHT_SYMTAB || header.sh_type == SHT_DYNSYM))
            read_functions(reading, section, &header);
    }
    if (markers)
        read_markers(reading, markers);
}

bool catalog_read(struct catalog *catalog, int fd, bool with_functions)
{
    GElf_Ehdr header;
    elf_version(EV_CURRENT);
    catalog->elf = elf_begin(fd, ELF_C_READ, NULL);
    if (!catalog->elf || !gelf_getehdr(catalog->elf, &header) || header.e_machine != MACHINE ||
        header.e_ident[EI_CLASS] != ELFCLASS64)
        return false;
    struct reading reading = {.catalog = catalog, .entry = header.e_entry};
    read_segments(&reading);
    read_sections(&reading, with_functions);
    return true;
}

void catalog_close(struct catalog *catalog)
{
    elf_end(catalog->elf);
    buffer_free(&catalog->places);
    *catalog = (struct catalog){0};
}
