/* What is known of a capture's TCP connections. Private to tcp.c and tcp_requests.c. */
#pragma once

#include "base/hash_table.h"
#include "requests/table.h"
#include "sources/import/job.h"
#include "sources/import/roles.h"

/* One end, and what it has sent. */
struct sender {
    struct endpoint endpoint;
    bool has_sent, has_finished, is_within_write;
    uint16_t latest_ip_id;
    uint32_t origin, latest_sequence, next, acknowledged, hole_end;
    uint64_t position; /* of `next`, from the origin */
    int64_t latest_ns, hole_ns;
    int64_t syn_ns; /* 0 unless it was seen just once */
};

struct connection {
    struct hash_link link;
    TAILQ_ENTRY(connection) by_age;
    struct sender senders[2];
    struct sender *server;               /* NULL until it is known which is which */
    const struct sender *may_have_asked; /* until then: whose latest data looked like a request */
    struct request_table *table;         /* NULL until it has data too */
    const struct sender *writing;        /* whose segment is being added */
    enum vantage vantage;
    int64_t now_ns, data_ns, handshake_ns;
    int64_t closed_ns; /* by its first FIN */
    enum party closer;
    bool is_new, had_data;
    bool missed_data; /* since the client last sent any */
};

struct tcp_capture {
    const struct job *job;
    struct roles *roles;
    struct request_pool *pool;
    struct hash_table connections;
    TAILQ_HEAD(, connection) by_age; /* the one that has been quiet longest is first */
    int64_t first_ns;
    uint64_t retransmits, copies, unseen, without_roles, crowded_out;
    bool any_called, any_served, any_unpaired;
};

static inline struct sender *other_end(struct connection *connection, const struct sender *sender)
{
    return &connection->senders[sender == connection->senders];
}

static inline enum party party_of(const struct connection *connection, const struct sender *sender)
{
    return sender == connection->server ? SERVER : CLIENT;
}
