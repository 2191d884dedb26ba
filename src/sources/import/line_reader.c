#include "sources/import/line_reader.h"

#include <string.h>

#define CHUNK_BYTES (16 * KIB)
#define UTF8_MARK "\xef\xbb\xbf"
#define ESCAPE 0x1b
#define DOS_END_OF_FILE 0x1a

static uint64_t first_two(struct cursor head)
{
    return cursor_left(&head) >= 2 ? load_le(head.at, 2) : 0;
}

bool looks_like_text(struct cursor head)
{
    return first_two(head) == 0xfeff || first_two(head) == 0xfffe ||
           !memchr(head.at, 0, cursor_left(&head));
}

void line_reader_open(struct line_reader *lines, struct input *input)
{
    uint64_t mark = first_two(input_head(input));
    lines->input = input;
    lines->encoding = mark == 0xfeff ? TEXT_UTF16_LE : mark == 0xfffe ? TEXT_UTF16_BE : TEXT_BYTES;
    lines->half_unit = -1;
    lines->keeps = true;
}

void line_reader_rewind(struct line_reader *lines)
{
    lines->used = 0;
    lines->number = 0;
    lines->keeps = false;
}

void line_reader_close(struct line_reader *lines)
{
    buffer_free(&lines->held);
}

/* Surrogates are passed on singly: no column that is read has any. */
static void add_utf16(struct line_reader *lines, const uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        if (lines->half_unit < 0) {
            lines->half_unit = bytes[i];
            continue;
        }
        int unit = lines->encoding == TEXT_UTF16_LE ? bytes[i] << 8 | lines->half_unit
                                                    : lines->half_unit << 8 | bytes[i];
        lines->half_unit = -1;
        size_t length = unit < 0x80 ? 1 : unit < 0x800 ? 2 : 3;
        static const uint8_t leads[] = {0, 0, 0xc0, 0xe0};
        uint8_t utf8[3];
        for (size_t at = length - 1; at > 0; at--, unit >>= 6)
            utf8[at] = (uint8_t)(0x80 | (unit & 0x3f));
        utf8[0] = (uint8_t)(leads[length] | unit);
        buffer_add(&lines->held, utf8, length);
    }
}

static bool read_more(struct line_reader *lines)
{
    if (!lines->keeps && lines->used > 0) {
        buffer_drop_front(&lines->held, lines->used);
        lines->used = 0;
    }
    uint8_t chunk[CHUNK_BYTES];
    size_t size = input_read(lines->input, chunk, sizeof(chunk));
    if (lines->encoding != TEXT_BYTES)
        add_utf16(lines, chunk, size);
    else if (size > 0)
        buffer_add(&lines->held, chunk, size);
    return size > 0 && !lines->held.failed;
}

/* The byte that far into the unused text; -1 past the end. */
static int peek(struct line_reader *lines, size_t ahead)
{
    while (lines->used + ahead >= lines->held.size)
        if (!read_more(lines))
            return -1;
    return lines->held.data[lines->used + ahead];
}

/* Marks turn up in the middle too, where files were joined. */
static void add_cleaned(struct line_reader *lines, const uint8_t *at, const uint8_t *end)
{
    while (at < end) {
        if (*at == ESCAPE && end - at > 1 && at[1] == '[') {
            for (at += 2; at < end && *at < '@';)
                at++;
            at += at < end;
        } else if (*at == 0xef && end - at >= 3 && memcmp(at, UTF8_MARK, 3) == 0) {
            at += 3;
        } else if (*at == DOS_END_OF_FILE) {
            at++;
        } else {
            lines->text[lines->length++] = (char)(*at ? *at : '?');
            at++;
        }
    }
    lines->text[lines->length] = '\0';
}

int line_reader_next(struct line_reader *lines, bool append)
{
    size_t kept = append ? lines->length + 1 : 0, size = 0;
    int byte;
    while ((byte = peek(lines, size)) >= 0 && byte != '\n' && byte != '\r' &&
           kept + size <= LINE_BYTES_MAX)
        size++;
    size_t ending = byte < 0 ? 0 : byte == '\r' && peek(lines, size + 1) == '\n' ? 2 : 1;
    if (lines->held.failed)
        return -ENOMEM;
    if (size + ending == 0)
        return 0;
    lines->number++;
    if (kept + size > LINE_BYTES_MAX)
        return -E2BIG;
    if (append)
        lines->text[lines->length] = ' ';
    lines->length = kept;
    const uint8_t *start = lines->held.data + lines->used;
    add_cleaned(lines, start, start + size);
    lines->used += size + ending;
    lines->has_ending = ending > 0;
    return 1;
}
