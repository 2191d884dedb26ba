#include "requests/traced/packets.h"

#include <stdlib.h>

#define LEAVING_SLOTS 1021
/* Passing through a device that has nothing queued takes less than this. */
#define QUEUED_MIN_NS (50 * MICROSECOND)

struct packets {
    uint64_t count;
    /* Those that have left their socket's device, and may pass through the host's. */
    struct leaving {
        uint64_t skb;
        int64_t left_ns;
        struct request_ref request;
    } leaving[LEAVING_SLOTS];
};

struct packets *packets_new(void)
{
    return calloc(1, sizeof(struct packets));
}

uint64_t packets_add(struct packets *packets, const struct trace_packet *event)
{
    if (event->header.kind == TRACE_LEFT)
        packets->leaving[event->skb % LEAVING_SLOTS].skb = 0; /* its address has a new user */
    return ++packets->count;
}

uint64_t packets_count(const struct packets *packets)
{
    return packets->count;
}

struct arrival packets_arrival(const struct traffic_context *context,
                               const struct trace_packet *event)
{
    const struct trace_settings *settings = context->settings;
    uint64_t first_ns = event->outer_ns    ? event->outer_ns
                        : event->first_ns  ? event->first_ns
                        : event->middle_ns ? event->middle_ns
                                           : event->header.time_ns;
    struct arrival arrival = {.outer_ns = settings->has_plain_stages ? 0 : (int64_t)event->outer_ns,
                              .entered_ns = (int64_t)event->first_ns,
                              .cpu = event->header.cpu};
    if (context->has_nics)
        arrival.wire = context->host->nic_arrival(context->host->context, event, (int64_t)first_ns);
    return arrival;
}

static void touch(struct traced_request *traced, const struct trace_header *event)
{
    traced->request.active_ns = (int64_t)event->time_ns;
    traced->request.is_explained = false;
}

void packets_add_departure(const struct traffic_context *context, struct traced_request *traced,
                           const struct trace_packet *event, uint64_t end, bool was_held)
{
    struct outbound *out = &traced->out;
    const struct half *sent = sent_half(traced);
    out->last = (struct departure){
        .transmit_ns = (int64_t)event->first_ns,
        .queued_ns = (int64_t)event->middle_ns,
        .left_ns = (int64_t)event->header.time_ns,
        .was_held = was_held,
        .left_at_once = event->header.flags & PACKET_LEFT_AT_ONCE,
    };
    if (event->header.flags & PACKET_HAS_QDISC)
        out->last.qdisc_device = names_keep(context->names, event->device);
    if (!out->first.left_ns)
        out->first = out->last;
    out->forwarded_ns = 0;
    out->forwarded_qdisc = NULL;
    out->forwarded_queueing = (struct span){0};
    out->wire = (struct wire_stamp){0};
    out->was_held |= was_held;
    out->is_marked |= is_marked(context, event->mark);
    out->left_end = sent->end_known && sent->range.end < end ? sent->range.end : end;
    struct leaving *leaving = &context->packets->leaving[event->skb % LEAVING_SLOTS];
    bool is_shared = leaving->skb == event->skb && leaving->left_ns == out->last.left_ns &&
                     leaving->request.serial != traced->request.serial;
    traced->same_packet = is_shared ? leaving->request : (struct request_ref){0};
    *leaving = (struct leaving){event->skb, out->last.left_ns, ref_to(&traced->request)};
    touch(traced, &event->header);
}

/* Goes through the requests whose last packet that is. Start with NULL. */
static struct traced_request *next_owner(const struct packets *packets, uint64_t skb,
                                         const struct traced_request *after)
{
    const struct leaving *leaving = &packets->leaving[skb % LEAVING_SLOTS];
    struct traced_request *traced =
        leaving->skb == skb ? as_traced(request_of(after ? after->same_packet : leaving->request))
                            : NULL;
    return traced && traced->out.last.left_ns == leaving->left_ns ? traced : NULL;
}

void packets_add_wire(const struct traffic_context *context, const struct trace_wire *event)
{
    const struct lookups *host = context->host;
    struct traced_request *traced = next_owner(context->packets, event->skb, NULL);
    if (!traced)
        return;
    struct wire_stamp wire = host->nic_departure(
        host->context, event, max_i64(traced->out.last.left_ns, traced->out.forwarded_ns));
    for (; traced; traced = next_owner(context->packets, event->skb, traced)) {
        traced->out.wire = wire;
        touch(traced, &event->header);
    }
}

static void add_hop(const struct traffic_context *context, struct traced_request *traced,
                    const struct trace_hop *event)
{
    struct outbound *out = &traced->out;
    struct span queueing = {(int64_t)event->queued_ns, (int64_t)event->header.time_ns};
    out->forwarded_ns = queueing.end_ns;
    if ((event->header.flags & PACKET_HAS_QDISC) && queueing.start_ns >= out->last.left_ns &&
        span_length(queueing) >= max_i64(QUEUED_MIN_NS, span_length(out->forwarded_queueing))) {
        out->forwarded_qdisc = names_keep(context->names, event->device);
        out->forwarded_queueing = queueing;
    }
    touch(traced, &event->header);
}

void packets_add_hop(const struct traffic_context *context, const struct trace_hop *event)
{
    for (struct traced_request *traced = NULL;
         !context->settings->has_plain_stages &&
         (traced = next_owner(context->packets, event->skb, traced)) != NULL;)
        add_hop(context, traced, event);
}
