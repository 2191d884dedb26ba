/* The form of HTTP/2's frames (RFC 9113), and how to tell them from other bytes. */
#pragma once

#include "protocols/fields.h"

#define HTTP2_PREFACE "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
#define HTTP2_HEADER_SIZE 9
/* Before each gRPC message: whether it is compressed, and its length. */
#define GRPC_PREFIX_SIZE 5

enum http2_type {
    HTTP2_DATA,
    HTTP2_HEADERS,
    HTTP2_PRIORITY,
    HTTP2_RST_STREAM,
    HTTP2_SETTINGS,
    HTTP2_PUSH_PROMISE,
    HTTP2_PING,
    HTTP2_GOAWAY,
    HTTP2_WINDOW_UPDATE,
    HTTP2_CONTINUATION,
};

enum http2_flag {
    HTTP2_END_STREAM = 0x01,
    HTTP2_ACK = 0x01,
    HTTP2_END_HEADERS = 0x04,
    HTTP2_PADDED = 0x08,
    HTTP2_HAS_PRIORITY = 0x20,
};

struct http2_frame {
    uint8_t type, flags;
    uint32_t stream;
    uint32_t size;         /* with its header */
    uint32_t length;       /* of its content, which leaves out padding, priority and promised id */
    struct cursor content; /* so far as it was seen */
};

enum parsed http2_read_preface(const struct frame_input *input);
/* Needs only its header. */
enum parsed http2_read_frame(const uint8_t *bytes, size_t size, struct http2_frame *frame);
/* Whether this DATA frame is exactly one gRPC message. */
bool http2_is_grpc_message(const struct http2_frame *frame);
/* Whether frames start here. It takes more to be sure unless the connection `is_known`. */
enum parsed http2_find_frames(const struct frame_input *input, bool is_known);

/* Whether this frame ends a header block, and was seen to its end. */
static inline bool http2_ends_block(const struct http2_frame *frame)
{
    return (frame->flags & HTTP2_END_HEADERS) && cursor_left(&frame->content) == frame->length;
}
