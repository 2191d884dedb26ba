/* What HTTP's versions share: methods, statuses, and the values of a few headers. */
#pragma once

#include "protocols/parser.h"

#define HTTP_TEXT(literal) ((struct frame_text){literal, sizeof(literal) - 1})

/* Whether `text` starts with `lower`, in any case. */
static inline bool http_starts_with(struct frame_text text, struct frame_text lower)
{
    if (text.length < lower.length)
        return false;
    for (size_t i = 0; i < lower.length; i++) {
        char c = text.start[i];
        if ((c >= 'A' && c <= 'Z' ? c + 'a' - 'A' : c) != lower.start[i])
            return false;
    }
    return true;
}

static inline bool http_equals(struct frame_text text, struct frame_text exact)
{
    return text.length == exact.length && memcmp(text.start, exact.start, exact.length) == 0;
}

/* The standard method that starts with `text`, or that is `text` if `is_whole`; or no text. */
struct frame_text http_find_method(struct frame_text text, bool is_whole);
/* A lasting name for any method. One that is not standard may be anything, so it is not shown. */
struct frame_text http_method_name(struct frame_text text);
/* Sets the frame's path from a request's target, in any of its forms. */
void http_read_target(struct frame *frame, struct frame_text target, bool is_cut);
/* 100 to 599, or 0. */
unsigned http_status_code(struct frame_text text);
/* Whether a reply of this Content-Type goes on for as long as there are events. */
bool http_is_event_stream(struct frame_text content_type);
