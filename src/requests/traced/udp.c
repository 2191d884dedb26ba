#include "requests/traced/udp.h"

#include <stdlib.h>

#include "requests/traced/connection_chunks.h"
#include "requests/traced/consumer.h"
#include "requests/traced/packets.h"
#include "requests/traced/payloads.h"
#include "requests/traced/sockets.h"

/* Ports from here up are those that kernels hand out. */
#define EPHEMERAL_PORT_MIN 32768
/* No hook shows a close, and flows come and go by the thousand. */
#define KEPT_NS (2 * SILENCE_NS)
/* How far out of order CPUs may announce the datagrams that they queue at the same moment. */
#define DISORDER_MAX 8
#define SENDER_SLOTS 1021

struct udp {
    const struct traffic_context *context;
    /* By thread: the send call whose datagram has not left yet. */
    struct sender {
        uint64_t socket;
        int64_t call_ns;
        uint32_t tid;
    } senders[SENDER_SLOTS];
};

/* By its address. Its queue holds the datagrams of many flows. */
struct udp_socket {
    struct socket_entry entry;
    struct unread_queue unread;
    int64_t active_ns;
    uint32_t inode;
    uint32_t user_tid, user_pid; /* who last used it */
    uint32_t surplus_tid;        /* its last reader, if more were then known than the kernel held */
    bool was_asked;              /* some peer has spoken first */
    bool left_more;              /* its last read left datagrams in the queue */
    struct inbound early_read;   /* whose datagram has not been seen; `read_ns` is 0 for none */
    uint32_t early_payload;
    /* With --feed: */
    bool knows_drops;
    uint32_t drops, reads_unmatched;
};

struct udp_flow {
    struct socket_entry entry;
    struct connection *connection;
    uint32_t inode; /* of its socket; 0 until that is seen */
    uint32_t ifindex;
    int64_t left_ns;
};

static bool expire_socket(const struct traffic_context *context, void *entry, int64_t now_ns,
                          bool is_last)
{
    struct udp_socket *socket = entry;
    int64_t silent_ns = now_ns - socket->active_ns;
    (void)context;
    if (silent_ns >= SILENCE_NS)
        socket->early_read.read_ns = 0;
    return is_last || silent_ns >= (socket->unread.count ? IDLE_KEPT_NS : KEPT_NS);
}

static void interrupt_socket(void *entry)
{
    struct udp_socket *socket = entry;
    unread_drop(&socket->unread, socket->unread.count);
    socket->early_read.read_ns = 0;
    socket->reads_unmatched++;
}

static void clean_up_socket(void *entry)
{
    free(((struct udp_socket *)entry)->unread.items);
}

static bool expire_flow(const struct traffic_context *context, void *entry, int64_t now_ns,
                        bool is_last)
{
    (void)context;
    return connection_expire(((struct udp_flow *)entry)->connection,
                             &(struct ending){OUTCOME_PENDING, .end_ns = now_ns}, now_ns, is_last,
                             KEPT_NS);
}

static void interrupt_flow(void *entry)
{
    struct udp_flow *flow = entry;
    connection_interrupt(flow->connection, false);
    flow->left_ns = 0;
}

static void clean_up_flow(void *entry)
{
    connection_free(((struct udp_flow *)entry)->connection);
}

static const struct socket_type socket_type = {sizeof(struct udp_socket), expire_socket,
                                               interrupt_socket, clean_up_socket};
static const struct socket_type flow_type = {sizeof(struct udp_flow), expire_flow, interrupt_flow,
                                             clean_up_flow};

struct udp *udp_new(const struct traffic_context *context)
{
    struct udp *udp = calloc(1, sizeof(*udp));
    if (udp)
        udp->context = context;
    return udp;
}

/* The next socket often has a closed one's address, and only its inode tells them apart. */
static struct udp_socket *find_socket(const struct udp *udp, const struct trace_header *event,
                                      uint64_t address, uint32_t inode)
{
    struct trace_flow key = key_of_address(address);
    struct udp_socket *socket = sockets_get(udp->context->sockets, &socket_type, &key);
    if (!socket)
        return NULL;
    if (inode && inode != socket->inode) {
        clean_up_socket(socket);
        *socket = (struct udp_socket){socket->entry, .inode = inode};
    }
    socket->active_ns = (int64_t)event->time_ns;
    return socket;
}

static void note_user(struct udp_socket *socket, const struct trace_header *event, uint32_t pid)
{
    if (event->tid) {
        socket->user_tid = event->tid;
        socket->user_pid = pid;
    }
}

/*
 * A client speaks first. But a flow's first datagram may be a late reply, or answer one from before
 * the trace, so ports that leave no doubt come before that.
 */
static bool serves_flow(struct udp_socket *socket, const struct trace_packet *first)
{
    uint16_t local = first->flow.local_port, remote = first->flow.remote_port;
    bool chose_port = first->header.flags & SOCKET_CHOSE_PORT;
    if (chose_port && local < EPHEMERAL_PORT_MIN && remote >= EPHEMERAL_PORT_MIN)
        return true;
    if (!(first->header.flags & SOCKET_SERVES) ||
        (!chose_port && remote < EPHEMERAL_PORT_MIN && remote < local))
        return false;
    socket->was_asked |= first->header.kind == TRACE_ARRIVED || socket->early_read.read_ns;
    return socket->was_asked;
}

static struct udp_flow *add_flow(const struct udp *udp, const struct trace_header *event,
                                 const struct trace_flow *key, bool serves)
{
    struct connection_setup setup = {*key, serves, .is_unconnected = event->flags & SOCKET_SERVES};
    struct connection *connection = connection_new(udp->context, &setup, (int64_t)event->time_ns);
    struct udp_flow *flow = connection ? sockets_get(udp->context->sockets, &flow_type, key) : NULL;
    if (flow)
        flow->connection = connection;
    else
        connection_free(connection);
    return flow;
}

/* Sockets that chose one port may share its flows; a port that the kernel hands out has one. */
static struct udp_flow *find_flow(const struct udp *udp, struct udp_socket *socket,
                                  const struct trace_packet *event)
{
    struct udp_flow *flow = sockets_find(udp->context->sockets, &flow_type, &event->flow);
    if (flow && flow->inode && event->inode && flow->inode != event->inode &&
        !(event->header.flags & SOCKET_CHOSE_PORT)) {
        int64_t end_ns = connection_active_ns(flow->connection);
        connection_end(flow->connection, &(struct ending){OUTCOME_CLOSED, .end_ns = end_ns});
        sockets_remove(udp->context->sockets, flow);
        flow = NULL;
    }
    if (!flow)
        flow = add_flow(udp, &event->header, &event->flow, serves_flow(socket, event));
    if (flow && !flow->inode)
        flow->inode = event->inode;
    return flow;
}

static void deliver(const struct udp *udp, struct udp_socket *socket, struct udp_flow *flow,
                    struct inbound read, struct seen_bytes seen, const struct unread *datagram,
                    int64_t now_ns)
{
    uint32_t ticket = datagram->arrival.ticket;
    if (ticket && socket->reads_unmatched > 1)
        consumer_missed_before(udp->context->consumer, ticket);
    socket->reads_unmatched = 0;
    read.first = read.last = datagram->arrival;
    read.is_marked = datagram->is_marked;
    if (!seen.size)
        seen = payloads_kept(udp->context->payloads, datagram->payload);
    seen.size = min_size(seen.size, read.bytes);
    connection_read(flow->connection, &read, NULL, seen);
    /* No reply is awaited, and a feed's packets must stay in order. */
    if (ticket)
        connection_end(flow->connection, &(struct ending){OUTCOME_OK, .end_ns = now_ns});
    connection_settle(flow->connection, now_ns);
}

/* Gives a read that found no datagram to the flow that now shows itself. */
static void deliver_early_read(const struct udp *udp, struct udp_socket *socket,
                               struct udp_flow *flow, const struct unread *datagram, int64_t now_ns)
{
    deliver(udp, socket, flow, socket->early_read,
            payloads_kept(udp->context->payloads, socket->early_payload), datagram, now_ns);
    socket->early_read.read_ns = 0;
}

static uint32_t take_ticket(const struct udp *udp, struct udp_socket *socket,
                            const struct trace_packet *event)
{
    struct consumer *consumer = udp->context->consumer;
    if (!consumer)
        return 0;
    const struct trace_datagram *datagram = (const struct trace_datagram *)event;
    int32_t dropped = socket->knows_drops ? (int32_t)(datagram->socket_drops - socket->drops) : 0;
    socket->knows_drops = true;
    socket->drops = datagram->socket_drops;
    return consumer_arrived(consumer, datagram, dropped > 0 ? (uint32_t)dropped : 0);
}

static void add_arrival(struct udp *udp, struct udp_socket *socket,
                        const struct trace_packet *event)
{
    struct udp_flow *flow = find_flow(udp, socket, event);
    if (!flow)
        return;
    connection_add_packet(flow->connection, event);
    struct payloads *payloads = udp->context->payloads;
    struct unread datagram = {.arrival = packets_arrival(udp->context, event),
                              .end = event->bytes,
                              .is_marked = is_marked(udp->context, event->mark),
                              .payload =
                                  payloads_keep(payloads, payloads_of_packet(payloads, event)),
                              .is_served = connection_serves(flow->connection),
                              .flow = event->flow};
    struct arrival *arrival = &datagram.arrival;
    arrival->readable_ns = (int64_t)event->header.time_ns;
    arrival->ticket = take_ticket(udp, socket, event);
    struct unread *queued;
    /* A spinning reader can take a datagram before the kernel announces it. */
    if (arrival->entered_ns && arrival->entered_ns < socket->early_read.read_ns)
        deliver_early_read(udp, socket, flow, &datagram, arrival->readable_ns);
    else if ((queued = unread_add(&socket->unread, UNREAD_MAX)) != NULL)
        *queued = datagram;
}

/* Puts first the earliest datagram that may have these bytes. False if none may. */
static bool find_by_content(const struct udp *udp, struct unread_queue *unread,
                            struct seen_bytes seen)
{
    for (uint32_t i = 0; i < min_size(unread->count, DISORDER_MAX); i++) {
        struct unread found = *unread_at(unread, i);
        struct seen_bytes kept = payloads_kept(udp->context->payloads, found.payload);
        size_t size = min_size(kept.size, seen.size);
        if (size && memcmp(kept.bytes, seen.bytes, size) != 0)
            continue;
        for (; i; i--)
            *unread_at(unread, i) = *unread_at(unread, i - 1);
        *unread_at(unread, 0) = found;
        return true;
    }
    return false;
}

/* No hook names the datagram that a read took, so they are matched by order, size and bytes. */
static void add_read(struct udp *udp, struct udp_socket *socket, const struct trace_call *call)
{
    struct unread_queue *unread = &socket->unread;
    uint32_t still_queued = call->written;
    struct inbound read = inbound_of(call);
    struct seen_bytes seen = payloads_of_call(udp->context->payloads, call);
    read.is_batch = (call->header.flags & READ_MAY_BATCH) && socket->left_more;
    socket->left_more = still_queued > 0;
    /* More are known than the kernel holds: a read was missed, or another thread's is under way. */
    bool has_surplus = unread->count > still_queued + 1;
    bool missed =
        unread->count > still_queued + 2 || (has_surplus && socket->surplus_tid == read.tid);
    socket->surplus_tid = has_surplus && !missed ? read.tid : 0;
    socket->reads_unmatched += 1U + missed;
    if (missed)
        unread_drop(unread, unread->count - still_queued - 1);
    if (unread->count < still_queued || !find_by_content(udp, unread, seen) ||
        unread_at(unread, 0)->end < call->bytes) {
        socket->early_read = read;
        socket->early_payload = payloads_keep(udp->context->payloads, seen);
        return;
    }
    struct unread datagram = *unread_at(unread, 0);
    unread_drop(unread, 1);
    /* It may have waited for so long that its flow was forgotten. */
    struct udp_flow *flow = sockets_find(udp->context->sockets, &flow_type, &datagram.flow);
    if (flow || (flow = add_flow(udp, &call->header, &datagram.flow, datagram.is_served)) != NULL)
        deliver(udp, socket, flow, read, seen, &datagram, read.read_ns);
}

static void add_departure(struct udp *udp, struct udp_socket *socket,
                          const struct trace_packet *event)
{
    int64_t now = (int64_t)event->header.time_ns;
    /* One that waited for ARP is queued by no thread, so no thread is blamed for the wait. */
    note_user(socket, &event->header, event->pid);
    struct udp_flow *flow = socket->user_tid ? find_flow(udp, socket, event) : NULL;
    /* A device below a bond or a VLAN sees it again; after long, the route has changed. */
    if (!flow ||
        (flow->left_ns && event->ifindex != flow->ifindex && now - flow->left_ns < SILENCE_NS))
        return;
    flow->left_ns = now;
    flow->ifindex = event->ifindex;
    connection_add_packet(flow->connection, event);
    if (socket->early_read.read_ns && connection_serves(flow->connection))
        deliver_early_read(udp, socket, flow,
                           &(struct unread){.is_marked = is_marked(udp->context, event->mark)},
                           now);

    const struct traced_request *last = connection_newest(flow->connection);
    uint64_t start = last && has_out(last) ? last->out.left_end : 0;
    struct sender *sender = &udp->senders[socket->user_tid % SENDER_SLOTS];
    bool called = sender->tid == socket->user_tid && sender->socket == event->socket &&
                  sender->call_ns <= (int64_t)event->middle_ns;
    struct outbound send =
        outbound_of(&event->header, socket->user_pid, called ? sender->call_ns : 0, start);
    send.last_call_ns = called ? send.call_ns : (int64_t)event->middle_ns;
    if (sender->tid == socket->user_tid)
        sender->socket = 0;
    struct traced_request *traced = connection_send(
        flow->connection, &send,
        (struct written){event->bytes, 0, payloads_of_packet(udp->context->payloads, event)});
    if (traced)
        packets_add_departure(udp->context, traced, event, start + event->bytes, false);
    connection_settle(flow->connection, now);
}

void udp_add_packet(struct udp *udp, const struct trace_packet *event)
{
    struct udp_socket *socket = find_socket(udp, &event->header, event->socket, event->inode);
    if (socket)
        (event->header.kind == TRACE_ARRIVED ? add_arrival : add_departure)(udp, socket, event);
}

void udp_add_call(struct udp *udp, const struct trace_call *call)
{
    const struct trace_header *event = &call->header;
    struct udp_socket *socket = find_socket(udp, event, call->socket, call->inode);
    if (!socket)
        return;
    note_user(socket, event, call->pid);
    if (event->kind == TRACE_READ)
        add_read(udp, socket, call);
    else
        udp->senders[event->tid % SENDER_SLOTS] =
            (struct sender){call->socket, (int64_t)event->time_ns, event->tid};
}
