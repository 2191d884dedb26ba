/* A running trace: the kernel's events in, messages out. Its owner decides when to drain it. */
#ifndef WHYLATE_SOURCES_TRACE_TRACER_H
#define WHYLATE_SOURCES_TRACE_TRACER_H

#include "sources/trace/support.h"
#include "sources/trace/trace.h"

/* Drain at least this often, or the rings may fill. */
#define TRACER_DRAIN_NS (20 * MILLISECOND)

struct tracer_counts {
    uint64_t messages, packets, reads, sends;
    uint64_t all_packets; /* selected or not */
};

struct tracer;

/* Says nothing to the sink until it is drained. Both arguments must outlive it. */
int tracer_open(const struct trace_settings *settings, const struct source_context *context,
                struct tracer **out, struct error *err);
/* Selects one more process, and what it starts. */
void tracer_select(struct tracer *tracer, uint32_t pid);
/* Gives the sink the messages that are finished, and any losses. */
void tracer_drain(struct tracer *tracer);
/* Gives the sink every message that is still open. Only tracer_close() may follow. */
struct tracer_counts tracer_finish(struct tracer *tracer);
void tracer_close(struct tracer *tracer);

const struct trace_support *tracer_support(const struct tracer *tracer);
/* Whether any process that the pid filter selects is still running. */
bool tracer_has_live_process(const struct tracer *tracer);

#endif
