#include "sources/ping/payload.h"

#include <stdlib.h>
#include <string.h>

#include "base/os.h"
#include "sources/ping/protocol.h"

bool payload_init(struct payload *payload, size_t size)
{
    *payload = (struct payload){size, alloc_touched(size), alloc_touched(size + 1)};
    /* No short period, so that shifted or repeated data shows. */
    for (size_t i = 0; payload->out && i < size; i++)
        payload->out[i] = (uint8_t)(hash_u64(i * i) >> 24);
    return payload->out && payload->in;
}

void payload_free(struct payload *payload)
{
    free(payload->out);
    free(payload->in);
}

void payload_number(struct payload *payload, uint64_t number)
{
    store_le(payload->out, number, number_size(payload->size));
}

static uint8_t greeting_at(const struct payload *payload, uint64_t token, size_t index, size_t at)
{
    return greeting_byte(token, (index * payload->size + at) % OPENING_SIZE);
}

void payload_greeting(struct payload *payload, uint64_t token, size_t index)
{
    for (size_t at = 0; at < min_size(payload->size, OPENING_SIZE); at++)
        payload->out[at] = greeting_at(payload, token, index, at);
}

bool payload_matches(const struct payload *payload, size_t offset, size_t count)
{
    return offset + count <= payload->size &&
           memcmp(payload->in, payload->out + offset, count) == 0;
}

bool payload_is_greeting(const struct payload *payload, uint64_t token)
{
    for (size_t at = 0; at < min_size(payload->size, OPENING_SIZE); at++)
        if (payload->in[at] != greeting_byte(token, ((payload->in[0] >> 4U) + at) % OPENING_SIZE))
            return false;
    return true;
}

int payload_fail(const struct payload *payload, size_t count, const char *peer, struct error *err)
{
    char shown[4 * 24 + 1] = "";
    size_t length = 0;
    for (size_t i = 0; i < min_size(count, 24); i++) {
        uint8_t byte = payload->in[i];
        bool plain = byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
        length += (size_t)snprintf(shown + length, sizeof(shown) - length, plain ? "%c" : "\\x%02x",
                                   byte);
    }
    return fail(err, -EPROTO,
                "%s did not echo what was sent: it answered with other bytes, starting \"%s\"; "
                "point ping at an echo server, such as 'whylate serve'",
                peer, shown);
}
