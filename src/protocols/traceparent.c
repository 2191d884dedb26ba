#include "protocols/traceparent.h"

#define TRACEPARENT_LENGTH 55

static int hex_digit(char c)
{
    return c >= '0' && c <= '9' ? c - '0' : c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

/* A dash, and then hex digits that are not all zero. */
static bool read_id(const char *text, uint8_t *id, size_t size)
{
    bool is_set = false;
    for (size_t i = 0; i < size; i++) {
        int high = hex_digit(text[1 + 2 * i]), low = hex_digit(text[2 + 2 * i]);
        if (high < 0 || low < 0)
            return false;
        id[i] = (uint8_t)(high << 4 | low);
        is_set |= id[i] != 0;
    }
    return text[0] == '-' && is_set;
}

void traceparent_read(struct frame_text value, struct trace_context *trace)
{
    struct trace_context found;
    const char *text = value.start;
    if (value.length >= TRACEPARENT_LENGTH && hex_digit(text[0]) >= 0 && hex_digit(text[1]) >= 0 &&
        read_id(text + 2, found.trace_id, sizeof(found.trace_id)) &&
        read_id(text + 35, found.span_id, sizeof(found.span_id)) && text[52] == '-')
        *trace = found;
}
