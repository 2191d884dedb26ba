/*
 * A place is where a segment stands: a service and the segments before it. Ids are always hidden,
 * and common words are shown at once. Any other word is hidden until its place has shown that it
 * takes only a few, and for good once the place is known to take values.
 */
#include "protocols/routes.h"

#include "protocols/segments.h"

#define DEPTH_MAX 10
/* Of uncommon words in one place. More are values. */
#define VARIETY_MAX 12
/* A word is shown after this many requests, */
#define SIGHTINGS_MIN 5
/* if for each word of its place, this many have passed since the last new one came. */
#define QUIET_PER_WORD 4
/* At the top of a service, where any number of routes may start, this many are enough alone. */
#define BUSY_SIGHTINGS 32

/* A sighting is both a segment and the place after it. Its flags hold its enum segment_kind too. */
enum {
    KIND_MASK = 7,
    IS_SHOWN = 1 << 3,
    TAKES_IDS = 1 << 4,
};

static enum segment_kind kind_of(const struct sighting *sighting)
{
    return (enum segment_kind)(sighting->flags & KIND_MASK);
}

static bool takes_values(const struct sighting *place)
{
    return kind_of(place) != SEGMENT_PREFIX &&
           (kind_of(place) == SEGMENT_HOLDER || kind_of(place) == SEGMENT_LETTER ||
            (place->flags & TAKES_IDS) || place->variety > VARIETY_MAX);
}

static bool may_show(const struct sighting *place, const struct sighting *word)
{
    bool is_top = kind_of(place) == SEGMENT_PREFIX;
    if (kind_of(word) == SEGMENT_LETTER)
        return false;
    if (kind_of(word) == SEGMENT_ACTION)
        return !takes_values(place);
    if (kind_of(word) != SEGMENT_WORD)
        return is_top || place->variety <= VARIETY_MAX || word->count >= BUSY_SIGHTINGS;
    if (takes_values(place))
        return false;
    return (word->count >= SIGHTINGS_MIN && place->quiet >= QUIET_PER_WORD * place->variety) ||
           (is_top && word->count >= BUSY_SIGHTINGS);
}

/* NULL for an id or a file, of which nothing is kept. */
static struct sighting *see_word(struct sightings *seen, struct sighting *place,
                                 struct frame_text segment)
{
    uint64_t key = sighting_key(place->key, segment.start, segment.length);
    struct sighting *word = sightings_find(seen, key);
    if (place->quiet < UINT16_MAX)
        place->quiet++;
    if (word)
        return word;
    enum segment_kind kind = segment_kind(segment);
    if (kind == SEGMENT_ID || kind == SEGMENT_LETTER)
        place->flags |= TAKES_IDS;
    if (kind == SEGMENT_ID || kind == SEGMENT_FILE)
        return NULL;
    if (kind == SEGMENT_WORD) {
        if (place->variety < UINT8_MAX)
            place->variety++;
        place->quiet = 1;
    }
    word = sightings_add(seen, key, place);
    word->flags = (uint8_t)kind;
    return word;
}

/* Moves `place` past the segment. Returns whether to show it. */
static bool follow(struct sightings *seen, struct sighting **place, struct frame_text segment)
{
    struct sighting *word = see_word(seen, *place, segment);
    if (word && !(word->flags & IS_SHOWN) && may_show(*place, word))
        word->flags |= IS_SHOWN;
    bool is_shown = word && (word->flags & IS_SHOWN);
    /* What follows a word that may yet be shown is counted under it, so both are ready at once. */
    if (is_shown || (word && (!takes_values(*place) || kind_of(word) == SEGMENT_LETTER))) {
        *place = word;
    } else {
        *place = sightings_add(seen, sighting_key((*place)->key, "*", 1), *place);
        (*place)->flags = (uint8_t)(((*place)->flags & TAKES_IDS) | SEGMENT_COMMON);
    }
    return is_shown;
}

/* A gRPC method's path is code, not data. */
static bool is_method(struct frame_text path)
{
    const char *service = path.start + 1, *end = path.start + path.length;
    const char *slash = memchr(service, '/', path.length - 1);
    return slash &&
           segment_is_identifier((struct frame_text){service, (size_t)(slash - service)}) &&
           segment_is_identifier((struct frame_text){slash + 1, (size_t)(end - slash - 1)});
}

/* Takes the next segment from `at`, which is at its slash, without its matrix parameters. */
static struct frame_text take_segment(const char **at, const char *end)
{
    const char *start = ++*at;
    while (*at < end && **at != '/' && **at != ';')
        ++*at;
    struct frame_text segment = {start, (size_t)(*at - start)};
    while (*at < end && **at != '/')
        ++*at;
    return segment;
}

size_t route_write(struct sightings *seen, const char *service, const struct frame *frame,
                   char *route, size_t room)
{
    struct frame_text path = frame->path;
    if (room < strlen("/*") || !path.length)
        return 0;
    if (frame->protocol == PROTOCOL_GRPC && !frame->is_path_cut && path.length <= room &&
        *path.start == '/' && is_method(path)) {
        memcpy(route, path.start, path.length);
        return path.length;
    }

    const char *at = path.start, *end = at;
    while (end < at + path.length && *end != '?' && *end != '#')
        end++;
    bool is_cut = frame->is_path_cut && end == at + path.length;
    struct sighting *place = sightings_add(seen, sighting_key(0, service, strlen(service)), NULL);
    place->flags = SEGMENT_PREFIX;

    /* Hidden segments at the end share one *, since a file's path has any number of them. */
    size_t length = 0, hidden = *at != '/';
    for (size_t depth = 0; at < end && *at == '/'; depth++) {
        struct frame_text segment = take_segment(&at, end);
        if (depth == DEPTH_MAX || (is_cut && at == end) ||
            length + 2 * hidden + 1 + segment.length + strlen("/*") > room) {
            hidden++;
            break;
        }
        if (!segment.length)
            continue;
        if (!follow(seen, &place, segment)) {
            hidden++;
            continue;
        }
        for (; hidden; hidden--) {
            route[length++] = '/';
            route[length++] = '*';
        }
        route[length++] = '/';
        memcpy(route + length, segment.start, segment.length);
        length += segment.length;
    }
    if (hidden || !length)
        route[length++] = '/';
    if (hidden)
        route[length++] = '*';
    return length;
}
