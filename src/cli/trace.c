#include "sources/trace/trace.h"

#include "cli/commands.h"
#include "cli/filters.h"
#include "cli/hw_options.h"
#include "cli/pipeline.h"
#include "cli/processes.h"

static int run_source(const void *settings, const struct source_context *context, struct error *err)
{
    return trace_run(settings, context, err);
}

static int run(struct arguments *arguments)
{
    struct trace_settings settings = {.uses_nics = true};
    struct hw_options hw = {0};
    struct filter filter = {0};
    struct pipeline_settings pipeline = {.never_wait = true, .filter = &filter};
    int64_t port = 0;
    int link_mode = LINKING_AUTO;
    bool no_payloads = false;
    /* clang-format off */
    const struct option options[] = {
        OPTIONS_TRACE_FILTERS(settings, port),
        OPTION_TIME_LIMIT(settings),
        OPTIONS_TRACE_LINKS(settings, link_mode, no_payloads),
        {0, "feed", FEED_VALUE_NAME, "follow the UDP that it reads as a feed; " FEED_HELP,
         OPTION_CUSTOM, &settings.feed, .parse = feed_layout_option},
        {0, "packets", NULL, "print every packet, with its time at each hook",
         OPTION_FLAG, .target = &settings.shows_packets},
        {0, "no-uprobes", NULL, "leave the GC markers of Java and Python unprobed",
         OPTION_FLAG, .target = &settings.skips_uprobes},
        OPTIONS_HW_STAMPS(hw),
        OPTIONS_OPERATIONS(filter),
        OPTION_RECORD(pipeline),
        OPTION_SPIKE(pipeline, "auto"),
        OPTIONS_SUMMARY(pipeline),
    };
    /* clang-format on */
    int result = options_parse(arguments, options, ARRAY_SIZE(options));
    if (result == KEEP_GOING)
        result = take_trace_filters(arguments, &settings, port, link_mode, no_payloads);
    if (result == KEEP_GOING)
        result = hw_options_mode(arguments, &hw, &settings.hw_mode);
    if (result != KEEP_GOING)
        return result;
    if (settings.shows_packets && pipeline.json)
        return usage_error(arguments,
                           "--json prints only the summary, so it cannot go with --packets");
    if (settings.feed.format && settings.input.port)
        return usage_error(
            arguments,
            "--feed times packets up to their read, and --in up to the reaction; give one of them");
    pipeline.shares_terminal = settings.command || settings.shows_packets;
    return pipeline_run_source(arguments, &pipeline, run_source, &settings);
}

const struct command trace_command = {
    .name = "trace",
    .synopsis = "[FILTERS] [OPTIONS] [-- COMMAND...]",
    .summary =
        "Follow a program's messages through the kernel, and name what delayed the slow ones",
    .examples = "  sudo whylate trace --pid $(pidof redis-server)\n"
                "  sudo whylate trace --port 5432 -d 1m -o db.wlat\n"
                "  sudo whylate trace --each -- curl -s http://localhost:8000/\n",
    .run = run,
};
