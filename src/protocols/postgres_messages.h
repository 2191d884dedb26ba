/* PostgreSQL's messages, each by itself, and those that show the protocol. */
#pragma once

#include "protocols/fields.h"

#define HEADER_SIZE 5
#define LENGTH_MAX (1 << 30)
/* Enough for a portal's name and a statement's, or for an error's severity and code. */
#define FIELDS_SIZE 160

/* A request's memo: these, and the number of its extended messages that each get an answer. */
enum memo {
    MEMO_UNTIL_READY = 1 << 0,    /* the reply ends with ReadyForQuery */
    MEMO_UNTIL_ANSWERED = 1 << 1, /* or else with the last answer */
    MEMO_SIMPLE = 1 << 2,
    MEMO_LOGS_IN = 1 << 3,
    MEMO_ASKS_TO_ENCRYPT = 1 << 4,
    MEMO_UNKNOWN_STATEMENT = 1 << 5,
    MEMO_ANSWER = 1 << 8,
};

struct postgres_message {
    uint8_t type;
    uint64_t size;
    struct cursor body; /* what is seen of it */
    bool is_whole;
};

static inline enum parsed read_message(const struct frame_input *input, uint64_t at,
                                       struct postgres_message *message)
{
    if (input->size < at + HEADER_SIZE)
        return PARSED_SHORT;
    uint64_t length = load_be(input->bytes + at + 1, 4);
    message->type = input->bytes[at];
    message->size = length + 1;
    message->body = cursor_within(input, at + HEADER_SIZE, at + message->size);
    message->is_whole = at + message->size <= input->size;
    return length >= 4 && length <= LENGTH_MAX ? PARSED_OK : PARSED_BAD;
}

/* Up to a zero, which is passed over. Without one, it is all that is left, and `body` fails. */
static inline struct cursor take_string(struct cursor *body)
{
    const uint8_t *start = body->at, *zero = memchr(start, 0, cursor_left(body));
    size_t length = zero ? (size_t)(zero - start) : cursor_left(body);
    cursor_skip(body, length + 1);
    return cursor_over(start, length);
}

static inline bool is_among(uint8_t type, const char *types)
{
    return type && strchr(types, type);
}

/* The messages before start-up has ended have no type, so their first byte is a length's. */
enum parsed postgres_parse_startup(const struct frame_input *input, struct frame *frame);
enum parsed postgres_recognise(const struct frame_input *input);
