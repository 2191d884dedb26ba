#include "cli/commands.h"
#include "cli/filters.h"
#include "cli/pipeline.h"
#include "outputs/csv.h"
#include "outputs/hlog.h"
#include "outputs/json.h"
#include "outputs/perfetto.h"

enum format {
    FORMAT_JSONL,
    FORMAT_CSV,
    FORMAT_PERFETTO,
    FORMAT_HLOG,
};

struct export
{
    int format;
    bool has_header;
    struct filter filter;
    struct perfetto perfetto;
    struct hlog hlog;
};

static void begin_csv(struct export *export, struct buffer *out)
{
    if (!export->has_header)
        csv_header(out);
    export->has_header = true;
}

static void list(void *context, struct buffer *out, const struct judged *judged,
                 const struct summary *so_far)
{
    struct export *export = context;
    switch ((enum format) export->format) {
    case FORMAT_JSONL:
        json_message(out, judged, so_far);
        break;
    case FORMAT_CSV:
        begin_csv(export, out);
        csv_message(out, judged, so_far);
        break;
    case FORMAT_PERFETTO:
        perfetto_message(&export->perfetto, out, judged, so_far);
        break;
    case FORMAT_HLOG:
        hlog_message(&export->hlog, out, judged, so_far,
                     filter_elapsed(&export->filter, judged->message->start_ns));
        break;
    }
}

static int finish(void *context, const struct summary *summary, struct terminal *terminal,
                  struct error *err)
{
    struct export *export = context;
    if (export->format == FORMAT_CSV)
        begin_csv(export, terminal->out);
    else if (export->format == FORMAT_PERFETTO)
        perfetto_finish(&export->perfetto, terminal->out, summary);
    else if (export->format == FORMAT_HLOG)
        hlog_finish(&export->hlog, terminal->out, summary);
    return terminal->out->failed ? fail_memory(err) : 0;
}

static int run(struct arguments *arguments)
{
    struct export export = {0};
    struct hlog *hlog = &export.hlog;
    struct pipeline_settings settings = {
        .filter = &export.filter,
        .watcher = {.context = &export,
                    .list = list,
                    .finish = finish,
                    .replaces_summary = true,
                    .ignores_shifts = true},
    };
    const struct option options[] = {
        {0, "format", "jsonl|csv|perfetto|hlog",
         "perfetto is a trace, and hlog an HdrHistogram interval log (default: jsonl)",
         OPTION_CHOICE, .target = &export.format},
        {0, "interval", "TIME", "for hlog: the length of an interval (default: 1s)",
         OPTION_DURATION, &hlog->interval_ns, .min = MILLISECOND, .max = 86400 * SECOND},
        {0, "by-service", NULL, "for hlog: a tagged histogram for each service", OPTION_FLAG,
         .target = &hlog->by_service},
        OPTION_SPIKE(settings, "the recorded rule"),
        {0, "spikes", NULL, "only the spikes", OPTION_FLAG, .target = &settings.spikes_only},
        OPTIONS_FILTER(export.filter),
    };
    int result = options_parse(arguments, options, ARRAY_SIZE(options));
    if (result != KEEP_GOING)
        return result;
    if (export.format != FORMAT_HLOG && (hlog->interval_ns || hlog->by_service))
        return usage_error(arguments, "--interval and --by-service need --format hlog");
    if (hlog->interval_ns % MILLISECOND)
        return usage_error(arguments, "--interval must be a whole number of milliseconds");
    settings.finds_parents = export.format != FORMAT_HLOG;
    hlog->interval_ns = hlog->interval_ns ? hlog->interval_ns : SECOND;
    result = pipeline_run_recordings(arguments, &settings);
    hlog_free(hlog);
    return result;
}

const struct command export_command = {
    .name = "export",
    .synopsis = "FILE... [OPTIONS]",
    .summary = "Write each message of a recording, with its stages and verdict, to standard output",
    .examples = "  whylate export run.wlat --format csv > run.csv\n"
                "  whylate export run.wlat --spikes | jq .verdict\n"
                "  whylate export run.wlat --format perfetto --from 2s --to 2.1s > trace.json\n"
                "  whylate export run.wlat --format hlog > run.hlog\n",
    .run = run,
};
