/* HTTP/2 and gRPC. Header blocks are written out, so that each test says what the table holds. */
#include "protocol_rig.h"
#include "protocols/hpack.h"
#include "protocols/http.h"
#include "protocols/http2_frames.h"

#define END HTTP2_END_STREAM
#define WHOLE HTTP2_END_HEADERS

/* Fields from the static table. */
#define GET "\x82\x86"
#define POST "\x83\x86"
#define OK "\x88"
#define FAILED "\x8e"
/* Fields that are added to the table. */
#define HEALTHZ "\x44\x08/healthz"
#define USER "\x44\x0c/users/1?k=v"
#define ADD "\x44\x0e/shop.Cart/Add"
#define GRPC   \
    "\x5f\x10" \
    "application/grpc"
#define GRPC_OK               \
    "\x40\x0bgrpc-status\x01" \
    "0"
#define GRPC_NOT_FOUND        \
    "\x40\x0bgrpc-status\x01" \
    "5"
#define PARENT \
    "\x37"     \
    "00-000102030405060708090a0b0c0d0e0f-f1f2f3f4f5f6f7f8-01"
#define PARENT_SHOWN " 000102030405060708090a0b0c0d0e0f f1f2f3f4f5f6f7f8"
/* Entries of the table, from the newest. */
#define FIRST "\xbe"
#define SECOND_ "\xbf"
#define THIRD "\xc0"
#define MESSAGE "\0\0\0\0\x02hi"

#define put(from, type, flags, stream, text) \
    put_frame(from, HTTP2_##type, flags, stream, text, sizeof(text) - 1)
#define check(flags, lines) \
    check_requests(script.steps, script.count, flags, lines, true, __FILE__, __LINE__)

/* Frames in a row from one party are one send. */
static struct {
    struct step steps[32];
    size_t count, size;
    uint8_t bytes[64 * KIB];
} script;

static void put_bytes(enum party from, const void *bytes, size_t size)
{
    struct step *last = script.count ? &script.steps[script.count - 1] : NULL;
    if (!last || last->from != from || last->unseen)
        *(last = &script.steps[script.count++]) =
            (struct step){from, script.bytes + script.size, 0, 0};
    memcpy(script.bytes + script.size, bytes, size);
    script.size += size;
    last->size += size;
}

static void put_frame(enum party from, uint8_t type, uint8_t flags, uint8_t stream,
                      const void *payload, size_t size)
{
    const uint8_t header[] = {0, (uint8_t)(size >> 8), (uint8_t)size, type, flags, 0, 0, 0, stream};
    put_bytes(from, header, sizeof(header));
    put_bytes(from, payload, size);
}

static void hide_last(size_t size)
{
    script.steps[script.count - 1].size -= size;
    script.steps[script.count - 1].unseen = size;
}

static void begin_old(void)
{
    if (!hpack_is_built())
        skip();
    script.count = script.size = 0;
}

static void begin_new(void)
{
    begin_old();
    put_bytes(CLIENT, HTTP2_PREFACE, strlen(HTTP2_PREFACE));
    put(CLIENT, SETTINGS, 0, 0, "");
    put(SERVER, SETTINGS, 0, 0, "\0\x03\0\0\0\x64");
}

TEST(streams_are_answered_in_any_order_among_other_frames)
{
    begin_new();
    put(CLIENT, HEADERS, WHOLE | END, 1, GET HEALTHZ);
    put(CLIENT, HEADERS, WHOLE, 3, POST USER "\x00\x0btraceparent" PARENT);
    put(CLIENT, PING, 0, 0, "12345678");
    put(CLIENT, HEADERS, WHOLE | END, 5, GET SECOND_);
    put(CLIENT, DATA, END, 3, "body");
    put(SERVER, PING, HTTP2_ACK, 0, "12345678");
    put(SERVER, HEADERS, WHOLE, 1, OK);
    put(SERVER, WINDOW_UPDATE, 0, 3, "\0\0\0\x04");
    put(SERVER, HEADERS, WHOLE, 5,
        "\x08\x03"
        "103");
    put(SERVER, HEADERS, WHOLE | END, 5, FAILED);
    put(SERVER, HEADERS, WHOLE | END, 3,
        "\x08\x03"
        "404");
    put_frame(SERVER, 0x4d, 0xff, 1, "extension", 9);
    put(SERVER, DATA, END, 1, "hello");
    check(WIRE_SHOWS_BYTES, "http2 GET /healthz -> 500 [failed] 12/10\n"
                            "http2 POST /users/* -> 404" PARENT_SHOWN " 107/14\n"
                            "http2 GET /healthz -> 200 21/24\n");
}

TEST(the_server_may_speak_first)
{
    begin_old();
    put(SERVER, SETTINGS, 0, 0, "\0\x05\0\0\x40\0");
    put_bytes(CLIENT, HTTP2_PREFACE, strlen(HTTP2_PREFACE));
    put(CLIENT, HEADERS, WHOLE | END, 1, GET HEALTHZ);
    put(SERVER, HEADERS, WHOLE | END, 1, OK);
    check(0, "http2 GET /healthz -> 200\n");
}

TEST(a_block_may_be_padded_continued_and_huffman_coded)
{
    begin_new();
    put(CLIENT, HEADERS, END | HTTP2_PADDED | HTTP2_HAS_PRIORITY, 1,
        "\x02\0\0\0\0\x10\x3f\xe1\x1f" GET "\x44\x85\x62\xd4\0\0");
    put(CLIENT, CONTINUATION, 0, 1, "");
    put(CLIENT, CONTINUATION, WHOLE, 1, "\x16\xc4\x7f");
    put(SERVER, HEADERS, 0, 1, "");
    put(SERVER, CONTINUATION, WHOLE, 1, OK);
    put(SERVER, DATA, END | HTTP2_PADDED, 1, "\x01hi\0");
    check(0, "http2 GET /users -> 200\n");
}

TEST(a_block_may_be_longer_than_a_parser_is_shown)
{
    static uint8_t block[16000] = GET HEALTHZ "\x00\x01x\x7f\x81\xff\x01";
    begin_new();
    put_frame(CLIENT, HTTP2_HEADERS, END, 1, block, sizeof(block));
    put_frame(CLIENT, HTTP2_CONTINUATION, 0, 1, block, sizeof(block));
    put_frame(CLIENT, HTTP2_CONTINUATION, WHOLE, 1, block, 787);
    put(SERVER, HEADERS, WHOLE | END, 1, OK);
    check_requests(script.steps, script.count, WIRE_SHOWS_BYTES,
                   "http2 GET /healthz -> 200 32814/10\n", false, __FILE__, __LINE__);
}

TEST(a_pushed_reply_answers_nothing_but_fills_the_table)
{
    begin_new();
    put(CLIENT, HEADERS, WHOLE | END, 1, GET HEALTHZ);
    put(SERVER, PUSH_PROMISE, WHOLE, 1, "\0\0\0\x02" GET USER);
    put(SERVER, HEADERS, WHOLE, 2,
        "\x48\x03"
        "201");
    put(SERVER, DATA, END, 2, "pushed");
    put(SERVER, HEADERS, WHOLE | END, 1, FIRST);
    check(WIRE_SHOWS_BYTES, "http2 GET /healthz -> 201 21/10\n");
}

TEST(resets_and_goaway_give_requests_up)
{
    begin_new();
    put(CLIENT, HEADERS, WHOLE | END, 1, GET HEALTHZ);
    for (uint8_t stream = 3; stream <= 9; stream += 2)
        put(CLIENT, HEADERS, WHOLE | END, stream, GET FIRST);
    put(CLIENT, RST_STREAM, 0, 1, "\0\0\0\x08");
    put(SERVER, HEADERS, WHOLE | END, 1, OK);
    put(SERVER, RST_STREAM, 0, 3, "\0\0\0\x02");
    put(SERVER, GOAWAY, 0, 0, "\0\0\0\x05\0\0\0\0secret");
    put(SERVER, HEADERS, WHOLE | END, 5, OK);
    put(SERVER, RST_STREAM, 0, 5, "\0\0\0\0");
    check(0, "http2 GET /healthz -> CANCEL [reset]\n"
             "http2 GET /healthz -> INTERNAL_ERROR [reset] [failed]\n"
             "http2 GET /healthz -> REFUSED_STREAM [reset] [failed]\n"
             "http2 GET /healthz -> REFUSED_STREAM [reset] [failed]\n"
             "http2 GET /healthz -> 200\n");
}

TEST(a_grpc_call_has_its_status_in_its_trailers)
{
    begin_new();
    put(CLIENT, HEADERS, WHOLE, 1, POST ADD GRPC);
    put(CLIENT, DATA, 0, 1, "\0\0\0\0\x04hi");
    put(CLIENT, HEADERS, WHOLE, 3, POST SECOND_ FIRST);
    put(CLIENT, DATA, END, 3, MESSAGE);
    put(CLIENT, DATA, 0, 1, "ho");
    put(CLIENT, DATA, END, 1, "");
    put(SERVER, HEADERS, WHOLE | END, 3, OK GRPC GRPC_NOT_FOUND);
    put(SERVER, HEADERS, WHOLE, 1, OK SECOND_);
    put(SERVER, DATA, 0, 1, MESSAGE);
    put(SERVER, HEADERS, WHOLE | END, 1, GRPC_OK);
    check(0, "grpc /shop.Cart/Add -> NOT_FOUND [failed]\ngrpc /shop.Cart/Add -> OK\n");
}

TEST(streaming_calls_events_and_tunnels_wait_by_design)
{
    begin_new();
    put(CLIENT, HEADERS, WHOLE, 1, POST ADD GRPC);
    put(CLIENT, DATA, END, 1, MESSAGE MESSAGE);
    for (uint8_t stream = 3; stream <= 5; stream += 2) {
        put(CLIENT, HEADERS, WHOLE, stream, POST SECOND_ FIRST);
        put(CLIENT, DATA, END, stream, MESSAGE);
    }
    put(CLIENT, HEADERS, WHOLE | END, 7, GET HEALTHZ);
    put(CLIENT, HEADERS, WHOLE, 9,
        "\x02\x07"
        "CONNECT");
    put(SERVER, HEADERS, WHOLE | END, 1, OK GRPC_OK);
    put(SERVER, DATA, 0, 3, MESSAGE);
    put(SERVER, DATA, 0, 5, MESSAGE);
    put(SERVER, DATA, 0, 3, MESSAGE);
    put(SERVER, HEADERS, WHOLE | END, 3, FIRST);
    put(SERVER, HEADERS, WHOLE | END, 7, OK "\x5f\x11text/event-stream");
    put(SERVER, HEADERS, WHOLE | END, 9, OK);
    put(CLIENT, RST_STREAM, 0, 5, "\0\0\0\x08");
    check(0, "grpc /shop.Cart/Add -> OK [waits]\ngrpc /shop.Cart/Add -> OK [waits]\n"
             "http2 GET /healthz -> 200 [waits]\nhttp2 CONNECT -> 200 [waits]\n"
             "grpc /shop.Cart/Add -> CANCEL [reset] [waits]\n");
}

TEST(an_old_connection_has_the_names_that_came_since_and_no_wrong_one)
{
    begin_old();
    put(CLIENT, HEADERS, WHOLE, 101, POST SECOND_ FIRST);
    put(CLIENT, DATA, END, 101, MESSAGE);
    /* The second entry added here has an older one's name. */
    put(CLIENT, HEADERS, WHOLE, 103, POST ADD SECOND_ "\x7f\x05" PARENT);
    put(CLIENT, HEADERS, WHOLE, 105, POST SECOND_ THIRD);
    put(CLIENT, HEADERS, WHOLE, 107, POST "\xc1" THIRD);
    put(SERVER, HEADERS, WHOLE | END, 99, FIRST);
    put(SERVER, HEADERS, WHOLE | END, 101, OK FIRST);
    put(SERVER, HEADERS, WHOLE | END, 103, OK GRPC_NOT_FOUND);
    put(SERVER, HEADERS, WHOLE | END, 105, OK SECOND_);
    put(SERVER, HEADERS, WHOLE | END, 107, OK FIRST);
    check_requests(script.steps, script.count, WIRE_IS_OLD,
                   "grpc ?\ngrpc /shop.Cart/Add -> NOT_FOUND [failed]" PARENT_SHOWN "\n"
                   "grpc /shop.Cart/Add\ngrpc ? -> NOT_FOUND [failed]\n",
                   false, __FILE__, __LINE__);
}

TEST(after_a_cut_block_older_entries_are_not_trusted)
{
    begin_new();
    put(CLIENT, HEADERS, WHOLE | END, 1, GET HEALTHZ);
    put(CLIENT, HEADERS, WHOLE | END, 3, GET USER);
    hide_last(strlen(USER));
    put(CLIENT, HEADERS, WHOLE | END, 5, GET FIRST);
    for (uint8_t stream = 1; stream <= 5; stream += 2)
        put(SERVER, HEADERS, WHOLE | END, stream, OK);
    check(0, "http2 GET /healthz -> 200\nhttp2 ? -> 200\nhttp2 ? -> 200\n");
}

TEST(a_request_that_upgrades_is_answered_on_the_first_stream)
{
    static const char request[] = "GET / HTTP/1.1\r\nUpgrade: h2c\r\n\r\n";
    static const char reply[] = "HTTP/1.1 101 Switching\r\nUpgrade: h2c\r\n\r\n";
    begin_old();
    put_bytes(CLIENT, request, strlen(request));
    put_bytes(SERVER, reply, strlen(reply));
    put(SERVER, SETTINGS, 0, 0, "\0\x03\0\0\0\x64");
    put_bytes(CLIENT, HTTP2_PREFACE, strlen(HTTP2_PREFACE));
    put(CLIENT, HEADERS, WHOLE | END, 3, GET HEALTHZ);
    put(SERVER, HEADERS, WHOLE | END, 1, OK);
    put(SERVER, HEADERS, WHOLE | END, 3, FAILED);
    check(0, "http2 GET / -> 200\nhttp2 GET /healthz -> 500 [failed]\n");
}

TEST(random_bytes_are_not_taken_for_it_even_when_most_are_small)
{
    uint64_t seed = 1;
    for (int i = 0; i < 300000; i++) {
        uint8_t bytes[64];
        size_t size = 9 + (size_t)random_below(&seed, 56);
        for (size_t at = 0; at < size; at++)
            bytes[at] = at < 2 ? 0 : (uint8_t)random_below(&seed, i % 2 ? 256 : 16);
        struct frame_input input = {CLIENT, bytes, size, size, .is_first = i % 3};
        assert_int_not_equal(http2_parser.recognise(&input), PARSED_OK);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(streams_are_answered_in_any_order_among_other_frames),
        cmocka_unit_test(the_server_may_speak_first),
        cmocka_unit_test(a_block_may_be_padded_continued_and_huffman_coded),
        cmocka_unit_test(a_block_may_be_longer_than_a_parser_is_shown),
        cmocka_unit_test(a_pushed_reply_answers_nothing_but_fills_the_table),
        cmocka_unit_test(resets_and_goaway_give_requests_up),
        cmocka_unit_test(a_grpc_call_has_its_status_in_its_trailers),
        cmocka_unit_test(streaming_calls_events_and_tunnels_wait_by_design),
        cmocka_unit_test(an_old_connection_has_the_names_that_came_since_and_no_wrong_one),
        cmocka_unit_test(after_a_cut_block_older_entries_are_not_trusted),
        cmocka_unit_test(a_request_that_upgrades_is_answered_on_the_first_stream),
        cmocka_unit_test(random_bytes_are_not_taken_for_it_even_when_most_are_small),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
