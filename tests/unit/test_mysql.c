/* In braces, a packet's sequence number comes first. */
#include "measured_steps.h"

#define GREETING "{\0\0128.0.36\0abcd12345678\0\xff\xff\x21\2\0\xff\xdf\x15\0\0\0\0\0\0\0\0\0\0}"
#define LOGIN(capabilities)           \
    "{\1" capabilities "\0\0\0\1\x21" \
    "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"
#define OK "{\1\0\0\0\2\0\0\0}"
#define COLUMN "{\2\3def}"
#define ROW "{\4\6secret}"
#define END "{\5\xfe\0\0\2\0}"
#define END_AS_OK "{\5\xfe\0\0\2\0\0\0}"
#define EXECUTE(id) "{\0\x17" id "\0\1\0\0\0}"

#define MEASURE(steps) measure_steps(steps, ARRAY_SIZE(steps), (struct length_field){3, true, -1})

TEST(logging_in_sets_up_and_a_goodbye_is_no_request)
{
    struct step steps[] = {
        ANSWERS(GREETING),
        ASKS(LOGIN("\0\2\0\0") "secret\0}"),
        ANSWERS("{\2\xfeplugin\0}"),
        ASKS("{\3secret}"),
        ANSWERS("{\4\1\3}{\5\0\0\0\2\0\0\0}"),
        ASKS("{\0\3SELECT 'a\\'secret' FROM t}"),
        ANSWERS("{\1\xff\x7a\4#42S02secret}"),
        ASKS("{\0\x0e}"),
        ANSWERS(OK),
        ASKS("{\0\1}"),
    };
    MEASURE(steps);
    assert_requests_however_cut(steps, 0,
                                "mysql Login -> OK [sets up]\nmysql Authenticate -> OK [sets up]\n"
                                "mysql SELECT ? FROM t -> 1146 [failed]\nmysql COM_PING -> OK\n");
}

TEST(encryption_and_compression_leave_the_protocol)
{
    struct step encrypted[] = {ANSWERS(GREETING), ASKS(LOGIN("\0\x0a\0\0") "}"), ASKS("abc"),
                               ANSWERS("def")};
    MEASURE(encrypted);
    assert_requests(encrypted, 0, "? ? [turn]\n");
    struct step compressed[] = {ANSWERS(GREETING), ASKS(LOGIN("\x20\2\0\0") "u\0}"), ANSWERS(OK),
                                ASKS("\x0d\0\0\0\0\0\0{\0\3SELECT 1}"), ANSWERS("def")};
    MEASURE(compressed);
    assert_requests(compressed, 0, "mysql Login -> OK [sets up]\n? ? [turn]\n");
    struct step old[] = {ASKS("\x0d\0\0\0\0\0\0"),       ASKS("{\0\3SELECT 1}"),
                         ANSWERS("\x0b\0\0\1\0\0\0" OK), ASKS("\x0d\0\0\0\0\0\0"),
                         ASKS("{\0\3SELECT 1}"),         ANSWERS("\x0b\0\0\1\0\0\0" OK)};
    MEASURE(old);
    assert_requests(old, WIRE_IS_OLD, "? ? [turn]\n");
}

TEST(result_sets_end_either_way_and_may_be_several)
{
    struct step steps[] = {
        ASKS("{\0\3SELECT a}"),
        ANSWERS("{\1\2}" COLUMN COLUMN END ROW "{\4\0}" END),
        ASKS("{\0\3SELECT b}{\0\3SELECT c}"),
        ANSWERS("{\1\1}" COLUMN END_AS_OK "{\1\1}" COLUMN ROW "{\5\xff\x25\5#70100}"),
        ASKS("{\0\3CALL p()\0}"),
        ANSWERS("{\1\1}" COLUMN END ROW "{\5\xfe\0\0\x0a\0}{\6\xff\xff\xff\1\1\1\0\0\0}" OK),
    };
    MEASURE(steps);
    assert_requests_however_cut(steps, WIRE_IS_OLD,
                                "mysql SELECT a -> OK\nmysql SELECT b -> OK\n"
                                "mysql SELECT c -> 1317 [failed]\nmysql CALL p() -> OK\n");
}

TEST(a_prepared_statement_is_named_when_it_runs)
{
    struct step steps[] = {
        ASKS(EXECUTE("\1\0\0\0")),
        ANSWERS(OK),
        ASKS("{\0\x16SELECT v FROM t WHERE id = ?}" EXECUTE("\xff\xff\xff\xff")),
        ANSWERS("{\1\0\2\0\0\0\1\0\1\0\0\0\0}" COLUMN END COLUMN END "{\1\1\0}" END ROW END),
        ASKS("{\0\x18\2\0\0\0\0\0secret}" EXECUTE("\2\0\0\0")),
        ANSWERS("{\1\1}" COLUMN "{\3\xfe\0\0\x42\0}"),
        ASKS("{\0\x1c\2\0\0\0\1\0\0\0}"),
        ANSWERS(ROW END),
        ASKS("{\0\x19\2\0\0\0}" EXECUTE("\2\0\0\0")),
        ANSWERS("{\1\xff\xdb\4}"),
    };
    MEASURE(steps);
    assert_requests_however_cut(steps, WIRE_IS_OLD,
                                "mysql (unknown prepared statement) -> OK\n"
                                "mysql PREPARE SELECT v FROM t WHERE id = ? -> OK\n"
                                "mysql SELECT v FROM t WHERE id = ? -> OK\n"
                                "mysql COM_STMT_SEND_LONG_DATA [unpaired]\n"
                                "mysql SELECT v FROM t WHERE id = ? -> OK\n"
                                "mysql COM_STMT_FETCH -> OK\n"
                                "mysql COM_STMT_CLOSE [unpaired]\n"
                                "mysql (unknown prepared statement) -> 1243 [failed]\n");
}

TEST(a_prepare_s_reply_ends_with_or_without_an_eof)
{
    struct step steps[] = {
        ASKS("{\0\x16SELECT a}{\0\x16SELECT b}{\0\x16SELECT c}"),
        ANSWERS("{\1\0\1\0\0\0\1\0\0\0\0\0\0}" COLUMN "{\1\0\2\0\0\0\1\0\0\0\0\0\0}" COLUMN END
                "{\1\0\3\0\0\0\1\0\0\0\0\0\0}" COLUMN END),
    };
    MEASURE(steps);
    assert_requests_however_cut(steps, WIRE_IS_OLD,
                                "mysql PREPARE SELECT a -> OK\nmysql PREPARE SELECT b -> OK\n"
                                "mysql PREPARE SELECT c -> OK\n");
}

TEST(query_attributes_are_passed_over_but_for_a_traceparent)
{
    struct step steps[] = {
        ASKS("{\0\3\0\1SELECT a}"),
        ANSWERS(OK),
        ASKS("{\0\3\4\1\2\1\xfe\0\1a\xfe\0\1b\3\0\1c\xfe\0\13traceparent\6secret7777"
             "\06700-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01SELECT b}"),
        ANSWERS(OK),
    };
    MEASURE(steps);
    assert_requests_however_cut(steps, WIRE_IS_OLD,
                                "mysql SELECT a -> OK\nmysql SELECT b -> OK "
                                "0af7651916cd43dd8448eb211c80319c b7ad6b7169203331\n");
}

TEST(a_local_file_and_packets_of_the_greatest_length_belong_to_their_request)
{
    struct step steps[] = {
        ASKS("{\0\3LOAD DATA LOCAL INFILE 'secret' INTO TABLE t}"),
        ANSWERS("{\1\xfbsecret}"),
        ASKS("{\2\3SELECT secret}{\3}"),
        ANSWERS(OK),
        ASKS_MORE("\xff\xff\xff\0\3SELECT 'secret secret secret secret", 0xffffff - 36),
        ASKS("{\1\3SELECT secret'}"),
        ANSWERS("{\2\1}" COLUMN END),
        ANSWERS_MORE("\xff\xff\xff\4\xfe secret secret secret secret secret", 0xffffff - 36),
        ANSWERS("{\5\xff secret}" END),
    };
    MEASURE(steps);
    assert_requests(
        steps, WIRE_IS_OLD,
        "mysql LOAD DATA LOCAL INFILE ? INTO TABLE t -> OK\nmysql SELECT ? ... -> OK\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(logging_in_sets_up_and_a_goodbye_is_no_request),
        cmocka_unit_test(encryption_and_compression_leave_the_protocol),
        cmocka_unit_test(result_sets_end_either_way_and_may_be_several),
        cmocka_unit_test(a_prepared_statement_is_named_when_it_runs),
        cmocka_unit_test(a_prepare_s_reply_ends_with_or_without_an_eof),
        cmocka_unit_test(query_attributes_are_passed_over_but_for_a_traceparent),
        cmocka_unit_test(a_local_file_and_packets_of_the_greatest_length_belong_to_their_request),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
