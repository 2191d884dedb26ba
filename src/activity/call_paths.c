#include "activity/call_paths.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash_table.h"

#define FRAMES_IN_LINE 5
/* Between two of the program's own frames, as a decorator puts them. */
#define LIBRARY_FRAMES_SHOWN 2
/* Of a sleep: the innermost, a gap, and the two that are nearest to the program. */
#define SLEEP_FRAMES_KEPT 4
/* Go's library counts as its libc, and is far deeper. */
#define LIBC_FRAMES_MAX 6

struct path_frame {
    uint32_t hash;
    uint16_t name_at;
    bool in_libc, in_library, is_nameless;
};

/* Innermost first. A deep stack lacks its outer frames. */
struct call_path {
    size_t count;
    const char *names;
    struct path_frame frames[];
};

struct call_path *call_path_new(const struct found_stack *found)
{
    size_t size = strlen(found->text) + 1, count = 0;
    for (const char *at = found->text; (at = strchr(at, '\n')) != NULL; at++)
        count++;
    struct call_path *path =
        count ? malloc(sizeof(*path) + count * sizeof(path->frames[0]) + size) : NULL;
    if (!path)
        return NULL;
    char *name = memcpy(&path->frames[count], found->text, size);
    path->count = count;
    path->names = name;
    for (size_t i = 0; i < count; i++) {
        bool in_libc = *name == LIBC_MARK, in_library = *name == LIBRARY_MARK;
        name += in_libc || in_library;
        size_t length = strcspn(name, "\n");
        name[length] = '\0';
        path->frames[i] =
            (struct path_frame){hash_bytes(name, length), (uint16_t)(name - path->names), in_libc,
                                in_library, strstr(name, "+0x") != NULL};
        name += length + 1;
    }
    return path;
}

struct shared_path whole_path(const struct call_path *path)
{
    return (struct shared_path){path, 0, path->count};
}

/* The outermost, so that recursion does not split a function's samples by depth. -1 for none. */
static int find_frame(const struct call_path *path, uint32_t hash)
{
    int at = (int)path->count - 1;
    while (at >= 0 && path->frames[at].hash != hash)
        at--;
    return at;
}

/* The stacks that may still be on one path, each with its place on it; -1 for the others. */
struct climb {
    const struct ballot *ballots;
    size_t count;
    int at[BALLOTS_MAX];
};

static const struct path_frame *frame_above(const struct climb *climb, size_t i, size_t steps)
{
    const struct call_path *path = climb->ballots[i].path;
    size_t at = (size_t)climb->at[i] + steps;
    return climb->at[i] >= 0 && at < path->count ? &path->frames[at] : NULL;
}

static unsigned votes_left(const struct climb *climb)
{
    unsigned votes = 0;
    for (size_t i = 0; i < climb->count; i++)
        votes += climb->at[i] >= 0 ? climb->ballots[i].votes : 0;
    return votes;
}

/* The stack with the commonest caller so many steps up; `count` if all have ended. */
static size_t commonest_caller(const struct climb *climb, size_t steps)
{
    size_t best = climb->count;
    unsigned most = 0, all = votes_left(climb);
    for (size_t i = 0; i < climb->count && 2 * most < all; i++) {
        const struct path_frame *frame = frame_above(climb, i, steps);
        unsigned votes = 0;
        for (size_t j = i; frame && j < climb->count; j++) {
            const struct path_frame *other = frame_above(climb, j, steps);
            votes += other && other->hash == frame->hash ? climb->ballots[j].votes : 0;
        }
        best = votes > most ? i : best;
        most = votes > most ? votes : most;
    }
    return best;
}

/* Follows a function's callers outwards. A stack that was cut short contradicts none of them. */
static struct shared_path path_to(const struct ballot *ballots, size_t count, uint32_t hash,
                                  unsigned needed)
{
    struct climb climb = {ballots, count, {0}};
    struct shared_path shared = {0};
    for (size_t i = 0; i < count; i++)
        climb.at[i] = find_frame(ballots[i].path, hash);
    for (size_t steps = 0; votes_left(&climb) >= needed; steps++) {
        size_t best = commonest_caller(&climb, steps);
        if (best == count)
            return shared;
        size_t first = (size_t)climb.at[best];
        shared = (struct shared_path){ballots[best].path, first, first + steps + 1};
        uint32_t caller = frame_above(&climb, best, steps)->hash;
        for (size_t i = 0; i < count; i++) {
            const struct path_frame *frame = frame_above(&climb, i, steps);
            climb.at[i] = frame && frame->hash != caller ? -1 : climb.at[i];
        }
    }
    return (struct shared_path){0};
}

static bool is_deeper(struct shared_path a, struct shared_path b)
{
    if (!a.path || !b.path)
        return a.path != NULL;
    return find_frame(a.path, b.path->frames[b.first].hash) > (int)a.first;
}

struct shared_path deepest_shared(const struct ballot *ballots, size_t count, unsigned needed)
{
    struct shared_path deepest = {0};
    unsigned left = 0;
    for (size_t i = 0; i < count; i++)
        left += ballots[i].votes;
    /* The path is found from the first stack that has it, so enough votes must still be to come. */
    for (size_t i = 0; i < count && left >= needed; left -= ballots[i++].votes) {
        const struct call_path *path = ballots[i].path;
        int end = deepest.path ? find_frame(path, deepest.path->frames[deepest.first].hash)
                               : (int)path->count;
        for (int at = 0; at < end; at++) {
            struct shared_path shared = path_to(ballots, count, path->frames[at].hash, needed);
            if (is_deeper(shared, deepest)) {
                deepest = shared;
                break;
            }
        }
    }
    return deepest;
}

unsigned votes_through(const struct ballot *ballots, size_t count, struct shared_path shared)
{
    unsigned votes = 0;
    uint32_t hash = shared.path->frames[shared.first].hash;
    for (size_t i = 0; i < count; i++)
        votes += find_frame(ballots[i].path, hash) >= 0 ? ballots[i].votes : 0;
    return votes;
}

static const char *name_of(const struct call_path *path, size_t index)
{
    return path->names + path->frames[index].name_at;
}

void write_frames(struct shared_path shared, struct found_stack *out)
{
    char *end = out->text;
    *end = '\0';
    for (size_t i = shared.first; i < shared.end; i++)
        end = stpcpy(stpcpy(end, i > shared.first ? "\n" : ""), name_of(shared.path, i));
}

struct line {
    struct found_name *out;
    size_t length, count;
    const char *last;
};

static void add_to_line(struct line *line, const char *joint, const char *name)
{
    if (line->count >= FRAMES_IN_LINE || (line->last && strcmp(line->last, name) == 0))
        return;
    joint = line->count++ ? joint : "";
    line->last = name;
    char *text = line->out->text;
    if (line->length + strlen(joint) + strlen(name) < sizeof(line->out->text))
        line->length = (size_t)(stpcpy(stpcpy(text + line->length, joint), name) - text);
    else
        line->count = FRAMES_IN_LINE;
}

static size_t next_own(struct shared_path shared, size_t from)
{
    const struct path_frame *frames = shared.path->frames;
    while (from < shared.end && (frames[from].in_libc || frames[from].in_library))
        from++;
    return from;
}

void write_sleep_frames(struct shared_path shared, struct found_stack *out)
{
    size_t own = next_own(shared, shared.first);
    if (own == shared.end || own - shared.first <= SLEEP_FRAMES_KEPT) {
        write_frames(shared, out);
        return;
    }
    char *end = stpcpy(stpcpy(out->text, name_of(shared.path, shared.first)), "\n...");
    for (size_t i = own - 2; i < shared.end; i++)
        end = stpcpy(stpcpy(end, "\n"), name_of(shared.path, i));
}

/* The two ends of the way through libraries, or one if two would crowd out the frame at `own`. */
static void add_libraries(struct line *line, struct shared_path shared, size_t own)
{
    const struct call_path *path = shared.path;
    size_t first = shared.first, last = own - 1;
    while (first < own && path->frames[first].is_nameless)
        first++;
    if (first >= own)
        return;
    while (path->frames[last].is_nameless)
        last--;
    size_t length = line->length + strlen(name_of(path, first)) + strlen(name_of(path, last)) +
                    strlen(name_of(path, own)) + strlen(" <  < ... <  < ");
    if (length < sizeof(line->out->text))
        add_to_line(line, " < ", name_of(path, first));
    bool has_gap = last > first + (length < sizeof(line->out->text));
    add_to_line(line, has_gap ? " < ... < " : " < ", name_of(path, last));
}

/* Up to the framework that called them. */
static size_t end_of_own(struct shared_path shared, size_t at)
{
    for (size_t next; (next = next_own(shared, at + 1)) < shared.end; at = next)
        if (next - at - 1 > LIBRARY_FRAMES_SHOWN)
            break;
    return at + 1;
}

static bool has_library(struct shared_path shared)
{
    for (size_t i = shared.first; i < shared.end; i++)
        if (shared.path->frames[i].in_library)
            return true;
    return false;
}

bool is_behind_libraries(struct shared_path shared)
{
    return has_library(shared) || next_own(shared, shared.first) - shared.first > LIBC_FRAMES_MAX;
}

void write_line(struct shared_path shared, bool shows_libc, struct found_name *out)
{
    const struct path_frame *frames = shared.path->frames;
    struct line line = {.out = out};
    size_t own = shared.first;
    bool has_names = false;
    out->text[0] = '\0';
    while (own < shared.end && frames[own].in_libc)
        own++;
    for (size_t i = own; i < shared.end; i++)
        has_names |= !frames[i].is_nameless && !frames[i].in_libc;
    /* Of the way through libc, show the two ends. */
    if (own > shared.first && (shows_libc || own == shared.end)) {
        add_to_line(&line, "", name_of(shared.path, shared.first));
        add_to_line(&line, own - shared.first > 2 ? " < ... < " : " < ",
                    name_of(shared.path, own - 1));
    }
    size_t program = next_own(shared, own);
    if (program < shared.end && has_library(shared)) {
        add_libraries(&line, (struct shared_path){shared.path, own, shared.end}, program);
        own = program;
        shared.end = end_of_own(shared, program);
    }
    /* An address says something only where nothing has a name. */
    for (size_t i = own; i < shared.end; i++)
        if (!has_names || !frames[i].is_nameless)
            add_to_line(&line, " < ", name_of(shared.path, i));
}
