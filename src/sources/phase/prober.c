#include "sources/phase/prober.h"

#include <inttypes.h>
#include <stdlib.h>

#include "clock/system.h"
#include "proc/code_files.h"
#include "proc/pace.h"
#include "proc/procfs.h"
#include "sources/phase/hit_pairs.h"
#include "sources/phase/probe_cost.h"
#include "sources/phase/probe_plan.h"

#define RING_BYTES (16 * MIB)
#define GC_RING_BYTES MIB
/* Removing a probe takes the kernel tens of milliseconds, so their number is limited. */
#define PLACEMENTS_MAX 64
#define SITES_PER_SPEC_MAX 32

_Static_assert(PLAN_SLOTS == PROBE_COST_SLOT, "every slot needs its programs");
_Static_assert(PAUSE_SLOT(PAUSE_HOTSPOT_OPERATION) == UPROBE_CLASS_SLOT, "it needs the class");

/* The probes of one file in one process. */
struct placement {
    uint32_t pid;
    const struct planned_file *file;
    struct buffer links;
    const char *operation; /* the first of the safepoint under way, and when that began */
    int64_t operation_ns;
};

struct prober {
    struct prober_settings settings;
    struct probe_plan plan;
    struct uprobes *uprobes; /* loaded at the first need */
    struct probe_costs costs;
    struct probe_cost cost[PROBE_SPECS_MAX];
    uint64_t span_count[PROBE_SPECS_MAX];
    uint8_t roles[PLAN_SLOTS];
    struct hit_pairs *pairs;
    size_t placement_count;
    struct placement placements[PLACEMENTS_MAX];
    int64_t clock_offset_ns, drained_ns, swept_ns;
    struct buffer *spans; /* during a drain */
    bool is_refused;      /* the kernel has no uprobes for us */
    struct error trouble, unmarked;
    bool trouble_told, unmarked_told;
};

static int load_programs(struct prober *prober, struct error *err)
{
    size_t bytes = prober->settings.specs->count ? RING_BYTES : GC_RING_BYTES;
    int code = prober->uprobes ? 0 : uprobes_open(bytes, &prober->uprobes, err);
    prober->is_refused = code != 0;
    return code;
}

static int place(struct prober *prober, const struct planned_file *file, uint32_t pid,
                 struct error *err)
{
    for (size_t i = 0; i < prober->placement_count; i++)
        if (prober->placements[i].pid == pid && prober->placements[i].file == file)
            return 0;
    if (prober->placement_count == PLACEMENTS_MAX)
        return fail(err, -E2BIG, "at most %d processes are probed at once; select fewer",
                    PLACEMENTS_MAX);
    pace_step(); /* stops the pacing timer, whose signal would abort the load */
    int code = load_programs(prober, err);
    if (code)
        return code;
    /* Kept even if it fails, so that it is not tried again. */
    struct placement *placement = &prober->placements[prober->placement_count++];
    *placement = (struct placement){.pid = pid, .file = file};
    for (size_t i = 0; i < planned_site_count(file) && !code; i++) {
        const struct site *site = planned_site(file, i);
        prober->roles[site->slot] = site->role == SITE_RETURN ? SITE_FUNCTION : site->role;
        code = uprobes_attach(prober->uprobes, file->fd, site, pid, &placement->links, err);
    }
    return code == -ESRCH ? 0 : code;
}

struct look {
    struct prober *prober;
    uint32_t pid; /* 0 to only read the files */
    int code;
};

static void look_at_file(void *context, int fd, const char *name)
{
    struct look *look = context;
    struct prober *prober = look->prober;
    const struct planned_file *file = probe_plan_file(&prober->plan, fd, name);
    if (!file || !look->pid || look->code)
        return;
    if (file->pauses.if_absent)
        error_set(&prober->unmarked, "%s %s", file->name, file->pauses.if_absent);
    if (file->fd >= 0 && !prober->is_refused)
        look->code = place(prober, file, look->pid, &prober->trouble);
}

void prober_look_at(struct prober *prober, uint32_t pid)
{
    struct look look = {prober, pid, 0};
    pace_long_step();
    code_files_of_process(pid, &(struct file_visitor){look_at_file, &look});
    pace_step();
}

/* For the pid at this place in the settings. */
static void visit_files_of(const struct prober_settings *settings, size_t index,
                           const struct file_visitor *visitor)
{
    if (settings->command && index + 1 == settings->pid_count)
        code_files_of_command(settings->command, visitor);
    else
        code_files_of_process(settings->pids[index], visitor);
    for (size_t i = 0; i < settings->specs->count; i++)
        if (strchr(settings->specs->each[i].file, '/'))
            code_files_of_path(settings->specs->each[i].file, visitor);
}

struct search {
    const struct probe_spec *spec;
    struct near_matches near;
    size_t file_count;
    char first_file[64];
    bool is_stripped;
};

static void search_file(void *context, int fd, const char *name)
{
    struct search *search = context;
    struct catalog catalog = {0};
    if (spec_in_file(search->spec, fd, name) &&
        catalog_read(&catalog, fd, !search->spec->provider[0])) {
        near_matches_add(&search->near, &catalog, search->spec);
        if (search->file_count++ == 0) {
            snprintf(search->first_file, sizeof(search->first_file), "%s", name);
            search->is_stripped = !catalog.has_full_symbols;
        }
    }
    catalog_close(&catalog);
}

static int fail_no_file(const struct prober_settings *settings, const struct probe_spec *spec,
                        struct error *err)
{
    if (strchr(spec->file, '/'))
        return fail(err, -ENOENT, "'%.200s' is not a readable program or library; check the path",
                    spec->file);
    if (!settings->command && !process_is_running(settings->pids[0]))
        return fail(err, -ESRCH, "there is no process %u; find its pid with pidof or ps",
                    (unsigned)settings->pids[0]);
    if (spec->file[0])
        return fail(err, -ENOENT,
                    "'%.200s' is not among the program's files of code; give its path, with a '/'",
                    spec->file);
    if (settings->command)
        return fail(err, -ENOENT, "cannot find the code of %.200s; check its name and PATH",
                    settings->command[0]);
    return fail(err, -EACCES, "cannot read the code of process %u; run it with sudo",
                (unsigned)settings->pids[0]);
}

static int fail_missing(const struct prober *prober, const struct probe_spec *spec,
                        struct error *err)
{
    struct search search = {.spec = spec};
    for (size_t i = 0; i < prober->settings.pid_count; i++)
        visit_files_of(&prober->settings, i, &(struct file_visitor){search_file, &search});
    if (search.file_count == 0)
        return fail_no_file(&prober->settings, spec, err);
    struct buffer advice = {0};
    for (size_t i = 0; i < search.near.count; i++)
        buffer_printf(&advice, "%s%s", i ? ", " : "near matches: ", search.near.each[i].name);
    if (search.near.count == 0)
        buffer_puts(&advice, spec->provider[0] ? "it has no markers at all"
                             : search.is_stripped
                                 ? "it is stripped, so only exported functions have names"
                                 : "it may have been inlined");
    if (!strchr(spec->file, '/'))
        buffer_printf(&advice, ". For code that is loaded later or run by a child, write PATH:%s",
                      spec->provider[0] ? "PROVIDER:NAME" : "NAME");
    error_set(err, "no %s '%.100s' in %s%s; %.*s", spec->provider[0] ? "USDT marker" : "function",
              spec->text, search.first_file, search.file_count > 1 ? " or its libraries" : "",
              (int)advice.size, advice.size ? (const char *)advice.data : "");
    buffer_free(&advice);
    return -ENOENT;
}

static int check_spec(const struct prober *prober, size_t slot, struct error *err)
{
    const struct probe_spec *spec = &prober->settings.specs->each[slot];
    size_t count = 0;
    for (const struct planned_file *file = prober->plan.files; file; file = file->next)
        for (size_t i = 0; i < planned_site_count(file); i++)
            count +=
                planned_site(file, i)->slot == slot && planned_site(file, i)->role != SITE_RETURN;
    if (count == 0 && prober->plan.refusals[slot].text[0])
        return fail(err, -ENOTSUP, "%s", prober->plan.refusals[slot].text);
    if (count > SITES_PER_SPEC_MAX)
        return fail(err, -E2BIG,
                    "'%.100s' names %zu places, and at most %d are probed; give the whole name, or "
                    "the file, as FILE:NAME",
                    spec->text, count, SITES_PER_SPEC_MAX);
    return count ? 0 : fail_missing(prober, spec, err);
}

/*
 * A command that we start only gets a warning, since it can be run again. A program that is already
 * running could crash first, so there this fails.
 */
static int check_exceptions(const struct prober *prober, struct error *err)
{
    const struct prober_settings *settings = &prober->settings;
    if (settings->specs->is_forced || settings->pid_count == (settings->command ? 1 : 0))
        return 0;
    for (const struct planned_file *file = prober->plan.files; file; file = file->next)
        for (size_t i = 0; file->throws && i < planned_site_count(file); i++)
            if (planned_site(file, i)->is_exposed)
                return fail(err, -ENOTSUP,
                            "%s throws C++ exceptions, and one that left %.128s while it is probed "
                            "would end the program, as not all of its returns can be found; if "
                            "none can, add --force, or else time its caller, or use libwhylate",
                            file->name, settings->specs->each[planned_site(file, i)->slot].text);
    return 0;
}

static int prepare_specs(struct prober *prober, struct error *err)
{
    const struct prober_settings *settings = &prober->settings;
    struct look reading = {prober, 0, 0};
    for (size_t i = 0; i < settings->pid_count; i++)
        visit_files_of(settings, i, &(struct file_visitor){look_at_file, &reading});
    int code = 0;
    for (size_t slot = 0; slot < settings->specs->count && !code; slot++)
        code = check_spec(prober, slot, err);
    if (!code)
        code = check_exceptions(prober, err);
    if (!code)
        code = load_programs(prober, err);
    for (size_t slot = 0; slot < settings->specs->count && !code; slot++) {
        const struct planned_file *file;
        const struct site *site = probe_plan_site(&prober->plan, slot, &file);
        code = probe_cost_measure(&prober->costs, prober->uprobes, file->fd, site,
                                  &prober->cost[slot], err);
    }
    return code;
}

int prober_open(const struct prober_settings *settings, struct prober **out, struct error *err)
{
    struct prober *prober = calloc(1, sizeof(*prober));
    if (!prober || !(prober->pairs = hit_pairs_new())) {
        free(prober);
        return fail_memory(err);
    }
    prober->settings = *settings;
    prober->plan.specs = settings->specs;
    prober->plan.wants_gc = settings->activity != NULL;
    prober->clock_offset_ns = time_namespace_offset();
    prober->drained_ns = monotonic_now();
    bool must_work = settings->specs->count > 0;
    int code = must_work ? prepare_specs(prober, err) : 0;
    for (size_t i = 0; i < settings->pid_count && !code; i++) {
        struct look look = {prober, process_of_thread(settings->pids[i]), 0};
        visit_files_of(settings, i, &(struct file_visitor){look_at_file, &look});
        if (look.code && must_work)
            code = fail(err, look.code, "%s", prober->trouble.text);
    }
    if (code)
        prober_close(prober);
    else
        *out = prober;
    return code;
}

void prober_close(struct prober *prober)
{
    if (!prober)
        return;
    struct buffer *all = &prober->costs.links;
    for (size_t i = 0; i < prober->placement_count; i++) {
        struct buffer *links = &prober->placements[i].links;
        if (links->size && buffer_reserve(all, links->size)) {
            buffer_add(all, links->data, links->size);
            links->size = 0;
        }
        uprobes_detach(links);
    }
    uprobes_detach(all);
    uprobes_close(prober->uprobes);
    hit_pairs_free(prober->pairs);
    probe_plan_free(&prober->plan);
    free(prober);
}

/* NULL unless the process has a JVM. */
static struct placement *jvm_of(struct prober *prober, uint32_t pid)
{
    for (size_t i = 0; i < prober->placement_count; i++) {
        struct placement *placement = &prober->placements[i];
        for (size_t at = 0; placement->pid == pid && at < planned_site_count(placement->file); at++)
            if (planned_site(placement->file, at)->slot == PAUSE_SLOT(PAUSE_HOTSPOT))
                return placement;
    }
    return NULL;
}

static void take_pause_hit(struct prober *prober, const struct uprobe_hit *hit)
{
    enum pause_kind kind = hit->slot - PAUSE_SLOT(0);
    int64_t now_ns = (int64_t)hit->time_ns;
    struct placement *jvm = jvm_of(prober, hit->pid);
    if (kind == PAUSE_HOTSPOT_OPERATION) {
        if (jvm && !jvm->operation) {
            jvm->operation = pause_sites_operation(&jvm->file->pauses, hit);
            jvm->operation_ns = now_ns;
        }
        return;
    }
    /* Pauses do not nest, so a beginning replaces any that had no end. */
    int64_t start_ns = hit_pairs_add(prober->pairs, hit, SITE_LONE);
    const struct pause_probe *probe = pause_probe(kind);
    struct pause pause = {{start_ns, max_i64(now_ns, start_ns)},
                          probe->runtime,
                          hit->tid,
                          probe->stops_all,
                          probe->margin_ns,
                          probe->reason};
    struct pause_label label;
    if (jvm && kind == PAUSE_HOTSPOT) {
        label = hotspot_label(jvm->operation, jvm->operation_ns - start_ns, now_ns - start_ns);
        pause.runtime = label.text;
        pause.reason = label.reason;
        jvm->operation = NULL;
    }
    if (start_ns && hit->is_end)
        activity_add_pause(prober->settings.activity, hit->pid, &pause);
}

static void take_hit(void *context, const struct uprobe_hit *hit)
{
    struct prober *prober = context;
    pace_step();
    if (hit->slot >= PAUSE_SLOT(0)) {
        if (hit->slot < PLAN_SLOTS)
            take_pause_hit(prober, hit);
        return;
    }
    int64_t start_ns = hit_pairs_add(prober->pairs, hit, prober->roles[hit->slot]);
    int64_t end_ns = max_i64((int64_t)hit->time_ns, start_ns), offset = prober->clock_offset_ns;
    if (start_ns) {
        /* A slow probe on a return instruction costs its time after the span. */
        const struct probe_cost *cost = &prober->cost[hit->slot];
        struct probed_span span = {
            start_ns + offset, end_ns + offset, min_i64(cost->added_ns, 3 * cost->inside_ns),
            hit->pid,          hit->tid,        hit->slot};
        buffer_add(prober->spans, &span, sizeof(span));
        prober->span_count[hit->slot]++;
    }
}

/* Only when the room is needed, since nothing is drained meanwhile. */
static void drop_a_dead_placement(struct prober *prober)
{
    if (prober->placement_count < PLACEMENTS_MAX * 3 / 4)
        return;
    for (size_t i = 0; i < prober->placement_count; i++) {
        if (!process_is_running(prober->placements[i].pid)) {
            uprobes_detach(&prober->placements[i].links);
            prober->placements[i] = prober->placements[--prober->placement_count];
            return;
        }
    }
}

static void tell_news(struct prober *prober, const struct sink *sink)
{
    if (prober->trouble.text[0] && !prober->trouble_told) {
        prober->trouble_told = true;
        if (prober->settings.specs->count)
            sink_note(sink, NOTE_WARNING, "some spans are missing: %s", prober->trouble.text);
        else
            sink_note(sink, NOTE_BLIND_SPOT, "Some garbage collections are not seen: %s.",
                      prober->trouble.text);
    }
    if (prober->unmarked.text[0] && !prober->unmarked_told) {
        prober->unmarked_told = true;
        sink_note(sink, NOTE_BLIND_SPOT, "%s", prober->unmarked.text);
    }
}

void prober_drain(struct prober *prober, const struct sink *sink, struct buffer *spans)
{
    tell_news(prober, sink);
    if (!prober->uprobes)
        return;
    if (monotonic_now() - prober->swept_ns >= SECOND) {
        drop_a_dead_placement(prober);
        prober->swept_ns = monotonic_now();
    }
    int64_t now = monotonic_now();
    prober->spans = spans;
    uprobes_drain(prober->uprobes, now - prober->clock_offset_ns,
                  (struct hit_listener){take_hit, prober});
    uint64_t lost = uprobes_take_losses(prober->uprobes) + hit_pairs_take_abandoned(prober->pairs);
    sink_tally(sink, (struct tally_window){TALLY_DROPPED, (int64_t)lost, prober->drained_ns, now});
    prober->drained_ns = now;
}

static void describe_spec(const struct prober *prober, size_t slot, const struct sink *sink)
{
    const char *text = prober->settings.specs->each[slot].text;
    const struct planned_file *file;
    const struct site *site = probe_plan_site(&prober->plan, slot, &file);
    struct probe_cost cost = prober->cost[slot];
    char key[160];
    /* Such a span passes one marker, not two, and includes all of its cost. */
    if (site->role == SITE_LONE)
        cost = (struct probe_cost){cost.added_ns / 2, cost.added_ns / 2};
    snprintf(key, sizeof(key), "probe_cost_ns.%.128s", text);
    sink_fact(sink, key, "%" PRId64, cost.added_ns);
    snprintf(key, sizeof(key), "probe_inside_ns.%.128s", text);
    sink_fact(sink, key, "%" PRId64, cost.inside_ns);
    sink_note(sink, NOTE_BLIND_SPOT,
              "The probes on %.128s in %s cost about %s a span, and each time shown includes about "
              "%s of that.%s",
              text, file->name, format_duration(cost.added_ns).text,
              format_duration(cost.inside_ns).text,
              site->role == SITE_LONE
                  ? " The marker has no partner, so a span runs from one pass to the thread's next."
                  : "");
    if (site->has_return_sites)
        sink_note(sink, NOTE_BLIND_SPOT,
                  "A call of %.128s that an exception leaves is not timed, and counts as dropped. "
                  "If none can, --force uses a cheaper probe.",
                  text);
}

static void warn_of_exceptions(const struct prober *prober, const struct sink *sink)
{
    for (const struct planned_file *file = prober->plan.files; file; file = file->next)
        for (size_t i = 0; i < planned_site_count(file); i++)
            if (planned_site(file, i)->is_exposed)
                sink_note(sink, NOTE_WARNING,
                          "%s uses exceptions: one that is thrown through %.128s while it is "
                          "probed ends the program",
                          file->name,
                          prober->settings.specs->each[planned_site(file, i)->slot].text);
}

void prober_describe(const struct prober *prober, const struct sink *sink)
{
    for (size_t slot = 0; slot < prober->settings.specs->count; slot++)
        describe_spec(prober, slot, sink);
    warn_of_exceptions(prober, sink);
}

void prober_finish(const struct prober *prober, const struct sink *sink)
{
    for (size_t slot = 0; slot < prober->settings.specs->count; slot++) {
        const struct probe_spec *spec = &prober->settings.specs->each[slot];
        if (prober->span_count[slot] == 0)
            sink_note(sink, NOTE_WARNING, "no span of %.128s ended: %s", spec->text,
                      spec->provider[0] ? "the program did not pass its markers"
                                        : "it was not called, or its callers have it inlined");
    }
}
