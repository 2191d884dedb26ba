/* Which endpoints of a capture are servers, and which end of their connections it was made at. */
#pragma once

#include "sources/import/settings.h"

struct roles;

/* NULL when memory runs out. Free it with free(). */
struct roles *roles_new(const struct import_settings *settings);
/* Returns where the capture was made, as far as that is known. */
enum vantage roles_add_server(struct roles *roles, const struct endpoint *server);
/* The same, given how long each end took over its half of a handshake. */
enum vantage roles_add_handshake(struct roles *roles, const struct endpoint *server,
                                 int64_t by_server_ns, int64_t by_client_ns);
bool roles_knows_server(const struct roles *roles, const struct endpoint *end);
/* For one end of a connection that is older than the capture. */
bool roles_is_server(struct roles *roles, const struct endpoint *end,
                     const struct endpoint *far_end);
