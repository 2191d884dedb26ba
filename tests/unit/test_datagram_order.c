/* Which peer's datagram a read took, when many share a socket. */
#include "traffic_events.h"

#include "requests/traced/payloads.h"

#define QUERY(type) "\0\7\1\0\0\1\0\0\0\0\0\0\1a\0\0" type "\0\1"
#define QUERY_SIZE (sizeof(QUERY("\1")) - 1)

static void give_bytes(struct trace_header *event, uint8_t flags, uint32_t key, const char *query)
{
    struct trace_payload *piece = must(calloc(1, sizeof(*piece) + QUERY_SIZE));
    piece->header = *event;
    piece->header.flags = flags;
    piece->key = key;
    piece->size = QUERY_SIZE;
    memcpy(piece->data, query, QUERY_SIZE);
    payloads_add(traffic->payloads, piece);
    free(piece);
    event->flags |= HAS_PAYLOAD;
}

static void query_arrives(uint16_t port, const char *query, int64_t us)
{
    struct end end = client(port);
    end.flow.is_udp = 1;
    struct trace_packet event = {.header = socket_header(&end, TRACE_ARRIVED, 0, us),
                                 .flow = end.flow,
                                 .bytes = QUERY_SIZE,
                                 .socket = SERVED_PORT};
    give_bytes(&event.header, PAYLOAD_OF_PACKET, packet_payload_key(&event), query);
    add_packet(&event);
}

static void query_is_read(const char *query, uint32_t still_queued, int64_t us)
{
    struct end end = client(0);
    end.flow.is_udp = 1;
    struct trace_call event = {.header = socket_header(&end, TRACE_READ, MAIN, us),
                               .flow = end.flow,
                               .pid = MAIN,
                               .bytes = QUERY_SIZE,
                               .written = still_queued,
                               .socket = SERVED_PORT};
    give_bytes(&event.header, 0, call_payload_key(&event), query);
    add_call(&event);
}

TEST(datagrams_that_were_announced_out_of_order_keep_their_own_bytes)
{
    query_arrives(40001, QUERY("\1"), 1);
    query_arrives(40002, QUERY("\x0f"), 2);
    query_is_read(QUERY("\x0f"), 1, 10);
    query_is_read(QUERY("\1"), 0, 20);
    finish(1000);
    assert_int_equal(emitted_count, 2);
    for (size_t i = 0; i < emitted_count; i++)
        assert_string_equal(emitted[i].operation.name,
                            emitted[i].origin.flow.remote.port == 40001 ? "A" : "MX");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_TRAFFIC(datagrams_that_were_announced_out_of_order_keep_their_own_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
