/* SPDX-License-Identifier: GPL-2.0-only */
/* With --feed: a datagram's sequence and time fields. */
#pragma once

#include "kernel/bpf/payloads.bpf.h"

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct numa_drop_counters {
    atomic_t drops0, drops1;
};

struct sock___drops {
    struct numa_drop_counters *sk_drop_counters; /* where newer kernels count UDP's */
};

#pragma clang attribute pop

INLINE uint32_t socket_drops(struct sock *sk)
{
    struct sock___drops *socket = (void *)sk;
    uint32_t drops = BPF_CORE_READ(sk, sk_drops.counter);
    if (!bpf_core_field_exists(socket->sk_drop_counters))
        return drops;
    struct numa_drop_counters *more = BPF_CORE_READ(socket, sk_drop_counters);
    return drops + BPF_CORE_READ(more, drops0.counter) + BPF_CORE_READ(more, drops1.counter);
}

INLINE void read_fields(struct trace_datagram *datagram, struct sk_buff *skb, struct sock *sk)
{
    uint32_t start = BPF_CORE_READ(skb, transport_header) + sizeof(struct udp_header);
    unsigned char *payload = BPF_CORE_READ(skb, head) + start;
    datagram->socket_drops = socket_drops(sk);
    /* What lies past the tail is in other pages. */
    datagram->has_fields =
        datagram->packet.bytes >= config.fields_end &&
        start + config.fields_end <= BPF_CORE_READ((struct sk_buff___linear *)skb, tail);
#pragma unroll
    for (int i = 0; i < TRACE_FIELDS; i++) {
        uint32_t size = config.fields[i].size;
        if (datagram->has_fields && size > 0 && size <= TRACE_FIELD_SIZE)
            bpf_probe_read_kernel(datagram->fields[i], size, payload + config.fields[i].offset);
    }
}
