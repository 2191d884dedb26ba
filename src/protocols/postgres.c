/*
 * A request is a Query, a step of logging in, or the extended messages up to an Execute. The Sync
 * or Flush that follows an Execute is part of it, so that its time includes the commit.
 */
#include "protocols/postgres.h"

#include "protocols/postgres_messages.h"
#include "protocols/statements.h"

#define TAG_LENGTH_MAX 16

enum authentication {
    AUTHENTICATION_OK = 0,
    AUTHENTICATION_SASL_FINAL = 12,
};

/* How far the client's newest request has come. */
enum progress {
    REQUEST_ENDED,
    REQUEST_BUILDING,
    REQUEST_EXECUTED,
};

struct postgres {
    struct statements statements;
    enum sql_backslashes backslashes;

    enum progress progress;
    uint64_t memo;
    bool is_named, has_parsed;
    bool is_portal_known;
    uint64_t parsed;                   /* the key of the statement that it parsed last */
    uint64_t portal, portal_statement; /* the keys in the latest Bind */
    const char *purpose;               /* its name, if it runs and parses nothing */
    struct sql_name name;

    uint64_t answers; /* to the awaited request so far, in units of MEMO_ANSWER */
    bool has_failed;
    bool is_skipping;    /* after an error, the server ignores all until a Sync */
    bool is_replicating; /* both parties stream */
};

static uint64_t take_key(struct cursor *body)
{
    struct cursor name = take_string(body);
    return fingerprint(name.at, cursor_left(&name));
}

static struct sql_text take_sql(const struct postgres *state, struct cursor *body,
                                bool is_after_another)
{
    struct cursor bytes = take_string(body);
    /* A request that is still unanswered may change the setting. */
    return (struct sql_text){bytes, body->failed, SQL_POSTGRES,
                             is_after_another ? BACKSLASHES_UNKNOWN : state->backslashes};
}

static void give_name(struct postgres *state, struct frame *frame, const struct sql_name *name)
{
    if (state->is_named)
        return;
    state->is_named = true;
    state->memo |= name == &unknown_statement ? MEMO_UNKNOWN_STATEMENT : 0;
    state->name = *name;
    frame->name = sql_name_text(&state->name);
}

static void begin_request(struct postgres *state, struct frame *frame, uint64_t memo)
{
    frame->flags |= FRAME_BEGINS;
    state->progress = REQUEST_BUILDING;
    state->memo = memo;
    state->is_named = state->has_parsed = false;
    state->purpose = "Sync";
}

static void end_request(struct postgres *state, struct frame *frame, uint64_t memo)
{
    if (!state->is_named && state->has_parsed) {
        sql_name_preparing(sql_name_text(statements_find(&state->statements, state->parsed)),
                           &state->name);
        frame->name = sql_name_text(&state->name);
    } else if (!state->is_named) {
        frame->name = frame_text_of(state->purpose);
    }
    state->is_named = true;
    state->memo |= memo;
    state->progress = REQUEST_ENDED;
    frame->flags |= FRAME_ENDS;
}

static void take_parse(struct postgres *state, const struct frame_input *input,
                       struct postgres_message *message, struct frame *frame)
{
    state->parsed = take_key(&message->body);
    state->has_parsed = true;
    state->is_portal_known &= state->portal_statement != state->parsed;
    struct sql_text text = take_sql(state, &message->body, input->awaited != NULL);
    statements_prepare(&state->statements, state->parsed, &text, &frame->trace);
    /* The Bind that would name it may not be seen. */
    if (!message->is_whole)
        give_name(state, frame, statements_find(&state->statements, state->parsed));
}

static void take_extended(struct postgres *state, const struct frame_input *input,
                          struct postgres_message *message, struct frame *frame)
{
    struct cursor *body = &message->body;
    state->memo += MEMO_ANSWER;
    if (message->type == 'P') {
        take_parse(state, input, message, frame);
    } else if (message->type == 'B') {
        state->portal = take_key(body);
        state->portal_statement = take_key(body);
        state->is_portal_known = !body->failed;
        give_name(state, frame, statements_find(&state->statements, state->portal_statement));
    } else if (message->type == 'E') {
        bool is_known = take_key(body) == state->portal && state->is_portal_known;
        if (!state->is_named)
            give_name(state, frame,
                      statements_find(&state->statements, is_known ? state->portal_statement : 0));
        state->memo |= MEMO_UNTIL_ANSWERED;
        state->progress = REQUEST_EXECUTED;
    } else if (message->type == 'C') {
        state->purpose = "Close";
        if (cursor_be(body, 1) == 'S')
            statements_forget(&state->statements, take_key(body));
    } else {
        state->purpose = "Describe";
    }
}

static void take_request_message(struct postgres *state, const struct frame_input *input,
                                 struct postgres_message *message, struct frame *frame)
{
    switch (message->type) {
    case 'Q': {
        struct sql_text text = take_sql(state, &message->body, input->awaited != NULL);
        sql_name(&text, &state->name, &frame->trace);
        give_name(state, frame, &state->name);
        end_request(state, frame, MEMO_SIMPLE | MEMO_UNTIL_READY);
        break;
    }
    case 'F':
        state->purpose = "FunctionCall";
        end_request(state, frame, MEMO_SIMPLE | MEMO_UNTIL_READY);
        break;
    case 'p':
        state->purpose = "Authenticate";
        frame->operation_flags = OPERATION_SETS_UP;
        end_request(state, frame, MEMO_LOGS_IN | MEMO_UNTIL_READY);
        break;
    case 'S':
        end_request(state, frame, MEMO_UNTIL_READY);
        break;
    case 'H':
        end_request(state, frame, MEMO_UNTIL_ANSWERED);
        break;
    case 'c':
    case 'f':
        /* The server ignores a Sync during a COPY, so an extended one sends another. */
        if (state->memo & MEMO_SIMPLE)
            frame->flags |= FRAME_ENDS;
        else
            state->progress = REQUEST_EXECUTED;
        break;
    case 'd':
        break;
    default:
        take_extended(state, input, message, frame);
    }
}

enum role {
    ROLE_BEGINS,
    ROLE_CONTINUES,
    ROLE_ASIDE,
};

static enum role role_of(const struct postgres *state, uint8_t type, bool is_open)
{
    enum progress progress = is_open ? state->progress : REQUEST_ENDED;
    switch (type) {
    case 'P':
    case 'B':
    case 'D':
    case 'E':
        return progress == REQUEST_BUILDING ? ROLE_CONTINUES : ROLE_BEGINS;
    case 'C':
    case 'S':
        return progress == REQUEST_ENDED ? ROLE_BEGINS : ROLE_CONTINUES;
    case 'H':
        return progress == REQUEST_ENDED ? ROLE_ASIDE : ROLE_CONTINUES;
    case 'd':
    case 'c':
    case 'f':
        return is_open ? ROLE_CONTINUES : ROLE_ASIDE;
    case 'X':
        return ROLE_ASIDE;
    default:
        return ROLE_BEGINS;
    }
}

/* Whether enough of it is seen to take it now. */
static bool is_ready(const struct postgres_message *message)
{
    return message->is_whole || (message->type != 'Q' && message->type != 'P' &&
                                 cursor_left(&message->body) >= FIELDS_SIZE);
}

static enum parsed parse_request(struct postgres *state, const struct frame_input *input,
                                 struct frame *frame)
{
    if (input->bytes[0] == 0)
        return postgres_parse_startup(input, frame);
    do {
        struct postgres_message message;
        enum parsed parsed = read_message(input, frame->size, &message);
        if (parsed == PARSED_OK && !is_among(message.type, "PBDESQCHdcfpFX"))
            parsed = PARSED_BAD;
        if (parsed == PARSED_OK && !is_ready(&message) && (frame->size || !input->is_cut))
            parsed = PARSED_SHORT;
        if (parsed != PARSED_OK && !frame->size)
            return parsed;
        if (parsed != PARSED_OK)
            break;
        enum role role = role_of(state, message.type, frame->size || input->awaited);
        if (role != ROLE_CONTINUES && frame->size)
            break;
        frame->size += message.size;
        if (role == ROLE_ASIDE) {
            frame->flags = FRAME_ASIDE;
            return PARSED_OK;
        }
        if (role == ROLE_BEGINS)
            begin_request(state, frame, 0);
        take_request_message(state, input, &message, frame);
        frame->memo = state->memo;
    } while (!(frame->flags & FRAME_ENDS));
    return PARSED_OK;
}

static void end_reply(struct postgres *state, struct frame *frame)
{
    frame->flags = FRAME_ENDS;
    if (!state->has_failed && !frame->status.start)
        frame->status = frame_text_of("OK");
    state->answers = 0;
    state->has_failed = false;
}

static bool is_sqlstate(struct cursor code)
{
    for (const uint8_t *at = code.at; at < code.end; at++)
        if ((*at < '0' || *at > '9') && (*at < 'A' || *at > 'Z'))
            return false;
    return cursor_left(&code) == 5;
}

static void take_error(struct postgres *state, struct cursor fields, uint64_t memo,
                       struct frame *frame)
{
    bool is_fatal = false;
    frame->status = frame_text_of("ERROR");
    for (uint64_t type; (type = cursor_be(&fields, 1)) != 0;) {
        struct cursor value = take_string(&fields);
        if (type == 'C' && is_sqlstate(value))
            frame->status = (struct frame_text){(const char *)value.at, cursor_left(&value)};
        is_fatal |= type == 'V' && !cursor_is(value, "ERROR");
    }
    frame->operation_flags = OPERATION_FAILED;
    frame->flags = is_fatal && !memo ? FRAME_ASIDE : 0;
    state->has_failed = true;
    state->is_skipping = memo && !(memo & MEMO_UNTIL_READY);
    if (!frame->flags && (is_fatal || (memo & MEMO_LOGS_IN) || state->is_skipping))
        end_reply(state, frame);
}

static enum parsed take_ready(struct postgres *state, uint64_t memo, struct frame *frame)
{
    bool was_skipped = state->is_skipping && (memo >= MEMO_ANSWER || (memo & MEMO_SIMPLE));
    if (was_skipped) {
        frame->status = frame_text_of("skipped");
        frame->operation_flags = OPERATION_FAILED;
    }
    if (was_skipped && (memo & (MEMO_UNTIL_READY | MEMO_SIMPLE)) != MEMO_UNTIL_READY) {
        frame->flags = FRAME_NO_REPLY;
        frame->size = 0;
        return PARSED_OK;
    }
    bool lacks_answers = state->answers < memo / MEMO_ANSWER * MEMO_ANSWER;
    if (memo &&
        (!(memo & MEMO_UNTIL_READY) || (lacks_answers && !state->has_failed && !was_skipped)))
        return PARSED_BAD;
    state->is_skipping = false;
    end_reply(state, frame);
    return PARSED_OK;
}

/* The tag of its CommandComplete shows at least what kind of statement it was. */
static void name_by_tag(struct postgres *state, struct cursor tag, struct frame *frame)
{
    int length = 0;
    while (length < TAG_LENGTH_MAX && tag.at + length < tag.end && tag.at[length] >= 'A' &&
           tag.at[length] <= 'Z')
        length++;
    if (!length)
        return;
    snprintf(state->name.text, sizeof(state->name.text), "%.*s " UNKNOWN_STATEMENT, length, tag.at);
    frame->name = frame_text_of(state->name.text);
}

static enum parsed take_reply_message(struct postgres *state, struct postgres_message *message,
                                      uint64_t memo, struct frame *frame)
{
    switch (message->type) {
    case '1':
    case '2':
    case '3':
    case 'n':
    case 's':
        if (memo & (MEMO_SIMPLE | MEMO_LOGS_IN))
            return PARSED_BAD;
        /* fall through */
    case 'T':
    case 'C':
    case 'I':
        if (message->type == 'C' && (memo & MEMO_UNKNOWN_STATEMENT))
            name_by_tag(state, message->body, frame);
        state->answers += MEMO_ANSWER;
        if ((memo & (MEMO_UNTIL_READY | MEMO_UNTIL_ANSWERED)) == MEMO_UNTIL_ANSWERED &&
            state->answers + MEMO_ANSWER > memo)
            end_reply(state, frame);
        return PARSED_OK;
    case 'Z':
        return message->size == HEADER_SIZE + 1 ? take_ready(state, memo, frame) : PARSED_BAD;
    case 'E':
        take_error(state, message->body, memo, frame);
        return PARSED_OK;
    case 'R': {
        uint64_t step = cursor_be(&message->body, 4);
        if (step != AUTHENTICATION_OK && step != AUTHENTICATION_SASL_FINAL)
            end_reply(state, frame);
        return PARSED_OK;
    }
    case 'W':
        state->is_replicating = true;
        end_reply(state, frame);
        return PARSED_OK;
    default:
        return is_among(message->type, "DtdcHKVv") ? PARSED_OK : PARSED_BAD;
    }
}

/* The frame's flags for a message that answers nothing, or else 0. */
static unsigned take_unasked(struct postgres *state, struct postgres_message *message)
{
    if (state->is_replicating) {
        state->is_replicating = message->type != 'Z';
        return message->type == 'd' ? FRAME_PUSHES : FRAME_ASIDE;
    }
    if (message->type == 'S' &&
        cursor_is(take_string(&message->body), "standard_conforming_strings"))
        state->backslashes =
            cursor_is(take_string(&message->body), "on") ? BACKSLASHES_PLAIN : BACKSLASHES_UNKNOWN;
    return message->type == 'A' ? FRAME_PUSHES : FRAME_ASIDE;
}

static enum parsed parse_reply(struct postgres *state, const struct frame_input *input,
                               struct frame *frame)
{
    uint64_t memo = input->awaited ? input->awaited->memo : 0;
    if ((memo & MEMO_ASKS_TO_ENCRYPT) && is_among(input->bytes[0], "SGN")) {
        bool is_refused = input->bytes[0] == 'N';
        frame->size = 1;
        frame->status = frame_text_of(is_refused ? "refused" : "OK");
        frame->flags = FRAME_ENDS | (is_refused ? 0 : FRAME_LEAVES);
        return PARSED_OK;
    }
    while (!frame->flags) {
        struct postgres_message message;
        enum parsed parsed = read_message(input, frame->size, &message);
        if (parsed != PARSED_OK)
            return frame->size ? PARSED_OK : parsed;
        uint8_t type = message.type;
        /* A notice or a call for a COPY's rows comes early, and is not the start of the reply. */
        bool is_unasked =
            type == 'A' || type == 'N' || type == 'S' || type == 'G' || state->is_replicating;
        bool is_read = type == 'E' || type == 'R' || type == 'S' || type == 'Z' || type == 'C';
        if (is_read && !is_ready(&message) && (frame->size || !input->is_cut))
            return frame->size ? PARSED_OK : PARSED_SHORT;
        if (frame->size && (is_unasked || (type == 'Z' && state->is_skipping)))
            break;
        frame->size += message.size;
        if (is_unasked)
            frame->flags = take_unasked(state, &message);
        else if (take_reply_message(state, &message, memo, frame) != PARSED_OK)
            return PARSED_BAD;
    }
    return PARSED_OK;
}

static enum parsed parse(void *state, const struct frame_input *input, struct frame *frame)
{
    return input->from == CLIENT ? parse_request(state, input, frame)
                                 : parse_reply(state, input, frame);
}

static enum parsed resume(void *memory, const struct frame_input *input)
{
    struct postgres *state = memory;
    struct postgres_message message;
    enum parsed parsed = postgres_recognise(input);
    /* Less will do once the protocol is known: any short message that ends with a string. */
    if (parsed == PARSED_BAD && is_among(input->bytes[0], "QPCDX") &&
        read_message(input, 0, &message) == PARSED_OK && message.is_whole &&
        (message.size == HEADER_SIZE ? message.type == 'X' : !input->bytes[message.size - 1]))
        parsed = PARSED_OK;
    if (parsed != PARSED_OK)
        return parsed;
    *state = (struct postgres){.statements = state->statements};
    statements_forget(&state->statements, fingerprint("", 0));
    return PARSED_OK;
}

static void clean_up(void *state)
{
    statements_free(&((struct postgres *)state)->statements);
}

const struct parser postgres_parser = {
    .protocol = PROTOCOL_POSTGRES,
    .state_size = sizeof(struct postgres),
    .recognise = postgres_recognise,
    .parse = parse,
    .resume = resume,
    .clean_up = clean_up,
};
