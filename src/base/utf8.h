/* Reads UTF-8 that may be invalid. */
#pragma once

#include "base/util.h"

#define UTF8_INVALID UINT32_MAX

/* Returns the next code point and steps past it; UTF8_INVALID steps past one byte. */
static inline uint32_t utf8_next(const uint8_t **at)
{
    static const uint32_t lowest[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t *start = (*at)++;
    if (*start < 0x80)
        return *start;
    size_t length = *start >= 0xf0 ? 4 : *start >= 0xe0 ? 3 : 2;
    if (*start < 0xc0 || *start > 0xf4)
        return UTF8_INVALID;
    uint32_t point = *start & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((start[i] & 0xc0) != 0x80)
            return UTF8_INVALID;
        point = point << 6 | (start[i] & 0x3fU);
    }
    if (point < lowest[length] || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff))
        return UTF8_INVALID;
    *at = start + length;
    return point;
}

/* Terminal controls, and the marks that reorder the text around them. */
static inline bool utf8_is_control(uint32_t point)
{
    return point < 0x20 || (point >= 0x7f && point <= 0x9f) ||
           (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
}
