/* Connects a source, live or recorded, to the analysis, the recorder and the outputs. */
#pragma once

#include "analysis/filter.h"
#include "analysis/limit.h"
#include "cli/options.h"
#include "model/source.h"
#include "outputs/terminal.h"

/* An output that follows a whole run. Each function may be NULL. */
struct watcher {
    void *context;
    /* Everything but messages, after the summary has taken it. */
    void (*record)(void *context, const struct record *record);
    void (*message)(void *context, const struct judged *judged, const struct summary *so_far);
    /* Writes a message to standard output, in place of its line. */
    void (*list)(void *context, struct buffer *out, const struct judged *judged,
                 const struct summary *so_far);
    void (*shift)(void *context, const struct shift *shift);
    /* In a live run, several times a second. */
    void (*rest)(void *context, const struct summary *so_far);
    /* Called if the run began. What it writes to `out` follows the summary. */
    int (*finish)(void *context, const struct summary *summary, struct terminal *out,
                  struct error *err);
    bool replaces_summary;
    /* Nothing that it writes depends on shifts, or on any of the summary's figures. */
    bool ignores_shifts, ignores_figures;
};

/* Zero-initialise. */
struct pipeline_settings {
    const char *recording;
    struct rule rule; /* with no text: the recorded rule, or the default */
    struct limits limits;
    bool json, each, cycles, spikes_only;
    bool finds_parents; /* of the calls in recordings, which costs a copy of most messages */
    /* The source keeps to a schedule, so lines are dropped sooner than make it wait. */
    bool never_wait;
    /* Messages are counted when traffic stops, though a replay might then judge them otherwise. */
    bool judges_promptly;
    bool is_import;        /* the source reads a file, so this host's traits are not recorded */
    struct filter *filter; /* may be NULL */
    uint64_t last_wanted;  /* the number of the last message that matters, or 0 */
    struct watcher watcher;
    bool shares_terminal; /* with other output, which a live view would overwrite */
};

int option_rule(const char *text, void *rule, struct error *err);
int option_limits(const char *text, void *limits, struct error *err);

/* clang-format off */
#define OPTION_SPIKE(settings, default_text) \
    {0, "spike", "RULE", "what is a spike: auto, 2x (the median), +15us (above it), 200us or " \
     "p99.9 (default: " default_text ")", OPTION_CUSTOM, &(settings).rule, .parse = option_rule}
#define OPTION_RECORD(settings) \
    {'o', "output", "FILE", "write a recording (.wlat), for report and export", OPTION_TEXT, \
     .target = &(settings).recording}
#define OPTIONS_SUMMARY(settings) \
    {0, "each", NULL, "print every message", OPTION_FLAG, .target = &(settings).each}, \
    {0, "cycles", NULL, "as --each, in ticks of the cycle counter", OPTION_FLAG, \
     .target = &(settings).cycles}, \
    {0, "json", NULL, "print only the summary, as JSON", OPTION_FLAG, .target = &(settings).json}, \
    {0, "fail-if", "LIMIT", "exit with 3 if it is crossed, as in 'p99>50us', 'spikes>1%' or " \
     "'lost>0', and with 1 if the run cannot tell; may be repeated", OPTION_CUSTOM, \
     &(settings).limits, .parse = option_limits}
/* clang-format on */

/* Each does the whole run, prints its results and errors, and returns the exit code. */
int pipeline_run_source(const struct arguments *arguments, const struct pipeline_settings *settings,
                        int (*source)(const void *source_settings,
                                      const struct source_context *context, struct error *err),
                        const void *source_settings);
/* The operands are the recordings; "-" is standard input. */
int pipeline_run_recordings(const struct arguments *arguments,
                            const struct pipeline_settings *settings);
