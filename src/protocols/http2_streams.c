#include "protocols/http2_streams.h"

#include <stdlib.h>

#define LENGTH_UNKNOWN UINT32_MAX

void http2_streams_add(struct http2_streams *streams, uint32_t id, enum content content)
{
    if (streams->count == HTTP2_STREAMS_MAX)
        http2_streams_remove(streams, streams->open);
    if (streams->count == streams->capacity) {
        uint32_t capacity = streams->capacity ? 2 * streams->capacity : 4;
        struct http2_stream *open = realloc(streams->open, capacity * sizeof(*open));
        if (!open)
            return;
        streams->open = open;
        streams->capacity = capacity;
    }
    streams->open[streams->count++] = (struct http2_stream){.id = id, .content = (uint8_t)content};
}

struct http2_stream *http2_streams_find(const struct http2_streams *streams, uint32_t id)
{
    for (size_t low = 0, high = streams->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (streams->open[middle].id == id)
            return &streams->open[middle];
        if (streams->open[middle].id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}

void http2_streams_remove(struct http2_streams *streams, struct http2_stream *stream)
{
    size_t later = --streams->count - (size_t)(stream - streams->open);
    memmove(stream, stream + 1, later * sizeof(*stream));
}

void http2_streams_free(struct http2_streams *streams)
{
    free(streams->open);
    *streams = (struct http2_streams){0};
}

bool grpc_add_data(struct http2_stream *stream, enum party from, const struct http2_frame *data)
{
    uint32_t *left = &stream->message_left[from];
    if (data->length && !stream->has_message[from]) {
        stream->has_message[from] = true;
        *left = LENGTH_UNKNOWN;
        if (cursor_left(&data->content) >= GRPC_PREFIX_SIZE)
            *left = (uint32_t)min_i64(GRPC_PREFIX_SIZE + (int64_t)load_be(data->content.at + 1, 4),
                                      LENGTH_UNKNOWN);
    }
    if (*left == LENGTH_UNKNOWN)
        return false;
    bool has_more = data->length > *left;
    *left = has_more ? 0 : *left - data->length;
    return has_more;
}

void grpc_lose_count(struct http2_stream *stream, enum party party)
{
    stream->has_message[party] = true;
    stream->message_left[party] = LENGTH_UNKNOWN;
}

bool grpc_has_replied(const struct http2_stream *stream)
{
    return stream->has_message[SERVER] && !stream->message_left[SERVER];
}
