/* Reads the fields of binary protocols. */
#pragma once

#include <stdio.h>

#include "base/buffer.h"
#include "protocols/parser.h"

/* Big-endian integers of 1 to 8 bytes. */
static inline uint64_t load_be(const uint8_t *at, size_t size)
{
    uint64_t value = 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | at[i];
    return value;
}

static inline bool cursor_skip(struct cursor *cursor, uint64_t size)
{
    cursor->failed |= size > cursor_left(cursor);
    cursor->at = cursor->failed ? cursor->end : cursor->at + size;
    return !cursor->failed;
}

static inline uint64_t cursor_be(struct cursor *cursor, size_t size)
{
    return cursor_skip(cursor, size) ? load_be(cursor->at - size, size) : 0;
}

static inline uint64_t cursor_le(struct cursor *cursor, size_t size)
{
    return cursor_skip(cursor, size) ? load_le(cursor->at - size, size) : 0;
}

static inline bool cursor_is(struct cursor cursor, const char *text)
{
    return cursor_left(&cursor) == strlen(text) && memcmp(cursor.at, text, strlen(text)) == 0;
}

static inline bool cursor_is_printable(struct cursor text)
{
    for (; text.at < text.end; text.at++)
        if (*text.at < ' ' || *text.at > '~')
            return false;
    return true;
}

/* What the input shows of the bytes from `start` to `end`. */
static inline struct cursor cursor_within(const struct frame_input *input, uint64_t start,
                                          uint64_t end)
{
    end = end < input->size ? end : input->size;
    start = start < end ? start : end;
    return cursor_over(input->bytes + start, (size_t)(end - start));
}

/* Whether more of the first `size` bytes will yet be shown. */
static inline bool will_show_more(const struct frame_input *input, uint64_t size)
{
    return input->size < size && !input->is_cut;
}

static inline struct frame_text frame_text_of(const char *text)
{
    return (struct frame_text){text, text ? strlen(text) : 0};
}

struct numbered {
    char text[16];
};

/* For a code that has no name, `room` gets the prefix and the number. */
static inline struct frame_text name_or_number(struct numbered *room, const char *name,
                                               const char *prefix, int number)
{
    if (!name)
        snprintf(room->text, sizeof(room->text), "%s%d", prefix, number);
    return frame_text_of(name ? name : room->text);
}

/* FNV-1a, to stand for a name that is not kept. */
static inline uint64_t fingerprint(const void *data, size_t size)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (const uint8_t *at = data; size; size--)
        hash = (hash ^ *at++) * UINT64_C(0x100000001b3);
    return hash;
}
