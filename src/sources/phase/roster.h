/* Says when to look at each process again: often at first, while it loads its code, then seldom. */
#ifndef WHYLATE_SOURCES_PHASE_ROSTER_H
#define WHYLATE_SOURCES_PHASE_ROSTER_H

#include "base/util.h"

#define ROSTER_MAX 2048

/* Zero-initialise. */
struct roster {
    size_t count;
    struct roster_entry {
        uint32_t pid;
        int64_t due_ns, wait_ns;
    } entries[ROSTER_MAX]; /* by pid */
};

/* Does nothing for a process that is there, or when full. */
void roster_add(struct roster *roster, uint32_t pid, int64_t now_ns);
/* Calls `look` for a few of those that are due, and forgets any for which it returns false. */
void roster_visit(struct roster *roster, int64_t now_ns, bool (*look)(void *context, uint32_t pid),
                  void *context);

#endif
