#include "analysis/verdict.h"

#include <string.h>

#include "model/slowed_work.h"

struct excesses {
    const struct message *message;
    int64_t usual_ns;
    int64_t stage_excess[MESSAGE_STAGES_MAX];
    int64_t evidence_excess[MESSAGE_EVIDENCE_MAX];
    /* What a suspect explains of one stage stands at its first piece there; the others have 0. */
    int64_t explained[MESSAGE_EVIDENCE_MAX];
};

/* A set of stages, one bit each. */
typedef uint64_t stage_set;

static bool has_stage(stage_set set, size_t stage)
{
    return set >> stage & 1;
}

static bool is_on_peer(const struct evidence *evidence)
{
    return evidence->flags & EVIDENCE_ON_PEER;
}

static bool same_suspect(const struct evidence *a, const struct evidence *b)
{
    return a->cause == b->cause && is_on_peer(a) == is_on_peer(b);
}

/* The excess that the suspect's cause accounts for in its own stage, up to that stage's excess. */
static int64_t explained_in_stage(const struct excesses *excesses, const struct evidence *suspect)
{
    const struct message *message = excesses->message;
    int64_t own = 0, taken = 0;
    for (size_t i = 0; i < message->evidence_count; i++) {
        const struct evidence *evidence = &message->evidence[i];
        if (evidence->stage != suspect->stage)
            continue;
        if (same_suspect(evidence, suspect) && evidence < suspect)
            return 0;
        if (same_suspect(evidence, suspect))
            own += excesses->evidence_excess[i];
        else if (suspect->cause == CAUSE_APP_WORK) /* what no visible cause accounts for */
            taken += excesses->evidence_excess[i];
    }
    return min_i64(own, max_i64(excesses->stage_excess[suspect->stage] - taken, 0));
}

static bool same_root(const struct evidence *a, const struct evidence *b)
{
    return same_suspect(a, b) && a->reason == b->reason && same_culprit(&a->culprit, &b->culprit);
}

/* The time of all pieces with the suspect's cause, reason and culprit. */
static int64_t time_of_root(const struct message *message, stage_set stages,
                            const struct evidence *suspect)
{
    int64_t ns = 0;
    for (size_t i = 0; i < message->evidence_count; i++)
        if (has_stage(stages, message->evidence[i].stage) &&
            same_root(&message->evidence[i], suspect))
            ns += message->evidence[i].ns;
    return ns;
}

/* The suspects within some stages, and what they explain there. */
struct lineup {
    stage_set stages;
    size_t count;
    const struct evidence *pieces[MESSAGE_EVIDENCE_MAX];
    int64_t explained[CAUSE_COUNT][2]; /* here, and on the peer */
};

static void line_up(const struct excesses *excesses, stage_set stages, struct lineup *lineup)
{
    lineup->stages = stages;
    lineup->count = 0;
    memset(lineup->explained, 0, sizeof(lineup->explained));
    for (size_t i = 0; i < excesses->message->evidence_count; i++) {
        const struct evidence *evidence = &excesses->message->evidence[i];
        if (!has_stage(stages, evidence->stage) || evidence->cause == CAUSE_UNKNOWN)
            continue;
        lineup->explained[evidence->cause][is_on_peer(evidence)] += excesses->explained[i];
        lineup->pieces[lineup->count++] = evidence;
    }
}

/* The most that the cause explains on one host. Any cause will do if it is unknown. */
static int64_t most_explained(const struct lineup *lineup, enum cause only)
{
    if (only != CAUSE_UNKNOWN)
        return max_i64(lineup->explained[only][0], lineup->explained[only][1]);
    int64_t most = 0;
    for (size_t i = 0; i < lineup->count; i++)
        most = max_i64(most,
                       lineup->explained[lineup->pieces[i]->cause][is_on_peer(lineup->pieces[i])]);
    return most;
}

/* Of the suspect that explains that most, the largest piece of the culprit that took longest. */
static const struct evidence *best_evidence(const struct message *message,
                                            const struct lineup *lineup, enum cause only,
                                            int64_t *explained)
{
    const struct evidence *best = NULL;
    int64_t best_root_ns = 0;
    *explained = most_explained(lineup, only);
    for (size_t i = 0; i<lineup->count && * explained> 0; i++) {
        const struct evidence *evidence = lineup->pieces[i];
        if ((only != CAUSE_UNKNOWN && evidence->cause != only) ||
            lineup->explained[evidence->cause][is_on_peer(evidence)] != *explained)
            continue;
        if (best && same_root(evidence, best)) {
            best = evidence->ns > best->ns ? evidence : best;
            continue;
        }
        int64_t root_ns = time_of_root(message, lineup->stages, evidence);
        if (!best || root_ns > best_root_ns) {
            best = evidence;
            best_root_ns = root_ns;
        }
    }
    return best;
}

/* The side that the stamps alone can prove. */
static enum side proven_side(const struct excesses *excesses, size_t at)
{
    const struct stage *stage = &excesses->message->stages[at];
    if ((stage->flags & STAGE_BOUNDED) && excesses->message->bound_ns > excesses->stage_excess[at])
        return SIDE_UNKNOWN;
    return (stage->flags & (STAGE_HELD | STAGE_MAYBE_STEP)) ? SIDE_UNKNOWN : stage->side;
}

/* Some stages are their own evidence. */
static enum cause cause_of_stage(const struct message *message, const struct blame *blame)
{
    if (blame->side == SIDE_NETWORK)
        return CAUSE_PATH_DELAY;
    /* A round trip has a local `app` stage only when it is sent to a schedule. */
    if (message->origin.kind == KIND_ROUNDTRIP && blame->side == SIDE_LOCAL &&
        blame->stage.first == STAGE_APP && blame->stage.last == STAGE_APP)
        return CAUSE_SENDER_LATE;
    return CAUSE_UNKNOWN;
}

/* The part of a stage's excess that no evidence has a claim on. */
static int64_t unclaimed_excess(const struct excesses *excesses, size_t at)
{
    int64_t ns = excesses->stage_excess[at];
    for (size_t i = 0; i < excesses->message->evidence_count; i++)
        if (excesses->message->evidence[i].stage == at)
            ns -= excesses->evidence_excess[i];
    return ns;
}

void blame_evidence(struct blame *blame, const struct evidence *evidence)
{
    blame->cause = evidence->cause;
    blame->reason = evidence->reason;
    blame->culprit = evidence->culprit;
    blame->stack = evidence->stack;
    blame->inherited = evidence->flags & EVIDENCE_INHERITED;
    blame->workers = evidence->workers;
    blame->holder = evidence->holder;
    blame->other = evidence->other;
    blame->culprit_unrecorded = evidence->flags & EVIDENCE_NO_CULPRIT;
    blame->estimated = evidence->flags & EVIDENCE_ESTIMATED;
    blame->cpu = evidence->cpu;
}

static void charge(struct blame *blame, const struct evidence *evidence, int64_t explained,
                   int64_t excess)
{
    unsigned traits = cause_info(evidence->cause)->traits;
    blame_evidence(blame, evidence);
    blame->explained_ns = min_i64(explained, excess);
    /* A host that was held up for nearly all of it made the message late whatever else did. */
    bool vague = blame->side == SIDE_UNKNOWN || blame->side == SIDE_REMOTE;
    if (vague && (traits & CAUSE_ON_HOST) && explained >= excess - excess / 5)
        blame->side = (evidence->flags & EVIDENCE_ON_PEER) ? SIDE_PEER : SIDE_LOCAL;
}

static bool has_accomplices(const struct message *message, stage_set stages,
                            const struct evidence *suspect, int64_t explained)
{
    int64_t others_ns = 0;
    for (size_t i = 0; i < message->evidence_count; i++) {
        const struct evidence *evidence = &message->evidence[i];
        if (has_stage(stages, evidence->stage) && same_suspect(evidence, suspect) &&
            !same_culprit(&evidence->culprit, &suspect->culprit))
            others_ns += evidence->ns;
    }
    return others_ns > explained / 10;
}

/* Of a cause that, within `stages`, accounts for half of `excess`, or is slowed work; or NULL. */
static const struct evidence *deciding_evidence(const struct excesses *excesses, stage_set stages,
                                                int64_t excess, int64_t *explained)
{
    const struct message *message = excesses->message;
    struct lineup lineup;
    line_up(excesses, stages, &lineup);
    if (excess >= SLOWED_WORK_MIN_NS) {
        int64_t preempted_ns = most_explained(&lineup, CAUSE_PREEMPTED);
        int64_t stall_ns = most_explained(&lineup, CAUSE_MEMORY_PRESSURE);
        if (is_slowed_work(most_explained(&lineup, CAUSE_APP_WORK), preempted_ns, excess,
                           excesses->usual_ns))
            return best_evidence(message, &lineup, CAUSE_APP_WORK, explained);
        /* A thread that is short of memory sleeps often, and each time needs a CPU anew. */
        if (stall_ns > 0 && stall_ns >= excesses->usual_ns &&
            outweighs_preemption(stall_ns, preempted_ns, excess))
            return best_evidence(message, &lineup, CAUSE_MEMORY_PRESSURE, explained);
    }
    const struct evidence *best = best_evidence(message, &lineup, CAUSE_UNKNOWN, explained);
    return *explained * 2 >= excess ? best : NULL;
}

static struct blame blame_stage(const struct excesses *excesses, size_t at, stage_set stages,
                                enum side side, int64_t excess)
{
    const struct message *message = excesses->message;
    struct blame blame = {.stage = message->stages[at], .side = side, .cpu = -1};
    blame.stage.ns = excesses->stage_excess[at];
    if (message->flags & (MESSAGE_EVIDENCE_LOST | MESSAGE_EVIDENCE_SKIPPED))
        return blame;

    int64_t explained;
    const struct evidence *evidence = deciding_evidence(excesses, stages, excess, &explained);
    if (evidence) {
        charge(&blame, evidence, explained, excess);
        blame.has_accomplices = has_accomplices(message, stages, evidence, explained);
    } else if (blame.stage.ns * 2 >= excess) {
        int64_t unclaimed_ns = unclaimed_excess(excesses, at);
        if (unclaimed_ns * 2 >= excess)
            blame.cause = cause_of_stage(message, &blame);
        blame.explained_ns = blame.cause == CAUSE_UNKNOWN ? 0 : min_i64(unclaimed_ns, excess);
        if (blame.stage.flags & STAGE_UNATTRIBUTED)
            blame.culprit.name = CULPRIT_UNATTRIBUTED;
    }
    return blame;
}

static size_t largest_stage(const struct excesses *excesses, stage_set stages)
{
    size_t largest = MESSAGE_STAGES_MAX;
    for (size_t i = 0; i < excesses->message->stage_count; i++)
        if (has_stage(stages, i) && (largest == MESSAGE_STAGES_MAX ||
                                     excesses->stage_excess[i] > excesses->stage_excess[largest]))
            largest = i;
    return largest;
}

static void add_others(struct verdict *verdict, const struct excesses *excesses, stage_set left)
{
    while (verdict->other_count < VERDICT_OTHERS_MAX) {
        size_t at = largest_stage(excesses, left);
        if (at == MESSAGE_STAGES_MAX || excesses->stage_excess[at] * 5 <= verdict->excess_ns)
            return;
        stage_set only = (stage_set)1 << at;
        verdict->others[verdict->other_count++] =
            blame_stage(excesses, at, only, proven_side(excesses, at), excesses->stage_excess[at]);
        left &= ~only;
    }
}

/* One end's slow wake-up can outgrow a real delay at the other, so only evidence picks one. */
static bool ends_are_tied(const struct excesses *excesses, const int64_t side_excess[SIDE_COUNT],
                          const stage_set side_stages[SIDE_COUNT], enum side worst)
{
    enum side other = worst == SIDE_LOCAL ? SIDE_PEER : SIDE_LOCAL;
    if ((worst != SIDE_LOCAL && worst != SIDE_PEER) || side_excess[other] * 3 <= side_excess[worst])
        return false;
    struct lineup at_worst, at_other;
    line_up(excesses, side_stages[worst], &at_worst);
    line_up(excesses, side_stages[other], &at_other);
    return most_explained(&at_worst, CAUSE_UNKNOWN) <= most_explained(&at_other, CAUSE_UNKNOWN);
}

void verdict_make(struct verdict *verdict, const struct message *message,
                  const struct profile *normal, int64_t excess_ns)
{
    *verdict = (struct verdict){
        .excess_ns = excess_ns, .main.cpu = -1, .main.operation = message->operation.name};
    if (message->stage_count == 0)
        return;
    struct excesses excesses;
    excesses.message = message;
    excesses.usual_ns = normal->p50;
    profile_stage_excess(normal, message, excesses.stage_excess);
    for (size_t i = 0; i < message->evidence_count; i++)
        excesses.evidence_excess[i] =
            profile_evidence_excess(normal, message, &message->evidence[i]);
    for (size_t i = 0; i < message->evidence_count; i++)
        excesses.explained[i] = explained_in_stage(&excesses, &message->evidence[i]);

    int64_t side_excess[SIDE_COUNT] = {0}, in_stages = 0;
    stage_set side_stages[SIDE_COUNT] = {0}, all = 0;
    enum side worst = proven_side(&excesses, 0);
    for (size_t i = 0; i < message->stage_count; i++) {
        enum side side = proven_side(&excesses, i);
        side_excess[side] += excesses.stage_excess[i];
        in_stages += excesses.stage_excess[i];
        side_stages[side] |= (stage_set)1 << i;
        all |= (stage_set)1 << i;
        if (side_excess[side] > side_excess[worst])
            worst = side;
    }

    /* Medians do not add up, so the stages together may show little of the excess. */
    if (in_stages == 0 || in_stages * 2 < excess_ns)
        return;

    bool one_side = side_excess[worst] * 2 >= excess_ns;
    stage_set suspects = one_side ? side_stages[worst] : all;
    size_t at = largest_stage(&excesses, suspects);
    verdict->main =
        blame_stage(&excesses, at, suspects, one_side ? worst : SIDE_UNKNOWN, excess_ns);
    verdict->main.operation = verdict->main.inherited ? NULL : message->operation.name;
    if (one_side && ends_are_tied(&excesses, side_excess, side_stages, worst))
        verdict->main.side = SIDE_UNKNOWN;
    else
        all &= ~((stage_set)1 << at);
    add_others(verdict, &excesses, all);
}
