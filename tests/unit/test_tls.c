/* TLS handshakes, and the turns that follow them. */
#include "protocol_rig.h"

#define RANDOM "0123456789abcdef0123456789abcdef"
#define ONLY_H2 "\0\x10\0\x0e\0\x0c\x08grpc-exp\2h2"
#define H2_OR_H1 "\0\x10\0\x0e\0\x0c\2h2\x08http/1.1"
#define HELLO(alpn) "\x16\3\1\0\x41\1\0\0\x3d\3\3" RANDOM "\0\0\2\x13\1\1\0\0\x12" alpn
#define GREETING_1_3(random) "\x16\3\3\0\x2c\2\0\0\x28\3\3" random "\0\x13\1\0\0\0"
#define GREETING_1_2(name) \
    "\x16\3\3\0\x35\2\0\0\x31\3\3" RANDOM "\0\xc0\x2f\0\0\x09\0\x10\0\5\0\3\2" name
#define RETRY "\xcf\x21\xad\x74\xe5\x9a\x61\x11ghijklmnopqrstuvwxyz0123"
#define CHANGE "\x14\3\3\0\1\1"
#define PLAIN "\x16\3\3\0\4wxyz"
#define DATA "\x17\3\3\0\4wxyz"
#define FINISHED "\x17\3\3\0\x35" RANDOM "012345678901234567890"

TEST(a_handshake_is_an_operation_and_the_first_request_is_a_turn_of_its_own)
{
    static const struct step steps[] = {
        ASKS(HELLO(H2_OR_H1)),
        ANSWERS(GREETING_1_3(RANDOM) CHANGE DATA DATA),
        ASKS(CHANGE FINISHED DATA),
        ANSWERS(DATA DATA),
        ASKS(DATA),
        ANSWERS(DATA),
    };
    assert_requests_however_cut(steps, WIRE_SHOWS_BYTES,
                                "tls TLS hello [sets up] 70/73\n? ? [turn] 9/18\n? ? [turn] 9/9\n");
}

TEST(a_second_hello_and_a_client_s_certificate_are_no_requests)
{
    static const struct step steps[] = {
        ASKS(HELLO(H2_OR_H1)),
        ANSWERS(GREETING_1_3(RETRY) CHANGE),
        ASKS(CHANGE HELLO(H2_OR_H1)),
        ANSWERS(GREETING_1_3(RANDOM) DATA),
        ASKS(DATA DATA FINISHED),
        ASKS(DATA),
        ANSWERS(DATA),
    };
    assert_requests_however_cut(
        steps, WIRE_SHOWS_BYTES,
        "tls TLS hello [sets up] 70/49\ntls TLS hello [sets up] 70/58\n? ? [turn] 9/9\n");
}

TEST(version_1_2_takes_two_round_trips_or_one_if_it_resumes)
{
    static const struct step whole[] = {
        ASKS(HELLO(H2_OR_H1)),
        ANSWERS(GREETING_1_2("h1") PLAIN),
        ASKS(PLAIN CHANGE PLAIN),
        ANSWERS(PLAIN CHANGE PLAIN),
        ASKS(DATA),
        ANSWERS(DATA),
    };
    static const struct step resumed[] = {ASKS(HELLO(H2_OR_H1)),
                                          ANSWERS(GREETING_1_2("h1") CHANGE PLAIN),
                                          ASKS(CHANGE PLAIN DATA), ANSWERS(DATA)};
    assert_requests_however_cut(
        whole, WIRE_SHOWS_BYTES,
        "tls TLS hello [sets up] 70/67\ntls TLS key exchange [sets up] 24/24\n? ? [turn] 9/9\n");
    assert_requests_however_cut(resumed, WIRE_SHOWS_BYTES,
                                "tls TLS hello [sets up] 70/73\n? ? [turn] 9/9\n");
}

TEST(a_connection_that_negotiates_http2_is_never_paired_by_turns)
{
    static const struct step offered[] = {ASKS(HELLO(ONLY_H2)), ANSWERS(GREETING_1_3(RANDOM) DATA),
                                          ASKS(FINISHED DATA), ANSWERS(DATA)};
    static const struct step chosen[] = {ASKS(HELLO(H2_OR_H1)),
                                         ANSWERS(GREETING_1_2("h2") CHANGE PLAIN),
                                         ASKS(CHANGE PLAIN DATA), ANSWERS(DATA)};
    assert_requests(offered, 0, "tls TLS hello [sets up]\n? ? [unpaired]\n");
    assert_requests(chosen, 0, "tls TLS hello [sets up]\n? ? [unpaired]\n");
}

TEST(version_1_3_shows_its_choice_of_http2_by_a_length)
{
    static const struct step chosen[] = {ASKS(HELLO(H2_OR_H1)),
                                         ANSWERS(GREETING_1_3(RANDOM) "\x17\3\3\0\x20" RANDOM DATA),
                                         ASKS(FINISHED DATA), ANSWERS(DATA)};
    assert_requests(chosen, 0, "tls TLS hello [sets up]\n? ? [unpaired]\n");
}

TEST(tickets_before_the_first_request_are_no_messages)
{
    static const struct step steps[] = {ASKS(HELLO(H2_OR_H1)),
                                        ANSWERS(GREETING_1_3(RANDOM) DATA),
                                        ASKS(FINISHED),
                                        ANSWERS(DATA DATA),
                                        ASKS(DATA),
                                        ANSWERS(DATA)};
    assert_requests(steps, WIRE_SHOWS_BYTES, "tls TLS hello [sets up] 70/58\n? ? [turn] 9/9\n");
}

TEST(a_refused_handshake_has_failed)
{
    static const struct step steps[] = {ASKS(HELLO(H2_OR_H1)), ANSWERS("\x15\3\3\0\2\2\x28")};
    assert_requests_however_cut(steps, 0, "tls TLS hello -> alert [failed] [sets up]\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_handshake_is_an_operation_and_the_first_request_is_a_turn_of_its_own),
        cmocka_unit_test(a_second_hello_and_a_client_s_certificate_are_no_requests),
        cmocka_unit_test(version_1_2_takes_two_round_trips_or_one_if_it_resumes),
        cmocka_unit_test(a_connection_that_negotiates_http2_is_never_paired_by_turns),
        cmocka_unit_test(version_1_3_shows_its_choice_of_http2_by_a_length),
        cmocka_unit_test(tickets_before_the_first_request_are_no_messages),
        cmocka_unit_test(a_refused_handshake_has_failed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
