#include <stdio.h>

#include "cli/commands.h"
#include "cli/endpoints.h"
#include "cli/filters.h"
#include "cli/pipeline.h"
#include "cli/processes.h"
#include "outputs/prometheus.h"
#include "tools/monitor/http.h"
#include "tools/monitor/recorder.h"

#define DEFAULT_PORT 9742
#define DAY (86400 * SECOND)

struct monitor {
    struct trace_settings trace;
    struct endpoint address;
    struct recorder_settings recording;
    struct http *http;
    struct recorder *recorder; /* NULL without --dir */
    const struct source_context *context;
    const struct summary *summary;
};

static void render(void *context, struct buffer *page)
{
    const struct monitor *monitor = context;
    prometheus_summary(page, monitor->summary);
    if (monitor->recorder)
        prometheus_recorder(page, recorder_is_up(monitor->recorder),
                            recorder_bytes(monitor->recorder));
}

static void on_message(void *context, const struct judged *judged, const struct summary *so_far)
{
    (void)so_far;
    struct monitor *monitor = context;
    if (monitor->recorder)
        recorder_add(monitor->recorder, judged);
}

static void on_rest(void *context, const struct summary *so_far)
{
    struct monitor *monitor = context;
    struct error err;
    monitor->summary = so_far;
    if (monitor->recorder && recorder_rest(monitor->recorder, so_far, false, &err) != 0)
        sink_note(&monitor->context->sink, NOTE_WARNING,
                  "spikes are not being recorded, though the metrics go on: %s", err.text);
    http_serve(monitor->http, render, monitor);
}

static int on_finish(void *context, const struct summary *summary, struct terminal *out,
                     struct error *err)
{
    (void)out;
    struct monitor *monitor = context;
    /* A full disk does not make a clean stop a failure. */
    if (monitor->recorder && recorder_rest(monitor->recorder, summary, true, err) != 0)
        print_notice(err->text);
    return 0;
}

static int run_source(const void *settings, const struct source_context *context, struct error *err)
{
    struct monitor *monitor = *(struct monitor *const *)settings;
    monitor->context = context;
    int code = http_open(&monitor->address, &monitor->http, err);
    if (!code && monitor->recording.directory)
        code = recorder_open(&monitor->recording, &monitor->recorder, err);
    if (code)
        return code;
    char text[128];
    snprintf(text, sizeof(text), "metrics at http://%s/metrics",
             endpoint_name(&monitor->address).text);
    context->announce(context->sink.context, text);
    return trace_run(&monitor->trace, context, err);
}

static int option_listen(const char *text, void *target, struct error *err)
{
    struct endpoint *address = target;
    int code = option_endpoint(text, address, err);
    if (!code && !address->ip_version)
        *address = (struct endpoint){{127, 0, 0, 1}, address->port, 4};
    return code;
}

static int run(struct arguments *arguments)
{
    struct monitor monitor = {.trace.needs_target = true,
                              .address = {{127, 0, 0, 1}, DEFAULT_PORT, 4}};
    struct monitor *shared = &monitor;
    struct recorder_settings *recording = &monitor.recording;
    struct filter filter = {0};
    struct pipeline_settings pipeline = {
        .filter = &filter,
        .never_wait = true,
        .shares_terminal = true,
        .judges_promptly = true,
        .watcher = {&monitor, .message = on_message, .rest = on_rest, .finish = on_finish},
    };
    int64_t port = 0;
    int link_mode = LINKING_AUTO;
    bool no_payloads = false;
    /* clang-format off */
    const struct option options[] = {
        OPTIONS_TRACE_FILTERS(monitor.trace, port),
        OPTIONS_TRACE_LINKS(monitor.trace, link_mode, no_payloads),
        {0, "no-uprobes", NULL, "leave the GC markers of Java and Python unprobed",
         OPTION_FLAG, .target = &monitor.trace.skips_uprobes},
        {0, "listen", "ADDR:PORT", "serve /metrics here; 0.0.0.0:PORT for other hosts too "
         "(default: 127.0.0.1:9742)", OPTION_CUSTOM, &monitor.address, .parse = option_listen},
        {0, "dir", "PATH", "keep the worst spikes of each cause in recordings here",
         OPTION_TEXT, .target = &recording->directory},
        {0, "retention", "TIME", "keep them this long (default: 7d)",
         OPTION_DURATION, &recording->retention_ns, SECOND, 3650 * DAY, NULL},
        {0, "disk", "SIZE", "and within this much space (default: 1GiB)",
         OPTION_SIZE, &recording->disk_bytes, RECORDER_DISK_MIN, INT64_MAX >> 16, NULL},
        {'d', "duration", "TIME", "stop after this long (default: never)",
         OPTION_DURATION, &monitor.trace.duration_ns, 1, INT64_MAX, NULL},
        OPTIONS_OPERATIONS(filter),
        OPTION_SPIKE(pipeline, "auto"),
        {0, "json", NULL, "print the closing summary as JSON", OPTION_FLAG, .target = &pipeline.json},
    };
    /* clang-format on */
    int result = options_parse(arguments, options, ARRAY_SIZE(options));
    if (result == KEEP_GOING)
        result = take_trace_filters(arguments, &monitor.trace, port, link_mode, no_payloads);
    if (result != KEEP_GOING)
        return result;
    if (!recording->directory && (recording->retention_ns || recording->disk_bytes))
        return usage_error(arguments,
                           "--retention and --disk are the flight recorder's; add --dir");
    recording->retention_ns = recording->retention_ns ? recording->retention_ns : 7 * DAY;
    recording->disk_bytes = recording->disk_bytes ? recording->disk_bytes : 1024 * (int64_t)MIB;
    result = pipeline_run_source(arguments, &pipeline, run_source, &shared);
    recorder_close(monitor.recorder);
    http_close(monitor.http);
    return result;
}

const struct command monitor_command = {
    .name = "monitor",
    .synopsis = "[FILTERS] [OPTIONS] [-- COMMAND...]",
    .summary = "Trace for weeks: serve Prometheus metrics, and keep the worst spikes on disk",
    .examples =
        "  sudo whylate monitor --port 6379 --dir /var/lib/whylate\n"
        "  sudo whylate monitor --cgroup system.slice/nginx.service --listen 0.0.0.0:9742\n",
    .run = run,
};
