/*
 * A growing run of bytes, for text and binary formats alike, and a cursor to read one back.
 * Both remember a failure, so that callers check once at the end.
 */
#pragma once

#include "base/util.h"

#define VARINT_MAX ((size_t)10)

/* Zero-initialise. `data` is not NUL-terminated. */
struct buffer {
    uint8_t *data;
    size_t size, capacity;
    bool failed; /* memory ran out, and something was left out */
};

void buffer_free(struct buffer *buffer);
bool buffer_grow(struct buffer *buffer, size_t extra);
/* Makes room for `extra` more bytes after `size`. */
static inline bool buffer_reserve(struct buffer *buffer, size_t extra)
{
    return buffer->capacity - buffer->size >= extra || buffer_grow(buffer, extra);
}
void buffer_drop_front(struct buffer *buffer, size_t count);

void buffer_add(struct buffer *buffer, const void *data, size_t size);
void buffer_puts(struct buffer *buffer, const char *text);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);
void buffer_decimal(struct buffer *buffer, int64_t value);

/* LEB128; signed values are zigzag-coded first. */
static inline void buffer_varint(struct buffer *buffer, uint64_t value)
{
    if (!buffer_reserve(buffer, VARINT_MAX))
        return;
    uint8_t *at = buffer->data + buffer->size;
    for (; value >= 0x80; value >>= 7)
        *at++ = (uint8_t)(value | 0x80);
    *at++ = (uint8_t)value;
    buffer->size = (size_t)(at - buffer->data);
}

static inline void buffer_signed(struct buffer *buffer, int64_t value)
{
    buffer_varint(buffer, ((uint64_t)value << 1) ^ (value < 0 ? UINT64_MAX : 0));
}

/* A varint length, then the bytes. */
void buffer_string(struct buffer *buffer, const char *text);

struct cursor {
    const uint8_t *at, *end;
    bool failed; /* a read went past the end or out of range, and gave 0 */
};

static inline struct cursor cursor_over(const void *data, size_t size)
{
    return (struct cursor){.at = data, .end = (const uint8_t *)data + size};
}

static inline size_t cursor_left(const struct cursor *cursor)
{
    return (size_t)(cursor->end - cursor->at);
}

static inline uint64_t cursor_varint(struct cursor *cursor)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && cursor->at < cursor->end; shift += 7) {
        uint8_t byte = *cursor->at++;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    cursor->failed = true;
    return 0;
}

static inline uint64_t cursor_at_most(struct cursor *cursor, uint64_t limit)
{
    uint64_t value = cursor_varint(cursor);
    if (value <= limit)
        return value;
    cursor->failed = true;
    return 0;
}

static inline int64_t zigzag_decode(uint64_t coded)
{
    return (int64_t)(coded >> 1) ^ -(int64_t)(coded & 1);
}

/* A signed value within ±limit. */
static inline int64_t cursor_signed(struct cursor *cursor, int64_t limit)
{
    return zigzag_decode(cursor_at_most(cursor, (uint64_t)limit * 2));
}

/* The next `size` bytes, as a cursor of their own. */
static inline struct cursor cursor_take(struct cursor *cursor, uint64_t size)
{
    if (size > cursor_left(cursor)) {
        cursor->failed = true;
        return (struct cursor){.at = cursor->end, .end = cursor->end, .failed = true};
    }
    struct cursor part = cursor_over(cursor->at, (size_t)size);
    cursor->at += size;
    return part;
}

/* Reads what buffer_string wrote, cut to fit `text`. */
void cursor_string(struct cursor *cursor, char *text, size_t capacity);

/* Little-endian integers of 1 to 8 bytes. */
static inline void store_le(uint8_t *at, uint64_t value, size_t size)
{
    for (size_t i = 0; i < size; i++)
        at[i] = (uint8_t)(value >> (8 * i));
}

static inline uint64_t load_le(const uint8_t *at, size_t size)
{
    uint64_t value = 0;
    for (size_t i = 0; i < size; i++)
        value |= (uint64_t)at[i] << (8 * i);
    return value;
}
