#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}

bool buffer_grow(struct buffer *buffer, size_t extra)
{
    size_t capacity = max_size(max_size(buffer->capacity * 2, 256), buffer->size + extra);
    uint8_t *data = realloc(buffer->data, capacity);
    if (!data) {
        buffer->failed = true;
        return false;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return true;
}

void buffer_drop_front(struct buffer *buffer, size_t count)
{
    buffer->size -= count;
    if (buffer->size > 0 && count > 0)
        memmove(buffer->data, buffer->data + count, buffer->size);
}

void buffer_add(struct buffer *buffer, const void *data, size_t size)
{
    if (size == 0 || !buffer_reserve(buffer, size))
        return;
    memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
}

void buffer_puts(struct buffer *buffer, const char *text)
{
    buffer_add(buffer, text, strlen(text));
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    for (size_t needed = 128; buffer_reserve(buffer, needed);) {
        size_t room = buffer->capacity - buffer->size;
        va_list args;
        va_start(args, format);
        int length = vsnprintf((char *)buffer->data + buffer->size, room, format, args);
        va_end(args);
        if (length < 0)
            return;
        if ((size_t)length < room) {
            buffer->size += (size_t)length;
            return;
        }
        needed = (size_t)length + 1;
    }
}

void buffer_decimal(struct buffer *buffer, int64_t value)
{
    char digits[20];
    size_t at = sizeof(digits);
    uint64_t rest = value < 0 ? 0 - (uint64_t)value : (uint64_t)value;
    do {
        digits[--at] = (char)('0' + rest % 10);
        rest /= 10;
    } while (rest);
    if (value < 0)
        digits[--at] = '-';
    buffer_add(buffer, digits + at, sizeof(digits) - at);
}

void buffer_string(struct buffer *buffer, const char *text)
{
    buffer_varint(buffer, strlen(text));
    buffer_puts(buffer, text);
}

void cursor_string(struct cursor *cursor, char *text, size_t capacity)
{
    struct cursor part = cursor_take(cursor, cursor_varint(cursor));
    size_t length = min_size(cursor_left(&part), capacity - 1);
    memcpy(text, part.at, length);
    text[length] = '\0';
}
