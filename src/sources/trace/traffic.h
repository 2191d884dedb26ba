/* What following TCP and following UDP have in common, and the raw view of packets. */
#ifndef WHYLATE_SOURCES_TRACE_TRAFFIC_H
#define WHYLATE_SOURCES_TRACE_TRAFFIC_H

#include "sources/trace/pairing.h"

#define UNREAD_MAX 8192

/* Zero-initialise, and set the first group. */
struct traffic {
    struct pairer pairer;
    bool shows_packets;
    uint32_t mark;
    const char *readable_hook; /* its name, for the raw view */
    const uint8_t *listening;  /* by port_slot(): a listener was there when the trace began */
    struct conversation **last_arrived; /* by CPU */

    uint64_t packets, reads, sends;
};

/* Makes the conversation if it is new; NULL if there is no room. */
struct conversation *traffic_find(struct traffic *traffic, const struct trace_header *event,
                                  const struct trace_flow *flow);
/* Numbers the packet, and shows it if the raw view is on. */
void traffic_add_packet(struct traffic *traffic, struct conversation *conversation,
                        const struct trace_packet *event);
/* Tells the ledger which turn, if any, the event's thread worked on. */
void traffic_note_call(struct traffic *traffic, struct conversation *conversation,
                       const struct turn *turn, const struct trace_header *event, uint32_t pid,
                       int64_t time_ns);
struct departure traffic_departure(struct traffic *traffic, const struct trace_packet *event);

struct inbound inbound_of(const struct trace_call *call);
struct outbound outbound_of(uint32_t tid, uint32_t pid, int64_t call_ns, uint32_t start,
                            uint32_t bytes);
/* `end` is just past the packet's last byte. */
void turn_add_departure(struct turn *turn, struct departure departure, uint32_t end);

static inline bool traffic_is_marked(const struct traffic *traffic, uint32_t mark)
{
    return traffic->pairer.needs_mark && mark == traffic->mark;
}

#endif
