#include "sources/trace/app_events.h"

#include <stdlib.h>

#include "proc/procfs.h"
#include "sources/phase/prober.h"
#include "sources/phase/rescan.h"
#include "sources/phase/shm_finder.h"
#include "sources/phase/span_blame.h"
#include "spans/converter.h"

/* Entries of libwhylate read in one drain: a few milliseconds' work. */
#define ENTRY_BUDGET 200000

struct app_events {
    const struct trace_settings *settings;
    const struct source_context *outer;
    struct source_context inner;
    struct tracer_view view;
    uint32_t pids[TRACE_PIDS_MAX + 1];
    struct shm_finder *finder;
    struct converter *converter; /* for the messages that programs record themselves */
    bool is_catching_up;         /* with a new program, whose losses are from before the trace */
    struct prober *prober;
    struct rescan *rescan;
    int64_t drained_ns;
    struct span_blame blame;
};

static void on_record(void *context, const struct record *record)
{
    struct app_events *app = context;
    const struct sink *sink = &app->outer->sink;
    struct message named;
    if (record->type == RECORD_MESSAGE &&
        span_blame_judge(&app->blame, app->view.activity, record->message, &named))
        sink_message(sink, &named);
    else
        sink->put(sink->context, record);
}

static bool on_may_be_spike(void *context, const struct message *message)
{
    const struct source_context *outer = ((struct app_events *)context)->outer;
    return outer->may_be_spike(outer->sink.context, message);
}

static void on_entry(void *context, const struct shm_entry *entry)
{
    struct app_events *app = context;
    int64_t offset = app->view.clock_offset_ns;
    if (entry->end_ns - offset < app->view.started_ns)
        return;
    if (entry->type != ENTRY_SPAN) {
        converter_listener(app->converter).entry(app->converter, entry);
    } else if (entry->role == ROLE_PLAIN) {
        if (!entry->is_handed_over)
            span_blame_add(&app->blame, app->view.activity, entry->tid, entry->name,
                           (struct span){entry->start_ns, entry->end_ns});
    } else {
        struct span span = {entry->start_ns - offset, entry->end_ns - offset};
        activity_add_pause(
            app->view.activity, entry->pid,
            &(struct pause){span, entry->name, entry->tid, entry->role == ROLE_GC, 0, REASON_NONE});
    }
}

static void on_loss(void *context, uint32_t pid, enum ring_kind kind, uint64_t count,
                    int64_t start_ns, int64_t end_ns)
{
    struct app_events *app = context;
    if (kind == RING_SPANS)
        span_blame_add_loss(&app->blame, end_ns);
    else if (!app->is_catching_up)
        converter_listener(app->converter).loss(app->converter, pid, kind, count, start_ns, end_ns);
}

struct app_events *app_events_new(const struct trace_settings *settings,
                                  const struct source_context *context)
{
    struct app_events *app = calloc(1, sizeof(*app));
    if (!app)
        return NULL;
    app->settings = settings;
    app->outer = context;
    app->blame.names = context->names;
    app->inner = (struct source_context){.sink = {on_record, app},
                                         .names = context->names,
                                         .timebase = context->timebase,
                                         .may_be_spike = on_may_be_spike};
    struct shm_finder_listener listener = {.entries = {app, on_entry, on_loss}};
    app->finder = shm_finder_new(context, &listener);
    app->converter = converter_new(context->sink, context->names, context->timebase);
    app->rescan = rescan_new();
    if (!app->finder || !app->converter || !app->rescan) {
        app_events_free(app);
        return NULL;
    }
    if (settings->command)
        shm_finder_open_inbox(app->finder);
    return app;
}

const struct source_context *app_events_context(const struct app_events *app)
{
    return &app->inner;
}

int app_events_start(struct app_events *app, const struct tracer *tracer, uint32_t child_pid,
                     struct error *err)
{
    static const struct probe_specs none;
    const struct trace_settings *settings = app->settings;
    app->view = tracer_view(tracer);
    /* A process that bypasses the kernel uses no traced socket, so it would never be found. */
    for (size_t i = 0; i < settings->pid_count; i++)
        rescan_add(app->rescan, process_of_thread(settings->pids[i]), 0);
    memcpy(app->pids, settings->pids, settings->pid_count * sizeof(*app->pids));
    app->pids[settings->pid_count] = child_pid;
    struct prober_settings probing = {&none, settings->pid_count + (child_pid != 0), app->pids,
                                      settings->command, app->view.activity};
    return settings->skips_uprobes ? 0 : prober_open(&probing, &app->prober, err);
}

static bool look_at(void *context, uint32_t pid)
{
    struct app_events *app = context;
    shm_finder_look_at(app->finder, pid);
    if (app->prober)
        prober_look_at(app->prober, pid);
    return process_is_running(pid);
}

/* A process is of interest once it has used a traced socket. */
static bool add_process(void *context, const struct live_thread *thread)
{
    struct app_events *app = context;
    if (thread->has_used_sockets)
        rescan_add(app->rescan, thread->pid, app->drained_ns);
    return false;
}

void app_events_drain(struct app_events *app)
{
    int64_t now = app->drained_ns = monotonic_now();
    activity_visit_threads(app->view.activity, add_process, app);
    size_t known = shm_finder_found(app->finder);
    rescan_due(app->rescan, now, look_at, app);
    app->is_catching_up = shm_finder_found(app->finder) > known;
    now = monotonic_now();
    shm_finder_drain(app->finder, now, ENTRY_BUDGET);
    if (shm_finder_found(app->finder) > 0)
        converter_tick(app->converter, now);
    if (app->prober)
        prober_drain(app->prober, &app->outer->sink, NULL);
}

bool app_events_finish(struct app_events *app)
{
    app_events_drain(app);
    shm_finder_finish(app->finder);
    converter_finish(app->converter);
    return converter_entries(app->converter) > 0;
}

void app_events_free(struct app_events *app)
{
    if (!app)
        return;
    prober_close(app->prober);
    shm_finder_free(app->finder);
    converter_free(app->converter);
    free(app->rescan);
    free(app);
}
