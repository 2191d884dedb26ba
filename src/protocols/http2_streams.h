/* What the parser of HTTP/2 remembers of one connection's open streams. */
#pragma once

#include "protocols/http2_frames.h"
#include "protocols/http2_headers.h"

/* Past this the oldest is forgotten. It is still paired, but not known to stream. */
#define HTTP2_STREAMS_MAX 4096

struct http2_stream {
    uint32_t id;
    uint8_t content;          /* enum content, of its request */
    bool has_message[2];      /* by enum party: its first gRPC message has begun */
    uint32_t message_left[2]; /* of that message */
};

/* Zero-initialise. */
struct http2_streams {
    struct http2_stream *open; /* in order of id */
    uint32_t count, capacity;
};

/* Its id must be the highest so far. Does nothing if memory runs out. */
void http2_streams_add(struct http2_streams *streams, uint32_t id, enum content content);
/* NULL for none. Lasts until the next change. */
struct http2_stream *http2_streams_find(const struct http2_streams *streams, uint32_t id);
void http2_streams_remove(struct http2_streams *streams, struct http2_stream *stream);
void http2_streams_free(struct http2_streams *streams);

/* Follows the messages of a gRPC call. True once a party sends a second, as no unary call does. */
bool grpc_add_data(struct http2_stream *stream, enum party from, const struct http2_frame *data);
/* For when some of a party's bytes were missed. */
void grpc_lose_count(struct http2_stream *stream, enum party party);
/* Whether the server has sent a whole message. */
bool grpc_has_replied(const struct http2_stream *stream);
