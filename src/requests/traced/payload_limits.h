/* Tells the kernel which bytes of a connection its matcher can do without. */
#pragma once

#include "kernel/payload_abi.h"
#include "requests/table.h"

/* Of one connection. Zero-initialise. */
struct payload_limiter {
    uint64_t past_heads[2]; /* bytes that were copied, of reads and of sends */
    struct payload_limit told;
};

/* Once the table has had the chunk. `is_sent` if the traced program wrote it. */
void payload_limit_update(struct payload_limiter *limiter, struct trace_tables *tables,
                          const struct trace_flow *flow, const struct request_table *table,
                          const struct chunk *chunk, bool is_sent);
/* A later connection may have the same addresses. */
void payload_limit_clear(const struct payload_limiter *limiter, struct trace_tables *tables);
