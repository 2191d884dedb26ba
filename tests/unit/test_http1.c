/* HTTP/1.0 and 1.1. */
#include "protocol_rig.h"

#define GET "GET /users/17?key=secret HTTP/1.1\r\nHost: a\r\n\r\n"
#define POST "POST /orders HTTP/1.1\r\ncontent-LENGTH: 18 \r\n\r\nGET / HTTP/1.1\r\n\r\n"
#define UPLOAD "PUT /data HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n"
#define OK "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"
#define CHUNKED "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, Chunked\r\n\r\n"
#define GOT "http1 GET /users/* -> 200\n"

TEST(each_request_of_a_pipeline_has_its_own_bytes_and_reply)
{
    static const struct step steps[] = {
        ASKS(GET POST "HEAD /healthz HTTP/1.1\r\n\r\n"),
        ANSWERS(OK "HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n"),
        ASKS("\r\n" GET "SECRET /items HTTP/1.1\n\n"),
        ANSWERS("HTTP/1.1 200\r\nContent-Length: 9\r\n\r\n"
                "HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\nHTTP/1.1 204 \r\n\r\n"),
    };
    static const char lines[] = "http1 GET /users/* -> 200 46/40\n"
                                "http1 POST /orders -> 503 [failed] 64/40\n"
                                "http1 HEAD /healthz -> 200 26/35\n"
                                "http1 GET /users/* -> 304 46/40\n"
                                "http1 OTHER /items -> 204 24/17\n";
    assert_requests_however_cut(steps, WIRE_SHOWS_BYTES, lines);
    assert_requests_however_cut(steps, WIRE_SHOWS_BYTES | WIRE_IS_OLD, lines);
}

TEST(chunks_and_trailers_go_both_ways)
{
    static const struct step steps[] = {
        ASKS(
            "POST /data HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n5\r\n0\r\n\r\n\r\n0\r\n\r\n"),
        ASKS(GET),
        ANSWERS(CHUNKED "A;x=y\r\n0123456789\r\n"),
        ANSWERS("0\r\nChecksum: 1\r\n\r\n" OK),
    };
    assert_requests_however_cut(steps, 0, "http1 POST /data -> 200\n" GOT);
}

TEST(bodies_need_not_be_seen)
{
    static const struct step steps[] = {
        ASKS_MORE("POST /data HTTP/1.1\r\nContent-Length: 5000\r\n\r\n", 5000),
        ANSWERS_MORE(CHUNKED "1000\r\n", 4098),
        ANSWERS("0\r\n\r\n"),
        ASKS(GET),
        ANSWERS(OK),
    };
    assert_requests_however_cut(steps, 0, "http1 POST /data -> 200\n" GOT);
}

TEST(an_interim_reply_ends_nothing_and_a_refused_body_need_not_come)
{
    static const struct step steps[] = {
        ASKS(UPLOAD), ANSWERS("HTTP/1.1 100 Continue\r\n\r\n"),
        ASKS("GET "), ANSWERS("HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" OK),
        ASKS(UPLOAD), ANSWERS("HTTP/1.1 417 No\r\nContent-Length: 0\r\n\r\n"),
        ASKS(GET),    ANSWERS(OK),
    };
    assert_requests_however_cut(steps, WIRE_SHOWS_BYTES,
                                "http1 PUT /data -> 200 67/40\nhttp1 PUT /data -> 417 63/38\n"
                                "http1 GET /users/* -> 200 46/40\n");
}

TEST(a_reply_without_a_length_ends_with_the_connection)
{
    static const struct step whole[] = {ASKS("GET / HTTP/1.0\r\n\r\n"),
                                        ANSWERS("HTTP/1.0 200 OK\r\n\r\nbody"), ANSWERS(OK)};
    static const struct step cut[] = {ASKS(GET), ANSWERS(CHUNKED "1\r\na\r\n")};
    assert_requests_however_cut(whole, WIRE_SHOWS_BYTES, "http1 GET / -> 200 18/63\n");
    assert_requests_however_cut(cut, 0, "http1 GET /users/* -> 200 [closed]\n");
    /* Or else where the client asks again. */
    static const struct step again[] = {ASKS(GET), ANSWERS("HTTP/1.1 200 OK\r\n\r\nbody"),
                                        ASKS(GET), ANSWERS("HTTP/1.1 404 No\r\n\r\nbody")};
    assert_requests_however_cut(again, 0, "http1 GET /users/* -> 200\nhttp1 GET /users/* -> 404\n");
}

TEST(event_streams_and_watches_wait_by_design)
{
    static const struct step steps[] = {
        ASKS("GET /events HTTP/1.1\r\n\r\nGET /pods?a=b&watch=true HTTP/1.1\r\n\r\n"),
        ANSWERS("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream; charset=utf-8\r\n"
                "Transfer-Encoding: chunked\r\n\r\n3\r\n:\n\n\r\n0\r\n\r\n" OK),
    };
    assert_requests_however_cut(
        steps, 0, "http1 GET /events -> 200 [waits]\nhttp1 GET /pods -> 200 [waits]\n");
}

TEST(an_upgrade_or_a_tunnel_leaves_the_protocol)
{
    static const struct step upgrade[] = {
        ASKS("GET /ws HTTP/1.1\r\nUpgrade: websocket\r\n\r\n"),
        ANSWERS("HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\n\r\n"),
        ASKS("\x81\x02hi"),
        ANSWERS("\x81\x02ho"),
    };
    static const struct step tunnel[] = {
        ASKS("CONNECT secret.example:80 HTTP/1.1\r\n\r\n"),
        ANSWERS("HTTP/1.1 200 Connected\r\n\r\n"),
        ASKS(GET),
        ANSWERS(OK),
    };
    assert_requests_however_cut(upgrade, 0, "http1 GET /ws -> 101\n? ? [turn]\n");
    assert_requests_however_cut(tunnel, 0, "http1 CONNECT -> 200\n" GOT);
}

TEST(a_target_of_any_form_gives_only_its_path)
{
    static const struct step steps[] = {
        ASKS("GET http://me:secret@example/users/1?a=/b HTTP/1.1\r\n\r\n"
             "GET http://example?a=/b HTTP/1.1\r\n\r\nOPTIONS * HTTP/1.1\r\n\r\n"),
        ANSWERS(OK OK OK),
    };
    assert_requests(steps, 0, GOT "http1 GET / -> 200\nhttp1 OPTIONS -> 200\n");
}

TEST(only_a_valid_traceparent_is_kept)
{
#define TRACED(value) "GET / HTTP/1.1\r\nTraceParent: " value "\r\n\r\n"
    static const struct step steps[] = {
        ASKS(TRACED("00-000102030405060708090a0b0c0d0e0f-f1f2f3f4f5f6f7f8-01")),
        ASKS(TRACED("00-000102030405060708090a0b0c0d0e0f-0000000000000000-01")),
        ASKS(TRACED("00-000102030405060708090a0b0c0d0e0g-f1f2f3f4f5f6f7f8-01")),
        ANSWERS(OK OK OK),
    };
    assert_requests_however_cut(
        steps, 0,
        "http1 GET / -> 200 000102030405060708090a0b0c0d0e0f f1f2f3f4f5f6f7f8\n"
        "http1 GET / -> 200\nhttp1 GET / -> 200\n");
}

TEST(a_cut_request_is_still_exact_unless_its_client_pipelines)
{
    static const struct step alone[] = {
        ASKS_MORE("GET /users/1/orders/sec", 900),
        ANSWERS(OK),
        ASKS_MORE("POST /orders HTTP/1.1\r\nCookie: a", 900),
        ASKS("body"),
        ANSWERS(OK),
        ASKS(GET),
        ANSWERS(OK),
    };
    static const struct step pipelined[] = {ASKS_MORE(GET "GET /users/1 HTTP/1.1\r\nHo", 900),
                                            ANSWERS(OK OK OK), ASKS(GET), ANSWERS(OK)};
    assert_requests(alone, WIRE_SHOWS_BYTES,
                    "http1 GET /users/*/orders/* -> 200 923/40\nhttp1 POST /orders -> 200 936/40\n"
                    "http1 GET /users/* -> 200 46/40\n");
    assert_requests(pipelined, 0, "http1 ? [turn]\n" GOT "lost 1\n");
}

TEST(a_reply_whose_end_is_unseen_or_unclear_is_a_turn_with_its_name)
{
    static const struct step unseen[] = {ASKS(GET), ANSWERS_MORE(CHUNKED "10\r\n", 900), ASKS(GET),
                                         ANSWERS(OK)};
    static const struct step unclear[] = {
        ASKS(GET), ANSWERS("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nhi"),
        ASKS(GET), ANSWERS(OK)};
    assert_requests(unseen, 0, "http1 GET /users/* -> 200 [turn]\n" GOT "lost 1\n");
    assert_requests(unclear, 0, "http1 GET /users/* [guessed]\n" GOT "lost 1\n");
}

TEST(a_pipeline_that_stays_full_is_paired_only_if_it_was_seen_to_start)
{
    for (int was_idle = 0; was_idle < 2; was_idle++) {
        struct wire wire;
        wire_open(&wire, WIRE_IS_OLD);
        if (!was_idle)
            wire_send(&wire, SERVER, OK, strlen(OK), strlen(OK));
        wire_send(&wire, CLIENT, GET, strlen(GET), strlen(GET));
        for (int i = 0; i < 2100; i++) {
            wire_send(&wire, CLIENT, GET, strlen(GET), strlen(GET));
            wire_send(&wire, SERVER, OK, strlen(OK), strlen(OK));
        }
        char *lines = wire_close(&wire);
        size_t pairs = 0;
        for (const char *at = lines; (at = strstr(at, GOT)) != NULL; at++)
            pairs++;
        assert_int_equal(pairs, was_idle ? 2100 : 0);
        free(lines);
    }
}

TEST(a_header_may_be_longer_than_a_parser_is_shown)
{
    struct buffer head = {0};
    buffer_printf(&head, "POST /data HTTP/1.1\r\nCookie: %040000d\r\nContent-Length: 1\r\n\r\n.",
                  0);
    const struct step steps[] = {{CLIENT, head.data, head.size, 0}, ASKS(GET), ANSWERS(OK OK)};
    assert_requests(steps, 0, "http1 POST /data -> 200\n" GOT);
    buffer_free(&head);
}

TEST(other_line_protocols_are_not_taken_for_it)
{
    static const struct step steps[] = {ASKS("OPTIONS rtsp://a/b RTSP/1.0\r\n\r\n"),
                                        ANSWERS("RTSP/1.0 200 OK\r\n\r\n")};
    assert_requests_however_cut(steps, 0, "? ? [turn]\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_request_of_a_pipeline_has_its_own_bytes_and_reply),
        cmocka_unit_test(chunks_and_trailers_go_both_ways),
        cmocka_unit_test(bodies_need_not_be_seen),
        cmocka_unit_test(an_interim_reply_ends_nothing_and_a_refused_body_need_not_come),
        cmocka_unit_test(a_reply_without_a_length_ends_with_the_connection),
        cmocka_unit_test(event_streams_and_watches_wait_by_design),
        cmocka_unit_test(an_upgrade_or_a_tunnel_leaves_the_protocol),
        cmocka_unit_test(a_target_of_any_form_gives_only_its_path),
        cmocka_unit_test(only_a_valid_traceparent_is_kept),
        cmocka_unit_test(a_cut_request_is_still_exact_unless_its_client_pipelines),
        cmocka_unit_test(a_reply_whose_end_is_unseen_or_unclear_is_a_turn_with_its_name),
        cmocka_unit_test(a_pipeline_that_stays_full_is_paired_only_if_it_was_seen_to_start),
        cmocka_unit_test(a_header_may_be_longer_than_a_parser_is_shown),
        cmocka_unit_test(other_line_protocols_are_not_taken_for_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
