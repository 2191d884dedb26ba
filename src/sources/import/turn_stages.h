/* The stages of one TCP turn, as a capture at one of its ends shows them. */
#ifndef WHYLATE_SOURCES_IMPORT_TURN_STAGES_H
#define WHYLATE_SOURCES_IMPORT_TURN_STAGES_H

#include "sources/import/connections.h"

/* A request with no reply lasts until the connection's `now_ns`. */
void turn_stages_make(const struct connection *connection, struct message *message);
/* The message of a party's unpaired write. */
void turn_stages_make_unpaired(const struct connection *connection, const struct party *from,
                               struct message *message);

static inline int64_t transfer_end(const struct transfer *transfer)
{
    return transfer->last_ns + transfer->waited_after_ns;
}

#endif
