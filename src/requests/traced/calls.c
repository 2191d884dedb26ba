#include "requests/traced/calls.h"

#include <stdio.h>
#include <stdlib.h>

#include "requests/holders/batches.h"
#include "requests/traced/sockets.h"

#define ORPHAN_SLOTS 64
#define TRACE_SLOTS 4096

struct calls {
    bool has_served; /* until then, no call can be for a request */
    bool has_called; /* until then, no request can have a traced caller */
    bool has_tiers;  /* some call was made for a request */
    /* By thread: the call whose reply it last read, if that was not surely some request's. */
    struct request_ref orphans[ORPHAN_SLOTS];
    struct request_ref served[UINT16_MAX + 1];      /* the latest, by its client's port */
    struct request_ref by_sequence[UINT16_MAX + 1]; /* for where translation changed that port */
    struct traced_by_id {
        struct request_ref request;
        bool is_shared; /* with another that is being served */
    } by_trace[TRACE_SLOTS];
};

struct calls *calls_new(void)
{
    return calloc(1, sizeof(struct calls));
}

bool calls_were_made(const struct calls *calls)
{
    return calls->has_called;
}

bool calls_have_tiers(const struct calls *calls)
{
    return calls->has_tiers;
}

struct request_view calls_look_up(struct request_ref ref)
{
    struct traced_request *traced = as_traced(request_of(ref));
    if (!traced)
        return (struct request_view){REQUEST_GONE, NULL};
    bool has_ended = is_exact(traced) ? traced->request.is_closed : sent_half(traced)->end_known;
    return (struct request_view){!has_out(traced) ? REQUEST_UNANSWERED
                                 : has_ended      ? REQUEST_ANSWERED
                                                  : REQUEST_ANSWERING,
                                 &traced->waits};
}

const char *calls_service(const struct traffic_context *context, struct socket_calls *socket)
{
    if (!socket->service) {
        char text[128];
        socket->service = flow_end_name(context->names, socket->key, socket->serves);
        snprintf(text, sizeof(text), "messages ahead on %s", socket->service);
        socket->ahead_name = names_keep(context->names, text);
    }
    return socket->service;
}

/* A request's holder can call with the UDP socket that it serves on. */
static const char *called_address(const struct traffic_context *context,
                                  struct socket_calls *socket)
{
    if (socket->serves && !socket->called_name)
        socket->called_name = flow_end_name(context->names, socket->key, false);
    return socket->serves ? socket->called_name : socket->service;
}

static struct request_ref whole_of(struct traced_request *traced)
{
    struct request *request = &traced->request;
    return request->whole.serial ? request->whole : ref_to(request);
}

static uint32_t age_us(int64_t since_ns, int64_t now_ns)
{
    return since_ns ? (uint32_t)clamp_i64((now_ns - since_ns) / MICROSECOND, 0, UINT32_MAX) : 0;
}

/* Address translation keeps TCP's sequence numbers, and as a rule the client's port. */
static bool is_same_request(const struct traced_request *call, const struct traced_request *served)
{
    if (served->flow.transport != call->flow.transport ||
        served->in.first_read_ns < call->out.call_ns)
        return false;
    if (call->flow.transport == TRANSPORT_TCP)
        return (uint32_t)served->in.position == (uint32_t)call->out.start;
    return served->flow.local.port == call->flow.remote.port &&
           (!is_exact(call) || !is_exact(served) || served->request.id == call->request.id) &&
           served->in.bytes == sent_half(call)->bytes &&
           arrival_start(&served->in.first) >= call->out.last_call_ns;
}

static struct request_ref explainer_of(struct traced_request *call)
{
    return call->far_end.serial ? call->far_end : ref_to(&call->request);
}

static struct upstream *upstream_of(struct socket_calls *socket, struct traced_request *call)
{
    return call && call->has_own_upstream ? &call->upstream : &socket->upstream;
}

/* Datagrams have no position, but may have an id. */
static uint16_t sequence_slot(const struct traced_request *traced)
{
    if (traced->flow.transport == TRANSPORT_UDP)
        return (uint16_t)traced->request.id;
    return (uint16_t)(traced->serves ? traced->in.position : traced->out.start);
}

static size_t trace_slot(const struct traced_request *traced, uint32_t pid)
{
    const struct trace_context *trace = &traced->request.operation.trace;
    return (hash_bytes(trace->trace_id, sizeof(trace->trace_id)) + pid) % TRACE_SLOTS;
}

static void note_trace(struct calls *calls, struct traced_request *served)
{
    if (!trace_context_is_set(&served->request.operation.trace))
        return;
    struct traced_by_id *slot = &calls->by_trace[trace_slot(served, served->in.pid)];
    const struct request *before = request_of(slot->request);
    if (before != &served->request)
        *slot = (struct traced_by_id){ref_to(&served->request), before && !before->is_closed};
}

/* The one request of the call's process that has its trace id; or NULL. */
static struct traced_request *find_by_trace(const struct calls *calls,
                                            const struct traced_request *call)
{
    const struct trace_context *trace = &call->request.operation.trace;
    if (!trace_context_is_set(trace))
        return NULL;
    const struct traced_by_id *slot = &calls->by_trace[trace_slot(call, call->out.pid)];
    struct traced_request *served = as_traced(request_of(slot->request));
    return served && !slot->is_shared && served->in.pid == call->out.pid &&
                   memcmp(served->request.operation.trace.trace_id, trace->trace_id,
                          sizeof(trace->trace_id)) == 0
               ? served
               : NULL;
}

static void set_parent(struct traced_request *call, struct request_ref parent)
{
    struct traced_request *served = as_traced(request_of(parent));
    if (!served || served->request.is_hidden)
        return;
    call->on_behalf_of = served->on_behalf_of = parent.serial;
    call->request.is_explained = served->request.is_explained = false;
}

static void note_served(struct calls *calls, struct traced_request *traced)
{
    struct request_ref whole = whole_of(traced);
    calls->served[traced->flow.remote.port] = whole;
    note_trace(calls, traced);
    if (!calls->has_called || (traced->flow.transport != TRANSPORT_TCP && !is_exact(traced)))
        return;
    /* Many requests share a slot, and a late one must keep it. */
    struct request_ref *slot = &calls->by_sequence[sequence_slot(traced)];
    if (calls_look_up(*slot).state != REQUEST_UNANSWERED)
        *slot = whole;
}

/* The request that served the call, if that is traced. */
static struct traced_request *find_served(const struct calls *calls,
                                          const struct traced_request *call)
{
    struct traced_request *served = as_traced(request_of(calls->served[call->flow.local.port]));
    if (served && is_same_request(call, served))
        return served;
    /* Without the port, the size must agree too. */
    served = as_traced(request_of(calls->by_sequence[sequence_slot(call)]));
    return served && (call->flow.transport == TRANSPORT_TCP || is_exact(call)) &&
                   is_same_request(call, served) && served->in.bytes == sent_half(call)->bytes
               ? served
               : NULL;
}

/* Finds the request that serves the call, as its reply is read or given up on. */
static void link_far_end(const struct traffic_context *context, struct socket_calls *socket,
                         struct traced_request *call, int64_t now_ns)
{
    struct traced_request *served =
        has_out(call) && !call->far_end.serial ? find_served(context->calls, call) : NULL;
    if (served) {
        call->far_end = ref_to(&served->request);
        call->far_end_ns = (has_out(served) ? served->out.call_ns : now_ns) -
                           max_i64(arrival_start(&served->in.first), call->out.call_ns);
    }
    upstream_of(socket, call)->explainer = explainer_of(call);
}

void calls_give_up(const struct traffic_context *context, struct socket_calls *socket,
                   struct traced_request *call, int64_t now_ns)
{
    if (call && lacks_reply(&call->request))
        link_far_end(context, socket, call, now_ns);
    upstream_give_up(context->holders, upstream_of(socket, call), socket->service, now_ns);
}

static bool waits_by_design(const struct traced_request *traced)
{
    return traced->request.operation.flags & OPERATION_WAITS;
}

/* For a read of the request, or a send of its reply. One that waits by design holds no thread. */
static void describe_served(struct socket_call *call, const struct traced_request *served)
{
    call->is_served = !waits_by_design(served);
    call->operation = served->request.operation.name;
    call->ordered_port =
        is_exact(served) && served->request.is_in_order ? served->flow.remote.port : 0;
    if (waits_by_design(served)) {
        call->request = (struct request_ref){0};
        call->kind = call->kind == CALL_READ ? CALL_READ : CALL_SEND;
        call->address = NULL;
    }
}

void calls_connect(const struct traffic_context *context, struct socket_calls *socket,
                   const struct trace_state *event)
{
    const struct trace_header *header = &event->header;
    struct socket_call call = {.span.start_ns = (int64_t)header->time_ns, .kind = CALL_SEND};
    calls_service(context, socket);
    if (context->calls->has_served)
        call.request =
            upstream_send(context->holders, &socket->upstream, header->tid, call.span.start_ns);
    if (call.request.serial)
        holders_add_call(context->holders, header->tid, event->pid, header->cpu, call);
}

void calls_read(const struct traffic_context *context, struct socket_calls *socket,
                const struct inbound *read, struct traced_request *traced)
{
    struct holders *holders = context->holders;
    struct upstream *upstream = upstream_of(socket, traced);
    const struct arrival *first = read->first_read_ns == read->read_ns ? &read->first : &read->last;
    struct socket_call call = {.span.start_ns = read->read_ns,
                               .ahead_name = socket->ahead_name,
                               .address = socket->service,
                               .age_us = age_us(first->readable_ns, read->read_ns),
                               .kind = CALL_READ};
    if (traced) {
        enum message_kind kind = kind_of(traced);
        bool is_reply = socket->serves ? upstream_is_awaited(holders, &socket->upstream)
                                       : !socket->is_multiplexed || traced->has_own_upstream;
        call.serial = serial_of(traced);
        if (kind == KIND_CALLED && context->calls->has_served)
            link_far_end(context, socket, traced, read->read_ns);
        if (kind == KIND_CALLED && is_reply && context->calls->has_served &&
            upstream_is_orphan(holders, upstream))
            context->calls->orphans[read->tid % ORPHAN_SLOTS] = ref_to(&traced->request);
        if (is_reply && upstream->request.serial)
            call.request = upstream_read(holders, upstream, called_address(context, socket),
                                         read->tid, read->last.readable_ns, read->read_ns);
        else if (kind == KIND_SERVED)
            call.request = whole_of(traced);
        if (kind == KIND_SERVED && !is_reply) {
            describe_served(&call, traced);
            note_served(context->calls, traced);
            traced->is_shared = socket->is_shared |=
                socket->reader_tid && socket->reader_tid != read->tid;
            socket->reader_tid = read->tid;
        }
        context->calls->has_served |= kind == KIND_SERVED;
    }
    holders_add_call(holders, read->tid, read->pid, read->cpu, call);
}

/* A caller that goes on to write more has not been waiting, unless for a window or its connect. */
static void call_by_stream(const struct holders *holders, struct socket_calls *socket,
                           struct traced_request *traced, const struct outbound *send)
{
    const struct opening *opening = traced->opening;
    struct upstream *call = upstream_of(socket, traced);
    bool is_awaited = upstream_is_awaited(holders, call);
    socket->was_blocked &= is_awaited;
    if (is_awaited && opening && call->since_ns == opening->connect_ns) {
        upstream_give_up(holders, call, socket->service, opening->established_ns);
        *call = (struct upstream){call->request, send->last_call_ns, send->tid, true,
                                  .is_unsure = call->is_unsure};
    } else if (is_awaited && !socket->was_blocked) {
        upstream_restart(holders, call, send->tid, send->last_call_ns);
    }
    socket->was_blocked |=
        send->hold == HOLD_RECEIVE_WINDOW || send->hold == HOLD_CONGESTION_WINDOW;
    upstream_send(holders, call, send->tid, send->last_call_ns);
}

/*
 * A datagram to a peer that answered the last one looks like a reply, but may be a call. One from
 * the socket that the held request came to is the reply that it seems, to another of a batch.
 */
static struct request_ref call_by_datagram(const struct holders *holders,
                                           struct socket_calls *socket, const struct outbound *send,
                                           bool seems_a_reply)
{
    const struct traced_request *held = as_traced(
        request_of(upstream_send(holders, &socket->upstream, send->tid, send->last_call_ns)));
    if (held && seems_a_reply && !socket->called_name &&
        (has_out(held) || (held->flow.transport == TRANSPORT_UDP &&
                           held->flow.local.port == socket->key->local_port)))
        socket->upstream = (struct upstream){0};
    return socket->upstream.request;
}

/* Where calls share a connection, each has a wait of its own. The first takes over the connect's.
 */
static void give_own_upstream(struct socket_calls *socket, struct traced_request *call)
{
    call->has_own_upstream = true;
    if (call->opening)
        call->upstream = socket->upstream;
    socket->upstream = (struct upstream){0};
}

/* Returns the request that the call is for, if any. */
static struct request_ref add_call(const struct traffic_context *context,
                                   struct socket_calls *socket, struct traced_request *call,
                                   const struct outbound *send, bool is_merged)
{
    bool is_first = call->out.call_ns == send->last_call_ns;
    if (is_exact(call) && !call->has_own_upstream)
        give_own_upstream(socket, call);
    struct upstream *upstream = upstream_of(socket, call);
    if (!socket->key->is_udp)
        call_by_stream(context->holders, socket, call, send);
    else
        upstream_send(context->holders, upstream, send->tid, send->last_call_ns);
    struct traced_request *traced = is_first ? find_by_trace(context->calls, call) : NULL;
    if (traced)
        *upstream = (struct upstream){ref_to(&traced->request), send->last_call_ns, send->tid,
                                      .awaits_reply = true};
    else if (is_first && !call->opening)
        batches_review_call(context->holders, upstream, is_merged);
    if (is_first && !upstream->is_unsure)
        set_parent(call, upstream->request);
    return upstream->request;
}

static void add_reply(const struct traffic_context *context, struct traced_request *served,
                      const struct outbound *send)
{
    struct request_ref *slot = &context->calls->orphans[send->tid % ORPHAN_SLOTS];
    struct traced_request *called = as_traced(request_of(*slot));
    if (called && served->out.call_ns == send->call_ns) {
        struct orphan_call orphan = {.serial = called->request.serial,
                                     .address = called->request.service,
                                     .sent_ns = called->out.last_call_ns,
                                     .readable_ns = called->in.last.readable_ns,
                                     .read_ns = called->in.read_ns,
                                     .sender_tid = called->out.last_tid,
                                     .cpu = called->in.last.cpu,
                                     .explainer = explainer_of(called)};
        upstream_adopt(context->holders, ref_to(&served->request), served->out.tid,
                       (struct span){served->in.read_ns, served->out.last_call_ns}, &orphan);
    }
    *slot = (struct request_ref){0};
    upstream_release(context->holders, ref_to(&served->request), served->out.tid);
}

void calls_send(const struct traffic_context *context, struct socket_calls *socket,
                const struct outbound *send, struct traced_request *traced, bool has_several)
{
    context->calls->has_called |= !socket->serves;
    if (send->cpu == NO_CPU)
        return;
    enum message_kind kind = traced ? kind_of(traced) : KIND_UNKNOWN;
    struct socket_call call = {.span.start_ns = send->last_call_ns,
                               .ahead_name = socket->ahead_name,
                               .address = socket->service,
                               .kind = CALL_SEND};
    if (traced)
        call.serial = traced->input_serial ? traced->input_serial : whole_of(traced).serial;
    if (kind == KIND_SERVED)
        add_reply(context, traced, send);
    bool may_call =
        context->calls->has_served && (!socket->is_multiplexed || (traced && is_exact(traced)));
    if (may_call && socket->key->is_udp && socket->serves)
        call.request = call_by_datagram(context->holders, socket, send, kind == KIND_SERVED);
    else if (may_call && kind == KIND_CALLED)
        call.request = add_call(context, socket, traced, send, has_several);
    context->calls->has_tiers |= call.request.serial != 0;
    if (kind == KIND_SERVED && !call.request.serial) {
        call.kind = CALL_REPLY;
        call.request = ref_to(&traced->request);
        call.age_us = age_us(traced->in.read_ns, send->last_call_ns);
        call.is_handed = traced->in.tid != send->tid && !waits_by_design(traced);
        describe_served(&call, traced);
        if (call.is_served && is_exact(traced))
            batches_add_reply(context->holders, task_of(context->holders, send->tid), &call);
    }
    holders_add_call(context->holders, send->tid, send->pid, send->cpu, call);
}
