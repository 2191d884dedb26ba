/* Gives a captured connection's segments to its requests, and makes messages of those. */
#pragma once

#include "sources/import/frame.h"
#include "sources/import/tcp_connection.h"

/* Its functions take the capture as their context. */
extern const struct request_source tcp_source;

/* For a segment with new data. These two need the connection to have a table. */
void tcp_requests_add(struct connection *connection, struct sender *from,
                      const struct segment *segment);
/* For one that fills a hole: it was sent again, or else overtaken. */
void tcp_requests_delay(struct connection *connection, const struct sender *from,
                        const struct segment *segment, bool was_overtaken);
void tcp_requests_acknowledge(struct connection *connection, const struct sender *of,
                              const struct segment *segment);
/* `outcome` is for a request that has no reply. */
void tcp_requests_end(struct connection *connection, enum outcome outcome, bool may_resume);
/* What was missed may have been the end of an open request, or the start of another. */
void tcp_requests_leave_out(struct tcp_capture *capture, struct connection *connection);
