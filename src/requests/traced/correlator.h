/*
 * Everything between the kernel's events and the sink: it pairs requests with replies and gathers
 * the evidence. What it emits depends only on these calls and on the host's answers.
 */
#pragma once

#include "activity/lookups.h"
#include "activity/timeline.h"
#include "requests/trace_settings.h"

/* Drain at least this often, or the rings may fill. */
#define TRACER_DRAIN_NS (20 * MILLISECOND)

/* What is known of the machine and the hooks when a trace starts. Times are the kernel's. */
struct correlator_setup {
    int64_t started_ns;
    int64_t clock_offset_ns; /* from the kernel's clock to this process's */
    int64_t fault_ns;        /* the least that a page fault costs here */
    uint32_t cpu_count, own_pid;
    bool is_virtual, has_nics;
    bool sees_fault_ends, has_sk_data_ready;
    bool filters_processes, is_in_pid_namespace;
};

/* A drain is a BEGIN, its events in order of time, an END, and now and then a SWEEP. */
enum drain_stage {
    DRAIN_BEGIN,
    DRAIN_END,
    DRAIN_SWEEP, /* ends what has waited too long; it takes a while */
};

struct drain_step {
    uint8_t stage;
    bool is_last; /* its END emits every message that is still open */
    int64_t now_ns;
    int64_t reached_ns; /* every event before this has been given */
    /* BEGIN, since the drain before: events that found no room, and programs that were skipped. */
    uint64_t dropped, skipped;
    struct span dropped_in, skipped_in;
    bool skips_mislead;
    double fullness; /* of the fullest ring, from 0 to 1 */
};

struct tracer_counts {
    uint64_t messages, packets, reads, sends;
    uint64_t all_packets; /* selected or not */
};

struct correlator;

/* It writes what the kernel should report in `tables`. NULL when memory runs out. */
struct correlator *correlator_new(const struct trace_settings *settings,
                                  const struct correlator_setup *setup,
                                  const struct source_context *context, const struct lookups *host,
                                  struct trace_tables *tables);
void correlator_free(struct correlator *correlator);

void correlator_add(struct correlator *correlator, const struct trace_header *event);
void correlator_step(struct correlator *correlator, const struct drain_step *step);
/* After the last drain. Fails if --feed named the wrong layout. */
int correlator_finish_feed(struct correlator *correlator, struct error *err);

/* With --tls: a process whose encrypted traffic no probe accounts for, or 0. */
uint32_t correlator_take_unprobed(struct correlator *correlator);
struct activity *correlator_activity(const struct correlator *correlator);
struct tracer_counts correlator_counts(const struct correlator *correlator);
