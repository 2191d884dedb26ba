/* Many requests at once on one traced connection: each has its own stamps, holders and calls. */
#include "traffic_events.h"

#include "requests/traced/payloads.h"

#define GET "*2\r\n$3\r\nGET\r\n$1\r\nk\r\n"
#define KEYS "*2\r\n$4\r\nKEYS\r\n$1\r\n*\r\n"
#define BRPOP "*3\r\n$5\r\nBRPOP\r\n$1\r\nk\r\n$1\r\n0\r\n"
#define NIL "$-1\r\n"
#define HTTP(more) "GET / HTTP/1.1\r\nHost: a\r\n" more "\r\n"
#define TRACE(digit) \
    "traceparent: 00-0af7651916cd43dd8448eb211c80319" digit "-b7ad6b7169203331-01\r\n"
#define DONE "HTTP/1.1 204 No Content\r\n\r\n"

static struct end one, two, cache;
static uint32_t unacknowledged;

/* Of the call's `bytes`, the kernel copied those of the text. */
static void calls(struct end *end, enum trace_kind kind, const char *text, uint32_t bytes,
                  int64_t us)
{
    struct trace_call call = {.header = socket_header(end, kind, MAIN, us),
                              .flow = end->flow,
                              .pid = MAIN,
                              .position = kind == TRACE_READ ? end->read += bytes : end->written,
                              .bytes = bytes,
                              .written = end->written,
                              .unacknowledged = unacknowledged,
                              .least_rtt_us = 10,
                              .last_rtt_us = 10};
    struct trace_payload *piece = must(calloc(1, sizeof(*piece) + strlen(text)));
    piece->key = call_payload_key(&call);
    piece->size = (uint32_t)strlen(text);
    memcpy(piece->data, text, piece->size);
    payloads_add(traffic->payloads, piece);
    free(piece);
    call.header.flags |= HAS_PAYLOAD;
    add_call(&call);
}

static void leaves(struct end *end, uint32_t position, uint32_t bytes, int64_t us)
{
    add_packet(&(struct trace_packet){.header = socket_header(end, TRACE_LEFT, MAIN, us),
                                      .flow = end->flow,
                                      .sequence = position,
                                      .bytes = bytes,
                                      .middle_ns = (uint64_t)at(us)});
}

static void hears(struct end *end, const char *text, int64_t us)
{
    arrives(end, (uint32_t)strlen(text), us - 1);
    calls(end, TRACE_READ, text, (uint32_t)strlen(text), us);
}

static void says(struct end *end, const char *text, int64_t us)
{
    uint32_t bytes = (uint32_t)strlen(text);
    calls(end, TRACE_SEND, text, bytes, us);
    leaves(end, end->written, bytes, us + 1);
    end->written += bytes;
}

static int set_up_ends(void **state)
{
    set_up_traffic(state);
    settings.reads_payloads = true;
    late_ns = 500 * US;
    unacknowledged = 0;
    one = client(1), two = client(2), cache = backend(6379);
    changes(&one, TCP_SYN_RECV, TCP_ESTABLISHED, -900);
    changes(&two, TCP_SYN_RECV, TCP_ESTABLISHED, -900);
    changes(&cache, TCP_SYN_SENT, TCP_ESTABLISHED, -900);
    return 0;
}

static void serves_usual_gets(void)
{
    for (int64_t us = 0; us < 8000; us += 1000) {
        hears(&two, GET, us);
        says(&two, NIL, us + 10);
    }
}

/* The connection's request with that place among its messages, by their first bytes. */
static const struct message *nth(const struct end *end, size_t place)
{
    for (size_t i = 0; i < emitted_count; i++) {
        size_t before = 0;
        for (size_t k = 0; k < emitted_count; k++)
            before += emitted[k].origin.flow.remote.port == end->flow.remote_port &&
                      emitted[k].sequence < emitted[i].sequence;
        if (emitted[i].origin.flow.remote.port == end->flow.remote_port && before == place)
            return &emitted[i];
    }
    return must(NULL);
}

static struct evidence largest(const struct message *of)
{
    struct evidence most = {0};
    for (size_t i = 0; i < of->evidence_count; i++)
        most = of->evidence[i].ns > most.ns ? of->evidence[i] : most;
    return most;
}

static void assert_behind(const struct message *victim, enum cause cause,
                          const struct message *blocker)
{
    struct evidence piece = largest(victim);
    assert_int_equal(piece.cause, cause);
    assert_true(piece.flags & EVIDENCE_INHERITED);
    assert_true(!blocker || blocker->serial);
    assert_int_equal(piece.other, blocker ? blocker->serial : 0);
}

static void assert_own(const struct message *of, enum cause cause)
{
    assert_int_equal(largest(of).cause, cause);
    assert_false(largest(of).flags & EVIDENCE_INHERITED);
}

static void the_slow_operation_of_a_read_blocks_the_rest(void **state __attribute__((unused)))
{
    serves_usual_gets();
    hears(&one, GET KEYS GET, 10000);
    says(&one, NIL "*0\r\n" NIL, 30000);
    finish(40000);
    assert_own(nth(&one, 1), CAUSE_APP_WORK);
    assert_behind(nth(&one, 0), CAUSE_APP_WORK, nth(&one, 1));
    assert_behind(nth(&one, 2), CAUSE_APP_WORK, nth(&one, 1));
}

static void none_is_blamed_where_any_could_be_slow(void **state __attribute__((unused)))
{
    serves_usual_gets();
    hears(&one, GET GET, 10000);
    says(&one, NIL NIL, 30000);
    finish(40000);
    assert_behind(nth(&one, 0), CAUSE_APP_WORK, NULL);
    assert_behind(nth(&one, 1), CAUSE_APP_WORK, NULL);
}

static void a_loop_may_read_several_clients_before_it_runs_any(void **state __attribute__((unused)))
{
    serves_usual_gets();
    hears(&one, KEYS, 10000);
    hears(&two, GET, 10005);
    says(&two, NIL, 30000);
    says(&one, "*0\r\n", 30005);
    finish(40000);
    assert_own(nth(&one, 0), CAUSE_APP_WORK);
    assert_behind(nth(&two, 8), CAUSE_APP_WORK, nth(&one, 0));
}

static void replies_that_leave_one_by_one_show_whose_the_work_was(void **state
                                                                  __attribute__((unused)))
{
    hears(&one, GET GET GET, 10000);
    says(&one, NIL, 10010);
    says(&one, NIL, 30000);
    says(&one, NIL, 30010);
    finish(40000);
    assert_true(nth(&one, 0)->total_ns < 20 * US);
    assert_own(nth(&one, 1), CAUSE_APP_WORK);
    assert_behind(nth(&one, 2), CAUSE_APP_WORK, nth(&one, 1));
}

static void a_reply_waits_its_turn_while_the_loop_is_idle(void **state __attribute__((unused)))
{
    hears(&one, HTTP(""), 10000);
    hears(&one, HTTP(""), 10020);
    falls_asleep(MAIN, 10030);
    wakes(MAIN, 0, 29990);
    says(&one, DONE, 30000);
    says(&one, DONE, 30010);
    finish(40000);
    assert_behind(nth(&one, 1), CAUSE_APP_BACKLOG, nth(&one, 0));
}

static void a_caller_sees_which_call_held_up_its_pipeline(void **state __attribute__((unused)))
{
    for (int64_t us = 0; us < 8000; us += 1000) {
        says(&cache, GET, us);
        hears(&cache, NIL, us + 50);
    }
    says(&cache, GET KEYS GET, 10000);
    hears(&cache, NIL "*0\r\n" NIL, 30000);
    finish(40000);
    assert_own(nth(&cache, 9), CAUSE_UPSTREAM);
    assert_behind(nth(&cache, 10), CAUSE_UPSTREAM, nth(&cache, 9));
}

static void a_request_that_waits_by_design_blocks_nobody(void **state __attribute__((unused)))
{
    serves_usual_gets();
    hears(&one, BRPOP, 10000);
    arrives(&two, strlen(GET), 10010);
    calls(&two, TRACE_READ, GET, strlen(GET), 30000);
    says(&two, NIL, 30010);
    finish(40000);
    assert_behind(nth(&two, 8), CAUSE_APP_WORK, NULL);
}

static void bytes_of_no_request_leave_a_request_with_its_thread(void **state
                                                                __attribute__((unused)))
{
    hears(&two, GET, 0);
    says(&two, NIL, 10);
    hears(&one, GET, 10000);
    hears(&two, "\r\n", 15000);
    says(&one, NIL, 30000);
    finish(40000);
    assert_own(nth(&one, 0), CAUSE_APP_WORK);
    assert_near(largest(nth(&one, 0)).ns / US, 20000, 10);
}

static void each_call_on_a_pipeline_is_its_own_requests(void **state __attribute__((unused)))
{
    hears(&one, HTTP(""), 10000);
    says(&cache, GET, 10010);
    hears(&two, HTTP(""), 15000);
    says(&cache, GET, 15010);
    hears(&cache, NIL NIL, 30000);
    says(&one, DONE, 30010);
    says(&two, DONE, 30020);
    finish(40000);
    const struct message *served[] = {nth(&one, 0), nth(&two, 0)};
    for (size_t i = 0; i < 2; i++) {
        assert_own(served[i], CAUSE_UPSTREAM);
        assert_near(largest(served[i]).ns / US, i ? 15000 : 20000, 20);
        assert_true(served[i]->on_behalf_of);
        assert_int_equal(nth(&cache, i)->on_behalf_of, served[i]->on_behalf_of);
    }
}

static void calls_after_a_batch_have_a_parent_only_by_their_trace_id(void **state
                                                                     __attribute__((unused)))
{
    hears(&one, HTTP(TRACE("1")) HTTP(TRACE("2")) HTTP(""), 10000);
    says(&cache, HTTP(TRACE("2")) HTTP(TRACE("1")) HTTP(""), 10010);
    hears(&cache, DONE DONE DONE, 10100);
    says(&one, DONE DONE DONE, 10110);
    finish(40000);
    for (size_t i = 0; i < 2; i++) {
        assert_true(nth(&cache, i)->on_behalf_of);
        assert_int_equal(nth(&cache, i)->on_behalf_of, nth(&one, 1 - i)->on_behalf_of);
    }
    assert_int_equal(nth(&cache, 2)->on_behalf_of, 0);
}

static void a_later_piece_of_a_send_shows_what_the_first_did_not(void **state
                                                                 __attribute__((unused)))
{
    uint32_t size = strlen(GET);
    calls(&cache, TRACE_SEND, GET, 3 * size, 0);
    leaves(&cache, 0, size, 1);
    cache.written = size;
    says(&cache, GET GET, 10);
    hears(&cache, NIL NIL NIL, 100);
    finish(40000);
    assert_int_equal(count_of(KIND_CALLED), 3);
    assert_string_equal(warning, "");
}

static void a_reply_is_kept_until_it_has_arrived(void **state __attribute__((unused)))
{
    hears(&one, GET, 0);
    says(&one, NIL, 10);
    pass_time(100000);
    leaves(&one, 0, strlen(NIL), 200000);
    hears(&one, GET, 200100);
    pass_time(300000);
    assert_int_equal(emitted_count, 1);
    assert_own(nth(&one, 0), CAUSE_RETRANSMIT);
}

static void a_reply_that_left_unseen_holds_up_no_later_one(void **state __attribute__((unused)))
{
    hears(&one, GET GET, 0);
    calls(&one, TRACE_SEND, NIL, strlen(NIL), 10);
    one.written += strlen(NIL);
    says(&one, NIL, 20);
    finish(900000);
    assert_int_equal(nth(&one, 0)->outcome, OUTCOME_OK);
    assert_int_equal(nth(&one, 0)->reply_bytes, strlen(NIL));
    assert_true(nth(&one, 0)->total_ns < 20 * US);
}

static const struct payload_limit *limit_of(const struct end *end)
{
    const struct payload_limit *slot =
        &traffic->tables->payload_limits[limit_slot(flow_tag(&end->flow))];
    return slot->tag == flow_tag(&end->flow) ? slot : NULL;
}

static void the_kernel_is_told_to_skip_long_bodies_and_unknown_bytes(void **state
                                                                     __attribute__((unused)))
{
    static const char head[] = "HTTP/1.1 200 OK\r\nContent-Length: 9000000\r\n\r\n";
    hears(&one, HTTP(""), 0);
    assert_null(limit_of(&one));
    says(&one, head, 10);
    assert_int_equal(limit_of(&one)->skips_until[true], strlen(head) + 9000000);
    for (int64_t us = 100; us < 2000; us += 20) {
        hears(&two, "\x01\x02?", us);
        says(&two, "\x03\x04!", us + 10);
    }
    assert_int_equal(limit_of(&two)->most[false] + limit_of(&two)->most[true], 0);
    finish(40000);
    assert_null(limit_of(&two));
}

#define WITH_ENDS(test) cmocka_unit_test_setup_teardown(test, set_up_ends, tear_down_traffic)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_ENDS(the_slow_operation_of_a_read_blocks_the_rest),
        WITH_ENDS(none_is_blamed_where_any_could_be_slow),
        WITH_ENDS(a_loop_may_read_several_clients_before_it_runs_any),
        WITH_ENDS(replies_that_leave_one_by_one_show_whose_the_work_was),
        WITH_ENDS(a_reply_waits_its_turn_while_the_loop_is_idle),
        WITH_ENDS(a_caller_sees_which_call_held_up_its_pipeline),
        WITH_ENDS(a_request_that_waits_by_design_blocks_nobody),
        WITH_ENDS(bytes_of_no_request_leave_a_request_with_its_thread),
        WITH_ENDS(each_call_on_a_pipeline_is_its_own_requests),
        WITH_ENDS(calls_after_a_batch_have_a_parent_only_by_their_trace_id),
        WITH_ENDS(a_later_piece_of_a_send_shows_what_the_first_did_not),
        WITH_ENDS(a_reply_is_kept_until_it_has_arrived),
        WITH_ENDS(a_reply_that_left_unseen_holds_up_no_later_one),
        WITH_ENDS(the_kernel_is_told_to_skip_long_bodies_and_unknown_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
