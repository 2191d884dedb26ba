#include "runtimes/python_names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/names.h"

#define NAMES_MAX 4096
#define CHARACTERS_MAX 256
#define FILE_LABEL_MAX 32

struct known_code {
    struct hash_link link;
    uint64_t code;
    uint32_t fingerprint;
    struct stack_frame frame; /* with no name if it could not be read */
};

struct reader {
    struct process_memory *memory;
    const struct python_layout *layout;
};

/* In UTF-8. Of a long string, it is the end. */
struct text {
    char bytes[4 * CHARACTERS_MAX + 1];
};

static bool has_type(const struct reader *reader, uint64_t object, const char *name)
{
    char found[8];
    size_t size = strlen(name) + 1;
    uint64_t type = memory_word(reader->memory, object + reader->layout->object_type);
    return memory_read(reader->memory,
                       memory_word(reader->memory, type + reader->layout->type_name), found,
                       size) &&
           memcmp(found, name, size) == 0;
}

static char *put_character(char *end, uint32_t point)
{
    bool is_control = point < ' ' || (point >= 0x7f && point < 0xa0);
    if (is_control || (point >= 0xd800 && point < 0xe000) || point > 0x10ffff)
        point = '?';
    int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    *end++ = (char)((more ? 0xff80U >> more : 0) | point >> 6 * more);
    while (more--)
        *end++ = (char)(0x80 | (point >> 6 * more & 0x3f));
    return end;
}

static bool read_string(const struct reader *reader, uint64_t string, struct text *out)
{
    const struct python_layout *layout = reader->layout;
    uint64_t state =
        memory_word(reader->memory, string + layout->string_state) >> layout->state_shift;
    uint64_t length = memory_word(reader->memory, string + layout->string_length);
    size_t width = state & 7, count = min_size(length, CHARACTERS_MAX);
    bool is_compact = state & 8, is_ascii = state & 16;
    uint64_t start = string + (is_ascii ? layout->at.string_text : layout->string_wide_text);
    uint8_t raw[4 * CHARACTERS_MAX];
    if (!is_compact || (width != 1 && width != 2 && width != 4) || !count ||
        !has_type(reader, string, "str") ||
        !memory_read(reader->memory, start + (length - count) * width, raw, count * width))
        return false;
    char *end = out->bytes;
    for (size_t i = 0; i < count; i++)
        end = put_character(end, (uint32_t)load_le(raw + i * width, width));
    *end = '\0';
    return true;
}

/* As python.bpf.h reads them. */
static bool read_marks(const struct reader *reader, uint64_t code, struct python_code_marks *marks)
{
    const struct python_offsets *at = &reader->layout->at;
    uint8_t object[PYTHON_OBJECT_BYTES];
    if (!memory_read(reader->memory, code, object, at->code_name + sizeof(uint64_t)))
        return false;
    *marks = (struct python_code_marks){.name = load_le(object + at->code_name, 8),
                                        .file = load_le(object + at->code_file, 8),
                                        .line = load_le(object + at->code_line, 4)};
    char text[sizeof(marks->text)] = "";
    uint64_t length = memory_word(reader->memory, marks->name + reader->layout->string_length);
    memory_read(reader->memory, marks->name + at->string_text, text,
                min_size(max_size(length, sizeof(uint64_t)), sizeof(text) - 1));
    memcpy(marks->text, text, strlen(text));
    return true;
}

/* What follows the directory that libraries are installed in; NULL for the program's own file. */
static const char *library_path(const char *path)
{
    const char *at;
    if ((at = strstr(path, "/site-packages/")) || (at = strstr(path, "/dist-packages/")))
        return strchr(at + 1, '/') + 1;
    if ((at = strstr(path, "/lib/python3.")) || (at = strstr(path, "/lib64/python3.")))
        return (at = strchr(strstr(at, "python3."), '/')) ? at + 1 : NULL;
    return starts_with(path, "<frozen ") ? path : NULL;
}

static const char *last_parts(const char *path, int count)
{
    const char *at = path + strlen(path);
    while (at > path && (at[-1] != '/' || --count))
        at--;
    return at;
}

/* Its end, which says most, in so many bytes. */
static const char *tail_of(const char *text, size_t size)
{
    size_t length = strlen(text);
    text += length > size ? length - size : 0;
    while ((*text & 0xc0) == 0x80)
        text++;
    return text;
}

/* As "Cart.total (shop.py)", or "Session.get (requests/sessions.py)". */
static void write_name(const char *function, const char *path, struct stack_frame *frame)
{
    const char *library = library_path(path), *file = last_parts(path, 1);
    /* A launcher, such as a library's command, has no ending. */
    frame->in_library = library || (strcmp(function, "<module>") == 0 && !strchr(file, '.'));
    if (library || starts_with(file, "__"))
        file = last_parts(library ? library : path, 2);
    file = tail_of(file, FILE_LABEL_MAX);
    size_t room = sizeof(frame->name) - strlen(file) - sizeof(" ()");
    snprintf(frame->name, sizeof(frame->name), "%.*s (%.*s)", (int)room, tail_of(function, room),
             FILE_LABEL_MAX, file);
}

/* The object may be freed at any moment, so it is checked both before and after. */
static void read_name(const struct reader *reader, struct known_code *known)
{
    struct python_code_marks before, after;
    struct text function, path;
    if (!read_marks(reader, known->code, &before) ||
        python_fingerprint(&before) != known->fingerprint ||
        !has_type(reader, known->code, "code") || !read_string(reader, before.name, &function) ||
        !read_string(reader, before.file, &path) || !read_marks(reader, known->code, &after) ||
        memcmp(&before, &after, sizeof(before)) != 0)
        return;
    /* From 3.13 the interpreter has a frame of its own around a constructor's. */
    if (strcmp(path.bytes, "__init__") != 0)
        write_name(function.bytes, path.bytes, &known->frame);
}

const struct stack_frame *python_name(struct hash_table *names, struct process_memory *memory,
                                      const struct python_layout *layout,
                                      const struct python_frame *frame)
{
    if (!frame->code)
        return NULL;
    struct known_code *known = hash_table_first(names, frame->fingerprint);
    while (known && known->code != frame->code)
        known = hash_table_next(&known->link);
    if (!known) {
        if (names->count == NAMES_MAX)
            python_names_free(names);
        if (!(known = calloc(1, sizeof(*known))))
            return NULL;
        known->code = frame->code;
        known->fingerprint = frame->fingerprint;
        read_name(&(struct reader){memory, layout}, known);
        hash_table_add(names, &known->link, frame->fingerprint);
    }
    return known->frame.name[0] ? &known->frame : NULL;
}

void python_names_free(struct hash_table *names)
{
    hash_table_free(names, free);
}
