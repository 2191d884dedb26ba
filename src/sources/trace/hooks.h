/* For each thing that the tracer wants to see, the kernel hooks that can show it, best first. */
#ifndef WHYLATE_SOURCES_TRACE_HOOKS_H
#define WHYLATE_SOURCES_TRACE_HOOKS_H

#include "base/util.h"

#define CANDIDATES_MAX 3
#define CANDIDATE_PROGRAMS_MAX 8

/* Programs that work together. The first must attach; the others may be missing. */
struct candidate {
    const char *title;
    const char *programs[CANDIDATE_PROGRAMS_MAX];
};

struct sight {
    const char *shows;
    const char *without; /* NULL if its loss is not worth a word */
    struct candidate candidates[CANDIDATES_MAX];
};

extern const struct sight sights[];
extern const size_t sight_count;

#endif
