/* MySQL's packets, each by itself, and those that show the protocol. */
#pragma once

#include "protocols/fields.h"

#define HEADER_SIZE 4
/* A packet of this length goes on in the next. */
#define LENGTH_MAX 0xffffff
/* Enough for the numbers at the start of any packet. */
#define FIELDS_SIZE 32
#define COMPRESSION_HEADER_SIZE 7

enum capability {
    CLIENT_COMPRESS = 1 << 5,
    CLIENT_PROTOCOL_41 = 1 << 9,
    CLIENT_SSL = 1 << 11,
    CLIENT_DEPRECATE_EOF = 1 << 24,
    CLIENT_ZSTD = 1 << 26,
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

extern const struct command mysql_commands[256];

struct packet {
    uint64_t length;
    uint8_t sequence;
    uint8_t first;      /* of its body, or 0 */
    struct cursor body; /* what is seen of it */
};

/* PARSED_SHORT until its first fields are seen too. */
static inline enum parsed read_packet(const struct frame_input *input, uint64_t at,
                                      struct packet *packet)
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

static inline bool is_whole(const struct frame_input *input, const struct packet *packet)
{
    return input->size >= HEADER_SIZE + packet->length;
}

/* A length-encoded integer. */
static inline uint64_t take_number(struct cursor *body)
{
    uint64_t first = cursor_le(body, 1);
    if (first < 0xfc)
        return first;
    return cursor_le(body, first == 0xfc ? 2 : first == 0xfd ? 3 : 8);
}

/*
 * With CLIENT_QUERY_ATTRIBUTES, the text comes after their count, the number 1, and their names
 * and values. No statement has a 1 as its second byte.
 */
void mysql_take_attributes(struct cursor *body, struct trace_context *trace);
bool mysql_is_command(const struct packet *packet);
/* As a short command is sent on a compressed connection: as it is, after a longer header. */
bool mysql_is_wrapped(const struct packet *packet);
/* The server's capabilities, or 0 if this is no greeting. */
uint32_t mysql_read_greeting(const struct packet *packet);
enum parsed mysql_recognise(const struct frame_input *input);
