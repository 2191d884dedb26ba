#include "sources/import/frame.h"

#include <net/ethernet.h>
#include <netinet/in.h>
#include <string.h>

struct view {
    const uint8_t *at;
    size_t captured;
    size_t size; /* on the wire; never less than `captured` */
};

static uint16_t be16(const uint8_t *at)
{
    return (uint16_t)(at[0] << 8 | at[1]);
}

static uint32_t be32(const uint8_t *at)
{
    return (uint32_t)be16(at) << 16 | be16(at + 2);
}

/* Steps over a header and returns it, or NULL if it was not all captured. */
static const uint8_t *take(struct view *view, size_t size)
{
    if (view->captured < size)
        return NULL;
    const uint8_t *header = view->at;
    *view = (struct view){header + size, view->captured - size, view->size - size};
    return header;
}

/* Leaves out padding, checksums and the trailers that taps add. */
static void trim(struct view *view, size_t size)
{
    view->size = min_size(view->size, size);
    view->captured = min_size(view->captured, size);
}

static bool is_vlan(int type)
{
    return type == ETH_P_8021Q || type == ETH_P_8021AD || type == ETH_P_QINQ1;
}

/* Returns the EtherType of what follows, or -1. */
static int take_link_header(enum link_layer layer, struct view *view)
{
    static const size_t sizes[] = {[LAYER_ETHERNET] = 14,
                                   [LAYER_COOKED] = 16,
                                   [LAYER_COOKED_V2] = 20,
                                   [LAYER_BSD_LOOPBACK] = 4,
                                   [LAYER_IP] = 0};
    const uint8_t *header = take(view, sizes[layer]);
    if (!header || !view->captured)
        return -1;
    int version = *view->at >> 4;
    int type = version == 4 ? ETH_P_IP : version == 6 ? ETH_P_IPV6 : 0;
    if (layer == LAYER_ETHERNET || layer == LAYER_COOKED)
        type = be16(view->at - 2);
    else if (layer == LAYER_COOKED_V2)
        type = be16(header);
    while (is_vlan(type))
        type = (header = take(view, 4)) ? be16(header + 2) : -1;
    return type;
}

static void set_addresses(struct segment *segment, const uint8_t *both, uint16_t ip_version)
{
    size_t size = ip_version == 4 ? 4 : 16;
    memcpy(segment->from.address, both, size);
    memcpy(segment->to.address, both + size, size);
    segment->from.ip_version = segment->to.ip_version = ip_version;
}

/* These two return the protocol of what follows, or -1. A length of 0 is left by offloads. */
static int take_ipv4(struct view *view, struct segment *segment)
{
    const uint8_t *header = take(view, 20);
    if (!header || header[0] >> 4 != 4)
        return -1;
    size_t header_size = (size_t)(header[0] & 15) * 4, length = be16(header + 2);
    if (header_size < 20 || !take(view, header_size - 20) || (length && length < header_size))
        return -1;
    if (length)
        trim(view, length - header_size);
    segment->ip_id = be16(header + 4);
    set_addresses(segment, header + 12, 4);
    return (be16(header + 6) & 0x1fff) ? IPPROTO_FRAGMENT : header[9];
}

static int take_ipv6(struct view *view, struct segment *segment)
{
    const uint8_t *header = take(view, 40);
    if (!header || header[0] >> 4 != 6)
        return -1;
    if (be16(header + 4))
        trim(view, be16(header + 4));
    set_addresses(segment, header + 8, 6);
    int next = header[6];
    while (next == IPPROTO_HOPOPTS || next == IPPROTO_ROUTING || next == IPPROTO_DSTOPTS ||
           next == IPPROTO_FRAGMENT) {
        if (!(header = take(view, 8)))
            return -1;
        if (next == IPPROTO_FRAGMENT && be16(header + 2) >> 3)
            break;
        if (next != IPPROTO_FRAGMENT && !take(view, (size_t)header[1] * 8))
            return -1;
        next = header[0];
    }
    return next;
}

/* RFC 2883: the first block lies below the acknowledgement, or inside the second block. */
static bool has_dsack(const uint8_t *options, size_t size, uint32_t acknowledged)
{
    for (size_t at = 0; at + 10 <= size && options[at] != TCPOPT_EOL;) {
        const uint8_t *option = options + at;
        if (option[0] != TCPOPT_SACK) {
            at += option[0] == TCPOPT_NOP ? 1 : max_size(option[1], 2);
            continue;
        }
        uint32_t left = be32(option + 2), right = be32(option + 6);
        bool has_second = option[1] >= 18 && at + 18 <= size;
        return sequence_before(left, acknowledged) ||
               (has_second && !sequence_before(left, be32(option + 10)) &&
                !sequence_before(be32(option + 14), right));
    }
    return false;
}

static const uint8_t *take_tcp(struct view *view, struct segment *segment)
{
    const uint8_t *header = take(view, 20);
    if (!header || header[12] >> 4 < 5)
        return NULL;
    size_t options = (size_t)(header[12] >> 4) * 4 - 20, seen = min_size(options, view->captured);
    if (options > view->size)
        return NULL;
    segment->transport = TRANSPORT_TCP;
    segment->sequence = be32(header + 4);
    segment->acknowledged = be32(header + 8);
    segment->flags = header[13];
    segment->window = be16(header + 14);
    segment->reports_duplicate = has_dsack(take(view, seen), seen, segment->acknowledged);
    segment->bytes = (uint32_t)(view->size - (options - seen));
    return header;
}

static const uint8_t *take_udp(struct view *view, struct segment *segment)
{
    const uint8_t *header = take(view, 8);
    if (!header)
        return NULL;
    segment->transport = TRANSPORT_UDP;
    /* In a first fragment, this is more than the frame holds. */
    segment->bytes = be16(header + 4) >= 8 ? be16(header + 4) - 8U : (uint32_t)view->size;
    trim(view, segment->bytes);
    return header;
}

enum frame_content frame_dissect(enum link_layer layer, const uint8_t *frame, size_t captured,
                                 size_t size, struct segment *segment)
{
    struct view view = {frame, captured, max_size(size, captured)};
    *segment = (struct segment){0};
    int type = take_link_header(layer, &view);
    if (type != ETH_P_IP && type != ETH_P_IPV6)
        return type < 0 ? FRAME_SHORT : FRAME_OTHER;
    int protocol = type == ETH_P_IP ? take_ipv4(&view, segment) : take_ipv6(&view, segment);
    if (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP)
        return protocol < 0 ? FRAME_SHORT : FRAME_OTHER;
    const uint8_t *header =
        protocol == IPPROTO_TCP ? take_tcp(&view, segment) : take_udp(&view, segment);
    if (!header)
        return FRAME_SHORT;
    segment->from.port = be16(header);
    segment->to.port = be16(header + 2);
    segment->payload = view.at;
    segment->captured = (uint32_t)view.captured;
    return FRAME_SEGMENT;
}

static uint32_t hash_endpoint(const struct endpoint *endpoint)
{
    uint64_t words[2];
    memcpy(words, endpoint->address, sizeof(words));
    uint64_t mixed = words[0] ^ (words[1] * 31) ^ ((uint64_t)endpoint->port << 40);
    return hash_u64(mixed ^ mixed >> 32);
}

uint32_t segment_hash(const struct segment *segment)
{
    return hash_endpoint(&segment->from) + hash_endpoint(&segment->to);
}
