/* When the data of a traced request passed each hook. Every time is 0 where it was not seen. */
#pragma once

#include "activity/lookups.h"
#include "activity/timeline.h"
#include "requests/holders/upstream.h"
#include "requests/pool.h"

/* For a send that was seen only as a packet, away from its thread. */
#define NO_CPU UINT16_MAX

struct arrival {
    int64_t entered_ns, transport_ns, readable_ns;
    uint16_t cpu;
    uint32_t ticket;  /* with --feed, for what the datagram held */
    int64_t outer_ns; /* at the host's device, on its way to a container's */
    struct wire_stamp wire;
};

struct departure {
    int64_t transmit_ns, queued_ns, left_ns;
    const char *qdisc_device;
    bool was_held;     /* TCP sent it later, not from the call that wrote it */
    bool left_at_once; /* the same context queued it and gave it to the driver */
};

/* One read, or all the reads of a request. */
struct inbound {
    struct arrival first, last;
    int64_t copy_ns, read_ns; /* of the last read */
    int64_t first_read_ns;
    int64_t newest_ns;  /* the latest arrival that was read */
    int64_t starved_ns; /* since the first arrival, how long its reads had to wait for data */
    int64_t repair_ns;  /* how long data waited behind holes */
    uint64_t position, bytes, cache_misses;
    uint32_t tid, pid, first_tid;       /* 0 if it was never read */
    uint32_t least_rtt_us, last_rtt_us; /* of a caller's first read */
    uint16_t cpu;
    bool ends_write; /* its last byte was the last of one of the sender's calls */
    bool is_batch;   /* the same call took other messages too */
    bool is_marked;
};

/* One send call, or all those of a request. */
struct outbound {
    int64_t call_ns, last_call_ns;
    struct departure first, last;
    /* While all that was written had left, and the next call had not come: */
    int64_t idle_ns;
    struct span longest_idle;
    int64_t resent_ns, resent_before_ns[3]; /* the latest retransmit, and those before it */
    int64_t forwarded_ns;                   /* the last packet reached the host's device */
    const char *forwarded_qdisc; /* the device on the way where it queued longest, and when */
    struct span forwarded_queueing;
    struct wire_stamp wire; /* of the last packet */
    uint64_t cache_misses;
    uint64_t start, last_call_start, left_end; /* stream positions */
    uint32_t tid, pid, last_tid;
    uint16_t needless_retransmits;
    uint16_t cpu;
    uint8_t first_hold, hold; /* enum hold_reason */
    bool was_held, is_marked;
    bool left_unseen; /* later data has left, though no hook saw the last of this */
};

/* How a connection began. It goes with the connection's first request. */
struct opening {
    uint32_t tid, pid; /* that connected */
    int64_t connect_ns, established_ns;
    int64_t queued_until_ns;   /* when it was accepted, or last seen not to be */
    const char *full_listener; /* set if the far end is known to have overflowed meanwhile */
    bool resent_syn, is_still_queued;
};

/* The request whose reply the connection was waiting for, and when. */
struct ahead {
    struct request_ref request; /* none if that is not known */
    struct span span;
};

struct traced_request {
    struct request request;
    struct flow flow;
    bool serves;
    bool is_shared;        /* several threads have read its connection's requests */
    bool is_in_line;       /* its reply has been given to head_of_line.h */
    bool has_own_upstream; /* a call that may share its connection */
    uint64_t on_behalf_of; /* as in struct message */
    uint64_t input_serial; /* of a reaction, whose `in` came by another connection; else 0 */
    struct inbound in;
    struct outbound out;
    /* Of a call whose far end is traced: the request there, and how long that took. */
    struct request_ref far_end;
    int64_t far_end_ns;
    struct request_ref same_packet; /* another whose last packet is this one's */
    struct upstream upstream;
    struct ahead ahead;
    /* These are its own, and mostly NULL. */
    struct opening *opening;
    struct waits *waits;
    struct message *explained; /* made early, while the threads' timelines still reach it */
};

static inline struct traced_request *as_traced(const struct request *request)
{
    return (struct traced_request *)request;
}

static inline const struct half *sent_half(const struct traced_request *traced)
{
    return &traced->request.halves[traced->serves ? SERVER : CLIENT];
}

static inline bool is_exact(const struct traced_request *traced)
{
    return traced->request.link == LINK_EXACT;
}

static inline bool has_out(const struct traced_request *traced)
{
    return sent_half(traced)->has_data;
}

static inline bool has_in(const struct traced_request *traced)
{
    return traced->input_serial ||
           traced->request.halves[traced->serves ? CLIENT : SERVER].has_data;
}

/* What its holders know it by. */
static inline uint64_t serial_of(const struct traced_request *traced)
{
    return traced->input_serial ? traced->input_serial : traced->request.serial;
}

static inline enum message_kind kind_of(const struct traced_request *traced)
{
    if (traced->request.is_paired)
        return traced->serves ? KIND_SERVED : KIND_CALLED;
    return !has_out(traced) ? KIND_RECEIVED : traced->input_serial ? KIND_REACTED : KIND_SENT;
}

static inline int64_t arrival_start(const struct arrival *arrival)
{
    return arrival->outer_ns       ? arrival->outer_ns
           : arrival->entered_ns   ? arrival->entered_ns
           : arrival->transport_ns ? arrival->transport_ns
                                   : arrival->readable_ns;
}

/* Nothing in either has arrived or left yet. */
struct inbound inbound_of(const struct trace_call *call);
struct outbound outbound_of(const struct trace_header *event, uint32_t pid, int64_t call_ns,
                            uint64_t start);
void inbound_add(struct inbound *in, const struct inbound *more, enum taking how);
void outbound_add(struct outbound *out, const struct outbound *more, enum taking how);
/* From when all of `out` had left until the call of `more`; empty if it had not. */
struct span outbound_idle(const struct outbound *out, const struct outbound *more);
/* As in struct request_source. */
bool traced_has_left(const struct traced_request *traced, bool surely);
