#include "analysis/block.h"

#include <stdlib.h>

#include "analysis/ranks.h"
#include "base/order.h"

/* A longer time with no message counts as this long. */
#define SILENCE_MAX_NS SECOND
/* In a calm stretch, every message is this many times faster than the block's p90. */
#define CALM_FACTOR 4
/* Briefer lulls come by design, as between the group commits of a database. */
#define CALM_MIN_NS (50 * MILLISECOND)
/* How seldom a random mix may pass for having a calm stretch. */
#define CALM_BY_CHANCE 1e-4

_Static_assert(BLOCK_MESSAGES <= RANKED_MAX, "a block is too long to rank");

struct series_values {
    float ns[BLOCK_MESSAGES]; /* half the memory, and exact up to 16 ms */
    uint16_t message[BLOCK_MESSAGES];
};

void block_free(struct block *block)
{
    for (size_t i = 0; i < PROFILE_PARTS_MAX; i++)
        free(block->series[i].values);
}

/* NULL if it is new, and there is no room for it. */
static struct series *find_series(struct block *block, uint32_t key)
{
    for (size_t i = 0; i < block->series_count; i++)
        if (block->series[i].key == key)
            return &block->series[i];
    if (block->series_count == PROFILE_PARTS_MAX)
        return NULL;
    struct series *series = &block->series[block->series_count];
    struct series_values *values = series->values ? series->values : malloc(sizeof(*values));
    *series = (struct series){.key = key, .values = values};
    block->series_count += values != NULL;
    return values ? series : NULL;
}

static bool is_picked(const struct picks *picks, size_t message)
{
    return picks->bits[message / 64] >> message % 64 & 1;
}

static void pick(struct picks *picks, size_t message)
{
    picks->bits[message / 64] |= UINT64_C(1) << message % 64;
}

static void vote_for_flags(struct series *series, uint8_t flags)
{
    if (series->flags_lead == 0)
        series->stage_flags = flags;
    series->flags_lead = (uint16_t)(series->flags_lead + (series->stage_flags == flags ? 1 : -1));
}

/* Parts come in the same order in most messages, so this returns where the next is likely to be. */
static inline size_t add_part(struct block *block, size_t likely, uint32_t key, int64_t ns,
                              const uint8_t *stage_flags)
{
    struct series *series = &block->series[likely];
    if (likely >= block->series_count || series->key != key) {
        series = find_series(block, key);
        if (!series)
            return likely;
        likely = (size_t)(series - block->series);
    }
    /* One cause can come twice in a message, with two culprits; the message still counts once. */
    if (series->latest != block->count) {
        series->latest = (uint16_t)block->count;
        if (stage_flags)
            vote_for_flags(series, *stage_flags);
        series->values->message[series->count] = (uint16_t)(block->count - 1);
        series->values->ns[series->count++] = (float)ns;
    }
    return likely + 1;
}

void block_add(struct block *block, const struct message *message)
{
    if (block->count == 0)
        block->start_ns = message->start_ns;
    /* By their ends, since the victims of one long stall began all through it. */
    int64_t end_ns = message_end(message);
    if (block->latest_end_ns)
        block->busy_ns += clamp_i64(end_ns - block->latest_end_ns, 0, SILENCE_MAX_NS);
    block->latest_end_ns = max_i64(block->latest_end_ns, end_ns);
    block->starts[block->count] = message->start_ns;
    block->totals[block->count++] = message->total_ns;

    bool is_sampled = !(message->flags & MESSAGE_UNSAMPLED);
    size_t likely = 0;
    for (size_t i = 0; i < message->stage_count; i++) {
        const struct stage *stage = &message->stages[i];
        likely =
            add_part(block, likely, stage_key(stage), stage->ns, is_sampled ? &stage->flags : NULL);
    }
    if (is_sampled)
        pick(&block->sampled, block->count - 1);
    block->has_skipped |= (message->flags & MESSAGE_EVIDENCE_SKIPPED) != 0;
    for (size_t i = 0; i < message->evidence_count; i++) {
        const struct evidence *evidence = &message->evidence[i];
        likely = add_part(block, likely, evidence_key(message, evidence), evidence->ns, NULL);
    }
}

void block_clear(struct block *block)
{
    block->count = block->series_count = 0;
    block->busy_ns = 0;
    block->has_skipped = false;
    block->sampled = (struct picks){0};
}

/* `count` is the number of messages that are profiled. */
static void profile_series(const struct series *series, const struct picks *picks, size_t count,
                           struct profile *profile)
{
    float picked[BLOCK_MESSAGES];
    size_t seen = picks ? 0 : series->count;
    for (size_t i = 0; picks && i < series->count; i++)
        if (is_picked(picks, series->values->message[i]))
            picked[seen++] = series->values->ns[i];
    if (seen == 0 || seen * 4 < count)
        return;
    profile->parts[profile->part_count++] = (struct part){
        .key = series->key,
        .stage_flags = series->stage_flags,
        .in_most = seen * 2 > count,
        .median_ns = (int64_t)percentile_of_floats(picks ? picked : series->values->ns, seen, 50),
    };
}

void block_profile(const struct block *block, const struct picks *picks, struct profile *profile)
{
    int64_t picked[BLOCK_MESSAGES];
    size_t count = picks ? 0 : block->count;
    for (size_t i = 0; picks && i < block->count; i++)
        if (is_picked(picks, i))
            picked[count++] = block->totals[i];
    if (count == 0)
        return;
    const int64_t *totals = picks ? picked : block->totals;
    profile->p10 = percentile_of_times(totals, count, 10);
    profile->p50 = percentile_of_times(totals, count, 50);
    /* Among fewer than ten, p90 is the maximum, and no message could be a spike. */
    profile->p90 = count < 10 ? profile->p50 : percentile_of_times(totals, count, 90);
    profile->part_count = 0;
    struct picks sampled = {0};
    size_t sampled_count = 0;
    for (size_t i = 0; block->has_skipped && i < block->count; i++) {
        if (is_picked(&block->sampled, i) && (!picks || is_picked(picks, i))) {
            pick(&sampled, i);
            sampled_count++;
        }
    }
    for (size_t i = 0; i < block->series_count; i++) {
        if (block->has_skipped && key_is_evidence(block->series[i].key))
            profile_series(&block->series[i], &sampled, sampled_count, profile);
        else
            profile_series(&block->series[i], picks, count, profile);
    }
}

void block_pick_last(const struct block *block, size_t count, struct picks *picks)
{
    *picks = (struct picks){0};
    for (size_t i = block->count - count; i < block->count; i++)
        pick(picks, i);
}

/* The shortest run of fast messages that no shuffle of `count`, with `slow` among them, shows. */
static size_t unlikely_run(size_t count, size_t slow)
{
    size_t run = 0;
    for (double chance = (double)slow + 1; chance > CALM_BY_CHANCE; run++)
        chance *= (double)(count - slow - run) / (double)(count - run);
    return run;
}

struct start {
    int64_t ns;
    size_t message;
};

static int by_time(const void *a, const void *b)
{
    const struct start *left = a, *right = b;
    return left->ns == right->ns ? ORDER(left->message, right->message)
                                 : ORDER(left->ns, right->ns);
}

bool block_pick_calm(const struct block *block, int64_t p90, struct picks *picks)
{
    int64_t fast_ns = p90 / CALM_FACTOR;
    size_t slow = 0, calm = 0;
    for (size_t i = 0; i < block->count; i++)
        slow += block->totals[i] > fast_ns;
    if (slow == 0 || fast_ns == 0)
        return false;
    /* Each connection hands over its messages when it is sure of them, so they come out of order.
     */
    struct start starts[BLOCK_MESSAGES];
    for (size_t i = 0; i < block->count; i++)
        starts[i] = (struct start){block->starts[i], i};
    qsort(starts, block->count, sizeof(*starts), by_time);

    size_t shortest = unlikely_run(block->count, slow);
    *picks = (struct picks){0};
    for (size_t first = 0, end = 0; end <= block->count; end++) {
        if (end < block->count && block->totals[starts[end].message] <= fast_ns)
            continue;
        if (end - first >= shortest && starts[end - 1].ns - starts[first].ns >= CALM_MIN_NS)
            for (size_t i = first; i < end; i++, calm++)
                pick(picks, starts[i].message);
        first = end + 1;
    }
    return calm * 4 >= block->count || calm >= BLOCK_MESSAGES_MIN;
}
