#include "base/names.h"

#include <stdlib.h>

#include "base/os.h"

#define COMPARED_MAX 128
#define BUCKETS 4096
#define NAMES_MAX 65536
#define BYTES_MAX (16 * MIB)
#define GENERATION_BYTES (2 * MIB)
#define TOO_MANY "(too many names)"

struct name {
    struct name *next;
    char text[];
};

/*
 * Passing names fill one generation after another, and the latest two are in memory. Names are held
 * by pointer all over, so an older one's addresses are never used again: a holder that outlasts it
 * reads zeros, and so can neither crash nor blame someone else.
 */
struct generation {
    struct generation *older;
    uint8_t *pages;
    size_t used;
};

struct names {
    struct name *kept[BUCKETS];
    size_t count, bytes;
    struct name *passing[BUCKETS]; /* of the latest generation */
    struct generation *latest;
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
        while (names->kept[i]) {
            struct name *name = names->kept[i];
            names->kept[i] = name->next;
            free(name);
        }
    }
    while (names->latest) {
        struct generation *generation = names->latest;
        names->latest = generation->older;
        os_pages_free(generation->pages, GENERATION_BYTES);
        free(generation);
    }
    free(names);
}

static const char *find(const struct name *name, const char *text)
{
    while (name && strcmp(name->text, text) != 0)
        name = name->next;
    return name ? name->text : NULL;
}

static const char *insert(struct name **bucket, struct name *name, const char *text, size_t size)
{
    memcpy(name->text, text, size);
    name->next = *bucket;
    *bucket = name;
    return name->text;
}

const char *names_keep(struct names *names, const char *text)
{
    size_t size = strlen(text) + 1;
    struct name **bucket = &names->kept[hash_bytes(text, size) % BUCKETS];
    const char *known = find(*bucket, text);
    if (known)
        return known;
    bool room = names->count < NAMES_MAX && names->bytes + size <= BYTES_MAX;
    struct name *name = room ? malloc(sizeof(*name) + size) : NULL;
    if (!name)
        return TOO_MANY;
    names->count++;
    names->bytes += size;
    return insert(bucket, name, text, size);
}

static bool begin_generation(struct names *names)
{
    struct generation *generation = malloc(sizeof(*generation));
    uint8_t *pages = generation ? os_pages_new(GENERATION_BYTES) : NULL;
    if (!pages) {
        free(generation);
        return false;
    }
    *generation = (struct generation){names->latest, pages, 0};
    names->latest = generation;
    memset(names->passing, 0, sizeof(names->passing));
    return true;
}

static const char *add_passing(struct names *names, size_t bucket, const char *text, size_t size)
{
    size_t taken = (2 + (size - 1) / sizeof(struct name)) * sizeof(struct name);
    bool begins = !names->latest || names->latest->used + taken > GENERATION_BYTES;
    if (taken > GENERATION_BYTES || (begins && !begin_generation(names)))
        return TOO_MANY;
    struct generation *latest = names->latest;
    struct name *name = (struct name *)(void *)(latest->pages + latest->used);
    latest->used += taken;
    text = insert(&names->passing[bucket], name, text, size);
    /* Only now, since the text may have come from there. */
    if (begins && latest->older && latest->older->older)
        os_pages_retire(latest->older->older->pages, GENERATION_BYTES);
    return text;
}

const char *names_keep_passing(struct names *names, const char *text)
{
    if (names->count < NAMES_MAX / 2 && names->bytes < BYTES_MAX / 2)
        return names_keep(names, text);
    size_t size = strlen(text) + 1, bucket = hash_bytes(text, size) % BUCKETS;
    const char *known = find(names->kept[bucket], text);
    known = known ? known : find(names->passing[bucket], text);
    return known ? known : add_passing(names, bucket, text, size);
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
