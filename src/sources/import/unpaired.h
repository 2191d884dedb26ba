/* TCP data that belongs to no turn. Each write of it is a `sent` or `received` message. */
#ifndef WHYLATE_SOURCES_IMPORT_UNPAIRED_H
#define WHYLATE_SOURCES_IMPORT_UNPAIRED_H

#include "model/record.h"
#include "sources/import/connections.h"

/* Takes a segment of new data, before the party's `next` has passed it. */
void unpaired_add(const struct sink *sink, const struct connection *connection, struct party *from,
                  const struct segment *segment);
/* Emits the party's latest write if it is whole and has arrived, so that no retransmit is due. */
void unpaired_settle(const struct sink *sink, const struct connection *connection,
                     struct party *from);
/* Emits it regardless. */
void unpaired_end(const struct sink *sink, const struct connection *connection, struct party *from);
/* Emits what was taken for a request, and turned out to be none. */
void unpaired_take_request(const struct sink *sink, struct connection *connection);

#endif
