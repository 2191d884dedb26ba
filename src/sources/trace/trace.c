#include "sources/trace/trace.h"

#include <inttypes.h>

#include "base/buffer.h"
#include "base/os.h"
#include "proc/child.h"
#include "proc/pace.h"
#include "sources/trace/app_events.h"
#include "sources/tracer/run_loop.h"

#define LIVENESS_NS (300 * MILLISECOND)

struct trace_run {
    const struct trace_settings *settings;
    const struct source_context *context;
    const struct sink *sink;
    struct tracer *tracer;
    struct app_events *app;
    struct child child;
};

static void describe_filter(const struct trace_run *run)
{
    const struct trace_settings *settings = run->settings;
    struct buffer filter = {0};
    for (size_t i = 0; i < settings->pid_count; i++)
        buffer_printf(&filter, " --pid %u", (unsigned)settings->pids[i]);
    if (settings->port)
        buffer_printf(&filter, " --port %u", settings->port);
    if (settings->cgroup)
        buffer_printf(&filter, " --cgroup %s", settings->cgroup);
    if (settings->container)
        buffer_printf(&filter, " --container %s", settings->container);
    if (settings->pod)
        buffer_printf(&filter, " --pod %s", settings->pod);
    if (settings->netns)
        buffer_printf(&filter, " --netns %s", settings->netns);
    if (settings->has_mark)
        buffer_printf(&filter, " --mark %u", (unsigned)settings->mark);
    if (settings->input.port)
        buffer_printf(&filter, " --in :%u --out :%u", settings->input.port, settings->output.port);
    if (settings->feed.format)
        buffer_printf(&filter, " --feed %s", settings->feed.text);
    /* Only the name: arguments can hold secrets. */
    if (settings->command)
        buffer_printf(&filter, " -- %s", settings->command[0]);
    if (filter.size == 0)
        buffer_puts(&filter, " of every process");
    if (!filter.failed)
        sink_fact(run->sink, FACT_TITLE, "trace%.*s", (int)filter.size, (const char *)filter.data);
    buffer_free(&filter);
    if (settings->input.port)
        sink_fact(run->sink, FACT_REACTIONS, "--in :%u --out :%u", settings->input.port,
                  settings->output.port);
    if (settings->duration_ns)
        sink_fact(run->sink, "duration_ns", "%" PRId64, settings->duration_ns);
}

static void describe_hooks(const struct trace_run *run)
{
    const struct trace_support *support = tracer_support(run->tracer);
    struct buffer hooks = {0};
    for (size_t i = 0; i < support->count; i++) {
        const struct hook_status *status = &support->hooks[i];
        if (status->hook)
            buffer_printf(&hooks, "%s%s", hooks.size ? ", " : "", status->hook);
        else
            sink_note(run->sink, NOTE_BLIND_SPOT, "No hook here shows %s, so %s.", status->shows,
                      status->without);
    }
    if (hooks.size)
        sink_fact(run->sink, "hooks", "%.*s", (int)hooks.size, (const char *)hooks.data);
    buffer_free(&hooks);
    sink_note(
        run->sink, NOTE_BLIND_SPOT,
        tracer_sees_nics(run->tracer)
            ? "A message with no rx_nic starts at the driver, and one with no tx_nic ends there: "
              "only a program's own request makes a NIC stamp what it sends."
            : "Messages start and end at the driver: time in the NIC and its rings is not seen.");
    if (run->settings->reads_tls)
        sink_note(run->sink, NOTE_WARNING,
                  "--tls slows the traced program: its uprobes can add tens of microseconds to "
                  "each request, and the times shown include them");
    if (!support->has_cache_counters)
        sink_note(run->sink, NOTE_BLIND_SPOT,
                  "No hardware counters are in use, so 'app_work' may hide cache misses%s.",
                  os_is_virtual() ? ", and pauses that the hypervisor does not report" : "");
}

static void explain_silence(const struct trace_run *run, const struct tracer_counts *counts)
{
    const char *advice = "check that the filter names the right process or port, and that it had "
                         "TCP or UDP traffic (Unix sockets and kernel bypass are not traced)";
    if (run->settings->has_mark && counts->reads + counts->sends > 0)
        advice = "none of them carried the mark";
    sink_note(run->sink, NOTE_WARNING,
              "no messages: the filter matched %s packets, %s reads and %s sends, while %s packets "
              "reached this host's sockets; %s",
              format_count(counts->packets).text, format_count(counts->reads).text,
              format_count(counts->sends).text, format_count(counts->all_packets).text, advice);
}

/* Returns whether it was the traced processes that ended first. */
static bool follow(struct trace_run *run)
{
    struct timebase clock = *run->context->timebase;
    struct run_loop loop = run_loop_new(run->context, &clock, run->settings->duration_ns);
    for (int64_t checked = loop.start_ns; run_loop_next(&loop);
         run_loop_wait(&loop, tracer_drain_period_ns(run->tracer))) {
        if (child_has_ended(&run->child))
            return !stop_requested();
        if (loop.now_ns - checked >= LIVENESS_NS) {
            checked = loop.now_ns;
            pace_long_step();
            if (!tracer_has_live_process(run->tracer))
                return !stop_requested();
        }
        app_events_drain(run->app);
        tracer_drain_before(run->tracer, loop.now_ns);
        run_loop_report(&loop);
    }
    return false;
}

int trace_run(const struct trace_settings *settings, const struct source_context *context,
              struct error *err)
{
    struct trace_run run = {.settings = settings, .context = context, .sink = &context->sink};
    run.app = app_events_new(settings, context);
    if (!run.app)
        return fail_memory(err);
    bool is_orphaned = false;
    /* Forked first, so that it has none of the tracer's memory or limits. */
    int code = settings->command ? child_fork(&run.child, settings->command, err) : 0;
    if (!code)
        code = tracer_open(settings, app_events_context(run.app), &run.tracer, err);
    if (!code)
        code = app_events_start(run.app, run.tracer, run.child.pid, err);
    if (!code && settings->command) {
        tracer_select(run.tracer, run.child.pid);
        code = child_release(&run.child, err);
    }
    if (!code) {
        context->begin(run.sink->context);
        describe_filter(&run);
        describe_hooks(&run);
        context->announce(run.sink->context, "tracing; Ctrl-C ends it and prints the summary");
        pace_begin();
        is_orphaned = follow(&run) && settings->needs_target;
        bool has_own_messages = app_events_finish(run.app);
        struct tracer_counts counts = tracer_finish(run.tracer);
        pace_end();
        if (counts.messages == 0 && !has_own_messages)
            explain_silence(&run, &counts);
        code = tracer_finish_feed(run.tracer, err);
    }
    app_events_free(run.app);
    tracer_close(run.tracer);
    struct error how;
    bool has_failed = !child_stop(&run.child) && !code && child_failed(&run.child, &how);
    if (is_orphaned && has_failed)
        return fail(err, -ECHILD, "%s, so there is nothing left to monitor", how.text);
    if (is_orphaned && !code && !settings->command)
        return fail(err, -ESRCH,
                    "the monitored processes have ended; to follow a service through its restarts, "
                    "use --port or --cgroup");
    if (has_failed)
        sink_note(run.sink, NOTE_WARNING, "%s", how.text);
    return code;
}
