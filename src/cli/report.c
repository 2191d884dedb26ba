#include "cli/commands.h"
#include "cli/pipeline.h"

static int run(struct arguments *arguments)
{
    struct pipeline_settings settings = {0};
    const struct option options[] = {
        OPTION_SPIKE(settings, "the recorded rule"),
        OPTIONS_SUMMARY(settings),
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
