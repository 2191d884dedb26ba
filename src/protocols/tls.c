#include "protocols/tls.h"

#include "protocols/fields.h"

#define RECORD_HEADER 5
#define RECORD_MAX (16384 + 2048)
#define RANDOM_SIZE 32
#define EXTENSION_ALPN 16
/* TLS 1.3's Finished alone in a record, with SHA-256 and SHA-384. */
#define FINISHED_256 53
#define FINISHED_384 69
/* Its EncryptedExtensions alone in a record, choosing "h2", without and with a server name. */
#define CHOOSES_HTTP2 32
#define CHOOSES_HTTP2_NAMED 36
/* A client's certificate, its proof, and Finished. */
#define LAST_FLIGHT_RECORDS 3

enum record_type {
    CHANGE_CIPHER = 20,
    ALERT,
    HANDSHAKE,
    ENCRYPTED,
};

enum hello_type {
    CLIENT_HELLO = 1,
    SERVER_HELLO,
};

struct tls {
    enum step {
        AWAITS_HELLO,
        SAID_HELLO,
        WAS_GREETED, /* the server's flight goes on until the client speaks again */
        EXCHANGES_KEYS,
        FINISHES,
    } step;
    bool is_1_3, is_http2, offers_http2;
    bool has_encrypted;      /* the server */
    bool has_changed_cipher; /* the server */
    int last_records;
};

/* The protocols in a hello's ALPN extension. The cursor is at its extensions. */
static struct cursor offered_protocols(struct cursor hello)
{
    cursor_be(&hello, 2);
    while (cursor_left(&hello)) {
        uint64_t type = cursor_be(&hello, 2);
        struct cursor extension = cursor_take(&hello, cursor_be(&hello, 2));
        if (hello.failed)
            break;
        if (type == EXTENSION_ALPN)
            return cursor_take(&extension, cursor_be(&extension, 2));
    }
    return cursor_over("", 0);
}

static bool has_protocol(struct cursor protocols, const char *name)
{
    while (cursor_left(&protocols) && !protocols.failed)
        if (cursor_is(cursor_take(&protocols, cursor_be(&protocols, 1)), name))
            return true;
    return false;
}

static bool leaves_only_http2(struct cursor protocols)
{
    return has_protocol(protocols, "h2") && !has_protocol(protocols, "http/1.1") &&
           !has_protocol(protocols, "http/1.0");
}

/* From its random bytes on. */
static struct cursor hello_in(const struct frame_input *input, uint64_t size)
{
    struct cursor hello = cursor_over(input->bytes, min_size(input->size, size));
    cursor_skip(&hello, RECORD_HEADER + 6);
    return hello;
}

static void read_client_hello(struct tls *tls, struct cursor hello)
{
    cursor_skip(&hello, RANDOM_SIZE);
    cursor_skip(&hello, cursor_be(&hello, 1));
    cursor_skip(&hello, cursor_be(&hello, 2));
    cursor_skip(&hello, cursor_be(&hello, 1));
    tls->is_http2 = leaves_only_http2(offered_protocols(hello));
    tls->offers_http2 = has_protocol(offered_protocols(hello), "h2");
    tls->step = SAID_HELLO;
}

static void read_server_hello(struct tls *tls, struct cursor hello)
{
    static const uint8_t retry[] = {0xcf, 0x21, 0xad, 0x74, 0xe5, 0x9a, 0x61, 0x11};
    bool asks_again =
        cursor_left(&hello) >= sizeof(retry) && !memcmp(hello.at, retry, sizeof(retry));
    cursor_skip(&hello, RANDOM_SIZE);
    cursor_skip(&hello, cursor_be(&hello, 1));
    tls->is_1_3 = cursor_be(&hello, 3) >> 16 == 0x13; /* by its cipher suite */
    /* TLS 1.3 encrypts the server's choice, and only its length shows. */
    if (!tls->is_1_3)
        tls->is_http2 = leaves_only_http2(offered_protocols(hello));
    tls->step = asks_again ? AWAITS_HELLO : WAS_GREETED;
}

static void begin(struct frame *frame, const char *name)
{
    frame->flags |= FRAME_BEGINS | FRAME_ENDS;
    frame->name = (struct frame_text){name, strlen(name)};
    frame->operation_flags = OPERATION_SETS_UP;
}

static void leave(const struct tls *tls, struct frame *frame)
{
    frame->flags |= FRAME_LEAVES | FRAME_ENCRYPTS | (tls->is_http2 ? FRAME_MULTIPLEXES : 0);
}

static void parse_client(struct tls *tls, const struct frame_input *input, struct frame *frame)
{
    uint8_t type = *input->bytes;
    uint64_t length = frame->size - RECORD_HEADER;
    if (tls->step == AWAITS_HELLO && type == HANDSHAKE) {
        read_client_hello(tls, hello_in(input, frame->size));
        begin(frame, "TLS hello");
        return;
    }
    if (tls->step == SAID_HELLO)
        return; /* more of it, or early data */
    frame->flags = tls->step == WAS_GREETED ? FRAME_FOLLOWS_REPLY : 0;
    if (tls->step == WAS_GREETED && type == HANDSHAKE && !tls->is_1_3) {
        begin(frame, "TLS key exchange");
        tls->step = EXCHANGES_KEYS;
        return;
    }
    tls->step = tls->step == WAS_GREETED ? FINISHES : tls->step;
    frame->flags |= tls->step != EXCHANGES_KEYS || type == ENCRYPTED ? FRAME_ASIDE : 0;
    if (type == ENCRYPTED && !tls->is_1_3) {
        frame->size = 0; /* a request that did not wait for the server to finish */
        leave(tls, frame);
    } else if (tls->step == FINISHES && type != CHANGE_CIPHER &&
               (!tls->is_1_3 || length == FINISHED_256 || length == FINISHED_384 ||
                ++tls->last_records == LAST_FLIGHT_RECORDS)) {
        leave(tls, frame);
    }
}

static void parse_server(struct tls *tls, const struct frame_input *input, struct frame *frame)
{
    uint8_t type = *input->bytes;
    uint64_t length = frame->size - RECORD_HEADER;
    if (type == ENCRYPTED && tls->is_1_3 && !tls->has_encrypted) {
        tls->has_encrypted = true;
        tls->is_http2 |=
            tls->offers_http2 && (length == CHOOSES_HTTP2 || length == CHOOSES_HTTP2_NAMED);
    }
    if (type == ALERT) {
        frame->status = (struct frame_text){"alert", 5};
        frame->operation_flags = OPERATION_FAILED;
        frame->flags = FRAME_ENDS;
        leave(tls, frame);
    } else if (tls->step == SAID_HELLO && type == HANDSHAKE) {
        read_server_hello(tls, hello_in(input, frame->size));
        frame->flags = tls->step == AWAITS_HELLO ? FRAME_ENDS : 0;
    } else if (tls->step != EXCHANGES_KEYS) {
        frame->flags = tls->step == WAS_GREETED ? 0 : FRAME_ASIDE;
    } else if (tls->has_changed_cipher) {
        frame->flags = FRAME_ENDS;
        leave(tls, frame);
    } else {
        tls->has_changed_cipher = type == CHANGE_CIPHER;
    }
}

static enum parsed parse(void *state, const struct frame_input *input, struct frame *frame)
{
    struct tls *tls = state;
    if (*input->bytes < CHANGE_CIPHER || *input->bytes > ENCRYPTED)
        return PARSED_BAD;
    if (input->size < RECORD_HEADER)
        return PARSED_SHORT;
    frame->size = RECORD_HEADER + load_be(input->bytes + 3, 2);
    if (input->bytes[1] != 3 || frame->size > RECORD_MAX)
        return PARSED_BAD;
    bool is_hello = *input->bytes == HANDSHAKE &&
                    tls->step == (input->from == CLIENT ? AWAITS_HELLO : SAID_HELLO);
    if (is_hello && input->size < frame->size && !input->is_cut)
        return PARSED_SHORT;
    (input->from == CLIENT ? parse_client : parse_server)(tls, input, frame);
    return PARSED_OK;
}

static enum parsed recognise(const struct frame_input *input)
{
    const uint8_t *at = input->bytes;
    if (input->from != CLIENT || at[0] != HANDSHAKE || (input->size > 1 && at[1] != 3))
        return PARSED_BAD;
    if (input->size < RECORD_HEADER + 6)
        return PARSED_SHORT;
    return at[2] <= 3 && at[5] == CLIENT_HELLO && load_be(at + 6, 3) + 4 == load_be(at + 3, 2) &&
                   at[9] == 3 && at[10] <= 3
               ? PARSED_OK
               : PARSED_BAD;
}

static enum parsed resume(void *state, const struct frame_input *input)
{
    *(struct tls *)state = (struct tls){0};
    return recognise(input);
}

bool tls_is_alert_size(uint64_t bytes)
{
    uint64_t overhead = bytes - RECORD_HEADER - 2;
    return overhead == 16 || overhead == 17 || overhead == 24;
}

const struct parser tls_parser = {
    .protocol = PROTOCOL_TLS,
    .state_size = sizeof(struct tls),
    .recognise = recognise,
    .parse = parse,
    .resume = resume,
};
