#include "measured_steps.h"

#define STARTUP "{\0\3\0\0user\0secret\0\0}"
#define PARSE(name, sql) "P{" name "\0" sql "\0\0\0}"
#define BIND(name) "B{\0" name "\0\0\0\0\1\0\0\0\6secret\0\0}"
#define EXECUTE "E{\0\0\0\0\0}"
#define RUN(sql) PARSE("", sql) BIND("") "D{P\0}" EXECUTE
#define ROWS "T{\0\0}D{\0\1\0\0\0\6secret}C{SELECT 1\0}"
#define READY "Z{I}"
#define ERROR(code) "E{SERROR\0VERROR\0C" code "\0Msecret\0\0}"

#define MEASURE(steps) measure_steps(steps, ARRAY_SIZE(steps), (struct length_field){4, false, 4})

TEST(logging_in_sets_up_and_a_goodbye_is_no_request)
{
    struct step steps[] = {
        ASKS("{\x04\xd2\x16\x2f}"),
        ANSWERS("N"),
        ASKS(STARTUP),
        ANSWERS("R{\0\0\0\12SCRAM-SHA-256\0\0}"),
        ASKS("p{secret}"),
        ANSWERS("R{\0\0\0\14v=}R{\0\0\0\0}S{standard_conforming_strings\0on\0}K{12345678}" READY),
        ASKS("Q{SELECT 'a\\' FROM t; SELECT 2\0}"),
        ANSWERS(ROWS ROWS READY),
        ASKS("X{}"),
    };
    MEASURE(steps);
    assert_requests_however_cut(steps, 0,
                                "postgres SSLRequest -> refused [sets up]\n"
                                "postgres Startup -> OK [sets up]\n"
                                "postgres Authenticate -> OK [sets up]\n"
                                "postgres SELECT ? FROM t; SELECT ? -> OK\n");
}

TEST(encryption_leaves_the_protocol)
{
    struct step steps[] = {ASKS("{\x04\xd2\x16\x2f}"), ANSWERS("S"), ASKS("abc"), ANSWERS("def")};
    MEASURE(steps);
    assert_requests(steps, 0, "postgres SSLRequest -> OK [sets up]\n? ? [turn]\n");
}

TEST(a_prepared_statement_is_named_when_it_runs)
{
    struct step steps[] = {
        ASKS(BIND("older") EXECUTE "S{}"),
        ANSWERS("2{}" ROWS READY),
        ASKS(PARSE("s1", "SELECT v FROM t WHERE id = $1") "D{Ss1\0}H{}"),
        ANSWERS("1{}t{\0\0}T{\0\0}"),
        ASKS(BIND("s1") EXECUTE "H{}"),
        ANSWERS("2{}D{\0\0}s{}"),
        ASKS(EXECUTE "C{Ss1\0}S{}"),
        ANSWERS("C{SELECT 1\0}3{}" READY),
        ASKS(BIND("s1") EXECUTE "S{}"),
        ANSWERS(ERROR("26000") READY),
    };
    MEASURE(steps);
    assert_requests_however_cut(steps, WIRE_IS_OLD,
                                "postgres SELECT (unknown prepared statement) -> OK\n"
                                "postgres PREPARE SELECT v FROM t WHERE id = ? -> OK\n"
                                "postgres SELECT v FROM t WHERE id = ? -> OK\n"
                                "postgres SELECT v FROM t WHERE id = ? -> OK\n"
                                "postgres (unknown prepared statement) -> 26000 [failed]\n");
}

TEST(each_statement_of_a_pipeline_is_a_request_and_an_error_skips_the_rest)
{
    struct step steps[] = {
        ASKS(RUN("SELECT a") RUN("SELECT b") RUN("SELECT c")
                 RUN("SELECT d") "S{}" RUN("SELECT e") "S{}S{}"),
        ANSWERS("1{}2{}" ROWS "1{}" ERROR("22012") READY "1{}2{}" ROWS ERROR("23505") READY READY),
    };
    MEASURE(steps);
    assert_requests_however_cut(steps, WIRE_IS_OLD | WIRE_SHOWS_BYTES,
                                "postgres SELECT a -> OK 57/48\n"
                                "postgres SELECT b -> 22012 [failed] 57/40\n"
                                "postgres SELECT c -> skipped [unpaired] [failed] 57/0\n"
                                "postgres SELECT d -> skipped [failed] 62/6\n"
                                "postgres SELECT e -> 23505 [failed] 62/89\n"
                                "postgres Sync -> OK 5/6\n");
}

TEST(a_copy_is_one_request_with_all_its_rows)
{
    struct step steps[] = {
        ASKS("Q{COPY t FROM STDIN\0}"),
        ANSWERS("G{\0\0\0}"),
        ASKS("d{secret}d{secret}c{}"),
        ANSWERS("C{COPY 2\0}" READY),
        ASKS(RUN("COPY u FROM STDIN") "S{}"),
        ANSWERS("1{}2{}n{}G{\0\0\0}"),
        ASKS("d{secret}c{}S{}"),
        ANSWERS("C{COPY 1\0}" READY),
        ASKS("Q{COPY v FROM STDIN\0}"),
        ANSWERS("G{\0\0\0}"),
        ASKS("d{secret}"),
        ANSWERS(ERROR("22P02") READY),
        ASKS("d{secret}c{}Q{COPY t TO STDOUT\0}"),
        ANSWERS("H{\0\0\0}d{secret}c{}C{COPY 1\0}" READY),
    };
    MEASURE(steps);
    assert_requests_however_cut(steps, WIRE_IS_OLD,
                                "postgres COPY t FROM STDIN -> OK\n"
                                "postgres COPY u FROM STDIN -> OK\n"
                                "postgres COPY v FROM STDIN -> 22P02 [failed]\n"
                                "postgres COPY t TO STDOUT -> OK\n");
}

TEST(notices_and_notifications_answer_nothing)
{
    struct step steps[] = {
        ASKS("Q{CALL p() "
             "/*traceparent='00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01'*/\0}"),
        ANSWERS("N{Msecret\0\0}A{1234a\0secret\0}C{CALL\0}" READY),
        ANSWERS("A{1234a\0secret\0}E{VFATAL\0C57P01\0\0}"),
    };
    MEASURE(steps);
    assert_requests(
        steps, WIRE_IS_OLD | WIRE_SHOWS_BYTES,
        "postgres CALL p() -> OK 0af7651916cd43dd8448eb211c80319c b7ad6b7169203331 88/16\n"
        "pushed 36\n");
}

TEST(long_messages_need_not_be_seen)
{
    struct step steps[] = {
        ASKS("Q{BEGIN\0}"),
        ANSWERS("C{BEGIN\0}" READY),
        ASKS_MORE("Q{SELECT a FROM t WHERE b = 'secret", 100000),
        ANSWERS_MORE("T{\0\0}D{\0\1", 100000),
        ANSWERS("C{SELECT 1\0}" READY),
    };
    MEASURE(steps);
    assert_requests(steps, WIRE_IS_OLD,
                    "postgres BEGIN -> OK\npostgres SELECT a FROM t WHERE b = ? ... -> OK\n");
}

TEST(a_result_whose_rows_were_not_seen_is_one_turn_and_no_stream)
{
    struct step steps[] = {ASKS("Q{SELECT a\0}")};
    MEASURE(steps);
    struct wire wire;
    wire_open(&wire, WIRE_SHOWS_BYTES);
    wire.now_ns = 100 * SECOND;
    wire_send(&wire, CLIENT, steps->bytes, steps->size, steps->size);
    for (uint64_t at = 0; at < 100 * 1000; at += 1000) {
        int64_t now_ns = wire.now_ns += MICROSECOND;
        request_table_add(wire.table, &(struct chunk){SERVER,
                                                      {at, at + 1000},
                                                      .first_ns = now_ns,
                                                      .last_ns = now_ns,
                                                      .now_ns = now_ns,
                                                      .pause_ns = MICROSECOND});
    }
    char *lines = wire_close(&wire);
    assert_string_equal(lines, "postgres SELECT a [turn] 14/100000\nlost 1\n");
    free(lines);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(logging_in_sets_up_and_a_goodbye_is_no_request),
        cmocka_unit_test(encryption_leaves_the_protocol),
        cmocka_unit_test(a_prepared_statement_is_named_when_it_runs),
        cmocka_unit_test(each_statement_of_a_pipeline_is_a_request_and_an_error_skips_the_rest),
        cmocka_unit_test(a_copy_is_one_request_with_all_its_rows),
        cmocka_unit_test(notices_and_notifications_answer_nothing),
        cmocka_unit_test(long_messages_need_not_be_seen),
        cmocka_unit_test(a_result_whose_rows_were_not_seen_is_one_turn_and_no_stream),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
