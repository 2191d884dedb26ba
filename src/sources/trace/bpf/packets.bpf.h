/* SPDX-License-Identifier: GPL-2.0-only */
/* Packets on their way between the driver and a socket. */
#ifndef WHYLATE_PACKETS_BPF_H
#define WHYLATE_PACKETS_BPF_H

#include "sources/trace/bpf/sockets.bpf.h"

#define STAMP_SLOTS 16384

/*
 * Stamps taken before a packet's socket is known, or before its driver gets it. Addresses are
 * reused, so each pass overwrites its slot, and a slot counts only while both addresses match. A
 * collision loses stamps, which merges stages; it never lends them to another packet.
 */
struct stamps {
    uint64_t skb, head, first_ns, middle_ns;
    uint32_t tid, pid;
    uint16_t cpu;
    uint8_t entry_hook;
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, STAMP_SLOTS);
    __type(key, uint32_t);
    __type(value, struct stamps);
} stamp_slots SEC(".maps");

/* A pointer cannot be hashed, but its bytes swapped and swapped back are a number, with no call. */
INLINE uint64_t as_number(const void *pointer)
{
    uint64_t number = (uint64_t)pointer;
    __asm__("%0 = be64 %0; %0 = be64 %0" : "+r"(number));
    return number;
}

INLINE struct stamps *slot_for(uint64_t skb)
{
    uint32_t slot = (uint32_t)((skb * 0x9e3779b97f4a7c15ULL) >> 50) % STAMP_SLOTS;
    return bpf_map_lookup_elem(&stamp_slots, &slot);
}

INLINE bool slot_holds(const struct stamps *stamps, uint64_t skb, uint64_t head, bool arriving)
{
    return stamps && stamps->skb == skb && stamps->head == head &&
           (stamps->entry_hook != ENTRY_NONE) == arriving;
}

INLINE struct trace_packet *packet_begin(struct trace_cpu *cpu, struct sock *sk, int protocol,
                                         uint64_t skb, uint64_t head, enum trace_kind kind)
{
    uint64_t now = bpf_ktime_get_ns();
    struct stamps *stamps = slot_for(skb);
    struct trace_packet *packet = event_begin(cpu, sizeof(*packet), now, kind, 0);
    if (!packet)
        return 0;
    packet->header.flags = socket_role(sk, protocol);
    packet->skb = skb;
    packet->socket = (uint64_t)sk;
    packet->first_ns = packet->middle_ns = 0;
    packet->sequence = packet->pid = packet->ifindex = packet->first_cpu = packet->entry_hook = 0;
    if (slot_holds(stamps, skb, head, kind == TRACE_ARRIVED)) {
        packet->first_ns = stamps->first_ns;
        packet->middle_ns = stamps->middle_ns;
        packet->first_cpu = stamps->cpu;
        packet->entry_hook = stamps->entry_hook;
        packet->header.tid = stamps->tid;
        packet->pid = stamps->pid;
        stamps->skb = 0;
    }
    cpu->interest_until_ns = now + INTEREST_NS;
    return packet;
}

/* Reads a datagram's addresses, which an unconnected socket does not hold. Returns its size. */
INLINE int datagram_flow(struct sk_buff *skb, struct sock *sk, bool arriving,
                         struct trace_flow *flow)
{
    unsigned char *head = BPF_CORE_READ(skb, head);
    uint32_t ip[10];
    struct udp_header udp;
    if (bpf_probe_read_kernel(ip, sizeof(ip), head + BPF_CORE_READ(skb, network_header)) ||
        bpf_probe_read_kernel(&udp, sizeof(udp), head + BPF_CORE_READ(skb, transport_header)))
        return -1;
    *flow = (struct trace_flow){
        .netns = socket_netns(sk),
        .local_port = bpf_ntohs(arriving ? udp.destination : udp.source),
        .remote_port = bpf_ntohs(arriving ? udp.source : udp.destination),
        .is_udp = 1,
        .is_v6 = bpf_ntohl(ip[0]) >> 28 == 6,
    };
    uint32_t *source = arriving ? flow->remote : flow->local;
    uint32_t *destination = arriving ? flow->local : flow->remote;
    if (flow->is_v6) {
        __builtin_memcpy(source, &ip[2], 16);
        __builtin_memcpy(destination, &ip[6], 16);
    } else {
        source[0] = ip[3];
        destination[0] = ip[4];
    }
    /* A later fragment, or a tunnel's outer header, has no port of this socket. */
    return flow->local_port == sk->__sk_common.skc_num ? bpf_ntohs(udp.length) - (int)sizeof(udp)
                                                       : -1;
}

INLINE int on_entry(struct sk_buff *skb, enum entry_hook hook)
{
    uint64_t address = as_number(skb);
    struct stamps *stamps = slot_for(address);
    struct trace_cpu *cpu = this_cpu();
    if (!stamps || !cpu)
        return 0;
    *stamps = (struct stamps){.skb = address,
                              .head = (uint64_t)skb->head,
                              .first_ns = bpf_ktime_get_ns(),
                              .cpu = bpf_get_smp_processor_id(),
                              .entry_hook = hook};
    cpu->last_skb = address;
    return 0;
}

#define ENTRY_PROGRAM(name, tracepoint, hook)                  \
    SEC("tp_btf/" tracepoint)                                  \
    int name(uint64_t *arguments)                              \
    {                                                          \
        return on_entry((struct sk_buff *)arguments[0], hook); \
    }

ENTRY_PROGRAM(enters_gro, "napi_gro_receive_entry", ENTRY_GRO)
ENTRY_PROGRAM(enters_gro_frags, "napi_gro_frags_entry", ENTRY_GRO_FRAGS)
ENTRY_PROGRAM(enters_netif_rx, "netif_rx", ENTRY_NETIF_RX)
ENTRY_PROGRAM(enters_receive_skb, "netif_receive_skb_entry", ENTRY_RECEIVE_SKB)
ENTRY_PROGRAM(enters_receive_list, "netif_receive_skb_list_entry", ENTRY_RECEIVE_LIST)

INLINE int on_transport(struct sk_buff *skb)
{
    uint64_t address = as_number(skb);
    struct stamps *stamps = slot_for(address);
    if (slot_holds(stamps, address, (uint64_t)skb->head, true))
        stamps->middle_ns = bpf_ktime_get_ns();
    return 0;
}

SEC("fentry/tcp_v4_rcv")
int tcp4_receives(uint64_t *arguments)
{
    return on_transport((struct sk_buff *)arguments[0]);
}

SEC("fentry/tcp_v6_rcv")
int tcp6_receives(uint64_t *arguments)
{
    return on_transport((struct sk_buff *)arguments[0]);
}

SEC("tp_btf/tcp_probe")
int segment_arrives(uint64_t *arguments)
{
    struct sock *sk = (struct sock *)arguments[0];
    struct sk_buff *skb = (struct sk_buff *)arguments[1];
    /* struct tcp_skb_cb has begun with these three since before Linux 5. */
    uint32_t first = *(uint32_t *)&skb->cb[0], end = *(uint32_t *)&skb->cb[4];
    uint8_t flags = skb->cb[12];
    uint32_t bytes = end - first - (flags & TCP_FLAG_FIN);
    struct trace_cpu *cpu = this_cpu();
    if (!cpu || bytes == 0 || (flags & TCP_FLAG_SYN))
        return 0;
    cpu->packets++;
    cpu->readable_socket = 0;
    if (!socket_selected(sk, false))
        return 0;
    uint64_t address = as_number(skb);
    struct trace_packet *packet =
        packet_begin(cpu, sk, IPPROTO_TCP, address, (uint64_t)skb->head, TRACE_ARRIVED);
    if (!packet)
        return 0;
    socket_flow(sk, IPPROTO_TCP, &packet->flow);
    packet->header.flags |= (flags & TCP_FLAG_PSH) ? PACKET_PUSHED : 0;
    packet->sequence = first;
    packet->bytes = bytes;
    packet->mark = skb->mark;
    event_end(packet);
    cpu->readable_socket = (uint64_t)sk;
    return 0;
}

/* The hook gives no packet: it is the queue's last, unless a spinning reader has taken it. */
INLINE void on_datagram(struct trace_cpu *cpu, struct sock *sk)
{
    struct sk_buff *skb = (struct sk_buff *)cpu->last_skb;
    if (sk->sk_receive_queue.qlen)
        skb = BPF_CORE_READ(sk, sk_receive_queue.prev);
    else if (BPF_CORE_READ((struct udp_sock *)sk, reader_queue.qlen))
        skb = BPF_CORE_READ((struct udp_sock *)sk, reader_queue.prev);
    struct trace_flow flow;
    int bytes = datagram_flow(skb, sk, true, &flow);
    if (bytes <= 0)
        return;
    struct trace_packet *packet = packet_begin(cpu, sk, IPPROTO_UDP, (uint64_t)skb,
                                               (uint64_t)BPF_CORE_READ(skb, head), TRACE_ARRIVED);
    if (!packet)
        return;
    packet->flow = flow;
    packet->bytes = bytes;
    packet->mark = BPF_CORE_READ(skb, mark);
    event_end(packet);
}

INLINE int on_readable(struct sock *sk)
{
    struct trace_cpu *cpu = this_cpu();
    if (!cpu)
        return 0;
    if (cpu->readable_socket == (uint64_t)sk) {
        cpu->readable_socket = 0;
        emit_header(cpu, TRACE_READABLE, 0);
    } else if (socket_protocol(sk) == IPPROTO_UDP) {
        cpu->packets++;
        if (socket_selected(sk, false))
            on_datagram(cpu, sk);
    }
    return 0;
}

SEC("tp_btf/sk_data_ready")
int data_ready(uint64_t *arguments)
{
    return on_readable((struct sock *)arguments[0]);
}

SEC("fentry/sock_def_readable")
int default_data_ready(uint64_t *arguments)
{
    return on_readable((struct sock *)arguments[0]);
}

/* What __tcp_transmit_skb sends is a clone, so its time is passed on through the CPU. */
SEC("fentry/__tcp_transmit_skb")
int tcp_transmits(uint64_t *arguments)
{
    struct trace_cpu *cpu = this_cpu();
    if (cpu && socket_selected((struct sock *)arguments[0], false)) {
        cpu->transmit_socket = arguments[0];
        cpu->transmit_ns = bpf_ktime_get_ns();
    }
    return 0;
}

SEC("tp_btf/net_dev_queue")
int packet_queued(uint64_t *arguments)
{
    struct sk_buff *skb = (struct sk_buff *)arguments[0];
    struct sock *sk = skb->sk;
    struct trace_cpu *cpu = this_cpu();
    if (!cpu)
        return 0;
    bool in_softirq = cpu->softirq_entered_ns != 0;
    cpu->sent_in_task |= !in_softirq;
    int protocol = sk ? socket_protocol(sk) : 0;
    if (!protocol)
        return 0;
    struct ids ids = in_softirq ? (struct ids){0} : current_ids();
    bool by_owner = process_selected(ids);
    if (!socket_selected(sk, by_owner))
        return 0;
    uint64_t address = as_number(skb);
    struct stamps *stamps = slot_for(address);
    if (!stamps)
        return 0;
    *stamps = (struct stamps){
        .skb = address,
        .head = (uint64_t)skb->head,
        .first_ns = cpu->transmit_socket == (uint64_t)sk ? cpu->transmit_ns : 0,
        .middle_ns = bpf_ktime_get_ns(),
        .tid = by_owner ? ids.tid : 0,
        .pid = ids.pid,
        .cpu = bpf_get_smp_processor_id(),
    };
    cpu->transmit_socket = 0;
    cpu->queued_skb = address;
    if (by_owner && protocol == IPPROTO_UDP)
        task_change(ids.tid, TASK_HOLDING, TASK_WATCHED);
    return 0;
}

/* Returns the size of the segment's data. */
INLINE int segment_range(struct sk_buff *skb, struct sock *sk, uint32_t *sequence)
{
    struct tcp_header tcp;
    unsigned char *start = skb->head + skb->transport_header;
    /* NAT may have changed one port; a tunnel's outer header has neither. */
    if (bpf_probe_read_kernel(&tcp, sizeof(tcp), start) ||
        (tcp.destination != sk->__sk_common.skc_dport &&
         bpf_ntohs(tcp.source) != sk->__sk_common.skc_num))
        return -1;
    *sequence = bpf_ntohl(tcp.sequence);
    return (tcp.flags & TCP_FLAG_SYN)
               ? -1
               : (int)(skb->len - (start - skb->data) - (tcp.offset >> 4) * 4);
}

SEC("tp_btf/net_dev_start_xmit")
int packet_leaves(uint64_t *arguments)
{
    struct sk_buff *skb = (struct sk_buff *)arguments[0];
    struct net_device *device = (struct net_device *)arguments[1];
    struct sock *sk = skb->sk;
    int protocol = sk ? socket_protocol(sk) : 0;
    if (!protocol || device->nd_net.net->ns.inum != socket_netns(sk) || !socket_selected(sk, false))
        return 0;
    struct trace_flow flow = {0};
    uint32_t sequence = 0;
    int bytes = protocol == IPPROTO_TCP ? segment_range(skb, sk, &sequence)
                                        : datagram_flow(skb, sk, false, &flow);
    struct trace_cpu *cpu = this_cpu();
    if (bytes <= 0 || !cpu)
        return 0;
    uint64_t address = as_number(skb);
    struct trace_packet *packet =
        packet_begin(cpu, sk, protocol, address, (uint64_t)skb->head, TRACE_LEFT);
    if (!packet)
        return 0;
    if (protocol == IPPROTO_TCP)
        socket_flow(sk, protocol, &packet->flow);
    else
        packet->flow = flow;
    packet->sequence = sequence;
    packet->bytes = bytes;
    packet->mark = skb->mark;
    packet->ifindex = device->ifindex;
    packet->header.flags |= cpu->queued_skb == address ? PACKET_LEFT_AT_ONCE : 0;
    if (device->_tx->qdisc->enqueue) {
        packet->header.flags |= PACKET_HAS_QDISC;
        bpf_core_read_str(packet->device, sizeof(packet->device), &device->name);
    }
    event_end(packet);
    return 0;
}

#endif
