/* Finds the TCP segment or UDP datagram in a captured frame. */
#pragma once

#include <netinet/tcp.h>

#include "model/flow.h"

enum link_layer {
    LAYER_ETHERNET,
    LAYER_COOKED, /* Linux's, as 'tcpdump -i any' writes */
    LAYER_COOKED_V2,
    LAYER_BSD_LOOPBACK,
    LAYER_IP,
};

struct segment {
    struct endpoint from, to;
    enum transport transport;
    uint16_t ip_id;
    const uint8_t *payload;
    uint32_t bytes, captured; /* of the payload */
    /* TCP's. */
    uint32_t sequence, acknowledged;
    uint16_t window;
    uint8_t flags;          /* TH_SYN and so on */
    bool reports_duplicate; /* it has a D-SACK: its sender got some data twice */
};

enum frame_content {
    FRAME_SEGMENT,
    FRAME_OTHER, /* another protocol, or a later fragment */
    FRAME_SHORT, /* its headers are cut off or make no sense */
};

/* `size` is the frame's on the wire, of which `captured` bytes are at hand. */
enum frame_content frame_dissect(enum link_layer layer, const uint8_t *frame, size_t captured,
                                 size_t size, struct segment *segment);
/* Of its two ends, and the same in both directions. */
uint32_t segment_hash(const struct segment *segment);

/* TCP's sequence numbers wrap. */
static inline bool sequence_before(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) < 0;
}
