#include "requests/traced/traffic.h"

#include <stdlib.h>

#include "requests/holders/goroutines.h"
#include "requests/holders/holder_causes.h"
#include "requests/holders/references.h"
#include "requests/traced/calls.h"
#include "requests/traced/connection.h"
#include "requests/traced/listeners.h"
#include "requests/traced/packets.h"
#include "requests/traced/payloads.h"
#include "requests/traced/reaction.h"
#include "requests/traced/sampling.h"
#include "requests/traced/sockets.h"
#include "requests/traced/tcp.h"
#include "requests/traced/tls_sessions.h"
#include "requests/traced/udp.h"

struct traffic_context *traffic_new(const struct traffic_context *given)
{
    struct traffic_context *traffic = malloc(sizeof(*traffic));
    if (!traffic)
        return NULL;
    *traffic = *given;
    traffic->sink = &given->source->sink;
    traffic->names = given->source->names;
    bool reacts = given->settings->output.port;
    if (!(traffic->pool = request_pool_new(&traced_source, traffic, given->matcher)) ||
        !(traffic->holders = calloc(1, sizeof(*traffic->holders))) ||
        !(traffic->holders->goroutines =
              goroutines_new(given->activity, traffic->names, given->host)) ||
        (!given->settings->has_plain_stages && !roots_begin(traffic->holders, traffic->sink)) ||
        !(traffic->listeners = listeners_new()) || !(traffic->sockets = sockets_new()) ||
        !(traffic->connections = connections_new()) || !(traffic->calls = calls_new()) ||
        !(traffic->packets = packets_new()) || !(traffic->tcp = tcp_new(traffic)) ||
        !(traffic->udp = udp_new(traffic)) || !(traffic->payloads = payloads_new()) ||
        (given->settings->reads_tls && !(traffic->tls = tls_sessions_new())) ||
        !(traffic->sampling = sampling_new()) ||
        (reacts && !(traffic->reactions = reactions_new(given->settings, traffic->names)))) {
        traffic_free(traffic);
        return NULL;
    }
    traffic->holders->activity = given->activity;
    traffic->holders->look_up = calls_look_up;
    traffic->holders->add_goroutine_call = goroutines_add_call;
    return traffic;
}

void traffic_free(struct traffic_context *traffic)
{
    if (!traffic)
        return;
    sockets_free(traffic->sockets);
    tls_sessions_free(traffic->tls);
    request_pool_free(traffic->pool);
    listeners_free(traffic->listeners);
    tcp_free(traffic->tcp);
    free(traffic->udp);
    free(traffic->reactions);
    free(traffic->packets);
    payloads_free(traffic->payloads);
    free(traffic->sampling);
    free(traffic->calls);
    free(traffic->connections);
    if (traffic->holders) {
        roots_end(traffic->holders);
        goroutines_free(traffic->holders->goroutines);
    }
    free(traffic->holders);
    free(traffic);
}

static void send_waiting(const struct traffic_context *traffic, int64_t now_ns)
{
    if (traffic->holders->references)
        references_advance(traffic->holders->references, now_ns);
}

void traffic_advance(struct traffic_context *traffic, int64_t now_ns)
{
    send_waiting(traffic, now_ns);
    request_pool_emit(traffic->pool, now_ns - EVIDENCE_LAG_NS);
    connections_advance(traffic->connections, now_ns);
}

void traffic_finish(struct traffic_context *traffic, int64_t now_ns)
{
    sockets_expire(traffic, now_ns, true);
    request_pool_emit(traffic->pool, INT64_MAX);
    send_waiting(traffic, INT64_MAX);
    if (traffic->tls)
        tls_sessions_report(traffic->tls, traffic->sink);
}
