/* Made-up sockets of the process in activity_events.h, and the messages that their events give. */
#pragma once

#include "activity_events.h"

#include <netinet/tcp.h>

#include "requests/matchers/content.h"
#include "requests/traced/sockets.h"
#include "requests/traced/tcp.h"
#include "requests/traced/traffic.h"
#include "requests/traced/udp.h"

#define SERVED_PORT 80
#define MESSAGES_MAX 4096
#define BYTES 10
#define SECOND_US INT64_C(1000000)

struct end {
    struct trace_flow flow;
    uint32_t arrived, read, written;
};

static struct trace_settings settings;
static struct traffic_context *traffic;
static struct message *emitted;
static size_t emitted_count;
static char warning[1024];
static int64_t late_ns;

static inline void collect(void *context __attribute__((unused)), const struct record *record)
{
    if (record->type == RECORD_NOTE)
        snprintf(warning, sizeof(warning), "%s", record->note.text);
    else if (record->type == RECORD_MESSAGE && emitted_count < MESSAGES_MAX)
        message_copy(&emitted[emitted_count++], record->message);
}

static inline bool is_late(void *context __attribute__((unused)), const struct message *asked)
{
    return asked->total_ns > late_ns;
}

static inline void start_traffic(const struct matcher *matcher)
{
    static struct source_context context = {.sink.put = collect, .may_be_spike = is_late};
    static struct trace_tables tables;
    context.names = names;
    traffic_free(traffic);
    traffic = must(traffic_new(&(struct traffic_context){&settings, &context, &silent_host, matcher,
                                                         activity, .tables = &tables}));
}

static inline int set_up_traffic(void **state)
{
    set_up(state);
    settings = (struct trace_settings){0};
    start_traffic(&content_matcher);
    emitted = must(calloc(MESSAGES_MAX, sizeof(*emitted)));
    emitted_count = 0;
    late_ns = DURATION_MAX;
    warning[0] = '\0';
    return 0;
}

static inline int tear_down_traffic(void **state)
{
    traffic_free(traffic);
    traffic = NULL;
    free(emitted);
    return tear_down(state);
}

static inline struct end end_of(uint16_t local_port, uint16_t remote_port)
{
    return (struct end){.flow = {.netns = 1, .local_port = local_port, .remote_port = remote_port}};
}

static inline struct end client(uint16_t port)
{
    return end_of(SERVED_PORT, port);
}

static inline struct end backend(uint16_t port)
{
    return end_of(40000, port);
}

static inline struct trace_header socket_header(const struct end *end, enum trace_kind kind,
                                                uint32_t tid, int64_t us)
{
    uint8_t flags = end->flow.local_port == SERVED_PORT ? SOCKET_SERVES | SOCKET_CHOSE_PORT : 0;
    return header(kind, flags, tid == WORKER, tid, us);
}

static inline void add_packet(const struct trace_packet *event)
{
    if (event->flow.is_udp)
        udp_add_packet(traffic->udp, event);
    else
        tcp_add_packet(traffic->tcp, event);
}

static inline void add_call(const struct trace_call *call)
{
    if (call->flow.is_udp)
        udp_add_call(traffic->udp, call);
    else
        tcp_add_call(traffic->tcp, call);
}

static inline void arrives(struct end *end, uint32_t bytes, int64_t us)
{
    struct trace_packet event = {.header = socket_header(end, TRACE_ARRIVED, 0, us),
                                 .flow = end->flow,
                                 .sequence = end->flow.is_udp ? 1 : end->arrived,
                                 .bytes = bytes,
                                 .readable_after_ns = 1,
                                 .socket = end->flow.local_port};
    event.header.flags |= PACKET_PUSHED;
    end->arrived += bytes;
    add_packet(&event);
}

static inline void reads(struct end *end, uint32_t tid, uint32_t bytes, int64_t us)
{
    end->read += bytes;
    struct trace_call event = {.header = socket_header(end, TRACE_READ, tid, us),
                               .flow = end->flow,
                               .pid = MAIN,
                               .position = end->flow.is_udp ? 1 : end->read,
                               .bytes = bytes,
                               .written = end->flow.is_udp ? 0 : end->written,
                               .socket = end->flow.local_port};
    add_call(&event);
}

static inline void takes(struct end *end, uint32_t tid, int64_t us)
{
    arrives(end, BYTES, us - 1);
    reads(end, tid, BYTES, us);
}

static inline void sends_bytes(struct end *end, uint32_t tid, uint32_t bytes, int64_t us)
{
    struct trace_call event = {.header = socket_header(end, TRACE_SEND, tid, us),
                               .flow = end->flow,
                               .pid = MAIN,
                               .position = end->flow.is_udp ? 1 : end->written,
                               .bytes = bytes,
                               .socket = end->flow.local_port};
    struct trace_packet packet = {.header = socket_header(end, TRACE_LEFT, tid, us + 1),
                                  .flow = end->flow,
                                  .sequence = end->flow.is_udp ? 1 : end->written,
                                  .bytes = bytes,
                                  .pid = MAIN,
                                  .middle_ns = (uint64_t)at(us + 1),
                                  .socket = end->flow.local_port};
    end->written += bytes;
    add_call(&event);
    add_packet(&packet);
}

static inline void sends(struct end *end, uint32_t tid, int64_t us)
{
    sends_bytes(end, tid, BYTES, us);
}

static inline void exchange(struct end *end, int64_t us)
{
    takes(end, MAIN, us);
    sends(end, MAIN, us + 10);
}

static inline void changes(const struct end *end, uint8_t before, uint8_t after, int64_t us)
{
    struct trace_state event = {.header = socket_header(end, TRACE_STATE, 0, us),
                                .flow = end->flow,
                                .before = before,
                                .after = after};
    tcp_add_state(traffic->tcp, &event);
}

static inline void falls_asleep(uint32_t tid, int64_t us)
{
    swap(tid == WORKER, tid, IDLE, 0, us);
}

/* A `waker` of 0 is a timer. */
static inline void wakes(uint32_t tid, uint32_t waker, int64_t us)
{
    wake(tid, waker, us);
    swap(tid == WORKER, IDLE, tid, 0, us);
}

static inline void wakes_and_takes(struct end *end, uint32_t tid, int64_t us)
{
    arrives(end, BYTES, us - 3);
    struct trace_wake event = {.header = header(TRACE_WAKE, WAKE_BY_PACKET, 0, tid, us - 2)};
    activity_add(activity, &event.header);
    swap(tid == WORKER, IDLE, tid, 0, us - 1);
    reads(end, tid, BYTES, us);
}

static inline void pass_time(int64_t us)
{
    sockets_expire(traffic, at(us), false);
    traffic_advance(traffic, at(us));
}

static inline void finish(int64_t us)
{
    traffic_finish(traffic, at(us));
}

static inline size_t count_of(enum message_kind kind)
{
    size_t count = 0;
    for (size_t i = 0; i < emitted_count; i++)
        count += emitted[i].origin.kind == kind;
    return count;
}

/* Makes the last request of that client the one that charged_us() is about. */
static inline void look_at(const struct end *end)
{
    size_t at = emitted_count;
    while (at > 0 && (emitted[at - 1].origin.kind != KIND_SERVED ||
                      emitted[at - 1].origin.flow.remote.port != end->flow.remote_port))
        at--;
    message_copy(&message, must(at ? &emitted[at - 1] : NULL));
}

#define WITH_TRAFFIC(test) cmocka_unit_test_setup_teardown(test, set_up_traffic, tear_down_traffic)
