#include "protocols/mysql_packets.h"

#include "protocols/sql.h"
#include "protocols/traceparent.h"

#define PROTOCOL_VERSION 10

const struct command mysql_commands[256] = {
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

static struct cursor take_value(struct cursor *body, uint8_t type)
{
    /* By type: tiny, short, long, float, double, null, timestamp, long long, int24. */
    static const uint8_t sizes[] = {0, 1, 2, 4, 4, 8, 0, 0, 8, 4, [13] = 2};
    uint64_t size = type < sizeof(sizes) ? sizes[type] : 0;
    return cursor_take(body, size || type == 6 ? size : take_number(body));
}

void mysql_take_attributes(struct cursor *body, struct trace_context *trace)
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

bool mysql_is_command(const struct packet *packet)
{
    const struct command *command = &mysql_commands[packet->first];
    return !packet->sequence && command->name &&
           (!command->length || command->length == packet->length);
}

bool mysql_is_wrapped(const struct packet *packet)
{
    struct cursor body = packet->body;
    return !packet->sequence && packet->length > HEADER_SIZE && !cursor_le(&body, 3) &&
           cursor_le(&body, 4) == packet->length - HEADER_SIZE && !body.failed;
}

uint32_t mysql_read_greeting(const struct packet *packet)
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
        mysql_take_attributes(body, NULL);
    enum parsed parsed = sql_recognise(*body, SQL_MYSQL, !will_grow);
    if (parsed == PARSED_OK && input->sent < HEADER_SIZE + packet->length &&
        input->size < FRAME_SEEN_MAX)
        return PARSED_SHORT;
    return parsed;
}

/* Otherwise a server's read of the command within would pass for the plain protocol. */
static enum parsed recognise_wrapped(const struct frame_input *input, struct packet *packet)
{
    if (!mysql_is_wrapped(packet))
        return PARSED_BAD;
    struct frame_input inner = *input;
    inner.bytes += COMPRESSION_HEADER_SIZE;
    inner.size -= COMPRESSION_HEADER_SIZE;
    inner.sent -= COMPRESSION_HEADER_SIZE;
    enum parsed parsed = read_packet(&inner, 0, packet);
    return parsed == PARSED_OK ? recognise_command(&inner, packet) : parsed;
}

enum parsed mysql_recognise(const struct frame_input *input)
{
    struct packet packet;
    if (input->size >= HEADER_SIZE && input->bytes[3])
        return PARSED_BAD;
    enum parsed parsed = read_packet(input, 0, &packet);
    if (input->size > HEADER_SIZE && input->from == CLIENT && !packet.first &&
        packet.length <= UINT8_MAX)
        return parsed == PARSED_OK ? recognise_wrapped(input, &packet) : parsed;
    if (input->size > HEADER_SIZE &&
        (input->from == CLIENT ? !mysql_is_command(&packet)
                               : packet.first != PROTOCOL_VERSION || packet.length > UINT8_MAX))
        return PARSED_BAD;
    if (parsed != PARSED_OK)
        return parsed;
    if (input->from == CLIENT)
        return recognise_command(input, &packet);
    if (!is_whole(input, &packet))
        return PARSED_SHORT;
    return mysql_read_greeting(&packet) ? PARSED_OK : PARSED_BAD;
}
