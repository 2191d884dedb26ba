#include "protocols/http2_frames.h"

#include "protocols/hpack.h"

/* No frame is longer, unless the receiver has allowed it. */
#define DEFAULT_LENGTH_MAX 16384
#define SETTING_SIZE 6

enum streams {
    ANY_STREAM,
    NO_STREAM,
    ONE_STREAM,
};

static const struct frame_rule {
    enum streams streams;
    uint8_t flags;
    uint8_t length; /* if it is fixed */
} rules[] = {
    [HTTP2_DATA] = {ONE_STREAM, HTTP2_END_STREAM | HTTP2_PADDED, 0},
    [HTTP2_HEADERS] = {ONE_STREAM,
                       HTTP2_END_STREAM | HTTP2_END_HEADERS | HTTP2_PADDED | HTTP2_HAS_PRIORITY, 0},
    [HTTP2_PRIORITY] = {ONE_STREAM, 0, 5},
    [HTTP2_RST_STREAM] = {ONE_STREAM, 0, 4},
    [HTTP2_SETTINGS] = {NO_STREAM, HTTP2_ACK, 0},
    [HTTP2_PUSH_PROMISE] = {ONE_STREAM, HTTP2_END_HEADERS | HTTP2_PADDED, 0},
    [HTTP2_PING] = {NO_STREAM, HTTP2_ACK, 8},
    [HTTP2_GOAWAY] = {NO_STREAM, 0, 0},
    [HTTP2_WINDOW_UPDATE] = {ANY_STREAM, 0, 4},
    [HTTP2_CONTINUATION] = {ONE_STREAM, HTTP2_END_HEADERS, 0},
};

enum parsed http2_read_preface(const struct frame_input *input)
{
    size_t size = strlen(HTTP2_PREFACE);
    if (input->from != CLIENT || *input->bytes != *HTTP2_PREFACE ||
        memcmp(input->bytes, HTTP2_PREFACE, min_size(input->size, size)) != 0)
        return PARSED_BAD;
    return input->size < size ? PARSED_SHORT : PARSED_OK;
}

static bool keeps_rules(const struct http2_frame *frame)
{
    /* An extension's frames are to be ignored. */
    if (frame->type >= ARRAY_SIZE(rules))
        return frame->length <= DEFAULT_LENGTH_MAX;
    const struct frame_rule *rule = &rules[frame->type];
    return !(frame->flags & ~rule->flags) && (!rule->length || frame->length == rule->length) &&
           rule->streams != (frame->stream ? NO_STREAM : ONE_STREAM) &&
           (frame->type != HTTP2_SETTINGS || frame->length % SETTING_SIZE == 0) &&
           (frame->type != HTTP2_GOAWAY || frame->length >= 8);
}

enum parsed http2_read_frame(const uint8_t *bytes, size_t size, struct http2_frame *frame)
{
    if (size < HTTP2_HEADER_SIZE)
        return PARSED_SHORT;
    frame->length = (uint32_t)load_be(bytes, 3);
    frame->type = bytes[3];
    frame->flags = bytes[4];
    frame->stream = (uint32_t)load_be(bytes + 5, 4);
    frame->size = HTTP2_HEADER_SIZE + frame->length;
    if (frame->stream > INT32_MAX || !keeps_rules(frame))
        return PARSED_BAD;
    if (frame->type >= ARRAY_SIZE(rules))
        frame->flags = 0;

    bool is_padded = frame->flags & HTTP2_PADDED;
    uint32_t before = is_padded + (frame->flags & HTTP2_HAS_PRIORITY ? 5U : 0) +
                      (frame->type == HTTP2_PUSH_PROMISE ? 4U : 0);
    uint32_t after =
        is_padded && frame->length && size > HTTP2_HEADER_SIZE ? bytes[HTTP2_HEADER_SIZE] : 0;
    if (before + after > frame->length)
        return PARSED_BAD;
    frame->length -= before + after;
    size_t start = min_size(HTTP2_HEADER_SIZE + before, size);
    frame->content = cursor_over(bytes + start, min_size(frame->length, size - start));
    return PARSED_OK;
}

bool http2_is_grpc_message(const struct http2_frame *frame)
{
    const uint8_t *prefix = frame->content.at;
    return cursor_left(&frame->content) >= GRPC_PREFIX_SIZE && prefix[0] <= 1 &&
           load_be(prefix + 1, 4) == frame->length - GRPC_PREFIX_SIZE;
}

/* Whether other bytes would next to never look like this frame. */
static bool is_telling(const struct http2_frame *frame)
{
    switch (frame->type) {
    case HTTP2_DATA:
        return frame->stream % 2 && http2_is_grpc_message(frame);
    case HTTP2_SETTINGS:
        /* The standard settings have small numbers. */
        return !frame->length || (cursor_left(&frame->content) >= SETTING_SIZE &&
                                  load_be(frame->content.at, 2) - 1 < 9);
    case HTTP2_PING:
    case HTTP2_WINDOW_UPDATE:
        return cursor_left(&frame->content) == frame->length;
    default:
        return false;
    }
}

/* A server's first frame is SETTINGS, and it need not wait for the client's. */
static bool may_start_settings(const struct frame_input *input)
{
    static const uint8_t header[HTTP2_HEADER_SIZE] = {[3] = HTTP2_SETTINGS};
    for (size_t i = 0; i < input->size; i++) {
        if (i == 2 ? input->bytes[i] % SETTING_SIZE : input->bytes[i] != header[i])
            return false;
    }
    return input->from == SERVER && input->is_first;
}

enum parsed http2_find_frames(const struct frame_input *input, bool is_known)
{
    if (input->size < HTTP2_HEADER_SIZE)
        return !input->is_cut && may_start_settings(input) ? PARSED_SHORT : PARSED_BAD;

    size_t at = 0, count = 0;
    bool is_sure = false;
    for (; at + HTTP2_HEADER_SIZE <= input->size; count++) {
        struct http2_frame frame;
        if (http2_read_frame(input->bytes + at, input->size - at, &frame) != PARSED_OK ||
            frame.type >= ARRAY_SIZE(rules) || (!is_known && input->bytes[at]))
            return PARSED_BAD;
        enum hpack_sign sign = frame.type == HTTP2_HEADERS
                                   ? hpack_sign_of(frame.content, !http2_ends_block(&frame))
                                   : HPACK_NO_SIGN;
        if (sign == (input->from == CLIENT ? HPACK_OF_REPLY : HPACK_OF_REQUEST))
            return PARSED_BAD;
        is_sure |= (sign && frame.stream % 2) || is_telling(&frame);
        at += frame.size;
        /* Some programs read a frame's header by itself. */
        if (!count && at > input->size && !input->is_cut && frame.type != HTTP2_DATA &&
            frame.size <= FRAME_SEEN_MAX)
            return PARSED_SHORT;
    }
    bool fits = at == input->sent;
    if (is_known ? is_sure || fits || count > 1 : is_sure && (fits || count > 1))
        return PARSED_OK;
    return is_sure && !input->is_cut && at < input->size ? PARSED_SHORT : PARSED_BAD;
}
