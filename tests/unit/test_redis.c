/* Redis's protocol, and with it how a protocol that answers in order is paired. */
#include "protocol_rig.h"

#define GET "*2\r\n$3\r\nget\r\n$6\r\nsecret\r\n"
#define SET "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$12\r\n*1\r\n$2\r\nXX\r\n\r\n"
#define KEYS "*2\r\n$4\r\nKEYS\r\n$1\r\n*\r\n"
#define PING "*1\r\n$4\r\nPING\r\n"
#define VALUE "$5\r\nhello\r\n"
#define MESSAGE "*3\r\n$7\r\nmessage\r\n$1\r\na\r\n$2\r\nhi\r\n"

TEST(each_command_of_a_pipeline_has_its_own_bytes_and_reply)
{
    static const struct step steps[] = {
        ASKS(GET SET KEYS),
        ANSWERS(VALUE "+OK\r\n"),
        ASKS(GET GET),
        ANSWERS("*2\r\n$1\r\na\r\n*2\r\n:1\r\n*0\r\n$-1\r\n-WRONGTYPE of secret\r\n"),
    };
    static const char lines[] = "redis GET -> OK 25/11\n"
                                "redis SET -> OK 39/5\n"
                                "redis KEYS -> OK 21/23\n"
                                "redis GET -> OK 25/5\n"
                                "redis GET -> WRONGTYPE [failed] 25/22\n";
    assert_requests_however_cut(steps, WIRE_SHOWS_BYTES, lines);
    assert_requests_however_cut(steps, WIRE_SHOWS_BYTES | WIRE_IS_OLD, lines);
}

TEST(resp3_has_maps_attributes_and_pushes_between_replies)
{
    static const struct step steps[] = {
        ASKS("*2\r\n$5\r\nHELLO\r\n$1\r\n3\r\n"),
        ANSWERS("%2\r\n+proto\r\n:3\r\n+modules\r\n~1\r\n=7\r\ntxt:abc\r\n"),
        ASKS(GET GET GET),
        ANSWERS(">2\r\n$10\r\ninvalidate\r\n*1\r\n$1\r\nk\r\n|1\r\n+ttl\r\n,1.5\r\n#t\r\n_\r\n"
                "!11\r\nSECRET text\r\n"),
    };
    assert_requests_however_cut(steps, 0,
                                "redis HELLO -> OK [sets up]\nredis GET -> OK\nredis GET -> OK\n"
                                "redis GET -> ERR [failed]\npushed 32\n");
}

TEST(a_subscription_s_messages_answer_nothing)
{
    static const struct step steps[] = {
        ASKS("*3\r\n$9\r\nSUBSCRIBE\r\n$1\r\na\r\n$1\r\nb\r\n" PING),
        ANSWERS(
            "*3\r\n$9\r\nsubscribe\r\n$1\r\na\r\n:1\r\n*3\r\n$9\r\nsubscribe\r\n$1\r\nb\r\n:2\r\n"),
        ANSWERS(MESSAGE "*2\r\n$4\r\npong\r\n$0\r\n\r\n" MESSAGE),
        ASKS("*1\r\n$11\r\nUNSUBSCRIBE\r\n" KEYS),
        ANSWERS("*3\r\n$11\r\nunsubscribe\r\n$1\r\na\r\n:1\r\n"),
        ANSWERS("*3\r\n$11\r\nunsubscribe\r\n$1\r\nb\r\n:0\r\n" MESSAGE),
    };
    assert_requests_however_cut(steps, WIRE_SHOWS_BYTES,
                                "redis SUBSCRIBE -> OK [waits] 33/30\nredis PING -> OK 14/20\n"
                                "redis UNSUBSCRIBE -> OK [waits] 22/33\nredis KEYS -> OK 21/32\n"
                                "pushed 64\n");
}

TEST(commands_that_block_wait_by_design)
{
    static const struct step steps[] = {
        ASKS("*3\r\n$5\r\nbrpop\r\n$1\r\nq\r\n$1\r\n0\r\n"),
        ANSWERS("*-1\r\n"),
        ASKS("*6\r\n$5\r\nXREAD\r\n$5\r\nBLOCK\r\n$1\r\n0\r\n$7\r\nSTREAMS\r\n$1\r\ns\r\n$1\r\n$"
             "\r\n"),
        ANSWERS("*-1\r\n"),
        ASKS("*4\r\n$5\r\nXREAD\r\n$7\r\nSTREAMS\r\n$5\r\nblock\r\n$1\r\n0\r\n"),
        ANSWERS("*-1\r\n"),
    };
    assert_requests_however_cut(
        steps, 0, "redis BRPOP -> OK [waits]\nredis XREAD -> OK [waits]\nredis XREAD -> OK\n");
}

TEST(some_commands_get_no_reply_and_a_goodbye_is_no_request)
{
    static const struct step steps[] = {
        ASKS("*3\r\n$6\r\nclient\r\n$5\r\nreply\r\n$4\r\nskip\r\n" SET GET),
        ANSWERS(VALUE),
        ASKS("PING\r\nsecret word\r\n\r\n*1\r\n$4\r\nQUIT\r\n"),
        ANSWERS("+PONG\r\n-ERR unknown command 'secret'\r\n+OK\r\n"),
    };
    assert_requests_however_cut(
        steps, 0,
        "redis CLIENT REPLY [unpaired]\nredis SET [unpaired]\n"
        "redis GET -> OK\nredis PING -> OK\nredis (unknown) -> ERR [failed]\n");
}

TEST(typed_commands_are_known_by_their_replies)
{
    static const struct step redis[] = {ASKS("KEYS *\r\n"), ANSWERS("*0\r\n"),
                                        ASKS("get secret\r\nsecret\r\n"), ANSWERS(VALUE)};
    static const struct step other[] = {ASKS("GET k\r\n"), ANSWERS("found it\r\n"),
                                        ASKS("GET k\r\n"), ANSWERS("found it\r\n")};
    assert_requests_however_cut(redis, 0, "redis KEYS -> OK\nredis GET -> OK\nredis ? [closed]\n");
    assert_requests_however_cut(other, WIRE_SHOWS_BYTES, "? ? [turn] 7/10\n? ? [turn] 7/10\n");
}

TEST(bodies_are_skipped_by_length_without_being_seen)
{
    static const struct step steps[] = {
        ASKS_MORE("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$100000\r\nab", 60000),
        ASKS_MORE("", 40000),
        ASKS(GET),
        ANSWERS_MORE("+OK\r\n$5000\r\n", 5002),
    };
    assert_requests_however_cut(steps, WIRE_SHOWS_BYTES,
                                "redis SET -> OK 100031/5\nredis GET -> OK 25/5009\n");
}

TEST(a_reply_whose_end_was_not_seen_is_a_turn_and_keeps_its_name)
{
    static const struct step steps[] = {
        ASKS(KEYS),
        ANSWERS_MORE("*900\r\n$1\r\na\r\n", 5000),
        ANSWERS("$1\r\nz\r\n"),
        ASKS(GET),
        ANSWERS(VALUE),
    };
    assert_requests_however_cut(steps, WIRE_SHOWS_BYTES,
                                "redis KEYS -> OK [turn] 21/5020\nredis GET -> OK 25/11\nlost 1\n");
}

TEST(a_pipeline_whose_boundaries_were_not_seen_is_one_turn)
{
    static const struct step steps[] = {
        ASKS_MORE(GET SET, 500),
        ANSWERS(VALUE "+OK\r\n" VALUE),
        ASKS(GET GET GET),
        ANSWERS_MORE(VALUE "$9\r\n", 22),
        ASKS(KEYS),
        ANSWERS("*0\r\n"),
    };
    /* The first two replies after the loss may have been to requests that it hid. */
    assert_requests(steps, WIRE_SHOWS_BYTES,
                    "redis ? [turn] 564/27\n"
                    "redis GET [turn] 25/11\nredis KEYS -> OK 21/4\nlost 2\n");
}

TEST(on_an_old_connection_one_reply_too_many_takes_the_first_pairs_back)
{
    static const struct step steps[] = {
        ASKS(KEYS KEYS),
        ANSWERS(VALUE VALUE "*0\r\n*0\r\n"),
        ASKS(GET),
        ANSWERS(VALUE),
    };
    assert_requests_however_cut(steps, WIRE_IS_OLD, "redis GET -> OK\npushed 8\nlost 1\n");
}

TEST(an_old_connection_is_recognised_after_the_rest_of_a_request)
{
    static const struct step steps[] = {ASKS("the rest\r\n"), ANSWERS("+OK\r\n"), ASKS(GET),
                                        ANSWERS(VALUE)};
    assert_requests_however_cut(steps, WIRE_IS_OLD, "? ? [turn]\nredis GET -> OK\n");
}

TEST(a_reply_that_was_cut_short_is_unfinished)
{
    static const struct step steps[] = {ASKS(GET GET "*2\r\n$3"), ANSWERS("$50\r\nab")};
    assert_requests_however_cut(steps, 0, "redis GET -> OK [closed]\nredis GET [closed]\n");
}

TEST(a_send_that_wrote_less_is_not_parsed_twice)
{
    struct wire wire;
    wire_open(&wire, WIRE_SHOWS_BYTES);
    wire_send(&wire, CLIENT, GET SET "*2\r\n$4\r\nKE", 74, 74);
    wire.positions[CLIENT] = 25;
    wire_send(&wire, CLIENT, SET KEYS, 60, 60);
    wire_send(&wire, SERVER, VALUE "+OK\r\n*0\r\n", 20, 20);
    char *lines = wire_close(&wire);
    assert_string_equal(lines,
                        "redis GET -> OK 25/11\nredis SET -> OK 39/5\nredis KEYS -> OK 21/4\n");
    free(lines);
}

TEST(a_frame_may_lie_in_several_pieces_of_one_send)
{
    static const uint8_t bytes[] = "$5\r\nhello\r\n+OK\r\n";
    const struct seen_bytes pieces[] = {{0, bytes, 1}, {1, bytes + 1, 3}, {11, bytes + 11, 5}};
    struct wire wire;
    wire_open(&wire, 0);
    wire_send(&wire, CLIENT, GET SET, 64, 64);
    wire_send_pieces(&wire, SERVER, 16, pieces, 3);
    char *lines = wire_close(&wire);
    assert_string_equal(lines, "redis GET -> OK\nredis SET -> OK\n");
    free(lines);
}

TEST(past_the_limit_of_open_requests_the_connection_takes_turns)
{
    struct wire wire;
    wire_open(&wire, WIRE_SHOWS_BYTES);
    for (size_t i = 0; i <= TABLE_REQUESTS_MAX; i++)
        wire_send(&wire, CLIENT, PING, 14, 14);
    wire_send(&wire, SERVER, "+PONG\r\n", 7 * (TABLE_REQUESTS_MAX + 1), 7);
    char *lines = wire_close(&wire);
    assert_string_equal(lines, "redis ? [turn] 57358/28679\nlost 1\n");
    free(lines);
}

TEST(random_bytes_are_never_taken_for_a_protocol)
{
    uint64_t seed = 1, words[40];
    for (unsigned i = 0; i < 40000; i++) {
        struct wire wire;
        wire_open(&wire, i % 4);
        for (size_t turn = 0; turn < 8; turn++) {
            size_t size = 1 + (size_t)random_wide(&seed, 8);
            for (size_t j = 0; j < ARRAY_SIZE(words); j++)
                words[j] = random_next(&seed);
            wire_send(&wire, random_chance(&seed, 30) ? SERVER : CLIENT, words, size, size);
        }
        char *lines = wire_close(&wire);
        for (const char *line = lines; *line; line = strchr(line, '\n') + 1)
            assert_memory_equal(line, "? ?", 3);
        free(lines);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_command_of_a_pipeline_has_its_own_bytes_and_reply),
        cmocka_unit_test(resp3_has_maps_attributes_and_pushes_between_replies),
        cmocka_unit_test(a_subscription_s_messages_answer_nothing),
        cmocka_unit_test(commands_that_block_wait_by_design),
        cmocka_unit_test(some_commands_get_no_reply_and_a_goodbye_is_no_request),
        cmocka_unit_test(typed_commands_are_known_by_their_replies),
        cmocka_unit_test(bodies_are_skipped_by_length_without_being_seen),
        cmocka_unit_test(a_reply_whose_end_was_not_seen_is_a_turn_and_keeps_its_name),
        cmocka_unit_test(a_pipeline_whose_boundaries_were_not_seen_is_one_turn),
        cmocka_unit_test(on_an_old_connection_one_reply_too_many_takes_the_first_pairs_back),
        cmocka_unit_test(an_old_connection_is_recognised_after_the_rest_of_a_request),
        cmocka_unit_test(a_reply_that_was_cut_short_is_unfinished),
        cmocka_unit_test(a_send_that_wrote_less_is_not_parsed_twice),
        cmocka_unit_test(a_frame_may_lie_in_several_pieces_of_one_send),
        cmocka_unit_test(past_the_limit_of_open_requests_the_connection_takes_turns),
        cmocka_unit_test(random_bytes_are_never_taken_for_a_protocol),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
