#include "sources/import/unpaired.h"

#include "sources/import/turn_stages.h"

void unpaired_end(const struct sink *sink, const struct connection *connection, struct party *from)
{
    if (!from->unpaired.bytes)
        return;
    struct message message;
    turn_stages_make_unpaired(connection, from, &message);
    sink_message(sink, &message);
    from->unpaired = (struct transfer){0};
}

void unpaired_add(const struct sink *sink, const struct connection *connection, struct party *from,
                  const struct segment *segment)
{
    if (from->unpaired.writes || connection->now_ns - transfer_end(&from->unpaired) > SILENCE_NS)
        unpaired_end(sink, connection, from);
    transfer_add(&from->unpaired, from->next, segment, connection->now_ns);
}

void unpaired_settle(const struct sink *sink, const struct connection *connection,
                     struct party *from)
{
    if (from->unpaired.writes && !sequence_before(from->acknowledged, from->next))
        unpaired_end(sink, connection, from);
}

void unpaired_take_request(const struct sink *sink, struct connection *connection)
{
    struct party *client = connection->client;
    const struct transfer *request = &client->transfer;
    unpaired_end(sink, connection, client);
    /* The time between writes is the program's own pace, and no delay. */
    client->unpaired = request->writes <= 1
                           ? *request
                           : (struct transfer){.bytes = request->bytes,
                                               .first_sequence = request->first_sequence,
                                               .first_ns = request->first_ns,
                                               .last_ns = request->first_ns};
    client->transfer = (struct transfer){0};
    unpaired_end(sink, connection, client);
}
