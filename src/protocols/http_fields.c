#include "protocols/http_fields.h"

struct frame_text http_find_method(struct frame_text text, bool is_whole)
{
    static const char methods[][10] = {
        "GET",     "POST",  "PUT",      "HEAD",      "DELETE", "PATCH",  "OPTIONS",
        "CONNECT", "TRACE", "QUERY",    "PURGE",     "COPY",   "MOVE",   "LOCK",
        "UNLOCK",  "MKCOL", "PROPFIND", "PROPPATCH", "REPORT", "SEARCH",
    };
    if (text.length == 0 || text.length >= sizeof(methods[0]))
        return (struct frame_text){0};
    for (size_t i = 0; i < ARRAY_SIZE(methods); i++) {
        const char *method = methods[i];
        if (method[0] == text.start[0] && method[text.length - 1] &&
            !(is_whole && method[text.length]) && memcmp(method, text.start, text.length) == 0)
            return (struct frame_text){method, text.length};
    }
    return (struct frame_text){0};
}

struct frame_text http_method_name(struct frame_text text)
{
    struct frame_text method = http_find_method(text, true);
    return method.start ? method : HTTP_TEXT("OTHER");
}

static bool asks_to_watch(struct frame_text query)
{
    for (const char *at = query.start, *end = at + query.length; at;) {
        const char *next = memchr(at, '&', (size_t)(end - at));
        struct frame_text pair = {at, (size_t)((next ? next : end) - at)};
        if (http_equals(pair, HTTP_TEXT("watch=true")) || http_equals(pair, HTTP_TEXT("watch=1")))
            return true;
        at = next ? next + 1 : NULL;
    }
    return false;
}

void http_read_target(struct frame *frame, struct frame_text target, bool is_cut)
{
    const char *start = target.start, *end = start + target.length;
    const char *query = memchr(start, '?', target.length);
    if (query) {
        if (asks_to_watch((struct frame_text){query + 1, (size_t)(end - query - 1)}))
            frame->operation_flags |= OPERATION_WAITS;
        end = query;
    }
    frame->is_path_cut = is_cut && !query;
    frame->path = (struct frame_text){start, (size_t)(end - start)};
    if (start < end && *start == '/')
        return;

    /* A proxy is sent scheme://host/path, or host:port alone. */
    const char *slash = memchr(start, '/', (size_t)(end - start));
    if (!slash || end - slash < 2 || slash[1] != '/') {
        frame->path = (struct frame_text){0};
        return;
    }
    slash = memchr(slash + 2, '/', (size_t)(end - slash - 2));
    frame->path = slash ? (struct frame_text){slash, (size_t)(end - slash)} : HTTP_TEXT("/");
}

unsigned http_status_code(struct frame_text text)
{
    unsigned code = 0;
    if (text.length != 3)
        return 0;
    for (size_t i = 0; i < text.length; i++) {
        if (text.start[i] < '0' || text.start[i] > '9')
            return 0;
        code = code * 10 + (unsigned)(text.start[i] - '0');
    }
    return code >= 100 && code <= 599 ? code : 0;
}

bool http_is_event_stream(struct frame_text content_type)
{
    return http_starts_with(content_type, HTTP_TEXT("text/event-stream")) ||
           http_starts_with(content_type, HTTP_TEXT("multipart/x-mixed-replace"));
}
