#include "requests/traced/correlator.h"

#include <netinet/tcp.h>
#include <stdlib.h>

#include "requests/holders/goroutines.h"
#include "requests/matchers/content.h"
#include "requests/traced/connection_chunks.h"
#include "requests/traced/consumer.h"
#include "requests/traced/packets.h"
#include "requests/traced/payloads.h"
#include "requests/traced/sockets.h"
#include "requests/traced/tcp.h"
#include "requests/traced/tls_sessions.h"
#include "requests/traced/traffic.h"
#include "requests/traced/udp.h"
#include "requests/traced/unix.h"

#define THREAD_SWEEP_NS SECOND
/* Finished requests are emitted this often within a drain, while their evidence is in the cache. */
#define ADVANCE_NS MILLISECOND
#define OVERLOAD_DRAINS 5
#define LOSSES_TOLD_MAX 8
#define SKIP_MASK_MAX 63
/* After so long with room to spare, twice as many flows are followed again. */
#define CALM_NS (30 * SECOND)

struct correlator {
    struct correlator_setup setup;
    const struct source_context *context;
    struct activity *activity;
    struct consumer *consumer;
    struct traffic_context *traffic;
    uint64_t reads, sends, refusals_told, losses_told;
    int64_t advanced_ns, threads_swept_ns, strained_ns;
    unsigned overloaded_drains;
    bool has_missed;
    struct span blind;     /* the latest loss */
    bool has_interrupted;  /* whether the requests have been broken off for it */
    uint64_t unused_count; /* events within it that were not lost, but are of no use alone */
};

struct correlator *correlator_new(const struct trace_settings *settings,
                                  const struct correlator_setup *setup,
                                  const struct source_context *context, const struct lookups *host,
                                  struct trace_tables *tables)
{
    struct correlator *correlator = calloc(1, sizeof(*correlator));
    if (!correlator)
        return NULL;
    correlator->setup = *setup;
    correlator->context = context;
    struct host_traits traits = {setup->fault_ns, setup->own_pid, setup->is_virtual,
                                 setup->sees_fault_ends};
    struct activity *activity = correlator->activity =
        activity_new(setup->cpu_count, context->names, host, traits);
    if (settings->feed.format)
        correlator->consumer = consumer_new(&settings->feed, context);
    correlator->traffic = traffic_new(&(struct traffic_context){
        .settings = settings,
        .source = context,
        .host = host,
        .matcher = &content_matcher,
        .activity = activity,
        .consumer = correlator->consumer,
        .tables = tables,
        .readable_hook = setup->has_sk_data_ready ? "sk_data_ready" : "sock_def_readable",
        .started_ns = setup->started_ns,
        .clock_offset_ns = setup->clock_offset_ns,
        .follows_all_processes = !setup->filters_processes && !setup->is_in_pid_namespace,
        .has_nics = setup->has_nics,
    });
    if (activity && correlator->traffic && (correlator->consumer || !settings->feed.format))
        return correlator;
    correlator_free(correlator);
    return NULL;
}

void correlator_free(struct correlator *correlator)
{
    if (!correlator)
        return;
    traffic_free(correlator->traffic);
    consumer_free(correlator->consumer);
    activity_free(correlator->activity);
    free(correlator);
}

/* One CPU's ring can be full while another's is not, and half of the traffic would mislead. */
static bool is_blind(struct correlator *correlator, int64_t time_ns)
{
    if (!correlator->blind.end_ns || time_ns < correlator->blind.start_ns)
        return false;
    if (!correlator->has_interrupted)
        sockets_interrupt(correlator->traffic->sockets);
    correlator->has_interrupted = true;
    return time_ns <= correlator->blind.end_ns;
}

/* Counts an event about a socket as lost, if those around it were. */
static bool is_usable(struct correlator *correlator, const struct trace_header *event)
{
    if (!is_blind(correlator, (int64_t)event->time_ns))
        return true;
    /* Connections still open and close meanwhile, but a connect's end may be missed. */
    if (event->kind == TRACE_STATE && ((const struct trace_state *)event)->after != TCP_SYN_SENT)
        return true;
    correlator->unused_count++;
    return false;
}

static void add_packet(const struct traffic_context *traffic, const struct trace_packet *event)
{
    if (event->flow.is_udp)
        udp_add_packet(traffic->udp, event);
    else
        tcp_add_packet(traffic->tcp, event);
}

static void add_call(struct correlator *correlator, const struct trace_call *call)
{
    (*(call->header.kind == TRACE_READ ? &correlator->reads : &correlator->sends))++;
    if (call->flow.is_udp)
        udp_add_call(correlator->traffic->udp, call);
    else
        tcp_add_call(correlator->traffic->tcp, call);
}

static void add_tls(const struct traffic_context *traffic, const struct trace_tls *event)
{
    struct connection *reader =
        tls_sessions_add(traffic->tls, event, payloads_of_tls(traffic->payloads, event));
    if (!reader)
        return;
    connection_read_plaintext(reader);
    connection_settle(reader, (int64_t)event->header.time_ns);
}

static void dispatch(struct correlator *correlator, const struct trace_header *event)
{
    const struct traffic_context *traffic = correlator->traffic;
    switch ((enum trace_kind)event->kind) {
    case TRACE_ARRIVED:
    case TRACE_LEFT:
        if (is_usable(correlator, event))
            add_packet(traffic, (const struct trace_packet *)event);
        break;
    case TRACE_READ:
    case TRACE_SEND:
        if (is_usable(correlator, event))
            add_call(correlator, (const struct trace_call *)event);
        break;
    case TRACE_PAYLOAD:
        payloads_add(traffic->payloads, (const struct trace_payload *)event);
        break;
    case TRACE_TLS:
        if (traffic->tls && is_usable(correlator, event))
            add_tls(traffic, (const struct trace_tls *)event);
        break;
    case TRACE_PASSED_ON:
        if (is_usable(correlator, event))
            packets_add_hop(traffic, (const struct trace_hop *)event);
        break;
    case TRACE_ON_WIRE:
        if (is_usable(correlator, event))
            packets_add_wire(traffic, (const struct trace_wire *)event);
        break;
    case TRACE_UNIX:
        if (is_usable(correlator, event))
            unix_add(traffic, (const struct trace_unix *)event);
        break;
    case TRACE_STATE:
        if (is_usable(correlator, event))
            tcp_add_state(traffic->tcp, (const struct trace_state *)event);
        break;
    case TRACE_GOROUTINE:
        goroutines_add(traffic->holders, (const struct trace_goroutine *)event);
        break;
    case TRACE_STACK:
        if (event->flags & STACK_OF_GOROUTINE)
            goroutines_add_stack(traffic->holders->goroutines, (const struct trace_stack *)event);
        else
            activity_add(correlator->activity, event);
        break;
    case TRACE_WAKE:
    case TRACE_SWITCH:
    case TRACE_IRQ:
    case TRACE_SOFTIRQ:
    case TRACE_FAULT:
    case TRACE_FAULT_END:
    case TRACE_EXIT:
    case TRACE_EXEC:
    case TRACE_SLEEP:
    case TRACE_MEMORY:
        activity_add(correlator->activity, event);
        break;
    }
}

void correlator_add(struct correlator *correlator, const struct trace_header *event)
{
    int64_t time_ns = (int64_t)event->time_ns;
    dispatch(correlator, event);
    if (time_ns - correlator->advanced_ns >= ADVANCE_NS) {
        correlator->advanced_ns = time_ns;
        traffic_advance(correlator->traffic, time_ns);
    }
}

static void tally_loss(struct correlator *correlator, uint64_t count, struct span window)
{
    int64_t offset = correlator->setup.clock_offset_ns;
    sink_tally(&correlator->context->sink,
               (struct tally_window){TALLY_DROPPED, (int64_t)count, window.start_ns + offset,
                                     window.end_ns + offset});
}

static void tell_loss(struct correlator *correlator, uint64_t count, struct span window,
                      const char *why)
{
    activity_add_loss(correlator->activity, window);
    tally_loss(correlator, count, window);
    if (++correlator->losses_told > LOSSES_TOLD_MAX)
        return;
    sink_note(&correlator->context->sink, NOTE_WARNING,
              "events were lost from %.3f s to %.3f s into the trace, because %s; messages there "
              "are missing, or their verdicts unknown%s",
              (double)max_i64(window.start_ns - correlator->setup.started_ns, 0) / 1e9,
              (double)(window.end_ns - correlator->setup.started_ns) / 1e9, why,
              correlator->losses_told == LOSSES_TOLD_MAX ? ". Later losses are only counted" : "");
}

static void tell_missed(struct correlator *correlator)
{
    if (!correlator->has_missed)
        sink_fact(&correlator->context->sink, FACT_MISSED, "yes");
    correlator->has_missed = true;
}

/* Before the events around a loss are used, so that their verdicts can be voided. */
static void note_losses(struct correlator *correlator, const struct drain_step *step)
{
    if (step->dropped) {
        struct span window = step->dropped_in;
        tell_loss(correlator, step->dropped, window, "the kernel's buffers filled");
        if (correlator->blind.end_ns > step->reached_ns)
            window.start_ns = min_i64(window.start_ns, correlator->blind.start_ns);
        correlator->blind = window;
        correlator->has_interrupted = false;
    }
    if (step->skips_mislead)
        tell_loss(correlator, step->skipped, step->skipped_in,
                  "the kernel skipped programs that were already running");
    else
        tally_loss(correlator, step->skipped, step->skipped_in);
    uint64_t refused = sockets_refusals(correlator->traffic->sockets) +
                       request_pool_refusals(correlator->traffic->pool) - correlator->refusals_told;
    correlator->refusals_told += refused;
    if (step->dropped || refused)
        tell_missed(correlator);
    if (refused)
        tell_loss(correlator, refused,
                  (struct span){step->reached_ns - TRACER_DRAIN_NS, step->now_ns},
                  "there were too many connections or open requests");
}

static void sample_flows(struct correlator *correlator, uint32_t skip_mask)
{
    correlator->traffic->tables->skip_mask = skip_mask;
    sink_fact(&correlator->context->sink, FACT_SAMPLING, "%u", skip_mask + 1);
}

/* Whole flows left out spoil nothing; events lost at random spoil every flow. */
static void shed_load(struct correlator *correlator, bool overloaded, int64_t now_ns)
{
    uint32_t *mask = &correlator->traffic->tables->skip_mask;
    correlator->overloaded_drains = overloaded ? correlator->overloaded_drains + 1 : 0;
    if (correlator->overloaded_drains < OVERLOAD_DRAINS || *mask == SKIP_MASK_MAX ||
        sockets_count(correlator->traffic->sockets) < 4 * (size_t)(*mask + 1))
        return;
    correlator->overloaded_drains = 0;
    sample_flows(correlator, *mask << 1 | 1);
    tell_missed(correlator);
    correlator->traffic->holders->sampled_until_ns = STILL_GOING;
    sink_note(&correlator->context->sink, NOTE_WARNING,
              "the traffic is more than whylate can follow, so from %.1f s on it follows about one "
              "flow in %u; narrow the filter to see them all",
              (double)(now_ns - correlator->setup.started_ns) / 1e9, *mask + 1);
}

static void take_load_back(struct correlator *correlator, bool strained, int64_t now_ns)
{
    uint32_t *mask = &correlator->traffic->tables->skip_mask;
    if (strained || !*mask)
        correlator->strained_ns = now_ns;
    if (now_ns - correlator->strained_ns < CALM_NS)
        return;
    correlator->strained_ns = now_ns;
    sample_flows(correlator, *mask >> 1);
    if (*mask)
        return;
    correlator->traffic->holders->sampled_until_ns = now_ns;
    sink_note(&correlator->context->sink, NOTE_WARNING,
              "from %.1f s on, every flow is followed again",
              (double)(now_ns - correlator->setup.started_ns) / 1e9);
}

static void begin_drain(struct correlator *correlator, const struct drain_step *step)
{
    const struct lookups *host = correlator->traffic->host;
    if (correlator->consumer)
        consumer_flush(correlator->consumer, host->wall_clock(host->context));
    note_losses(correlator, step);
    if (step->is_last)
        return;
    shed_load(correlator, step->dropped || step->fullness > 0.75, step->now_ns);
    take_load_back(correlator, step->dropped || step->fullness > 0.1, step->now_ns);
}

static void end_drain(struct correlator *correlator, const struct drain_step *step)
{
    /* There may have been no event since the loss began. */
    is_blind(correlator, step->reached_ns);
    traffic_advance(correlator->traffic, step->reached_ns);
    tally_loss(correlator, correlator->unused_count, correlator->blind);
    correlator->unused_count = 0;
    tcp_ask(correlator->traffic->tcp, step->now_ns, step->is_last);
    if (!step->is_last)
        return;
    if (correlator->setup.filters_processes)
        tcp_check_owners(correlator->traffic->tcp);
    traffic_finish(correlator->traffic, step->reached_ns);
}

static void sweep(struct correlator *correlator, int64_t reached_ns)
{
    sockets_expire(correlator->traffic, reached_ns, false);
    if (reached_ns - correlator->threads_swept_ns >= THREAD_SWEEP_NS) {
        correlator->threads_swept_ns = reached_ns;
        activity_sweep(correlator->activity, reached_ns);
        goroutines_sweep(correlator->traffic->holders, reached_ns);
    }
}

void correlator_step(struct correlator *correlator, const struct drain_step *step)
{
    if (step->stage == DRAIN_BEGIN)
        begin_drain(correlator, step);
    else if (step->stage == DRAIN_END)
        end_drain(correlator, step);
    else
        sweep(correlator, step->reached_ns);
}

int correlator_finish_feed(struct correlator *correlator, struct error *err)
{
    return correlator->consumer ? consumer_finish(correlator->consumer, err) : 0;
}

uint32_t correlator_take_unprobed(struct correlator *correlator)
{
    return tls_sessions_take_wanted(correlator->traffic->tls);
}

struct activity *correlator_activity(const struct correlator *correlator)
{
    return correlator->activity;
}

struct tracer_counts correlator_counts(const struct correlator *correlator)
{
    const struct traffic_context *traffic = correlator->traffic;
    return (struct tracer_counts){connections_emitted(traffic->connections),
                                  packets_count(traffic->packets), correlator->reads,
                                  correlator->sends, 0};
}
