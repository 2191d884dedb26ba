#include "requests/traced/tls_stream.h"

#include <stdlib.h>
#include <string.h>

#define OVERHEAD_IN_1_3 17
#define FINISHED_BYTES 16
#define FINISHED_BODY_MAX 96
/* An alert or a key update, which may be made outside the probed calls. */
#define CONTROL_BYTES_MAX (TLS_HEADER_BYTES + 5 + OVERHEAD_IN_1_3)
#define SET_UP_RECORDS_MAX 16
#define RECORDS_MAX 4096

/* Follows the records that go one way. */
struct scanner {
    uint64_t next; /* where one begins; 0 if that is not known */
    uint8_t head[TLS_HEAD_BYTES];
    uint8_t have; /* of that record's head */
    uint8_t last_type;
    bool has_data;
    uint64_t plaintext_end;
};

/* One that the socket has given, at least in part, and that the program may not have read. */
struct read_record {
    TAILQ_ENTRY(read_record) in_list;
    struct byte_range wire;
    uint64_t taken; /* of its plaintext */
    struct inbound read;
};

struct tls_stream {
    struct tls_sessions *sessions;
    struct tls_tie tie;
    struct scanner in, out;
    TAILQ_HEAD(read_records, read_record) records;
    size_t record_count;
    struct inbound last_read;
    int64_t tied_ns; /* until the reads from before then have been given; else 0 */
    struct tls_pieces sent;
    struct tls_piece *given;
    uint32_t overhead, set_up_records;
    bool has_other_cipher, was_read;
};

enum scanned {
    SCANNED_ALL,
    SCANNED_RECORD,
    SCANNED_UNSEEN,
    SCANNED_BAD,
};

bool tls_begins_record(struct seen_bytes seen)
{
    return !seen.offset && seen.size >= TLS_HEADER_BYTES && tls_record_bytes(seen.bytes);
}

struct tls_stream *tls_stream_new(struct tls_sessions *sessions, void *owner)
{
    struct tls_stream *stream = malloc(sizeof(*stream));
    if (!stream)
        return NULL;
    *stream = (struct tls_stream){sessions, {.owner = owner}, .overhead = OVERHEAD_IN_1_3};
    TAILQ_INIT(&stream->records);
    TAILQ_INIT(&stream->sent);
    return stream;
}

/* NOLINTBEGIN(clang-analyzer-unix.Malloc): it does not see that TAILQ_REMOVE changes the head. */
static void drop_record(struct tls_stream *stream)
{
    struct read_record *oldest = TAILQ_FIRST(&stream->records);
    TAILQ_REMOVE(&stream->records, oldest, in_list);
    stream->record_count--;
    free(oldest);
}

static bool was_whole_by(const struct read_record *record, int64_t time_ns)
{
    return record && record->read.position + record->read.bytes >= record->wire.end &&
           record->read.read_ns <= time_ns;
}

static void drop_records_until(struct tls_stream *stream, int64_t time_ns)
{
    while (was_whole_by(TAILQ_FIRST(&stream->records), time_ns))
        drop_record(stream);
}

/* The piece lasts until the next is given. */
static struct tls_piece *give(struct tls_stream *stream, struct tls_piece *piece)
{
    free(stream->given);
    return stream->given = piece;
}

static struct tls_piece *take_sent(struct tls_stream *stream)
{
    struct tls_piece *piece = TAILQ_FIRST(&stream->sent);
    if (piece)
        TAILQ_REMOVE(&stream->sent, piece, in_list);
    return give(stream, piece);
}

static void cut(struct tls_stream *stream)
{
    tls_cut(stream->sessions, &stream->tie);
    while (take_sent(stream))
        continue;
}

void tls_stream_interrupt(struct tls_stream *stream)
{
    cut(stream);
    while (stream->record_count)
        drop_record(stream);
    stream->in.next = stream->out.next = 0;
}

void tls_stream_free(struct tls_stream *stream, const char *service)
{
    if (!stream)
        return;
    if (stream->was_read || (stream->in.has_data && stream->out.has_data && !stream->tie.session))
        tls_sessions_count(stream->sessions, service, stream->was_read);
    tls_stream_interrupt(stream);
    free(stream);
}

static enum scanned gather(struct scanner *scanner, const struct chunk *chunk, size_t wanted)
{
    const struct seen_bytes *seen = chunk->seen;
    for (; scanner->have < wanted; scanner->have++) {
        uint64_t at = scanner->next + scanner->have, into = at - chunk->range.start - seen->offset;
        if (at >= chunk->range.end)
            return SCANNED_ALL;
        if (into >= seen->size)
            return SCANNED_UNSEEN;
        scanner->head[scanner->have] = seen->bytes[into];
    }
    return SCANNED_RECORD;
}

/* Fills the head of the next record: only its header, unless the fingerprint is wanted. */
static enum scanned scan(struct scanner *scanner, const struct chunk *chunk, bool wants_fingerprint)
{
    enum scanned scanned = gather(scanner, chunk, TLS_HEADER_BYTES);
    if (scanned != SCANNED_RECORD)
        return scanned;
    uint32_t size = tls_record_bytes(scanner->head);
    return !size                                         ? SCANNED_BAD
           : wants_fingerprint && size >= TLS_HEAD_BYTES ? gather(scanner, chunk, TLS_HEAD_BYTES)
                                                         : SCANNED_RECORD;
}

static void begin_scan(struct scanner *scanner, const struct chunk *chunk)
{
    if (scanner->next)
        return;
    scanner->next = chunk->range.start;
    scanner->have = 0;
}

static struct byte_range pass(struct scanner *scanner, uint32_t size)
{
    scanner->next += size;
    scanner->have = 0;
    return (struct byte_range){scanner->next - size, scanner->next};
}

/* In TLS 1.2, a Finished follows the change of cipher, and its length shows the kind of cipher. */
static void note_record(struct tls_stream *stream, struct scanner *scanner, uint32_t pid)
{
    uint8_t type = scanner->head[0];
    uint32_t body = tls_record_bytes(scanner->head) - TLS_HEADER_BYTES;
    if (scanner->last_type == TLS_CHANGE_CIPHER && type == TLS_HANDSHAKE &&
        body <= FINISHED_BODY_MAX) {
        stream->overhead = body - FINISHED_BYTES;
        stream->has_other_cipher = !tls_is_overhead(stream->overhead);
    }
    scanner->last_type = type;
    scanner->has_data |= type == TLS_DATA;
    if (stream->has_other_cipher)
        cut(stream);
    else if (!stream->tie.session)
        tls_sessions_want(stream->sessions, pid);
}

static void set_layer(struct tls_stream *stream, struct chunk *chunk)
{
    chunk->layer = stream->tie.session && !stream->tie.was_cut ? LAYER_CIPHERTEXT : LAYER_WIRE;
    stream->tie.was_cut = false;
}

static void stamp(struct read_record *record, const struct inbound *read,
                  const struct unread_queue *unread, enum taking how)
{
    struct inbound part = *read;
    struct byte_range range = {max_size(record->wire.start, read->position),
                               min_size(record->wire.end, read->position + read->bytes)};
    unread_stamp(unread, range, true, &part);
    inbound_add(&record->read, &part, how);
}

static struct read_record *add_record(struct tls_stream *stream, struct byte_range wire)
{
    if (stream->record_count == RECORDS_MAX) {
        cut(stream); /* the program reads in some way that is not probed */
        drop_record(stream);
    }
    struct read_record *record = malloc(sizeof(*record));
    if (!record)
        return NULL;
    *record = (struct read_record){.wire = wire};
    TAILQ_INSERT_TAIL(&stream->records, record, in_list);
    stream->record_count++;
    return record;
}

void tls_stream_add_read(struct tls_stream *stream, struct chunk *chunk, const struct inbound *read,
                         const struct unread_queue *unread)
{
    struct scanner *in = &stream->in;
    struct read_record *record = TAILQ_LAST(&stream->records, read_records);
    if (record && record->wire.end > chunk->range.start)
        stamp(record, read, unread, TAKING_MORE);
    stream->last_read = *read;
    unread_stamp(unread, chunk->range, true, &stream->last_read);
    begin_scan(in, chunk);
    enum scanned scanned;
    while ((scanned = scan(in, chunk, false)) == SCANNED_RECORD) {
        note_record(stream, in, read->pid);
        struct byte_range wire = pass(in, tls_record_bytes(in->head));
        if (in->last_type == TLS_DATA && (record = add_record(stream, wire)) != NULL)
            stamp(record, read, unread, TAKING_FIRST);
    }
    if (scanned != SCANNED_ALL)
        in->next = 0;
    set_layer(stream, chunk);
}

/* The piece of the record whose head has been scanned; NULL if no session made it. */
static struct tls_piece *find_sent(struct tls_stream *stream, uint32_t pid)
{
    struct scanner *out = &stream->out;
    uint64_t fingerprint = out->have == TLS_HEAD_BYTES ? tls_fingerprint(out->head) : 0;
    bool was_tied = stream->tie.session;
    struct tls_piece *piece =
        fingerprint && !stream->has_other_cipher
            ? tls_take_record(stream->sessions, &stream->tie, pid, fingerprint)
            : NULL;
    if (piece && !was_tied)
        stream->tied_ns = (int64_t)piece->event.header.time_ns;
    /* In TLS 1.3, the rest of a handshake and its tickets look like data. */
    if (!piece && out->head[0] == TLS_DATA && tls_record_bytes(out->head) > CONTROL_BYTES_MAX &&
        (out->plaintext_end || !TAILQ_EMPTY(&stream->sent) ||
         ++stream->set_up_records > SET_UP_RECORDS_MAX))
        cut(stream);
    note_record(stream, out, pid);
    return piece;
}

/* False once the chunk has no more. A record that was not seen is the next that its session made.
 */
static bool add_sent_record(struct tls_stream *stream, const struct chunk *chunk, uint32_t pid)
{
    struct scanner *out = &stream->out;
    enum scanned scanned = scan(out, chunk, true);
    if (scanned == SCANNED_ALL)
        return false;
    struct tls_piece *piece = scanned == SCANNED_RECORD ? find_sent(stream, pid)
                              : scanned == SCANNED_UNSEEN
                                  ? tls_take_next_record(stream->sessions, &stream->tie)
                                  : NULL;
    if (!piece && scanned != SCANNED_RECORD) {
        cut(stream);
        out->next = 0;
        return false;
    }
    uint64_t position =
        pass(out, piece ? piece->event.record_bytes : tls_record_bytes(out->head)).start;
    if (piece && piece->event.step == TLS_MISSED && piece->event.record_bytes > CONTROL_BYTES_MAX)
        cut(stream);
    if (!piece || !piece->event.bytes) {
        free(piece);
        return true;
    }
    piece->position = position;
    stream->overhead = piece->event.record_bytes - TLS_HEADER_BYTES - piece->event.bytes;
    TAILQ_INSERT_TAIL(&stream->sent, piece, in_list);
    return true;
}

void tls_stream_add_send(struct tls_stream *stream, struct chunk *chunk, uint32_t pid)
{
    chunk->wire = (struct byte_range){chunk->range.start, stream->out.next};
    begin_scan(&stream->out, chunk);
    while (add_sent_record(stream, chunk, pid))
        continue;
    /* What was read before this belongs to a turn that is now answered. */
    if (!stream->tie.session || stream->tie.was_cut) {
        drop_records_until(stream, INT64_MAX);
        stream->last_read.tid = 0;
    }
    set_layer(stream, chunk);
}

static void fill(struct tls_stream *stream, struct scanner *scanner, struct plaintext *out)
{
    const struct tls_piece *piece = stream->given;
    out->range.start = scanner->plaintext_end;
    out->range.end = scanner->plaintext_end += piece->event.bytes;
    out->seen = (struct seen_bytes){0, piece->seen, piece->seen_size};
    stream->was_read = true;
}

bool tls_stream_next_sent(struct tls_stream *stream, struct plaintext *out)
{
    const struct tls_piece *piece = take_sent(stream);
    if (!piece)
        return false;
    out->wire = (struct byte_range){piece->position, piece->position + piece->event.record_bytes};
    fill(stream, &stream->out, out);
    return true;
}

static int64_t plaintext_left(const struct tls_stream *stream, const struct read_record *record)
{
    return (int64_t)(record->wire.end - record->wire.start - TLS_HEADER_BYTES - stream->overhead -
                     record->taken);
}

/*
 * A read returns bytes of one record, and all that are left of it if there is room. In TLS 1.3,
 * tickets and the handshake's end look like data, and only their lengths tell them apart.
 */
static struct read_record *find_read(struct tls_stream *stream, const struct trace_tls *event)
{
    struct read_record *found = NULL;
    for (struct read_record *record = TAILQ_FIRST(&stream->records);
         was_whole_by(record, (int64_t)event->header.time_ns);
         record = TAILQ_NEXT(record, in_list)) {
        int64_t left = plaintext_left(stream, record);
        if (left == event->bytes || (left > event->bytes && event->fills_buffer))
            return record;
        found = !found && left > event->bytes ? record : found;
    }
    return found;
}

/* False if it is left out. */
static bool place_read(struct tls_stream *stream, const struct trace_tls *event,
                       struct plaintext *out)
{
    const struct inbound *last = &stream->last_read;
    int64_t now_ns = (int64_t)event->header.time_ns;
    /* A library reads its socket only when it has no whole record. */
    if (last->tid == event->header.tid && last->read_ns > (int64_t)event->since_ns &&
        last->read_ns <= now_ns)
        drop_records_until(stream, last->read_ns - 1);
    if (!event->bytes) {
        drop_records_until(stream, now_ns);
        return false;
    }
    struct read_record *record = find_read(stream, event);
    if (!record) {
        /* Its record was not seen, but had come by the last packet of the last read. */
        out->read = *last;
        out->read.first = last->last;
        out->read.starved_ns = out->read.repair_ns = 0;
        out->wire = (struct byte_range){last->position, last->position + last->bytes};
        return last->tid && now_ns >= stream->tied_ns;
    }
    while (TAILQ_FIRST(&stream->records) != record)
        drop_record(stream);
    out->read = record->read;
    out->wire = (struct byte_range){record->wire.start + record->taken, record->wire.end};
    record->taken += event->bytes;
    record->read.repair_ns = 0; /* it counts once */
    if (!event->fills_buffer || plaintext_left(stream, record) <= 0)
        drop_record(stream);
    return true;
}

bool tls_stream_next_read(struct tls_stream *stream, struct plaintext *out)
{
    while (give(stream, tls_take_read(stream->sessions, &stream->tie))) {
        if (place_read(stream, &stream->given->event, out)) {
            fill(stream, &stream->in, out);
            return true;
        }
    }
    /* Any other records from before were read with no probe in place. */
    drop_records_until(stream, stream->tied_ns);
    stream->tied_ns = 0;
    return false;
}
/* NOLINTEND(clang-analyzer-unix.Malloc) */
