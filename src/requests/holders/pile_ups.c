#include "requests/holders/pile_ups.h"

#include <stdlib.h>

#include "requests/holders/stints.h"

#define CALLS_MAX 8192
/* Searches are remembered from positions that are this far apart. */
#define STRIDE 256
#define SLOTS 16

/* A search on its way back through a task's calls. */
struct cursor {
    uint64_t task, at;
    int64_t since_ns; /* something has been waiting since then */
};

struct pile_ups {
    struct known_search {
        struct cursor from;
        struct span longest;
    } known[SLOTS];
};

struct pile_ups *pile_ups_new(void)
{
    return calloc(1, sizeof(struct pile_ups));
}

/* Of the gaps that began before `before_ns`. Stops short of `stop` where the queue began. */
static struct span search_back(struct task task, struct cursor *cursor, uint64_t stop,
                               int64_t before_ns)
{
    struct span longest = {0};
    for (; cursor->at > stop && cursor->at > task.calls->first; cursor->at--) {
        const struct socket_call *call = call_at(task, cursor->at);
        if (!call)
            continue;
        if (call->span.start_ns < cursor->since_ns)
            break;
        if (call->kind == CALL_READ)
            cursor->since_ns = min_i64(cursor->since_ns, ready_time(call));
        int64_t last_ns = call_at(task, cursor->at - 1)->span.start_ns;
        struct span gap = {max_i64(last_ns, cursor->since_ns), call->span.start_ns};
        if (gap.start_ns < before_ns && span_length(gap) > span_length(longest))
            longest = gap;
    }
    return longest;
}

struct span longest_in_queue(struct pile_ups *pile_ups, struct task task, struct span wait)
{
    uint64_t first = timeline_seek(task.calls, wait.start_ns);
    uint64_t shared = (first - (first > 0)) / STRIDE * STRIDE;
    struct cursor cursor = {task.id, timeline_seek(task.calls, wait.end_ns), wait.start_ns};
    struct span longest = search_back(task, &cursor, shared, wait.start_ns);
    if (cursor.at != shared)
        return longest;
    struct known_search *known = &pile_ups->known[(shared / STRIDE + task.id) % SLOTS];
    if (memcmp(&known->from, &cursor, sizeof(cursor)) != 0) {
        known->from = cursor;
        known->longest =
            search_back(task, &cursor, shared - min_size(shared, CALLS_MAX), INT64_MAX);
    }
    return span_length(known->longest) > span_length(longest) ? known->longest : longest;
}
