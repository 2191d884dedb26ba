#include "measured_steps.h"

#define ID(id) "\0\0\0" id
#define REQUEST(key, version, id, body) "{\0" key "\0" version ID(id) "\0\6secret" body "}"
#define REPLY(id, body) "{" ID(id) body "}"
#define INT64 "\0\0\0\0\0\0\0\0"
#define PRODUCE(id, acks) REQUEST("\0", "\7", id, "\xff\xff" acks "\0\0\0\1\0\0\0\1\0\6secret")
#define PRODUCED(error) "\0\0\0\0\0" error INT64 INT64 INT64
#define FLEXIBLE_PRODUCE(id, acks) REQUEST("\0", "\x09", id, "\1\0\2ab\3tx" acks "\0\0\0\1\2")
#define FETCH(id, wait) REQUEST("\1", "\x0f", id, "\0\0\0\0" wait "\0\0\0\1")
#define FETCHED(id, error) REPLY(id, "\0\0\0\0\0\0\0\0\0\0\0\2" INT64 INT64 "\2\0\0\0\0\0" error)

#define MEASURE(steps) measure_steps(steps, ARRAY_SIZE(steps), (struct length_field){4, false, 0})

TEST(replies_go_by_correlation_id_and_acks_0_has_none)
{
    struct step steps[] = {
        ASKS(REQUEST("\x12", "\3", "\1", "\0")),
        ANSWERS(REPLY("\1", "\0\0")),
        ASKS(PRODUCE("\2", "\0\0") FLEXIBLE_PRODUCE("\3", "\0\0") PRODUCE("\4", "\xff\xff")
                 FLEXIBLE_PRODUCE("\5", "\0\1") REQUEST("\x70", "\0", "\6", "")),
        ANSWERS(REPLY("\4", "\0\0\0\1\0\1t\0\0\0\2" PRODUCED("\0") PRODUCED("\6"))
                    REPLY("\5", "\0\2\2t\2" PRODUCED("\0") "\1\0\0\0") REPLY("\6", "")),
    };
    MEASURE(steps);
    assert_requests_however_cut(steps, 0,
                                "kafka ApiVersions -> NONE [sets up]\n"
                                "kafka Produce [unpaired]\nkafka Produce [unpaired]\n"
                                "kafka Produce -> NOT_LEADER_OR_FOLLOWER [failed]\n"
                                "kafka Produce -> NONE\nkafka API 112\n");
}

TEST(a_long_poll_waits_by_design_and_so_does_what_is_behind_it)
{
    struct step steps[] = {
        ASKS(FETCH("\2", "\xff") REQUEST("\3", "\1", "\3", "")),
        ANSWERS(REPLY("\1", "before the trace") FETCHED("\2", "\0") REPLY("\3", "")),
        ASKS(FETCH("\4", "\0")),
        ANSWERS(FETCHED("\4", "\1")),
        ASKS(REQUEST("\x0b", "\5", "\5", "")),
        ANSWERS(REPLY("\5", "\0\0\0\0\0\x4f")),
    };
    MEASURE(steps);
    assert_requests_however_cut(steps, WIRE_IS_OLD,
                                "kafka Fetch -> NONE [waits]\nkafka Metadata [waits]\n"
                                "kafka Fetch -> OFFSET_OUT_OF_RANGE [failed]\n"
                                "kafka JoinGroup -> MEMBER_ID_REQUIRED [waits]\n");
}

TEST(any_number_of_produces_may_be_in_flight)
{
    struct step steps[] = {ASKS(PRODUCE("\1", "\0\1")),
                           ANSWERS(REPLY("\1", "\0\0\0\1\0\1t\0\0\0\1" PRODUCED("\7")))};
    MEASURE(steps);
    struct wire wire;
    wire_open(&wire, 0);
    for (const struct step *step = steps; step < steps + 2; step++) {
        uint8_t bytes[64];
        memcpy(bytes, step->bytes, step->size);
        for (uint8_t *id = &bytes[step->from == CLIENT ? 11 : 7]; *id <= 200; ++*id)
            wire_send(&wire, step->from, bytes, step->size, step->size);
    }
    static const char line[] = "kafka Produce -> REQUEST_TIMED_OUT [failed]\n";
    char *lines = wire_close(&wire);
    assert_int_equal(strlen(lines), 200 * strlen(line));
    assert_memory_equal(lines, line, strlen(line));
    free(lines);
}

TEST(the_bare_tokens_of_old_sasl_are_no_requests)
{
    struct step steps[] = {
        ASKS(REQUEST("\x11", "\0", "\1", "\0\5PLAIN")),
        ANSWERS(REPLY("\1", "\0\0")),
        ASKS("{\0user\0secret}"),
        ANSWERS("{}"),
        ASKS(REQUEST("\3", "\1", "\2", "")),
        ANSWERS(REPLY("\2", "")),
    };
    MEASURE(steps);
    assert_requests_however_cut(steps, 0,
                                "kafka SaslHandshake -> NONE [sets up]\nkafka Metadata\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(replies_go_by_correlation_id_and_acks_0_has_none),
        cmocka_unit_test(a_long_poll_waits_by_design_and_so_does_what_is_behind_it),
        cmocka_unit_test(any_number_of_produces_may_be_in_flight),
        cmocka_unit_test(the_bare_tokens_of_old_sasl_are_no_requests),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
