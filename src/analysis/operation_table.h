/*
 * A service's figures for each operation, in bounded memory. When the table is full, a new name's
 * messages go to the row "(other)", until it outweighs the lightest row twice over and takes its
 * place. Its weight is the sum of its shares of the messages, their time, their excess and the
 * errors.
 */
#pragma once

#include "analysis/groups.h"
#include "analysis/judge.h"

#define OPERATIONS_NAMED_MAX 64
/* With the rows for no name, for others, and for displaced ones. */
#define OPERATION_ROWS_MAX (OPERATIONS_NAMED_MAX + 3)
#define OPERATION_CANDIDATES 256

enum row_kind {
    ROW_NAMED,
    ROW_UNNAMED, /* messages with no operation, in a service that has some */
    ROW_OTHERS,
    ROW_DISPLACED, /* takes no messages; once finished, it is part of the others */
};

struct operation_row {
    uint64_t messages, errors, spikes, waits, set_ups;
    int64_t excess_ns;
    int64_t threshold_ns; /* the latest; 0 if it has never had one */
    bool has_own_baseline;
    bool is_partial;             /* some of its messages may be among the others */
    uint8_t kind;                /* enum row_kind */
    uint8_t protocol;            /* enum protocol */
    struct grouped_times totals; /* those in the service's */
    struct grouped_times apart;  /* the waits and set-ups */
    uint64_t key, slowest_number;
    double head_start; /* the weight that won it its place */
    double tail_share; /* of the service's slowest 1%, once finished */
    char name[OPERATION_SIZE];
};

struct operation_table {
    size_t count, named_count;
    struct operation_row *rows[OPERATION_ROWS_MAX]; /* the busiest first, once finished */
    size_t *all_named;                              /* the count over all services */
    double messages, sum_ns, excess_ns, errors;
    uint64_t refused; /* messages whose names had no row */
    double lightest;  /* the weight of the lightest row, lately */
    uint64_t keys[OPERATION_ROWS_MAX];
    uint8_t places[256]; /* where a key was last found, by its low bits */
    struct operation_candidate {
        uint64_t key;
        double weight;
    } candidates[OPERATION_CANDIDATES];
};

/*
 * For a service's first message with a name. `earlier` has the figures of those before, with no
 * times, and `totals` their times. NULL when memory runs out.
 */
struct operation_table *operation_table_new(size_t *all_named, const struct operation_row *earlier,
                                            const struct histogram *totals);
void operation_table_free(struct operation_table *table);
/* These two return false when memory runs out. */
bool operation_table_add(struct operation_table *table, const struct judged *judged);
bool operation_table_finish(struct operation_table *table);
/* NULL if it has no row. */
const struct operation_row *operation_table_find(const struct operation_table *table, uint64_t key);
double operation_weight(const struct operation_table *table, const struct operation_row *row);

/* The times to show: where it has ordinary messages, only theirs. */
static inline const struct grouped_times *operation_times(const struct operation_row *row)
{
    return row->totals.count ? &row->totals : &row->apart;
}

static inline const char *operation_name(const struct operation_row *row)
{
    return row->kind == ROW_UNNAMED ? NULL : row->name;
}
