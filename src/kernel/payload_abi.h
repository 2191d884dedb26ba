/* How bytes of reads and sends reach the matchers, and how the reader asks for fewer. */
#pragma once

#include "kernel/abi.h"

/* Of one call. Enough for a deep pipeline, before the reader has had time to say what it needs. */
#define PAYLOAD_CALL_MAX (256 * 1024)
#define PAYLOAD_DATAGRAM_MAX 512

enum payload_flag {
    PAYLOAD_OF_PACKET = 1 << 0, /* else of a call */
};

/* One or more of these come, in order, just before the call or packet that has HAS_PAYLOAD. */
struct trace_payload {
    struct trace_header header;
    uint32_t key;
    uint32_t offset; /* from the start of the call's data */
    uint32_t size;   /* 0 if the memory could not be read */
    uint8_t data[];
};

#define PAYLOAD_EVENT_BYTES(size) \
    ((__builtin_offsetof(struct trace_payload, data) + (size) + 7) & ~7)

_Static_assert(PAYLOAD_EVENT_BYTES(PAYLOAD_PIECE_MAX) <= LANE_MARGIN, "a piece must fit a lane");

static inline uint32_t call_payload_key(const struct trace_call *call)
{
    return (uint32_t)(call->socket >> 4) + call->position + call->header.kind;
}

static inline uint32_t packet_payload_key(const struct trace_packet *packet)
{
    return (uint32_t)(packet->skb >> 4) + packet->header.kind;
}

/* Never 0. */
static inline uint32_t flow_tag(const struct trace_flow *flow)
{
    uint32_t ports = (uint32_t)flow->local_port << 16 | flow->remote_port;
    uint32_t rest = flow->netns + flow->remote[0] + flow->remote[3] + flow->is_udp;
    return (uint32_t)((((uint64_t)rest << 32 | ports) * 0x9e3779b97f4a7c15ULL) >> 32) | 1;
}

static inline uint32_t limit_slot(uint32_t tag)
{
    return (tag >> 16) % PAYLOAD_LIMIT_SLOTS;
}
