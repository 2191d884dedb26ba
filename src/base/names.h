/* Keeps one copy of each distinct string, in bounded memory, until the table is freed. */
#ifndef WHYLATE_BASE_NAMES_H
#define WHYLATE_BASE_NAMES_H

#include <string.h>

#include "base/util.h"

struct names;

struct names *names_new(void);
void names_free(struct names *names);
/* Never NULL: a full table answers with a fixed text that says so. */
const char *names_keep(struct names *names, const char *text);

/* How many edits apart two words are, to suggest what was meant. */
size_t edit_distance(const char *typed, size_t typed_length, const char *known);

/* Either may be NULL. */
static inline bool same_name(const char *a, const char *b)
{
    return a == b || (a && b && strcmp(a, b) == 0);
}

#endif
