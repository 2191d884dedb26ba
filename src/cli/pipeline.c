#include "cli/pipeline.h"

#include <stdlib.h>

#include "analysis/caveats.h"
#include "analysis/parents.h"
#include "base/os.h"
#include "cli/console.h"
#include "cli/recordings.h"
#include "cli/survey.h"
#include "outputs/json.h"
#include "outputs/line.h"
#include "outputs/report.h"
#include "proc/host.h"
#include "proc/pace.h"
#include "store/reader.h"
#include "store/writer.h"

#define SEND_BYTES (256 * KIB)
#define FLUSH_NS (150 * MILLISECOND)
#define MESSAGES_PER_STOP_CHECK 256

struct pipeline {
    const struct arguments *arguments;
    const struct pipeline_settings *settings;
    struct sink sink;
    struct names *names;
    struct parents *parents; /* may be NULL */
    struct judge *judge;     /* made at the first message, when the rule is known */
    struct summary summary;
    struct console console;
    bool begun, lists_messages;
    bool warns_in_summary_only; /* one screen would show each warning twice, a moment apart */
    int64_t counter_hz;
    uint64_t lines_dropped;
    bool skips_figures;
    uint64_t last_wanted;
    struct skimmer skimmer; /* on once no later message can change an output */

    struct timebase timebase;
    struct error why_no_counter;
    struct writer *writer;
    int64_t flushed_ns;
};

int option_rule(const char *text, void *rule, struct error *err)
{
    return rule_parse(text, rule, err);
}

int option_limits(const char *text, void *limits, struct error *err)
{
    return limits_parse(text, limits, err);
}

static void list_message(struct pipeline *pipeline, const struct judged *judged)
{
    struct stream *out = &pipeline->console.out;
    if (console_overflowing(&pipeline->console)) {
        pipeline->lines_dropped++;
        return;
    }
    const struct watcher *watcher = &pipeline->settings->watcher;
    if (watcher->list)
        watcher->list(watcher->context, &out->text, judged, &pipeline->summary);
    else
        line_judged(&out->terminal, judged, pipeline->counter_hz);
    if (out->text.size >= SEND_BYTES)
        console_send(&pipeline->console, !pipeline->settings->never_wait);
}

static void list_packet(struct pipeline *pipeline, const struct packet *packet)
{
    struct stream *out = &pipeline->console.out;
    if (console_overflowing(&pipeline->console))
        pipeline->lines_dropped++;
    else
        line_packet(&out->terminal, packet);
    if (out->text.size >= SEND_BYTES)
        console_send(&pipeline->console, !pipeline->settings->never_wait);
}

/* For a message after the last that is wanted. */
static bool has_seen_enough(const struct pipeline *pipeline)
{
    const struct pipeline_settings *settings = pipeline->settings;
    /* If nothing has passed, the warning describes the whole recording. */
    return pipeline->summary.messages && filter_has_found_names(settings->filter) &&
           (settings->watcher.ignores_shifts ||
            filter_is_past(settings->filter, judge_earliest_shift(pipeline->judge)));
}

static void on_judged(void *context, const struct judged *judged)
{
    struct pipeline *pipeline = context;
    pace_step(); /* one event can finish hundreds of messages */
    if (pipeline->last_wanted && judged->number > pipeline->last_wanted &&
        judged->number % MESSAGES_PER_STOP_CHECK == 0 && has_seen_enough(pipeline))
        pipeline->skimmer.is_on = true;
    if (pipeline->settings->filter && !filter_message(pipeline->settings->filter, judged))
        return;
    if (pipeline->skips_figures)
        pipeline->summary.messages++;
    else
        summary_add_message(&pipeline->summary, judged);
    if (pipeline->summary.failed)
        return;
    const struct watcher *watcher = &pipeline->settings->watcher;
    if (watcher->message)
        watcher->message(watcher->context, judged, &pipeline->summary);
    if (pipeline->console.has_live_view)
        live_note(&pipeline->console.live, judged);
    if (pipeline->lists_messages && (judged->verdict || !pipeline->settings->spikes_only))
        list_message(pipeline, judged);
}

static void on_shift(void *context, const struct shift *shift)
{
    struct pipeline *pipeline = context;
    const struct watcher *watcher = &pipeline->settings->watcher;
    if (pipeline->settings->filter &&
        !filter_shift(pipeline->settings->filter, &pipeline->summary.table, shift))
        return;
    summary_add_shift(&pipeline->summary, shift);
    if (watcher->shift)
        watcher->shift(watcher->context, shift);
}

static void settle_rule(struct pipeline *pipeline)
{
    struct rule *rule = &pipeline->summary.rule;
    const char *recorded = summary_fact(&pipeline->summary, FACT_SPIKE_RULE);
    struct error ignored;
    if (rule->text[0] || (recorded && rule_parse(recorded, rule, &ignored) == 0))
        return;
    *rule = RULE_DEFAULT;
    if (recorded)
        sink_note(&pipeline->sink, NOTE_WARNING,
                  "the recorded rule '%s' is from a later whylate, so 'auto' is used", recorded);
}

static void start_judging(struct pipeline *pipeline)
{
    settle_rule(pipeline);
    const char *hz = summary_fact(&pipeline->summary, FACT_COUNTER_HZ);
    if (pipeline->settings->cycles && hz)
        pipeline->counter_hz = max_i64(strtoll(hz, NULL, 10), 0);
    else if (pipeline->settings->cycles)
        console_warn(&pipeline->console, "the cycle counter was not in use, so times are shown");
    pipeline->console.live.counter_hz = pipeline->counter_hz;
    pipeline->judge = judge_new(&pipeline->summary.rule, &pipeline->summary.table,
                                (struct judge_listener){on_judged, on_shift, pipeline});
    pipeline->summary.failed |= !pipeline->judge;
}

static void on_record(void *context, const struct record *record)
{
    struct pipeline *pipeline = context;
    bool notable = false;
    if (pipeline->settings->filter && !filter_record(pipeline->settings->filter, record))
        return;
    if (record->type == RECORD_PACKET) {
        list_packet(pipeline, record->packet);
        return;
    }
    if (record->type == RECORD_MESSAGE) {
        if (pipeline->skimmer.is_on)
            return;
        if (!pipeline->judge && !pipeline->summary.failed)
            start_judging(pipeline);
        notable = pipeline->judge && judge_message(pipeline->judge, record->message);
    } else if (summary_add_record(&pipeline->summary, record) && record->type == RECORD_NOTE &&
               record->note.kind != NOTE_BLIND_SPOT && !pipeline->warns_in_summary_only) {
        console_warn(&pipeline->console, record->note.text);
    }
    const struct watcher *watcher = &pipeline->settings->watcher;
    if (record->type != RECORD_MESSAGE && watcher->record)
        watcher->record(watcher->context, record);
    if (pipeline->writer)
        writer_put(pipeline->writer, record, notable);
}

static void on_begin(void *context)
{
    struct pipeline *pipeline = context;
    const struct sink *sink = &pipeline->sink;
    pipeline->begun = true;
    settle_rule(pipeline);
    sink_fact(sink, "version", "%s", WHYLATE_VERSION);
    sink_fact(sink, "command", "%s", pipeline->arguments->command->name);
    sink_fact(sink, FACT_SPIKE_RULE, "%s", pipeline->summary.rule.text);
    if (pipeline->settings->is_import)
        return;
    host_describe(sink, &pipeline->timebase);
    if (pipeline->why_no_counter.text[0])
        sink_note(sink, NOTE_WARNING, "%s, so times come from the system clock",
                  pipeline->why_no_counter.text);
}

static void on_announce(void *context, const char *text)
{
    console_say(&((struct pipeline *)context)->console, "", text);
}

static bool on_may_be_spike(void *context, const struct message *message)
{
    struct pipeline *pipeline = context;
    pace_step(); /* held requests are explained in bursts, long before they are judged */
    return !pipeline->judge || judge_may_be_spike(pipeline->judge, message);
}

static void on_rest(void *context, const struct progress *progress)
{
    struct pipeline *pipeline = context;
    int64_t now = monotonic_now();
    if (pipeline->writer && now - pipeline->flushed_ns >= FLUSH_NS) {
        /* The run goes on, so that its summary is not lost too. */
        struct error err;
        pipeline->flushed_ns = now;
        if (writer_flush(pipeline->writer, &err) != 0)
            sink_note(&pipeline->sink, NOTE_WARNING, "recording has stopped: %s", err.text);
    }
    if (pipeline->judge && pipeline->settings->judges_promptly)
        judge_pass_time(pipeline->judge, now);
    const struct watcher *watcher = &pipeline->settings->watcher;
    if (watcher->rest)
        watcher->rest(watcher->context, &pipeline->summary);
    console_send(&pipeline->console, !pipeline->settings->never_wait);
    console_rest(&pipeline->console, &pipeline->summary, progress);
}

static int pipeline_open(struct pipeline *pipeline, bool is_live, struct error *err)
{
    const struct pipeline_settings *settings = pipeline->settings;
    bool each = settings->each || settings->cycles;
    pipeline->lists_messages = each || settings->watcher.list;
    pipeline->sink = (struct sink){on_record, pipeline};
    pipeline->summary.rule = settings->rule;
    pipeline->summary.files = &settings->recording;
    pipeline->summary.file_count = settings->recording != NULL;
    pipeline->names = names_new();
    pipeline->parents = settings->finds_parents ? parents_new(pipeline->sink) : NULL;
    bool has_memory = pipeline->names && (pipeline->parents || !settings->finds_parents);
    int code = has_memory ? stop_on_signals(err) : fail_memory(err);
    bool live_view = is_live && !settings->json && !settings->shares_terminal &&
                     !(each && os_is_terminal(stdout));
    pipeline->warns_in_summary_only = !is_live && !settings->watcher.replaces_summary &&
                                      !settings->json && os_is_terminal(stdout) &&
                                      os_is_terminal(stderr);
    if (!code)
        code = console_open(&pipeline->console, live_view, err);
    if (!code && settings->recording)
        code = writer_open(settings->recording, &pipeline->writer, err);
    return code;
}

static void end_input(struct pipeline *pipeline)
{
    if (pipeline->parents)
        parents_flush(pipeline->parents);
    if (pipeline->judge) {
        judge_finish(pipeline->judge);
        pipeline->summary.failed |= judge_failed(pipeline->judge);
    }
    summary_next_input(&pipeline->summary);
}

/* Keeps a failure with the results, without printing it: that comes last, as an error. */
static void keep_failure(struct pipeline *pipeline, const struct error *err)
{
    struct record record = {.type = RECORD_NOTE, .note = {NOTE_WARNING, err->text}};
    summary_add_record(&pipeline->summary, &record);
    if (pipeline->writer)
        writer_put(pipeline->writer, &record, false);
}

static int print_summary(struct pipeline *pipeline, struct error *err)
{
    struct stream *out = &pipeline->console.out;
    if (!pipeline->skips_figures)
        caveats_warn(&pipeline->summary, &pipeline->sink);
    if (pipeline->lines_dropped)
        sink_note(&pipeline->sink, NOTE_WARNING,
                  "%s lines were dropped because the output could not keep up; record with -o, and "
                  "use 'whylate report --each'",
                  format_count(pipeline->lines_dropped).text);
    console_end_live_view(&pipeline->console);
    settle_rule(pipeline);
    const struct watcher *watcher = &pipeline->settings->watcher;
    bool wanted = !watcher->replaces_summary;
    if (wanted && pipeline->settings->json) {
        json_summary(&out->text, &pipeline->summary);
    } else if (wanted) {
        buffer_puts(&out->text, pipeline->lists_messages && pipeline->summary.messages ? "\n" : "");
        report_summary(&out->terminal, &pipeline->summary);
    }
    if (!watcher->finish)
        return 0;
    return watcher->finish(watcher->context, &pipeline->summary, &out->terminal, err);
}

static int check_limits(const struct pipeline *pipeline)
{
    enum limit_result worst = LIMIT_KEPT;
    const struct limits *limits = &pipeline->settings->limits;
    for (size_t i = 0; i < limits->count; i++) {
        struct error why;
        enum limit_result result = limit_judge(&limits->each[i], &pipeline->summary, &why);
        if (result != LIMIT_KEPT)
            failure(&why);
        worst = result > worst ? result : worst;
    }
    return worst == LIMIT_CROSSED ? EXIT_LIMIT : worst == LIMIT_UNJUDGED ? EXIT_FAILED : EXIT_DONE;
}

/* `code` and `err` are the outcome of the source. Frees the pipeline. */
static int pipeline_finish(struct pipeline *pipeline, int code, const struct error *err)
{
    struct error write_err, print_err, summary_err;
    int write_code = 0, summary_code = 0;
    if (pipeline->begun) {
        end_input(pipeline);
        if (code)
            keep_failure(pipeline, err);
        write_code = pipeline->writer ? writer_close(pipeline->writer, &write_err) : 0;
        pipeline->writer = NULL;
        if (pipeline->settings->filter)
            filter_finish(pipeline->settings->filter, &pipeline->summary, &pipeline->sink);
        summary_finish(&pipeline->summary);
        if (pipeline->summary.failed)
            summary_code = fail_memory(&summary_err);
        else
            summary_code = print_summary(pipeline, &summary_err);
    } else if (pipeline->writer) {
        writer_abandon(pipeline->writer);
    }
    int print_code = console_close(&pipeline->console, &print_err);

    int result = code ? failure(err) : EXIT_DONE;
    result = write_code ? failure(&write_err) : result;
    result = summary_code ? failure(&summary_err) : result;
    result = print_code ? failure(&print_err) : result;
    if (result == EXIT_DONE)
        result = check_limits(pipeline);
    parents_free(pipeline->parents);
    judge_free(pipeline->judge);
    summary_free(&pipeline->summary);
    names_free(pipeline->names);
    free(pipeline);
    return result;
}

/* Returns KEEP_GOING with the pipeline, or an exit code. */
static int pipeline_start(const struct arguments *arguments,
                          const struct pipeline_settings *settings, bool is_live,
                          struct pipeline **out)
{
    if (settings->json && (settings->each || settings->cycles))
        return usage_error(arguments, "--json prints only the summary; for each message as JSON, "
                                      "record with -o and use 'whylate export'");
    if (same_name(settings->recording, "-") ||
        (settings->recording && os_is_destination(stdout, settings->recording)))
        return usage_error(arguments,
                           "-o needs a file of its own: standard output carries the results");
    struct error err;
    struct pipeline *pipeline = calloc(1, sizeof(*pipeline));
    if (!pipeline) {
        (void)fail_memory(&err);
        return failure(&err);
    }
    pipeline->arguments = arguments;
    pipeline->settings = settings;
    int code = pipeline_open(pipeline, is_live, &err);
    if (code)
        return pipeline_finish(pipeline, code, &err);
    *out = pipeline;
    return KEEP_GOING;
}

int pipeline_run_source(const struct arguments *arguments, const struct pipeline_settings *settings,
                        int (*source)(const void *source_settings,
                                      const struct source_context *context, struct error *err),
                        const void *source_settings)
{
    struct pipeline *pipeline = NULL;
    int result = pipeline_start(arguments, settings, !settings->is_import, &pipeline);
    if (!pipeline)
        return result;
    if (!settings->is_import)
        timebase_calibrate(&pipeline->timebase, &pipeline->why_no_counter);
    struct source_context context = {
        .sink = pipeline->sink,
        .names = pipeline->names,
        .timebase = &pipeline->timebase,
        .begin = on_begin,
        .announce = on_announce,
        .may_be_spike = on_may_be_spike,
        .rest = on_rest,
    };
    struct error err;
    int code = source(source_settings, &context, &err);
    return pipeline_finish(pipeline, code, &err);
}

/* A verdict depends on every message before it, so only those after the last wanted can go unread.
 */
static void plan_reading(struct pipeline *pipeline)
{
    const struct pipeline_settings *settings = pipeline->settings;
    const struct arguments *arguments = pipeline->arguments;
    if (settings->limits.count)
        return;
    pipeline->skips_figures = settings->watcher.ignores_figures;
    pipeline->last_wanted = settings->last_wanted;
    if (!pipeline->last_wanted && settings->filter && arguments->operand_count == 1)
        pipeline->last_wanted = survey_last_wanted(arguments->operands[0], settings->filter);
}

int pipeline_run_recordings(const struct arguments *arguments,
                            const struct pipeline_settings *settings)
{
    if (arguments->operand_count == 0)
        return usage_error(arguments, "name a recording; make one with 'whylate ping -o FILE'");
    struct pipeline *pipeline = NULL;
    int result = pipeline_start(arguments, settings, false, &pipeline);
    if (!pipeline)
        return result;
    struct error err;
    struct sink sink =
        pipeline->parents ? (struct sink){parents_put, pipeline->parents} : pipeline->sink;
    struct reading reading = {
        .names = pipeline->names, .sink = sink, .should_stop = stop_requested};
    pipeline->summary.files = arguments->operands;
    pipeline->summary.file_count = arguments->operand_count;
    plan_reading(pipeline);
    int code = recordings_join(arguments->operands, arguments->operand_count, &reading,
                               pipeline->summary.joins, &err);
    bool is_joined = pipeline->begun = pipeline->summary.joins[0].client != NULL;
    reading.skimmer = &pipeline->skimmer;
    for (size_t i = 0; i < arguments->operand_count && !code && !is_joined; i++) {
        code = recordings_read(arguments->operands[i], reading, &err);
        pipeline->begun |= code == 0;
        pipeline->summary.recordings += code == 0;
        pipeline->summary.incomplete |= code != 0;
        end_input(pipeline);
    }
    return pipeline_finish(pipeline, code, &err);
}
