/* The totals of a run, in bounded memory. Every summary output renders this. */
#ifndef WHYLATE_ANALYSIS_SUMMARY_H
#define WHYLATE_ANALYSIS_SUMMARY_H

#include "analysis/histogram.h"
#include "analysis/judge.h"
#include "analysis/patterns.h"
#include "analysis/unfinished.h"
#include "model/record.h"

#define STAGE_ROWS_MAX 64
#define CAUSE_ROWS_MAX 512
#define SHIFTS_MAX 256
#define FACTS_MAX 128
#define NOTES_MAX 64
#define STREAM_ROWS_MAX 1024
/* For the stage tables of all services together. */
#define STAGE_TABLES_BYTES_MAX (128 * MIB)

struct stage_row {
    struct stage stage;
    struct histogram times;
};

struct stage_table {
    size_t count;
    struct stage_row *rows[STAGE_ROWS_MAX]; /* in the order that messages pass through them */
};

struct service_summary {
    const char *name;
    enum message_kind kind;
    uint64_t spikes;
    int64_t threshold_ns, lowest_threshold_ns, highest_threshold_ns;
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
    struct blame blame; /* of the worst of them */
    char *culprit_name; /* the blame's points here, since a source's may pass */
    uint64_t spikes;
    int64_t excess_ns, worst_ns;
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
    uint64_t messages, spikes, episodes;
    int64_t tallies[TALLY_COUNT];
    int64_t first_ns;
    int64_t skipped_ns; /* of the run before `first_ns`, where a filter left it out */
    int64_t input_start_ns, input_end_ns, earlier_inputs_ns;
    int64_t realtime_offset_ns;
    size_t recordings; /* how many were read; the facts are those of the first */
    struct join_counts join;
    bool has_clock, incomplete;
    bool failed; /* memory ran out */

    size_t service_count, cause_count, fact_count, note_count;
    struct service_summary *services[SERVICES_MAX];
    size_t stage_bytes;
    struct cause_row causes[CAUSE_ROWS_MAX]; /* by excess time, once finished */
    uint64_t shift_count;                    /* only the first SHIFTS_MAX are kept */
    struct shift shifts[SHIFTS_MAX];
    struct fact facts[FACTS_MAX];
    struct note notes[NOTES_MAX];
    struct unfinished unfinished;
    size_t stream_count;
    struct stream_totals streams[STREAM_ROWS_MAX];

    /* All services pooled, once finished. */
    struct histogram totals;
    struct stage_table stages;
};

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
/* NULL if it is not known. */
const char *summary_fact(const struct summary *summary, const char *key);

#endif
