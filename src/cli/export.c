#include "cli/commands.h"
#include "cli/filters.h"
#include "cli/pipeline.h"

static int run(struct arguments *arguments)
{
    static const enum listing formats[] = {LIST_JSONL, LIST_CSV};
    struct filter filter = {0};
    struct pipeline_settings settings = {.filter = &filter};
    int format = 0;
    const struct option options[] = {
        {0, "format", "jsonl|csv", "(default: jsonl)", OPTION_CHOICE, .target = &format},
        {0, "spikes", NULL, "only the spikes", OPTION_FLAG, .target = &settings.spikes_only},
        OPTION_SPIKE(settings, "the recorded rule"),
        OPTIONS_FILTER(filter),
    };
    int result = options_parse(arguments, options, ARRAY_SIZE(options));
    settings.export_as = formats[format];
    return result == KEEP_GOING ? pipeline_run_recordings(arguments, &settings) : result;
}

const struct command export_command = {
    .name = "export",
    .synopsis = "FILE [OPTIONS]",
    .summary = "Write each message of a recording, with its stages and verdict, to standard output",
    .examples = "  whylate export run.wlat --format csv > run.csv\n"
                "  whylate export run.wlat --spikes | jq .verdict\n",
    .run = run,
};
