/* Merges unwound stacks by call path. */
#pragma once

#include "activity/lookups.h"

#define BALLOTS_MAX 32

struct call_path;

/* So many votes for one stack. */
struct ballot {
    const struct call_path *path;
    unsigned votes;
};

/* The frames of `path` from `first` up to `end`. */
struct shared_path {
    const struct call_path *path; /* NULL for none */
    size_t first, end;
};

/* NULL if there are no frames, or no memory. Give it to free(). */
struct call_path *call_path_new(const struct found_stack *found);
struct shared_path whole_path(const struct call_path *path);
/* The deepest call path that has at least `needed` votes, which must be more than half of all. */
struct shared_path deepest_shared(const struct ballot *ballots, size_t count, unsigned needed);
/* Of the stacks that pass through its innermost function. */
unsigned votes_through(const struct ballot *ballots, size_t count, struct shared_path shared);
/* A frame a line. */
void write_frames(struct shared_path shared, struct found_stack *out);
/* The same, but a long way through libraries is cut to its ends, with "..." between them. */
void write_sleep_frames(struct shared_path shared, struct found_stack *out);
/* Whether it has frames of a runtime's libraries, or begins with very many of libc. */
bool is_behind_libraries(struct shared_path shared);
/* As "usleep < slow_path < handle". Without `shows_libc`, it starts in the program's own code. */
void write_line(struct shared_path shared, bool shows_libc, struct found_name *out);
