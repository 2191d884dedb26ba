/*
 * Pairs bytes that no protocol explains. A turn is all that the client sends until the server
 * answers, and all that the server sends until the client speaks again. That is false in three
 * ways:
 *
 * - Nobody answers, as on a log or a feed. This file notices such streams, and leaves them
 * unpaired.
 * - Several requests are open at once. multiplexing.h notices, and the turns are withdrawn.
 * - A turn holds a ping, a push, or a request that needs no reply. certainty.h makes it a guess.
 */
#pragma once

#include "requests/matcher.h"
#include "requests/matchers/certainty.h"

struct turns;

/*
 * With `is_under_way`, the connection has had replies, and its open request is the current turn.
 * NULL when memory runs out. Release it with free().
 */
struct turns *turns_new(struct request_table *table, const struct connection_facts *facts,
                        struct service_histories *services, bool is_under_way);
/* For a chunk that goes to a protocol instead. Returns the only request that stays open, if any. */
struct request *turns_stop(struct turns *turns, const struct chunk *chunk, bool keeps_current);

/* These are as in struct matcher. */
void turns_add(struct turns *turns, const struct chunk *chunk);
int64_t turns_patience_ns(const struct turns *turns);
bool turns_expect_replies(const struct turns *turns);
void turns_end(struct turns *turns, const struct ending *ending);
