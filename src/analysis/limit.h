/* The --fail-if limits, such as "p99>50us" or "spikes>1%". */
#ifndef WHYLATE_ANALYSIS_LIMIT_H
#define WHYLATE_ANALYSIS_LIMIT_H

#include "analysis/summary.h"

#define LIMITS_MAX 16
#define LIMIT_TEXT_MAX 64

enum measure {
    MEASURE_PERCENTILE,
    MEASURE_MIN,
    MEASURE_MEAN,
    MEASURE_MAX,
    MEASURE_MESSAGES, /* the counts start here */
    MEASURE_SPIKES,
    MEASURE_EPISODES,
    MEASURE_SHIFTS,
    MEASURE_LOST,
    MEASURE_DROPPED,
};

struct limit {
    char text[LIMIT_TEXT_MAX];
    enum measure measure;
    double percentile;
    bool above, or_equal;
    bool as_percent; /* of the messages */
    double value;
};

struct limits {
    size_t count;
    struct limit each[LIMITS_MAX];
};

/* Appends one limit, or several with commas between them. */
int limits_parse(const char *text, struct limits *limits, struct error *err);
/* `measured` gets the figure as text. A limit on time is crossed by a run with no messages. */
bool limit_crossed(const struct limit *limit, const struct summary *summary,
                   struct label *measured);

/* Takes the first limit off the list, which is NULL after the last. `taken` counts earlier ones. */
int limit_take_text(const char **list, size_t taken, char text[LIMIT_TEXT_MAX], struct error *err);
/* Gives what is limited, and returns the < or > after it; NULL if there is none. */
const char *limit_sign(const char *text, char name[LIMIT_TEXT_MAX]);

#endif
