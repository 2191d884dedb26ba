#include "requests/matchers/multiplexing.h"

#define OVERLAPS_OF_64 13
/* A handshake can cross once or twice, as TLS 1.3's session tickets do. */
#define CROSSINGS_MIN 4
/* Callers that come at random leave several requests between two replies, and the reverse. */
#define PAUSES_OF_64 8
#define PAUSE_NS MILLISECOND
/* Several messages are larger than one; one that stalled between its header and body is not. */
#define PAUSED_SIZE_RATIO 1.25F
/* Either of these, with no new sign of multiplexing, ends the doubt. */
#define DOUBT_TURNS 512
#define DOUBT_NS SECOND

static void doubt(struct multiplexing *signs, int64_t now_ns)
{
    signs->turns_since_doubt = 0;
    if (signs->may_hold && !request_table_is_multiplexed(signs->table))
        request_table_hold(signs->table, now_ns + DOUBT_NS);
}

void multiplexing_begin_turn(struct multiplexing *signs, int64_t now_ns)
{
    signs->pauses[CLIENT].turns <<= 1;
    signs->pauses[SERVER].turns <<= 1;
    if (!signs->has_begun)
        doubt(signs, now_ns);
    signs->has_begun = true;
    if (signs->turns_since_crossing < DOUBT_TURNS)
        signs->turns_since_crossing++;
    else
        signs->crossings = 0;
    if (signs->turns_since_doubt < DOUBT_TURNS && ++signs->turns_since_doubt == DOUBT_TURNS)
        request_table_release(signs->table);
    request_table_review(signs->table, now_ns);
}

void multiplexing_add_overlap(struct multiplexing *signs, enum overlap overlap, int64_t now_ns)
{
    signs->overlaps = signs->overlaps << 1 | (overlap != OVERLAP_NONE);
    if (overlap == OVERLAP_NONE)
        return;
    if (overlap == OVERLAP_CROSSED) {
        signs->crossings++;
        signs->turns_since_crossing = 0;
        doubt(signs, now_ns);
    }
    if (signs->crossings >= CROSSINGS_MIN ||
        __builtin_popcountll(signs->overlaps) >= OVERLAPS_OF_64)
        request_table_set_multiplexed(signs->table);
}

/* Whether the halves that paused, in `turns`, look like several messages each. */
static bool are_several(const struct pause_history *pauses, uint64_t turns)
{
    return __builtin_popcountll(turns) >= PAUSES_OF_64 &&
           pauses->paused_bytes > pauses->other_bytes * PAUSED_SIZE_RATIO;
}

void multiplexing_add_pause(struct multiplexing *signs, enum party party, int64_t pause_ns,
                            int64_t now_ns)
{
    const struct pause_history *client = &signs->pauses[CLIENT], *server = &signs->pauses[SERVER];
    if (pause_ns < PAUSE_NS)
        return;
    signs->pauses[party].turns |= 1;
    /* A relay may pause both ways in every turn. The current turn's reply may yet pause. */
    uint64_t requests = client->turns & ~server->turns & ~UINT64_C(1);
    uint64_t replies = server->turns & ~client->turns;
    if (requests && replies)
        doubt(signs, now_ns);
    if (are_several(client, requests) && are_several(server, replies))
        request_table_set_multiplexed(signs->table);
}

static void add_size(struct pause_history *pauses, uint64_t bytes)
{
    bool paused = pauses->turns & 1;
    float *mean = paused ? &pauses->paused_bytes : &pauses->other_bytes;
    if (paused || bytes <= SHORT_BYTES_MAX)
        *mean += ((float)bytes - *mean) / (*mean > 0 ? 8.0F : 1.0F);
}

void multiplexing_add_sizes(struct multiplexing *signs, uint64_t request_bytes,
                            uint64_t reply_bytes)
{
    add_size(&signs->pauses[CLIENT], request_bytes);
    add_size(&signs->pauses[SERVER], reply_bytes);
}

void multiplexing_end(struct multiplexing *signs)
{
    signs->has_begun = false;
}
