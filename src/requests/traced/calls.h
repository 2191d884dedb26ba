/* Tells the holders of each read and send, and which served request a call to a service is for. */
#pragma once

#include "requests/holders/upstream.h"
#include "requests/traced/context.h"
#include "requests/traced/stamps.h"

/* Of one connection. Zero-initialise, and set the first three. */
struct socket_calls {
    const struct trace_flow *key;
    bool serves, is_multiplexed;
    bool was_blocked; /* the far end's window, or the path's, held some of the call back */
    bool is_shared;   /* several threads have read its requests */
    uint32_t reader_tid;
    const char *service, *ahead_name;
    const char *called_name; /* the far end's, once a UDP socket that serves has called it */
    struct upstream upstream;
};

/* NULL when memory runs out. Free it with free(). */
struct calls *calls_new(void);
bool calls_were_made(const struct calls *calls);
/* Whether any was made for a request. */
bool calls_have_tiers(const struct calls *calls);
/* For struct holders. */
struct request_view calls_look_up(struct request_ref ref);
/* The server's address. */
const char *calls_service(const struct traffic_context *context, struct socket_calls *socket);

void calls_connect(const struct traffic_context *context, struct socket_calls *socket,
                   const struct trace_state *event);
/* No reply will come to that call, or with NULL to the socket's latest. */
void calls_give_up(const struct traffic_context *context, struct socket_calls *socket,
                   struct traced_request *call, int64_t now_ns);
/* `traced` is the request that took the bytes, or NULL. */
void calls_read(const struct traffic_context *context, struct socket_calls *socket,
                const struct inbound *read, struct traced_request *traced);
void calls_send(const struct traffic_context *context, struct socket_calls *socket,
                const struct outbound *send, struct traced_request *traced, bool has_several);
