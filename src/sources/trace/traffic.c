#include "sources/trace/traffic.h"

#include <netinet/tcp.h>

#define UNREAD_MAX 8192
/* Of a connection that no traced thread has touched: it may belong to some other process. */
#define UNCLAIMED_UNREAD_MAX 64

static struct conversation *find(struct traffic *traffic, const struct trace_header *event,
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

/* A UDP socket's queue holds datagrams of many conversations, so it has an entry of its own. */
static struct conversation *find_udp_socket(struct traffic *traffic,
                                            const struct trace_header *event, uint64_t socket)
{
    struct trace_flow key = {.local = {(uint32_t)socket, (uint32_t)(socket >> 32)}, .is_udp = 1};
    struct conversation *queue = find(traffic, event, &key);
    if (queue)
        queue->active_ns = (int64_t)event->time_ns;
    return queue;
}

static bool is_marked(const struct traffic *traffic, uint32_t mark)
{
    return traffic->pairer.needs_mark && mark == traffic->mark;
}

static void add_hook(struct packet *packet, const char *name, uint64_t time_ns, int64_t offset_ns)
{
    if (time_ns)
        packet->hooks[packet->hook_count++] =
            (struct packet_hook){name, (int64_t)time_ns + offset_ns};
}

/* Numbers the packet, and shows it if the raw view is on. */
static struct packet_mark show_packet(struct traffic *traffic, struct conversation *conversation,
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
        return mark;
    bool outbound = event->header.kind == TRACE_LEFT, is_reply = outbound == conversation->serves;
    if (!is_reply && (conversation->request_answered || !conversation->request_packet.number)) {
        conversation->request_packet = mark;
        conversation->request_marked = false;
    }
    conversation->request_answered = is_reply;
    conversation->request_marked |= is_marked(traffic, event->mark);
    if (traffic->pairer.needs_mark && !conversation->request_marked)
        return mark;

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
    const char *socket = event->flow.is_udp ? "sk_data_ready" : "tcp_probe";
    add_hook(&packet, outbound ? "__tcp_transmit_skb" : entries[event->entry_hook], event->first_ns,
             offset);
    add_hook(&packet, outbound ? "net_dev_queue" : transport, event->middle_ns, offset);
    add_hook(&packet, outbound ? "net_dev_start_xmit" : socket, event->header.time_ns, offset);
    sink_packet(&traffic->pairer.context->sink, &packet);
    return mark;
}

static void note_call(struct traffic *traffic, struct conversation *conversation,
                      const struct turn *turn, const struct trace_header *event, uint32_t pid,
                      int64_t time_ns)
{
    conversation->in_use = true;
    ledger_add_call(traffic->pairer.ledger, event->tid, pid, event->cpu,
                    (struct socket_call){
                        {time_ns, time_ns}, turn ? turn->serial : 0, conversation->ahead_name});
}

static void segment_arrived(struct traffic *traffic, const struct trace_packet *event)
{
    struct conversation *conversation = find(traffic, &event->header, &event->flow);
    traffic->last_arrived[event->header.cpu] = NULL;
    if (!conversation)
        return;
    show_packet(traffic, conversation, event);
    uint32_t end = event->sequence + event->bytes;
    bool known = conversation->arrived_known,
         old = known && !position_before(conversation->arrived_end, end);
    if (old && (!conversation->has_holes ||
                (conversation->read_known && !position_before(conversation->read_end, end))))
        return; /* a needless retransmit */
    bool after_hole =
        known && position_before(conversation->arrived_end, event->sequence) &&
        !(conversation->read_known && !position_before(conversation->read_end, event->sequence));
    conversation->has_holes |= after_hole;
    if (!old)
        conversation->arrived_end = end;
    conversation->arrived_known = true;

    struct unread *unread =
        unread_add(&conversation->unread, conversation->in_use ? UNREAD_MAX : UNCLAIMED_UNREAD_MAX);
    if (!unread)
        return;
    int64_t transport_ns = (int64_t)(event->middle_ns ? event->middle_ns : event->header.time_ns);
    unread->arrival =
        (struct arrival){(int64_t)event->first_ns, transport_ns, 0, event->header.cpu};
    unread->start = event->sequence;
    unread->end = end;
    unread->is_pushed = event->header.flags & PACKET_PUSHED;
    unread->is_marked = is_marked(traffic, event->mark);
    unread->fills_hole = old;
    traffic->last_arrived[event->header.cpu] = conversation;
}

static void became_readable(struct traffic *traffic, const struct trace_header *event)
{
    struct conversation *conversation = traffic->last_arrived[event->cpu];
    traffic->last_arrived[event->cpu] = NULL;
    if (conversation && conversation->unread.count > 0)
        unread_at(&conversation->unread, conversation->unread.count - 1)->arrival.readable_ns =
            (int64_t)event->time_ns;
}

/*
 * Finds the packets that brought the bytes just read. The wait is timed from the packet that ended
 * the sender's first write among them: later ones only joined data that was already waiting.
 */
static bool take_arrivals(struct conversation *conversation, struct inbound *read, uint32_t end)
{
    struct unread_queue *queue = &conversation->unread;
    bool marked = false, whole = false, holes = conversation->has_holes;
    uint32_t finished = 0;
    for (uint32_t i = 0; i < queue->count; i++) {
        const struct unread *unread = unread_at(queue, i);
        if (!position_before(unread->start, end) && !holes)
            break;
        finished += i == finished && !position_before(end, unread->end);
        if (!position_before(unread->start, end) || !position_before(read->position, unread->end)) {
            /* Data that waited behind a hole was held until a retransmit filled it. */
            if (unread->fills_hole && arrival_start(&read->first) &&
                position_before(unread->start, end)) {
                read->last = unread->arrival;
                read->had_hole = true;
            }
            continue;
        }
        if (!arrival_start(&read->first))
            read->first = unread->arrival;
        if (!whole || unread->fills_hole)
            read->last = unread->arrival;
        read->had_hole |= unread->fills_hole;
        whole |= unread->is_pushed;
        marked |= unread->is_marked;
    }
    unread_drop(queue, finished);
    conversation->has_holes &= queue->count > 0;
    return marked;
}

static struct inbound inbound_of(const struct trace_call *call)
{
    return (struct inbound){.copy_ns = (int64_t)call->copy_ns,
                            .read_ns = (int64_t)call->header.time_ns,
                            .bytes = call->bytes,
                            .cache_misses = call->cache_misses,
                            .tid = call->header.tid,
                            .pid = call->pid};
}

/* The receiver has since said that it had the data, so the retransmit mended no loss. */
static void discount_retransmit(struct conversation *conversation, const struct trace_call *call)
{
    struct turn *turn = conversation->current;
    if (turn && turn->out.resent_ns &&
        turn->out.needless_retransmits != call->needless_retransmits) {
        turn->out.resent_ns = 0;
        pairer_forget_explanation(turn);
    }
}

static void stream_read(struct traffic *traffic, const struct trace_call *call)
{
    struct conversation *conversation = find(traffic, &call->header, &call->flow);
    if (!conversation)
        return;
    struct inbound read = inbound_of(call);
    uint32_t from = conversation->read_known     ? conversation->read_end
                    : conversation->unread.count ? unread_at(&conversation->unread, 0)->start
                                                 : call->position;
    if (!call->bytes)
        read.bytes = position_before(from, call->position) ? call->position - from : 0;
    conversation->read_end = call->position;
    conversation->read_known = true;
    if (!read.bytes)
        return;
    read.position = call->position - (uint32_t)read.bytes;
    bool marked = take_arrivals(conversation, &read, call->position);
    discount_retransmit(conversation, call);
    struct turn *turn = pairer_read(&traffic->pairer, conversation, &read, call->written);
    if (turn)
        turn->is_marked |= marked || is_marked(traffic, call->mark);
    note_call(traffic, conversation, turn, &call->header, call->pid, read.read_ns);
    pairer_settle(&traffic->pairer, conversation, read.read_ns);
}

static struct outbound outbound_of(uint32_t tid, uint32_t pid, int64_t call_ns, uint32_t start,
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

static void stream_send(struct traffic *traffic, const struct trace_call *call)
{
    struct conversation *conversation =
        call->bytes ? find(traffic, &call->header, &call->flow) : NULL;
    if (!conversation)
        return;
    int64_t now = (int64_t)call->header.time_ns;
    struct outbound send =
        outbound_of(call->header.tid, call->pid, now, call->position, call->bytes);
    send.first_hold = send.hold = (uint8_t)call->hold;
    send.cache_misses = call->cache_misses;
    send.needless_retransmits = call->needless_retransmits;
    discount_retransmit(conversation, call);
    struct turn *turn = pairer_send(&traffic->pairer, conversation, &send);
    if (turn)
        turn->is_marked |= is_marked(traffic, call->mark);
    note_call(traffic, conversation, turn, &call->header, call->pid, now);
    pairer_settle(&traffic->pairer, conversation, now);
}

static struct departure departure_of(struct traffic *traffic, const struct trace_packet *event)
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

/* Sent by another context, or by a later call than the one that wrote its first byte. */
static bool was_held(const struct turn *turn, const struct trace_packet *event)
{
    const struct outbound *out = &turn->out;
    if (!event->middle_ns)
        return false;
    bool by_later_call =
        position_before(out->left_end, out->last_call_start) && out->first_hold != HOLD_NONE;
    return event->header.tid != out->last_tid || turn->end_known || by_later_call;
}

static void add_departure(struct turn *turn, struct departure departure, uint32_t end)
{
    struct outbound *out = &turn->out;
    if (!out->first.left_ns)
        out->first = departure;
    out->last = departure;
    out->was_held |= departure.was_held;
    out->left_end =
        turn->end_known && position_before(out->promised_end, end) ? out->promised_end : end;
}

/* Data that no hook saw being written, as from sendfile on older kernels. */
static void imply_send(struct traffic *traffic, struct conversation *conversation,
                       const struct trace_packet *event)
{
    const struct turn *last = conversation->turns ? conversation->last_turn : NULL;
    bool expected =
        last && last->has_out && position_before(event->sequence, last->out.promised_end);
    for (const struct turn *turn = conversation->turns; turn && !expected; turn = turn->next)
        expected = turn->has_out && position_before(event->sequence, turn->out.promised_end);
    uint32_t tid = event->header.tid       ? event->header.tid
                   : last && last->has_out ? last->out.last_tid
                                           : 0;
    if (expected || (!tid && !(last && last->has_in && conversation->serves)))
        return;
    struct outbound send = outbound_of(tid, event->pid, 0, event->sequence, event->bytes);
    send.last_call_ns = (int64_t)(event->middle_ns ? event->middle_ns : event->header.time_ns);
    const struct turn *turn = pairer_send(&traffic->pairer, conversation, &send);
    if (event->header.tid)
        note_call(traffic, conversation, turn, &event->header, event->pid, send.last_call_ns);
}

static void segment_left(struct traffic *traffic, const struct trace_packet *event)
{
    struct conversation *conversation = find(traffic, &event->header, &event->flow);
    if (!conversation)
        return;
    show_packet(traffic, conversation, event);
    uint32_t end = event->sequence + event->bytes;
    int64_t now = (int64_t)event->header.time_ns;
    bool repeated =
        conversation->left_known && position_before(event->sequence, conversation->left_end);
    /* A bond or a VLAN passes the packet on to the device below it. */
    bool passed_down = repeated && event->ifindex != conversation->ifindex;
    if (!repeated) {
        conversation->ifindex = event->ifindex;
        imply_send(traffic, conversation, event);
    }
    if (!conversation->left_known || position_before(conversation->left_end, end))
        conversation->left_end = end;
    conversation->left_known = true;

    struct departure departure = departure_of(traffic, event);
    for (struct turn *turn = conversation->turns; turn; turn = turn->next) {
        struct outbound *out = &turn->out;
        if (turn->has_out && !position_before(out->start, end))
            break;
        if (!turn->has_out ||
            (turn->end_known && !position_before(event->sequence, out->promised_end)))
            continue;
        if (repeated && !passed_down && position_before(event->sequence, out->left_end))
            out->resent_ns = now;
        if (passed_down && end == out->left_end && !out->resent_ns) {
            departure.was_held = out->last.was_held;
            if (out->first.left_ns == out->last.left_ns)
                out->first.left_ns = now;
            out->last.left_ns = now;
        } else if (position_before(out->left_end, end)) {
            departure.was_held = was_held(turn, event);
            add_departure(turn, departure, end);
        }
        turn->is_marked |= is_marked(traffic, event->mark);
        turn->active_ns = now;
        pairer_forget_explanation(turn);
    }
    pairer_settle(&traffic->pairer, conversation, now);
}

static void state_changed(struct traffic *traffic, const struct trace_call *event)
{
    struct conversation *conversation =
        conversations_find(&traffic->pairer.conversations, &event->flow, false);
    int64_t now = (int64_t)event->header.time_ns;
    uint32_t after = event->position, before = event->bytes;
    if (after == TCP_ESTABLISHED) {
        /* The same addresses may be in use again. */
        if (conversation) {
            pairer_end(&traffic->pairer, conversation, OUTCOME_CLOSED,
                       conversation->closed_ns ? conversation->closed_ns : now);
            conversation_reset(conversation);
        }
        conversation = find(traffic, &event->header, &event->flow);
        if (conversation)
            conversation->serves = before == TCP_SYN_RECV;
    } else if (conversation) {
        if (!conversation->closing)
            conversation->closing =
                after == TCP_CLOSE && before == TCP_ESTABLISHED ? OUTCOME_RESET : OUTCOME_CLOSED;
        /* The program may yet read what is queued, so the turns end a little later. */
        if (after == TCP_CLOSE)
            conversation->closed_ns = conversation->active_ns = now;
    }
}

static void deliver_datagram(struct traffic *traffic, const struct trace_header *event,
                             const struct trace_flow *flow, const struct inbound *read,
                             uint16_t cpu, bool marked)
{
    struct conversation *conversation = find(traffic, event, flow);
    if (!conversation)
        return;
    struct turn *turn = pairer_read(&traffic->pairer, conversation, read, 0);
    if (turn)
        turn->is_marked |= marked;
    note_call(traffic, conversation, turn, &(struct trace_header){.tid = read->tid, .cpu = cpu},
              read->pid, read->read_ns);
    pairer_settle(&traffic->pairer, conversation, (int64_t)event->time_ns);
}

/* Gives a read that found no datagram to the conversation that now shows itself. */
static void deliver_early_read(struct traffic *traffic, struct conversation *queue,
                               const struct trace_packet *event, struct arrival arrival)
{
    struct inbound read = queue->early_read->in;
    uint16_t cpu = read.last.cpu;
    pairer_drop_turn(&traffic->pairer, queue->early_read);
    queue->early_read = NULL;
    read.first = read.last = arrival;
    deliver_datagram(traffic, &event->header, &event->flow, &read, cpu,
                     is_marked(traffic, event->mark));
}

static void datagram_arrived(struct traffic *traffic, const struct trace_packet *event)
{
    struct conversation *queue = find_udp_socket(traffic, &event->header, event->socket);
    struct conversation *shown =
        traffic->shows_packets ? find(traffic, &event->header, &event->flow) : queue;
    if (!queue || !shown)
        return;
    show_packet(traffic, shown, event);
    struct arrival arrival = {(int64_t)event->first_ns, 0, (int64_t)event->header.time_ns,
                              event->header.cpu};
    /* A spinning reader can take a datagram before the kernel announces it. */
    if (queue->early_read && arrival.entered_ns &&
        arrival.entered_ns < queue->early_read->in.read_ns) {
        deliver_early_read(traffic, queue, event, arrival);
        return;
    }
    struct unread *unread = unread_add(&queue->unread, UNREAD_MAX);
    if (unread)
        *unread = (struct unread){.arrival = arrival,
                                  .end = event->bytes,
                                  .is_marked = is_marked(traffic, event->mark),
                                  .flow = event->flow};
}

/* No hook names the datagram that a read took, so they are matched in order, by size and count. */
static void datagram_read(struct traffic *traffic, const struct trace_call *call)
{
    struct conversation *queue = find_udp_socket(traffic, &call->header, call->socket);
    if (!queue)
        return;
    struct unread_queue *unread = &queue->unread;
    struct inbound read = inbound_of(call);
    /* More are known than the kernel holds: some read was missed. One more may be just arriving. */
    if (unread->count > call->written + 2)
        unread_drop(unread, unread->count - call->written - 1);
    bool unseen_ahead = unread->count + 1 <= call->written;
    if (unread->count > 0 && !unseen_ahead && unread_at(unread, 0)->end >= call->bytes) {
        struct unread taken = *unread_at(unread, 0);
        unread_drop(unread, 1);
        read.first = read.last = taken.arrival;
        deliver_datagram(traffic, &call->header, &taken.flow, &read, call->header.cpu,
                         taken.is_marked);
        return;
    }
    if (!queue->early_read)
        queue->early_read = pairer_new_turn(&traffic->pairer);
    read.last.cpu = call->header.cpu;
    if (queue->early_read)
        queue->early_read->in = read;
}

static void datagram_send(struct traffic *traffic, const struct trace_call *call)
{
    struct thread_record *thread = ledger_thread(traffic->pairer.ledger, call->header.tid);
    if (thread) {
        thread->udp_socket = call->socket;
        thread->udp_call_ns = (int64_t)call->header.time_ns;
    }
}

static void datagram_left(struct traffic *traffic, const struct trace_packet *event)
{
    struct conversation *conversation =
        event->header.tid ? find(traffic, &event->header, &event->flow) : NULL;
    struct conversation *queue =
        conversation ? find_udp_socket(traffic, &event->header, event->socket) : NULL;
    /* A device below a bond or a VLAN sees the datagram again. */
    if (!queue || (conversation->left_known && event->ifindex != conversation->ifindex))
        return;
    conversation->left_known = true;
    conversation->ifindex = event->ifindex;
    show_packet(traffic, conversation, event);
    if (queue->early_read && conversation->serves)
        deliver_early_read(traffic, queue, event, (struct arrival){0});

    struct thread_record *thread = ledger_thread(traffic->pairer.ledger, event->header.tid);
    bool called = thread && thread->udp_socket == event->socket &&
                  thread->udp_call_ns <= (int64_t)event->middle_ns;
    const struct turn *current = conversation->current;
    uint32_t start = current && current->has_out ? current->out.left_end : 0;
    struct outbound send = outbound_of(event->header.tid, event->pid,
                                       called ? thread->udp_call_ns : 0, start, event->bytes);
    send.last_call_ns = called ? send.call_ns : (int64_t)event->middle_ns;
    if (thread)
        thread->udp_socket = 0;
    struct turn *turn = pairer_send(&traffic->pairer, conversation, &send);
    if (turn) {
        add_departure(turn, departure_of(traffic, event), send.promised_end);
        turn->is_marked |= is_marked(traffic, event->mark);
        turn->active_ns = (int64_t)event->header.time_ns;
    }
    note_call(traffic, conversation, turn, &event->header, event->pid, send.last_call_ns);
    pairer_settle(&traffic->pairer, conversation, (int64_t)event->header.time_ns);
}

void traffic_add(struct traffic *traffic, const struct trace_header *event)
{
    const struct trace_packet *packet = (const struct trace_packet *)event;
    const struct trace_call *call = (const struct trace_call *)event;
    switch (event->kind) {
    case TRACE_ARRIVED:
        (packet->flow.is_udp ? datagram_arrived : segment_arrived)(traffic, packet);
        break;
    case TRACE_READABLE:
        became_readable(traffic, event);
        break;
    case TRACE_LEFT:
        (packet->flow.is_udp ? datagram_left : segment_left)(traffic, packet);
        break;
    case TRACE_READ:
        traffic->reads++;
        (call->flow.is_udp ? datagram_read : stream_read)(traffic, call);
        break;
    case TRACE_SEND:
        traffic->sends++;
        (call->flow.is_udp ? datagram_send : stream_send)(traffic, call);
        break;
    default:
        state_changed(traffic, call);
    }
}

void traffic_sweep(struct traffic *traffic, int64_t now_ns)
{
    memset(traffic->last_arrived, 0,
           traffic->pairer.ledger->cpu_count * sizeof(struct conversation *));
    pairer_sweep(&traffic->pairer, now_ns);
}
