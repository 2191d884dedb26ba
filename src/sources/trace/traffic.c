#include "sources/trace/traffic.h"

struct conversation *traffic_find(struct traffic *traffic, const struct trace_header *event,
                                  const struct trace_flow *flow)
{
    struct conversation *conversation =
        conversations_find(&traffic->pairer.conversations, flow, true);
    if (!conversation) {
        traffic->pairer.refused++;
    } else if (!conversation->active_ns) {
        conversation->active_ns = (int64_t)event->time_ns;
        conversation->serves =
            (event->flags & SOCKET_SERVES) ||
            (!flow->is_udp && traffic->listening[port_slot(flow->netns, flow->local_port)]);
    }
    return conversation;
}

static void add_hook(struct packet *packet, const char *name, uint64_t time_ns, int64_t offset_ns)
{
    if (time_ns)
        packet->hooks[packet->hook_count++] =
            (struct packet_hook){name, (int64_t)time_ns + offset_ns};
}

void traffic_add_packet(struct traffic *traffic, struct conversation *conversation,
                        const struct trace_packet *event)
{
    static const char *const entries[] = {
        [ENTRY_GRO] = "napi_gro_receive",
        [ENTRY_GRO_FRAGS] = "napi_gro_frags",
        [ENTRY_NETIF_RX] = "netif_rx",
        [ENTRY_RECEIVE_SKB] = "netif_receive_skb",
        [ENTRY_RECEIVE_LIST] = "netif_receive_skb_list",
    };
    struct packet_mark mark = {++traffic->packets, event->skb};
    if (!traffic->shows_packets)
        return;
    bool outbound = event->header.kind == TRACE_LEFT, is_reply = outbound == conversation->serves;
    if (!is_reply && (conversation->request_answered || !conversation->request_packet.number)) {
        conversation->request_packet = mark;
        conversation->request_marked = false;
    }
    conversation->request_answered = is_reply;
    conversation->request_marked |= traffic_is_marked(traffic, event->mark);
    if (traffic->pairer.needs_mark && !conversation->request_marked)
        return;

    bool linked = is_reply && !conversation->is_multiplexed;
    struct packet packet = {
        .number = mark.number,
        .skb = event->skb,
        .flow = flow_of(&event->flow),
        .is_outbound = outbound,
        .mark = event->mark,
        .sequence = event->sequence,
        .bytes = event->bytes,
        .request_number = linked ? conversation->request_packet.number : 0,
        .request_skb = linked ? conversation->request_packet.skb : 0,
    };
    int64_t offset = traffic->pairer.clock_offset_ns;
    const char *transport = event->flow.is_v6 ? "tcp_v6_rcv" : "tcp_v4_rcv";
    const char *socket = event->flow.is_udp ? traffic->readable_hook : "tcp_probe";
    add_hook(&packet, outbound ? "__tcp_transmit_skb" : entries[event->entry_hook], event->first_ns,
             offset);
    add_hook(&packet, outbound ? "net_dev_queue" : transport, event->middle_ns, offset);
    add_hook(&packet, outbound ? "net_dev_start_xmit" : socket, event->header.time_ns, offset);
    sink_packet(&traffic->pairer.context->sink, &packet);
}

void traffic_note_call(struct traffic *traffic, struct conversation *conversation,
                       const struct turn *turn, const struct trace_header *event, uint32_t pid,
                       int64_t time_ns)
{
    conversation->in_use = true;
    ledger_add_call(traffic->pairer.ledger, event->tid, pid, event->cpu,
                    (struct socket_call){
                        {time_ns, time_ns}, turn ? turn->serial : 0, conversation->ahead_name});
}

struct inbound inbound_of(const struct trace_call *call)
{
    /* Most datagrams are copied with no hook, so a time there may be some earlier read's. */
    return (struct inbound){.copy_ns = call->flow.is_udp ? 0 : (int64_t)call->copy_ns,
                            .read_ns = (int64_t)call->header.time_ns,
                            .bytes = call->bytes,
                            .cache_misses = call->cache_misses,
                            .tid = call->header.tid,
                            .pid = call->pid};
}

struct outbound outbound_of(uint32_t tid, uint32_t pid, int64_t call_ns, uint32_t start,
                            uint32_t bytes)
{
    return (struct outbound){.call_ns = call_ns,
                             .last_call_ns = call_ns,
                             .tid = tid,
                             .pid = pid,
                             .last_tid = tid,
                             .start = start,
                             .last_call_start = start,
                             .promised_end = start + bytes,
                             .left_end = start};
}

struct departure traffic_departure(struct traffic *traffic, const struct trace_packet *event)
{
    struct departure departure = {
        .transmit_ns = (int64_t)event->first_ns,
        .queued_ns = (int64_t)event->middle_ns,
        .left_ns = (int64_t)event->header.time_ns,
        .left_at_once = event->header.flags & PACKET_LEFT_AT_ONCE,
    };
    if (event->header.flags & PACKET_HAS_QDISC)
        departure.qdisc_device = names_keep(traffic->pairer.ledger->names, event->device);
    return departure;
}

void turn_add_departure(struct turn *turn, struct departure departure, uint32_t end)
{
    struct outbound *out = &turn->out;
    if (!out->first.left_ns)
        out->first = departure;
    out->last = departure;
    out->was_held |= departure.was_held;
    out->left_end =
        turn->end_known && position_before(out->promised_end, end) ? out->promised_end : end;
}
