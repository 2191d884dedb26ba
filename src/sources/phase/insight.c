#include "sources/phase/insight.h"

#include <stdlib.h>

#include "sources/phase/board_search.h"
#include "sources/phase/prober.h"
#include "sources/phase/programs.h"
#include "sources/phase/roster.h"
#include "sources/phase/span_blame.h"

/* Entries of libwhylate read in one drain: a few milliseconds' work. */
#define ENTRY_BUDGET 200000

struct insight {
    const struct trace_settings *settings;
    const struct source_context *outer;
    struct source_context inner;
    struct tracer_view view;
    uint32_t pids[TRACE_PIDS_MAX + 1];
    struct programs *programs;
    struct prober *prober;
    struct roster roster;
    struct span_blame blame;
};

static void on_record(void *context, const struct record *record)
{
    struct insight *insight = context;
    const struct sink *sink = &insight->outer->sink;
    struct message named;
    if (record->type == RECORD_MESSAGE &&
        span_blame_judge(&insight->blame, insight->view.ledger, record->message, &named))
        sink_message(sink, &named);
    else
        sink->put(sink->context, record);
}

static bool on_may_be_spike(void *context, const struct message *message)
{
    const struct source_context *outer = ((struct insight *)context)->outer;
    return outer->may_be_spike(outer->sink.context, message);
}

static void on_entry(void *context, const struct board_entry *entry)
{
    struct insight *insight = context;
    int64_t offset = insight->view.clock_offset_ns;
    if (entry->type != ENTRY_SPAN || entry->end_ns - offset < insight->view.started_ns)
        return;
    if (entry->role == ROLE_PLAIN) {
        span_blame_add(&insight->blame, insight->view.ledger, entry->tid, entry->name,
                       (struct span){entry->start_ns, entry->end_ns});
    } else {
        struct span span = {entry->start_ns - offset, entry->end_ns - offset};
        ledger_add_pause(insight->view.ledger, entry->pid,
                         &(struct pause){span, entry->name, entry->tid, entry->role == ROLE_GC, 0});
    }
}

static void on_trouble(void *context, const char *text)
{
    sink_note(&((struct insight *)context)->outer->sink, NOTE_WARNING, "%s", text);
}

struct insight *insight_new(const struct trace_settings *settings,
                            const struct source_context *context)
{
    struct insight *insight = calloc(1, sizeof(*insight));
    if (!insight)
        return NULL;
    insight->settings = settings;
    insight->outer = context;
    insight->inner = (struct source_context){.sink = {on_record, insight},
                                             .names = context->names,
                                             .timebase = context->timebase,
                                             .may_be_spike = on_may_be_spike};
    struct programs_listener listener = {.entries = {.context = insight, .entry = on_entry},
                                         .trouble = on_trouble};
    insight->programs = programs_new(context->names, context->timebase, &listener);
    if (!insight->programs) {
        free(insight);
        return NULL;
    }
    if (settings->command)
        programs_invite(insight->programs);
    return insight;
}

const struct source_context *insight_context(const struct insight *insight)
{
    return &insight->inner;
}

int insight_start(struct insight *insight, const struct tracer *tracer, uint32_t child_pid,
                  struct error *err)
{
    static const struct wanted_probes none;
    const struct trace_settings *settings = insight->settings;
    insight->view = tracer_view(tracer);
    memcpy(insight->pids, settings->pids, settings->pid_count * sizeof(*insight->pids));
    insight->pids[settings->pid_count] = child_pid;
    struct prober_settings probing = {&none, settings->pid_count + (child_pid != 0), insight->pids,
                                      settings->command, insight->view.ledger};
    return settings->skips_uprobes ? 0 : prober_open(&probing, &insight->prober, err);
}

static bool look_at(void *context, uint32_t pid)
{
    struct insight *insight = context;
    programs_look_at(insight->programs, pid);
    if (insight->prober)
        prober_look_at(insight->prober, pid);
    return process_is_running(pid);
}

void insight_drain(struct insight *insight)
{
    const struct ledger *ledger = insight->view.ledger;
    int64_t now = monotonic_now();
    /* A process is of interest once it has used a traced socket. */
    for (size_t i = 0; i < THREAD_BUCKETS; i++)
        for (const struct thread_record *thread = ledger->threads[i]; thread; thread = thread->next)
            if (thread->calls.count && !thread->exited_ns)
                roster_add(&insight->roster, thread->pid, now);
    roster_visit(&insight->roster, now, look_at, insight);
    programs_drain(insight->programs, monotonic_now(), ENTRY_BUDGET);
    if (insight->prober)
        prober_drain(insight->prober, &insight->outer->sink, NULL);
}

void insight_free(struct insight *insight)
{
    if (!insight)
        return;
    prober_close(insight->prober);
    programs_free(insight->programs);
    free(insight);
}
