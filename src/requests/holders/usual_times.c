#include "requests/holders/usual_times.h"

#include <stdlib.h>

#define SLOTS 4096
#define SLOTS_TRIED 8
#define SAMPLES 16
#define SAMPLES_APART_NS MILLISECOND
#define QUICKER_TIMES 5

struct usual_times {
    struct samples {
        struct operation_id id;
        int64_t added_ns;
        uint64_t count;
        int64_t ns[SAMPLES];
    } slots[SLOTS];
};

struct usual_times *usual_times_new(void)
{
    return calloc(1, sizeof(struct usual_times));
}

static bool is_same(struct operation_id a, struct operation_id b)
{
    return a.service == b.service && a.name == b.name && a.is_served == b.is_served;
}

/* Its slot; or else, of the few that it may have, the one that has been idle longest. */
static size_t find(const struct usual_times *times, struct operation_id id)
{
    size_t first = hash_u64((uintptr_t)id.service * 31 + (uintptr_t)id.name + id.is_served);
    size_t idlest = first % SLOTS;
    for (size_t i = 0; i < SLOTS_TRIED; i++) {
        size_t at = (first + i) % SLOTS;
        if (is_same(times->slots[at].id, id))
            return at;
        idlest = times->slots[at].added_ns < times->slots[idlest].added_ns ? at : idlest;
    }
    return idlest;
}

bool usual_times_want(const struct usual_times *times, struct operation_id id, int64_t now_ns)
{
    const struct samples *samples = &times->slots[find(times, id)];
    return !is_same(samples->id, id) || now_ns - samples->added_ns >= SAMPLES_APART_NS;
}

void usual_times_add(struct usual_times *times, struct operation_id id, int64_t now_ns, int64_t ns)
{
    struct samples *samples = &times->slots[find(times, id)];
    if (!is_same(samples->id, id))
        *samples = (struct samples){.id = id};
    samples->added_ns = now_ns;
    samples->ns[samples->count++ % SAMPLES] = ns;
}

/* In a quarter of its samples, since the others may have waited behind something. */
static bool is_quicker(const struct usual_times *times, struct operation_id id, int64_t ns)
{
    const struct samples *samples = &times->slots[find(times, id)];
    size_t count = is_same(samples->id, id) ? min_size(samples->count, SAMPLES) : 0, quicker = 0;
    for (size_t i = 0; i < count; i++)
        quicker += samples->ns[i] * QUICKER_TIMES < ns;
    return quicker > 0 && quicker * 4 >= count;
}

bool line_up_add(struct line_up *line_up, struct operation_id id)
{
    line_up->count++;
    if (is_quicker(line_up->times, id, line_up->ns))
        return false;
    line_up->is_mixed |= line_up->suspects && !is_same(line_up->suspected, id);
    line_up->suspected = id;
    return line_up->suspects++ == 0;
}
