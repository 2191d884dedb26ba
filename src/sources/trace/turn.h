/* One request and its reply, or one unpaired read or send, and how it becomes a message. */
#ifndef WHYLATE_SOURCES_TRACE_TURN_H
#define WHYLATE_SOURCES_TRACE_TURN_H

#include "model/message.h"
#include "sources/trace/ledger.h"

/* Every time here is 0 where it was not seen. */
struct arrival {
    int64_t entered_ns, transport_ns, readable_ns;
    uint16_t cpu;
};

struct departure {
    int64_t transmit_ns, queued_ns, left_ns;
    const char *qdisc_device;
    bool was_held;     /* TCP sent it later, not from the call that wrote it */
    bool left_at_once; /* the same context queued it and gave it to the driver */
};

struct inbound {
    struct arrival first, last;
    int64_t copy_ns, read_ns; /* of the last read */
    uint64_t bytes, cache_misses;
    uint32_t tid, pid, position;
    bool had_hole;
};

struct outbound {
    int64_t call_ns, last_call_ns;
    struct departure first, last;
    int64_t resent_ns, resent_before_ns[3]; /* the latest retransmit, and those before it */
    uint64_t cache_misses;
    uint32_t tid, pid, last_tid;
    uint32_t start, last_call_start, promised_end, left_end; /* stream positions */
    uint32_t needless_retransmits;
    uint8_t first_hold, hold; /* enum hold_reason */
    bool was_held;
};

/* For linking packets in the raw view. */
struct packet_mark {
    uint64_t number, skb;
};

struct turn {
    struct turn *next;
    uint64_t serial;
    struct origin origin;
    bool has_in, has_out, is_marked;
    bool end_known; /* `out.promised_end` is exactly where its data ends */
    uint8_t outcome, link;
    int64_t active_ns; /* its latest event */
    int64_t end_ns;    /* for one that never finished: when that became so */
    struct inbound in;
    struct outbound out;
    struct message *explained; /* made early, while the ledger still reaches it */
};

static inline int64_t arrival_start(const struct arrival *arrival)
{
    return arrival->entered_ns     ? arrival->entered_ns
           : arrival->transport_ns ? arrival->transport_ns
                                   : arrival->readable_ns;
}

/* Returns whether `name_symbols` would name a culprit better. */
bool turn_explain(const struct turn *turn, struct ledger *ledger, bool name_symbols,
                  struct message *message);

#endif
