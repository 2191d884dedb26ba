#include "requests/traced/tls_sessions.h"

#include <stdlib.h>
#include <string.h>

#include "base/units.h"

/* Plaintext of sockets that are not traced is never taken. */
#define KEPT_BYTES_MAX (32 * MIB)
#define KEPT_NS (60 * SECOND)
#define WANTED_MAX 64

struct tls_session {
    struct hash_link link;
    uint64_t address;
    uint32_t pid;
    bool is_gone; /* so its address may be another's */
    struct tls_tie *tie;
    struct tls_pieces records, reads;
};

struct tls_sessions {
    struct hash_table by_address, by_fingerprint;
    struct tls_pieces by_age;
    size_t kept_bytes, wanted_count;
    uint32_t wanted[WANTED_MAX];
    uint64_t connections, unread;
    const char *unread_service;
};

/* NOLINTBEGIN(clang-analyzer-unix.Malloc): it does not see that TAILQ_REMOVE changes the head. */
struct tls_sessions *tls_sessions_new(void)
{
    struct tls_sessions *sessions = calloc(1, sizeof(*sessions));
    if (sessions)
        TAILQ_INIT(&sessions->by_age);
    return sessions;
}

static void forget_address(struct tls_sessions *sessions, struct tls_session *session)
{
    if (!session->is_gone)
        hash_table_remove(&sessions->by_address, &session->link);
    session->is_gone = true;
}

static void free_if_unused(struct tls_sessions *sessions, struct tls_session *session)
{
    if (session->tie || !TAILQ_EMPTY(&session->records) || !TAILQ_EMPTY(&session->reads))
        return;
    forget_address(sessions, session);
    free(session);
}

static bool is_read(const struct tls_piece *piece)
{
    return piece->event.step == TLS_OPENED;
}

static struct tls_piece *take(struct tls_sessions *sessions, struct tls_piece *piece)
{
    if (!piece)
        return NULL;
    struct tls_session *session = piece->session;
    TAILQ_REMOVE(&sessions->by_age, piece, by_age);
    TAILQ_REMOVE(is_read(piece) ? &session->reads : &session->records, piece, in_list);
    if (!is_read(piece))
        hash_table_remove(&sessions->by_fingerprint, &piece->link);
    sessions->kept_bytes -= sizeof(*piece) + piece->seen_size;
    free_if_unused(sessions, session);
    return piece;
}

void tls_cut(struct tls_sessions *sessions, struct tls_tie *tie)
{
    struct tls_session *session = tie->session;
    if (!session)
        return;
    tie->session = NULL;
    tie->was_cut = true;
    session->tie = NULL;
    free_if_unused(sessions, session);
}

static void drop_oldest(struct tls_sessions *sessions)
{
    struct tls_piece *oldest = TAILQ_FIRST(&sessions->by_age);
    if (oldest->session->tie && oldest->event.bytes)
        tls_cut(sessions, oldest->session->tie);
    free(take(sessions, oldest));
}

void tls_sessions_free(struct tls_sessions *sessions)
{
    if (!sessions)
        return;
    while (!TAILQ_EMPTY(&sessions->by_age))
        drop_oldest(sessions);
    hash_table_free(&sessions->by_address, NULL);
    hash_table_free(&sessions->by_fingerprint, NULL);
    free(sessions);
}

/* NULL if the session is freed, or memory runs out. */
static struct tls_session *session_of(struct tls_sessions *sessions, const struct trace_tls *event)
{
    uint32_t hash = hash_u64(event->session + event->pid);
    struct tls_session *session = hash_table_first(&sessions->by_address, hash);
    while (session && (session->address != event->session || session->pid != event->pid))
        session = hash_table_next(&session->link);
    if (session && event->step != TLS_GREETED && event->step != TLS_FREED)
        return session;
    if (session)
        forget_address(sessions, session);
    if (event->step == TLS_FREED || !(session = malloc(sizeof(*session))))
        return NULL;
    *session = (struct tls_session){.address = event->session, .pid = event->pid};
    TAILQ_INIT(&session->records);
    TAILQ_INIT(&session->reads);
    hash_table_add(&sessions->by_address, &session->link, hash);
    return session;
}

void *tls_sessions_add(struct tls_sessions *sessions, const struct trace_tls *event,
                       struct seen_bytes seen)
{
    for (const struct tls_piece *oldest;
         (oldest = TAILQ_FIRST(&sessions->by_age)) != NULL &&
         (sessions->kept_bytes > KEPT_BYTES_MAX ||
          (int64_t)(event->header.time_ns - oldest->event.header.time_ns) > KEPT_NS);)
        drop_oldest(sessions);
    struct tls_session *session = session_of(sessions, event);
    if (!session)
        return NULL;
    size_t size = seen.offset ? 0 : seen.size;
    struct tls_piece *piece = malloc(sizeof(*piece) + size);
    if (!piece) {
        session->tie ? tls_cut(sessions, session->tie) : free_if_unused(sessions, session);
        return NULL;
    }
    *piece = (struct tls_piece){.session = session, .event = *event, .seen_size = size};
    if (size)
        memcpy(piece->seen, seen.bytes, size);
    sessions->kept_bytes += sizeof(*piece) + size;
    TAILQ_INSERT_TAIL(&sessions->by_age, piece, by_age);
    TAILQ_INSERT_TAIL(is_read(piece) ? &session->reads : &session->records, piece, in_list);
    if (!is_read(piece))
        hash_table_add(&sessions->by_fingerprint, &piece->link, hash_u64(event->fingerprint));
    return is_read(piece) && session->tie ? session->tie->owner : NULL;
}

struct tls_piece *tls_take_record(struct tls_sessions *sessions, struct tls_tie *tie, uint32_t pid,
                                  uint64_t fingerprint)
{
    struct tls_piece *piece = hash_table_first(&sessions->by_fingerprint, hash_u64(fingerprint));
    while (piece && (piece->event.fingerprint != fingerprint || piece->event.pid != pid))
        piece = hash_table_next(&piece->link);
    if (!piece)
        return NULL;
    struct tls_session *session = piece->session;
    if (session != tie->session) {
        tls_cut(sessions, tie);
        if (session->tie)
            tls_cut(sessions, session->tie);
        session->tie = tie;
        tie->session = session;
    }
    while (TAILQ_FIRST(&session->records) != piece)
        free(take(sessions, TAILQ_FIRST(&session->records)));
    return take(sessions, piece);
}

struct tls_piece *tls_take_next_record(struct tls_sessions *sessions, struct tls_tie *tie)
{
    return tie->session ? take(sessions, TAILQ_FIRST(&tie->session->records)) : NULL;
}

struct tls_piece *tls_take_read(struct tls_sessions *sessions, struct tls_tie *tie)
{
    return tie->session ? take(sessions, TAILQ_FIRST(&tie->session->reads)) : NULL;
}

void tls_sessions_want(struct tls_sessions *sessions, uint32_t pid)
{
    for (size_t i = 0; i < sessions->wanted_count; i++)
        if (sessions->wanted[i] == pid)
            return;
    if (pid && sessions->wanted_count < WANTED_MAX)
        sessions->wanted[sessions->wanted_count++] = pid;
}

uint32_t tls_sessions_take_wanted(struct tls_sessions *sessions)
{
    return sessions->wanted_count ? sessions->wanted[--sessions->wanted_count] : 0;
}

void tls_sessions_count(struct tls_sessions *sessions, const char *service, bool was_read)
{
    sessions->connections++;
    sessions->unread += !was_read;
    if (!was_read)
        sessions->unread_service = service;
}

void tls_sessions_report(const struct tls_sessions *sessions, const struct sink *sink)
{
    if (sessions->unread)
        sink_note(
            sink, NOTE_WARNING,
            "--tls read no plaintext of %s of %s encrypted connections, such as one of %s, so "
            "they are timed as without it; it needs OpenSSL or Go's crypto/tls, an AEAD "
            "cipher, and a moment to probe a new process",
            format_count(sessions->unread).text, format_count(sessions->connections).text,
            sessions->unread_service);
}
/* NOLINTEND(clang-analyzer-unix.Malloc) */
