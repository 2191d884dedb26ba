#include "checks.h"

#include <ctype.h>

void check_message(const struct message *message)
{
    REQUIRE(message->start_ns >= 0 && message->start_ns <= TIME_MAX);
    REQUIRE(message->total_ns <= DURATION_MAX);
    REQUIRE(message->bound_ns >= 0 && message->bound_ns <= DURATION_MAX);
    REQUIRE(message->operation.protocol < PROTOCOL_COUNT);
    int64_t sum_ns = 0;
    for (size_t i = 0; i < message->stage_count; i++) {
        REQUIRE(message->stages[i].ns >= 0);
        sum_ns += message->stages[i].ns;
    }
    REQUIRE(sum_ns == message->total_ns);
    for (size_t i = 0; i < message->evidence_count; i++) {
        const struct evidence *evidence = &message->evidence[i];
        REQUIRE(evidence->stage < message->stage_count && evidence->ns >= 0);
        REQUIRE(evidence->reason < REASON_COUNT && evidence->holder.reason < REASON_COUNT);
        REQUIRE(!evidence->reason || reason_info(evidence->reason)->cause == evidence->cause);
        REQUIRE(evidence->holder.cause < CAUSE_COUNT);
    }
}

/* The checks are no part of what is fuzzed, and tracing their comparisons would take longest. */
#ifdef __clang__
#pragma clang attribute push(__attribute__((no_sanitize("coverage"))), apply_to = function)
#endif

static uint32_t take_character(struct cursor *text)
{
    static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
    uint32_t first = *text->at++;
    if (first < 0x80)
        return first;
    REQUIRE(first >= 0xc0 && first < 0xf8);
    size_t more = first < 0xe0 ? 1 : first < 0xf0 ? 2 : 3;
    uint32_t code = first & (0x3fU >> more);
    for (size_t i = 0; i < more; i++) {
        uint8_t next = take_byte(text);
        REQUIRE(next >> 6 == 2);
        code = code << 6 | (next & 0x3fU);
    }
    REQUIRE(code >= least[more] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff));
    return code;
}

void check_printable(const struct buffer *text)
{
    if (!text->size)
        return;
    for (struct cursor rest = cursor_over(text->data, text->size); rest.at < rest.end;) {
        uint32_t code = take_character(&rest);
        REQUIRE(code == '\n' || (code >= ' ' && code < 0x7f) || code >= 0xa0);
    }
}

static bool skip(struct cursor *text, const char *word)
{
    while (text->at < text->end && (*text->at == ' ' || *text->at == '\n'))
        text->at++;
    const uint8_t *at = text->at;
    for (; *word; word++, at++)
        if (at == text->end || *at != (uint8_t)*word)
            return false;
    text->at = at;
    return true;
}

static void skip_digits(struct cursor *text)
{
    REQUIRE(isdigit(take_byte(text)) != 0);
    while (text->at < text->end && isdigit(*text->at))
        text->at++;
}

static void skip_rest_of_string(struct cursor *text)
{
    for (uint32_t code = 0; code != '"';) {
        REQUIRE(text->at < text->end);
        code = take_character(text);
        REQUIRE(code >= ' ');
        if (code == '\\')
            REQUIRE(memchr("\"\\/bfnrtu", take_byte(text), 9) != NULL);
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the outputs nest */
static void skip_value(struct cursor *text)
{
    bool is_object = skip(text, "{");
    if (is_object || skip(text, "[")) {
        const char *end = is_object ? "}" : "]";
        for (bool is_first = true; !skip(text, end); is_first = false) {
            REQUIRE(is_first || skip(text, ","));
            if (is_object) {
                REQUIRE(skip(text, "\""));
                skip_rest_of_string(text);
                REQUIRE(skip(text, ":"));
            }
            skip_value(text);
        }
    } else if (skip(text, "\"")) {
        skip_rest_of_string(text);
    } else if (!skip(text, "null") && !skip(text, "true") && !skip(text, "false")) {
        skip(text, "-");
        skip_digits(text);
        if (skip(text, "."))
            skip_digits(text);
        if (skip(text, "e+") || skip(text, "e-"))
            skip_digits(text);
    }
}

void check_json(const struct buffer *text)
{
    if (!text->size)
        return;
    for (struct cursor rest = cursor_over(text->data, text->size);
         skip(&rest, "") && rest.at < rest.end;)
        skip_value(&rest);
}

#ifdef __clang__
#pragma clang attribute pop
#endif
