/* What the probes on TLS libraries tell. A session is a library's object for one connection. */
#pragma once

#include "kernel/abi.h"

#define TLS_HEADER_BYTES 5
/* In a hello or an encrypted record, the eight bytes before this are random: its fingerprint. */
#define TLS_HEAD_BYTES 21

enum tls_record_type {
    TLS_CHANGE_CIPHER = 20,
    TLS_ALERT,
    TLS_HANDSHAKE,
    TLS_DATA,
};

/* Captures store these numbers: only append. */
enum tls_step {
    TLS_SEALED,  /* it has made a record, which is yet to be sent */
    TLS_GREETED, /* the same for a hello, so the session is a new one */
    TLS_OPENED,  /* a read has returned; with no bytes if no whole record was left */
    TLS_FREED,
    TLS_MISSED, /* a write has made a record whose plaintext is not known */
};

struct trace_tls {
    struct trace_header header;
    uint64_t session; /* its address */
    uint64_t fingerprint;
    uint64_t since_ns; /* when the read began; 0 if it reads its socket only for want of a record */
    uint32_t pid;
    uint32_t bytes; /* of plaintext */
    uint16_t record_bytes;
    uint8_t step;
    uint8_t fills_buffer; /* so the read may have left some of its record */
    uint32_t padding;
};

static inline uint32_t tls_payload_key(const struct trace_tls *event)
{
    return (uint32_t)(event->session >> 4) + event->header.tid + event->bytes;
}

/* With its header. 0 if that is no record's. */
static inline uint32_t tls_record_bytes(const uint8_t *header)
{
    uint32_t length = (uint32_t)header[3] << 8 | header[4];
    return header[0] >= TLS_CHANGE_CIPHER && header[0] <= TLS_DATA && header[1] == 3 &&
                   header[2] <= 3 && length && length <= 16384 + 2048
               ? TLS_HEADER_BYTES + length
               : 0;
}

/* 0 for a record that other connections may send too, such as a certificate. */
static inline uint64_t tls_fingerprint(const uint8_t *head)
{
    uint64_t fingerprint;
    __builtin_memcpy(&fingerprint, head + TLS_HEAD_BYTES - sizeof(fingerprint),
                     sizeof(fingerprint));
    uint8_t kind = head[TLS_HEADER_BYTES];
    return head[0] == TLS_DATA || (head[0] == TLS_HANDSHAKE && (kind == 1 || kind == 2) &&
                                   head[9] == 3 && head[6] == 0)
               ? fingerprint
               : 0;
}

/* What AEAD ciphers add to plaintext: ChaCha20 in TLS 1.2, any in TLS 1.3, and GCM in TLS 1.2. */
static inline int tls_is_overhead(uint64_t bytes)
{
    return bytes == 16 || bytes == 17 || bytes == 24;
}
