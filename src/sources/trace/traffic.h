/* Follows packets and socket calls, matching bytes to their packets, and feeds the pairer. */
#ifndef WHYLATE_SOURCES_TRACE_TRAFFIC_H
#define WHYLATE_SOURCES_TRACE_TRAFFIC_H

#include "sources/trace/pairing.h"

/* Zero-initialise, and set the first group. */
struct traffic {
    struct pairer pairer;
    bool shows_packets;
    uint32_t mark;
    const uint8_t *listening; /* by port_slot(): a listener was there when the trace began */
    struct conversation **last_arrived; /* by CPU */

    uint64_t packets, reads, sends;
};

/* For the events from TRACE_ARRIVED to TRACE_STATE. */
void traffic_add(struct traffic *traffic, const struct trace_header *event);
void traffic_sweep(struct traffic *traffic, int64_t now_ns);

#endif
