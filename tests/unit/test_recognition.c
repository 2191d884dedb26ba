/* No parser may take random bytes, or another protocol's, for its own. */
#include "protocols/parser.h"
#include "support.h"

#define SAMPLE(protocol, from, text)           \
    {                                          \
        protocol, from, text, sizeof(text) - 1 \
    }

static const struct sample {
    enum protocol protocol;
    enum party from;
    const char *bytes;
    size_t size;
} samples[] = {
    SAMPLE(PROTOCOL_HTTP1, CLIENT, "GET / HTTP/1.1\r\n\r\n"),
    SAMPLE(PROTOCOL_HTTP2, CLIENT, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"),
    SAMPLE(PROTOCOL_HTTP2, CLIENT, "\0\0\4\1\5\0\0\1\1\x82\x86\x84\xbe"),
    SAMPLE(PROTOCOL_HTTP2, SERVER, "\0\0\6\4\0\0\0\0\0\0\5\0\0\x40\0"),
    SAMPLE(PROTOCOL_REDIS, CLIENT, "*2\r\n$3\r\nget\r\n$1\r\nk\r\n"),
    SAMPLE(PROTOCOL_POSTGRES, CLIENT, "\0\0\0\x10\0\3\0\0user\0u\0\0"),
    SAMPLE(PROTOCOL_POSTGRES, CLIENT, "Q\0\0\0\x0dSELECT 1\0"),
    SAMPLE(PROTOCOL_POSTGRES, CLIENT, "B\0\0\0\x0c\0\0\0\0\0\0\0\0"),
    SAMPLE(PROTOCOL_MYSQL, CLIENT, "\x09\0\0\0\3SELECT 1"),
    SAMPLE(PROTOCOL_MYSQL, CLIENT, "\x0a\0\0\0\x17\1\0\0\0\0\1\0\0\0"),
    SAMPLE(PROTOCOL_MEMCACHED, CLIENT, "get k\r\n"),
    SAMPLE(PROTOCOL_MEMCACHED, CLIENT, "\x80\0\0\1\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0\0\0\0\0\0k"),
    SAMPLE(PROTOCOL_KAFKA, CLIENT, "\0\0\0\x0d\0\x12\0\0\0\0\0\1\0\3app"),
    SAMPLE(PROTOCOL_DNS, CLIENT, "\0\x13\0\7\1\0\0\1\0\0\0\0\0\0\1a\0\0\1\0\1"),
    /* ZooKeeper, Thrift, MongoDB, Cassandra, AMQP, MQTT, beanstalkd, SMTP, SSH, FIX and an echo. */
    SAMPLE(PROTOCOL_NONE, CLIENT, "\0\0\0\x0f\0\0\0\3\0\0\0\4\0\0\0\2/a\0"),
    SAMPLE(PROTOCOL_NONE, CLIENT, "\x80\1\0\1\0\0\0\x0cgetUserNames\0\0\0\1\0"),
    SAMPLE(PROTOCOL_NONE, CLIENT, "\x1a\0\0\0\3\0\0\0\0\0\0\0\xdd\7\0\0\0\0\0\0\0\5\0\0\0\0"),
    SAMPLE(PROTOCOL_NONE, CLIENT, "\4\0\0\1\7\0\0\0\x0f\0\0\0\x08SELECT 1\0\1\0"),
    SAMPLE(PROTOCOL_NONE, CLIENT, "AMQP\0\0\x09\1"),
    SAMPLE(PROTOCOL_NONE, CLIENT, "\x10\x0c\0\4MQTT\4\2\0\x3c\0\0"),
    SAMPLE(PROTOCOL_NONE, CLIENT, "delete 12\r\n"),
    SAMPLE(PROTOCOL_NONE, SERVER, "220 mail ESMTP\r\n"),
    SAMPLE(PROTOCOL_NONE, SERVER, "SSH-2.0-OpenSSH_9.2\r\n"),
    SAMPLE(PROTOCOL_NONE, CLIENT, "8=FIX.4.4\0019=5\00135=0\00110=163\1"),
    SAMPLE(PROTOCOL_NONE, CLIENT, "\0\0\0\x0c\0\0\0\0\0\0\0\1\0\0\0\0"),
    SAMPLE(PROTOCOL_NONE, CLIENT, "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"),
};

/* Fails if two protocols claim it. */
static enum protocol protocol_of(const struct frame_input *input)
{
    enum protocol found = PROTOCOL_NONE;
    for (const struct parser *const *parser = all_parsers; *parser; parser++) {
        if ((input->is_udp && !(*parser)->takes_udp) || (*parser)->recognise(input) != PARSED_OK)
            continue;
        assert_int_equal(found, PROTOCOL_NONE);
        found = (*parser)->protocol;
    }
    return found;
}

TEST(no_protocol_passes_for_another_at_any_length)
{
    for (const struct sample *sample = samples; sample < samples + ARRAY_SIZE(samples); sample++) {
        for (size_t size = 1; size <= sample->size; size++) {
            struct frame_input input = {sample->from, (const uint8_t *)sample->bytes, size,
                                        .sent = size};
            enum protocol found = protocol_of(&input);
            if (found || size == sample->size)
                assert_int_equal(found, sample->protocol);
        }
    }
}

TEST(millions_of_random_chunks_pass_for_nothing)
{
    static uint64_t noise[MIB / sizeof(uint64_t)];
    uint64_t seed = 1;
    for (int round = 0; round < 4; round++) {
        for (size_t i = 0; i < ARRAY_SIZE(noise); i++)
            noise[i] = random_next(&seed);
        for (size_t at = 0; at < sizeof(noise) - FRAME_SEEN_MAX; at++) {
            uint64_t choices = random_next(&seed);
            size_t size = 1 + (size_t)random_wide(&seed, 12);
            struct frame_input input = {choices & 7 ? CLIENT : SERVER, (const uint8_t *)noise + at,
                                        size, .is_first = choices & 8, .is_udp = !(choices & 48)};
            input.sent = size + (choices & 64 ? (size_t)random_wide(&seed, 20) : 0);
            input.is_cut = input.sent > size || input.is_udp;
            assert_int_equal(protocol_of(&input), PROTOCOL_NONE);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_protocol_passes_for_another_at_any_length),
        cmocka_unit_test(millions_of_random_chunks_pass_for_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
