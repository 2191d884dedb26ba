/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Copies the bytes of traced sockets, for the matchers. Where it is not sure where they are, as
 * with io_uring's reads or a splice, it copies none.
 */
#pragma once

#include "kernel/bpf/sleeps.bpf.h"
#include "kernel/payload_abi.h"

#define MSG_OOB 0x1
#define MSG_TRUNC 0x20
#define MSG_SOCK_DEVMEM 0x2000000
#define IOVECS_MAX 256
#define SHORT_PIECE 256
#define MIDDLING_PIECE 1280
#define BATCH_READER_SLOTS 1024
#define LONG_SEND_SLOTS 4096
#define TURN_SLOTS 8192

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

enum iter_type {
    ITER_UBUF,
    ITER_IOVEC,
};

struct iov_iter___any {
    uint8_t iter_type; /* from Linux 5.14 */
    unsigned type;     /* before */
    unsigned long iov_offset;
    void *ubuf;
    const struct iovec *__iov; /* from Linux 6.4 */
    const struct iovec *iov;   /* before */
};

struct inet_connection_sock {
    const struct tcp_ulp_ops *icsk_ulp_ops;
};

struct tcp_sock___layered {
    struct inet_connection_sock inet_conn;
};

struct sk_buff___linear {
    unsigned tail;
};

#pragma clang attribute pop

/* The inodes of UDP sockets whose reads do not show their buffers. */
static uint32_t batch_readers[BATCH_READER_SLOTS];

/* The hook fires for each piece of a long send, and again for what a short one left. */
static struct long_send {
    uint32_t tag, copied_until;
} long_sends[LONG_SEND_SLOTS];

/* By flow and direction: where the other direction stood at the last long call. */
static uint32_t long_turns[TURN_SLOTS];

/*
 * The copying functions are global, so that the verifier checks each only once. On Linux 5.10
 * they can then take five numbers and no more, so these go above an event's key,
 */
#define FROM_PACKET (1ULL << 32)
#define FROM_USERS_LIST (1ULL << 33)
#define PAST_LANE (1ULL << 34)
#define MID_TURN (1ULL << 35)
/* and the offsets in a call's data at which to start and stop go together. */
#define PART(start, end) ((uint64_t)(start) << 32 | (uint32_t)(end))

enum copied {
    COPIED_TO_LANE = 1 << 0,
    COPIED_TO_RING = 1 << 1,
    COPY_STOPPED = 1 << 2,
};

INLINE int piece_fill(struct trace_payload *piece, uint64_t now, uint64_t source, uint64_t address,
                      uint32_t offset, uint64_t size)
{
    header_fill(&piece->header, now, TRACE_PAYLOAD, 0);
    piece->header.flags = (source & FROM_PACKET) ? PAYLOAD_OF_PACKET : 0;
    piece->header.size = PAYLOAD_EVENT_BYTES(size);
    piece->key = (uint32_t)source;
    piece->offset = offset;
    long failed = (source & FROM_PACKET) ? bpf_probe_read_kernel(piece->data, size, (void *)address)
                                         : bpf_probe_read_user(piece->data, size, (void *)address);
    piece->size = failed ? 0 : size;
    return failed ? COPY_STOPPED : 0;
}

/*
 * `room` is a constant. Bytes leave some of the ring to other events. Those far into a call or a
 * turn leave some to their starts, where most frames begin, and long starts to short calls.
 */
INLINE int copy_to_ring(uint64_t now, uint64_t source, uint64_t address, uint32_t offset,
                        uint64_t size, uint32_t room)
{
    void *ring = ring_of(bpf_get_smp_processor_id());
    bool is_start = offset < PAYLOAD_PIECE_MAX && !(source & MID_TURN);
    uint32_t sixteenths = !is_start ? 11 : room == PAYLOAD_PIECE_MAX ? 13 : 14;
    if (!ring || bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA) >
                     bpf_ringbuf_query(ring, BPF_RB_RING_SIZE) / 16 * sixteenths)
        return COPY_STOPPED;
    struct trace_payload *piece = bpf_ringbuf_reserve(ring, PAYLOAD_EVENT_BYTES(room), 0);
    if (!piece)
        return COPY_STOPPED;
    int stopped = piece_fill(piece, now, source, address, offset, size);
    bpf_ringbuf_submit(piece, BPF_RB_NO_WAKEUP);
    return COPIED_TO_RING | stopped;
}

/* Once a piece is in the ring, the rest must follow it there, to stay in order. */
INLINE uint64_t source_after(uint64_t source, int copied)
{
    return source | (uint64_t)(copied & COPIED_TO_RING) * (PAST_LANE / COPIED_TO_RING);
}

/* Returns enum copied. A piece in a lane is dated so that it comes before any in a ring. */
__attribute__((noinline)) int copy_piece(uint64_t now, uint64_t source, uint64_t address,
                                         uint32_t offset, uint64_t size)
{
    struct trace_cpu *cpu = this_cpu();
    if (!cpu || size > PAYLOAD_PIECE_MAX)
        return COPY_STOPPED;
    uint32_t bytes = PAYLOAD_EVENT_BYTES(size);
    uint32_t spare = size > SHORT_PIECE ? config.lane_pages * LANE_PAGE_BYTES / 2 : 0;
    struct trace_payload *piece =
        config.lane_pages && !(source & PAST_LANE)
            ? lane_enter(&cpu->lane, bpf_get_smp_processor_id(), bytes + spare, bytes)
            : 0;
    if (piece) {
        int stopped = piece_fill(piece, now - 1, source, address, offset, size);
        lane_leave(&cpu->lane, bytes);
        return COPIED_TO_LANE | stopped;
    }
    if (size <= SHORT_PIECE)
        return copy_to_ring(now, source, address, offset, size, SHORT_PIECE);
    if (size <= MIDDLING_PIECE)
        return copy_to_ring(now, source, address, offset, size, MIDDLING_PIECE);
    return copy_to_ring(now, source, address, offset, size, PAYLOAD_PIECE_MAX);
}

/* `origin` is where the call's first byte would be. */
__attribute__((noinline)) int copy_buffer(uint64_t now, uint64_t source, uint64_t origin,
                                          uint64_t part)
{
    uint32_t at = part >> 32, end = (uint32_t)part;
    int copied = 0;
#pragma clang loop unroll(disable)
    for (int i = 0; i < PAYLOAD_CALL_MAX / PAYLOAD_PIECE_MAX && at < end; i++) {
        uint32_t size = end - at < PAYLOAD_PIECE_MAX ? end - at : PAYLOAD_PIECE_MAX;
        copied |= copy_piece(now, source_after(source, copied), origin + at, at, size);
        if (copied & COPY_STOPPED)
            break;
        at += size;
    }
    return copied;
}

/* Of one iovec, whose first byte is the call's `at`th. Returns its size, above enum copied. */
__attribute__((noinline)) long copy_iovec(uint64_t now, uint64_t source, uint64_t address,
                                          uint64_t part, int64_t at)
{
    struct {
        uint64_t base, size;
    } iovec;
    if (((source & FROM_USERS_LIST)
             ? bpf_probe_read_user(&iovec, sizeof(iovec), (void *)address)
             : bpf_probe_read_kernel(&iovec, sizeof(iovec), (void *)address)))
        return COPY_STOPPED;
    int64_t start = part >> 32, end = (uint32_t)part, size = iovec.size & INT32_MAX;
    start = start > at ? start : at;
    end = end < at + size ? end : at + size;
    return size << 8 |
           (start < end ? copy_buffer(now, source, iovec.base - at, PART(start, end)) & 0xff : 0);
}

/* The call's data begins `lead` bytes into the list's first buffer. */
__attribute__((noinline)) int copy_iovecs(uint64_t now, uint64_t source, uint64_t list,
                                          uint64_t part, int64_t lead)
{
    int64_t at = -lead;
    int copied = 0;
#pragma clang loop unroll(disable)
    for (int i = 0; i < IOVECS_MAX && at < (uint32_t)part && !(copied & COPY_STOPPED); i++) {
        uint64_t result = copy_iovec(now, source_after(source, copied),
                                     list + i * 2 * sizeof(uint64_t), part, at);
        copied |= result & 0xff;
        at += result >> 8;
    }
    return copied | (at < (uint32_t)part ? COPY_STOPPED : 0);
}

/* The part of so many bytes, from stream position `start` on, that the reader has a use for. */
INLINE uint64_t wanted_part(const struct trace_flow *flow, bool is_sent, uint32_t start,
                            uint32_t bytes)
{
    struct trace_tables *shared = shared_tables();
    if (!shared || (flow->is_udp ? !config.copies_datagrams : !config.copies_streams))
        return 0;
    uint32_t tag = flow_tag(flow), skipped = 0;
    uint32_t most = flow->is_udp ? PAYLOAD_DATAGRAM_MAX : PAYLOAD_CALL_MAX;
    const struct payload_limit *limit = &shared->payload_limits[limit_slot(tag)];
    if (limit->tag == tag) {
        uint32_t until = limit->skips_until[is_sent];
        most = limit->most[is_sent] < most ? limit->most[is_sent] : most;
        skipped = until && (int32_t)(until - start) > 0 ? until - start : 0;
    }
    if (!most || skipped >= bytes)
        return 0;
    return PART(skipped, bytes - skipped < most ? bytes : skipped + most);
}

/* MID_TURN for a long call that follows another, with no data the other way between them. */
INLINE uint64_t turn_flag(const struct trace_call *call, bool is_sent, uint32_t other_position)
{
    if (call->bytes <= MIDDLING_PIECE)
        return 0;
    uint32_t *last = &long_turns[(limit_slot(flow_tag(&call->flow)) * 2 + is_sent) % TURN_SLOTS];
    if (*last == other_position)
        return MID_TURN;
    *last = other_position;
    return 0;
}

/* The event must be taken after its bytes, even from another queue. */
INLINE void note_copied(struct trace_header *event, int copied)
{
    if (copied & (COPIED_TO_LANE | COPIED_TO_RING))
        event->flags |= HAS_PAYLOAD;
    if ((copied & COPIED_TO_RING) && config.lane_pages)
        event->time_ns = bpf_ktime_get_ns() + 1;
}

/* With kernel TLS, what the program reads is not what the stream holds. */
INLINE bool is_layered(struct tcp_sock *tcp)
{
    return tcp && ((struct tcp_sock___layered *)tcp)->inet_conn.icsk_ulp_ops;
}

INLINE uint32_t *batch_reader(uint32_t inode)
{
    return &batch_readers[inode % BATCH_READER_SLOTS];
}

enum read_into {
    READ_INTO_UNKNOWN,
    READ_INTO_BUFFER,
    READ_INTO_LIST,
};

/* By the arguments of the current call. The hooks have no room to inline this. */
static __attribute__((noinline)) enum read_into read_destination(uint64_t file, uint64_t *address)
{
    struct current_call current = current_call();
    bool is_plain = current.call == SYSCALL_read || current.call == SYSCALL_recvfrom;
    if (!is_plain && current.call != SYSCALL_readv && current.call != SYSCALL_preadv2 &&
        current.call != SYSCALL_recvmsg)
        return READ_INTO_UNKNOWN;
    /* io_uring, and file systems, read sockets in the course of calls that name something else. */
    if (file != (uint64_t)file_of(current.arguments[0]))
        return READ_INTO_UNKNOWN;
    *address = current.arguments[1];
    /* In struct msghdr, the list follows the address and its size. */
    if (current.call == SYSCALL_recvmsg &&
        bpf_probe_read_user(address, sizeof(*address), (uint64_t *)current.arguments[1] + 2))
        return READ_INTO_UNKNOWN;
    return is_plain ? READ_INTO_BUFFER : READ_INTO_LIST;
}

/* The program's buffer has just been filled. */
INLINE void copy_read(struct trace_call *call, struct sock *sk, struct tcp_sock *tcp, int flags)
{
    uint64_t part = wanted_part(&call->flow, false, call->position - call->bytes, call->bytes);
    struct socket *socket = sk->sk_socket;
    if (!part || !socket || (flags & (MSG_OOB | MSG_TRUNC | MSG_SOCK_DEVMEM)) || is_layered(tcp))
        return;
    uint64_t address = 0;
    enum read_into into = read_destination(as_number(socket->file), &address);
    uint64_t now = call->header.time_ns, source = call_payload_key(call);
    source |= tcp ? turn_flag(call, false, call->written) : 0;
    if (into == READ_INTO_BUFFER)
        note_copied(&call->header, copy_buffer(now, source, address, part));
    else if (into == READ_INTO_LIST)
        note_copied(&call->header, copy_iovecs(now, source | FROM_USERS_LIST, address, part, 0));
    else if (!tcp)
        *batch_reader(call->inode) = call->inode;
}

INLINE bool iterates_list(struct iov_iter___any *iterator)
{
    static const unsigned list_before_5_14 = 4, direction = 1;
    if (!bpf_core_field_exists(iterator->iter_type))
        return (iterator->type & ~direction) == list_before_5_14;
    return iterator->iter_type == bpf_core_enum_value(enum iter_type, ITER_IOVEC);
}

INLINE int copy_iterator(uint64_t now, uint64_t source, struct iov_iter___any *iterator,
                         uint64_t part)
{
    uint64_t lead = iterator->iov_offset;
    if (bpf_core_enum_value_exists(enum iter_type, ITER_UBUF) &&
        iterator->iter_type == bpf_core_enum_value(enum iter_type, ITER_UBUF))
        return copy_buffer(now, source, as_number(iterator->ubuf) + lead, part);
    if (!iterates_list(iterator))
        return COPY_STOPPED;
    const void *list = bpf_core_field_exists(iterator->__iov) ? iterator->__iov : iterator->iov;
    return copy_iovecs(now, source, as_number(list), part, lead);
}

/* TCP's. What is left of the call is about to be read from the program's memory. */
INLINE void copy_send(struct trace_call *call, struct tcp_sock *tcp, struct msghdr *message)
{
    uint64_t part = wanted_part(&call->flow, true, call->position, call->bytes);
    if (!part)
        return;
    uint32_t tag = flow_tag(&call->flow), start = part >> 32, end = (uint32_t)part;
    struct long_send *last = &long_sends[limit_slot(tag) % LONG_SEND_SLOTS];
    bool is_long = call->bytes > PAYLOAD_PIECE_MAX;
    uint32_t repeated = is_long && last->tag == tag ? last->copied_until - call->position : 0;
    if (repeated > start && repeated <= start + PAYLOAD_CALL_MAX)
        start = repeated;
    if (start >= end)
        return;
    uint64_t source = call_payload_key(call) | turn_flag(call, true, tcp->copied_seq);
    int copied =
        copy_iterator(call->header.time_ns, source, (void *)&message->msg_iter, PART(start, end));
    note_copied(&call->header, copied);
    if (is_long && !(copied & COPY_STOPPED))
        *last = (struct long_send){tag, call->position + end};
}

/* What lies past the tail is in other pages. */
INLINE void copy_datagram(struct trace_packet *packet, struct sk_buff *skb)
{
    uint32_t size = wanted_part(&packet->flow, packet->header.kind == TRACE_LEFT, 0, packet->bytes);
    if (!size)
        return;
    uint32_t start = BPF_CORE_READ(skb, transport_header) + sizeof(struct udp_header);
    uint32_t tail = BPF_CORE_READ((struct sk_buff___linear *)skb, tail);
    if (tail > start)
        note_copied(&packet->header,
                    copy_piece(packet->header.time_ns, packet_payload_key(packet) | FROM_PACKET,
                               (uint64_t)BPF_CORE_READ(skb, head) + start, 0,
                               size < tail - start ? size : tail - start));
}
