/* What changed from one run to another. */
#pragma once

#include "analysis/batches.h"

/* That all the intervals of a comparison hold at once. */
#define DIFFERENCE_CONFIDENCE 0.95
#define DIFFERENCE_WARNINGS_MAX 48

enum subject {
    SUBJECT_TOTAL,
    SUBJECT_STAGE,
    SUBJECT_SPIKES,
    SUBJECT_CAUSE, /* the spikes of one side and cause */
    SUBJECT_OPERATION,
};

enum statistic {
    STATISTIC_PERCENTILE,
    STATISTIC_MEAN,
    STATISTIC_SHARE, /* of the messages: those with the stage, or the spikes */
};

enum trend {
    TREND_TOO_FEW,
    TREND_SAME,
    TREND_SLIGHT, /* a sure change, within the tolerance */
    TREND_HIGHER,
    TREND_LOWER,
};

struct figure {
    enum subject subject;
    struct stage stage; /* of a cause, only the side */
    enum cause cause;
    const struct operation_row *operation; /* in A */
    enum statistic statistic;
    size_t percentile_at;
    double percent;
    double a, b;      /* nanoseconds, or a share */
    double low, high; /* the interval of b - a */
    enum trend trend;
};

struct diffed_service {
    const struct batched_service *a, *b;
    size_t figure_count;
    struct figure *figures;
};

struct diffed_run {
    const char *title;
    struct summary summary;
    struct batches batches;
};

/* Zero-initialise, then fill in the runs and the tolerance. */
struct difference {
    struct diffed_run a, b;
    double tolerance; /* a change by less than this share of A's figure is none */

    size_t service_count, warning_count;
    size_t settled_count, change_count; /* of figures: those with an interval; with a change */
    const struct figure *main_change;   /* the stage whose median, or else mean, moved most */
    struct diffed_service *services;
    struct error warnings[DIFFERENCE_WARNINGS_MAX];
};

/* Fails if the runs have nothing in common. */
int difference_make(struct difference *difference, struct error *err);
void difference_free(struct difference *difference);

static inline bool figure_changed(const struct figure *figure)
{
    return figure->trend == TREND_HIGHER || figure->trend == TREND_LOWER;
}
