#include "protocols/http2_headers.h"

#include "protocols/fields.h"
#include "protocols/http_fields.h"
#include "protocols/traceparent.h"

static bool wants(struct frame_text name)
{
    return !name.length || *name.start == ':' || http_equals(name, HTTP_TEXT("content-type")) ||
           http_equals(name, HTTP_TEXT("grpc-status")) ||
           http_equals(name, HTTP_TEXT("traceparent"));
}

static void read_grpc_status(struct http2_headers *headers, struct frame_text value)
{
    static const char *const names[] = {
        "OK",
        "CANCELLED",
        "UNKNOWN",
        "INVALID_ARGUMENT",
        "DEADLINE_EXCEEDED",
        "NOT_FOUND",
        "ALREADY_EXISTS",
        "PERMISSION_DENIED",
        "RESOURCE_EXHAUSTED",
        "FAILED_PRECONDITION",
        "ABORTED",
        "OUT_OF_RANGE",
        "UNIMPLEMENTED",
        "INTERNAL",
        "UNAVAILABLE",
        "DATA_LOSS",
        "UNAUTHENTICATED",
    };
    size_t code = value.length ? 0 : ARRAY_SIZE(names);
    for (size_t i = 0; i < value.length && code < ARRAY_SIZE(names); i++) {
        uint8_t digit = (uint8_t)(value.start[i] - '0');
        code = digit <= 9 ? code * 10 + digit : ARRAY_SIZE(names);
    }
    const char *name = code < ARRAY_SIZE(names) ? names[code] : "UNKNOWN";
    headers->grpc_status = frame_text_of(name);
    headers->is_grpc_error = code != 0;
}

static enum content content_of(struct frame_text type)
{
    /* gRPC-Web has its status in the body. */
    if (http_starts_with(type, HTTP_TEXT("application/grpc")) &&
        !http_starts_with(type, HTTP_TEXT("application/grpc-web")))
        return CONTENT_GRPC;
    return http_is_event_stream(type) ? CONTENT_EVENTS : CONTENT_PLAIN;
}

static void take(void *context, struct frame_text name, struct frame_text value)
{
    struct http2_headers *headers = context;
    headers->has_pseudo_header |= name.length && *name.start == ':';
    if (http_equals(name, HTTP_TEXT(":method"))) {
        headers->method = http_method_name(value);
    } else if (http_equals(name, HTTP_TEXT(":path"))) {
        headers->path_length = (uint16_t)min_size(value.length, sizeof(headers->path));
        headers->is_path_cut = headers->path_length < value.length;
        memcpy(headers->path, value.start, headers->path_length);
    } else if (http_equals(name, HTTP_TEXT(":status"))) {
        headers->status = (uint16_t)http_status_code(value);
        if (headers->status)
            memcpy(headers->status_text, value.start, sizeof(headers->status_text));
    } else if (http_equals(name, HTTP_TEXT("content-type"))) {
        headers->content = content_of(value);
    } else if (http_equals(name, HTTP_TEXT("grpc-status"))) {
        read_grpc_status(headers, value);
    } else if (!name.length || *name.start != ':') {
        /* A traceparent is known by its form, even where its name is older than our table. */
        traceparent_read(value, &headers->trace);
    }
}

bool http2_read_headers(struct hpack *table, struct cursor block, bool is_cut,
                        struct http2_headers *headers)
{
    memset(headers, 0, offsetof(struct http2_headers, path));
    enum hpack_result result =
        hpack_read(table, block, is_cut, &(struct hpack_reader){wants, take, headers});
    headers->is_trailer = result == HPACK_WHOLE && !headers->has_pseudo_header;
    if (result == HPACK_WHOLE && headers->content == CONTENT_UNKNOWN)
        headers->content = CONTENT_PLAIN;
    return result != HPACK_BAD;
}
