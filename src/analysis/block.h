/* A block of a service's messages, and the profile of all or some of them. */
#pragma once

#include "analysis/profile.h"
#include "model/block_size.h"

/* A bit for each message of a block. */
struct picks {
    uint64_t bits[BLOCK_MESSAGES / 64];
};

/*
 * One part's value in each message of the block that has it. A sample would not do: where a block
 * has two levels, its median can lie on one and the total's on the other.
 */
struct series {
    uint32_t key;
    uint8_t stage_flags; /* those of most values, if any are */
    uint16_t flags_lead;
    uint16_t count;
    uint16_t latest; /* the message that gave the last value, counted from 1 */
    struct series_values *values;
};

/* Zero-initialise. */
struct block {
    size_t count;
    int64_t start_ns;
    int64_t busy_ns; /* how long its traffic has gone on, without silences */
    int64_t latest_end_ns;
    /* Where some messages' evidence was skipped, only the sample's shows what is usual. */
    bool has_skipped;
    struct picks sampled;
    size_t series_count;
    struct series series[PROFILE_PARTS_MAX];
    int64_t starts[BLOCK_MESSAGES], totals[BLOCK_MESSAGES];
};

void block_free(struct block *block);
/* The block must not be full. */
void block_add(struct block *block, const struct message *message);
void block_clear(struct block *block);
/* Of the picked messages or, for NULL, of all. With none, it is left as it is. */
void block_profile(const struct block *block, const struct picks *picks, struct profile *profile);
void block_pick_last(const struct block *block, size_t count, struct picks *picks);
/*
 * A harmless slow mode is mixed in with the fast one, but a stall comes and goes. Picks the calm
 * stretches between stalls, given the whole block's p90. False if it has too few.
 */
bool block_pick_calm(const struct block *block, int64_t p90, struct picks *picks);
