#include "sources/phase/sites.h"

#include <ctype.h>
#include <stdio.h>

#include "base/names.h"
#include "proc/demangle.h"

#define NAME_SIZE 512

/* The name that a programmer would write; false for a piece of a function, such as "f.cold". */
static bool plain_name(const char *symbol, char *name)
{
    if (strstr(symbol, ".cold") || strstr(symbol, ".part."))
        return false;
    demangle(symbol, name, NAME_SIZE);
    return true;
}

static bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

/* What any symbol of that name must hold. A search for it is far cheaper than demangling. */
static const char *last_identifier(const char *name)
{
    const char *at = name + strlen(name);
    while (at > name && (isalnum((unsigned char)at[-1]) || at[-1] == '_'))
        at--;
    return at > name && at[-1] == ' ' ? "" : at; /* "operator new" is mangled as "nw" */
}

static bool is_function(const struct place *place, const char *spec, bool in_any_scope)
{
    char name[NAME_SIZE];
    if (place->provider || !plain_name(place->name, name))
        return false;
    if (strcmp(place->name, spec) == 0 || strcmp(name, spec) == 0)
        return true;
    return in_any_scope && ends_with(name, spec) && name[strlen(name) - strlen(spec) - 1] == ':';
}

static void add_site(struct buffer *sites, const struct place *place, enum site_role role,
                     uint8_t slot)
{
    const struct site *each = (const struct site *)sites->data;
    for (size_t i = 0; i < sites->size / sizeof(*each); i++)
        if (each[i].offset == place->offset && each[i].slot == slot)
            return;
    struct site site = {.offset = place->offset,
                        .semaphore = place->semaphore,
                        .role = (uint8_t)role,
                        .slot = slot};
    buffer_add(sites, &site, sizeof(site));
}

/* A probe on a return replaces the return address, which these read, or go back to twice. */
static bool uses_return_address(const char *symbol)
{
    static const char *const names[] = {"setjmp",
                                        "sigsetjmp",
                                        "getcontext",
                                        "setcontext",
                                        "swapcontext",
                                        "dlopen",
                                        "dlmopen",
                                        "dlsym",
                                        "dlvsym",
                                        "backtrace",
                                        "mcount",
                                        "fentry__",
                                        "jump_fcontext",
                                        "ontop_fcontext",
                                        "cxa_throw",
                                        "cxa_rethrow",
                                        "Unwind_RaiseException",
                                        "Unwind_Resume",
                                        "Unwind_Resume_or_Rethrow",
                                        "Unwind_ForcedUnwind",
                                        "Unwind_Backtrace"};
    symbol += strspn(symbol, "_");
    size_t length = strcspn(symbol, "@");
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (strlen(names[i]) == length && strncmp(symbol, names[i], length) == 0)
            return true;
    return false;
}

static const char *why_untimeable(const struct catalog *catalog, const struct place *place)
{
    if (uses_return_address(place->name))
        return "it depends on its return address, which a probe replaces, so the program could "
               "crash; time its caller";
    if (catalog->is_go)
        return "it is in a Go program, which a probe on its return would crash; 'whylate trace' "
               "names its functions and waits with no probe";
    if (place->is_indirect)
        return "it only chooses among versions for different CPUs; name one of those, or its "
               "caller";
    return place->is_entry ? "the program starts there, and it never returns; try main" : NULL;
}

static int find_function(const struct catalog *catalog, const struct probe_spec *spec, uint8_t slot,
                         struct buffer *sites, struct error *err)
{
    size_t before = sites->size;
    const char *identifier = last_identifier(spec->name);
    for (int in_any_scope = 0; in_any_scope <= 1 && sites->size == before; in_any_scope++) {
        for (size_t i = 0; i < catalog_count(catalog); i++) {
            const struct place *place = catalog_at(catalog, i);
            if (!strstr(place->name, identifier) || !is_function(place, spec->name, in_any_scope))
                continue;
            const char *why = why_untimeable(catalog, place);
            if (why) {
                sites->size = before;
                return fail(err, -ENOTSUP, "cannot time '%.200s': %s", spec->name, why);
            }
            add_site(sites, place, SITE_FUNCTION, slot);
        }
    }
    return 0;
}

static bool is_marker(const struct place *place, const char *provider, const char *name)
{
    return same_name(place->provider, provider) && strcmp(place->name, name) == 0;
}

static bool has_marker(const struct catalog *catalog, const char *provider, const char *name)
{
    for (size_t i = 0; i < catalog_count(catalog); i++)
        if (is_marker(catalog_at(catalog, i), provider, name))
            return true;
    return false;
}

struct marker_pair {
    char names[2][2 * MARKER_NAME_SIZE];
};

static bool has_pair(const struct catalog *catalog, const char *provider,
                     const struct marker_pair *pair)
{
    return has_marker(catalog, provider, pair->names[0]) &&
           has_marker(catalog, provider, pair->names[1]);
}

/* The spec may name either marker of the pair, or what the two names have in common. */
static bool find_pair(const struct catalog *catalog, const struct probe_spec *spec,
                      struct marker_pair *pair)
{
    static const char *const endings[][2] = {
        {"start", "done"},   {"start", "end"},  {"start", "stop"},   {"start", "finish"},
        {"begin", "end"},    {"begin", "done"}, {"entry", "return"}, {"entry", "exit"},
        {"enter", "return"}, {"enter", "exit"}, {"enter", "leave"},
    };
    static const char *const joints[] = {"__", "_"};
    bool is_whole = has_marker(catalog, spec->provider, spec->name);
    for (size_t i = 0; i < ARRAY_SIZE(endings); i++) {
        for (size_t way = 0; way < 2; way++) {
            if (is_whole && !ends_with(spec->name, endings[i][way]))
                continue;
            size_t stem = strlen(spec->name) - (is_whole ? strlen(endings[i][way]) : 0);
            for (size_t end = 0; end < 2; end++)
                snprintf(pair->names[end], sizeof(pair->names[end]), "%.*s%s%s",
                         (int)min_size(stem, MARKER_NAME_SIZE), spec->name,
                         is_whole ? "" : joints[way], endings[i][end]);
            if (has_pair(catalog, spec->provider, pair))
                return true;
        }
    }
    return false;
}

bool sites_add(const struct catalog *catalog, const char *provider, const char *name,
               enum site_role role, uint8_t slot, struct buffer *sites)
{
    size_t before = sites->size;
    const char *identifier = last_identifier(name);
    for (size_t i = 0; i < catalog_count(catalog); i++) {
        const struct place *place = catalog_at(catalog, i);
        if (provider ? is_marker(place, provider, name)
                     : strstr(place->name, identifier) && is_function(place, name, false))
            add_site(sites, place, role, slot);
    }
    return sites->size > before;
}

static void find_markers(const struct catalog *catalog, const struct probe_spec *spec, uint8_t slot,
                         struct buffer *sites)
{
    struct marker_pair pair;
    snprintf(pair.names[0], sizeof(pair.names[0]), "%.*s", MARKER_NAME_SIZE, spec->name);
    snprintf(pair.names[1], sizeof(pair.names[1]), "%s", spec->end_name);
    bool is_repeated = strcmp(spec->name, spec->end_name) == 0;
    bool has_partner = spec->end_name[0] ? !is_repeated && has_pair(catalog, spec->provider, &pair)
                                         : find_pair(catalog, spec, &pair);
    if (has_partner) {
        /* Ends first, so that no span is left open by a probe that is not there yet. */
        sites_add(catalog, spec->provider, pair.names[1], SITE_END, slot, sites);
        sites_add(catalog, spec->provider, pair.names[0], SITE_BEGIN, slot, sites);
    } else if (is_repeated || !spec->end_name[0]) {
        sites_add(catalog, spec->provider, spec->name, SITE_LONE, slot, sites);
    }
}

int sites_find(const struct catalog *catalog, const struct probe_spec *spec, uint8_t slot,
               struct buffer *sites, struct error *err)
{
    if (!spec->provider[0])
        return find_function(catalog, spec, slot, sites, err);
    find_markers(catalog, spec, slot, sites);
    return 0;
}

static void keep_if_near(struct near_matches *near, const char *name, size_t distance)
{
    struct near_match match = {.distance = distance};
    if ((size_t)snprintf(match.name, sizeof(match.name), "%s", name) >= sizeof(match.name))
        return;
    size_t at = near->count;
    for (size_t i = near->count; i-- > 0;) {
        if (strcmp(near->each[i].name, name) == 0)
            return;
        at = distance < near->each[i].distance ? i : at;
    }
    if (at == NEAR_MATCHES_MAX)
        return;
    near->count = min_size(near->count + 1, NEAR_MATCHES_MAX);
    memmove(&near->each[at + 1], &near->each[at], (near->count - 1 - at) * sizeof(match));
    near->each[at] = match;
}

/* In quarters of an edit: a name that holds all of what was typed counts each extra letter as one.
 */
static size_t distance_between(const char *typed, const char *name)
{
    size_t length = strlen(typed);
    if (length >= 3 && strcasestr(name, typed))
        return min_size(strlen(name) - length, 8);
    return 4 * edit_distance(typed, length, name);
}

void near_matches_add(struct near_matches *near, const struct catalog *catalog,
                      const struct probe_spec *spec)
{
    bool wants_marker = spec->provider[0];
    for (size_t i = 0; i < catalog_count(catalog); i++) {
        const struct place *place = catalog_at(catalog, i);
        char name[NAME_SIZE];
        if (wants_marker && place->provider) {
            /* Markers are few, so the nearest are worth listing however far they are. */
            snprintf(name, sizeof(name), "%s:%s", place->provider, place->name);
            keep_if_near(near, name,
                         distance_between(spec->provider, place->provider) +
                             distance_between(spec->name, place->name));
        } else if (!wants_marker && !place->provider && plain_name(place->name, name)) {
            const char *last_part = strrchr(name, ':');
            size_t distance = distance_between(
                spec->name, last_part && !strchr(spec->name, ':') ? last_part + 1 : name);
            if (distance <= 4 * max_size(2, strlen(spec->name) / 3))
                keep_if_near(near, name, distance);
        }
    }
}
