#include "protocols/postgres_messages.h"

#include "protocols/sql.h"

/* Of a message that may show the protocol before its end has been sent. */
#define RECOGNISED_LENGTH_MAX (16 * MIB)
#define STARTUP_LENGTH_MAX 10000

enum startup_code {
    CODE_VERSION_3 = 3 << 16,
    CODE_CANCEL = 80877102,
    CODE_SSL = 80877103,
    CODE_GSS = 80877104,
};

enum parsed postgres_parse_startup(const struct frame_input *input, struct frame *frame)
{
    if (input->size < 8)
        return load_be(input->bytes, min_size(input->size, 2)) ? PARSED_BAD : PARSED_SHORT;
    uint64_t code = load_be(input->bytes + 4, 4);
    frame->size = load_be(input->bytes, 4);
    frame->flags = FRAME_BEGINS | FRAME_ENDS;
    frame->operation_flags = OPERATION_SETS_UP;
    if ((code == CODE_SSL || code == CODE_GSS) && frame->size == 8) {
        frame->name = frame_text_of(code == CODE_SSL ? "SSLRequest" : "GSSENCRequest");
        frame->memo = MEMO_ASKS_TO_ENCRYPT | MEMO_LOGS_IN;
    } else if (code == CODE_CANCEL && frame->size >= 16) {
        frame->name = frame_text_of("CancelRequest");
        frame->flags |= FRAME_NO_REPLY;
    } else if ((code & ~0xffU) == CODE_VERSION_3 && frame->size > 8) {
        frame->name = frame_text_of("Startup");
        frame->memo = MEMO_LOGS_IN | MEMO_UNTIL_READY;
    }
    return frame->name.start && frame->size <= STARTUP_LENGTH_MAX ? PARSED_OK : PARSED_BAD;
}

static bool take_printable_name(struct cursor *body)
{
    struct cursor name = take_string(body);
    return cursor_is_printable(name) && cursor_left(&name) < FIELDS_SIZE / 2;
}

static bool take_formats(struct cursor *body)
{
    for (uint64_t count = cursor_be(body, 2); count && !body->failed; count--)
        if (cursor_be(body, 2) > 1)
            return false;
    return true;
}

static enum parsed recognise_bind(const struct frame_input *input, struct postgres_message *message)
{
    struct cursor *body = &message->body;
    for (int name = 0; name < 2; name++)
        if (!take_printable_name(body))
            return PARSED_BAD;
    if (!take_formats(body))
        return PARSED_BAD;
    for (uint64_t count = cursor_be(body, 2); count && !body->failed; count--) {
        uint64_t length = cursor_be(body, 4);
        if (length != UINT32_MAX && length > message->size)
            return PARSED_BAD;
        cursor_skip(body, length == UINT32_MAX ? 0 : length);
    }
    if (message->is_whole)
        return take_formats(body) && !body->failed && !cursor_left(body) ? PARSED_OK : PARSED_BAD;
    if (!input->is_cut)
        return PARSED_SHORT;
    return input->size >= HEADER_SIZE + FIELDS_SIZE && message->size < input->sent ? PARSED_OK
                                                                                   : PARSED_BAD;
}

static enum parsed recognise_statement(const struct frame_input *input,
                                       struct postgres_message *message)
{
    struct cursor *body = &message->body;
    if (message->type == 'P' && !take_printable_name(body))
        return PARSED_BAD;
    struct cursor text = take_string(body);
    enum parsed parsed = sql_recognise(text, SQL_POSTGRES, !body->failed || input->is_cut);
    if (parsed == PARSED_BAD)
        return PARSED_BAD;
    if (message->type == 'P')
        cursor_skip(body, 4 * cursor_be(body, 2));
    if (message->is_whole)
        return !body->failed && !cursor_left(body) ? PARSED_OK : PARSED_BAD;
    if (!body->failed)
        return PARSED_BAD;
    return input->size >= HEADER_SIZE + FIELDS_SIZE ? parsed : PARSED_SHORT;
}

static enum parsed recognise_startup(const struct frame_input *input)
{
    struct frame frame = {0};
    enum parsed parsed = postgres_parse_startup(input, &frame);
    if (parsed != PARSED_OK || !(frame.memo & MEMO_UNTIL_READY))
        return parsed;
    if (input->size < frame.size)
        return PARSED_SHORT;
    bool has_user = false;
    struct cursor settings = cursor_within(input, 8, frame.size);
    while (cursor_left(&settings) > 1) {
        has_user |= cursor_is(take_string(&settings), "user");
        take_string(&settings);
    }
    return has_user && cursor_be(&settings, 1) == 0 && !settings.failed ? PARSED_OK : PARSED_BAD;
}

enum parsed postgres_recognise(const struct frame_input *input)
{
    uint8_t type = input->bytes[0];
    if (input->from != CLIENT || (type && !is_among(type, "QPB")))
        return PARSED_BAD;
    if (!type)
        return recognise_startup(input);
    if (input->size > 1 && input->bytes[1] >= RECOGNISED_LENGTH_MAX >> 24)
        return PARSED_BAD;
    struct postgres_message message;
    enum parsed parsed = read_message(input, 0, &message);
    if (parsed != PARSED_OK)
        return parsed;
    return type == 'B' ? recognise_bind(input, &message) : recognise_statement(input, &message);
}
