/* Answers the lookups of a running trace, from /proc, the kernel, the clocks and programs' files.
 */
#pragma once

#include "kernel/probes.h"
#include "proc/container.h"
#include "runtimes/runtimes.h"
#include "sources/tracer/nics.h"

/* Zero-initialise, and set the first group. */
struct live_host {
    const struct sink *sink;
    struct probes *probes;
    uint8_t process_bits; /* as in struct trace_config */
    struct nics *nics;
    struct timebase clock;

    struct symbols *symbols;
    struct runtimes *runtimes;
    struct containers containers;
};

/* False without memory. Close it whatever the result. */
bool live_host_open(struct live_host *host);
void live_host_close(struct live_host *host);
struct lookups live_host_lookups(struct live_host *host);
