/*
 * A request is a command, or a step of logging in. Most of what the two ends agreed on at login
 * shows in the packets themselves, so a connection that is older than the trace reads the same.
 */
#include "protocols/mysql.h"

#include "protocols/fields.h"
#include "protocols/statements.h"
#include "protocols/traceparent.h"

#define HEADER_SIZE 4
/* A packet of this length goes on in the next. */
#define LENGTH_MAX 0xffffff
/* Enough for the numbers at the start of any packet. */
#define FIELDS_SIZE 32
#define COMPRESSION_HEADER_SIZE 7
#define PROTOCOL_VERSION 10
#define EOF_LENGTH 5
#define PREPARED_LENGTH 12
#define SSL_REQUEST_LENGTH 32
#define PROGRESS_REPORT 0xffff
/* MariaDB's id for the statement that was prepared last, perhaps in the same write. */
#define LATEST_STATEMENT UINT32_MAX
/* Added to a serial number, as the key of a statement until the server gives it an id. */
#define UNANSWERED_KEY (UINT64_C(1) << 32)

enum capability {
    CLIENT_COMPRESS = 1 << 5,
    CLIENT_PROTOCOL_41 = 1 << 9,
    CLIENT_SSL = 1 << 11,
    CLIENT_DEPRECATE_EOF = 1 << 24,
    CLIENT_ZSTD = 1 << 26,
};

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

enum command_code {
    COM_QUIT = 0x01,
    COM_QUERY = 0x03,
    COM_STMT_PREPARE = 0x16,
    COM_STMT_EXECUTE = 0x17,
    COM_STMT_CLOSE = 0x19,
    COM_STMT_FETCH = 0x1c,
    COM_STMT_BULK_EXECUTE = 0xfa,
};

/* What the server sends next. A request's memo is the first of these, and a statement's key. */
enum expecting {
    EXPECT_NOTHING,
    EXPECT_RESULT,
    EXPECT_PACKET,
    EXPECT_LOGIN,
    EXPECT_PREPARED,
    EXPECT_EVENTS,
    EXPECT_ROWS,
    EXPECT_COLUMNS,
    EXPECT_ROWS_OR_EOF,
    EXPECT_DEFINITIONS, /* of a prepared statement's parameters and columns */
};
#define MEMO_KEY_SHIFT 8

struct command {
    const char *name;
    enum expecting reply;
    uint8_t length; /* if it has only one */
};

static const struct command commands[256] = {
    [COM_QUIT] = {"COM_QUIT", EXPECT_NOTHING, 1},
    [0x02] = {"COM_INIT_DB", EXPECT_RESULT, 0},
    [COM_QUERY] = {"COM_QUERY", EXPECT_RESULT, 0},
    [0x04] = {"COM_FIELD_LIST", EXPECT_ROWS, 0},
    [0x07] = {"COM_REFRESH", EXPECT_PACKET, 2},
    [0x08] = {"COM_SHUTDOWN", EXPECT_PACKET, 0},
    [0x09] = {"COM_STATISTICS", EXPECT_PACKET, 1},
    [0x0a] = {"COM_PROCESS_INFO", EXPECT_RESULT, 1},
    [0x0c] = {"COM_PROCESS_KILL", EXPECT_RESULT, 5},
    [0x0d] = {"COM_DEBUG", EXPECT_PACKET, 1},
    [0x0e] = {"COM_PING", EXPECT_RESULT, 1},
    [0x11] = {"COM_CHANGE_USER", EXPECT_LOGIN, 0},
    [0x12] = {"COM_BINLOG_DUMP", EXPECT_EVENTS, 0},
    [0x15] = {"COM_REGISTER_SLAVE", EXPECT_RESULT, 0},
    [COM_STMT_PREPARE] = {"COM_STMT_PREPARE", EXPECT_PREPARED, 0},
    [COM_STMT_EXECUTE] = {"COM_STMT_EXECUTE", EXPECT_RESULT, 0},
    [0x18] = {"COM_STMT_SEND_LONG_DATA", EXPECT_NOTHING, 0},
    [COM_STMT_CLOSE] = {"COM_STMT_CLOSE", EXPECT_NOTHING, 5},
    [0x1a] = {"COM_STMT_RESET", EXPECT_RESULT, 5},
    [0x1b] = {"COM_SET_OPTION", EXPECT_PACKET, 3},
    [COM_STMT_FETCH] = {"COM_STMT_FETCH", EXPECT_ROWS, 9},
    [0x1e] = {"COM_BINLOG_DUMP_GTID", EXPECT_EVENTS, 0},
    [0x1f] = {"COM_RESET_CONNECTION", EXPECT_RESULT, 1},
    [COM_STMT_BULK_EXECUTE] = {"COM_STMT_BULK_EXECUTE", EXPECT_RESULT, 0},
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

struct packet {
    uint64_t length;
    uint8_t sequence;
    uint8_t first;      /* of its body, or 0 */
    struct cursor body; /* what is seen of it */
};

/* PARSED_SHORT until its first fields are seen too. */
static enum parsed read_packet(const struct frame_input *input, uint64_t at, struct packet *packet)
{
    if (input->size < at + HEADER_SIZE)
        return PARSED_SHORT;
    packet->length = load_le(input->bytes + at, 3);
    packet->sequence = input->bytes[at + 3];
    packet->body = cursor_within(input, at + HEADER_SIZE, at + HEADER_SIZE + packet->length);
    size_t seen = cursor_left(&packet->body);
    packet->first = seen ? packet->body.at[0] : 0;
    return seen == packet->length || seen >= FIELDS_SIZE ? PARSED_OK : PARSED_SHORT;
}

static bool is_whole(const struct frame_input *input, const struct packet *packet)
{
    return input->size >= HEADER_SIZE + packet->length;
}

/* A length-encoded integer. */
static uint64_t take_number(struct cursor *body)
{
    uint64_t first = cursor_le(body, 1);
    if (first < 0xfc)
        return first;
    return cursor_le(body, first == 0xfc ? 2 : first == 0xfd ? 3 : 8);
}

static struct cursor take_value(struct cursor *body, uint8_t type)
{
    /* By type: tiny, short, long, float, double, null, timestamp, long long, int24. */
    static const uint8_t sizes[] = {0, 1, 2, 4, 4, 8, 0, 0, 8, 4, [13] = 2};
    uint64_t size = type < sizeof(sizes) ? sizes[type] : 0;
    return cursor_take(body, size || type == 6 ? size : take_number(body));
}

/*
 * With CLIENT_QUERY_ATTRIBUTES, the text comes after their count, the number 1, and their names
 * and values. No statement has a 1 as its second byte.
 */
static void take_attributes(struct cursor *body, struct trace_context *trace)
{
    struct cursor start = *body;
    uint64_t count = take_number(body);
    if (cursor_le(body, 1) != 1) {
        *body = start;
        return;
    }
    if (!count)
        return;
    struct cursor nulls = cursor_take(body, count / 8 + (count % 8 != 0));
    cursor_skip(body, 1);
    struct cursor names = *body;
    for (uint64_t i = 0; i < count && cursor_skip(body, 2); i++)
        cursor_skip(body, take_number(body));
    for (uint64_t i = 0; i < count && !body->failed; i++) {
        uint8_t type = (uint8_t)cursor_le(&names, 2);
        struct cursor name = cursor_take(&names, take_number(&names));
        if ((nulls.at[i / 8] >> (i % 8)) & 1)
            continue;
        struct cursor value = take_value(body, type);
        if (trace && cursor_is(name, "traceparent"))
            traceparent_read((struct frame_text){(const char *)value.at, cursor_left(&value)},
                             trace);
    }
    if (body->failed)
        body->at = body->end;
}

static void take_text(struct mysql *state, const struct frame_input *input, struct packet *packet,
                      struct frame *frame)
{
    if (packet->first == COM_QUERY)
        take_attributes(&packet->body, &frame->trace);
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

static bool is_command(const struct packet *packet)
{
    const struct command *command = &commands[packet->first];
    return !packet->sequence && command->name &&
           (!command->length || command->length == packet->length);
}

/* As a short command is sent on a compressed connection: as it is, after a longer header. */
static bool is_wrapped(const struct packet *packet)
{
    struct cursor body = packet->body;
    return !packet->sequence && packet->length > HEADER_SIZE && !cursor_le(&body, 3) &&
           cursor_le(&body, 4) == packet->length - HEADER_SIZE && !body.failed;
}

static enum parsed take_command(struct mysql *state, const struct frame_input *input,
                                struct packet *packet, struct frame *frame)
{
    const struct command *command = &commands[packet->first];
    bool has_text = packet->first == COM_QUERY || packet->first == COM_STMT_PREPARE;
    if (is_wrapped(packet)) {
        frame->size = COMPRESSION_HEADER_SIZE + packet->length;
        frame->flags = FRAME_ASIDE | FRAME_LEAVES | FRAME_ENCRYPTS;
        return PARSED_OK;
    }
    if (!is_command(packet))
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

/* The server's capabilities, or 0 if this is no greeting. */
static uint32_t read_greeting(const struct packet *packet)
{
    struct cursor body = packet->body;
    if (packet->sequence || cursor_le(&body, 1) != PROTOCOL_VERSION)
        return 0;
    for (uint64_t c; (c = cursor_le(&body, 1)) != 0;)
        if (c < ' ' || c > '~')
            return 0;
    cursor_skip(&body, 4 + 8); /* the connection's id, and half of the salt */
    uint64_t filler = cursor_le(&body, 1), low = cursor_le(&body, 2);
    cursor_skip(&body, 1 + 2); /* the character set and the status */
    uint64_t high = cursor_le(&body, 2);
    cursor_skip(&body, 1);
    filler |= cursor_le(&body, 6);
    return body.failed || filler || !(low & CLIENT_PROTOCOL_41) ? 0 : (uint32_t)(high << 16 | low);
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
            state->capabilities = read_greeting(&packet);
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

static enum parsed recognise_command(const struct frame_input *input, struct packet *packet)
{
    struct cursor *body = &packet->body;
    cursor_skip(body, 1);
    if (packet->first == COM_STMT_EXECUTE) {
        cursor_skip(body, 4);
        uint64_t flags = cursor_le(body, 1), iterations = cursor_le(body, 4);
        return flags < 16 && iterations == 1 ? PARSED_OK : PARSED_BAD;
    }
    if (packet->first != COM_QUERY && packet->first != COM_STMT_PREPARE)
        return PARSED_BAD;
    bool will_grow = will_show_more(input, HEADER_SIZE + packet->length);
    if (packet->first == COM_QUERY)
        take_attributes(body, NULL);
    enum parsed parsed = sql_recognise(*body, SQL_MYSQL, !will_grow);
    if (parsed == PARSED_OK && input->sent < HEADER_SIZE + packet->length &&
        input->size < FRAME_SEEN_MAX)
        return PARSED_SHORT;
    return parsed;
}

/* Otherwise a server's read of the command within would pass for the plain protocol. */
static enum parsed recognise_wrapped(const struct frame_input *input, struct packet *packet)
{
    if (!is_wrapped(packet))
        return PARSED_BAD;
    struct frame_input inner = *input;
    inner.bytes += COMPRESSION_HEADER_SIZE;
    inner.size -= COMPRESSION_HEADER_SIZE;
    inner.sent -= COMPRESSION_HEADER_SIZE;
    enum parsed parsed = read_packet(&inner, 0, packet);
    return parsed == PARSED_OK ? recognise_command(&inner, packet) : parsed;
}

static enum parsed recognise(const struct frame_input *input)
{
    struct packet packet;
    if (input->size >= HEADER_SIZE && input->bytes[3])
        return PARSED_BAD;
    enum parsed parsed = read_packet(input, 0, &packet);
    if (input->size > HEADER_SIZE && input->from == CLIENT && !packet.first &&
        packet.length <= UINT8_MAX)
        return parsed == PARSED_OK ? recognise_wrapped(input, &packet) : parsed;
    if (input->size > HEADER_SIZE &&
        (input->from == CLIENT ? !is_command(&packet)
                               : packet.first != PROTOCOL_VERSION || packet.length > UINT8_MAX))
        return PARSED_BAD;
    if (parsed != PARSED_OK)
        return parsed;
    if (input->from == CLIENT)
        return recognise_command(input, &packet);
    if (!is_whole(input, &packet))
        return PARSED_SHORT;
    return read_greeting(&packet) ? PARSED_OK : PARSED_BAD;
}

static enum parsed resume(void *memory, const struct frame_input *input)
{
    struct mysql *state = memory;
    struct packet packet;
    enum parsed parsed = recognise(input);
    /* Less will do once the protocol is known: any command that is all of its write. */
    if (parsed == PARSED_BAD && input->from == CLIENT &&
        read_packet(input, 0, &packet) == PARSED_OK && is_command(&packet) &&
        (commands[packet.first].length || HEADER_SIZE + packet.length == input->sent))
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
    .recognise = recognise,
    .parse = parse,
    .resume = resume,
    .clean_up = clean_up,
};
