#include "measured_steps.h"

#define QUESTION(name, type) "\6" name "\4test\0\0" type "\0\1"
#define QUERY(id, name, type) "\0" id "\1\0\0\1\0\0\0\0\0\0" QUESTION(name, type)
#define REPLY(id, name, type, rcode) "\0" id "\x81" rcode "\0\1\0\0\0\0\0\0" QUESTION(name, type)
#define A "\1"
#define AAAA "\x1c"

TEST(replies_go_by_id_and_question_and_a_retry_is_the_same_request)
{
    static const struct step steps[] = {
        ASKS(QUERY("\1", "secret", A)),
        ASKS(QUERY("\1", "secret", AAAA)),
        ASKS(QUERY("\2", "secret", "\x63")),
        ANSWERS(REPLY("\1", "SECRET", AAAA, "\x83")),
        ANSWERS(REPLY("\1", "others", A, "\x80")),
        ANSWERS("stray"),
        ASKS(QUERY("\1", "secret", A)),
        ANSWERS("\0\2\x81\x85\0\0\0\0\0\0\0\0"),
        ANSWERS(REPLY("\1", "secret", A, "\x80")),
        ANSWERS(REPLY("\1", "secret", A, "\x82")),
    };
    static const char lines[] = "dns AAAA -> NXDOMAIN 29/29\ndns TYPE99 -> REFUSED [failed] 29/12\n"
                                "dns A -> NOERROR 29/29\n";
    assert_requests(steps, WIRE_IS_UDP | WIRE_SHOWS_BYTES, lines);
    assert_requests(steps, WIRE_IS_UDP | WIRE_SHOWS_BYTES | WIRE_IS_OLD, lines);
}

TEST(questions_to_a_whole_network_await_no_reply)
{
    static const struct step steps[] = {
        ASKS("\0\0\0\0\0\1\0\0\0\0\0\0" QUESTION("m-dns-", A)),
        ASKS("\0\7\0\0\0\1\0\0\0\0\0\0" QUESTION("llmnr-", A)),
        ASKS("\0\7\1\x10\0\1\0\0\0\0\0\0" QUESTION("nbns--", "\x20")),
    };
    assert_requests(steps, WIRE_IS_UDP, "? ? [unpaired]\n? ? [unpaired]\n? ? [unpaired]\n");
}

TEST(over_tcp_each_message_has_a_length)
{
    struct step steps[] = {
        ASKS("{" QUERY("\1", "secret", A) "}{" QUERY("\2", "secret", AAAA) "}"),
        ANSWERS("{" REPLY("\2", "secret", AAAA, "\x82") "}{" REPLY("\1", "secret", A, "\x80") "}"),
    };
    static const char lines[] = "dns AAAA -> SERVFAIL [failed]\ndns A -> NOERROR\n";
    measure_steps(steps, ARRAY_SIZE(steps), (struct length_field){2, false, 0});
    assert_requests_however_cut(steps, 0, lines);
    assert_requests_however_cut(steps, WIRE_IS_OLD, lines);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(replies_go_by_id_and_question_and_a_retry_is_the_same_request),
        cmocka_unit_test(questions_to_a_whole_network_await_no_reply),
        cmocka_unit_test(over_tcp_each_message_has_a_length),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
