#include "sources/phase/roster.h"

#include <string.h>

#define FIRST_WAIT_NS (15 * MILLISECOND)
#define LONGEST_WAIT_NS (20 * SECOND)
#define LOOKS_MAX 8

void roster_add(struct roster *roster, uint32_t pid, int64_t now_ns)
{
    size_t low = 0;
    for (size_t high = roster->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (roster->entries[middle].pid < pid)
            low = middle + 1;
        else
            high = middle;
    }
    struct roster_entry *entry = &roster->entries[low];
    if (roster->count == ROSTER_MAX || (low < roster->count && entry->pid == pid))
        return;
    memmove(entry + 1, entry, (roster->count++ - low) * sizeof(*entry));
    *entry = (struct roster_entry){pid, now_ns, FIRST_WAIT_NS};
}

void roster_visit(struct roster *roster, int64_t now_ns, bool (*look)(void *context, uint32_t pid),
                  void *context)
{
    size_t kept = 0, looks = 0;
    for (size_t i = 0; i < roster->count; i++) {
        struct roster_entry entry = roster->entries[i];
        if (entry.due_ns <= now_ns && looks++ < LOOKS_MAX) {
            if (!look(context, entry.pid))
                continue;
            entry.due_ns = now_ns + entry.wait_ns;
            entry.wait_ns = min_i64(entry.wait_ns * 3, LONGEST_WAIT_NS);
        }
        roster->entries[kept++] = entry;
    }
    roster->count = kept;
}
