/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The uprobes of --tls. They know no socket and no struct of a library's: each record that a
 * session makes is reported with its fingerprint, and the reader finds that again in what a socket
 * sends. Returns are probed at their instructions, since the kernel's own way replaces the return
 * address, which breaks exceptions, fibers and goroutines.
 */
#pragma once

#include "kernel/bpf/payloads.bpf.h"
#include "kernel/tls_abi.h"

/* Places among the saved registers, for C's arguments and for Go's. */
#ifdef WHYLATE_BPF_ARM64
enum {
    C_0,
    C_1,
    C_2,
    C_3
};
enum {
    GO_0,
    GO_1,
    GO_2,
    GO_3,
    GO_4,
    GO_5
};
enum {
    AT_RESULT = 0,
    AT_GOROUTINE = 28,
    AT_STACK = 31
};
#else
enum {
    C_0 = 14,
    C_1 = 13,
    C_2 = 12,
    C_3 = 11
};
enum {
    GO_0 = 10,
    GO_1 = 5,
    GO_2 = 11,
    GO_3 = 14,
    GO_4 = 13,
    GO_5 = 9
};
enum {
    AT_RESULT = 10,
    AT_GOROUTINE = 1,
    AT_STACK = 19
};
#endif

/* From further down a stack, a call is some other fiber's. */
#define TLS_CALL_DEPTH 16384
/* Longer plaintext is cut into records at a multiple of this. */
#define TLS_FRAGMENT_UNIT 512

struct tls_key {
    uint64_t pid, address;
};

enum tls_call_kind {
    TLS_READS,
    TLS_WRITES,
    TLS_ONLY_WRAPS, /* another probed call, which does the work */
};

struct tls_call {
    uint64_t session, buffer, size;
    uint64_t count; /* where the number of bytes is put, if it is not the result */
    uint64_t since_ns, outer, kind;
};

struct tls_writer {
    uint64_t bio;
    uint64_t hello, last_fingerprint;
    uint64_t sealed; /* of a write's bytes. One that is tried again starts with the same buffer */
};

/* The loader sizes them. */
#define TLS_MAP(name, value_type)            \
    struct {                                 \
        __uint(type, BPF_MAP_TYPE_LRU_HASH); \
        __uint(max_entries, 1);              \
        __type(key, struct tls_key);         \
        __type(value, value_type);           \
    } name SEC(".maps")

TLS_MAP(tls_calls, struct tls_call);     /* by stack pointer, or by goroutine */
TLS_MAP(tls_threads, uint64_t);          /* by tid: the stack pointer of its innermost call */
TLS_MAP(tls_writers, struct tls_writer); /* by session */
TLS_MAP(tls_bios, uint64_t);             /* the session that writes to each */

#define TLS_KEY(ids, address) (&(struct tls_key){(ids).pid, address})

INLINE void tls_emit(struct trace_tls *event, struct ids ids, uint64_t plaintext)
{
    struct trace_cpu *cpu = this_cpu();
    if (!cpu || !process_selected(ids))
        return;
    header_fill(&event->header, bpf_ktime_get_ns(), TRACE_TLS, ids.tid);
    event->pid = ids.pid;
    if (event->bytes)
        note_copied(&event->header, copy_buffer(event->header.time_ns, tls_payload_key(event),
                                                plaintext, PART(0, event->bytes)));
    emit(cpu, &event->header, sizeof(*event));
}

/* False unless the bytes begin with a whole record that has a fingerprint. */
INLINE bool tls_read_record(struct trace_tls *event, uint64_t address, uint32_t size)
{
    uint8_t head[TLS_HEAD_BYTES];
    if (size < sizeof(head) || bpf_probe_read_user(head, sizeof(head), (void *)address))
        return false;
    event->step = head[0] == TLS_HANDSHAKE ? TLS_GREETED : TLS_SEALED;
    event->record_bytes = tls_record_bytes(head);
    event->fingerprint = tls_fingerprint(head);
    return event->fingerprint && event->record_bytes && event->record_bytes <= size;
}

INLINE int ssl_enter(uint64_t *registers, enum tls_call_kind kind, uint64_t size, uint64_t count)
{
    struct ids ids = current_ids();
    uint64_t sp = registers[AT_STACK];
    struct tls_call call = {
        registers[C_0], registers[C_1], size, count, bpf_ktime_get_ns(), 0, kind};
    uint64_t *innermost = bpf_map_lookup_elem(&tls_threads, TLS_KEY(ids, ids.tid));
    if (!innermost) {
        bpf_map_update_elem(&tls_threads, TLS_KEY(ids, ids.tid), &sp, BPF_ANY);
    } else {
        call.outer = *innermost > sp ? *innermost : 0;
        *innermost = sp;
    }
    struct tls_call *outer =
        call.outer ? bpf_map_lookup_elem(&tls_calls, TLS_KEY(ids, call.outer)) : 0;
    if (outer && outer->session == call.session && outer->kind == kind)
        outer->kind = TLS_ONLY_WRAPS;
    bpf_map_update_elem(&tls_calls, TLS_KEY(ids, sp), &call, BPF_ANY);
    return 0;
}

SEC("uprobe")
int tls_ssl_reads(uint64_t *registers)
{
    return ssl_enter(registers, TLS_READS, (uint32_t)registers[C_2], 0);
}

SEC("uprobe")
int tls_ssl_reads_ex(uint64_t *registers)
{
    return ssl_enter(registers, TLS_READS, registers[C_2], registers[C_3]);
}

SEC("uprobe")
int tls_ssl_writes(uint64_t *registers)
{
    return ssl_enter(registers, TLS_WRITES, (uint32_t)registers[C_2], 0);
}

SEC("uprobe")
int tls_ssl_writes_ex(uint64_t *registers)
{
    return ssl_enter(registers, TLS_WRITES, registers[C_2], 0);
}

SEC("uprobe")
int tls_ssl_returns(uint64_t *registers)
{
    struct ids ids = current_ids();
    uint64_t sp = registers[AT_STACK];
    struct tls_call *found = bpf_map_lookup_elem(&tls_calls, TLS_KEY(ids, sp));
    if (!found)
        return 0;
    struct tls_call call = *found;
    bpf_map_delete_elem(&tls_calls, TLS_KEY(ids, sp));
    uint64_t *innermost = bpf_map_lookup_elem(&tls_threads, TLS_KEY(ids, ids.tid));
    if (innermost)
        *innermost = call.outer;
    int result = (int)registers[AT_RESULT];
    if (call.kind == TLS_WRITES && result > 0) {
        struct tls_writer *writer = bpf_map_lookup_elem(&tls_writers, TLS_KEY(ids, call.session));
        if (writer)
            writer->sealed = 0;
    }
    if (call.kind != TLS_READS || !call.size)
        return 0;
    uint64_t bytes = result > 0 ? result : 0;
    if (bytes && call.count)
        bpf_probe_read_user(&bytes, sizeof(bytes), (void *)call.count);
    struct trace_tls event = {.session = call.session,
                              .since_ns = call.since_ns,
                              .bytes = bytes,
                              .step = TLS_OPENED,
                              .fills_buffer = bytes == call.size};
    tls_emit(&event, ids, call.buffer);
    return 0;
}

/* How many of the `left` bytes of a write are in the record. 0 if the lengths do not add up. */
INLINE uint32_t ssl_plaintext_in(uint32_t record_bytes, uint64_t left)
{
    uint32_t body = record_bytes - TLS_HEADER_BYTES;
    uint32_t fragment = body - body % TLS_FRAGMENT_UNIT;
    if (tls_is_overhead(body - left))
        return left;
    return fragment < left && tls_is_overhead(body - fragment) ? fragment : 0;
}

INLINE struct tls_writer *ssl_writer(struct ids ids, uint64_t session)
{
    struct tls_writer *writer = bpf_map_lookup_elem(&tls_writers, TLS_KEY(ids, session));
    if (writer)
        return writer;
    bpf_map_update_elem(&tls_writers, TLS_KEY(ids, session), &(struct tls_writer){0}, BPF_NOEXIST);
    return bpf_map_lookup_elem(&tls_writers, TLS_KEY(ids, session));
}

INLINE void ssl_set_bio(struct ids ids, uint64_t session, uint64_t bio)
{
    struct tls_writer *writer = ssl_writer(ids, session);
    if (!writer)
        return;
    bpf_map_delete_elem(&tls_bios, TLS_KEY(ids, writer->bio));
    writer->bio = bio;
    if (bio)
        bpf_map_update_elem(&tls_bios, TLS_KEY(ids, bio), &session, BPF_ANY);
}

SEC("uprobe")
int tls_ssl_gets_bios(uint64_t *registers)
{
    ssl_set_bio(current_ids(), registers[C_0], registers[C_2]);
    return 0;
}

SEC("uprobe")
int tls_ssl_gets_write_bio(uint64_t *registers)
{
    ssl_set_bio(current_ids(), registers[C_0], registers[C_1]);
    return 0;
}

/*
 * Each record is written to a BIO, whether a socket or memory is behind that. SSL_do_handshake()
 * leaves by a jump, so it cannot be probed, and its hello is known by the BIO alone.
 */
SEC("uprobe")
int tls_bio_writes(uint64_t *registers)
{
    struct ids ids = current_ids();
    uint64_t *innermost = bpf_map_lookup_elem(&tls_threads, TLS_KEY(ids, ids.tid));
    struct tls_call *call = innermost && *innermost - registers[AT_STACK] <= TLS_CALL_DEPTH
                                ? bpf_map_lookup_elem(&tls_calls, TLS_KEY(ids, *innermost))
                                : 0;
    uint64_t *owner = bpf_map_lookup_elem(&tls_bios, TLS_KEY(ids, registers[C_0]));
    struct trace_tls event = {.session = owner ? *owner : call ? call->session : 0};
    if (!event.session || !tls_read_record(&event, registers[C_1], registers[C_2]))
        return 0;
    if (call && call->session != event.session)
        call = 0;
    if (event.step != TLS_GREETED && (!call || event.record_bytes != (uint32_t)registers[C_2]))
        return 0;
    struct tls_writer *writer = ssl_writer(ids, event.session);
    /* It comes again after a write that failed, and on its way through a chain of BIOs. */
    if (!writer || writer->last_fingerprint == event.fingerprint)
        return 0;
    uint64_t plaintext = 0;
    if (event.step == TLS_GREETED) {
        if (writer->hello == event.fingerprint)
            return 0;
        writer->hello = event.fingerprint;
        writer->sealed = 0;
    } else if (call && call->kind == TLS_WRITES) {
        plaintext = call->buffer + writer->sealed;
        if (writer->sealed < call->size)
            event.bytes = ssl_plaintext_in(event.record_bytes, call->size - writer->sealed);
        writer->sealed += event.bytes;
        event.step = event.bytes ? TLS_SEALED : TLS_MISSED;
    }
    writer->last_fingerprint = event.fingerprint;
    tls_emit(&event, ids, plaintext);
    return 0;
}

SEC("uprobe")
int tls_ssl_freed(uint64_t *registers)
{
    struct ids ids = current_ids();
    struct trace_tls event = {.session = registers[C_0], .step = TLS_FREED};
    ssl_set_bio(ids, event.session, 0);
    bpf_map_delete_elem(&tls_writers, TLS_KEY(ids, event.session));
    tls_emit(&event, ids, 0);
    return 0;
}

/* (*halfConn).encrypt(record, payload []byte, ...), where the record has only its header yet. */
SEC("uprobe")
int tls_go_encrypts(uint64_t *registers)
{
    struct ids ids = current_ids();
    uint8_t type = 0;
    bpf_probe_read_user(&type, sizeof(type), (void *)registers[GO_1]);
    struct tls_call call = {.buffer = registers[GO_4], .size = registers[GO_5]};
    if (type != TLS_DATA)
        call.size = 0;
    bpf_map_update_elem(&tls_calls, TLS_KEY(ids, registers[AT_GOROUTINE]), &call, BPF_ANY);
    return 0;
}

/* (*Conn).write(record []byte), which follows. It is entered again if its stack had to grow. */
SEC("uprobe")
int tls_go_writes(uint64_t *registers)
{
    struct ids ids = current_ids();
    struct tls_key key = {ids.pid, registers[AT_GOROUTINE]};
    struct tls_call *call = bpf_map_lookup_elem(&tls_calls, &key);
    if (!call)
        return 0;
    struct trace_tls event = {.session = registers[GO_0], .bytes = call->size};
    uint64_t plaintext = call->buffer;
    bpf_map_delete_elem(&tls_calls, &key);
    if (tls_read_record(&event, registers[GO_1], registers[GO_2]) &&
        event.bytes < event.record_bytes)
        tls_emit(&event, ids, plaintext);
    return 0;
}

/*
 * (*Conn).Read(b []byte), which may have begun long before the trace. Go's ABI gives arguments a
 * place in the caller's frame, where they are kept across calls.
 */
SEC("uprobe")
int tls_go_has_read(uint64_t *registers)
{
    struct {
        uint64_t session, buffer, size;
    } arguments;
    uint64_t bytes = registers[GO_0];
    if (!bytes ||
        bpf_probe_read_user(&arguments, sizeof(arguments), (uint64_t *)registers[AT_STACK] + 1) ||
        bytes > arguments.size)
        return 0;
    struct trace_tls event = {.session = arguments.session,
                              .bytes = bytes,
                              .step = TLS_OPENED,
                              .fills_buffer = bytes == arguments.size};
    tls_emit(&event, current_ids(), arguments.buffer);
    return 0;
}
