#include "cli/commands.h"
#include "cli/filters.h"
#include "cli/pipeline.h"

static int run(struct arguments *arguments)
{
    struct filter filter = {0};
    struct pipeline_settings settings = {.filter = &filter};
    const struct option options[] = {
        OPTION_SPIKE(settings, "the recorded rule"),
        OPTIONS_SUMMARY(settings),
        OPTIONS_FILTER(filter),
    };
    int result = options_parse(arguments, options, ARRAY_SIZE(options));
    return result == KEEP_GOING ? pipeline_run_recordings(arguments, &settings) : result;
}

const struct command report_command = {
    .name = "report",
    .synopsis = "FILE... [OPTIONS]",
    .summary = "Print the summary of a recording",
    .examples = "  whylate report run.wlat\n"
                "  whylate report run.wlat --spike +15us --json\n",
    .run = run,
};
