/*
 * One TCP connection or UDP flow, from the program's side. Its reads and sends go to its table of
 * requests, and give those requests their stamps.
 */
#pragma once

#include "requests/table.h"
#include "requests/traced/connection_setup.h"
#include "requests/traced/stamps.h"

/* Its functions take the traffic's context as theirs. */
extern const struct request_source traced_source;

/* NULL when memory runs out. Free it with free(). */
struct connections *connections_new(void);
/* Explains the requests of connections that have gone quiet, while the evidence is still there. */
void connections_advance(struct connections *connections, int64_t now_ns);
/* How many messages they have given. */
uint64_t connections_emitted(const struct connections *connections);

/* NULL when memory runs out. */
struct connection *connection_new(const struct traffic_context *context,
                                  const struct connection_setup *setup, int64_t now_ns);
void connection_free(struct connection *connection);
bool connection_serves(const struct connection *connection);
/* Whether a traced thread has read or written it. */
bool connection_is_used(const struct connection *connection);
/* Whether a request that has not been answered waits for a call on it. */
bool connection_is_awaited(const struct connection *connection);
int64_t connection_active_ns(const struct connection *connection);
/* NULL until it has data. */
struct request_table *connection_requests(const struct connection *connection);
/* Whether its requests are now found by a protocol's framing. */
bool connection_is_framed(const struct connection *connection);
/* Of its open requests; NULL if there are none. */
struct traced_request *connection_newest(const struct connection *connection);
/* The request that has the latest bytes that were written; NULL if it is finished. */
struct traced_request *connection_last_sent(const struct connection *connection);

/* Notes the start of its handshake, with the thread that connects, or else its end. */
void connection_open(struct connection *connection, const struct trace_state *event);
/* NULL once its first request has taken that. */
struct opening *connection_opening(const struct connection *connection);
/* A socket has its port only once it has begun to connect. */
void connection_set_key(struct connection *connection, const struct trace_flow *key);
/* Its handshake never ended. That is a call of its own if it held the program up. */
void connection_fail(struct connection *connection, enum outcome outcome, int64_t end_ns);

void connection_add_packet(struct connection *connection, const struct trace_packet *event);
/* The latest send call has returned, and its data ends there. */
void connection_set_written(struct connection *connection, uint64_t end);
/* The far end has all that was written before that position. */
void connection_set_acknowledged(struct connection *connection, uint64_t end);
/* Call after each read or send, and when data has left. */
void connection_settle(struct connection *connection, int64_t now_ns);

/* Its far end will send no more. */
void connection_end_call(struct connection *connection, int64_t now_ns);
void connection_end(struct connection *connection, const struct ending *ending);
/* Events were lost. With `may_wait`, a request that awaits its reply is kept for now. */
void connection_interrupt(struct connection *connection, bool may_wait);
/* Whether that has happened, and the reply may have been among those events. */
bool connection_spans_loss(const struct connection *connection);
void connection_end_loss(struct connection *connection, bool reply_was_missed);
/* Ends what has timed out. Returns whether it is gone, or has had nothing to do for `kept_ns`. */
bool connection_expire(struct connection *connection, const struct ending *ending, int64_t now_ns,
                       bool is_gone, int64_t kept_ns);
