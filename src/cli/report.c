#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/os.h"
#include "base/output_file.h"
#include "cli/commands.h"
#include "cli/filters.h"
#include "cli/pipeline.h"
#include "outputs/explain.h"
#include "outputs/html.h"
#include "outputs/json.h"
#include "outputs/line.h"
#include "outputs/tail_table.h"

#define EXPLAIN_WORST (-1)
#define EXPLAIN_TRACED (-2) /* the request that --trace-id names */
#define TRACED_LISTED 20
#define PICTURED_TAIL_PERCENT 1
#define ROOTS_KEPT 1024

struct report {
    const struct arguments *arguments;
    struct pipeline_settings settings;
    struct filter filter;
    const char *html_path;
    struct output_file page;
    double tail_percent;
    int64_t to_explain; /* a message's number, EXPLAIN_WORST, EXPLAIN_TRACED or 0 */

    struct overview overview; /* with --tail alone, only its tails are filled */
    struct waterfall explained;
    struct buffer explained_json;
    int64_t worst_excess_ns;
    struct waterfall *roots; /* the latest spikes that refer to no other, for a victim to name */
    size_t root_count;
    struct buffer traced_lines; /* the first messages with the trace id */
};

static int option_tail(const char *text, void *percent, struct error *err)
{
    double *value = percent;
    if (parse_decimal(text, "%", value, err) != 0 || *value <= 0 || *value > 100)
        return fail(err, -EINVAL, "'%s' is not a share of the messages; write it like 0.2%%", text);
    return 0;
}

static int option_explain(const char *text, void *number, struct error *err)
{
    int64_t *value = number;
    if (strcmp(text, "worst") == 0)
        *value = EXPLAIN_WORST;
    else if (parse_count(text + (text[0] == '#'), value, err) != 0 || *value == 0)
        return fail(err, -EINVAL, "'%s' is neither a message's number, from 1, nor 'worst'", text);
    return 0;
}

/* A spike is worse than any other message. */
static bool is_worse(const struct judged *judged, const struct report *report)
{
    const struct waterfall *known = &report->explained;
    if (judged->verdict)
        return !known->is_spike || judged->verdict->excess_ns > report->worst_excess_ns;
    return !known->is_spike &&
           (!known->number || judged->message->total_ns > known->message.total_ns);
}

/* The span that the traceparent names is best; then the outermost request that was served. */
static int64_t rank_in_trace(const struct message *message, const struct trace_context *wanted)
{
    bool has_span =
        memcmp(message->operation.trace.span_id, wanted->span_id, sizeof(wanted->span_id)) == 0;
    int64_t fit = (has_span ? 2 : 0) + (message->origin.kind == KIND_SERVED);
    return fit * 2 * DURATION_MAX + message->total_ns;
}

static bool is_chosen(const struct judged *judged, const struct report *report)
{
    const struct trace_context *trace = &report->filter.criteria.trace;
    if (report->to_explain == EXPLAIN_WORST)
        return is_worse(judged, report);
    if (report->to_explain == EXPLAIN_TRACED)
        return !report->explained.number || rank_in_trace(judged->message, trace) >
                                                rank_in_trace(&report->explained.message, trace);
    return judged->number == (uint64_t)report->to_explain;
}

static void choose(struct report *report, const struct judged *judged, const struct summary *so_far,
                   int64_t elapsed_ns)
{
    struct waterfall *chosen = &report->explained;
    uint64_t root = judged->verdict ? verdict_root_number(judged->verdict, 0) : 0;
    waterfall_keep(chosen, judged, so_far, elapsed_ns);
    report->worst_excess_ns = chosen->verdict.excess_ns;
    for (size_t i = 0; root && i < min_size(report->root_count, ROOTS_KEPT); i++)
        if (report->roots[i].number == root)
            *chosen = report->roots[i];
    struct judged shown = {.message = &chosen->message,
                           .number = chosen->number,
                           .verdict = chosen->is_spike ? &chosen->verdict : NULL,
                           .chains = judged->chains};
    report->explained_json.size = 0;
    if (report->settings.json)
        json_message(&report->explained_json, &shown, so_far);
}

static void on_message(void *context, const struct judged *judged, const struct summary *so_far)
{
    struct report *report = context;
    int64_t elapsed_ns = filter_elapsed(&report->filter, judged->message->start_ns);
    if (report->html_path)
        overview_add_message(&report->overview, judged, so_far, elapsed_ns);
    else if (report->tail_percent > 0)
        tails_add(&report->overview.tails, judged);

    if (report->to_explain == EXPLAIN_TRACED && so_far->messages <= TRACED_LISTED)
        line_in_trace(&(struct terminal){.out = &report->traced_lines}, judged);
    if (is_chosen(judged, report))
        choose(report, judged, so_far, elapsed_ns);
    if (report->roots && judged->verdict && !verdict_root_number(judged->verdict, 0))
        waterfall_keep(&report->roots[report->root_count++ % ROOTS_KEPT], judged, so_far,
                       elapsed_ns);
}

static void on_record(void *context, const struct record *record)
{
    overview_add_record(&((struct report *)context)->overview, record);
}

static int print_explained(const struct report *report, const struct summary *summary,
                           struct terminal *terminal, struct error *err)
{
    if (!report->explained.number && report->filter.criteria.text[0])
        return fail(err, -ENOENT, "no %smessage matches %s; %s",
                    report->to_explain == EXPLAIN_TRACED ? "" : "such ",
                    report->filter.criteria.text,
                    report->to_explain == EXPLAIN_TRACED
                        ? "check that the recording covers its time and service"
                        : "widen the filter");
    if (!report->explained.number)
        return fail(err, -ENOENT, "there is no such message: the recording has %s",
                    format_count(summary->messages).text);
    if (report->settings.json)
        buffer_add(terminal->out, report->explained_json.data, report->explained_json.size);
    else
        explain_print(terminal, &report->explained, summary);
    if (report->to_explain == EXPLAIN_TRACED && summary->messages > 1 && !report->settings.json) {
        buffer_printf(terminal->out, "\n%s messages have this trace id%s\n",
                      format_count(summary->messages).text,
                      summary->messages > TRACED_LISTED ? "; --each lists them all" : "");
        buffer_add(terminal->out, report->traced_lines.data, report->traced_lines.size);
    }
    return 0;
}

static void print_tail(const struct report *report, const struct summary *summary,
                       struct terminal *terminal)
{
    if (!report->settings.json) {
        tail_table_print(terminal, summary, report->tail_percent);
        return;
    }
    buffer_puts(terminal->out, "{");
    json_summary_fields(terminal->out, summary);
    buffer_puts(terminal->out, ",\"tail\":[");
    for (size_t i = 0; i < summary->service_count; i++)
        tail_table_json(terminal->out, NULL, summary->services[i], report->tail_percent);
    buffer_puts(terminal->out, "]}\n");
}

static bool html_is_on_stdout(const struct report *report)
{
    return report->html_path &&
           (strcmp(report->html_path, "-") == 0 || os_is_destination(stdout, report->html_path));
}

static int save_page(struct report *report, const struct buffer *text, struct error *err)
{
    int code = output_file_begin(&report->page);
    if (!code)
        code = os_write_all(fileno(report->page.stream), text->data, text->size);
    int closing = output_file_close(&report->page);
    code = code ? code : closing;
    if (code)
        error_set(err, "cannot write %s: %s; choose another place", report->html_path,
                  output_problem(code));
    return code;
}

static int write_html(struct report *report, const struct summary *summary,
                      struct terminal *terminal, struct error *err)
{
    overview_finish(&report->overview, summary);
    if (report->overview.failed)
        return fail_memory(err);
    struct html_report content = {
        .summary = summary,
        .overview = &report->overview,
        .origin_ns = report->filter.first_ns,
        .tail_percent = report->tail_percent > 0 ? report->tail_percent : PICTURED_TAIL_PERCENT,
        .files = report->arguments->operands,
        .file_count = report->arguments->operand_count,
    };
    struct buffer page = {0};
    html_write(&page, &content);
    int code = page.failed ? fail_memory(err) : 0;
    if (!code && html_is_on_stdout(report))
        buffer_add(terminal->out, page.data, page.size);
    else if (!code)
        code = save_page(report, &page, err);
    buffer_free(&page);
    return code;
}

static int finish(void *context, const struct summary *summary, struct terminal *terminal,
                  struct error *err)
{
    struct report *report = context;
    if (report->overview.tails.failed || report->explained_json.failed ||
        report->traced_lines.failed)
        return fail_memory(err);
    if (report->to_explain)
        return print_explained(report, summary, terminal, err);
    if (report->tail_percent > 0 && !html_is_on_stdout(report))
        print_tail(report, summary, terminal);
    return report->html_path ? write_html(report, summary, terminal, err) : 0;
}

/* No other page has both this title and this policy at its head. */
static enum contents page_contents(FILE *file)
{
    char head[KIB + 1];
    head[fread(head, 1, KIB, file)] = '\0';
    bool is_page = strstr(head, "<!doctype html>") == head && strstr(head, "default-src 'none'") &&
                   strstr(head, "<title>whylate</title>");
    return is_page ? CONTENTS_SPARE : CONTENTS_FOREIGN;
}

static int open_page(struct report *report)
{
    static const struct output_kind kind = {"one of whylate's pages", page_contents};
    struct error err;
    int code = output_file_open(&report->page, report->html_path, &kind, &err);
    if (code == -EEXIST)
        return usage_error(report->arguments, "%s", err.text);
    return code ? failure(&err) : KEEP_GOING;
}

static int check_options(const struct report *report)
{
    const struct pipeline_settings *settings = &report->settings;
    const char *html = report->html_path;
    bool lists = settings->each || settings->cycles;
    if (report->to_explain && (html || lists || report->tail_percent > 0))
        return usage_error(report->arguments,
                           "--explain prints one message, so it takes no --html, --tail or --each");
    if (html_is_on_stdout(report) && (lists || settings->json))
        return usage_error(report->arguments, "with --json or --each, --html needs a file");
    if (html && !html_has_charts())
        fputs("whylate: warning: this build lacks uPlot, so the page has no charts; install npm, "
              "then build whylate again\n",
              stderr);
    return KEEP_GOING;
}

static int run(struct arguments *arguments)
{
    struct report report = {.arguments = arguments};
    struct pipeline_settings *settings = &report.settings;
    const struct option options[] = {
        {0, "html", "FILE", "also write a page with charts, which works offline", OPTION_TEXT,
         .target = &report.html_path},
        {0, "explain", "N|worst", "print only that message, as a waterfall with its evidence",
         OPTION_CUSTOM, &report.to_explain, .parse = option_explain},
        {0, "tail", "SHARE", "add the stage means of the slowest messages, as in 0.2%",
         OPTION_CUSTOM, &report.tail_percent, .parse = option_tail},
        OPTION_SPIKE(*settings, "the recorded rule"),
        OPTIONS_SUMMARY(*settings),
        OPTIONS_FILTER(report.filter),
    };
    int result = options_parse(arguments, options, ARRAY_SIZE(options));
    if (result == KEEP_GOING)
        result = check_options(&report);
    if (result == KEEP_GOING && report.html_path && !html_is_on_stdout(&report))
        result = open_page(&report);
    if (result != KEEP_GOING)
        return result;
    struct error err;
    if (report.to_explain == EXPLAIN_WORST &&
        !(report.roots = calloc(ROOTS_KEPT, sizeof(*report.roots)))) {
        (void)fail_memory(&err);
        return failure(&err);
    }
    bool asks_for_more = report.to_explain || report.html_path || report.tail_percent > 0 ||
                         settings->each || settings->cycles;
    if (trace_context_is_set(&report.filter.criteria.trace) && !asks_for_more)
        report.to_explain = EXPLAIN_TRACED;
    settings->finds_parents = report.to_explain || report.html_path;
    settings->filter = &report.filter;
    settings->last_wanted = (uint64_t)max_i64(report.to_explain, 0);
    settings->watcher = (struct watcher){
        .context = &report,
        .record = on_record,
        .message =
            report.to_explain || report.html_path || report.tail_percent > 0 ? on_message : NULL,
        .finish = finish,
        .replaces_summary = report.to_explain || html_is_on_stdout(&report) ||
                            (settings->json && report.tail_percent > 0),
        .ignores_shifts = report.to_explain,
        .ignores_figures = report.to_explain,
    };
    result = pipeline_run_recordings(arguments, settings);
    output_file_close(&report.page);
    overview_free(&report.overview);
    buffer_free(&report.explained_json);
    buffer_free(&report.traced_lines);
    free(report.roots);
    return result;
}

const struct command report_command = {
    .name = "report",
    .synopsis = "FILE... [OPTIONS]",
    .summary = "Print the summary of a recording, draw it, or explain one of its messages",
    .examples = "  whylate report run.wlat\n"
                "  whylate report run.wlat --html run.html\n"
                "  whylate report run.wlat --explain 47891\n"
                "  whylate report run.wlat --at 14:05:09.123 --explain worst\n"
                "  whylate report run.wlat --trace-id 4bf92f3577b34da6a3ce929d0e0e4736\n"
                "  whylate report run.wlat --operation 'GET /users/*'\n"
                "  whylate report run.wlat --spike +15us --tail 0.2% --json\n"
                "  whylate report client.wlat server.wlat\n",
    .run = run,
};
