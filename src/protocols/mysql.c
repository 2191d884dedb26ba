/*
 * A request is a command, or a step of logging in. Most of what the two ends agreed on at login
 * shows in the packets themselves, so a connection that is older than the trace reads the same.
 */
#include "protocols/mysql.h"

#include "protocols/mysql_packets.h"
#include "protocols/statements.h"

#define EOF_LENGTH 5
#define PREPARED_LENGTH 12
#define SSL_REQUEST_LENGTH 32
#define PROGRESS_REPORT 0xffff
/* MariaDB's id for the statement that was prepared last, perhaps in the same write. */
#define LATEST_STATEMENT UINT32_MAX
/* Added to a serial number, as the key of a statement until the server gives it an id. */
#define UNANSWERED_KEY (UINT64_C(1) << 32)

enum server_status {
    STATUS_MORE_RESULTS = 1 << 3,
    STATUS_CURSOR_EXISTS = 1 << 6,
    STATUS_NO_BACKSLASH_ESCAPES = 1 << 9,
};

enum marker {
    MARKER_OK = 0x00,
    MARKER_MORE_LOGIN = 0x01,
    MARKER_WANTS_FILE = 0xfb,
    MARKER_EOF = 0xfe,
    MARKER_ERROR = 0xff,
};

struct mysql {
    struct statements statements;
    uint32_t prepares;   /* so far */
    uint64_t latest_key; /* of the statement that was prepared last */
    uint32_t capabilities;
    bool is_greeted, has_logged_in;
    bool sends_eofs; /* known to, after definitions */
    enum sql_backslashes backslashes;
    struct sql_name name;
    struct numbered status;

    struct exchange {
        bool goes_on[2]; /* each party's last packet had the greatest length */
        bool is_logging_in, is_sending_file, is_streaming;
        enum expecting expecting; /* EXPECT_NOTHING between replies */
        uint64_t definitions;     /* that are yet to come */
    } now;
};

static void take_text(struct mysql *state, const struct frame_input *input, struct packet *packet,
                      struct frame *frame)
{
    if (packet->first == COM_QUERY)
        mysql_take_attributes(&packet->body, &frame->trace);
    /* A request that is still unanswered may change the setting. */
    struct sql_text text = {packet->body, !is_whole(input, packet), SQL_MYSQL,
                            input->awaited ? BACKSLASHES_UNKNOWN : state->backslashes};
    if (packet->first == COM_QUERY) {
        sql_name(&text, &state->name, &frame->trace);
    } else {
        state->latest_key = UNANSWERED_KEY + state->prepares++;
        frame->memo |= state->latest_key << MEMO_KEY_SHIFT;
        statements_prepare(&state->statements, state->latest_key, &text, &frame->trace);
        sql_name_preparing(sql_name_text(statements_find(&state->statements, state->latest_key)),
                           &state->name);
    }
    frame->name = sql_name_text(&state->name);
}

static uint64_t take_statement_key(const struct mysql *state, struct cursor *body)
{
    uint64_t id = cursor_le(body, 4);
    return id == LATEST_STATEMENT ? state->latest_key : id;
}

static enum parsed take_command(struct mysql *state, const struct frame_input *input,
                                struct packet *packet, struct frame *frame)
{
    const struct command *command = &mysql_commands[packet->first];
    bool has_text = packet->first == COM_QUERY || packet->first == COM_STMT_PREPARE;
    if (mysql_is_wrapped(packet)) {
        frame->size = COMPRESSION_HEADER_SIZE + packet->length;
        frame->flags = FRAME_ASIDE | FRAME_LEAVES | FRAME_ENCRYPTS;
        return PARSED_OK;
    }
    if (!mysql_is_command(packet))
        return PARSED_BAD;
    if (has_text && will_show_more(input, frame->size))
        return PARSED_SHORT;
    if (packet->first == COM_QUIT) {
        frame->flags = FRAME_ASIDE;
        return PARSED_OK;
    }
    cursor_skip(&packet->body, 1);
    frame->flags = FRAME_BEGINS | (command->reply ? 0 : FRAME_NO_REPLY);
    frame->memo = command->reply;
    frame->name = frame_text_of(command->name);
    state->now.is_logging_in = command->reply == EXPECT_LOGIN;
    if (command->reply == EXPECT_LOGIN || command->reply == EXPECT_EVENTS)
        frame->operation_flags = state->now.is_logging_in ? OPERATION_SETS_UP : OPERATION_WAITS;
    if (has_text)
        take_text(state, input, packet, frame);
    else if (packet->first == COM_STMT_EXECUTE || packet->first == COM_STMT_BULK_EXECUTE)
        frame->name = sql_name_text(
            statements_find(&state->statements, take_statement_key(state, &packet->body)));
    else if (packet->first == COM_STMT_CLOSE)
        statements_forget(&state->statements, take_statement_key(state, &packet->body));
    frame->flags |= packet->length == LENGTH_MAX ? 0 : FRAME_ENDS;
    return PARSED_OK;
}

static void take_login(struct mysql *state, struct packet *packet, struct frame *frame)
{
    bool is_first = !state->has_logged_in && packet->sequence == 1;
    if (is_first) {
        uint32_t wanted = (uint32_t)cursor_le(&packet->body, 4);
        state->capabilities = state->is_greeted ? state->capabilities & wanted : wanted;
        state->sends_eofs = !(state->capabilities & CLIENT_DEPRECATE_EOF);
        if ((wanted & CLIENT_SSL) && packet->length == SSL_REQUEST_LENGTH) {
            frame->flags = FRAME_ASIDE | FRAME_LEAVES;
            return;
        }
    }
    state->now.is_logging_in = true;
    frame->flags = FRAME_BEGINS | FRAME_ENDS;
    frame->memo = EXPECT_LOGIN;
    frame->name = frame_text_of(is_first ? "Login" : "Authenticate");
    frame->operation_flags = OPERATION_SETS_UP;
}

static enum parsed parse_request(struct mysql *state, const struct frame_input *input,
                                 struct frame *frame)
{
    struct exchange *now = &state->now;
    struct packet packet;
    enum parsed parsed = read_packet(input, 0, &packet);
    if (parsed != PARSED_OK)
        return parsed;
    frame->size = HEADER_SIZE + packet.length;
    if (now->is_streaming) {
        frame->flags = FRAME_ASIDE;
    } else if (now->is_sending_file) {
        now->is_sending_file = packet.length || now->goes_on[CLIENT];
        frame->flags = now->is_sending_file ? 0 : FRAME_ENDS;
    } else if (now->goes_on[CLIENT]) {
        frame->flags = packet.length == LENGTH_MAX ? 0 : FRAME_ENDS;
    } else if (packet.sequence && (now->is_logging_in || !state->has_logged_in)) {
        take_login(state, &packet, frame);
    } else if ((parsed = take_command(state, input, &packet, frame)) != PARSED_OK) {
        return parsed;
    } else {
        state->has_logged_in = true;
    }
    now->goes_on[CLIENT] = packet.length == LENGTH_MAX;
    return PARSED_OK;
}

static void end_reply(struct mysql *state, struct frame *frame, const char *status)
{
    state->now.expecting = EXPECT_NOTHING;
    frame->flags = FRAME_ENDS;
    frame->status = frame_text_of(status);
}

static bool is_eof(const struct packet *packet)
{
    return packet->first == MARKER_EOF && packet->length == EOF_LENGTH;
}

/* Of an OK or an EOF packet. */
static uint64_t take_status(struct mysql *state, struct packet *packet)
{
    cursor_skip(&packet->body, is_eof(packet) ? 3 : 1);
    for (int count = 0; count < 2 && !is_eof(packet); count++)
        take_number(&packet->body);
    uint64_t status = cursor_le(&packet->body, 2);
    state->sends_eofs |= is_eof(packet);
    if (!packet->body.failed)
        state->backslashes =
            status & STATUS_NO_BACKSLASH_ESCAPES ? BACKSLASHES_PLAIN : BACKSLASHES_ESCAPE;
    return status;
}

static void end_result(struct mysql *state, struct packet *packet, struct frame *frame)
{
    if (take_status(state, packet) & STATUS_MORE_RESULTS)
        state->now.expecting = EXPECT_RESULT;
    else
        end_reply(state, frame, "OK");
}

static enum parsed take_result(struct mysql *state, struct packet *packet, struct frame *frame)
{
    if (packet->first == MARKER_OK) {
        end_result(state, packet, frame);
        return packet->body.failed ? PARSED_BAD : PARSED_OK;
    }
    if (packet->first == MARKER_WANTS_FILE) {
        state->now.is_sending_file = true;
        frame->flags = frame->size == HEADER_SIZE + packet->length ? FRAME_ASIDE : 0;
        return PARSED_OK;
    }
    state->now.definitions = take_number(&packet->body);
    /* Where definitions may be left out, one more byte says whether they follow. */
    bool are_left_out = cursor_left(&packet->body) && !cursor_le(&packet->body, 1);
    state->now.expecting = are_left_out ? EXPECT_ROWS_OR_EOF : EXPECT_COLUMNS;
    return cursor_left(&packet->body) || !state->now.definitions ? PARSED_BAD : PARSED_OK;
}

static void take_login_reply(struct mysql *state, struct packet *packet, struct frame *frame)
{
    static const uint8_t fast_login[] = {MARKER_MORE_LOGIN, 3}; /* an OK follows it */
    if (packet->length == sizeof(fast_login) && !memcmp(packet->body.at, fast_login, 2))
        return;
    end_reply(state, frame, "OK");
    if (packet->first != MARKER_OK)
        return;
    take_status(state, packet);
    state->has_logged_in = true;
    state->now.is_logging_in = false;
    if (state->capabilities & (CLIENT_COMPRESS | CLIENT_ZSTD))
        frame->flags |= FRAME_LEAVES | FRAME_ENCRYPTS;
}

static enum parsed take_prepared(struct mysql *state, struct packet *packet, uint64_t key,
                                 struct frame *frame)
{
    cursor_skip(&packet->body, 1);
    uint64_t id = cursor_le(&packet->body, 4);
    uint64_t columns = cursor_le(&packet->body, 2), parameters = cursor_le(&packet->body, 2);
    if (packet->first != MARKER_OK || packet->length < PREPARED_LENGTH ||
        cursor_le(&packet->body, 1))
        return PARSED_BAD;
    statements_rekey(&state->statements, key, id);
    state->latest_key = state->latest_key == key ? id : state->latest_key;
    cursor_skip(&packet->body, 2);
    bool are_left_out = cursor_left(&packet->body) && !cursor_le(&packet->body, 1);
    state->now.expecting = EXPECT_DEFINITIONS;
    state->now.definitions = are_left_out ? 0 : columns + parameters;
    if (!state->now.definitions)
        end_reply(state, frame, "OK");
    return PARSED_OK;
}

static void take_definition(struct mysql *state, const struct packet *packet, struct frame *frame)
{
    state->sends_eofs |= is_eof(packet);
    state->now.definitions -= !is_eof(packet) && state->now.definitions;
    if (!state->now.definitions && (is_eof(packet) || !state->sends_eofs))
        end_reply(state, frame, "OK");
}

static void take_error(struct mysql *state, struct packet *packet, uint64_t key,
                       struct frame *frame)
{
    cursor_skip(&packet->body, 1);
    end_reply(state, frame, NULL);
    frame->status = name_or_number(&state->status, NULL, "", (int)cursor_le(&packet->body, 2));
    frame->operation_flags = OPERATION_FAILED;
    state->now.is_sending_file = false;
    if (key)
        statements_forget(&state->statements, key);
}

static enum parsed take_reply_packet(struct mysql *state, struct packet *packet, uint64_t memo,
                                     struct frame *frame)
{
    struct exchange *now = &state->now;
    if (packet->first == MARKER_ERROR) {
        take_error(state, packet, memo >> MEMO_KEY_SHIFT, frame);
        return PARSED_OK;
    }
    if (!now->expecting)
        now->expecting = memo ? (enum expecting)(uint8_t)memo : EXPECT_RESULT;
    switch (now->expecting) {
    case EXPECT_RESULT:
        return take_result(state, packet, frame);
    case EXPECT_COLUMNS:
        now->expecting = --now->definitions ? EXPECT_COLUMNS : EXPECT_ROWS_OR_EOF;
        break;
    case EXPECT_ROWS_OR_EOF:
        /* The packet that ends the rows under CLIENT_DEPRECATE_EOF is longer than an EOF. */
        now->expecting = EXPECT_ROWS;
        if (is_eof(packet)) {
            if (take_status(state, packet) & STATUS_CURSOR_EXISTS)
                end_reply(state, frame, "OK");
            break;
        }
        /* fall through */
    case EXPECT_ROWS:
        if (packet->first == MARKER_EOF && packet->length < LENGTH_MAX)
            end_result(state, packet, frame);
        break;
    case EXPECT_LOGIN:
        take_login_reply(state, packet, frame);
        break;
    case EXPECT_PREPARED:
        return take_prepared(state, packet, memo >> MEMO_KEY_SHIFT, frame);
    case EXPECT_DEFINITIONS:
        take_definition(state, packet, frame);
        break;
    default:
        now->is_streaming = now->expecting == EXPECT_EVENTS;
        end_reply(state, frame, "OK");
    }
    return PARSED_OK;
}

/* The frame's flags for a packet that answers nothing, or else 0. */
static unsigned unasked_flags(const struct mysql *state, const struct packet *packet, uint64_t memo)
{
    if (state->now.is_streaming)
        return FRAME_PUSHES;
    if (state->now.goes_on[SERVER])
        return 0;
    if (packet->first == MARKER_ERROR && packet->length >= 3 &&
        load_le(packet->body.at + 1, 2) == PROGRESS_REPORT)
        return FRAME_ASIDE;
    if (state->now.expecting)
        return 0;
    /* A greeting or a goodbye; or an EOF after definitions, when none was known to come. */
    return (!packet->sequence && !memo) || (is_eof(packet) && packet->sequence > 2) ? FRAME_ASIDE
                                                                                    : 0;
}

static enum parsed parse_reply(struct mysql *state, const struct frame_input *input,
                               struct frame *frame)
{
    uint64_t memo = input->awaited ? input->awaited->memo : 0;
    while (!frame->flags) {
        struct packet packet;
        if (read_packet(input, frame->size, &packet) != PARSED_OK)
            return frame->size ? PARSED_OK : PARSED_SHORT;
        unsigned unasked = unasked_flags(state, &packet, memo);
        if (unasked && frame->size)
            break;
        if (unasked && !packet.sequence && !state->has_logged_in) {
            if (will_show_more(input, HEADER_SIZE + packet.length))
                return PARSED_SHORT;
            state->capabilities = mysql_read_greeting(&packet);
            state->is_greeted = state->capabilities != 0;
        }
        frame->size += HEADER_SIZE + packet.length;
        bool is_rest = state->now.goes_on[SERVER];
        state->now.goes_on[SERVER] = packet.length == LENGTH_MAX;
        state->sends_eofs |= unasked && is_eof(&packet);
        frame->flags = unasked;
        if (!unasked && !is_rest && take_reply_packet(state, &packet, memo, frame) != PARSED_OK)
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
    struct mysql *state = memory;
    struct packet packet;
    enum parsed parsed = mysql_recognise(input);
    /* Less will do once the protocol is known: any command that is all of its write. */
    if (parsed == PARSED_BAD && input->from == CLIENT &&
        read_packet(input, 0, &packet) == PARSED_OK && mysql_is_command(&packet) &&
        (mysql_commands[packet.first].length || HEADER_SIZE + packet.length == input->sent))
        parsed = PARSED_OK;
    if (parsed == PARSED_OK) {
        state->now = (struct exchange){0};
        state->backslashes = BACKSLASHES_UNKNOWN;
        state->latest_key = 0;
    }
    return parsed;
}

static void clean_up(void *state)
{
    statements_free(&((struct mysql *)state)->statements);
}

const struct parser mysql_parser = {
    .protocol = PROTOCOL_MYSQL,
    .state_size = sizeof(struct mysql),
    .recognise = mysql_recognise,
    .parse = parse,
    .resume = resume,
    .clean_up = clean_up,
};
