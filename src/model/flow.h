/* The two ends of a conversation. */
#pragma once

#include <string.h>

#include "base/units.h"

enum party {
    CLIENT,
    SERVER,
};

/* Free of padding, so that flows compare and hash as bytes. */
struct endpoint {
    uint8_t address[16]; /* IPv4 uses the first four */
    uint16_t port;
    uint16_t ip_version; /* 4, 6, or 0 for none */
};

enum transport {
    TRANSPORT_NONE,
    TRANSPORT_TCP,
    TRANSPORT_UDP,
    TRANSPORT_COUNT,
};

struct flow {
    struct endpoint local, remote;
    uint32_t transport;
};

/* "10.0.0.1:80" or "[::1]:80"; empty for none. */
struct label endpoint_name(const struct endpoint *endpoint);
/* A pattern with a port of 0, or with no address or the wildcard one, matches any. */
bool endpoint_matches(const struct endpoint *pattern, const struct endpoint *endpoint);
bool endpoint_is_loopback(const struct endpoint *endpoint);
/* NULL for none. */
const char *transport_name(enum transport transport);

static inline bool endpoints_equal(const struct endpoint *a, const struct endpoint *b)
{
    return memcmp(a, b, sizeof(*a)) == 0;
}
