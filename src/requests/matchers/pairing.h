/* Which open request a frame belongs to, by order or by id, and what the frame does to it. */
#pragma once

#include "protocols/naming.h"
#include "requests/table.h"

/* A client that keeps its pipeline full sends sooner than this after the reply that made room. */
#define PIPELINE_IDLE_NS MILLISECOND

struct pairing {
    const struct parser *parser;
    struct request_table *table;
    const struct connection_facts *facts;
    struct naming *naming;
    const struct chunk *chunk; /* that is being added */

    struct request_ref asking;   /* in order: the request that the client has not finished */
    struct request_ref unproven; /* opened for bytes that may turn out to begin no request */
    uint64_t highest_id;
    /* In a trial, pairs are held back, since replies may be to requests that were not seen. */
    uint32_t trial_replies; /* still to come; 0 outside a trial */
    int64_t trial_began_ns;
    int64_t answered_ns; /* when the trial's latest reply came */
    uint8_t times_empty; /* how often a client's chunk has found no request open */
    bool has_queued;     /* a request has begun while another was open */
    bool needs_trial;
    bool may_be_full; /* the pipeline has not been seen to run empty since bytes were missed */
    bool overlaps;    /* since the trial began, data of the two parties has crossed */
    bool has_warned;

    struct request *run_owner; /* of the chunk's latest bytes, which the table has not been given */
    uint64_t run_size;
};

static inline struct request *if_open(struct request_ref ref)
{
    struct request *request = request_of(ref);
    return request && !request->is_closed && !request->is_finished ? request : NULL;
}

void pairing_begin_chunk(struct pairing *pairing, const struct chunk *chunk);
/* Gives the chunk's next bytes to the request, or to none. Neighbouring ones go as one. */
void pairing_give(struct pairing *pairing, struct request *owner, uint64_t size);
void pairing_flush(struct pairing *pairing);

/* In order: the request that the server's next bytes answer. */
struct request *pairing_awaited(const struct pairing *pairing);
/* The likeliest owner of a frame that cannot be read yet, whose time may begin with it. */
struct request *pairing_guess_owner(struct pairing *pairing);
/* Finds the frame's open request, if any, and may add flags to it. False past the limit. */
bool pairing_begin_frame(struct pairing *pairing, struct frame *frame, struct request **owner);
void pairing_end_frame(struct pairing *pairing, struct request *owner, unsigned flags);
void pairing_close(struct pairing *pairing, struct request *request);
/* For a change to a protocol that answers by id, as `successor` in struct frame says. */
void pairing_hand_over(struct pairing *pairing, enum protocol protocol);

/* Counts a loss of framing, and warns of a connection's first. */
void pairing_count_loss(struct pairing *pairing, const char *why);
/* In order: makes one turn of the open requests, and gives it the chunk's last `size` bytes. */
struct request *pairing_make_turn(struct pairing *pairing, uint64_t size);
/* By id: the open requests may end unseen. With `for_good`, they are left out now. */
void pairing_doubt_open(struct pairing *pairing, bool for_good);
/* As in struct matcher. The reply of `endless`, which may be NULL, ends with the connection. */
void pairing_end(struct pairing *pairing, const struct ending *ending,
                 const struct request *endless);
int64_t pairing_patience_ns(const struct pairing *pairing);
