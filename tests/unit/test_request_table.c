/* A matcher that goes by ids: a read carries several requests, and replies come in any order. */
#include "traffic_events.h"

#include "requests/table.h"

/* Every frame has BYTES bytes. The tests say which request each is of, in place of parsing it. */
static const char *ids[2];
static int frames_in_reply;

struct framing {
    struct request_table *table;
    struct request *open[128];
};

static void begin(void *state, void *shared __attribute__((unused)), struct request_table *table,
                  const struct connection_facts *facts __attribute__((unused)))
{
    ((struct framing *)state)->table = table;
}

static void add(void *state, const struct chunk *chunk)
{
    struct framing *framing = state;
    for (uint64_t at = chunk->range.start; at < chunk->range.end; at += BYTES) {
        struct request **request = &framing->open[(size_t)*ids[chunk->from]++];
        if (chunk->from == CLIENT)
            *request = request_open(framing->table, LINK_EXACT);
        request_take(framing->table, *request, BYTES, false);
        if (*request && (*request)->halves[SERVER].bytes == (uint64_t)frames_in_reply * BYTES)
            request_close(framing->table, *request);
    }
}

static int64_t patience_ns(void *state __attribute__((unused)))
{
    return INT64_MAX;
}

static bool always(void *state __attribute__((unused)))
{
    return true;
}

static void end(void *state __attribute__((unused)),
                const struct ending *ending __attribute__((unused)))
{
}

static void use_ids(const char *of_requests, const char *of_replies, int frames)
{
    static const struct matcher by_id = {
        sizeof(struct framing), 0, begin, add, patience_ns, always, .end = end};
    ids[CLIENT] = of_requests;
    ids[SERVER] = of_replies;
    frames_in_reply = frames;
    start_traffic(&by_id);
}

static void assert_emitted(size_t index, uint64_t sequence, int64_t start_us, int64_t end_us)
{
    assert_int_equal(emitted[index].link, LINK_EXACT);
    assert_int_equal(emitted[index].sequence, sequence);
    assert_int_equal(emitted[index].bytes, BYTES);
    assert_int_equal(emitted[index].start_ns, at(start_us));
    assert_int_equal(message_end(&emitted[index]), at(end_us));
}

static void read_three(struct end *socket)
{
    arrives(socket, BYTES, 0);
    arrives(socket, 2 * BYTES, 50);
    reads(socket, MAIN, 3 * BYTES, 100);
}

TEST(each_request_of_a_read_has_its_own_arrival_and_its_own_reply)
{
    struct end socket = client(1);
    use_ids("abc", "cab", 1);
    read_three(&socket);
    sends(&socket, MAIN, 200);
    pass_time(2 * SECOND_US);
    assert_int_equal(emitted_count, 1); /* it did not wait for the two before it */
    sends_bytes(&socket, MAIN, 2 * BYTES, 2 * SECOND_US);
    finish(3 * SECOND_US);
    assert_int_equal(emitted_count, 3);
    assert_emitted(0, 2 * BYTES, 50, 201);
    assert_emitted(1, 0, 0, 2 * SECOND_US + 1);
    assert_emitted(2, BYTES, 50, 2 * SECOND_US + 1);
}

TEST(replies_that_interleave_keep_their_own_bytes_and_ends)
{
    struct end socket = client(1);
    use_ids("abc", "ab-ba", 2);
    read_three(&socket);
    for (int64_t us = 200; us <= 600; us += 100)
        sends(&socket, MAIN, us);
    finish(1000);
    assert_int_equal(emitted_count, 3);
    assert_emitted(0, BYTES, 50, 501);
    assert_emitted(1, 0, 0, 601);
    assert_int_equal(emitted[0].reply_bytes, 2 * BYTES);
    assert_int_equal(emitted[1].reply_bytes, 2 * BYTES);
    assert_int_equal(emitted[2].outcome, OUTCOME_PENDING);
}

TEST(a_caller_s_requests_in_one_send_end_with_their_own_replies)
{
    struct end socket = backend(6379);
    use_ids("abc", "bca", 1);
    sends_bytes(&socket, MAIN, 3 * BYTES, 0);
    takes(&socket, MAIN, 100);
    arrives(&socket, 2 * BYTES, 290);
    reads(&socket, MAIN, 2 * BYTES, 300);
    finish(1000);
    assert_int_equal(emitted_count, 3);
    assert_emitted(0, BYTES, 0, 100);
    assert_emitted(1, 2 * BYTES, 0, 300);
    assert_emitted(2, 0, 0, 300);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_TRAFFIC(each_request_of_a_read_has_its_own_arrival_and_its_own_reply),
        WITH_TRAFFIC(replies_that_interleave_keep_their_own_bytes_and_ends),
        WITH_TRAFFIC(a_caller_s_requests_in_one_send_end_with_their_own_replies),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
