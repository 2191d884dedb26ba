#include "requests/traced/sampling.h"

#include <stdlib.h>

#include "model/block_size.h"

#define SLOTS 256
#define ONE_IN 16

struct sampling {
    struct slot {
        int64_t until_ns;
        size_t count;
    } slots[SLOTS];
};

struct sampling *sampling_new(void)
{
    return calloc(1, sizeof(struct sampling));
}

/* A rare operation or size has its own baseline, which needs samples too. */
static size_t slot_of(const struct request *request)
{
    uint64_t key = (uintptr_t)request->service * 31 + (uintptr_t)request->operation.name;
    for (uint64_t bytes = request->halves[CLIENT].bytes + request->halves[SERVER].bytes;
         bytes >= 512; bytes /= 4)
        key++;
    return hash_u64(key) % SLOTS;
}

bool sampling_takes(struct sampling *sampling, const struct traced_request *traced)
{
    const struct request *request = &traced->request;
    struct slot *slot = &sampling->slots[slot_of(request)];
    if (request->active_ns >= slot->until_ns)
        *slot = (struct slot){request->active_ns + SECOND, 0};
    if (slot->count++ < BLOCK_MESSAGES)
        return true;
    /* Both ends of a TCP call choose alike, so that joined recordings have samples too. */
    uint64_t number = traced->flow.transport == TRANSPORT_TCP && request->is_paired
                          ? (uint32_t)(traced->serves ? traced->in.position : traced->out.start)
                          : request->serial;
    /* Squared, so that the choice cannot fall in with a rhythm of the traffic. */
    return hash_u64(number * number) <= UINT32_MAX / ONE_IN;
}
