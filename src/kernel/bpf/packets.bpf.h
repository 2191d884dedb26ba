/* SPDX-License-Identifier: GPL-2.0-only */
/* Packets on their way between the driver and a socket. */
#pragma once

#include "kernel/bpf/connections.bpf.h"
#include "kernel/bpf/feed.bpf.h"

#define STAMP_SLOTS 16384
#define PACKET_HOST 0
#define PACKET_OTHERHOST 3
#define SOCK_BINDPORT_LOCK 8

/*
 * Stamps taken before a packet's socket is known, or before its driver gets it. Addresses are
 * reused, so each pass overwrites its slot, and a slot counts only while both addresses match. A
 * collision loses stamps, which merges stages; it never lends them to another packet.
 */
struct stamps {
    uint64_t skb, head, outer_ns, first_ns, middle_ns;
    uint32_t tid, pid, ip_bytes;
    uint16_t cpu;
    uint8_t entry_hook;
    bool is_followed;   /* it came from a selected socket, and may leave by another device */
    uint64_t queued_ns; /* at that device */
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, STAMP_SLOTS);
    __type(key, uint32_t);
    __type(value, struct stamps);
} stamp_slots SEC(".maps");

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

/* It is zeroed, but for its header's time. */
INLINE void packet_fill(struct trace_packet *packet, struct trace_cpu *cpu, struct sock *sk,
                        int protocol, uint64_t skb, uint64_t head, enum trace_kind kind)
{
    struct stamps *stamps = slot_for(skb);
    packet->header.flags = socket_role(sk, protocol);
    packet->skb = skb;
    packet->socket = (uint64_t)sk;
    if (protocol == IPPROTO_UDP) {
        packet->inode = socket_inode(sk);
        if (BPF_CORE_READ_BITFIELD(sk, sk_userlocks) & SOCK_BINDPORT_LOCK)
            packet->header.flags |= SOCKET_CHOSE_PORT;
    }
    if (slot_holds(stamps, skb, head, kind == TRACE_ARRIVED)) {
        packet->outer_ns = stamps->outer_ns;
        packet->first_ns = stamps->first_ns;
        packet->middle_ns = stamps->middle_ns;
        packet->first_cpu = stamps->cpu;
        packet->entry_hook = stamps->entry_hook;
        packet->header.tid = stamps->tid;
        packet->pid = stamps->pid;
        stamps->skb = 0;
    }
    cpu->interest_until_ns = packet->header.time_ns + INTEREST_NS;
}

/*
 * Each receiver of a group's packet gets a clone that no hook stamped, and its two addresses are
 * often those of an earlier clone, whose stamps nobody took.
 */
INLINE bool may_be_unstamped(struct sk_buff *skb)
{
    uint8_t type = BPF_CORE_READ_BITFIELD_PROBED(skb, pkt_type);
    return type != PACKET_HOST && type != PACKET_OTHERHOST &&
           BPF_CORE_READ_BITFIELD_PROBED(skb, cloned);
}

/*
 * The stamps of a packet that this host took in earlier, and is passing on; NULL for any other.
 * Routing and NAT give a packet a buffer of its own to write to, so its size must stand in.
 */
INLINE struct stamps *forwarded_stamps(struct sk_buff *skb)
{
    uint64_t address = as_number(skb);
    struct stamps *stamps = skb->skb_iif ? slot_for(address) : 0;
    if (!stamps || stamps->skb != address || stamps->entry_hook == ENTRY_NONE ||
        may_be_unstamped(skb))
        return 0;
    uint64_t head = (uint64_t)skb->head;
    if (stamps->head != head && !BPF_CORE_READ_BITFIELD(skb, cloned) &&
        stamps->ip_bytes == skb->len - (uint32_t)(head + skb->network_header - (uint64_t)skb->data))
        stamps->head = head;
    return stamps->head == head ? stamps : 0;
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
    /* A veth forgets where a packet came from, but hands it over at once. */
    bool handed_over = cpu->passing_skb == address && hook == ENTRY_NETIF_RX;
    bool is_followed = handed_over && cpu->passing_is_followed;
    uint64_t outer_ns = 0;
    if ((handed_over || skb->skb_iif) && !is_followed &&
        slot_holds(stamps, address, (uint64_t)skb->head, true) &&
        (handed_over || !may_be_unstamped(skb))) {
        outer_ns = stamps->outer_ns ? stamps->outer_ns : stamps->first_ns;
        is_followed = stamps->is_followed;
    }
    cpu->passing_skb = 0;
    *stamps = (struct stamps){.skb = address,
                              .head = (uint64_t)skb->head,
                              .outer_ns = outer_ns,
                              .ip_bytes = skb->len,
                              .is_followed = is_followed,
                              .first_ns = bpf_ktime_get_ns(),
                              .cpu = bpf_get_smp_processor_id(),
                              .entry_hook = hook};
    cpu->last_skb = address;
    cpu->looped_ns = hook == ENTRY_NETIF_RX && cpu->sent_in_task ? stamps->first_ns : 0;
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

INLINE void read_nic_stamp(struct trace_packet *packet, struct sk_buff *skb)
{
    if (!config.reads_nic_stamps)
        return;
    struct skb_shared_info *shared = (void *)(BPF_CORE_READ(skb, head) + BPF_CORE_READ(skb, end));
    packet->nic_ns = BPF_CORE_READ(shared, hwtstamps.hwtstamp);
    packet->ifindex = BPF_CORE_READ(skb, skb_iif);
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
    struct trace_packet *packet = cpu->softirq_entered_ns ? &cpu->arriving[1] : &cpu->arriving[0];
    emit_arriving(cpu, packet);
    if (!socket_selected(sk, 0))
        return 0;
    __builtin_memset(packet, 0, sizeof(*packet));
    header_fill(&packet->header, bpf_ktime_get_ns(), TRACE_ARRIVED, 0);
    packet_fill(packet, cpu, sk, IPPROTO_TCP, as_number(skb), (uint64_t)skb->head, TRACE_ARRIVED);
    socket_flow(sk, IPPROTO_TCP, &packet->flow);
    packet->header.flags |= (flags & TCP_FLAG_PSH) ? PACKET_PUSHED : 0;
    packet->sequence = first;
    packet->bytes = bytes;
    packet->mark = skb->mark;
    read_nic_stamp(packet, skb);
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
    if (bytes <= 0) { /* it was taken just now */
        skb = (struct sk_buff *)cpu->last_skb;
        bytes = datagram_flow(skb, sk, true, &flow);
    }
    if (bytes <= 0)
        return;
    bool is_stamped = (uint64_t)skb == cpu->last_skb || !may_be_unstamped(skb);
    uint64_t head = is_stamped ? (uint64_t)BPF_CORE_READ(skb, head) : 0;
    EVENT(struct trace_datagram, datagram, bpf_ktime_get_ns(), TRACE_ARRIVED, 0);
    struct trace_packet *packet = &datagram.packet;
    packet_fill(packet, cpu, sk, IPPROTO_UDP, (uint64_t)skb, head, TRACE_ARRIVED);
    packet->flow = flow;
    packet->bytes = bytes;
    packet->mark = BPF_CORE_READ(skb, mark);
    read_nic_stamp(packet, skb);
    if (config.fields_end) {
        read_fields(&datagram, skb, sk);
        emit(cpu, &packet->header, sizeof(datagram));
    } else {
        /* Where many peers share a queue, the bytes show which peer's datagram a read took. */
        if (config.copies_datagrams && packet->inode &&
            (!sk->__sk_common.skc_dport || *batch_reader(packet->inode) == packet->inode))
            copy_datagram(packet, skb);
        emit(cpu, &packet->header, sizeof(*packet));
    }
}

/* Data in the segment that ends a handshake, as with TCP_DEFER_ACCEPT, does not pass tcp_probe. */
INLINE void on_first_segment(struct trace_cpu *cpu, struct sock *sk)
{
    if (sk->sk_receive_queue.qlen != 1 || !socket_selected(sk, 0))
        return;
    struct sk_buff *skb = BPF_CORE_READ(sk, sk_receive_queue.prev);
    EVENT(struct trace_packet, packet, bpf_ktime_get_ns(), TRACE_ARRIVED, 0);
    packet_fill(&packet, cpu, sk, IPPROTO_TCP, (uint64_t)skb, (uint64_t)BPF_CORE_READ(skb, head),
                TRACE_ARRIVED);
    socket_flow(sk, IPPROTO_TCP, &packet.flow);
    packet.readable_after_ns = 1;
    packet.sequence = BPF_CORE_READ((struct tcp_sock *)sk, copied_seq);
    packet.bytes = BPF_CORE_READ(skb, len);
    packet.mark = BPF_CORE_READ(skb, mark);
    read_nic_stamp(&packet, skb);
    emit(cpu, &packet.header, sizeof(packet));
}

INLINE int on_readable(struct sock *sk)
{
    struct trace_cpu *cpu = this_cpu();
    if (!cpu)
        return 0;
    struct trace_packet *packet = cpu->softirq_entered_ns ? &cpu->arriving[1] : &cpu->arriving[0];
    if (packet->socket == (uint64_t)sk) {
        uint64_t after_ns = bpf_ktime_get_ns() - packet->header.time_ns;
        packet->readable_after_ns = after_ns > UINT32_MAX ? 0 : after_ns ? after_ns : 1;
        emit_arriving(cpu, packet);
    } else if (sk->__sk_common.skc_family == AF_UNIX) {
        on_unix_readable(cpu, sk);
    } else if (sk->__sk_common.skc_state == TCP_LISTEN && socket_protocol(sk) == IPPROTO_TCP) {
        on_connection_queued(sk);
    } else if (socket_protocol(sk) == IPPROTO_UDP) {
        cpu->packets++;
        if (socket_selected(sk, 0))
            on_datagram(cpu, sk);
    } else if (!sk->sk_socket && sk->__sk_common.skc_state == TCP_ESTABLISHED &&
               socket_protocol(sk) == IPPROTO_TCP) {
        on_first_segment(cpu, sk);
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
    if (cpu && socket_selected((struct sock *)arguments[0], 0)) {
        cpu->transmit_socket = arguments[0];
        cpu->transmit_ns = bpf_ktime_get_ns();
    }
    return 0;
}

/* Only the datagram shows where an unconnected socket sends. */
INLINE void note_port_caller(struct sock *sk, struct sk_buff *skb)
{
    struct udp_header udp;
    uint32_t inode = config.port && !sk->__sk_common.skc_dport ? socket_inode(sk) : 0;
    if (inode && !bpf_probe_read_kernel(&udp, sizeof(udp), skb->head + skb->transport_header) &&
        bpf_ntohs(udp.destination) == config.port &&
        bpf_ntohs(udp.source) == sk->__sk_common.skc_num)
        *port_caller(inode) = inode;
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
    cpu->looped_ns = 0;
    int protocol = sk ? socket_protocol(sk) : 0;
    struct stamps *forwarded = forwarded_stamps(skb);
    if (forwarded && forwarded->is_followed)
        forwarded->queued_ns = bpf_ktime_get_ns();
    if (!protocol || forwarded)
        return 0;
    struct ids ids = in_softirq ? (struct ids){0} : current_ids();
    bool by_owner = process_selected(ids);
    if (protocol == IPPROTO_UDP)
        note_port_caller(sk, skb);
    if (!socket_selected(sk, by_owner ? sending_use(sk, ids) : 0))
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
    /* No hook may have shown the send call. TCP keeps data in pages, so this leaves out ACKs. */
    if (by_owner && (protocol == IPPROTO_UDP || skb->data_len))
        note_sender(cpu, ids, socket_role(sk, protocol), stamps->middle_ns);
    return 0;
}

/* Returns the size of the segment's data. */
INLINE int segment_range(struct sk_buff *skb, struct sock *sk, uint32_t *sequence)
{
    struct tcp_header tcp;
    unsigned char *start = skb->head + skb->transport_header;
    if (HAS_CASTS) {
        const volatile struct tcp_header *header = (void *)CAST(struct tcphdr, start);
        tcp = (struct tcp_header){header->source, header->destination, header->sequence, 0,
                                  header->offset, header->flags};
    } else {
        bpf_probe_read_kernel(&tcp, sizeof(tcp), start);
    }
    /* NAT may have changed one port; a tunnel's outer header has neither, nor has a failed read. */
    if (tcp.destination != sk->__sk_common.skc_dport &&
        bpf_ntohs(tcp.source) != sk->__sk_common.skc_num)
        return -1;
    *sequence = bpf_ntohl(tcp.sequence);
    return (tcp.flags & TCP_FLAG_SYN)
               ? -1
               : (int)(skb->len - (start - skb->data) - (tcp.offset >> 4) * 4);
}

INLINE uint8_t name_qdisc_device(struct net_device *device, char *name)
{
    if (!device->_tx->qdisc->enqueue)
        return 0;
    bpf_core_read_str(name, TRACE_NAME_SIZE, &device->name);
    return PACKET_HAS_QDISC;
}

INLINE void on_passed_on(struct trace_cpu *cpu, struct sk_buff *skb, struct net_device *device)
{
    struct stamps *stamps = forwarded_stamps(skb);
    cpu->passing_skb = stamps ? stamps->skb : 0;
    cpu->passing_is_followed = false;
    if (!stamps || !stamps->is_followed)
        return;
    EVENT(struct trace_hop, hop, bpf_ktime_get_ns(), TRACE_PASSED_ON, 0);
    hop.skb = stamps->skb;
    hop.queued_ns = stamps->queued_ns;
    hop.header.flags = name_qdisc_device(device, hop.device);
    EMIT_WITH_TAIL(cpu, hop, device, hop.header.flags & PACKET_HAS_QDISC);
}

SEC("tp_btf/net_dev_start_xmit")
int packet_leaves(uint64_t *arguments)
{
    struct sk_buff *skb = (struct sk_buff *)arguments[0];
    struct net_device *device = (struct net_device *)arguments[1];
    struct trace_cpu *cpu = this_cpu();
    if (!cpu)
        return 0;
    on_passed_on(cpu, skb, device);
    struct sock *sk = skb->sk;
    int protocol = sk ? socket_protocol(sk) : 0;
    if (!protocol || !socket_selected(sk, 0) || device->nd_net.net->ns.inum != socket_netns(sk))
        return 0;
    struct trace_flow flow = {0};
    uint32_t sequence = 0;
    int bytes = protocol == IPPROTO_TCP ? segment_range(skb, sk, &sequence)
                                        : datagram_flow(skb, sk, false, &flow);
    if (bytes <= 0)
        return 0;
    uint64_t address = as_number(skb);
    EVENT(struct trace_packet, packet, bpf_ktime_get_ns(), TRACE_LEFT, 0);
    packet_fill(&packet, cpu, sk, protocol, address, (uint64_t)skb->head, TRACE_LEFT);
    if (protocol == IPPROTO_TCP) {
        socket_flow(sk, protocol, &packet.flow);
        packet.sequence = sequence;
    } else {
        packet.flow = flow;
    }
    packet.bytes = bytes;
    packet.mark = skb->mark;
    packet.ifindex = device->ifindex;
    packet.header.flags |= cpu->queued_skb == address ? PACKET_LEFT_AT_ONCE : 0;
    packet.header.flags |= name_qdisc_device(device, packet.device);
    if (protocol == IPPROTO_UDP && packet.header.tid)
        copy_datagram(&packet, skb);
    cpu->passing_skb = address;
    cpu->passing_is_followed = true;
    EMIT_WITH_TAIL(cpu, packet, device, packet.header.flags & PACKET_HAS_QDISC);
    return 0;
}

SEC("fentry/skb_tstamp_tx")
int packet_on_wire(uint64_t *arguments)
{
    struct sk_buff *skb = (struct sk_buff *)arguments[0];
    struct skb_shared_hwtstamps *stamps = (struct skb_shared_hwtstamps *)arguments[1];
    struct trace_cpu *cpu = this_cpu();
    if (!config.reads_nic_stamps || !stamps || !cpu)
        return 0;
    struct sock *sk = skb->sk;
    if (!sk || !socket_protocol(sk) || !socket_selected(sk, 0))
        return 0;
    EVENT(struct trace_wire, wire, bpf_ktime_get_ns(), TRACE_ON_WIRE, 0);
    wire.skb = as_number(skb);
    wire.nic_ns = BPF_CORE_READ(stamps, hwtstamp);
    wire.netns = BPF_CORE_READ(skb, dev, nd_net.net, ns.inum);
    wire.ifindex = BPF_CORE_READ(skb, dev, ifindex);
    emit(cpu, &wire.header, sizeof(wire));
    return 0;
}
