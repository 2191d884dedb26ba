#include "sources/ping/session.h"

#include <stdlib.h>

/* Sessions are refused sooner than let their logs outgrow this. */
#define LOG_BYTES_MAX (512 * MIB)

struct session *sessions_open(struct sessions *sessions, const struct join *join, uint8_t nic)
{
    size_t affordable = LOG_BYTES_MAX / (sessions->threads * sizeof(struct event_log));
    size_t at = 0;
    while (at < SESSIONS_MAX && atomic_load(&sessions->each[at].serial))
        at++;
    if (at >= min_size(affordable, SESSIONS_MAX))
        return NULL;

    struct session *session = &sessions->each[at];
    for (size_t i = 0; i < sessions->threads; i++) {
        if (!session->logs[i])
            session->logs[i] = event_log_new((uint8_t)i);
        if (!session->logs[i])
            return NULL;
        event_log_drain(session->logs[i], NULL, NULL);
    }
    atomic_store(&session->first_token, join->first_token);
    atomic_store(&session->flow_count, join->flow_count);
    atomic_store(&session->message_size, join->message_size);
    atomic_store(&session->nic, nic);
    atomic_store(&session->serial, atomic_load(&sessions->opened) + 1);
    atomic_fetch_add(&sessions->opened, 1);
    return session;
}

void session_close(struct session *session)
{
    atomic_store(&session->serial, 0);
}

void sessions_free(struct sessions *sessions)
{
    for (size_t at = 0; at < SESSIONS_MAX; at++)
        for (size_t i = 0; i < sessions->threads; i++)
            free(sessions->each[at].logs[i]);
}

void pairing_search(struct pairing *pairing, struct sessions *sessions)
{
    pairing->searched = atomic_load(&sessions->opened);
    for (size_t at = 0; at < SESSIONS_MAX; at++) {
        struct session *session = &sessions->each[at];
        uint64_t serial = atomic_load(&session->serial);
        uint64_t flow = pairing->token - atomic_load(&session->first_token);
        if (!serial || flow >= atomic_load(&session->flow_count))
            continue;
        pairing->session = session;
        pairing->serial = serial;
        pairing->flow = (uint16_t)flow;
        pairing->message_size = (size_t)atomic_load(&session->message_size);
        pairing->nic = (uint8_t)atomic_load(&session->nic);
        return;
    }
}
