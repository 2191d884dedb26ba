/*
 * List a new member here. For one that is renamed, write AS("old name", ...); for one that is
 * removed, GONE("old name"). Both can go when the captures are next renewed.
 */
#include "capture_fields.h"

#include "kernel/go_abi.h"
#include "kernel/tls_abi.h"

/* NOLINTBEGIN(bugprone-macro-parentheses) */
/* clang-format off */
#define PLACE(type, member) offsetof(struct type, member), sizeof(((struct type *)0)->member)
#define AS(name, type, member) {name, PLACE(type, member), false}
#define GONE(name) {name, 0, 0, false}
#define FIELD(type, member) {#member, PLACE(type, member), false}
#define TIME(type, member) {#member, PLACE(type, member), true}

#define FLOW(type, flow) \
    FIELD(type, flow.local), FIELD(type, flow.remote), FIELD(type, flow.netns), \
    FIELD(type, flow.local_port), FIELD(type, flow.remote_port), FIELD(type, flow.is_udp), \
    FIELD(type, flow.is_v6)
#define SETTING(member) FIELD(beginning, settings.member)
#define SETUP(member) FIELD(beginning, setup.member)
#define RECORD(name, class, type, ...) {name, class, 0, sizeof(struct type), {__VA_ARGS__}}
#define EVENT(name, kind, type, ...) \
    {name, ITEM_EVENT, kind, sizeof(struct type), {__VA_ARGS__}}

#define HEADER \
    TIME(trace_header, time_ns), FIELD(trace_header, flags), FIELD(trace_header, cpu), \
    FIELD(trace_header, tid)
#define PACKET \
    HEADER, TIME(trace_packet, first_ns), TIME(trace_packet, middle_ns), \
    TIME(trace_packet, outer_ns), FIELD(trace_packet, readable_after_ns), \
    FIELD(trace_packet, sequence), FLOW(trace_packet, flow), FIELD(trace_packet, bytes), \
    FIELD(trace_packet, mark), FIELD(trace_packet, pid), FIELD(trace_packet, ifindex), \
    FIELD(trace_packet, first_cpu), FIELD(trace_packet, entry_hook), FIELD(trace_packet, socket), \
    FIELD(trace_packet, device), FIELD(trace_packet, skb)
#define CALL \
    HEADER, FLOW(trace_call, flow), FIELD(trace_call, pid), FIELD(trace_call, socket), \
    FIELD(trace_call, bytes), FIELD(trace_call, needless_retransmits), FIELD(trace_call, hold), \
    FIELD(trace_call, mark), FIELD(trace_call, cache_misses), FIELD(trace_call, least_rtt_us), \
    FIELD(trace_call, last_rtt_us), FIELD(trace_call, written), FIELD(trace_call, position), \
    FIELD(trace_call, unacknowledged), TIME(trace_call, copy_ns)
#define INTERRUPT \
    HEADER, FIELD(trace_interrupt, name), FIELD(trace_interrupt, packets), \
    FIELD(trace_interrupt, is_own), FIELD(trace_interrupt, steal_ns), \
    TIME(trace_interrupt, start_ns), TIME(trace_interrupt, due_ns)
#define FAULT \
    HEADER, FIELD(trace_fault, address), TIME(trace_fault, since_ns), FIELD(trace_fault, count)

const struct record_layout record_layouts[] = {
    RECORD("beginning", ITEM_BEGINNING, beginning,
           SETTING(port), SETTING(has_mark), SETTING(mark), SETTING(input), SETTING(output),
           SETTING(feed.text), SETTING(link_mode), SETTING(has_plain_stages),
           SETTING(reads_tls),
           SETTING(reads_payloads), SETTING(shows_packets), SETTING(replies_are_prompt),
           SETUP(started_ns), SETUP(clock_offset_ns), SETUP(fault_ns), SETUP(cpu_count),
           SETUP(own_pid), SETUP(is_virtual), SETUP(has_nics), SETUP(sees_fault_ends),
           SETUP(has_sk_data_ready), SETUP(filters_processes), SETUP(is_in_pid_namespace)),
    RECORD("step", ITEM_STEP, drain_step,
           FIELD(drain_step, stage), FIELD(drain_step, is_last), TIME(drain_step, now_ns),
           TIME(drain_step, reached_ns), FIELD(drain_step, dropped), FIELD(drain_step, skipped),
           TIME(drain_step, dropped_in.start_ns), TIME(drain_step, dropped_in.end_ns),
           TIME(drain_step, skipped_in.start_ns), TIME(drain_step, skipped_in.end_ns),
           FIELD(drain_step, skips_mislead), FIELD(drain_step, fullness)),
    RECORD("answer", ITEM_ANSWER, answer,
           FIELD(answer, question.name), FIELD(answer, question.about[0]),
           FIELD(answer, question.about[1]), FIELD(answer, numbers), FIELD(answer, name),
           FLOW(answer, socket.flow), FIELD(answer, socket.inode), FIELD(answer, socket.listens),
           FIELD(answer, socket.is_traced)),
    RECORD("collection", ITEM_COLLECTION, collection,
           FIELD(collection, pid), FIELD(collection, runtime),
           FIELD(collection, pause.span.start_ns),
           TIME(collection, pause.span.end_ns), FIELD(collection, pause.collector_tid),
           FIELD(collection, pause.stops_all), FIELD(collection, pause.margin_ns),
           FIELD(collection, pause.reason)),

    EVENT("arrived", TRACE_ARRIVED, trace_packet, PACKET),
    EVENT("datagram", TRACE_ARRIVED, trace_datagram,
          PACKET, FIELD(trace_datagram, socket_drops), FIELD(trace_datagram, has_fields),
          FIELD(trace_datagram, fields)),
    EVENT("left", TRACE_LEFT, trace_packet, PACKET),
    EVENT("passed_on", TRACE_PASSED_ON, trace_hop,
          HEADER, FIELD(trace_hop, skb), TIME(trace_hop, queued_ns), FIELD(trace_hop, device)),
    EVENT("on_wire", TRACE_ON_WIRE, trace_wire,
          HEADER, FIELD(trace_wire, skb), FIELD(trace_wire, nic_ns), FIELD(trace_wire, netns),
          FIELD(trace_wire, ifindex)),
    EVENT("unix", TRACE_UNIX, trace_unix,
          HEADER, FIELD(trace_unix, socket), FIELD(trace_unix, pid), FIELD(trace_unix, path_size),
          FIELD(trace_unix, path)),
    EVENT("read", TRACE_READ, trace_call, CALL),
    EVENT("send", TRACE_SEND, trace_call, CALL),
    EVENT("payload", TRACE_PAYLOAD, longest_payload,
          HEADER, FIELD(trace_payload, key), FIELD(trace_payload, offset),
          FIELD(trace_payload, size), FIELD(longest_payload, data)),
    EVENT("state", TRACE_STATE, trace_state,
          HEADER, FLOW(trace_state, flow), FIELD(trace_state, pid), FIELD(trace_state, losses),
          FIELD(trace_state, inode), FIELD(trace_state, before), FIELD(trace_state, after),
          FIELD(trace_state, socket)),
    EVENT("wake", TRACE_WAKE, trace_wake,
          HEADER, FIELD(trace_wake, waker_tid), FIELD(trace_wake, waker_pid),
          FIELD(trace_wake, rank), FIELD(trace_wake, lacks_runtime),
          FIELD(trace_wake, throttled_ns), FIELD(trace_wake, cgroup),
          FIELD(trace_wake, means)),
    EVENT("switch", TRACE_SWITCH, trace_switch,
          HEADER, FIELD(trace_switch, pid), FIELD(trace_switch, name),
          FIELD(trace_switch, next_tid), FIELD(trace_switch, next_pid),
          FIELD(trace_switch, idle_state), FIELD(trace_switch, rank),
          FIELD(trace_switch, next_rank), FIELD(trace_switch, next_is_idle),
          AS("is_in_call", trace_switch, call), FIELD(trace_switch, call),
          FIELD(trace_switch, site), FIELD(trace_switch, cgroup),
          FIELD(trace_switch, throttled_ns), FIELD(trace_switch, next_throttled_ns),
          FIELD(trace_switch, steal_ns), FIELD(trace_switch, waited_ns),
          FIELD(trace_switch, next_waited_ns), TIME(trace_switch, since_ns)),
    EVENT("sleep", TRACE_SLEEP, trace_sleep,
          HEADER, FIELD(trace_sleep, call), FIELD(trace_sleep, file), FIELD(trace_sleep, device)),
    EVENT("memory", TRACE_MEMORY, trace_memory, HEADER, FIELD(trace_memory, cgroup)),
    EVENT("irq", TRACE_IRQ, trace_interrupt, INTERRUPT),
    EVENT("softirq", TRACE_SOFTIRQ, trace_interrupt, INTERRUPT),
    EVENT("fault", TRACE_FAULT, trace_fault, FAULT),
    EVENT("fault_end", TRACE_FAULT_END, trace_header, HEADER),
    EVENT("stack", TRACE_STACK, trace_stack,
          HEADER, FIELD(trace_stack, pid), GONE("size"), FIELD(trace_stack, ip),
          FIELD(trace_stack, sp), FIELD(trace_stack, frame_pointer), FIELD(trace_stack, link),
          TIME(trace_stack, since_ns), FIELD(trace_stack, call), FIELD(trace_stack, parent_pid),
          FIELD(trace_stack, below), FIELD(trace_stack, upper), GONE("data"),
          FIELD(trace_stack, holder_tid), FIELD(trace_stack, holder_turn),
          FIELD(trace_stack, runtime_bytes)),
    EVENT("goroutine", TRACE_GOROUTINE, trace_goroutine,
          HEADER, FIELD(trace_goroutine, id), TIME(trace_goroutine, unchanged_ns),
          FIELD(trace_goroutine, parent), FIELD(trace_goroutine, object),
          FIELD(trace_goroutine, sleep_end_ns), FIELD(trace_goroutine, pid),
          FIELD(trace_goroutine, stack), FIELD(trace_goroutine, time_slice),
          FIELD(trace_goroutine, collector), FIELD(trace_goroutine, has_gap)),
    EVENT("tls", TRACE_TLS, trace_tls,
          HEADER, FIELD(trace_tls, session), FIELD(trace_tls, fingerprint),
          TIME(trace_tls, since_ns), FIELD(trace_tls, pid), FIELD(trace_tls, bytes),
          FIELD(trace_tls, record_bytes), FIELD(trace_tls, step), FIELD(trace_tls, fills_buffer)),
    EVENT("exit", TRACE_EXIT, trace_header, HEADER),
    EVENT("exec", TRACE_EXEC, trace_header, HEADER),
};
/* clang-format on */
/* NOLINTEND(bugprone-macro-parentheses) */

const size_t record_layout_count = ARRAY_SIZE(record_layouts);
