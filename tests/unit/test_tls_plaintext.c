/* With --tls: which connection plaintext belongs to, and which packets carried it. */
#include "traffic_events.h"

#include "requests/traced/connection.h"
#include "requests/traced/connection_chunks.h"
#include "requests/traced/payloads.h"
#include "requests/traced/tls_sessions.h"

#define GET "*2\r\n$3\r\nGET\r\n$1\r\nk\r\n"
#define DEL "*2\r\n$3\r\nDEL\r\n$1\r\nk\r\n"
#define NIL "$-1\r\n"
#define RECORD_BYTES(text) (TLS_HEADER_BYTES + (uint32_t)strlen(text) + 17)

static struct end one, two;
static uint8_t wire[1024];
static uint32_t wire_size;
static uint8_t records_made;

/* Adds it to the wire, and returns its fingerprint. */
static uint64_t make_record(const char *text)
{
    uint8_t *record = wire + wire_size;
    memset(record, ++records_made, RECORD_BYTES(text));
    memcpy(record, (uint8_t[]){TLS_DATA, 3, 3, 0, (uint8_t)(RECORD_BYTES(text) - TLS_HEADER_BYTES)},
           TLS_HEADER_BYTES);
    wire_size += RECORD_BYTES(text);
    return tls_fingerprint(record);
}

static void tells(struct trace_tls event, const char *text, int64_t us)
{
    event.header = (struct trace_header){.time_ns = (uint64_t)at(us), .tid = MAIN};
    event.since_ns = event.header.time_ns;
    event.pid = MAIN;
    event.bytes = (uint32_t)strlen(text);
    event.record_bytes = (uint16_t)RECORD_BYTES(text);
    struct connection *reader = tls_sessions_add(
        traffic->tls, &event, (struct seen_bytes){0, (const uint8_t *)text, event.bytes});
    if (reader)
        connection_read_plaintext(reader);
}

static void opens(uint64_t session, const char *text, int64_t us)
{
    tells((struct trace_tls){.session = session, .step = TLS_OPENED}, text, us);
}

static void seals(uint64_t session, const char *text, int64_t us)
{
    tells((struct trace_tls){.session = session, .fingerprint = make_record(text)}, text, us);
}

/* Reads or sends what is on the wire. */
static void calls(struct end *end, enum trace_kind kind, int64_t us)
{
    struct trace_call call = {.header = socket_header(end, kind, MAIN, us),
                              .flow = end->flow,
                              .pid = MAIN,
                              .position =
                                  kind == TRACE_READ ? end->read += wire_size : end->written,
                              .bytes = wire_size,
                              .written = end->written};
    struct trace_payload *piece = must(calloc(1, sizeof(*piece) + wire_size));
    piece->key = call_payload_key(&call);
    piece->size = wire_size;
    memcpy(piece->data, wire, wire_size);
    payloads_add(traffic->payloads, piece);
    free(piece);
    call.header.flags |= HAS_PAYLOAD;
    add_call(&call);
    if (kind == TRACE_SEND) {
        add_packet(&(struct trace_packet){.header = socket_header(end, TRACE_LEFT, MAIN, us + 1),
                                          .flow = end->flow,
                                          .sequence = end->written,
                                          .bytes = wire_size,
                                          .middle_ns = (uint64_t)at(us + 1)});
        end->written += wire_size;
    }
    wire_size = 0;
}

static void record_arrives(struct end *end, const char *text, int64_t us)
{
    make_record(text);
    arrives(end, RECORD_BYTES(text), us);
}

static void hears(struct end *end, const char *text, int64_t us)
{
    record_arrives(end, text, us);
    calls(end, TRACE_READ, us + 1);
}

static void serves(struct end *end, uint64_t session, int64_t us)
{
    hears(end, GET, us);
    opens(session, GET, us + 2);
    seals(session, NIL, us + 3);
    calls(end, TRACE_SEND, us + 4);
}

static int set_up_ends(void **state)
{
    set_up_traffic(state);
    settings.reads_payloads = settings.reads_tls = true;
    traffic->tls = must(tls_sessions_new());
    one = client(1), two = client(2);
    return 0;
}

/* The request of that connection whose first packet arrived then. */
static const struct message *request_at(const struct end *end, int64_t us)
{
    for (size_t i = 0; i < emitted_count; i++)
        if (emitted[i].origin.flow.remote.port == end->flow.remote_port &&
            llabs(emitted[i].start_ns - at(us)) < 10 * US)
            return &emitted[i];
    return must(NULL);
}

static void plaintext_follows_the_records_and_not_the_order_of_calls(void **state
                                                                     __attribute__((unused)))
{
    hears(&one, GET, 100);
    hears(&two, DEL, 200);
    opens(2, DEL, 300);
    opens(1, GET, 310);
    seals(2, NIL, 400);
    calls(&two, TRACE_SEND, 410);
    seals(1, NIL, 500);
    calls(&one, TRACE_SEND, 510);
    finish(1000);
    assert_int_equal(emitted_count, 2);
    assert_string_equal(request_at(&one, 100)->operation.name, "GET");
    assert_string_equal(request_at(&two, 200)->operation.name, "DEL");
    assert_int_equal(request_at(&one, 100)->bytes, strlen(GET));
    assert_int_equal(request_at(&one, 100)->reply_bytes, strlen(NIL));
}

static void each_record_of_one_read_has_its_own_packet(void **state __attribute__((unused)))
{
    serves(&one, 1, 0);
    record_arrives(&one, "a ticket, which no read returns", 100);
    record_arrives(&one, GET, 200);
    record_arrives(&one, DEL, 300);
    calls(&one, TRACE_READ, 400);
    opens(1, GET, 410);
    opens(1, DEL, 420);
    seals(1, NIL NIL, 500);
    calls(&one, TRACE_SEND, 510);
    finish(1000);
    assert_int_equal(emitted_count, 3);
    assert_string_equal(request_at(&one, 200)->operation.name, "GET");
    assert_string_equal(request_at(&one, 300)->operation.name, "DEL");
}

static void records_from_before_the_probes_lend_no_stamps(void **state __attribute__((unused)))
{
    hears(&one, GET, 0);
    seals(1, NIL, 10);
    calls(&one, TRACE_SEND, 20);
    serves(&one, 1, 500);
    finish(1000);
    assert_null(request_at(&one, 0)->operation.name);
    assert_string_equal(request_at(&one, 500)->operation.name, "GET");
}

static void a_freed_session_s_address_is_another_s(void **state __attribute__((unused)))
{
    serves(&one, 1, 0);
    tells((struct trace_tls){.session = 1, .step = TLS_FREED}, "", 100);
    hears(&two, DEL, 200);
    opens(1, DEL, 210);
    seals(1, NIL, 220);
    calls(&two, TRACE_SEND, 230);
    finish(1000);
    assert_int_equal(emitted_count, 2);
    assert_string_equal(request_at(&two, 200)->operation.name, "DEL");
}

static void a_connection_that_no_session_claims_takes_turns(void **state __attribute__((unused)))
{
    hears(&one, GET, 100);
    opens(1, GET, 110);
    seals(1, NIL, 120);
    wire_size = 0; /* that record goes to a socket which is not traced */
    make_record(NIL);
    calls(&one, TRACE_SEND, 130);
    assert_int_equal(tls_sessions_take_wanted(traffic->tls), MAIN);
    finish(1000);
    assert_int_equal(emitted_count, 1);
    assert_null(request_at(&one, 100)->operation.name);
    assert_non_null(strstr(warning, "no plaintext of 1 of 1"));
}

#define WITH_ENDS(test) cmocka_unit_test_setup_teardown(test, set_up_ends, tear_down_traffic)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_ENDS(plaintext_follows_the_records_and_not_the_order_of_calls),
        WITH_ENDS(each_record_of_one_read_has_its_own_packet),
        WITH_ENDS(records_from_before_the_probes_lend_no_stamps),
        WITH_ENDS(a_freed_session_s_address_is_another_s),
        WITH_ENDS(a_connection_that_no_session_claims_takes_turns),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
