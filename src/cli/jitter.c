#include "sources/jitter/jitter.h"

#include <inttypes.h>

#include "cli/commands.h"
#include "cli/pipeline.h"

static int option_threshold(const char *text, void *target, struct error *err)
{
    int64_t *ns = target;
    int code = parse_duration(text, 0, ns, err);
    if (!code && (*ns < 1 || *ns > 10 * SECOND))
        return fail(err, -ERANGE, "'%s' is out of range; give 1ns to 10s", text);
    return code;
}

static int run_source(const void *settings, const struct source_context *context, struct error *err)
{
    return jitter_run(settings, context, err);
}

static int run(struct arguments *arguments)
{
    struct jitter_settings settings = {.threshold_ns = 200, .duration_ns = 5 * SECOND};
    struct pipeline_settings pipeline = {.never_wait = true};
    /* clang-format off */
    const struct option options[] = {
        {0, "cpu", "LIST", "spin on these CPUs, as in 3 or 0,2-5 (default: all)",
         OPTION_CUSTOM, &settings.cpus, .parse = option_cpu_list},
        {'d', "duration", "TIME", "how long to spin (default: 5s)",
         OPTION_DURATION, &settings.duration_ns, 1, INT64_MAX, NULL},
        {0, "threshold", "TIME", "record gaps longer than this (default: 200ns)",
         OPTION_CUSTOM, &settings.threshold_ns, .parse = option_threshold},
        {0, "no-causes", NULL, "do not trace the kernel, even with privilege",
         OPTION_FLAG, .target = &settings.skips_causes},
        OPTION_RECORD(pipeline),
        OPTION_SPIKE(pipeline, "every gap"),
        OPTIONS_SUMMARY(pipeline),
    };
    /* clang-format on */
    int result = options_parse(arguments, options, ARRAY_SIZE(options));
    if (result != KEEP_GOING)
        return result;
    if (arguments->operand_count > 0)
        return usage_error(arguments, "unexpected '%s'; CPUs go after --cpu",
                           arguments->operands[0]);
    if (settings.cpus.count == 0)
        cpu_list_allowed(&settings.cpus);
    if (!pipeline.rule.text[0]) {
        pipeline.rule = (struct rule){.kind = RULE_ABSOLUTE, .ns = settings.threshold_ns};
        snprintf(pipeline.rule.text, sizeof(pipeline.rule.text), "%" PRId64 "ns", pipeline.rule.ns);
    }
    return pipeline_run_source(arguments, &pipeline, run_source, &settings);
}

const struct command jitter_command = {
    .name = "jitter",
    .synopsis = "[--cpu LIST] [-d TIME] [OPTIONS]",
    .summary = "Spin on CPUs, and name what interrupts them, down to a few hundred nanoseconds",
    .examples = "  whylate jitter\n"
                "  sudo whylate jitter --cpu 3 -d 1m -o cpu3.wlat\n"
                "  sudo whylate jitter --cpu 2-5 --threshold 5us --fail-if 'max>20us'\n",
    .run = run,
};
