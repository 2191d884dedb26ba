/* A running trace: the kernel's events in, messages out. Its owner decides when to drain it. */
#pragma once

#include "kernel/support.h"
#include "requests/traced/correlator.h"

/* For a source that explains windows of its own. The activity is on the kernel's clock. */
struct tracer_view {
    struct activity *activity;
    const struct trace_support *support;
    int64_t started_ns, reached_ns; /* it has had the events between these */
    int64_t clock_offset_ns;        /* from the kernel's clock to this process's */
};

/* Sees all that a correlator is given, to capture it for a replay. It may put in its own. */
struct tracer_tap {
    void (*open)(const struct trace_settings *settings, const struct correlator_setup *setup,
                 struct lookups *host);
    const struct trace_header *(*event)(const struct trace_header *event); /* NULL leaves it out */
    void (*step)(const struct drain_step *step);
};

struct tracer;

/* For every tracer that is opened later. */
void tracer_set_tap(const struct tracer_tap *chosen);
/* Says nothing to the sink until it is drained. Both arguments must outlive it. */
int tracer_open(const struct trace_settings *settings, const struct source_context *context,
                struct tracer **out, struct error *err);
/* Selects one more process, and what it starts. */
void tracer_select(struct tracer *tracer, uint32_t pid);
/* Gives the sink the messages that are finished, and any losses. See also sources/pace.h. */
void tracer_drain(struct tracer *tracer);
/* The same, for an owner whose own evidence reaches only to `horizon_ns`, which is in the past. */
void tracer_drain_before(struct tracer *tracer, int64_t horizon_ns);
/* How soon after the last drain began the next one should. */
int64_t tracer_drain_period_ns(const struct tracer *tracer);
/* Gives the sink every message that is still open. Only tracer_close() may follow. */
struct tracer_counts tracer_finish(struct tracer *tracer);
/* With --feed, this follows it too. */
int tracer_finish_feed(struct tracer *tracer, struct error *err);
void tracer_close(struct tracer *tracer);

struct tracer_view tracer_view(const struct tracer *tracer);
/* For a second, reports this CPU's interrupts even if no traced thread comes or goes there. */
void tracer_watch_cpu(struct tracer *tracer, uint16_t cpu);
/* Samples this thread's stack as if it held a request. */
void tracer_watch_stack(struct tracer *tracer, uint32_t tid);
const struct trace_support *tracer_support(const struct tracer *tracer);
/* Whether some NIC stamps arrivals. */
bool tracer_sees_nics(const struct tracer *tracer);
/* Whether any process that the pid filter selects is still running. */
bool tracer_has_live_process(const struct tracer *tracer);
