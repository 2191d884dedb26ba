#include "sources/import/connections.h"

#include <stdlib.h>

/* No path has smaller segments, so one below this was the last of its write. */
#define FULL_SEGMENT_MIN 500

static size_t bucket_of(const struct endpoint *a, const struct endpoint *b)
{
    return (hash_bytes(a, sizeof(*a)) ^ hash_bytes(b, sizeof(*b))) % CONNECTIONS_MAX;
}

void connections_init(struct connections *table)
{
    TAILQ_INIT(&table->by_age);
}

struct connection *connections_find(struct connections *table, const struct endpoint *a,
                                    const struct endpoint *b)
{
    struct connection *connection = LIST_FIRST(&table->buckets[bucket_of(a, b)]);
    for (; connection; connection = LIST_NEXT(connection, in_bucket)) {
        bool a_is_first = endpoints_equal(&connection->parties[0].endpoint, a);
        if (endpoints_equal(&connection->parties[!a_is_first].endpoint, a) &&
            endpoints_equal(&connection->parties[a_is_first].endpoint, b)) {
            TAILQ_REMOVE(&table->by_age, connection, by_age);
            TAILQ_INSERT_TAIL(&table->by_age, connection, by_age);
            break;
        }
    }
    return connection;
}

struct connection *connections_add(struct connections *table, const struct endpoint *a,
                                   const struct endpoint *b)
{
    struct connection *connection = calloc(1, sizeof(*connection));
    if (!connection)
        return NULL;
    connection->parties[0].endpoint = *a;
    connection->parties[1].endpoint = *b;
    size_t bucket = bucket_of(a, b);
    LIST_INSERT_HEAD(&table->buckets[bucket], connection, in_bucket);
    TAILQ_INSERT_TAIL(&table->by_age, connection, by_age);
    table->count++;
    return connection;
}

void connections_remove(struct connections *table, struct connection *connection)
{
    LIST_REMOVE(connection, in_bucket);
    TAILQ_REMOVE(&table->by_age, connection, by_age);
    table->count--;
    free(connection);
}

void transfer_move_on(struct transfer *transfer, int64_t now_ns)
{
    transfer->waited_inside_ns += transfer->waited_after_ns;
    transfer->waited_after_ns = 0;
    transfer->last_ns = now_ns;
}

void transfer_add(struct transfer *transfer, uint32_t next, const struct segment *segment,
                  int64_t now_ns)
{
    if (!transfer->bytes)
        *transfer = (struct transfer){.first_sequence = next, .first_ns = now_ns};
    transfer->bytes += segment->sequence + segment->bytes - next;
    transfer->writes += (segment->flags & TCP_FLAG_PSH) || segment->bytes < FULL_SEGMENT_MIN;
    transfer_move_on(transfer, now_ns);
}
