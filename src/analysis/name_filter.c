#include "analysis/name_filter.h"

#include <ctype.h>
#include <stdio.h>

#include "base/names.h"

static size_t length_without(const char *text, size_t length, const char *end)
{
    size_t size = strlen(end);
    return length > size && strcmp(text + length - size, end) == 0 ? length - size : length;
}

static bool begins_with(const char *name, const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (tolower((uint8_t)name[i]) != tolower((uint8_t)text[i]))
            return false;
    return true;
}

static bool matches(const char *name, const char *text)
{
    size_t length = strlen(text);
    size_t start = min_size(length_without(text, length, "..."), length_without(text, length, "…"));
    return begins_with(name, text, start) && (start < length || !name[start]);
}

/* A name that holds what was typed is nearer than one that is a few edits away. */
static size_t distance_of(const char *name, const char *text)
{
    size_t length = strlen(text);
    for (const char *at = name; *at; at++)
        if (begins_with(at, text, length))
            return strlen(name) - length;
    return OPERATION_SIZE + edit_distance(text, min_size(length, OPERATION_SIZE), name);
}

static void consider(struct name_search *search, const char *name, const char *text)
{
    size_t distance = distance_of(name, text);
    if (search->nearest[0] && distance >= search->distance)
        return;
    search->distance = distance;
    snprintf(search->nearest, sizeof(search->nearest), "%s", name);
}

bool name_filter_passes(struct name_filter *filter, const struct name_choices *choices,
                        const char *name, uint64_t key)
{
    struct known_name *known = &filter->known[key % ARRAY_SIZE(filter->known)];
    if (key && known->key == key)
        return known->passes;
    bool wants_some = false, is_wanted = false, is_ignored = false;
    for (size_t i = 0; i < choices->count; i++) {
        const struct name_choice *choice = &choices->each[i];
        struct name_search *search = &filter->searches[i];
        bool is_match = name && matches(name, choice->text);
        wants_some |= !choice->ignores;
        is_wanted |= is_match && !choice->ignores;
        is_ignored |= is_match && choice->ignores;
        search->has_matched |= is_match;
        if (name && !search->has_matched)
            consider(search, name, choice->text);
    }
    filter->has_seen_any |= name != NULL;
    *known = (struct known_name){key, (is_wanted || !wants_some) && !is_ignored};
    return known->passes;
}

bool name_filter_warn(const struct name_filter *filter, const struct name_choices *choices,
                      const struct sink *sink)
{
    bool lacks_wanted = false;
    for (size_t i = 0; i < choices->count; i++) {
        const struct name_choice *choice = &choices->each[i];
        const char *option = choice->ignores ? "ignore" : "operation";
        if (filter->searches[i].has_matched)
            continue;
        lacks_wanted |= !choice->ignores;
        if (filter->has_seen_any)
            sink_note(sink, NOTE_WARNING,
                      "--%s '%.200s' matches no operation; the nearest is '%s', and a name that "
                      "ends in ... matches any that begins so",
                      option, choice->text, filter->searches[i].nearest);
        else
            sink_note(sink, NOTE_WARNING,
                      "--%s '%.200s' matches nothing, since no message has an operation: that "
                      "takes a known protocol, with payloads that were read and not encrypted",
                      option, choice->text);
    }
    return lacks_wanted;
}
