/* The words of SQL, and what a name shows of the statement that each begins. */
#pragma once

#include <string.h>

#include "base/util.h"

/* How much of a statement its name shows. */
enum showing {
    SHOWS_NOTHING, /* it is no statement that we know, or has not begun */
    SHOWS_ALL,
    SHOWS_SUBJECT, /* up to a value or an account, which may be bare words */
    SHOWS_VERB,
};

struct word {
    const uint8_t *start;
    size_t length;
};

static inline bool is_digit(uint8_t c)
{
    return c >= '0' && c <= '9';
}

static inline bool is_letter(uint8_t c)
{
    return (uint8_t)((c | 0x20) - 'a') < 26 || c == '_' || c >= 0x80;
}

static inline bool is_in_word(uint8_t c)
{
    return is_letter(c) || is_digit(c) || c == '$';
}

static inline bool is_space(uint8_t c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static inline bool word_is(struct word word, const char *capitals)
{
    if (word.length != strlen(capitals))
        return false;
    for (size_t i = 0; i < word.length; i++)
        if ((word.start[i] & ~0x20) != capitals[i])
            return false;
    return true;
}

static inline bool word_is_among(struct word word, const char *const *words)
{
    for (; *words; words++)
        if ((word.start[0] & ~0x20) == **words && word_is(word, *words))
            return true;
    return false;
}

enum showing sql_showing_of(struct word verb);
