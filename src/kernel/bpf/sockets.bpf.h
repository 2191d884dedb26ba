/* SPDX-License-Identifier: GPL-2.0-only */
/* Which sockets are traced, and the calls that programs make on them. */
#pragma once

#include "kernel/bpf/go_calls.bpf.h"
#include "kernel/bpf/payloads.bpf.h"
#include "kernel/bpf/stacks.bpf.h"

#ifdef WHYLATE_BPF_ARM64
#define NUMBER_OF_RECVMMSG 243
#define NUMBER_OF_SPLICE 76
#else
#define NUMBER_OF_RECVMMSG 299
#define NUMBER_OF_SPLICE 275
#endif
#define NUMBER_OF_IO_URING_ENTER 426
#define SOCK_STREAM 1
#define SOCK_DGRAM 2
#define TCP_TIME_WAIT 6
#define TCP_NEW_SYN_RECV 12
#define PORT_CALLER_SLOTS 16384

/* IPPROTO_TCP, IPPROTO_UDP, or 0 for any other socket. */
INLINE int socket_protocol(struct sock *sk)
{
    uint16_t family = sk->__sk_common.skc_family;
    uint8_t state = sk->__sk_common.skc_state;
    /* Sockets in these two states are stubs without the fields below. */
    if ((family != AF_INET && family != AF_INET6) || state == TCP_TIME_WAIT ||
        state == TCP_NEW_SYN_RECV)
        return 0;
    if (sk->sk_protocol == IPPROTO_TCP && sk->sk_type == SOCK_STREAM)
        return IPPROTO_TCP;
    return sk->sk_protocol == IPPROTO_UDP && sk->sk_type == SOCK_DGRAM ? IPPROTO_UDP : 0;
}

/* NULL unless it is TCP's. */
INLINE struct tcp_sock *as_tcp(struct sock *sk, int protocol)
{
    if (protocol != IPPROTO_TCP)
        return 0;
    return HAS_CASTS ? CAST(struct tcp_sock, sk) : (void *)bpf_skc_to_tcp_sock(sk);
}

INLINE uint32_t socket_netns(struct sock *sk)
{
    return sk->__sk_common.skc_net.net->ns.inum;
}

/* A closed socket has given up its port, though it may still be read. */
INLINE uint16_t socket_port(struct sock *sk)
{
    uint16_t port = sk->__sk_common.skc_num;
    return port ? port : bpf_ntohs(BPF_CORE_READ((struct inet_sock *)sk, inet_sport));
}

INLINE uint32_t socket_inode(struct sock *sk)
{
    struct socket *socket = sk->sk_socket;
    struct file *file = socket ? socket->file : 0;
    return file ? file->f_inode->i_ino : 0;
}

/* The inodes of unconnected UDP sockets that have sent to the filter's port. */
static uint32_t port_callers[PORT_CALLER_SLOTS];

INLINE uint32_t *port_caller(uint32_t inode)
{
    return &port_callers[inode % PORT_CALLER_SLOTS];
}

/* An unconnected UDP socket's ports do not show where it sends, so reactions look at all. */
INLINE bool port_matches(struct sock *sk, uint16_t port, uint16_t remote_port)
{
    if (!config.port || port == config.port || remote_port == config.port)
        return true;
    uint32_t inode = !remote_port && sk->sk_protocol == IPPROTO_UDP ? socket_inode(sk) : 0;
    if (inode && *port_caller(inode) == inode)
        return true;
    return config.output_port && (port == config.output_port || remote_port == config.output_port ||
                                  sk->sk_protocol == IPPROTO_UDP);
}

/* `use` is what a selected process shows the socket's port to be, by using it now. */
INLINE bool socket_selected(struct sock *sk, enum port_bit use)
{
    uint32_t netns = socket_netns(sk);
    uint16_t port = socket_port(sk), remote_port = bpf_ntohs(sk->__sk_common.skc_dport);
    struct trace_tables *shared = shared_tables();
    if (!shared || (config.netns && netns != config.netns) ||
        (flow_sample_hash(port, remote_port) & shared->skip_mask))
        return false;
    bool matches = port_matches(sk, port, remote_port);
    if (matches && !config.process_bits)
        return true;
    uint8_t *known = &shared->ports[port_slot(netns, port)];
    use &= matches ? PORT_USED : PORT_CALLS;
    if ((*known & use) != use)
        *known |= use;
    return *known & (matches ? PORT_USED : PORT_CALLS);
}

INLINE uint8_t *socket_mark(struct sock *sk)
{
    struct trace_tables *shared = shared_tables();
    return shared ? &shared->sockets[socket_slot(as_number(sk))] : 0;
}

/* Of a selected process that sends on the socket. */
INLINE enum port_bit sending_use(struct sock *sk, struct ids ids)
{
    bool may_be_a_call = config.port && !sk->sk_max_ack_backlog && task_has(ids.tid, TASK_HOLDING);
    return PORT_USED | (may_be_a_call ? PORT_CALLS : 0);
}

/* An accepted socket is a copy of its listener, backlog limit and all, even once that has gone. */
INLINE uint8_t socket_role(struct sock *sk, int protocol)
{
    bool serves = protocol == IPPROTO_UDP ? !sk->__sk_common.skc_dport : sk->sk_max_ack_backlog > 0;
    return serves ? SOCKET_SERVES : 0;
}

INLINE void socket_flow(struct sock *sk, int protocol, struct trace_flow *flow)
{
    struct sock_common *common = &sk->__sk_common;
    *flow = (struct trace_flow){
        .local = {common->skc_rcv_saddr},
        .remote = {common->skc_daddr},
        .netns = socket_netns(sk),
        .local_port = socket_port(sk),
        .remote_port = bpf_ntohs(common->skc_dport),
        .is_udp = protocol == IPPROTO_UDP,
    };
    if (common->skc_family != AF_INET6 || !bpf_core_field_exists(common->skc_v6_daddr))
        return;
    const uint32_t *remote = common->skc_v6_daddr.in6_u.u6_addr32;
    if (remote[0] == 0 && remote[1] == 0 && remote[2] == bpf_htonl(0xffff))
        return; /* IPv4, on a dual-stack socket */
    flow->is_v6 = 1;
    bpf_core_read(flow->local, sizeof(flow->local), &common->skc_v6_rcv_saddr);
    bpf_core_read(flow->remote, sizeof(flow->remote), &common->skc_v6_daddr);
}

/* Its header has its time already. */
INLINE void call_fill(struct trace_call *call, struct trace_cpu *cpu, struct sock *sk, int protocol,
                      uint32_t pid)
{
    call->header.flags = socket_role(sk, protocol);
    socket_flow(sk, protocol, &call->flow);
    call->pid = pid;
    call->mark = sk->sk_mark;
    call->socket = as_number(sk);
    if (protocol == IPPROTO_UDP)
        call->inode = socket_inode(sk);
    struct bpf_perf_event_value counter;
    if (config.has_cache_counters &&
        !bpf_perf_event_read_value(&cache_counters, BPF_F_CURRENT_CPU, &counter, sizeof(counter)))
        call->cache_misses = counter.counter;
    cpu->interest_until_ns = call->header.time_ns + INTEREST_NS;
    cpu->fault_tid = 0;
}

INLINE bool read_may_batch(void)
{
    long number = config.has_task_regs ? system_call_number() : NUMBER_OF_RECVMMSG;
    return number == NUMBER_OF_RECVMMSG || number == NUMBER_OF_IO_URING_ENTER;
}

INLINE void count_own_faults(struct trace_cpu *cpu, struct ids ids, uint64_t now)
{
    if (config.counts_faults)
        count_faults(cpu, (void *)bpf_get_current_task(), ids.tid, now);
}

INLINE void note_sender(struct trace_cpu *cpu, struct ids ids, bool serves, uint64_t now)
{
    count_own_faults(cpu, ids, now);
    task_change(ids.tid, serves ? TASK_HOLDING : 0, TASK_WATCHED);
    stacks_note_call(cpu, ids, now, serves);
}

/* A call's reply returns the thread to the request that the call was for. */
INLINE void note_reader(struct ids ids, bool serves)
{
    if (serves || task_has(ids.tid, TASK_SERVES))
        task_change(ids.tid, 0, TASK_WATCHED | TASK_HOLDING | TASK_SERVES);
    else
        task_change(ids.tid, 0, TASK_WATCHED);
}

/* `bytes` is 0 where the hook cannot tell. */
INLINE int on_read(struct sock *sk, uint32_t bytes, int flags)
{
    int protocol = socket_protocol(sk);
    struct ids ids = current_ids();
    if (!protocol || !process_selected(ids) || !socket_selected(sk, PORT_USED))
        return 0;
    struct trace_cpu *cpu = this_cpu();
    if (!cpu)
        return 0;
    emit_arriving(cpu, &cpu->arriving[0]);
    struct tcp_sock *tcp = as_tcp(sk, protocol);
    EVENT(struct trace_call, call, bpf_ktime_get_ns(), TRACE_READ, ids.tid);
    call_fill(&call, cpu, sk, protocol, ids.pid);
    bool serves = socket_role(sk, protocol);
    go_note_call(ids, serves ? GO_READS_REQUEST : GO_CALLS, sk, call.header.time_ns);
    call.bytes = bytes;
    call.copy_ns = cpu->copy_tid == ids.tid ? cpu->copy_ns : 0;
    cpu->copy_tid = 0;
    if (tcp) {
        call.position = tcp->copied_seq;
        call.written = tcp->write_seq;
        call.unacknowledged = call.written - tcp->snd_una;
        call.needless_retransmits = tcp->dsack_dups;
        if (!serves && !tcp->total_retrans && !tcp->rcv_ooopack) {
            call.least_rtt_us = tcp->rtt_min.s[0].v;
            call.last_rtt_us = tcp->rack.rtt_us;
        }
    } else {
        call.header.flags |= config.output_port && read_may_batch() ? READ_MAY_BATCH : 0;
        call.written =
            sk->sk_receive_queue.qlen + BPF_CORE_READ((struct udp_sock *)sk, reader_queue.qlen);
    }
    copy_read(&call, sk, tcp, flags);
    emit(cpu, &call.header, sizeof(call));
    count_own_faults(cpu, ids, call.header.time_ns);
    note_reader(ids, serves || config.output_port);
    stacks_note_call(cpu, ids, call.header.time_ns, false);
    return 0;
}

/* `address` may be NULL. */
INLINE void emit_unix(struct trace_cpu *cpu, struct sock *caller, enum unix_step step,
                      struct ids ids, struct unix_address *address)
{
    EVENT(struct trace_unix, event, bpf_ktime_get_ns(), TRACE_UNIX, ids.tid);
    event.header.flags = step;
    event.socket = (uint64_t)caller;
    event.pid = ids.pid;
    if (address) {
        event.path_size = BPF_CORE_READ(address, len) - sizeof(uint16_t);
        bpf_probe_read_kernel(event.path, sizeof(event.path),
                              (void *)&address->name + sizeof(uint16_t));
    }
    EMIT_WITH_TAIL(cpu, event, path, step == UNIX_SENT);
}

INLINE int on_unix_read(struct sock *sk)
{
    uint8_t *mark = socket_mark(sk);
    struct trace_cpu *cpu = this_cpu();
    struct ids ids = current_ids();
    if (!mark || !*mark || !cpu || !process_selected(ids))
        return 0;
    emit_unix(cpu, sk, UNIX_READ, ids, 0);
    note_reader(ids, false);
    return 0;
}

/* It turns readable inside the other end's send call, so one hook shows calls and their replies. */
INLINE void on_unix_readable(struct trace_cpu *cpu, struct sock *sk)
{
    uint8_t *mark = socket_mark(sk);
    if (mark && *mark)
        emit_unix(cpu, sk, UNIX_READY, (struct ids){0}, 0);
    struct ids ids = current_ids();
    if (!bpf_core_type_exists(struct unix_sock) || !task_has(ids.tid, TASK_HOLDING) ||
        !process_selected(ids))
        return;
    struct unix_address *address = BPF_CORE_READ((struct unix_sock *)sk, addr);
    struct sock *caller = BPF_CORE_READ((struct unix_sock *)sk, peer);
    mark = address && caller ? socket_mark(caller) : 0;
    if (!mark)
        return;
    *mark = 1;
    emit_unix(cpu, caller, UNIX_SENT, ids, address);
}

INLINE int on_read_returned(struct sock *sk, int result, int flags)
{
    if (result <= 0) {
        int protocol = has_met_go() ? socket_protocol(sk) : 0;
        if (protocol && socket_role(sk, protocol))
            go_note_call(current_ids(), GO_FINDS_NO_REQUEST, sk, bpf_ktime_get_ns());
        return 0;
    }
    bool consumes = !(flags & (MSG_PEEK | MSG_ERRQUEUE));
    if (consumes && sk->__sk_common.skc_family == AF_UNIX)
        on_unix_read(sk);
    else if (consumes)
        on_read(sk, result, flags);
    /* A copy that stayed on record would hide this thread's later splices. */
    struct trace_cpu *cpu = this_cpu();
    if (cpu)
        cpu->copy_tid = 0;
    return 0;
}

INLINE enum hold_reason hold_reason(struct tcp_sock *tcp, uint32_t bytes, unsigned flags)
{
    if (tcp->write_seq + bytes - tcp->snd_una > tcp->snd_wnd)
        return HOLD_RECEIVE_WINDOW;
    if (tcp->write_seq + bytes - tcp->snd_una > tcp->snd_cwnd * tcp->mss_cache ||
        tcp->packets_out >= tcp->snd_cwnd)
        return HOLD_CONGESTION_WINDOW;
    uint8_t nonagle = BPF_CORE_READ_BITFIELD(tcp, nonagle);
    if ((nonagle & TCP_NAGLE_CORK) || (flags & MSG_MORE))
        return HOLD_CORK;
    return !(nonagle & TCP_NAGLE_OFF) && (tcp->packets_out || bytes > tcp->mss_cache) ? HOLD_NAGLE
                                                                                      : HOLD_NONE;
}

INLINE int on_send(struct sock *sk, struct msghdr *message)
{
    int protocol = socket_protocol(sk);
    struct ids ids = current_ids();
    if (!protocol || !process_selected(ids) || !socket_selected(sk, sending_use(sk, ids)))
        return 0;
    struct trace_cpu *cpu = this_cpu();
    if (!cpu)
        return 0;
    struct tcp_sock *tcp = as_tcp(sk, protocol);
    EVENT(struct trace_call, call, bpf_ktime_get_ns(), TRACE_SEND, ids.tid);
    call_fill(&call, cpu, sk, protocol, ids.pid);
    go_note_call(ids, socket_role(sk, protocol) ? GO_REPLIES : GO_CALLS, sk, call.header.time_ns);
    uint32_t bytes = message->msg_iter.count;
    call.bytes = bytes;
    if (tcp) {
        call.position = tcp->write_seq;
        call.unacknowledged = call.position - tcp->snd_una;
        call.hold = hold_reason(tcp, bytes, message->msg_flags);
        call.needless_retransmits = tcp->dsack_dups;
        copy_send(&call, tcp, message);
    }
    emit(cpu, &call.header, sizeof(call));
    note_sender(cpu, ids, socket_role(sk, protocol), call.header.time_ns);
    return 0;
}

SEC("tp_btf/skb_copy_datagram_iovec")
int copy_starts(uint64_t *arguments)
{
    struct trace_cpu *cpu = this_cpu();
    struct ids ids = current_ids();
    if (!cpu || !process_selected(ids))
        return 0;
    /* Only TCP's packets are sure to point to the socket that reads them. */
    struct sock *sk = config.port ? ((struct sk_buff *)arguments[0])->sk : 0;
    if (sk && socket_protocol(sk) == IPPROTO_TCP && !socket_selected(sk, PORT_USED))
        return 0;
    cpu->copy_tid = ids.tid;
    cpu->copy_ns = bpf_ktime_get_ns();
    return 0;
}

SEC("tp_btf/sock_recv_length")
int read_returns(uint64_t *arguments)
{
    return on_read_returned((struct sock *)arguments[0], (int)arguments[1], (int)arguments[2]);
}

/* Both have kept one signature, unlike tcp_recvmsg. */
SEC("fexit/inet_recvmsg")
int inet_read_returns(uint64_t *arguments)
{
    return on_read_returned(((struct socket *)arguments[0])->sk, (int)arguments[4],
                            (int)arguments[3]);
}

SEC("fexit/inet6_recvmsg")
int inet6_read_returns(uint64_t *arguments)
{
    return on_read_returned(((struct socket *)arguments[0])->sk, (int)arguments[4],
                            (int)arguments[3]);
}

SEC("fexit/unix_stream_recvmsg")
int unix_read_returns(uint64_t *arguments)
{
    return on_read_returned(((struct socket *)arguments[0])->sk, (int)arguments[4],
                            (int)arguments[3]);
}

SEC("tp_btf/tcp_rcv_space_adjust")
int tcp_data_copied(uint64_t *arguments)
{
    return on_read((struct sock *)arguments[0], 0, 0);
}

/* A splice passes neither the hook on a copy nor those on a read's return. */
SEC("fexit/tcp_splice_read")
int splice_returns(uint64_t *arguments)
{
    return on_read_returned(((struct socket *)arguments[0])->sk, (int)arguments[5], 0);
}

/* Every other TCP read comes here too, so the costly question is asked last. */
SEC("tp_btf/tcp_rcv_space_adjust")
int tcp_data_spliced(uint64_t *arguments)
{
    struct sock *sk = (struct sock *)arguments[0];
    struct trace_cpu *cpu = this_cpu();
    struct ids ids = current_ids();
    if (!config.has_task_regs || !cpu || cpu->copy_tid == ids.tid || !process_selected(ids) ||
        !socket_selected(sk, PORT_USED) || system_call_number() != NUMBER_OF_SPLICE)
        return 0;
    return on_read(sk, 0, 0);
}

SEC("tp_btf/tcp_sendmsg_locked")
int tcp_send_starts(uint64_t *arguments)
{
    return on_send((struct sock *)arguments[0], (struct msghdr *)arguments[1]);
}

SEC("fentry/tcp_sendmsg")
int tcp_sendmsg_starts(uint64_t *arguments)
{
    return on_send((struct sock *)arguments[0], (struct msghdr *)arguments[1]);
}

SEC("fentry/udp_sendmsg")
int udp_send_starts(uint64_t *arguments)
{
    return on_send((struct sock *)arguments[0], (struct msghdr *)arguments[1]);
}

SEC("fentry/udpv6_sendmsg")
int udp6_send_starts(uint64_t *arguments)
{
    return on_send((struct sock *)arguments[0], (struct msghdr *)arguments[1]);
}
