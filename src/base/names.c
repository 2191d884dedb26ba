#include "base/names.h"

#include <stdlib.h>

#define COMPARED_MAX 128
#define BUCKETS 4096
#define NAMES_MAX 65536
#define BYTES_MAX (16 * MIB)

struct name {
    struct name *next;
    char text[];
};

struct names {
    struct name *buckets[BUCKETS];
    size_t count, bytes;
};

struct names *names_new(void)
{
    return calloc(1, sizeof(struct names));
}

void names_free(struct names *names)
{
    if (!names)
        return;
    for (size_t i = 0; i < BUCKETS; i++) {
        while (names->buckets[i]) {
            struct name *name = names->buckets[i];
            names->buckets[i] = name->next;
            free(name);
        }
    }
    free(names);
}

const char *names_keep(struct names *names, const char *text)
{
    size_t size = strlen(text) + 1;
    struct name **bucket = &names->buckets[hash_bytes(text, size) % BUCKETS];
    for (struct name *name = *bucket; name; name = name->next)
        if (strcmp(name->text, text) == 0)
            return name->text;

    bool room = names->count < NAMES_MAX && names->bytes + size <= BYTES_MAX;
    struct name *name = room ? malloc(sizeof(*name) + size) : NULL;
    if (!name)
        return "(too many names)";
    memcpy(name->text, text, size);
    name->next = *bucket;
    *bucket = name;
    names->count++;
    names->bytes += size;
    return name->text;
}

size_t edit_distance(const char *typed, size_t typed_length, const char *known)
{
    size_t row[COMPARED_MAX + 1], length = min_size(strlen(known), COMPARED_MAX);
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (size_t i = 0; i < typed_length; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 0; j < length; j++) {
            size_t replaced = diagonal + (typed[i] != known[j]);
            diagonal = row[j + 1];
            row[j + 1] = min_size(replaced, min_size(row[j], row[j + 1]) + 1);
        }
    }
    return row[length];
}
