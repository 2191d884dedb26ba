#include "analysis/tail.h"

#include <stdlib.h>

#include "analysis/groups.h"

/* For the stages of all services together. Past it, one that needs more keeps only its totals. */
#define STAGE_SUMS_BYTES_MAX (64 * MIB)

struct service_tail {
    struct tails *tails;
    struct sums counts, totals;
    size_t stage_count, stage_bytes;
    bool has_totals_only;
    uint32_t keys[STAGE_ROWS_MAX];
    struct sums *stages[STAGE_ROWS_MAX];
};

static void drop_stages(struct service_tail *tail)
{
    for (size_t stage = 0; stage < tail->stage_count; stage++) {
        sums_free(tail->stages[stage]);
        free(tail->stages[stage]);
    }
    tail->tails->stage_bytes -= tail->stage_bytes;
    tail->stage_count = tail->stage_bytes = 0;
    tail->has_totals_only = true;
}

static void release_tail(void *state)
{
    struct service_tail *tail = state;
    drop_stages(tail);
    sums_free(&tail->counts);
    sums_free(&tail->totals);
}

static const struct service_state tail_state = {sizeof(struct service_tail), release_tail, NULL};

/* The stage count if it is not there. `likely` is tried first. */
static size_t find_stage(const struct service_tail *tail, uint32_t key, size_t likely)
{
    if (likely < tail->stage_count && tail->keys[likely] == key)
        return likely;
    size_t at = 0;
    while (at < tail->stage_count && tail->keys[at] != key)
        at++;
    return at;
}

static bool add_message(struct tails *tails, struct service_tail *tail,
                        const struct message *message)
{
    size_t group = group_of(message->total_ns), likely = 0;
    for (size_t i = 0; i < message->stage_count && !tail->has_totals_only; i++) {
        uint32_t key = stage_key(&message->stages[i]);
        size_t at = find_stage(tail, key, likely);
        if (at == STAGE_ROWS_MAX)
            continue;
        if (at == tail->stage_count) {
            tail->stages[at] = calloc(1, sizeof(struct sums));
            if (!tail->stages[at])
                return false;
            tail->keys[tail->stage_count++] = key;
        }
        size_t new_bytes =
            tail->stages[at]->rows[group / GROUP_COLUMNS] ? 0 : GROUP_COLUMNS * sizeof(double);
        tail->stage_bytes += new_bytes;
        tails->stage_bytes += new_bytes;
        if (!sums_add(tail->stages[at], group, message->stages[i].ns))
            return false;
        likely = at + 1;
    }
    if (tails->stage_bytes > STAGE_SUMS_BYTES_MAX)
        drop_stages(tail);
    return sums_add(&tail->counts, group, 1) && sums_add(&tail->totals, group, message->total_ns);
}

void tails_add(struct tails *tails, const struct judged *judged)
{
    if (!message_is_in_totals(judged->message))
        return;
    struct service_tail *tail = service_attach(judged->service, &tail_state);
    if (tail)
        tail->tails = tails;
    tails->failed |= !tail || !add_message(tails, tail, judged->message);
}

/* The mean over the messages after the `first` fastest, up to the `last`. */
static int64_t band_mean(const struct service_tail *tail, const struct sums *sums, int64_t first,
                         int64_t last)
{
    double sum = 0;
    int64_t seen = 0;
    for (size_t group = 0; group < GROUP_COUNT && seen < last; group++) {
        int64_t count = (int64_t)sums_at(&tail->counts, group);
        int64_t inside = overlap(seen, seen + count, first, last);
        if (inside)
            sum += sums_at(sums, group) * (double)inside / (double)count;
        seen += count;
    }
    return (int64_t)(sum / (double)(last - first) + 0.5);
}

void tails_band(const struct service_summary *service, double from_percent, double to_percent,
                struct band *band)
{
    const struct service_tail *tail = service_attached(service->entry, &tail_state);
    *band = (struct band){.from_percent = from_percent, .to_percent = to_percent};
    if (!tail)
        return;
    int64_t count = (int64_t)service->totals.count;
    int64_t first = min_i64((int64_t)((double)count * from_percent / 100 + 0.5), count - 1);
    int64_t last = clamp_i64((int64_t)((double)count * to_percent / 100 + 0.5), first + 1, count);
    band->messages = (uint64_t)(last - first);
    band->total_ns = band_mean(tail, &tail->totals, first, last);

    const struct stage_table *table = &service->stages;
    for (; band->stage_count < table->count && !tail->has_totals_only; band->stage_count++) {
        struct stage *stage = &band->stages[band->stage_count];
        *stage = table->rows[band->stage_count]->stage;
        size_t at = find_stage(tail, stage_key(stage), 0);
        stage->ns = at < tail->stage_count ? band_mean(tail, tail->stages[at], first, last) : 0;
    }
}
