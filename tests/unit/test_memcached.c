#include "protocol_rig.h"

TEST(text_commands_are_paired_in_order_but_for_noreply)
{
    static const struct step steps[] = {
        ASKS("set secret 0 -1 7 noreply\r\nget a\r\n\r\nget a b\r\ngets c\r\n"),
        ANSWERS("VALUE a 0 5\r\nEND\r\n\r\nVALUE b 0 0\r\n\r\nEND\r\nEND\r\n"),
        ASKS("cas a 0 0 1 7\r\nx\r\ndelete a noreply\r\nincr a 1\r\nincr b "
             "1\r\nstats\r\nversion\r\n"),
        ANSWERS("EXISTS\r\n777\r\nCLIENT_ERROR secret\r\nSTAT pid 1\r\nEND\r\nVERSION 1.6\r\n"),
        ASKS("quit\r\n"),
    };
    static const char lines[] = "memcached set [unpaired]\nmemcached get -> VALUE\n"
                                "memcached gets -> END\nmemcached delete [unpaired]\n"
                                "memcached cas -> EXISTS\nmemcached incr -> OK\n"
                                "memcached incr -> CLIENT_ERROR [failed]\n"
                                "memcached stats -> END\nmemcached version -> OK\n";
    assert_requests_however_cut(steps, 0, lines);
}

TEST(another_protocol_with_such_commands_takes_turns_with_no_name)
{
    static const struct step steps[] = {ASKS("get a\r\n"), ANSWERS("hello\r\n"), ASKS("get b\r\n"),
                                        ANSWERS("hello\r\n")};
    assert_requests(steps, 0, "? ? [turn]\n? ? [turn]\n");
}

TEST(a_quiet_meta_command_is_paired_only_by_what_its_reply_echoes)
{
    static const struct step steps[] = {
        ASKS("mg a v\r\nms a 2 T0\r\nhi\r\n"),
        ANSWERS("EN\r\nHD\r\n"),
        ASKS("mg a q v k\r\nmg b q v k\r\nmg c q v O1\r\nmg d q O2\r\nmn\r\n"),
        ANSWERS("VA 2 kb\r\nhi\r\nHD O2\r\nMN\r\n"),
        ASKS("mg a q v\r\nms b 2 q ME\r\nhi\r\nmn\r\n"),
        ANSWERS("VA 2\r\nhi\r\nNS\r\nMN\r\n"),
    };
    assert_requests_however_cut(
        steps, 0,
        "memcached mg -> EN\nmemcached ms -> HD\n"
        "memcached mg -> EN [unpaired]\nmemcached mg -> VA\nmemcached mg -> EN [unpaired]\n"
        "memcached mg -> HD\nmemcached mn -> MN\n"
        "memcached mg [unpaired]\nmemcached ms [unpaired]\nmemcached mn -> MN\n");
}

TEST(a_get_may_have_any_number_of_keys_and_values_need_not_be_seen)
{
    static char line[40000] = "get";
    for (size_t at = 3; at < sizeof(line); at++)
        line[at] = at % 8 == 3 ? ' ' : 'k';
    const struct step steps[] = {
        {CLIENT, line, sizeof(line), 0},
        ASKS("\r\n"),
        ANSWERS_MORE("VALUE k 0 100000\r\n", 100002),
        ANSWERS("END\r\n"),
    };
    assert_requests(steps, WIRE_IS_OLD | WIRE_SHOWS_BYTES, "memcached get -> VALUE 40002/100025\n");
}

#define CAS "\0\0\0\0\0\0\0\0"
#define GETKQ(key) "\x80\x0d\0\1\0\0\0\0\0\0\0\1\0\0\0\0" CAS key
#define SET(opcode) "\x80" opcode "\0\1\x08\0\0\0\0\0\0\x0a\0\0\0\7" CAS CAS "kv"
#define EMPTY(start, status) start "\0\0\0\0\0" status "\0\0\0\0\0\0\0\7" CAS

TEST(binary_replies_show_which_quiet_commands_had_none)
{
    static const struct step steps[] = {
        ASKS(SET("\x12") SET("\1") GETKQ("a") GETKQ("b") GETKQ("c") EMPTY("\x80\x0a", "\0")),
        ANSWERS(EMPTY("\x81\x12", "\2")
                    EMPTY("\x81\1", "\x82") "\x81\x0d\0\1\4\0\0\0\0\0\0\6\0\0\0\0" CAS
                                            "\0\0\0\0bv" EMPTY("\x81\x0a", "\0")),
        ASKS(EMPTY("\x80\7", "\0")),
        ANSWERS(EMPTY("\x81\7", "\0")),
    };
    assert_requests_however_cut(steps, 0,
                                "memcached addq [unpaired]\n"
                                "memcached set -> OUT_OF_MEMORY [failed]\n"
                                "memcached getkq -> NOT_FOUND [unpaired]\nmemcached getkq -> OK\n"
                                "memcached getkq -> NOT_FOUND [unpaired]\nmemcached noop -> OK\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_commands_are_paired_in_order_but_for_noreply),
        cmocka_unit_test(another_protocol_with_such_commands_takes_turns_with_no_name),
        cmocka_unit_test(a_quiet_meta_command_is_paired_only_by_what_its_reply_echoes),
        cmocka_unit_test(a_get_may_have_any_number_of_keys_and_values_need_not_be_seen),
        cmocka_unit_test(binary_replies_show_which_quiet_commands_had_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
