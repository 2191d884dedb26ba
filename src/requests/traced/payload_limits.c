#include "requests/traced/payload_limits.h"

#include <string.h>

/* Of a shorter body, the kernel would hear too late. */
#define SKIP_MIN (256 * KIB)
/* Its positions wrap, so a longer skip is renewed as it goes. */
#define SKIP_MAX (1024 * MIB)
/* Once this much was copied past the heads of calls, and all for nothing, heads will do. */
#define NEEDLESS_MAX (4 * MIB)
#define HEAD_BYTES 4096

static uint32_t skip_position(const struct request_table *table, const struct chunk *chunk)
{
    uint64_t until = request_table_skips_until(table, chunk->from);
    return until > chunk->range.end + SKIP_MIN
               ? (uint32_t)(chunk->range.end + min_size(until - chunk->range.end, SKIP_MAX))
               : 0;
}

void payload_limit_update(struct payload_limiter *limiter, struct trace_tables *tables,
                          const struct trace_flow *flow, const struct request_table *table,
                          const struct chunk *chunk, bool is_sent)
{
    struct payload_limit *told = &limiter->told;
    enum appetite appetite = request_table_appetite(table, chunk->from);
    if (appetite == APPETITE_HEADS && chunk->seen_count && chunk->seen->size > HEAD_BYTES)
        limiter->past_heads[is_sent] += chunk->seen->size - HEAD_BYTES;
    bool is_bulk = appetite == APPETITE_HEADS && limiter->past_heads[is_sent] >= NEEDLESS_MAX;
    uint32_t most = appetite == APPETITE_NONE ? 0 : is_bulk ? HEAD_BYTES : PAYLOAD_CALL_MAX;
    uint32_t until = skip_position(table, chunk);
    if (!told->tag && most == PAYLOAD_CALL_MAX && !until)
        return;
    if (!told->tag)
        *told = (struct payload_limit){flow_tag(flow), {PAYLOAD_CALL_MAX, PAYLOAD_CALL_MAX}, {0}};
    told->most[is_sent] = most;
    told->skips_until[is_sent] = until;
    /* Every call reads the slot, so it is written only to change it, or to take it back. */
    struct payload_limit *slot = &tables->payload_limits[limit_slot(told->tag)];
    if (memcmp(slot, told, sizeof(*slot)) == 0)
        return;
    if (slot->tag != told->tag)
        __atomic_store_n(&slot->tag, 0, __ATOMIC_SEQ_CST);
    memcpy(slot->most, told->most, sizeof(slot->most));
    memcpy(slot->skips_until, told->skips_until, sizeof(slot->skips_until));
    __atomic_store_n(&slot->tag, told->tag, __ATOMIC_RELEASE);
}

void payload_limit_clear(const struct payload_limiter *limiter, struct trace_tables *tables)
{
    struct payload_limit *slot = &tables->payload_limits[limit_slot(limiter->told.tag)];
    if (limiter->told.tag && slot->tag == limiter->told.tag)
        slot->tag = 0;
}
