/*
 * Pairs a connection by the protocol that its bytes prove it to speak, whatever its port and age,
 * and by turns until then, or while the framing is lost.
 */
#pragma once

#include "requests/matcher.h"

extern const struct matcher content_matcher;

enum likeness {
    UNLIKE_REQUEST,
    LIKE_REQUEST, /* but so are some of its protocol's replies */
    ONLY_REQUEST,
};

/* Of a write of `sent` bytes that begins with these. It can show which end is the client. */
enum likeness content_likeness(const uint8_t *bytes, size_t size, uint64_t sent, bool is_udp);
