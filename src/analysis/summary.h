/* The totals of a run, in bounded memory. Every summary output renders this. */
#pragma once

#include "analysis/findings.h"
#include "analysis/operation_table.h"
#include "analysis/patterns.h"
#include "analysis/stage_table.h"
#include "analysis/unfinished.h"
#include "model/record.h"

#define CAUSE_ROWS_MAX 512
#define SHIFTS_MAX 256
#define FACTS_MAX 128
#define NOTES_MAX 64
#define STREAM_ROWS_MAX 1024
#define CAUSE_STAGES_MAX 16
#define JOINS_MAX 5
/* For the stage tables of all services together. */
#define STAGE_TABLES_BYTES_MAX (128 * MIB)

struct service_summary {
    const char *name;
    enum message_kind kind;
    bool is_guessed; /* its pairings are; it has no spikes, and is pooled with no sure service */
    struct summary *summary;
    struct service *entry; /* in the table, for what other modules attached to it */
    uint64_t number;       /* from 1, in the order of first appearance */
    uint64_t spikes;
    uint64_t untimed;        /* the messages that are not in `totals` or `stages` */
    uint64_t waits, set_ups; /* nor are these: see message_is_apart() */
    uint64_t spikes_not_in_totals;
    uint64_t slowest_number; /* of a message */
    int64_t threshold_ns, lowest_threshold_ns, highest_threshold_ns;
    bool has_operation_baselines;
    struct operation_table *operations; /* NULL until a message has one */
    struct histogram totals;
    struct stage_table stages;
    size_t stage_bytes;
    bool stages_are_pooled; /* for want of memory: its own table stays empty */
    struct patterns patterns;
    uint64_t shifts;
    struct spike_tally {
        uint64_t spikes;
        int64_t excess_ns;
    } blames[SIDE_COUNT][CAUSE_COUNT];
};

/* The spikes of one side, cause and culprit; with no cause, of one stage too. */
struct cause_row {
    struct blame blame; /* of the worst of them, but with the stage that holds most excess */
    char *culprit_name; /* the blame's points here, since a source's may pass */
    uint64_t spikes;
    int64_t excess_ns, worst_ns;
    struct stage stages[CAUSE_STAGES_MAX]; /* each with the excess of the spikes blamed on it */
};

/* The messages whose pairing is a guess. */
struct guesses {
    uint64_t messages, unfinished;
    /* Once finished: */
    uint64_t doubtful; /* those that are not known to be under a sure service's threshold */
    struct histogram totals;
};

struct fact {
    char *key, *value;
};

struct note {
    enum note_kind kind;
    char *text;
};

/* Of a client's recording that was joined with its server's. */
struct join_counts {
    const char *client, *server; /* their titles; NULL with no join */
    uint64_t calls, matched;
    uint64_t served, others; /* the server's messages */
};

/* Zero-initialise. */
struct summary {
    struct rule rule;
    uint64_t messages; /* all of them; every other figure leaves out the guessed ones */
    uint64_t spikes, episodes;
    uint64_t untimed;
    uint64_t waits, set_ups;
    /* The longest delay that showed in a message with one stamp, or the slowest late set-up. */
    int64_t worst_outside_totals_ns;
    uint64_t of_other_causes; /* timed messages that only a filter on causes left out */
    struct guesses guessed;
    uint64_t flows_left_out;    /* by sampling, now, for each one that is followed */
    uint64_t messages_left_out; /* an estimate, from that */
    int64_t tallies[TALLY_COUNT];
    int64_t first_ns;
    int64_t skipped_ns; /* of the run before `first_ns`, where a filter left it out */
    int64_t input_start_ns, input_end_ns, earlier_inputs_ns;
    int64_t realtime_offset_ns;
    size_t recordings;        /* how many were read; the facts are those of the first */
    const char *const *files; /* where its messages can be read again */
    size_t file_count;
    struct join_counts joins[JOINS_MAX]; /* the first is of the recording that is reported */
    bool has_clock, incomplete;
    bool counts_loss; /* some messages are numbered, so a missing one would show */
    bool failed;      /* memory ran out */

    size_t service_count, cause_count, fact_count, note_count;
    struct services table;                          /* for the judge to fill */
    struct service_summary *services[SERVICES_MAX]; /* those that passed the filter, by number */
    uint64_t services_seen;
    size_t stage_bytes, named_operations;
    struct cause_row causes[CAUSE_ROWS_MAX]; /* by excess time, once finished */
    uint64_t shift_count, earlier_inputs_shifts;
    struct shift shifts[SHIFTS_MAX]; /* the first, in the order of time within each input */
    struct fact facts[FACTS_MAX];
    struct note notes[NOTES_MAX];
    struct findings findings;
    struct unfinished unfinished;
    size_t stream_count;
    struct stream_totals streams[STREAM_ROWS_MAX];

    /* All sure services pooled, once finished. */
    struct histogram totals;
    struct stage_table stages;
};

static inline uint64_t service_messages(const struct service_summary *service)
{
    return service->totals.count + service->untimed + service->waits + service->set_ups;
}

/* What its spikes are a share of. Others count only if they are late, or are all that it has. */
static inline uint64_t service_judged(const struct service_summary *service)
{
    return service->totals.count ? service->totals.count + service->spikes_not_in_totals
                                 : service->untimed + service->set_ups;
}

/* Whether no one threshold tells which of its messages were late. */
static inline bool has_thresholds_by_operation(const struct service_summary *service)
{
    return service->has_operation_baselines &&
           service->highest_threshold_ns > service->lowest_threshold_ns;
}

void summary_free(struct summary *summary);
void summary_add_message(struct summary *summary, const struct judged *judged);
void summary_add_shift(struct summary *summary, const struct shift *shift);
/* For every type of record but messages. Returns false for a note that it already has. */
bool summary_add_record(struct summary *summary, const struct record *record);
/* The next records are of another run. */
void summary_next_input(struct summary *summary);
void summary_finish(struct summary *summary);
/* From the first message to the end of the last, summed over the runs. */
int64_t summary_duration(const struct summary *summary);
/* The sure messages that could have been spikes. */
uint64_t summary_judged(const struct summary *summary);
/* As unfinished_within(), with the round trips that were lost. */
uint64_t summary_never_finished(const struct summary *summary, int64_t age_ns);
/* Of a service that has had a message added. */
const struct service_summary *summary_service(const struct service *service);
/* The only service that is no guess; NULL if there are more, or none. */
const struct service_summary *summary_only_service(const struct summary *summary);
/* A jitter run with nothing to report has found the best result, unlike any other source. */
bool summary_is_no_gaps(const struct summary *summary);
/* NULL if it is not known. */
const char *summary_fact(const struct summary *summary, const char *key);
