/*
 * Picks the messages that outputs see. It comes after the judge, so it changes no verdict, message
 * number or episode.
 */
#pragma once

#include "analysis/name_filter.h"
#include "analysis/summary.h"
#include "base/moment.h"

#define FILTER_CHOICES_MAX 16
#define FILTER_EPISODES 4096

/* Two ends, in either order. Each is as for endpoint_matches(). */
struct flow_pattern {
    struct endpoint ends[2];
};

/* A message must pass each sort of test that is given, by any one of its choices. */
struct criteria {
    struct moment from, to, at;
    size_t flow_count, pid_count, service_count;
    struct flow_pattern flows[FILTER_CHOICES_MAX];
    uint32_t pids[FILTER_CHOICES_MAX];
    const char *services[FILTER_CHOICES_MAX];
    struct name_choices operations;
    struct trace_context trace; /* only its trace id need match */
    uint32_t causes, kinds;     /* a bit for each */
    char text[512];             /* as it was asked for; empty if everything passes */
};

/* Zero-initialise, then set the criteria. */
struct filter {
    struct criteria criteria;

    /* Recordings are laid on one line by their wall clocks, where they have them. */
    bool started, has_clock;
    int64_t offset_ns, origin_ns;
    int64_t from_ns, to_ns; /* elapsed; the first is inside the range and the second is not */
    int64_t last_ns;

    bool failed; /* memory ran out */
    uint64_t messages, episodes;
    uint64_t traced; /* the messages that have a trace id */
    struct name_filter names;
    uint64_t of_other_causes; /* sure, timed messages that passed every other test */
    int64_t first_ns;         /* the first message's start, on its own clock */
    uint64_t recent_episodes[FILTER_EPISODES];
};

/* Must see every record, before it is judged. Returns false for a tally from another time. */
bool filter_record(struct filter *filter, const struct record *record);
/* Each returns whether it passes. */
bool filter_message(struct filter *filter, const struct judged *judged);
bool filter_shift(const struct filter *filter, struct services *services,
                  const struct shift *shift);
/* Whether what starts then, or later, is after the time that is wanted. */
bool filter_is_past(const struct filter *filter, int64_t start_ns);
/* Whether each name of an operation has matched some message, so that none needs a warning. */
bool filter_has_found_names(const struct filter *filter);
/* Settles the totals that depend on what was left out, and warns if that was everything. */
void filter_finish(const struct filter *filter, struct summary *summary, const struct sink *sink);

/* How long after the start of the first message, whether or not that passed. May be negative. */
int64_t filter_elapsed(const struct filter *filter, int64_t monotonic_ns);
