/*
 * The TLS records of one connection, and the plaintext of each. Plaintext has positions of its own,
 * and takes its stamps from the record that carried it.
 */
#pragma once

#include "requests/traced/tls_sessions.h"
#include "requests/traced/unread.h"

/* It lasts until the stream's next call. */
struct plaintext {
    struct byte_range range, wire; /* as in struct chunk */
    struct seen_bytes seen;
    struct inbound read; /* if it was read */
};

struct tls_stream;

bool tls_begins_record(struct seen_bytes seen);
/* tls_sessions_add() gives `owner` back. NULL when memory runs out. */
struct tls_stream *tls_stream_new(struct tls_sessions *sessions, void *owner);
void tls_stream_free(struct tls_stream *stream, const char *service);
/* Events were lost. */
void tls_stream_interrupt(struct tls_stream *stream);

/* These take ciphertext before the table does, and set the chunk's layer. */
void tls_stream_add_read(struct tls_stream *stream, struct chunk *chunk, const struct inbound *read,
                         const struct unread_queue *unread);
void tls_stream_add_send(struct tls_stream *stream, struct chunk *chunk, uint32_t pid);

/* What the program has read. The send that ties a session brings that session's earlier reads. */
bool tls_stream_next_read(struct tls_stream *stream, struct plaintext *out);
/* What is in the records that began in the last send. */
bool tls_stream_next_sent(struct tls_stream *stream, struct plaintext *out);
