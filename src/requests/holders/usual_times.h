/* How long each operation has lately taken, to tell a slow request from those that came with it. */
#pragma once

#include "base/util.h"

struct operation_id {
    const char *service, *name; /* the second may be NULL */
    bool is_served;
};

struct usual_times;

/* NULL when memory runs out. Free it with free(). */
struct usual_times *usual_times_new(void);
/* Only some times are kept, so that one stall cannot fill the record. Ask before adding one. */
bool usual_times_want(const struct usual_times *times, struct operation_id id, int64_t now_ns);
void usual_times_add(struct usual_times *times, struct operation_id id, int64_t now_ns, int64_t ns);

/* Picks from several requests the one that took `ns`. Set the first two, and zero the rest. */
struct line_up {
    const struct usual_times *times;
    int64_t ns;
    size_t count, suspects;
    struct operation_id suspected;
    bool is_mixed; /* the suspects' operations differ */
};

/* Returns whether this is the first whose operation is not known to be far quicker. */
bool line_up_add(struct line_up *line_up, struct operation_id id);

/* Whether that first one is to blame: its operation alone can take so long. */
static inline bool line_up_is_decided(const struct line_up *line_up)
{
    return line_up->suspects > 0 && line_up->suspects < line_up->count && !line_up->is_mixed;
}
