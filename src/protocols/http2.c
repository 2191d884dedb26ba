/*
 * HTTP/2 and gRPC. Pairing needs only the frames' headers, so it works on a connection of any age.
 * Names and statuses need the header blocks, and are left out where those cannot be read.
 */
#include "protocols/http.h"

#include "protocols/http2_streams.h"
#include "protocols/http_fields.h"

struct http2 {
    struct hpack tables[2]; /* by enum party */
    /* What the last CONTINUATION will do, of a block that was too long to be shown whole. */
    unsigned continued_flags[2];
    struct http2_streams streams;
    uint32_t last_stream; /* that the client opened */
    bool has_grpc;
    struct http2_headers headers; /* the latest */
};

/* The header block of one frame and its CONTINUATIONs. */
struct header_block {
    struct cursor seen;
    uint64_t size; /* of those frames */
    bool is_cut, is_ended;
};

/* A block that is in several frames is joined in `room`, of FRAME_SEEN_MAX bytes. */
static enum parsed find_block(const struct frame_input *input, const struct http2_frame *first,
                              uint8_t *room, struct header_block *block)
{
    struct http2_frame part = *first;
    *block = (struct header_block){.seen = first->content, .size = first->size};
    for (size_t joined = 0; !(part.flags & HTTP2_END_HEADERS);) {
        if (block->size + HTTP2_HEADER_SIZE > input->size)
            break;
        if (!joined) {
            joined = cursor_left(&first->content);
            memcpy(room, first->content.at, joined);
        }
        if (http2_read_frame(input->bytes + block->size, input->size - block->size, &part) !=
                PARSED_OK ||
            part.type != HTTP2_CONTINUATION || part.stream != first->stream ||
            joined + cursor_left(&part.content) > FRAME_SEEN_MAX)
            return PARSED_BAD;
        memcpy(room + joined, part.content.at, cursor_left(&part.content));
        joined += cursor_left(&part.content);
        block->seen = cursor_over(room, joined);
        block->size += part.size;
    }
    block->is_ended = part.flags & HTTP2_END_HEADERS;
    block->is_cut = !http2_ends_block(&part);
    return block->is_cut && !input->is_cut ? PARSED_SHORT : PARSED_OK;
}

/* As in /shop.Cart/Add. */
static bool looks_like_grpc(struct frame_text path)
{
    const char *end = path.start + path.length;
    const char *slash = path.length ? memchr(path.start + 1, '/', path.length - 1) : NULL;
    return slash && slash + 1 < end && slash[1] >= 'A' && slash[1] <= 'Z' &&
           !memchr(slash + 1, '/', (size_t)(end - slash - 1));
}

static enum content content_of_request(const struct http2 *http, struct frame_text path)
{
    const struct http2_headers *headers = &http->headers;
    if (headers->content != CONTENT_UNKNOWN)
        return headers->content;
    if (headers->method.start && !http_equals(headers->method, HTTP_TEXT("POST")))
        return CONTENT_PLAIN;
    if (path.length)
        return looks_like_grpc(path) ? CONTENT_GRPC : CONTENT_UNKNOWN;
    return http->has_grpc ? CONTENT_GRPC : CONTENT_UNKNOWN;
}

static void begin_request(struct http2 *http, uint32_t stream, struct frame *frame)
{
    const struct http2_headers *headers = &http->headers;
    struct frame_text path = {headers->path, headers->path_length};
    enum content content = content_of_request(http, path);
    http->last_stream = stream;
    http2_streams_add(&http->streams, stream, content);
    frame->flags = FRAME_BEGINS;
    frame->trace = headers->trace;
    if (content == CONTENT_GRPC)
        frame->protocol = PROTOCOL_GRPC;

    if (http_equals(headers->method, HTTP_TEXT("CONNECT"))) {
        /* A tunnel or a WebSocket, which lasts as long as its stream. */
        frame->name = headers->method;
        frame->operation_flags |= OPERATION_WAITS;
    } else if (path.length && content != CONTENT_GRPC) {
        frame->name = headers->method;
    }
    /* Half a name would be a wrong one. */
    if (path.length && (frame->name.start || content == CONTENT_GRPC))
        http_read_target(frame, path, headers->is_path_cut);
}

static void read_reply(struct http2 *http, uint32_t id, struct frame *frame)
{
    const struct http2_headers *headers = &http->headers;
    const struct http2_stream *stream = http2_streams_find(&http->streams, id);
    bool is_grpc = headers->content == CONTENT_GRPC || (stream && stream->content == CONTENT_GRPC);
    if (headers->status / 100 == 1) {
        frame->flags = FRAME_ASIDE;
    } else if (headers->grpc_status.start) {
        frame->status = headers->grpc_status;
        frame->operation_flags |= headers->is_grpc_error ? OPERATION_FAILED : 0;
    } else if (headers->status && !(is_grpc && headers->status == 200)) {
        frame->status = (struct frame_text){headers->status_text, sizeof(headers->status_text)};
        frame->operation_flags |= is_grpc || headers->status >= 500 ? OPERATION_FAILED : 0;
    }
    if (headers->content == CONTENT_EVENTS)
        frame->operation_flags |= OPERATION_WAITS;
}

static enum parsed parse_headers(struct http2 *http, const struct frame_input *input,
                                 const struct http2_frame *first, struct frame *frame)
{
    uint8_t room[FRAME_SEEN_MAX];
    struct header_block block;
    enum parsed parsed = find_block(input, first, room, &block);
    if (parsed != PARSED_OK)
        return parsed;
    if (!http2_read_headers(&http->tables[input->from], block.seen, block.is_cut, &http->headers))
        return PARSED_BAD;

    bool ends = first->flags & HTTP2_END_STREAM;
    /* Its stream may have begun before we looked. */
    bool is_trailer = ends && http->headers.is_trailer;
    if (first->type == HTTP2_PUSH_PROMISE || first->stream % 2 == 0)
        frame->flags = FRAME_ASIDE;
    else if (input->from == SERVER)
        read_reply(http, first->stream, frame);
    else if (first->stream > http->last_stream && !is_trailer)
        begin_request(http, first->stream, frame);

    unsigned last_flags = frame->flags & FRAME_ASIDE ? FRAME_ASIDE : ends ? FRAME_ENDS : 0;
    if (block.is_ended)
        frame->flags |= last_flags;
    http->continued_flags[input->from] = last_flags;
    frame->size = block.size;
    return PARSED_OK;
}

static enum parsed parse_data(struct http2 *http, const struct frame_input *input,
                              const struct http2_frame *data, struct frame *frame)
{
    struct http2_stream *stream = http2_streams_find(&http->streams, data->stream);
    if (stream && (stream->content == CONTENT_UNKNOWN || stream->content == CONTENT_GRPC)) {
        if (!stream->has_message[input->from] && !input->is_cut &&
            cursor_left(&data->content) < min_size(data->length, GRPC_PREFIX_SIZE))
            return PARSED_SHORT;
        if (stream->content == CONTENT_UNKNOWN && http2_is_grpc_message(data)) {
            stream->content = CONTENT_GRPC;
            frame->protocol = PROTOCOL_GRPC;
            http->has_grpc = true;
        }
        if (grpc_add_data(stream, input->from, data) && stream->content == CONTENT_GRPC)
            frame->operation_flags |= OPERATION_WAITS;
    }
    frame->flags = data->stream % 2 == 0            ? FRAME_ASIDE
                   : data->flags & HTTP2_END_STREAM ? FRAME_ENDS
                                                    : 0;
    return PARSED_OK;
}

static void reset(const struct http2 *http, uint32_t id, uint64_t code, enum party from,
                  struct frame *frame)
{
    static const char *const names[] = {
        "NO_ERROR",
        "PROTOCOL_ERROR",
        "INTERNAL_ERROR",
        "FLOW_CONTROL_ERROR",
        "SETTINGS_TIMEOUT",
        "STREAM_CLOSED",
        "FRAME_SIZE_ERROR",
        "REFUSED_STREAM",
        "CANCEL",
        "COMPRESSION_ERROR",
        "CONNECT_ERROR",
        "ENHANCE_YOUR_CALM",
        "INADEQUATE_SECURITY",
        "HTTP_1_1_REQUIRED",
    };
    const char *name = code < ARRAY_SIZE(names) ? names[code] : "RST_STREAM";
    const struct http2_stream *stream = http2_streams_find(&http->streams, id);
    frame->id = id;
    frame->flags = id % 2 ? FRAME_RESETS : FRAME_ASIDE;
    frame->status = frame_text_of(name);
    if (from == SERVER && code)
        frame->operation_flags |= OPERATION_FAILED;
    /* A unary call would have had its trailers by now. */
    if (stream && stream->content == CONTENT_GRPC && grpc_has_replied(stream))
        frame->operation_flags |= OPERATION_WAITS;
}

/* A server's GOAWAY refuses the streams above the one that it names: a frame of size 0 for each. */
static void parse_goaway(const struct http2 *http, const struct http2_frame *goaway,
                         struct frame *frame)
{
    enum {
        REFUSED_STREAM = 7
    };
    const struct http2_streams *streams = &http->streams;
    uint32_t newest = streams->count ? streams->open[streams->count - 1].id : 0;
    if (newest > (load_be(goaway->content.at, 4) & INT32_MAX)) {
        reset(http, newest, REFUSED_STREAM, SERVER, frame);
        frame->size = 0;
    }
}

static enum parsed parse_control(struct http2 *http, const struct frame_input *input,
                                 const struct http2_frame *control, struct frame *frame)
{
    bool is_reset = control->type == HTTP2_RST_STREAM;
    bool has_number = cursor_left(&control->content) >= 4;
    frame->flags = FRAME_ASIDE;
    if (!is_reset && (control->type != HTTP2_GOAWAY || input->from != SERVER))
        return PARSED_OK;
    if (!has_number && !input->is_cut)
        return PARSED_SHORT;
    if (is_reset)
        reset(http, control->stream, has_number ? load_be(control->content.at, 4) : UINT64_MAX,
              input->from, frame);
    else if (has_number)
        parse_goaway(http, control, frame);
    return PARSED_OK;
}

static enum parsed parse_frame(struct http2 *http, const struct frame_input *input,
                               const struct http2_frame *read, struct frame *frame)
{
    frame->size = read->size;
    frame->id = read->stream;
    switch (read->type) {
    case HTTP2_DATA:
        return parse_data(http, input, read, frame);
    case HTTP2_HEADERS:
    case HTTP2_PUSH_PROMISE:
        return parse_headers(http, input, read, frame);
    case HTTP2_CONTINUATION:
        frame->flags = http->continued_flags[input->from];
        if (!(read->flags & HTTP2_END_HEADERS))
            frame->flags &= FRAME_ASIDE;
        return PARSED_OK;
    default:
        return parse_control(http, input, read, frame);
    }
}

static enum parsed parse(void *state, const struct frame_input *input, struct frame *frame)
{
    struct http2 *http = state;
    enum parsed parsed = http2_read_preface(input);
    if (parsed != PARSED_BAD) {
        *frame = (struct frame){.size = strlen(HTTP2_PREFACE), .flags = FRAME_ASIDE};
        return parsed;
    }
    struct http2_frame read;
    parsed = http2_read_frame(input->bytes, input->size, &read);
    if (parsed == PARSED_OK)
        parsed = parse_frame(http, input, &read, frame);
    if (parsed != PARSED_OK)
        return parsed;

    if (frame->flags & (input->from == SERVER ? FRAME_RESETS | FRAME_ENDS : FRAME_RESETS)) {
        struct http2_stream *stream = http2_streams_find(&http->streams, (uint32_t)frame->id);
        if (stream)
            http2_streams_remove(&http->streams, stream);
    }
    return PARSED_OK;
}

static enum parsed find_start(const struct frame_input *input, bool is_known)
{
    enum parsed parsed = http2_read_preface(input);
    return parsed == PARSED_BAD ? http2_find_frames(input, is_known) : parsed;
}

static enum parsed recognise(const struct frame_input *input)
{
    return find_start(input, false);
}

static enum parsed resume(void *state, const struct frame_input *input)
{
    struct http2 *http = state;
    enum parsed parsed = find_start(input, true);
    if (parsed != PARSED_OK)
        return parsed;
    hpack_forget(&http->tables[input->from]);
    http->continued_flags[input->from] = FRAME_ASIDE;
    for (size_t i = 0; i < http->streams.count; i++)
        grpc_lose_count(&http->streams.open[i], input->from);
    return PARSED_OK;
}

static void clean_up(void *state)
{
    struct http2 *http = state;
    hpack_forget(&http->tables[CLIENT]);
    hpack_forget(&http->tables[SERVER]);
    http2_streams_free(&http->streams);
}

const struct parser http2_parser = {
    .protocol = PROTOCOL_HTTP2,
    .answers_by_id = true,
    .state_size = sizeof(struct http2),
    .recognise = recognise,
    .parse = parse,
    .resume = resume,
    .clean_up = clean_up,
};
