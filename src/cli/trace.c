#include "sources/trace/trace.h"

#include <stdlib.h>

#include "cli/commands.h"
#include "cli/endpoints.h"
#include "cli/hw_options.h"
#include "cli/pipeline.h"
#include "cli/processes.h"

int option_pids(const char *text, void *target, struct error *err)
{
    struct trace_settings *settings = target;
    const char *at = text;
    do {
        char *end;
        unsigned long pid = *at >= '0' && *at <= '9' ? strtoul(at, &end, 10) : 0;
        if (pid == 0 || pid > INT32_MAX || (*end && !strchr(", \n", *end)))
            return fail(err, -EINVAL, "'%s' is not a pid; write it like 812 or 812,813", text);
        if (settings->pid_count == TRACE_PIDS_MAX)
            return fail(err, -E2BIG,
                        "give at most %d pids; their parent or cgroup selects them all",
                        TRACE_PIDS_MAX);
        settings->pids[settings->pid_count++] = (uint32_t)pid;
        at = end + strspn(end, ", \n");
    } while (*at);
    return 0;
}

static int option_mark(const char *text, void *target, struct error *err)
{
    struct trace_settings *settings = target;
    char *end;
    bool is_hex = text[0] == '0' && (text[1] == 'x' || text[1] == 'X');
    unsigned long long mark =
        *text >= '0' && *text <= '9' ? strtoull(text, &end, is_hex ? 16 : 10) : 0;
    if (mark == 0 || mark > UINT32_MAX || *end)
        return fail(err, -EINVAL, "'%s' is not a mark; write 1 to 4294967295, like 7 or 0x10",
                    text);
    settings->has_mark = true;
    settings->mark = (uint32_t)mark;
    return 0;
}

int take_pids_and_command(const struct arguments *arguments, struct trace_settings *settings)
{
    size_t command_words = 0;
    while (arguments->trailing && arguments->trailing[command_words])
        command_words++;
    if (arguments->trailing && command_words == 0)
        return usage_error(arguments, "name a command after '--'");
    settings->command = arguments->trailing;
    struct error err;
    for (size_t i = 0; i + command_words < arguments->operand_count; i++)
        if (settings->pid_count == 0 || option_pids(arguments->operands[i], settings, &err) != 0)
            return usage_error(arguments,
                               "unexpected '%s'; a command goes after '--', and a pid after --pid",
                               arguments->operands[i]);
    return KEEP_GOING;
}

static int run_source(const void *settings, const struct source_context *context, struct error *err)
{
    return trace_run(settings, context, err);
}

static int run(struct arguments *arguments)
{
    struct trace_settings settings = {.uses_nics = true};
    struct hw_options hw = {0};
    struct pipeline_settings pipeline = {.never_wait = true};
    int64_t port = 0;
    int link_mode = LINKING_AUTO;
    /* clang-format off */
    const struct option options[] = {
        {0, "pid", "PID", "this process, with its threads and children; may be a list",
         OPTION_CUSTOM, &settings, .parse = option_pids},
        {'p', "port", "PORT", "sockets with this local or remote port",
         OPTION_INTEGER, &port, 1, UINT16_MAX, NULL},
        {0, "cgroup", "PATH", "the processes in this cgroup and below it",
         OPTION_TEXT, .target = &settings.cgroup},
        {0, "netns", "NAME", "sockets in this network namespace: a name, or a path",
         OPTION_TEXT, .target = &settings.netns},
        {0, "mark", "N", "messages with a packet that carries this skb mark",
         OPTION_CUSTOM, &settings, .parse = option_mark},
        {'d', "duration", "TIME", "stop after this long (default: at Ctrl-C, or when the process "
         "ends)", OPTION_DURATION, &settings.duration_ns, 1, INT64_MAX, NULL},
        {0, "link", "auto|turns|none", "pair requests with replies by turns: unless they overlap, "
         "always, or never (default: auto)", OPTION_CHOICE, .target = &link_mode},
        {0, "in", "ADDR:PORT", "with --out: time each send there from the last input that its thread "
         "read here", OPTION_CUSTOM, &settings.input, .parse = option_endpoint},
        {0, "out", "ADDR:PORT", "where the reactions go; for both, :PORT means any address",
         OPTION_CUSTOM, &settings.output, .parse = option_endpoint},
        {0, "feed", FEED_VALUE_NAME, "follow the UDP that it reads as a feed; " FEED_HELP,
         OPTION_CUSTOM, &settings.feed, .parse = feed_layout_option},
        {0, "packets", NULL, "print every packet, with its time at each hook",
         OPTION_FLAG, .target = &settings.shows_packets},
        {0, "no-uprobes", NULL, "leave the GC markers of Java and Python unprobed",
         OPTION_FLAG, .target = &settings.skips_uprobes},
        OPTIONS_HW_STAMPS(hw),
        OPTION_RECORD(pipeline),
        OPTION_SPIKE(pipeline, "auto"),
        OPTIONS_SUMMARY(pipeline),
    };
    /* clang-format on */
    int result = options_parse(arguments, options, ARRAY_SIZE(options));
    if (result == KEEP_GOING)
        result = take_pids_and_command(arguments, &settings);
    if (result == KEEP_GOING)
        result = hw_options_mode(arguments, &hw, &settings.hw_mode);
    if (result != KEEP_GOING)
        return result;
    if (settings.shows_packets && pipeline.json)
        return usage_error(arguments,
                           "--json prints only the summary, so it cannot go with --packets");
    if (!settings.input.port != !settings.output.port)
        return usage_error(arguments, "--in and --out go together; give both");
    if (settings.input.port && (port || link_mode != LINKING_AUTO))
        return usage_error(arguments, "--in and --out choose the sockets and how they are linked; "
                                      "leave out --port and --link");
    if (settings.feed.format && settings.input.port)
        return usage_error(
            arguments,
            "--feed times packets up to their read, and --in up to the reaction; give one of them");
    settings.port = (uint16_t)port;
    settings.link_mode = link_mode;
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
