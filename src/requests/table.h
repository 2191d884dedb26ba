/*
 * The requests of each connection. A source adds chunks, the connection's matcher gives their bytes
 * to requests, and the source gets each request back to make a message of it. These always hold:
 *
 * - A byte belongs to at most one request. A chunk may carry several, and replies come in any
 * order.
 * - A request is open until its matcher closes it, and finished once its data has left too.
 * - A message cannot be taken back, so finished requests are held while their pairing is in doubt.
 * - Each request is emitted at most once.
 */
#pragma once

#include "requests/pool.h"

/* No matcher ends a request sooner. */
#define SILENCE_NS SECOND
/* The connection's close may have been missed. */
#define REPLY_WAIT_NS (600 * SECOND)
/* Longer than a resolver goes on asking. */
#define DATAGRAM_WAIT_NS (30 * SECOND)
#define TABLE_REQUESTS_MAX 4096

/* For sources: */

/* NULL when memory runs out. */
struct request_table *request_table_new(struct request_pool *pool,
                                        const struct connection_facts *facts, void *owner);
/* Drops the requests that are not finished. */
void request_table_free(struct request_table *table);
void request_table_add(struct request_table *table, const struct chunk *chunk);
/* The party's latest send call has returned, and its data ends at `end`. */
void request_table_set_end(struct request_table *table, enum party party, uint64_t end);
/* Call after adding chunks, or when data has left. */
void request_table_settle(struct request_table *table);
/* Whether it has requests that so long a silence should end. */
bool request_table_is_overdue(const struct request_table *table, int64_t silent_ns);
/* With `may_resume`, the last reply may yet go on. */
void request_table_end(struct request_table *table, const struct ending *ending, bool may_resume);
/* For when some of its bytes were missed: finishes whole requests, and drops the rest. */
void request_table_abandon(struct request_table *table);
/* Ends a hold that has lasted long enough. Returns whether one goes on. */
bool request_table_review(struct request_table *table, int64_t now_ns);
bool request_table_expects_replies(const struct request_table *table);
enum appetite request_table_appetite(const struct request_table *table, enum party party);
/* The position before which the matcher needs none of the party's bytes; or 0. */
uint64_t request_table_skips_until(const struct request_table *table, enum party party);
/* The request that has the party's latest bytes, unless it is finished. */
struct request *request_table_latest(const struct request_table *table, enum party party);
/* Goes through the unfinished requests, closed ones first. Start with NULL. */
struct request *request_table_next(const struct request_table *table, const struct request *after);

/* For matchers: */

/* LINK_NONE makes it unpaired. NULL if there is no room. */
struct request *request_open(struct request_table *table, enum link link);
/* Opens a guessed copy of the request that a silence has just ended; NULL if there is none. */
struct request *request_resume(struct request_table *table);
/* Gives the chunk's next `size` bytes to the request, or with NULL to none. */
void request_take(struct request_table *table, struct request *request, uint64_t size,
                  bool restarts);
/* The chunk's bytes before `end` have owners already: a send that wrote less is being repeated. */
void request_table_take_again(struct request_table *table, uint64_t end);
void request_join(struct request_table *table, struct request *whole, struct request *part,
                  bool restarts);
void request_set_link(struct request *request, enum link link);
void request_close(struct request_table *table, struct request *request);
/* Of the open ones; NULL if there are none. */
struct request *request_table_oldest(const struct request_table *table);
struct request *request_table_newest(const struct request_table *table);
size_t request_table_open_count(const struct request_table *table);
/* Holds the requests that finish from now on. */
void request_table_hold(struct request_table *table, int64_t until_ns);
void request_table_release(struct request_table *table);
/* The exact pairs that are held or closed were false, and give no message. Returns how many. */
size_t request_table_take_back(struct request_table *table);
/* Its turns are false. Withdraws those that are held, and all that finish later. */
void request_table_set_multiplexed(struct request_table *table);
bool request_table_is_multiplexed(const struct request_table *table);
