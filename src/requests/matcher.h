/*
 * A matcher says which request each byte of a connection belongs to. It is given every chunk in
 * order, and answers through table.h. It does no I/O, and never learns whether the bytes were
 * traced or captured.
 */
#pragma once

#include "model/record.h"
#include "requests/link_mode.h"
#include "requests/request.h"

struct request_table;

struct connection_facts {
    const struct sink *sink; /* for warnings */
    const char *service;
    enum link_mode link_mode;
    bool is_new;         /* its handshake was seen */
    bool is_udp;         /* so each chunk is a whole datagram */
    bool takes_turns;    /* its protocol is known to */
    struct names *names; /* for operations */
    int64_t watched_ns;  /* since when its bytes would have been seen */
    bool offers_tls;     /* --tls could have been given */
};

/* Whether data set out before its sender could have had all that the other party had sent. */
enum crossing {
    CROSSING_UNKNOWN,
    CROSSING_NONE,
    CROSSING_SEEN,
};

/* A part of a chunk's payload. */
struct seen_bytes {
    uint64_t offset; /* from the chunk's start */
    const uint8_t *bytes;
    size_t size;
};

enum layer {
    LAYER_WIRE,
    LAYER_CIPHERTEXT, /* whose plaintext comes in chunks of its own */
    LAYER_PLAINTEXT,  /* of one record, with positions of its own */
};

/* What one read, send call or captured segment carried. */
struct chunk {
    enum party from;
    struct byte_range range;
    const struct seen_bytes *seen; /* in order, and apart */
    size_t seen_count;
    int64_t first_ns, last_ns; /* when it was written, or when its packets came */
    int64_t now_ns;
    int64_t pause_ns; /* for how long its sender had surely had nothing to send */
    uint32_t tid;     /* that wrote it; 0 if that is unknown */
    enum crossing crossing;
    bool continues_write; /* of the party's last chunk */
    enum layer layer;
    /*
     * Positions on the wire. Of plaintext: from its place in its record to that record's end. Of
     * ciphertext: those whose plaintext came before, as when a send is tried again.
     */
    struct byte_range wire;
};

/* Why a connection's open requests get no more bytes. */
struct ending {
    enum outcome outcome; /* for those that are unfinished; OUTCOME_OK if bytes were missed */
    int64_t end_ns;
    int64_t closed_ns; /* when `closer` closed its end; 0 if neither has */
    enum party closer;
};

/* How much of a party's payload its matcher can use. */
enum appetite {
    APPETITE_NONE,  /* it is encrypted, or of no known protocol */
    APPETITE_TASTE, /* enough to recognise a protocol by */
    APPETITE_HEADS, /* so far, frames have begun only near the start of a chunk */
    APPETITE_ALL,
};

struct matcher {
    /* Of zeroed memory: for each connection, and for what all of them learn together. */
    size_t state_size, shared_size;
    /* Its arguments last as long as `state`. */
    void (*begin)(void *state, void *shared, struct request_table *table,
                  const struct connection_facts *facts);
    void (*add)(void *state, const struct chunk *chunk);
    /* How long a silence ends the requests. */
    int64_t (*patience_ns)(void *state);
    /* False for a one-way stream, such as a log. */
    bool (*expects_replies)(void *state);
    /* The table closes whatever this leaves open. More chunks may follow. */
    void (*end)(void *state, const struct ending *ending);
    /* These may be NULL. */
    enum appetite (*appetite)(void *state, enum party party);
    uint64_t (*skips_until)(void *state, enum party party);
    void (*clean_up)(void *state);
    void (*clean_up_shared)(void *shared);
};
