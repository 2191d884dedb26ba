#include "sources/import/connections.h"

#include <stdlib.h>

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
