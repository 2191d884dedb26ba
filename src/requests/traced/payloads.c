#include "requests/traced/payloads.h"

#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"

#define CPU_SLOTS 1024
#define KEPT_SLOTS 4096

struct gathered {
    struct buffer bytes;
    uint32_t key, offset;
};

struct payloads {
    /* A packet can interrupt a call, so each CPU has one for either. */
    struct gathered gathered[CPU_SLOTS][2];
    uint32_t last_ticket;
    struct kept {
        uint32_t ticket, size;
        uint8_t bytes[PAYLOAD_DATAGRAM_MAX];
    } kept[KEPT_SLOTS];
};

struct payloads *payloads_new(void)
{
    return calloc(1, sizeof(struct payloads));
}

void payloads_free(struct payloads *payloads)
{
    for (size_t i = 0; payloads && i < 2 * (size_t)CPU_SLOTS; i++)
        buffer_free(&payloads->gathered[i / 2][i % 2].bytes);
    free(payloads);
}

void payloads_add(struct payloads *payloads, const struct trace_payload *piece)
{
    struct gathered *gathered =
        &payloads->gathered[piece->header.cpu % CPU_SLOTS][piece->header.flags & PAYLOAD_OF_PACKET];
    struct buffer *bytes = &gathered->bytes;
    if (!bytes->size || gathered->key != piece->key || piece->offset <= gathered->offset) {
        bytes->size = 0;
        gathered->key = piece->key;
        gathered->offset = piece->offset;
    }
    if (piece->offset == gathered->offset + bytes->size && bytes->size < PAYLOAD_CALL_MAX)
        buffer_add(bytes, piece->data, piece->size);
}

static struct seen_bytes take(struct payloads *payloads, const struct trace_header *event,
                              bool is_packet, uint32_t key, uint32_t size)
{
    if (!(event->flags & HAS_PAYLOAD))
        return (struct seen_bytes){0};
    struct gathered *gathered = &payloads->gathered[event->cpu % CPU_SLOTS][is_packet];
    struct seen_bytes seen = {gathered->offset, gathered->bytes.data, gathered->bytes.size};
    gathered->bytes.size = 0;
    return gathered->key == key && seen.offset + seen.size <= size ? seen : (struct seen_bytes){0};
}

struct seen_bytes payloads_of_call(struct payloads *payloads, const struct trace_call *call)
{
    return take(payloads, &call->header, false, call_payload_key(call), call->bytes);
}

struct seen_bytes payloads_of_packet(struct payloads *payloads, const struct trace_packet *packet)
{
    return take(payloads, &packet->header, true, packet_payload_key(packet), packet->bytes);
}

struct seen_bytes payloads_of_tls(struct payloads *payloads, const struct trace_tls *event)
{
    return take(payloads, &event->header, false, tls_payload_key(event), event->bytes);
}

uint32_t payloads_keep(struct payloads *payloads, struct seen_bytes seen)
{
    if (!seen.size || seen.offset)
        return 0;
    struct kept *kept = &payloads->kept[++payloads->last_ticket % KEPT_SLOTS];
    kept->ticket = payloads->last_ticket;
    kept->size = (uint32_t)min_size(seen.size, sizeof(kept->bytes));
    memcpy(kept->bytes, seen.bytes, kept->size);
    return kept->ticket;
}

struct seen_bytes payloads_kept(const struct payloads *payloads, uint32_t ticket)
{
    const struct kept *kept = &payloads->kept[ticket % KEPT_SLOTS];
    return (struct seen_bytes){0, kept->bytes, ticket && kept->ticket == ticket ? kept->size : 0};
}
