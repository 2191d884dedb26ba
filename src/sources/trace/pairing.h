/* Pairs a conversation's reads and sends into turns, and emits each finished turn as a message. */
#ifndef WHYLATE_SOURCES_TRACE_PAIRING_H
#define WHYLATE_SOURCES_TRACE_PAIRING_H

#include "sources/trace/conversation.h"
#include "sources/trace/trace.h"

/* Zero-initialise, and set the first group. */
struct pairer {
    const struct source_context *context;
    struct ledger *ledger;
    enum link_mode link_mode;
    bool needs_mark, replies_are_prompt;
    uint32_t skip_mask;      /* as in the kernel's tables */
    int64_t clock_offset_ns; /* from the kernel's clock to this process's */

    struct conversations conversations;
    uint64_t serial, emitted, refused; /* the last: turns and connections that found no room */
    size_t turns_live;
    struct turn *spare;
    struct turn *finished, *last_finished; /* waiting for evidence that comes just after them */
};

/* A turn that belongs to no conversation yet; NULL if there is no room. */
struct turn *pairer_new_turn(struct pairer *pairer);
void pairer_drop_turn(struct pairer *pairer, struct turn *turn);
/* Call when a turn changes after it may have been explained. */
void pairer_forget_explanation(struct turn *turn);

/*
 * Each returns the turn that the read or send now belongs to, or NULL. `written_end` is where the
 * data written so far ends.
 */
struct turn *pairer_read(struct pairer *pairer, struct conversation *conversation,
                         const struct inbound *read, uint32_t written_end);
struct turn *pairer_send(struct pairer *pairer, struct conversation *conversation,
                         const struct outbound *send);
/* Call after changing a conversation's turns: emits those that are now finished. */
void pairer_settle(struct pairer *pairer, struct conversation *conversation, int64_t now_ns);
/* Ends every turn of the conversation; those with no reply get `outcome`. */
void pairer_end(struct pairer *pairer, struct conversation *conversation, enum outcome outcome,
                int64_t now_ns);

/* All events up to `now_ns` have been given. */
void pairer_advance(struct pairer *pairer, int64_t now_ns);
/* A few times a second: ends silent turns, and forgets closed connections. */
void pairer_sweep(struct pairer *pairer, int64_t now_ns);
/* Emits everything, and frees what the pairer holds. */
void pairer_finish(struct pairer *pairer, int64_t now_ns);

#endif
