/* What a request's or a reply's header block says, in HTTP/2 and gRPC. */
#pragma once

#include "protocols/hpack.h"

/* Of a path with its query. A route has fewer. */
#define HTTP2_PATH_MAX 256

enum content {
    CONTENT_UNKNOWN, /* its header may be among those that could not be read */
    CONTENT_PLAIN,
    CONTENT_GRPC,
    CONTENT_EVENTS,
};

/* Holds the texts that the frame is given. */
struct http2_headers {
    struct frame_text method, grpc_status; /* lasting; no text if absent */
    struct trace_context trace;
    enum content content;
    bool has_pseudo_header, is_trailer, is_path_cut, is_grpc_error;
    uint16_t status, path_length;
    char status_text[3];
    char path[HTTP2_PATH_MAX];
};

/* False if the block is malformed. */
bool http2_read_headers(struct hpack *table, struct cursor block, bool is_cut,
                        struct http2_headers *headers);
