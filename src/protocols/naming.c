#include "protocols/naming.h"

#include <stdlib.h>

#include "base/hash_table.h"
#include "base/utf8.h"
#include "protocols/routes.h"

/* Services share these allowances by hash, so that any number of them has bounded names. */
#define ALLOWANCES 64
/* A service's first names are kept at once. Later ones must come this often, */
#define FIRST_NAMES 256
#define LATE_SIGHTINGS 8
/* and twice as often after each so many. So there is always room for one that is busier. */
#define LATE_NAMES_PER_DOUBLING 16
#define STATUSES_MAX 1024
#define STATUS_SIZE 48

struct kept {
    struct hash_link link;
    const char *text;
    size_t length;
};

struct naming {
    struct names *names;
    struct hash_table operations, statuses; /* of struct kept */
    uint32_t names_taken[ALLOWANCES];
    struct sightings segments, candidates;
};

struct naming *naming_new(struct names *names)
{
    struct naming *naming = calloc(1, sizeof(*naming));
    if (naming)
        naming->names = names;
    return naming;
}

void naming_free(struct naming *naming)
{
    if (!naming)
        return;
    hash_table_free(&naming->operations, free);
    hash_table_free(&naming->statuses, free);
    free(naming);
}

static uint64_t key_of(struct frame_text text)
{
    return sighting_key(0, text.start, text.length);
}

static const char *find(const struct hash_table *table, struct frame_text text)
{
    const struct kept *kept = hash_table_first(table, (uint32_t)key_of(text));
    while (kept &&
           (kept->length != text.length || memcmp(kept->text, text.start, text.length) != 0))
        kept = hash_table_next(&kept->link);
    return kept ? kept->text : NULL;
}

/* `text` has a final zero. */
static const char *keep(struct naming *naming, struct hash_table *table, struct frame_text text)
{
    struct kept *kept = malloc(sizeof(*kept));
    if (!kept)
        return OTHER_OPERATIONS;
    kept->text = names_keep(naming->names, text.start);
    kept->length = strlen(kept->text);
    hash_table_add(table, &kept->link, (uint32_t)key_of(text));
    return kept->text;
}

/* Copies as many whole characters as fit, with ? for each that is invalid or not printable. */
static struct frame_text make_printable(struct frame_text text, char *out, size_t size)
{
    uint8_t raw[OPERATION_SIZE + 4] = {0};
    size_t raw_length = min_size(text.length, sizeof(raw) - 1), length = 0;
    memcpy(raw, text.start, raw_length);
    for (const uint8_t *at = raw; at < raw + raw_length;) {
        const uint8_t *start = at;
        uint32_t point = utf8_next(&at);
        bool is_printable = point != UTF8_INVALID && !utf8_is_control(point);
        size_t width = is_printable ? (size_t)(at - start) : 1;
        if (start - raw + width >= size)
            break;
        memcpy(out + length, is_printable ? (const char *)start : "?", width);
        length += width;
    }
    out[length] = '\0';
    return (struct frame_text){out, length};
}

static bool deserves_name(struct naming *naming, const char *service, struct frame_text name)
{
    uint32_t *taken = &naming->names_taken[hash_bytes(service, strlen(service)) % ALLOWANCES];
    if (*taken >= FIRST_NAMES) {
        uint64_t needed = (uint64_t)LATE_SIGHTINGS
                          << (*taken - FIRST_NAMES) / LATE_NAMES_PER_DOUBLING;
        if (sightings_add(&naming->candidates, key_of(name), NULL)->count < needed)
            return false;
    }
    ++*taken;
    return true;
}

const char *naming_operation(struct naming *naming, const char *service, const struct frame *frame)
{
    char joined[OPERATION_SIZE], printable[OPERATION_SIZE];
    struct frame_text name = frame->name;
    service = service ? service : "";
    if (frame->path.length) {
        size_t length = min_size(name.length, sizeof(joined) / 2);
        if (length) {
            memcpy(joined, name.start, length);
            joined[length++] = ' ';
        }
        length += route_write(&naming->segments, service, frame, joined + length,
                              sizeof(joined) - 1 - length);
        name = (struct frame_text){joined, length};
    }
    if (!name.length)
        return NULL;

    const char *known = find(&naming->operations, name);
    if (known)
        return known;
    name = make_printable(name, printable, sizeof(printable));
    known = find(&naming->operations, name);
    if (known)
        return known;
    return deserves_name(naming, service, name) ? keep(naming, &naming->operations, name)
                                                : OTHER_OPERATIONS;
}

const char *naming_status(struct naming *naming, struct frame_text status)
{
    char printable[STATUS_SIZE];
    if (!status.length)
        return NULL;
    const char *known = find(&naming->statuses, status);
    if (known)
        return known;
    status = make_printable(status, printable, sizeof(printable));
    known = find(&naming->statuses, status);
    if (known)
        return known;
    return naming->statuses.count < STATUSES_MAX ? keep(naming, &naming->statuses, status)
                                                 : OTHER_OPERATIONS;
}
