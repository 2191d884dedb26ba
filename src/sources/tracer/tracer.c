#include "sources/tracer/tracer.h"

#include <math.h>
#include <stdlib.h>

#include "base/os.h"
#include "kernel/skips.h"
#include "proc/pace.h"
#include "proc/procfs.h"
#include "requests/traced/consumer.h"
#include "sources/tracer/live_host.h"
#include "sources/tracer/selection.h"
#include "sources/tracer/tls_prober.h"

#define SWEEP_NS (200 * MILLISECOND)
#define REFRESH_NS SECOND
/* A command takes a while to set up a bypass, so it is looked for again, ever more seldom. */
#define BYPASS_AGAIN_NS (100 * MILLISECOND)
#define BYPASS_READS_MAX 100
/* The reader no longer gives way to anybody when it is so far behind, or a ring so full. */
#define URGENT_LAG_NS (500 * MILLISECOND)
#define URGENT_FULLNESS 0.6
/* Bulk transfers can fill a ring within a usual rest, so for a while after one it rests less. */
#define BULK_FULLNESS 0.1
#define BULK_DRAIN_NS (2 * MILLISECOND)
#define BULK_KEPT_NS SECOND
/* A CPU is left to the traced threads for so long after they last used it. */
#define CPU_KEPT_NS SECOND

struct tracer {
    const struct trace_settings *settings;
    const struct source_context *context;
    struct probes probes;
    struct selection selection;
    struct live_host host;
    struct lookups lookups;
    struct correlator_setup setup;
    struct correlator *correlator;
    struct tls_prober *tls; /* NULL without --tls */
    uint64_t *drops_told;   /* by CPU */
    int64_t *used_ns;       /* by CPU: when a traced thread was last there */
    struct skips skips_told;
    int64_t skips_read_ns;
    int64_t drained_ns, rest_ns; /* when the last drain ended, and the time from then to the next */
    int64_t taken_ns, reached_ns, swept_ns, refreshed_ns, bypass_due_ns, bulk_until_ns;
};

static const struct tracer_tap *tap;

void tracer_set_tap(const struct tracer_tap *chosen)
{
    tap = chosen;
}

static int64_t kernel_now(const struct tracer *tracer)
{
    return monotonic_now() - tracer->setup.clock_offset_ns;
}

static int prepare(struct tracer *tracer, const struct trace_settings *settings, struct error *err)
{
    struct trace_config config = {.copies_streams = settings->reads_payloads,
                                  .copies_datagrams = settings->reads_payloads};
    struct probes *probes = &tracer->probes;
    struct live_host *host = &tracer->host;
    int64_t clock_offset_ns = time_namespace_offset();
    int code = selection_prepare(&tracer->selection, settings, &config, err);
    if (settings->feed.format)
        consumer_configure(&settings->feed, &config);
    if (!code)
        code = nics_open(settings, clock_offset_ns, &host->nics, err);
    config.reads_nic_stamps = host->nics != NULL;
    probes->reads_tls = settings->reads_tls;
    if (!code)
        code = probes_load(probes, &config, err);
    /* Before the hooks, whose events would pile up meanwhile. */
    if (!code && settings->reads_tls) {
        selection_apply(&tracer->selection, probes);
        code = tls_prober_open(probes, config.process_bits, &tracer->tls, err);
    }
    if (code)
        return code;
    host->sink = &tracer->context->sink;
    host->probes = probes;
    host->process_bits = config.process_bits;
    if (settings->feed.format)
        host->clock = *tracer->context->timebase;
    tracer->drops_told = calloc(probes->cpu_count, sizeof(*tracer->drops_told));
    tracer->used_ns = calloc(probes->cpu_count, sizeof(*tracer->used_ns));
    if (!live_host_open(host) || !tracer->drops_told || !tracer->used_ns)
        return fail_memory(err);
    struct correlator_setup *setup = &tracer->setup;
    *setup = (struct correlator_setup){.clock_offset_ns = clock_offset_ns,
                                       .fault_ns = os_measure_page_fault(),
                                       .cpu_count = (uint32_t)probes->cpu_count,
                                       .own_pid = os_process_id(),
                                       .is_virtual = os_is_virtual(),
                                       .has_nics = host->nics != NULL,
                                       .filters_processes = config.process_bits != 0,
                                       .is_in_pid_namespace = config.pid_namespace != 0};

    probes->threads_only = settings->threads_only;
    probes_attach(probes);
    setup->has_sk_data_ready = probes_use(probes, "sk_data_ready");
    setup->sees_fault_ends = probes_use(probes, "handle_mm_fault");
    /* Until every hook is attached, events would tell half a story. */
    setup->started_ns = tracer->reached_ns = kernel_now(tracer);
    tracer->drained_ns = tracer->skips_read_ns = setup->started_ns;
    tracer->skips_told = skips_read(probes);
    selection_apply(&tracer->selection, probes);
    tracer->lookups = live_host_lookups(host);
    if (tap)
        tap->open(settings, setup, &tracer->lookups);
    tracer->correlator =
        correlator_new(settings, setup, tracer->context, &tracer->lookups, probes->tables);
    return tracer->correlator ? 0 : fail_memory(err);
}

int tracer_open(const struct trace_settings *settings, const struct source_context *context,
                struct tracer **out, struct error *err)
{
    struct tracer *tracer = calloc(1, sizeof(*tracer));
    if (!tracer)
        return fail_memory(err);
    tracer->settings = settings;
    tracer->context = context;
    int code = prepare(tracer, settings, err);
    if (code)
        tracer_close(tracer);
    else
        *out = tracer;
    return code;
}

void tracer_select(struct tracer *tracer, uint32_t pid)
{
    tracer->probes.tasks[pid] |= TASK_BY_PID;
    if (tracer->tls && tracer->settings->command)
        tls_prober_add_command(tracer->tls, pid, tracer->settings->command);
}

/* Where whylate traces itself, its reader is among the threads that come and go. */
static bool shows_traced_thread(const struct tracer *tracer, const struct trace_header *event)
{
    if (event->kind == TRACE_SWITCH)
        return (event->flags & SWITCH_NEXT_WATCHED) &&
               ((const struct trace_switch *)event)->next_pid != tracer->setup.own_pid;
    return event->kind == TRACE_READ || event->kind == TRACE_SEND;
}

static void take_event(void *context, const struct trace_header *event)
{
    struct tracer *tracer = context;
    int64_t time_ns = (int64_t)event->time_ns;
    if (time_ns < tracer->setup.started_ns)
        return;
    pace_step();
    if (shows_traced_thread(tracer, event))
        tracer->used_ns[event->cpu] = time_ns;
    tracer->taken_ns = time_ns;
    if (!tap || (event = tap->event(event)) != NULL)
        correlator_add(tracer->correlator, event);
}

static void take_step(struct tracer *tracer, struct drain_step step)
{
    step.reached_ns = tracer->reached_ns;
    if (tap)
        tap->step(&step);
    correlator_step(tracer->correlator, &step);
}

static void count_drops(struct tracer *tracer, struct drain_step *step)
{
    struct span *window = &step->dropped_in;
    *window = (struct span){step->now_ns, 0};
    for (size_t i = 0; i < tracer->probes.cpu_count; i++) {
        struct trace_cpu *cpu = &tracer->probes.cpus[i];
        uint64_t dropped = __atomic_load_n(&cpu->dropped, __ATOMIC_ACQUIRE);
        if (dropped == tracer->drops_told[i])
            continue;
        int64_t first_ns = (int64_t)__atomic_exchange_n(&cpu->first_drop_ns, 0, __ATOMIC_ACQ_REL);
        window->start_ns = min_i64(window->start_ns, first_ns ? first_ns : tracer->reached_ns);
        window->end_ns = max_i64(window->end_ns, (int64_t)cpu->last_drop_ns + MILLISECOND);
        step->dropped += dropped - tracer->drops_told[i];
        tracer->drops_told[i] = dropped;
    }
}

/* The kernel says how many, but not when. */
static void count_skips(struct tracer *tracer, struct drain_step *step)
{
    step->skipped_in.start_ns = tracer->skips_read_ns;
    tracer->skips_read_ns = kernel_now(tracer);
    struct skips skips = skips_read(&tracer->probes);
    step->skipped_in.end_ns = kernel_now(tracer);
    step->skipped = skips.count - tracer->skips_told.count;
    step->skips_mislead = skips.misleading > tracer->skips_told.misleading;
    tracer->skips_told = skips;
}

static void begin_drain(struct tracer *tracer, int64_t now_ns, bool is_last)
{
    struct drain_step step = {.stage = DRAIN_BEGIN, .is_last = is_last, .now_ns = now_ns};
    count_drops(tracer, &step);
    count_skips(tracer, &step);
    step.fullness = rings_fullness(&tracer->probes.rings);
    double fullness_per_ns = step.fullness / (double)max_i64(now_ns - tracer->reached_ns, 1);
    if (fullness_per_ns * TRACER_DRAIN_NS > BULK_FULLNESS)
        tracer->bulk_until_ns = now_ns + BULK_KEPT_NS;
    if (tracer->settings->feed.format)
        pace_long_step();
    take_step(tracer, step);
    pace_step();
}

static void drain_until(struct tracer *tracer, int64_t horizon_ns)
{
    tracer->reached_ns = max_i64(
        tracer->reached_ns, rings_drain(&tracer->probes.rings, horizon_ns, take_event, tracer));
}

static bool is_cpu_wanted(void *context)
{
    return probes_runnable(&((const struct tracer *)context)->probes) > 1;
}

static double urgency(void *context)
{
    const struct tracer *tracer = context;
    int64_t lag_ns = kernel_now(tracer) - max_i64(tracer->taken_ns, tracer->reached_ns);
    /* What came while its owner rested is no sign that it cannot keep up. */
    int64_t usual_ns = max_i64(tracer->rest_ns, TRACER_DRAIN_NS) + TRACER_DRAIN_NS / 2;
    return fmax((double)(lag_ns - usual_ns) / (double)URGENT_LAG_NS,
                rings_fullness(&tracer->probes.rings) / URGENT_FULLNESS);
}

static void keep_out_of_the_way(struct tracer *tracer)
{
    struct cpu_list used = {0};
    for (size_t cpu = 0; cpu < min_size(tracer->probes.cpu_count, CPUS_MAX); cpu++)
        if (tracer->used_ns[cpu] && tracer->reached_ns - tracer->used_ns[cpu] < CPU_KEPT_NS)
            used.cpus[used.count++] = (uint16_t)cpu;
    tracer->rest_ns = min_i64(kernel_now(tracer) - tracer->drained_ns, URGENT_LAG_NS);
    pace_follow((struct pace_guide){is_cpu_wanted, urgency, tracer});
    pace_avoid(&used);
}

static void probe_for_tls(struct tracer *tracer)
{
    for (uint32_t pid; (pid = correlator_take_unprobed(tracer->correlator)) != 0;)
        tls_prober_want(tracer->tls, pid);
    tls_prober_tick(tracer->tls, &tracer->context->sink);
}

int64_t tracer_drain_period_ns(const struct tracer *tracer)
{
    return tracer->drained_ns < tracer->bulk_until_ns ? BULK_DRAIN_NS : TRACER_DRAIN_NS;
}

void tracer_drain(struct tracer *tracer)
{
    tracer_drain_before(tracer, monotonic_now());
}

void tracer_drain_before(struct tracer *tracer, int64_t horizon_ns)
{
    keep_out_of_the_way(tracer);
    int64_t now = kernel_now(tracer);
    begin_drain(tracer, now, false);
    drain_until(tracer, horizon_ns - tracer->setup.clock_offset_ns);
    take_step(tracer, (struct drain_step){.stage = DRAIN_END, .now_ns = kernel_now(tracer)});
    nics_tick(tracer->host.nics, &tracer->context->sink);
    if (tracer->tls)
        probe_for_tls(tracer);
    if (tracer->reached_ns - tracer->swept_ns >= SWEEP_NS) {
        tracer->swept_ns = tracer->reached_ns;
        pace_long_step();
        take_step(tracer, (struct drain_step){.stage = DRAIN_SWEEP, .now_ns = now});
    }
    /* Reading a process's maps can hold it up, so one that is seen to work is left alone. */
    if (now >= tracer->bypass_due_ns && !tracer->probes.threads_only) {
        pace_long_step();
        selection_notice_bypass(&tracer->probes, tracer->host.process_bits, &tracer->context->sink);
        tracer->bypass_due_ns = correlator_counts(tracer->correlator).reads > BYPASS_READS_MAX
                                    ? INT64_MAX
                                    : now + BYPASS_AGAIN_NS + (now - tracer->setup.started_ns);
    }
    if (now - tracer->refreshed_ns >= REFRESH_NS) {
        tracer->refreshed_ns = now;
        pace_long_step();
        selection_refresh(&tracer->selection, &tracer->probes);
    }
    tracer->drained_ns = kernel_now(tracer);
}

struct tracer_counts tracer_finish(struct tracer *tracer)
{
    int64_t now = kernel_now(tracer);
    begin_drain(tracer, now, true);
    for (int tries = 0; tries < 100 && tracer->reached_ns < now; tries++)
        drain_until(tracer, now);
    take_step(tracer, (struct drain_step){.stage = DRAIN_END, .is_last = true, .now_ns = now});
    nics_report(tracer->host.nics, &tracer->context->sink);
    struct tracer_counts counts = correlator_counts(tracer->correlator);
    for (size_t i = 0; i < tracer->probes.cpu_count; i++)
        counts.all_packets += tracer->probes.cpus[i].packets;
    return counts;
}

int tracer_finish_feed(struct tracer *tracer, struct error *err)
{
    return correlator_finish_feed(tracer->correlator, err);
}

void tracer_close(struct tracer *tracer)
{
    if (!tracer)
        return;
    tls_prober_close(tracer->tls);
    probes_close(&tracer->probes);
    correlator_free(tracer->correlator);
    nics_close(tracer->host.nics);
    live_host_close(&tracer->host);
    free(tracer->drops_told);
    free(tracer->used_ns);
    free(tracer);
}

struct tracer_view tracer_view(const struct tracer *tracer)
{
    return (struct tracer_view){correlator_activity(tracer->correlator), &tracer->probes.support,
                                tracer->setup.started_ns, tracer->reached_ns,
                                tracer->setup.clock_offset_ns};
}

void tracer_watch_cpu(struct tracer *tracer, uint16_t cpu)
{
    if (cpu >= tracer->probes.cpu_count)
        return;
    tracer->used_ns[cpu] = kernel_now(tracer);
    tracer->probes.cpus[cpu].interest_until_ns = (uint64_t)(tracer->used_ns[cpu] + SECOND);
}

void tracer_watch_stack(struct tracer *tracer, uint32_t tid)
{
    if (tid < TASK_PAGES * TASK_PAGE_SIZE && !(tracer->probes.tasks[tid] & TASK_HOLDING))
        __atomic_fetch_or(&tracer->probes.tasks[tid], TASK_HOLDING, __ATOMIC_RELAXED);
}

const struct trace_support *tracer_support(const struct tracer *tracer)
{
    return &tracer->probes.support;
}

bool tracer_sees_nics(const struct tracer *tracer)
{
    return nics_stamp_arrivals(tracer->host.nics);
}

bool tracer_has_live_process(const struct tracer *tracer)
{
    return selection_has_live_process(&tracer->selection, &tracer->probes);
}
