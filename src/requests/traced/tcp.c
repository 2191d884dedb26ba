#include "requests/traced/tcp.h"

#include <netinet/tcp.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "requests/traced/byte_streams.h"
#include "requests/traced/listeners.h"
#include "requests/traced/overflows.h"
#include "requests/traced/sockets.h"

#define UNACCEPTED_MAX 65536
/* A connection is asked about again each time that its wait has grown by this part. */
#define ASK_AGAIN_PART 32
/* A caller that closes this soon after its request may only be marking the end of that. */
#define HALF_CLOSE_NS (5 * MILLISECOND)
/* The program may yet read what a closed connection has queued. */
#define CLOSED_KEPT_NS SECOND
#define UNREAD_KEPT_NS (600 * SECOND)

struct tcp {
    const struct traffic_context *context;
    struct overflows *overflows;
    struct buffer unaccepted;
};

struct unaccepted {
    struct trace_flow flow;
    uint64_t socket;
};

/* By its flow once it is established, and by its address while it connects. */
struct tcp_socket {
    struct socket_entry entry;
    struct connection *connection;
    struct byte_streams *streams; /* NULL while it connects */
    struct ending ending;         /* `end_ns` is when no reply could come any more, or 0 */
    int64_t gave_up_ns; /* when a caller that had been waiting closed, if only for writing */
    uint16_t called_port;
    bool is_new, is_closed;
    bool is_traced; /* its listener, or /proc, shows that it is a traced process's */
};

static void clean_up(void *entry)
{
    struct tcp_socket *socket = entry;
    byte_streams_free(socket->streams);
    connection_free(socket->connection);
}

static struct ending ending_of(const struct tcp_socket *socket, enum outcome if_open,
                               int64_t now_ns)
{
    struct ending ending = socket->ending;
    ending.outcome = ending.closed_ns ? ending.outcome : if_open;
    ending.end_ns = ending.end_ns ? ending.end_ns : now_ns;
    return ending;
}

static bool has_unread_request(const struct tcp_socket *socket)
{
    return connection_serves(socket->connection) && byte_streams_have_unread(socket->streams);
}

static bool expire(const struct traffic_context *context, void *entry, int64_t now_ns, bool is_last)
{
    struct tcp_socket *socket = entry;
    struct connection *connection = socket->connection;
    const struct request_table *requests = connection_requests(connection);
    struct ending ending = ending_of(socket, OUTCOME_PENDING, now_ns);
    int64_t silent_ns = now_ns - connection_active_ns(connection);
    bool has_unread = !context->reactions && has_unread_request(socket);
    bool is_gone = is_last || (socket->is_closed && silent_ns >= CLOSED_KEPT_NS) ||
                   (has_unread && silent_ns >= UNREAD_KEPT_NS &&
                    !(requests && request_table_next(requests, NULL)));
    if (is_gone && has_unread &&
        (socket->is_traced || connection_is_used(connection) || context->follows_all_processes))
        byte_streams_give_unread(socket->streams, ending.end_ns);
    return connection_expire(connection, &ending, now_ns, is_gone,
                             has_unread ? INT64_MAX : IDLE_KEPT_NS);
}

static void interrupt(void *entry)
{
    byte_streams_interrupt(((struct tcp_socket *)entry)->streams);
}

static bool expire_connecting(const struct traffic_context *context, void *entry, int64_t now_ns,
                              bool is_last)
{
    struct connection *connection = ((struct tcp_socket *)entry)->connection;
    (void)context;
    if (!is_last && (now_ns - connection_active_ns(connection) < IDLE_KEPT_NS ||
                     connection_is_awaited(connection)))
        return false;
    connection_fail(connection, OUTCOME_PENDING, now_ns);
    return true;
}

static void interrupt_connecting(void *entry)
{
    connection_interrupt(((struct tcp_socket *)entry)->connection, false);
}

static const struct socket_type established_type = {sizeof(struct tcp_socket), expire, interrupt,
                                                    clean_up};
static const struct socket_type connecting_type = {sizeof(struct tcp_socket), expire_connecting,
                                                   interrupt_connecting, clean_up};

/* A socket that is open already may get a packet before its process next touches it. */
static void add_open_socket(void *taker, const struct open_socket *socket)
{
    const struct traffic_context *context = ((struct tcp *)taker)->context;
    const struct trace_flow *flow = &socket->flow;
    if (socket->listens)
        listeners_add(context->listeners, flow, socket->inode, socket->is_traced);
    if (socket->is_traced)
        context->tables->ports[port_slot(flow->netns, flow->local_port)] |= PORT_USED;
}

struct tcp *tcp_new(const struct traffic_context *context)
{
    struct tcp *tcp = calloc(1, sizeof(*tcp));
    if (tcp && (tcp->overflows = overflows_new(context)) != NULL) {
        tcp->context = context;
        context->host->list_sockets(context->host->context, add_open_socket, tcp);
        return tcp;
    }
    free(tcp);
    return NULL;
}

void tcp_free(struct tcp *tcp)
{
    if (!tcp)
        return;
    free(tcp->overflows);
    buffer_free(&tcp->unaccepted);
    free(tcp);
}

static struct tcp_socket *find(const struct traffic_context *context, const struct trace_flow *flow)
{
    return sockets_find(context->sockets, &established_type, flow);
}

static struct connection *far_end(const struct traffic_context *context,
                                  const struct trace_flow *near)
{
    struct trace_flow far = *near;
    memcpy(far.local, near->remote, sizeof(far.local));
    memcpy(far.remote, near->local, sizeof(far.remote));
    far.local_port = near->remote_port;
    far.remote_port = near->local_port;
    const struct tcp_socket *socket = find(context, &far);
    return socket ? socket->connection : NULL;
}

static struct connection *new_connection(const struct traffic_context *context,
                                         const struct trace_header *event,
                                         const struct trace_flow *flow, bool serves)
{
    struct connection_setup setup = {*flow, serves, event->kind == TRACE_STATE, .far_end = far_end};
    return connection_new(context, &setup, (int64_t)event->time_ns);
}

/* Takes the connection, which may be NULL. Returns NULL if there is no room. */
static struct tcp_socket *add_socket(const struct traffic_context *context,
                                     const struct trace_flow *flow, struct connection *connection)
{
    struct byte_streams *streams = connection ? byte_streams_new(context, connection) : NULL;
    struct tcp_socket *socket =
        streams ? sockets_get(context->sockets, &established_type, flow) : NULL;
    if (!socket) {
        byte_streams_free(streams);
        connection_free(connection);
        return NULL;
    }
    socket->connection = connection;
    socket->streams = streams;
    socket->is_traced = listeners_are_traced(context->listeners, flow);
    return socket;
}

/* A connection may be older than the trace. */
static struct tcp_socket *find_or_add(const struct traffic_context *context,
                                      const struct trace_header *event,
                                      const struct trace_flow *flow)
{
    struct tcp_socket *socket = find(context, flow);
    if (socket)
        return socket;
    bool serves = (event->flags & SOCKET_SERVES) || listeners_find(context->listeners, flow);
    return add_socket(context, flow, new_connection(context, event, flow, serves));
}

void tcp_add_packet(struct tcp *tcp, const struct trace_packet *event)
{
    struct tcp_socket *socket = find_or_add(tcp->context, &event->header, &event->flow);
    if (!socket)
        return;
    connection_add_packet(socket->connection, event);
    if (event->header.kind == TRACE_ARRIVED) {
        byte_streams_add_arrival(socket->streams, event);
    } else if (byte_streams_add_departure(socket->streams, event) && socket->is_traced &&
               socket->is_new && !connection_is_used(socket->connection) && !event->header.tid &&
               event->middle_ns) {
        /* Some process outside the filter shares the listener, and took this connection. */
        socket->is_traced = false;
        listeners_mark_shared(tcp->context->listeners, &event->flow);
    }
}

void tcp_add_call(struct tcp *tcp, const struct trace_call *call)
{
    bool is_read = call->header.kind == TRACE_READ;
    struct tcp_socket *socket =
        is_read || call->bytes ? find_or_add(tcp->context, &call->header, &call->flow) : NULL;
    if (socket && is_read)
        byte_streams_add_read(socket->streams, call, socket->ending.closed_ns != 0);
    else if (socket)
        byte_streams_add_send(socket->streams, call);
}

static void begin_connect(const struct traffic_context *context, const struct trace_state *event)
{
    struct trace_flow key = key_of_address(event->socket);
    struct tcp_socket *socket =
        context->reactions ? NULL : sockets_get(context->sockets, &connecting_type, &key);
    if (!socket)
        return;
    connection_free(socket->connection);
    socket->connection = new_connection(context, &event->header, &event->flow, false);
    socket->called_port = event->flow.remote_port;
    if (socket->connection)
        connection_open(socket->connection, event);
    else
        sockets_remove(context->sockets, socket);
}

/* Returns its connection, with what the handshake showed; NULL if its connect was not seen. */
static struct connection *end_connect(struct tcp *tcp, const struct trace_state *event)
{
    struct trace_flow key = key_of_address(event->socket);
    struct tcp_socket *socket = sockets_find(tcp->context->sockets, &connecting_type, &key);
    if (!socket)
        return NULL;
    struct connection *connection = NULL;
    struct opening *opening = connection_opening(socket->connection);
    if (opening && socket->called_port == event->flow.remote_port) {
        connection = socket->connection;
        socket->connection = NULL;
        connection_set_key(connection, &event->flow);
        opening->resent_syn = event->losses > 0;
        opening->full_listener = overflows_find(tcp->overflows, &event->flow, opening->connect_ns);
    }
    sockets_remove(tcp->context->sockets, socket);
    return connection;
}

static void establish(struct tcp *tcp, const struct trace_state *event)
{
    const struct traffic_context *context = tcp->context;
    int64_t now = (int64_t)event->header.time_ns;
    struct tcp_socket *socket = find(context, &event->flow);
    /* The same addresses may be in use again. */
    if (socket) {
        struct ending ending = ending_of(socket, OUTCOME_CLOSED, now);
        connection_end(socket->connection, &ending);
        sockets_remove(context->sockets, socket);
    }
    bool serves = event->before == TCP_SYN_RECV;
    struct connection *connection = serves ? NULL : end_connect(tcp, event);
    if (connection) {
        connection_opening(connection)->established_ns = now;
        connection_settle(connection, now);
    } else {
        connection = new_connection(context, &event->header, &event->flow, serves);
    }
    if (!(socket = add_socket(context, &event->flow, connection)))
        return;
    socket->is_new = true;
    if (!serves)
        return;
    connection_open(connection, event);
    overflows_add_connection(tcp->overflows, &event->flow);
    if (tcp->unaccepted.size < UNACCEPTED_MAX * sizeof(struct unaccepted))
        buffer_add(&tcp->unaccepted, &(struct unaccepted){event->flow, event->socket},
                   sizeof(struct unaccepted));
}

static void close_further(struct tcp_socket *socket, const struct trace_state *event)
{
    int64_t now = (int64_t)event->header.time_ns;
    bool serves = connection_serves(socket->connection);
    struct ending *ending = &socket->ending;
    if (!ending->closed_ns) {
        bool is_reset = event->after == TCP_CLOSE && event->before == TCP_ESTABLISHED;
        ending->closed_ns = now;
        ending->closer =
            event->after == (serves ? TCP_CLOSE_WAIT : TCP_FIN_WAIT1) ? CLIENT : SERVER;
        ending->outcome = is_reset ? OUTCOME_RESET : OUTCOME_CLOSED;
    }
    if (!ending->end_ns &&
        (event->after == TCP_CLOSE || event->after == (serves ? TCP_FIN_WAIT1 : TCP_CLOSE_WAIT)))
        ending->end_ns = socket->gave_up_ns ? socket->gave_up_ns : now;
    if (!serves && event->after == TCP_FIN_WAIT1 &&
        now - byte_streams_left_ns(socket->streams) > HALF_CLOSE_NS)
        socket->gave_up_ns = now;
    if (!byte_streams_have_unread(socket->streams))
        connection_end_call(socket->connection, now);
    if (event->after == TCP_CLOSE) {
        socket->is_closed = true;
        connection_settle(socket->connection, now);
    }
}

static void change_listener(struct tcp *tcp, const struct trace_state *event)
{
    const struct traffic_context *context = tcp->context;
    if (event->before == TCP_CLOSE)
        listeners_add(context->listeners, &event->flow, event->inode, event->pid != 0);
    else if (event->after == TCP_CLOSE)
        listeners_remove(context->listeners, &event->flow, event->inode);
    else if (context->follows_all_processes ||
             listeners_has_traced(context->listeners, &event->flow, event->inode))
        overflows_add_listener(tcp->overflows, event);
}

void tcp_add_state(struct tcp *tcp, const struct trace_state *event)
{
    int64_t now = (int64_t)event->header.time_ns;
    struct tcp_socket *socket;
    if (event->after == TCP_LISTEN || (event->before == TCP_LISTEN && event->after == TCP_CLOSE)) {
        change_listener(tcp, event);
    } else if (event->after == TCP_SYN_SENT) {
        begin_connect(tcp->context, event);
    } else if (event->after == TCP_ESTABLISHED && event->before != TCP_ESTABLISHED) {
        establish(tcp, event);
    } else if (event->before == TCP_SYN_SENT) {
        struct connection *refused = end_connect(tcp, event);
        if (refused)
            connection_fail(refused, OUTCOME_CLOSED, now);
        connection_free(refused);
    } else if ((socket = find(tcp->context, &event->flow)) != NULL) {
        struct opening *opening = connection_opening(socket->connection);
        if (event->after != TCP_ESTABLISHED) {
            close_further(socket, event);
        } else if (opening) {
            opening->queued_until_ns = now;
            opening->is_still_queued = false;
        }
    }
}

/* Returns whether it may still be waiting for its accept. */
static bool ask_about(const struct traffic_context *context, const struct unaccepted *waiting,
                      int64_t now_ns, bool is_last)
{
    const struct lookups *host = context->host;
    const struct tcp_socket *socket = find(context, &waiting->flow);
    struct opening *opening = socket ? connection_opening(socket->connection) : NULL;
    if (!opening || socket->is_closed)
        return false;
    if (!is_last && opening->is_still_queued &&
        (now_ns - opening->queued_until_ns) * ASK_AGAIN_PART < now_ns - opening->established_ns)
        return true;
    opening->is_still_queued = host->ask_socket(host->context, waiting->socket, &waiting->flow);
    if (opening->is_still_queued)
        opening->queued_until_ns = now_ns;
    return opening->is_still_queued;
}

void tcp_ask(struct tcp *tcp, int64_t now_ns, bool is_last)
{
    struct unaccepted *all = (struct unaccepted *)tcp->unaccepted.data;
    size_t kept = 0;
    for (size_t i = 0; i < tcp->unaccepted.size / sizeof(*all); i++)
        if (ask_about(tcp->context, &all[i], now_ns, is_last))
            all[kept++] = all[i];
    tcp->unaccepted.size = kept * sizeof(*all);
    overflows_count(tcp->overflows, now_ns);
}

static void doubt_owner(void *entry, void *any)
{
    struct tcp_socket *socket = entry;
    if (!connection_is_used(socket->connection) && !socket->is_closed &&
        has_unread_request(socket)) {
        socket->is_traced = false;
        *(bool *)any = true;
    }
}

static void confirm_owner(void *taker, const struct open_socket *open)
{
    const struct traffic_context *context = ((struct tcp *)taker)->context;
    struct tcp_socket *socket = find(context, &open->flow);
    /* One that awaits its accept has no inode yet. */
    if (socket)
        socket->is_traced |=
            open->inode ? open->is_traced : listeners_are_traced(context->listeners, &open->flow);
}

void tcp_check_owners(struct tcp *tcp)
{
    const struct lookups *host = tcp->context->host;
    bool any = false;
    sockets_visit(tcp->context->sockets, &established_type, doubt_owner, &any);
    if (any)
        host->list_sockets(host->context, confirm_owner, tcp);
}
