#include "activity/cpu_waits.h"

#include <stdio.h>

/* Beyond this, a thread that waited beside an idle CPU was kept waiting by something else. */
#define IDLE_EXIT_MAX_NS (2 * MILLISECOND)
/* An interrupt that ends this soon before a thread loses its CPU brought in the other task. */
#define IRQ_TO_SWITCH_NS (10 * MICROSECOND)
/* A shorter wait has too few runs in it to be worth remembering. */
#define REMEMBERED_MIN_NS (100 * MICROSECOND)

static struct culprit culprit_of(struct activity *activity, const struct cpu_run *run)
{
    if (!run->name[0])
        return named(NULL);
    if (run->pid == activity->traits.own_pid)
        return named(CULPRIT_SELF);
    return (struct culprit){names_keep_passing(activity->names, run->name), run->pid};
}

int64_t add_lead_in(const struct slice *running, const struct interval *wait)
{
    int64_t switch_ns = running->span.end_ns;
    if (!wait || wait->state != THREAD_WAITING || wait->span.start_ns != switch_ns || wait->cgroup)
        return switch_ns;
    struct span just_before = {switch_ns - IRQ_TO_SWITCH_NS, switch_ns};
    const struct interrupt *irq = timeline_first_in(&running->cpu->irqs, just_before);
    const struct cpu_run *run = timeline_first_in(&running->cpu->runs, instant(switch_ns));
    if (!irq || !run || run->is_idle || is_migration_thread(run) || is_throttled_for(wait, run))
        return switch_ns;
    /* The interrupt is to blame itself if it took much longer than the task that it woke. */
    struct span lead = {max_i64(irq->span.start_ns, running->span.start_ns), switch_ns};
    if (span_length(lead) > 2 * span_length(run->span))
        return switch_ns;
    struct slice slice = part_of(running, lead);
    add_rest(&slice, CAUSE_PREEMPTED, culprit_of(running->activity, run));
    return lead.start_ns;
}

static const char *idle_state_name(struct activity *activity, uint32_t state)
{
    static const uint32_t without_driver = 1; /* what the default idle loop reports */
    if (state >= ARRAY_SIZE(activity->idle_names))
        return NULL;
    if (!activity->idle_names[state]) {
        struct found_name name = activity->host->idle_state_name(activity->host->context, state);
        const char *unnamed = state == without_driver ? "halt" : "idle";
        activity->idle_names[state] =
            names_keep(activity->names, name.text[0] ? name.text : unnamed);
    }
    return activity->idle_names[state];
}

static struct culprit move_of(struct activity *activity, const struct interval *wait)
{
    char text[32];
    snprintf(text, sizeof(text), "CPU %u to %u", wait->from_cpu, wait->cpu);
    return named(names_keep_passing(activity->names, text));
}

/* Shares a wait among the tasks, and the idleness, that had the CPU. */
static void add_each_run(const struct slice *slice, const struct interval *wait)
{
    struct activity *activity = slice->activity;
    bool moved = !wait->was_woken && wait->cpu != wait->from_cpu;
    struct walk walk = walk_over(&slice->cpu->runs, slice->span);
    for (const struct cpu_run *run; (run = walk_next(&walk)) != NULL;) {
        struct slice part = part_of(slice, walk.shared);
        if (is_throttled_for(wait, run)) {
            add_rest_why(&part, because(REASON_REALTIME), named(CULPRIT_REALTIME));
            continue;
        }
        add_interrupts(&part, wait->was_woken);
        if (moved && (is_migration_thread(run) || run->is_idle)) {
            if (!run->is_idle || part.left_ns <= IDLE_EXIT_MAX_NS)
                add_rest(&part, CAUSE_MIGRATION, move_of(activity, wait));
        } else if (!run->is_idle) {
            /*
             * The run is the thread's own if it was woken on its way to sleep. A nameless run lacks
             * a switch, and under a quota that may hide an idle CPU.
             */
            if (run->tid != slice->thread->tid && (run->name[0] || !slice->thread->cgroup))
                add(&part, CAUSE_PREEMPTED, part.span, part.left_ns, culprit_of(activity, run),
                    !run->name[0]);
        } else if (wait->was_woken) {
            add_steals(&part, false);
            if (part.left_ns <= IDLE_EXIT_MAX_NS)
                add_rest(&part, CAUSE_IDLE_EXIT, named(idle_state_name(activity, run->idle_state)));
        }
    }
}

static const struct known_wait *know_wait(const struct slice *slice, const struct interval *wait)
{
    struct charges apart = *slice->charges;
    struct wait_question question = {slice->span, slice->cpu, apart.placed_steal,
                                     slice->thread->tid,
                                     apart.name_symbols + 2U * apart.ignores_steals};
    uint32_t hash = span_hash(slice->span) + question.options;
    struct known_wait *known =
        &slice->activity->known_waits[hash % ARRAY_SIZE(slice->activity->known_waits)];
    if (memcmp(&known->question, &question, sizeof(question)) == 0)
        return known;
    struct slice whole = *slice;
    whole.charges = &apart;
    apart.message = &known->answer;
    apart.stage = 0;
    apart.wants_symbols = false;
    message_set_span(&known->answer, NULL, 0, 0, slice->span.start_ns, span_length(slice->span));
    add_each_run(&whole, wait);
    known->question = question;
    known->placed_steal = apart.placed_steal;
    known->wants_symbols = apart.wants_symbols;
    return known;
}

static void add_runs(const struct slice *slice, const struct interval *wait)
{
    if (span_length(slice->span) < REMEMBERED_MIN_NS) {
        add_each_run(slice, wait);
        return;
    }
    const struct known_wait *known = know_wait(slice, wait);
    struct charges *charges = slice->charges;
    charges->placed_steal = known->placed_steal;
    charges->wants_symbols |= known->wants_symbols;
    for (size_t i = 0; i < known->answer.evidence_count; i++) {
        struct evidence piece = known->answer.evidence[i];
        piece.stage = charges->stage;
        message_add_evidence(charges->message, &piece);
    }
}

/* A thread that moved waited on its old CPU until it was taken off, or that CPU fell idle. */
static int64_t move_time(const struct activity *activity, const struct interval *wait)
{
    struct walk walk = walk_over(&activity->cpus[wait->from_cpu].runs, wait->span);
    const struct cpu_run *run = walk_next(&walk);
    if (run && is_migration_thread(run))
        return walk.shared.end_ns;
    while (run && (!run->is_idle || is_throttled_for(wait, run)))
        run = walk_next(&walk);
    return run ? walk.shared.start_ns : wait->span.end_ns;
}

/*
 * Charges the time that a cgroup's quota held the thread, and cuts it from the slice's start. The
 * cgroup's total is an upper bound, as it covers all CPUs. It stays 0 for a parent's quota.
 */
static void add_quota(struct slice *slice, const struct interval *wait)
{
    int64_t wait_ns = span_length(wait->span), ns = min_i64(wait->throttled_ns, wait_ns);
    if (!wait->cgroup && (ns <= 0 || ns < wait_ns / 2))
        return;
    int64_t end_ns = ns > 0 ? wait->span.start_ns + ns : wait->span.end_ns;
    struct span held = {slice->span.start_ns,
                        clamp_i64(end_ns, slice->span.start_ns, slice->span.end_ns)};
    add_why(slice, because(REASON_QUOTA), held, span_length(held),
            named(wait->cgroup ? wait->cgroup : slice->thread->cgroup), !wait->cgroup);
    slice->span.start_ns = held.end_ns;
}

void add_waiting(struct slice *slice, const struct interval *wait, enum charge_mode mode)
{
    add_quota(slice, wait);
    if (mode == CHARGE_PROCESS_STOPS || wait->span.end_ns == STILL_GOING ||
        span_length(slice->span) == 0)
        return;
    if (!wait->was_woken && wait->cpu != wait->from_cpu) {
        int64_t moved_ns =
            clamp_i64(move_time(slice->activity, wait), slice->span.start_ns, slice->span.end_ns);
        struct slice before = part_of(slice, (struct span){slice->span.start_ns, moved_ns});
        before.cpu = &slice->activity->cpus[wait->from_cpu];
        add_runs(&before, wait);
        slice->span.start_ns = moved_ns;
    }
    add_runs(slice, wait);
}
