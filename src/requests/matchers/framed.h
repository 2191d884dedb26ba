/*
 * Cuts a connection's chunks into its protocol's frames, and gives each to its request.
 *
 * Where a boundary was not seen, a protocol with ids goes on from the next frame that it can find,
 * and leaves out the requests whose end it may have missed. One that answers in order cannot tell
 * how many it missed, so it makes one turn of what is open and stops.
 */
#pragma once

#include "protocols/naming.h"
#include "requests/matchers/frame_reader.h"

struct framed;

enum framing {
    FRAMING_GOES_ON,
    FRAMING_LOST,      /* at most one request is open, as a turn. The parser may be resumed */
    FRAMING_MISTAKEN,  /* the same, but the first reply showed that it is another protocol */
    FRAMING_LEFT,      /* for another protocol, and no request is open */
    FRAMING_ENCRYPTED, /* the same, for one that cannot be read */
};

/* NULL when memory runs out. Its arguments must last as long. */
struct framed *framed_new(const struct parser *parser, struct request_table *table,
                          const struct connection_facts *facts, struct naming *naming);
void framed_free(struct framed *framed);
/* Whether it can go on from there, as struct parser's `resume` says. */
enum parsed framed_resume(struct framed *framed, const struct frame_input *input);
/*
 * Begins at the frame that `reader` is at, and takes the reader over. What that has kept is in
 * `begun`, the only open request, or in none. `other_is_first`: the other party has sent nothing.
 * `was_idle`: no earlier request can be awaiting its reply.
 */
void framed_start(struct framed *framed, struct frame_reader *reader, enum party from,
                  struct request *begun, bool other_is_first, bool was_idle);

/* Gives out the whole chunk, unless the protocol is left: then up to framed_position(). */
enum framing framed_add(struct framed *framed, const struct chunk *chunk);
uint64_t framed_position(const struct framed *framed, enum party party);
/* Once it has stopped: whether turns would be false. */
bool framed_is_multiplexed(const struct framed *framed);
bool framed_answers_by_id(const struct framed *framed);
/* Whether it has needed, or lacked, bytes that lay far into one of the party's chunks. */
bool framed_looks_deep(const struct framed *framed, enum party party);
/* These are as in struct matcher. */
uint64_t framed_skips_until(const struct framed *framed, enum party party);
int64_t framed_patience_ns(const struct framed *framed);
void framed_end(struct framed *framed, const struct ending *ending);
