/*
 * The plaintext that the probes of --tls report, until its connection takes it. A session is tied
 * to the connection that sends a record which it has made, and in no other way.
 */
#pragma once

#include "base/hash_table.h"
#include "kernel/tls_abi.h"
#include "requests/matcher.h"

/* One event, with what was seen of its plaintext. Whoever takes it frees it with free(). */
struct tls_piece {
    struct hash_link link;
    TAILQ_ENTRY(tls_piece) by_age, in_list;
    struct tls_session *session;
    struct trace_tls event;
    uint64_t position; /* for the taker */
    size_t seen_size;
    uint8_t seen[];
};

TAILQ_HEAD(tls_pieces, tls_piece);

/* A connection's end of it. Zero-initialise, and set the owner. */
struct tls_tie {
    void *owner;
    struct tls_session *session; /* NULL while there is none */
    bool was_cut;                /* so plaintext may be missing; the owner clears this */
};

/* NULL when memory runs out. */
struct tls_sessions *tls_sessions_new(void);
/* Cut every tie first. */
void tls_sessions_free(struct tls_sessions *sessions);
/* Returns the owner of a tie that now has a read to take, or NULL. */
void *tls_sessions_add(struct tls_sessions *sessions, const struct trace_tls *event,
                       struct seen_bytes seen);

/* Ties the session that made the record. NULL if none did. */
struct tls_piece *tls_take_record(struct tls_sessions *sessions, struct tls_tie *tie, uint32_t pid,
                                  uint64_t fingerprint);
/* These take the tied session's oldest, or give NULL. */
struct tls_piece *tls_take_next_record(struct tls_sessions *sessions, struct tls_tie *tie);
struct tls_piece *tls_take_read(struct tls_sessions *sessions, struct tls_tie *tie);
void tls_cut(struct tls_sessions *sessions, struct tls_tie *tie);

/* The process has TLS traffic that no session accounts for, so it may need probes. */
void tls_sessions_want(struct tls_sessions *sessions, uint32_t pid);
/* Takes one of those; 0 if there is none. */
uint32_t tls_sessions_take_wanted(struct tls_sessions *sessions);
/* Once for each encrypted connection. */
void tls_sessions_count(struct tls_sessions *sessions, const char *service, bool was_read);
/* Says how many were not read. */
void tls_sessions_report(const struct tls_sessions *sessions, const struct sink *sink);
