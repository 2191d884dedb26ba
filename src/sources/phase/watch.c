#include "sources/phase/watch.h"

#include <stdlib.h>

#include "activity/causes.h"
#include "base/buffer.h"
#include "base/os.h"
#include "proc/procfs.h"
#include "sources/phase/prober.h"
#include "sources/phase/rescan.h"
#include "sources/tracer/tracer.h"

/* A span this long is always explained, so that its baseline learns what is usual for it. */
#define EXPLAINED_MIN_NS (3 * MICROSECOND)
#define PROBE_SPREAD 8
/* Fields of /proc/PID/stat, counted from the state. */
#define STAT_CPU_FIELD 36

struct span_watch {
    const struct watch_settings *settings;
    const struct source_context *context;
    struct trace_settings trace_settings;
    struct tracer *tracer;
    struct tracer_view view;
    struct error why_no_tracer;
    struct prober *prober;
    struct rescan *rescan;
    int64_t drained_ns;
    struct buffer probed; /* struct probed_span: waiting for their evidence */
    uint64_t sequences[PROBE_SPECS_MAX];
};

/* -1 unless it is running, or ready to. */
static int cpu_of_running(uint32_t pid, uint32_t tid)
{
    char path[64], text[1024];
    snprintf(path, sizeof(path), "/proc/%u/task/%u/stat", (unsigned)pid, (unsigned)tid);
    const char *at = os_read_text(path, text, sizeof(text)) ? strrchr(text, ')') : NULL;
    if (!at || strncmp(at, ") R", 3) != 0)
        return -1;
    for (int field = 0; at && field <= STAT_CPU_FIELD; field++)
        at = strchr(at + 1, ' ');
    return at ? (int)strtol(at, NULL, 10) : -1;
}

/* A thread that keeps its CPU is in no switch, so only /proc shows where it is. */
static void meet_running_threads(struct span_watch *watch, uint32_t pid)
{
    DIR *threads = process_directory(pid, "task");
    struct activity *activity = watch->view.activity;
    for (uint32_t tid; (tid = next_pid(threads)) != 0;) {
        tracer_watch_stack(watch->tracer, tid);
        int cpu = activity_thread(activity, tid) ? -1 : cpu_of_running(pid, tid);
        if (cpu >= 0)
            activity_add_running(activity, tid, pid, (uint16_t)cpu, watch->view.started_ns);
    }
    if (threads)
        closedir(threads);
}

static void open_tracer(struct span_watch *watch)
{
    const struct watch_settings *settings = watch->settings;
    struct trace_settings *trace = &watch->trace_settings;
    trace->threads_only = true;
    trace->pid_count = min_size(settings->pid_count, TRACE_PIDS_MAX);
    memcpy(trace->pids, settings->pids, trace->pid_count * sizeof(*trace->pids));
    if (!settings->skips_causes &&
        tracer_open(trace, watch->context, &watch->tracer, &watch->why_no_tracer) == 0)
        watch->view = tracer_view(watch->tracer);
}

/* With their descendants. */
static void meet_processes(struct span_watch *watch)
{
    struct buffer pids = {0};
    buffer_add(&pids, watch->settings->pids, watch->settings->pid_count * sizeof(uint32_t));
    for (size_t i = 0; i < min_size(pids.size / sizeof(uint32_t), RESCAN_MAX); i++) {
        uint32_t pid = process_of_thread(((const uint32_t *)pids.data)[i]);
        if (!pid || pid == os_process_id())
            continue;
        rescan_add(watch->rescan, pid, 0);
        if (watch->tracer)
            meet_running_threads(watch, pid);
        process_children(pid, &pids);
    }
    buffer_free(&pids);
}

int span_watch_open(const struct watch_settings *settings, const struct source_context *context,
                    struct span_watch **out, struct error *err)
{
    struct span_watch *watch = calloc(1, sizeof(*watch));
    if (!watch || !(watch->rescan = rescan_new())) {
        free(watch);
        return fail_memory(err);
    }
    watch->settings = settings;
    watch->context = context;
    open_tracer(watch);
    meet_processes(watch);
    struct prober_settings probing = {&settings->probes, settings->pid_count, settings->pids,
                                      settings->command, watch->view.activity};
    int code =
        watch->tracer || settings->probes.count ? prober_open(&probing, &watch->prober, err) : 0;
    if (code)
        span_watch_close(watch);
    else
        *out = watch;
    return code;
}

void span_watch_describe(struct span_watch *watch)
{
    const struct sink *sink = &watch->context->sink;
    if (watch->prober)
        prober_describe(watch->prober, sink);
    if (watch->why_no_tracer.text[0])
        sink_note(sink, NOTE_WARNING, "slow spans get no cause from the kernel, because %s",
                  watch->why_no_tracer.text);
    if (!watch->tracer)
        return;
    for (size_t i = 0; i < watch->view.support->count; i++) {
        const struct hook_status *status = &watch->view.support->hooks[i];
        if (!status->hook)
            sink_note(sink, NOTE_BLIND_SPOT, "No hook here shows %s, so %s.", status->shows,
                      status->without);
    }
    sink_note(sink, NOTE_BLIND_SPOT, "'app_work' may hide cache misses%s.",
              os_is_virtual() ? ", and pauses that the hypervisor does not report" : "");
}

/* Keeps the kernel reporting on the threads that it has shown, and notes their processes. */
static bool attend_to_thread(void *context, const struct live_thread *thread)
{
    struct span_watch *watch = context;
    rescan_add(watch->rescan, thread->pid, watch->drained_ns);
    tracer_watch_stack(watch->tracer, thread->tid);
    if (thread->cpu >= 0)
        tracer_watch_cpu(watch->tracer, (uint16_t)thread->cpu);
    return thread->cpu >= 0;
}

static bool look_at(void *context, uint32_t pid)
{
    struct span_watch *watch = context;
    if (watch->tracer)
        activity_note_process(watch->view.activity, pid);
    if (watch->prober)
        prober_look_at(watch->prober, pid);
    return process_is_running(pid);
}

/* The thread itself began and ended the span, so it was running then. */
static void note_running(struct span_watch *watch, uint32_t tid, int64_t start_ns, int64_t end_ns)
{
    struct span span = {start_ns - watch->view.clock_offset_ns,
                        end_ns - watch->view.clock_offset_ns};
    if (watch->tracer && span_length(span) >= CHARGE_MIN_NS &&
        span.end_ns <= watch->view.reached_ns)
        activity_add_span(watch->view.activity, tid, span);
}

static void add_span(void *explainer, const struct shm_entry *entry)
{
    struct span_watch *watch = explainer;
    if (!entry->is_handed_over)
        note_running(watch, entry->tid, entry->start_ns, entry->end_ns);
    if (entry->role == ROLE_PLAIN)
        return;
    int64_t offset_ns = watch->view.clock_offset_ns;
    struct span span = {entry->start_ns - offset_ns, entry->end_ns - offset_ns};
    activity_add_pause(
        watch->view.activity, entry->pid,
        &(struct pause){span, entry->name, entry->tid, entry->role == ROLE_GC, 0, REASON_NONE});
}

/* Returns whether symbols would name some culprit better. */
static bool charge_span(const struct span_watch *watch, struct message *span, bool name_symbols)
{
    struct charges charges = {
        .activity = watch->view.activity, .message = span, .name_symbols = name_symbols};
    span->evidence_count = 0;
    message_shift(span, -watch->view.clock_offset_ns);
    struct span window = {span->start_ns, message_end(span)};
    if (activity_lost_events(charges.activity, window.start_ns, window.end_ns))
        span->flags |= MESSAGE_EVIDENCE_LOST;
    else if (window.end_ns <= watch->view.reached_ns)
        charge_thread(&charges, span->origin.tid, CHARGE_ALL, window);
    message_shift(span, watch->view.clock_offset_ns);
    return charges.wants_symbols;
}

static void explain(void *explainer, struct message *span)
{
    const struct span_watch *watch = explainer;
    const struct source_context *context = watch->context;
    if (!watch->tracer || span->total_ns < CHARGE_MIN_NS ||
        (span->total_ns < EXPLAINED_MIN_NS && !context->may_be_spike(context->sink.context, span)))
        return;
    if (charge_span(watch, span, false) && context->may_be_spike(context->sink.context, span))
        charge_span(watch, span, true);
}

/* A trap into the kernel now and then takes many times its usual cost, and looks like work. */
static void doubt_short_work(struct message *span, int64_t probe_cost_ns)
{
    for (size_t i = span->evidence_count; i-- > 0;)
        if (span->evidence[i].cause == CAUSE_APP_WORK &&
            span->evidence[i].ns < PROBE_SPREAD * probe_cost_ns)
            span->evidence[i] = span->evidence[--span->evidence_count];
}

static void emit_probed(struct span_watch *watch, int64_t until_ns)
{
    const struct probed_span *spans = (const struct probed_span *)watch->probed.data;
    size_t done = 0;
    for (; done < watch->probed.size / sizeof(*spans) && spans[done].end_ns <= until_ns; done++) {
        const struct probed_span *span = &spans[done];
        struct message message;
        message_set_span(&message, watch->settings->probes.each[span->spec].text, span->pid,
                         span->tid, span->start_ns, span->end_ns - span->start_ns);
        message.sequence = watch->sequences[span->spec]++;
        note_running(watch, span->tid, span->start_ns, span->end_ns);
        explain(watch, &message);
        doubt_short_work(&message, span->probe_cost_ns);
        sink_message(&watch->context->sink, &message);
    }
    if (done)
        buffer_drop_front(&watch->probed, done * sizeof(*spans));
}

int64_t span_watch_drain(struct span_watch *watch)
{
    rescan_due(watch->rescan, monotonic_now(), look_at, watch);
    int64_t ready_ns = watch->drained_ns = monotonic_now();
    if (watch->prober)
        prober_drain(watch->prober, &watch->context->sink, &watch->probed);
    if (watch->tracer) {
        tracer_drain(watch->tracer);
        watch->view = tracer_view(watch->tracer);
        activity_visit_threads(watch->view.activity, attend_to_thread, watch);
        ready_ns = min_i64(ready_ns, watch->view.reached_ns + watch->view.clock_offset_ns) -
                   EVIDENCE_LAG_NS;
    }
    emit_probed(watch, ready_ns);
    return ready_ns;
}

void span_watch_finish(struct span_watch *watch)
{
    if (watch->prober)
        prober_drain(watch->prober, &watch->context->sink, &watch->probed);
    if (watch->tracer) {
        tracer_finish(watch->tracer);
        watch->view = tracer_view(watch->tracer);
    }
    emit_probed(watch, INT64_MAX);
    if (watch->prober)
        prober_finish(watch->prober, &watch->context->sink);
}

void span_watch_close(struct span_watch *watch)
{
    if (!watch)
        return;
    prober_close(watch->prober);
    tracer_close(watch->tracer);
    buffer_free(&watch->probed);
    free(watch->rescan);
    free(watch);
}

bool span_watch_has_causes(const struct span_watch *watch)
{
    return watch->tracer != NULL;
}

struct explainer span_watch_explainer(struct span_watch *watch)
{
    return watch->tracer ? (struct explainer){watch, add_span, explain} : (struct explainer){0};
}
