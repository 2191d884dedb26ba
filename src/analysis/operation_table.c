#include "analysis/operation_table.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "analysis/operation_key.h"
#include "base/order.h"

/* Named rows of all services together; past that, each service is still allowed a few. */
#define ALL_NAMED_MAX 1024
#define NAMED_MIN 4
/* Weights drift as the run goes on, so the lightest is found again after this many refusals. */
#define REFUSALS_A_WEIGHING 1024
#define DISPLACED_KEY 1 /* no name's */

static struct operation_row *add_row(struct operation_table *table, enum row_kind kind,
                                     uint64_t key, const char *name)
{
    struct operation_row *row = calloc(1, sizeof(*row));
    if (!row)
        return NULL;
    row->kind = (uint8_t)kind;
    row->key = table->keys[table->count] = key;
    snprintf(row->name, sizeof(row->name), "%s", name);
    table->named_count += kind == ROW_NAMED;
    *table->all_named += kind == ROW_NAMED;
    return table->rows[table->count++] = row;
}

static void remove_row(struct operation_table *table, size_t at)
{
    struct operation_row *row = table->rows[at];
    table->named_count -= row->kind == ROW_NAMED;
    *table->all_named -= row->kind == ROW_NAMED;
    sums_free(&row->totals.counts);
    sums_free(&row->apart.counts);
    free(row);
    table->rows[at] = table->rows[--table->count];
    table->keys[at] = table->keys[table->count];
}

struct operation_table *operation_table_new(size_t *all_named, const struct operation_row *earlier,
                                            const struct histogram *totals)
{
    struct operation_table *table = calloc(1, sizeof(*table));
    if (!table)
        return NULL;
    table->all_named = all_named;
    table->messages = (double)earlier->messages;
    table->sum_ns = totals->sum;
    table->excess_ns = (double)earlier->excess_ns;
    if (!earlier->messages)
        return table;
    struct operation_row *row = add_row(table, ROW_UNNAMED, 0, "");
    if (row) {
        *row = *earlier;
        row->kind = ROW_UNNAMED;
    }
    if (row && grouped_from_histogram(&row->totals, totals))
        return table;
    operation_table_free(table);
    return NULL;
}

void operation_table_free(struct operation_table *table)
{
    while (table && table->count)
        remove_row(table, table->count - 1);
    free(table);
}

/* The count if it has none. */
static size_t place_of(const struct operation_table *table, uint64_t key)
{
    size_t at = 0;
    while (at < table->count && table->keys[at] != key)
        at++;
    return at;
}

const struct operation_row *operation_table_find(const struct operation_table *table, uint64_t key)
{
    size_t at = place_of(table, key);
    return at < table->count ? table->rows[at] : NULL;
}

static struct operation_row *pool_row(struct operation_table *table, enum row_kind kind)
{
    uint64_t key = kind == ROW_OTHERS ? operation_key(OTHER_OPERATIONS) : DISPLACED_KEY;
    size_t at = place_of(table, key);
    return at < table->count ? table->rows[at] : add_row(table, kind, key, OTHER_OPERATIONS);
}

/* In messages: an average one that is on time weighs about 2. */
static double weigh(const struct operation_table *table, double messages, double ns,
                    double excess_ns, double errors)
{
    return messages +
           table->messages * (ns / fmax(table->sum_ns, 1) + excess_ns / fmax(table->excess_ns, 1) +
                              errors / fmax(table->errors, 1));
}

double operation_weight(const struct operation_table *table, const struct operation_row *row)
{
    return weigh(table, (double)row->messages, row->totals.sum, (double)row->excess_ns,
                 (double)row->errors);
}

static size_t find_lightest(struct operation_table *table)
{
    size_t lightest = 0;
    table->lightest = INFINITY;
    for (size_t i = 0; i < table->count; i++) {
        const struct operation_row *row = table->rows[i];
        double weight = fmax(operation_weight(table, row), row->head_start);
        if (row->kind == ROW_NAMED && weight < table->lightest) {
            table->lightest = weight;
            lightest = i;
        }
    }
    return lightest;
}

static bool fold_into(struct operation_table *table, size_t at, enum row_kind kind)
{
    struct operation_row *into = pool_row(table, kind);
    const struct operation_row *row = table->rows[at];
    if (!into)
        return false;
    if (operation_times(row)->max >= operation_times(into)->max)
        into->slowest_number = row->slowest_number;
    into->messages += row->messages;
    into->errors += row->errors;
    into->spikes += row->spikes;
    into->waits += row->waits;
    into->set_ups += row->set_ups;
    into->excess_ns = add_saturating(into->excess_ns, row->excess_ns);
    bool merged =
        grouped_merge(&into->totals, &row->totals) && grouped_merge(&into->apart, &row->apart);
    remove_row(table, at);
    return merged;
}

/* Names that share a slot wear each other down, so a weight is never too high. */
static double count_candidate(struct operation_table *table, uint64_t key, double weight)
{
    struct operation_candidate *slot = &table->candidates[hash_u64(key) % OPERATION_CANDIDATES];
    slot->weight += slot->key == key ? weight : -weight;
    if (slot->weight < 0)
        *slot = (struct operation_candidate){key, -slot->weight};
    return slot->key == key ? fmax(slot->weight, weight) : weight;
}

/* The row for a key that has none: a new one, or the others'. */
static struct operation_row *admit(struct operation_table *table, const struct judged *judged,
                                   double weight)
{
    uint64_t key = judged->operation_key;
    if (!key)
        return add_row(table, ROW_UNNAMED, 0, "");
    if (key == operation_key(OTHER_OPERATIONS))
        return pool_row(table, ROW_OTHERS);
    bool is_partial = table->refused > 0;
    if (table->named_count == OPERATIONS_NAMED_MAX ||
        (table->named_count >= NAMED_MIN && *table->all_named >= ALL_NAMED_MAX)) {
        weight = count_candidate(table, key, weight);
        bool weighs = table->refused++ % REFUSALS_A_WEIGHING == 0 || weight > 2 * table->lightest;
        size_t lightest = weighs ? find_lightest(table) : 0;
        if (weight <= 2 * table->lightest)
            return pool_row(table, ROW_OTHERS);
        count_candidate(table, key, -weight);
        if (!fold_into(table, lightest, ROW_DISPLACED))
            return NULL;
    }
    struct operation_row *row = add_row(table, ROW_NAMED, key, judged->message->operation.name);
    if (row) {
        row->is_partial = is_partial;
        row->head_start = is_partial ? fmin(weight, 4 * table->lightest) : 0;
    }
    return row;
}

bool operation_table_add(struct operation_table *table, const struct judged *judged)
{
    const struct message *message = judged->message;
    unsigned flags = message->operation.flags;
    bool is_apart = message_is_apart(message);
    double ns = is_apart ? 0 : (double)message->total_ns;
    int64_t excess_ns = judged->verdict ? max_i64(judged->verdict->excess_ns, 0) : 0;
    bool has_failed = flags & OPERATION_FAILED;
    table->messages++;
    table->errors += has_failed;
    table->sum_ns += ns;
    table->excess_ns += (double)excess_ns;

    uint8_t *place = &table->places[judged->operation_key % sizeof(table->places)];
    if (*place >= table->count || table->keys[*place] != judged->operation_key)
        *place = (uint8_t)place_of(table, judged->operation_key);
    struct operation_row *row =
        *place < table->count
            ? table->rows[*place]
            : admit(table, judged, weigh(table, 1, ns, (double)excess_ns, has_failed));
    if (!row)
        return false;
    row->messages++;
    row->errors += has_failed;
    row->waits += (flags & OPERATION_WAITS) != 0;
    row->set_ups += is_apart && !(flags & OPERATION_WAITS);
    row->spikes += judged->verdict != NULL;
    row->excess_ns = add_saturating(row->excess_ns, excess_ns);
    row->protocol = message->operation.protocol;
    if (!message_is_timed(message))
        return true;
    struct grouped_times *times = is_apart ? &row->apart : &row->totals;
    if (!(flags & OPERATION_WAITS)) {
        row->threshold_ns = judged->threshold_ns;
        row->has_own_baseline = judged->is_by_operation;
    }
    if ((!times->count || message->total_ns > times->max) && (!is_apart || !row->totals.count))
        row->slowest_number = judged->number;
    return grouped_add(times, message->total_ns);
}

/* Where a group lies across the edge of the tail, each row gets its part of what is inside. */
static void share_tail(struct operation_table *table)
{
    uint64_t count = 0;
    for (size_t i = 0; i < table->count; i++)
        count += table->rows[i]->totals.count;
    double tail = ceil((double)count / 100), left = tail;
    for (size_t group = GROUP_COUNT; group-- > 0 && left > 0;) {
        double all = 0;
        for (size_t i = 0; i < table->count; i++)
            all += sums_at(&table->rows[i]->totals.counts, group);
        for (size_t i = 0; all > 0 && i < table->count; i++)
            table->rows[i]->tail_share +=
                sums_at(&table->rows[i]->totals.counts, group) * fmin(left / all, 1) / tail;
        left -= all;
    }
}

static int by_messages(const void *left, const void *right)
{
    const struct operation_row *a = *(struct operation_row *const *)left;
    const struct operation_row *b = *(struct operation_row *const *)right;
    if (a->kind != b->kind)
        return ORDER(a->kind, b->kind);
    return a->messages != b->messages ? ORDER(b->messages, a->messages) : strcmp(a->name, b->name);
}

bool operation_table_finish(struct operation_table *table)
{
    size_t displaced = place_of(table, DISPLACED_KEY);
    if (displaced < table->count && !fold_into(table, displaced, ROW_OTHERS))
        return false;
    share_tail(table);
    qsort((void *)table->rows, table->count, sizeof(struct operation_row *), by_messages);
    for (size_t i = 0; i < table->count; i++)
        table->keys[i] = table->rows[i]->key;
    return true;
}
