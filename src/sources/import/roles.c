#include "sources/import/roles.h"

#include <stdlib.h>

#define ENDPOINTS_CACHED 4096
/* A kernel answers a SYN within this, so a slower answer came from further off. */
#define NEARBY_NS (200 * MICROSECOND)

/* Both tables are caches: a newcomer takes the place of another. */
struct roles {
    const struct import_settings *settings;
    struct known_server {
        struct endpoint endpoint;
        enum vantage vantage;
    } servers[ENDPOINTS_CACHED];
    struct sighting {
        struct endpoint endpoint, far_end;
    } sightings[ENDPOINTS_CACHED];
};

struct roles *roles_new(const struct import_settings *settings)
{
    struct roles *roles = calloc(1, sizeof(*roles));
    if (roles)
        roles->settings = settings;
    return roles;
}

static size_t slot_of(const struct endpoint *endpoint)
{
    return hash_bytes(endpoint, sizeof(*endpoint)) % ENDPOINTS_CACHED;
}

enum vantage roles_add_server(struct roles *roles, const struct endpoint *server)
{
    struct known_server *known = &roles->servers[slot_of(server)];
    if (!endpoints_equal(&known->endpoint, server))
        *known = (struct known_server){*server, roles->settings->vantage};
    return known->vantage;
}

enum vantage roles_add_handshake(struct roles *roles, const struct endpoint *server,
                                 int64_t by_server_ns, int64_t by_client_ns)
{
    bool at_server = by_server_ns < NEARBY_NS && by_server_ns * 3 < by_client_ns &&
                     !endpoint_is_loopback(server);
    if (!roles_add_server(roles, server))
        roles->servers[slot_of(server)].vantage = at_server ? VANTAGE_SERVER : VANTAGE_CLIENT;
    return roles->servers[slot_of(server)].vantage;
}

bool roles_knows_server(const struct roles *roles, const struct endpoint *end)
{
    return endpoints_equal(&roles->servers[slot_of(end)].endpoint, end);
}

/* An endpoint with two far ends is a listener. */
bool roles_is_server(struct roles *roles, const struct endpoint *end,
                     const struct endpoint *far_end)
{
    struct sighting *seen = &roles->sightings[slot_of(end)];
    /* Clients can share a port too, but then mostly to call one port on several hosts. */
    bool is_shared = endpoints_equal(&seen->endpoint, end) && seen->far_end.port != far_end->port;
    bool is_named = end->port == roles->settings->port && far_end->port != end->port;
    *seen = (struct sighting){*end, *far_end};
    return is_named || is_shared || roles_knows_server(roles, end);
}
