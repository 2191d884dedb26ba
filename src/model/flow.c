#include "model/flow.h"

#include <stdio.h>
#include <string.h>

/* RFC 5952 form. inet_ntop is not libc's on Windows, where recordings are read too. */
static void format_ipv6(const uint8_t *address, char *text, size_t capacity)
{
    unsigned groups[8];
    int gap_at = -1, gap_length = 1;
    for (int i = 0, run = 0; i < 8; i++, address += 2) {
        groups[i] = (unsigned)address[0] << 8 | address[1];
        run = groups[i] ? 0 : run + 1;
        if (run > gap_length) {
            gap_length = run;
            gap_at = i - run + 1;
        }
    }
    size_t length = 0;
    for (int i = 0; i < 8; i++) {
        if (i == gap_at) {
            length += (size_t)snprintf(text + length, capacity - length, "::");
            i += gap_length - 1;
        } else {
            const char *colon = length > 0 && text[length - 1] != ':' ? ":" : "";
            length += (size_t)snprintf(text + length, capacity - length, "%s%x", colon, groups[i]);
        }
    }
}

struct label endpoint_name(const struct endpoint *endpoint)
{
    struct label label = {""};
    const uint8_t *address = endpoint->address;
    if (endpoint->ip_version == 4) {
        snprintf(label.text, sizeof(label.text), "%u.%u.%u.%u:%u", address[0], address[1],
                 address[2], address[3], endpoint->port);
    } else if (endpoint->ip_version == 6) {
        char host[40];
        format_ipv6(address, host, sizeof(host));
        snprintf(label.text, sizeof(label.text), "[%s]:%u", host, endpoint->port);
    }
    return label;
}

bool endpoint_matches(const struct endpoint *pattern, const struct endpoint *endpoint)
{
    static const uint8_t any[sizeof(pattern->address)] = {0};
    size_t size = pattern->ip_version == 4 ? 4 : sizeof(any);
    return (!pattern->port || pattern->port == endpoint->port) &&
           (memcmp(pattern->address, any, size) == 0 ||
            (pattern->ip_version == endpoint->ip_version &&
             memcmp(pattern->address, endpoint->address, size) == 0));
}

bool endpoint_is_loopback(const struct endpoint *endpoint)
{
    static const uint8_t ipv6_loopback[16] = {[15] = 1};
    if (endpoint->ip_version == 4)
        return endpoint->address[0] == 127;
    return memcmp(endpoint->address, ipv6_loopback, sizeof(ipv6_loopback)) == 0;
}

const char *transport_name(enum transport transport)
{
    static const char *const names[TRANSPORT_COUNT] = {NULL, "tcp", "udp"};
    return names[transport];
}
