#include "requests/traced/connection.h"

#include <stdlib.h>

#include "requests/traced/connection_state.h"
#include "requests/traced/messages.h"
#include "requests/traced/packets.h"
#include "requests/traced/reaction.h"
#include "requests/traced/sockets.h"

/* A connection that is refused sooner held nothing up. */
#define HUNG_CONNECT_NS (500 * MILLISECOND)

struct connections *connections_new(void)
{
    struct connections *connections = calloc(1, sizeof(*connections));
    if (connections)
        TAILQ_INIT(&connections->unexplained);
    return connections;
}

uint64_t connections_emitted(const struct connections *connections)
{
    return connections->emitted;
}

void connection_set_key(struct connection *connection, const struct trace_flow *key)
{
    const struct trace_settings *settings = connection->context->settings;
    connection->setup.key = *key;
    connection->is_hidden =
        settings->port && key->local_port != settings->port && key->remote_port != settings->port;
    if (!connection->context->reactions)
        return;
    struct flow flow = flow_of(key);
    connection->is_input = reactions_match(&settings->input, &flow);
    connection->is_output = reactions_match(&settings->output, &flow);
    connection->is_hidden = !connection->is_input && !connection->is_output;
}

struct connection *connection_new(const struct traffic_context *context,
                                  const struct connection_setup *setup, int64_t now_ns)
{
    struct connection *connection = malloc(sizeof(*connection));
    if (!connection)
        return NULL;
    *connection =
        (struct connection){context, *setup, .active_ns = now_ns,
                            .calls = {.key = &connection->setup.key, .serves = setup->serves}};
    connection_set_key(connection, &setup->key);
    if (context->settings->shows_packets)
        connection->raw_view = raw_view_new(context, setup->serves, context->follows_all_processes);
    return connection;
}

static void list(struct connection *connection, bool is_listed)
{
    struct connections *connections = connection->context->connections;
    if (connection->is_listed)
        TAILQ_REMOVE(&connections->unexplained, connection, by_activity);
    if (is_listed)
        TAILQ_INSERT_TAIL(&connections->unexplained, connection, by_activity);
    connection->is_listed = is_listed;
}

void connection_free(struct connection *connection)
{
    if (!connection)
        return;
    list(connection, false);
    request_table_free(connection->table);
    tls_stream_free(connection->tls, connection->calls.service);
    raw_view_free(connection->raw_view);
    payload_limit_clear(&connection->limiter, connection->context->tables);
    free(connection->opening);
    free(connection);
}

bool connection_serves(const struct connection *connection)
{
    return connection->setup.serves;
}

bool connection_is_used(const struct connection *connection)
{
    return connection->is_used;
}

bool connection_is_awaited(const struct connection *connection)
{
    return upstream_is_awaited(connection->context->holders, &connection->calls.upstream);
}

int64_t connection_active_ns(const struct connection *connection)
{
    return connection->active_ns;
}

struct request_table *connection_requests(const struct connection *connection)
{
    return connection->table;
}

struct traced_request *connection_newest(const struct connection *connection)
{
    return connection->table ? as_traced(request_table_newest(connection->table)) : NULL;
}

struct opening *connection_opening(const struct connection *connection)
{
    return connection->opening;
}

struct traced_request *connection_last_sent(const struct connection *connection)
{
    const struct request_table *table = connection->table;
    return table ? as_traced(request_table_latest(table, local_party(connection))) : NULL;
}

bool connection_is_framed(const struct connection *connection)
{
    const struct traced_request *open = connection_newest(connection);
    return connection->table &&
           request_table_appetite(connection->table, local_party(connection)) >= APPETITE_HEADS &&
           !(open && open->request.is_paired && !is_exact(open));
}

struct request_table *connection_table(struct connection *connection)
{
    const struct traffic_context *context = connection->context;
    const struct trace_settings *settings = context->settings;
    if (connection->table)
        return connection->table;
    bool is_udp = connection->setup.key.is_udp;
    bool pairs = !context->reactions && !(context->consumer && is_udp);
    struct connection_facts facts = {context->sink,
                                     calls_service(context, &connection->calls),
                                     pairs ? settings->link_mode : LINKING_NONE,
                                     connection->setup.is_new,
                                     is_udp,
                                     settings->replies_are_prompt,
                                     context->names,
                                     .watched_ns = context->started_ns,
                                     .offers_tls = settings->reads_payloads &&
                                                   !settings->reads_tls && !is_udp};
    return connection->table = request_table_new(context->pool, &facts, connection);
}

void connection_adopt(struct connection *connection, struct traced_request *traced)
{
    traced->flow = flow_of(&connection->setup.key);
    traced->serves = connection->setup.serves;
    traced->request.is_hidden = connection->is_hidden;
    traced->opening = connection->opening;
    connection->opening = NULL;
}

void connection_open(struct connection *connection, const struct trace_state *event)
{
    int64_t now_ns = (int64_t)event->header.time_ns;
    if (connection->context->settings->has_plain_stages ||
        !(connection->opening = malloc(sizeof(*connection->opening))))
        return;
    *connection->opening = (struct opening){.tid = event->header.tid, .pid = event->pid};
    if (connection->setup.serves) {
        connection->opening->established_ns = now_ns;
    } else {
        connection->opening->connect_ns = now_ns;
        calls_connect(connection->context, &connection->calls, event);
    }
}

void connection_fail(struct connection *connection, enum outcome outcome, int64_t end_ns)
{
    const struct traffic_context *context = connection->context;
    connection_end_call(connection, end_ns);
    if (!connection->opening || end_ns - connection->opening->connect_ns < HUNG_CONNECT_NS)
        return;
    struct request *request =
        request_pool_get(context->pool, calls_service(context, &connection->calls), LINK_TURN);
    if (!request)
        return;
    connection_adopt(connection, as_traced(request));
    request->outcome = (uint8_t)outcome;
    request->end_ns = request->active_ns = end_ns;
    request_pool_finish(context->pool, request);
}

void connection_add_packet(struct connection *connection, const struct trace_packet *event)
{
    uint64_t number = packets_add(connection->context->packets, event);
    if (connection->raw_view && !connection->is_hidden)
        raw_view_add(connection->raw_view, event, number, connection->calls.is_multiplexed);
}

void connection_set_written(struct connection *connection, uint64_t end)
{
    if (connection->table)
        request_table_set_end(connection->table, local_party(connection), end);
}

void connection_set_acknowledged(struct connection *connection, uint64_t end)
{
    connection->acknowledged_end = end;
}

void connection_settle(struct connection *connection, int64_t now_ns)
{
    connection->active_ns = now_ns;
    if (connection->table)
        request_table_settle(connection->table);
    list(connection, connection->table != NULL);
}

/* An opening led up to the request's first part, so it goes when that is no longer timed. */
static void keep_opening(struct traced_request *traced, enum taking how)
{
    if (how != TAKING_ANEW)
        return;
    free(traced->opening);
    traced->opening = NULL;
}

static void take(void *owner, struct request *request, struct byte_range range, enum taking how)
{
    struct connection *connection = owner;
    struct traced_request *traced = as_traced(request);
    if (!traced->flow.transport || request->is_resumed)
        connection_adopt(connection, traced);
    keep_opening(traced, how);
    division_take(&connection->context->connections->division, traced, range, how);
}

static void join(struct request *whole, const struct request *part, enum taking how)
{
    struct traced_request *traced = as_traced(whole);
    keep_opening(traced, how);
    if (traced->serves)
        inbound_add(&traced->in, &as_traced(part)->in, how);
    else
        outbound_add(&traced->out, &as_traced(part)->out, how);
}

/* A reply is kept until it is known to have arrived, since a retransmit would add to its time. */
static bool has_left(void *owner, const struct request *request, bool surely)
{
    const struct connection *connection = owner;
    const struct traced_request *traced = as_traced(request);
    bool may_be_resent = traced->serves && is_exact(traced) && !connection->setup.key.is_udp &&
                         sent_half(traced)->range.end > connection->acknowledged_end;
    return (surely || !may_be_resent) && traced_has_left(traced, surely);
}

/* A caller that shares a CPU with its server may never see their data cross. */
static void on_multiplexed(void *owner)
{
    struct connection *connection = owner;
    const struct connection_setup *setup = &connection->setup;
    struct connection *far_end =
        setup->far_end ? setup->far_end(connection->context, &setup->key) : NULL;
    connection->calls.is_multiplexed = true;
    if (far_end && connection_table(far_end))
        request_table_set_multiplexed(far_end->table);
}

static void emit(void *context, struct request *request)
{
    const struct traffic_context *traffic = context;
    traffic->connections->emitted += messages_emit(traffic, as_traced(request));
}

static void prepare(void *context, struct request *request)
{
    messages_prepare(context, as_traced(request));
}

static void clean_up(struct request *request)
{
    struct traced_request *traced = as_traced(request);
    free(traced->opening);
    free(traced->waits);
    free(traced->explained);
}

const struct request_source traced_source = {
    .request_size = sizeof(struct traced_request),
    .copied_size = offsetof(struct traced_request, opening),
    .take = take,
    .join = join,
    .has_left = has_left,
    .emit = emit,
    .prepare = prepare,
    .on_multiplexed = on_multiplexed,
    .clean_up = clean_up,
};

void connections_advance(struct connections *connections, int64_t now_ns)
{
    for (struct connection *quiet; (quiet = TAILQ_FIRST(&connections->unexplained)) != NULL &&
                                   quiet->active_ns <= now_ns - 4 * EVIDENCE_LAG_NS;) {
        struct request *last = request_table_newest(quiet->table);
        list(quiet, false);
        for (struct request *closed = NULL;
             (closed = request_table_next(quiet->table, closed)) != NULL && closed->is_closed;)
            if (traced_has_left(as_traced(closed), true))
                messages_prepare(quiet->context, as_traced(closed));
        if (!last || lacks_reply(last) || !traced_has_left(as_traced(last), true))
            continue;
        if (quiet->context->settings->replies_are_prompt)
            connection_end(quiet, &(struct ending){OUTCOME_PENDING, .end_ns = now_ns});
        else
            messages_prepare(quiet->context, as_traced(last));
    }
}

void connection_end_call(struct connection *connection, int64_t now_ns)
{
    const struct request_table *table = connection->setup.serves ? NULL : connection->table;
    for (struct request *call = NULL; table && (call = request_table_next(table, call)) != NULL;)
        if (as_traced(call)->has_own_upstream || call == request_table_newest(table))
            calls_give_up(connection->context, &connection->calls, as_traced(call), now_ns);
    calls_give_up(connection->context, &connection->calls, NULL, now_ns);
}

static void abandon(struct connection *connection)
{
    connection->acknowledged_end = UINT64_MAX;
    if (connection->table)
        request_table_abandon(connection->table);
    connection->spans_loss = false;
}

void connection_end(struct connection *connection, const struct ending *ending)
{
    if (connection->spans_loss)
        abandon(connection);
    if (connection->table)
        request_table_end(connection->table, ending, false);
}

void connection_interrupt(struct connection *connection, bool may_wait)
{
    const struct request_table *table = connection->table;
    const struct request *first = table ? request_table_next(table, NULL) : NULL;
    connection->spans_loss =
        may_wait && first && !request_table_next(table, first) && lacks_reply(first);
    if (!connection->spans_loss)
        abandon(connection);
    if (connection->tls)
        tls_stream_interrupt(connection->tls);
    if (connection->raw_view)
        raw_view_interrupt(connection->raw_view);
    connection->calls.upstream = (struct upstream){0};
    free(connection->opening);
    connection->opening = NULL;
}

bool connection_spans_loss(const struct connection *connection)
{
    return connection->spans_loss;
}

void connection_end_loss(struct connection *connection, bool reply_was_missed)
{
    if (reply_was_missed)
        abandon(connection);
    connection->spans_loss = false;
}

/* The kernel samples flows by the socket's ports, and an unconnected one has no remote port. */
static bool is_skipped(const struct connection *connection)
{
    const struct connection_setup *setup = &connection->setup;
    return flow_sample_hash(setup->key.local_port,
                            setup->is_unconnected ? 0 : setup->key.remote_port) &
           connection->context->tables->skip_mask;
}

bool connection_expire(struct connection *connection, const struct ending *ending, int64_t now_ns,
                       bool is_gone, int64_t kept_ns)
{
    struct request_table *table = connection->table;
    int64_t silent_ns = now_ns - connection->active_ns;
    /* A log or a metric is sent like a call, but nobody waits for it. */
    bool is_call = !table || request_table_expects_replies(table);
    bool skipped = is_skipped(connection);
    if (table && silent_ns >= SILENCE_NS && connection->acknowledged_end != UINT64_MAX) {
        connection->acknowledged_end = UINT64_MAX;
        request_table_settle(table);
    }
    bool is_over = is_gone || (table && request_table_is_overdue(table, silent_ns));
    if (is_over && connection_is_framed(connection))
        connection_end_call(connection, now_ns);
    if (skipped || (is_over && connection->spans_loss))
        abandon(connection);
    else if (is_over && table)
        request_table_end(table, ending, !is_gone);
    if (table)
        request_table_review(table, now_ns);
    bool is_awaited = is_call && connection_is_awaited(connection);
    if (!is_gone && !skipped &&
        ((table && request_table_next(table, NULL)) || is_awaited || silent_ns < kept_ns))
        return false;
    if (is_awaited)
        connection_end_call(connection, now_ns);
    return true;
}
