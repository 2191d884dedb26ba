#include "analysis/findings.h"

#include <stdlib.h>

#include "base/names.h"
#include "base/order.h"
#include "model/call_stack.h"

#define COUNTED_MAX 65536
#define BRIEF_NS MILLISECOND

static void free_blame(struct blame *blame)
{
    free((char *)blame->culprit.name);
    free((char *)blame->stack);
    free((char *)blame->holder_operation);
    free((char *)blame->holder.comm);
    free((char *)blame->holder.stack);
    free((char *)blame->holder.culprit.name);
}

static void free_finding(struct finding *finding)
{
    free_blame(&finding->blame);
    free(finding->service);
    for (size_t i = 0; i < FINDING_PATHS_MAX; i++)
        free(finding->paths[i].frames);
}

void findings_free(struct findings *findings)
{
    for (size_t i = 0; i < findings->count; i++)
        free_finding(&findings->each[i]);
    free(findings->counted);
}

static char *copy(struct findings *findings, const char *text)
{
    char *own = text ? strdup(text) : NULL;
    findings->failed |= text && !own;
    return own;
}

/* A call's wait is on the far side, and that of the request that made it is here. */
static bool same_kind(const struct blame *a, const struct blame *b)
{
    return a->cause == b->cause && (a->side == b->side || a->cause == CAUSE_UPSTREAM);
}

/* With no cause, the service and the side are all that there is to go by. */
static bool has_root(const struct finding *finding, const struct blame *blame, const char *service)
{
    const struct blame *own = &finding->blame;
    bool is_of_service = own->cause == CAUSE_UNKNOWN || own->cause == CAUSE_APP_BACKLOG;
    return same_kind(own, blame) && own->reason == blame->reason &&
           own->culprit_unrecorded == blame->culprit_unrecorded &&
           same_name(own->culprit.name, blame->culprit.name) &&
           (!is_of_service || same_name(finding->service, service));
}

/* What a thread did, as a root or as a lock's holder. */
struct deed {
    enum cause cause;
    enum reason reason;
    const char *culprit, *stack;
};

static struct deed deed_of(const struct blame *blame)
{
    return (struct deed){blame->cause, blame->reason, blame->culprit.name, blame->stack};
}

static struct deed deed_of_holder(const struct blame *blame)
{
    const struct lock_holder *holder = &blame->holder;
    return (struct deed){holder->cause, holder->reason, holder->culprit.name, holder->stack};
}

static bool is_same_deed(struct deed a, struct deed b)
{
    return a.cause == b.cause && a.reason == b.reason && a.cause != CAUSE_UNKNOWN &&
           !is_queue(a.reason) &&
           (same_name(a.culprit, b.culprit) ||
            (a.cause == CAUSE_APP_WORK && stacks_are_alike(a.stack, b.stack)));
}

/* When all are in use, a new root takes the place of the least, so that a late one can grow. */
static struct finding *find_or_make(struct findings *findings, const struct blame *blame,
                                    const char *service)
{
    struct finding *least = findings->each;
    for (struct finding *at = findings->each; at < findings->each + findings->count; at++) {
        if (has_root(at, blame, service))
            return at;
        least = at->claim_ns < least->claim_ns ? at : least;
    }
    if (findings->count < FINDINGS_MAX)
        return &findings->each[findings->count++];
    free_finding(least);
    *least = (struct finding){.claim_ns = least->claim_ns};
    return least;
}

static void add_path(struct findings *findings, struct finding *finding, const char *frames,
                     int64_t ns)
{
    struct call_path *least = finding->paths;
    for (struct call_path *at = finding->paths; at < finding->paths + FINDING_PATHS_MAX; at++) {
        if (same_name(at->frames, frames)) {
            at->ns = add_saturating(at->ns, ns);
            return;
        }
        least = at->ns < least->ns ? at : least;
    }
    free(least->frames);
    *least = (struct call_path){copy(findings, frames), ns};
}

static void take_longest(struct findings *findings, struct finding *finding,
                         const struct blame *root, const char *service)
{
    struct blame blame = *root;
    blame.stack = blame.operation = NULL;
    blame.holder_operation = copy(findings, root->holder_operation);
    blame.culprit.name = copy(findings, root->culprit.name);
    blame.holder.comm = copy(findings, root->holder.comm);
    blame.holder.stack = copy(findings, root->holder.stack);
    blame.holder.culprit.name = copy(findings, root->holder.culprit.name);
    free_blame(&finding->blame);
    free(finding->service);
    finding->blame = blame;
    finding->service = copy(findings, service);
}

/* Whether the finding already has this delay, from the request that a later tier served. */
static bool is_repeat(struct findings *findings, const struct judged *judged)
{
    if (judged->message->serial && !findings->counted) {
        findings->counted = calloc(COUNTED_MAX, sizeof(*findings->counted));
        findings->failed |= !findings->counted;
    }
    if (!findings->counted)
        return false;
    uint64_t first = judged->verdict->same_delay;
    bool repeats = first && findings->counted[first % COUNTED_MAX] == first;
    if (judged->message->serial)
        findings->counted[judged->number % COUNTED_MAX] = judged->number;
    return repeats;
}

/* 0 for no holder, 1 for who it was, and 2 for what it did too, unless it only queued as well. */
static int known_of_holder(const struct blame *blame)
{
    const struct lock_holder *holder = &blame->holder;
    return holder->tid ? 1 + (holder->cause != CAUSE_UNKNOWN && !is_queue(holder->reason)) : 0;
}

static void add_example(struct findings *findings, struct finding *finding,
                        const struct judged *judged, const char *service)
{
    const struct verdict *verdict = judged->verdict;
    const struct blame *root = verdict_root(verdict), *known = &finding->blame;
    int64_t ns = root->cause == CAUSE_UNKNOWN ? verdict->excess_ns : root->explained_ns;
    bool is_first = finding->spikes == 0;
    uint32_t pid = is_first || known->culprit.pid == root->culprit.pid ? root->culprit.pid : 0;
    finding->has_other_services |= !is_first && !same_name(finding->service, service);
    bool tells_more = known_of_holder(root) > known_of_holder(known);
    bool tells_less = known_of_holder(root) < known_of_holder(known);
    if (is_first || tells_more || (ns > finding->longest_ns && !tells_less)) {
        if (!is_same_deed(deed_of_holder(known), deed_of_holder(root)))
            finding->held_ns = 0;
        take_longest(findings, finding, root, service);
        finding->example = verdict_root_number(verdict, judged->number);
        finding->chain_is_broken = verdict->chain_is_broken;
    }
    finding->blame.culprit.pid = pid;
    finding->longest_ns = max_i64(finding->longest_ns, ns);
}

static void add_own_spike(struct finding *finding, const struct judged *judged)
{
    const struct origin *origin = &judged->message->origin;
    bool is_root = origin->kind == KIND_SERVED && !judged->verdict->root.is_known;
    struct endpoint from = is_root ? origin->flow.remote : (struct endpoint){0};
    bool agrees = finding->own_spikes++ == 0 || endpoints_equal(&finding->from, &from);
    finding->from = agrees ? from : (struct endpoint){0};
}

void findings_add(struct findings *findings, const struct judged *judged)
{
    const struct verdict *verdict = judged->verdict;
    const struct blame *root = verdict_root(verdict);
    const struct origin *origin = &judged->message->origin;
    const char *service = verdict->root.is_known ? verdict->root.service : origin->service;
    bool repeats = is_repeat(findings, judged);
    bool is_victim = !repeats && (verdict->main.inherited || root->inherited);
    int64_t excess_ns = repeats ? 0 : verdict->excess_ns;

    struct root_tally *tally =
        root->reason ? &findings->by_reason[root->reason] : &findings->by_cause[root->cause];
    tally->spikes++;
    tally->victims += is_victim;
    tally->excess_ns = add_saturating(tally->excess_ns, excess_ns);
    findings->excess_ns = add_saturating(findings->excess_ns, excess_ns);

    struct finding *finding = find_or_make(findings, root, service);
    add_example(findings, finding, judged, service);
    if (is_same_deed(deed_of_holder(&finding->blame), deed_of_holder(root)))
        finding->held_ns = add_saturating(finding->held_ns, excess_ns);
    finding->spikes++;
    finding->victims += is_victim;
    leaders_add(&finding->operations, root->operation, excess_ns);
    leaders_add(&finding->blocked, judged->message->operation.name, is_victim ? excess_ns : 0);
    finding->unexplained += (judged->message->flags & MESSAGE_EVIDENCE_LOST) != 0;
    finding->unrecorded += (judged->message->flags & MESSAGE_EVIDENCE_SKIPPED) != 0;
    if (!is_victim && !repeats)
        add_own_spike(finding, judged);
    finding->excess_ns = add_saturating(finding->excess_ns, excess_ns);
    finding->claim_ns = add_saturating(finding->claim_ns, excess_ns);
    finding->crosses_tiers |= verdict->root.is_known;
    finding->workers = verdict->main.workers ? verdict->main.workers : finding->workers;
    if (verdict->episode > finding->last_episode) {
        finding->last_episode = verdict->episode;
        finding->episodes++;
    }
    if (root->stack && root->stack[0] && excess_ns > 0) {
        finding->sampled_ns = add_saturating(finding->sampled_ns, excess_ns);
        add_path(findings, finding, root->stack, excess_ns);
    }
}

static int64_t time_through(const struct finding *finding, const char *outer)
{
    int64_t ns = 0;
    for (size_t i = 0; i < FINDING_PATHS_MAX; i++)
        if (finding->paths[i].frames && stack_passes_through(finding->paths[i].frames, outer))
            ns = add_saturating(ns, finding->paths[i].ns);
    return ns;
}

/* The deepest call path that holds most of the time, or NULL. */
static const char *main_path(const struct finding *finding)
{
    const char *deepest = NULL;
    for (size_t i = 0; i < FINDING_PATHS_MAX; i++) {
        const char *path = finding->paths[i].frames;
        while (path && time_through(finding, path) <= finding->sampled_ns / 2)
            path = stack_callers(path);
        if (stack_depth(path) > stack_depth(deepest))
            deepest = path;
    }
    return deepest;
}

/* Work, or a sleep on no file, has no name but its call path, which varies with the samples. */
static bool is_same_work(const struct finding *a, const struct finding *b)
{
    bool is_named_by_path = a->blame.cause == CAUSE_APP_WORK ||
                            (a->blame.cause == CAUSE_APP_SLEEP && a->blame.reason != REASON_DISK);
    /* A JIT's inlining takes callers out of a stack as it goes. */
    bool is_one_operation =
        a->operations.each[0].weight &&
        operations_may_be_one(a->operations.each[0].name, b->operations.each[0].name);
    return is_named_by_path && same_kind(&a->blame, &b->blame) &&
           a->blame.reason == b->blame.reason &&
           (stacks_are_alike(a->blame.stack, b->blame.stack) ||
            (is_one_operation && stack_is_abridged(a->blame.stack, b->blame.stack)));
}

/* Whether most of its time was a wait for a lock whose holder did that. */
static bool was_held_for(const struct finding *lock, struct deed deed)
{
    return is_queue(lock->blame.reason) && lock->held_ns > lock->excess_ns / 2 &&
           is_same_deed(deed_of_holder(&lock->blame), deed);
}

/* Waiters for one holder can sleep in several places, as the first in a queue and the rest do. */
static bool is_same_hold(const struct finding *a, const struct finding *b)
{
    struct deed deed = deed_of_holder(&a->blame);
    return was_held_for(a, deed) && was_held_for(b, deed) &&
           (a->blame.holder.tid == b->blame.holder.tid ||
            (a->blame.holder_number && b->blame.holder_number));
}

static void absorb(struct finding *into, const struct finding *from)
{
    if (from->own_spikes && !into->own_spikes)
        into->from = from->from;
    else if (from->own_spikes && !endpoints_equal(&into->from, &from->from))
        into->from = (struct endpoint){0};
    if (from->blame.culprit.pid != into->blame.culprit.pid)
        into->blame.culprit.pid = 0;
    into->spikes += from->spikes;
    into->own_spikes += from->own_spikes;
    into->victims += from->victims;
    leaders_merge(&into->operations, &from->operations);
    leaders_merge(&into->blocked, &from->blocked);
    /* The two may share episodes, so only this many are sure. */
    into->episodes = from->episodes > into->episodes ? from->episodes : into->episodes;
    into->excess_ns = add_saturating(into->excess_ns, from->excess_ns);
    into->held_ns = add_saturating(into->held_ns, from->held_ns);
    into->longest_ns = max_i64(into->longest_ns, from->longest_ns);
    into->crosses_tiers |= from->crosses_tiers;
    into->has_other_services |=
        from->has_other_services || !same_name(into->service, from->service);
}

/* A lock's waiters and its holder's own delay have one root. The larger of the two tells of it. */
static bool absorb_by_lock(struct finding *into, const struct finding *from)
{
    if (was_held_for(into, deed_of(&from->blame))) {
        into->held_ns = add_saturating(into->held_ns, from->excess_ns);
    } else if (was_held_for(from, deed_of(&into->blame))) {
        into->lock_waiters += from->own_spikes;
        into->victims += from->own_spikes;
        leaders_merge(&into->blocked, &from->operations);
    } else {
        return false;
    }
    into->spikes += from->spikes;
    into->victims += from->victims;
    leaders_merge(&into->blocked, &from->blocked);
    into->excess_ns = add_saturating(into->excess_ns, from->excess_ns);
    return true;
}

static bool absorb_if_same_root(struct finding *into, const struct finding *from)
{
    if (!is_same_work(into, from) && !is_same_hold(into, from))
        return absorb_by_lock(into, from);
    absorb(into, from);
    return true;
}

static int by_excess(const void *left, const void *right)
{
    const struct finding *a = left, *b = right;
    return a->excess_ns != b->excess_ns ? ORDER(b->excess_ns, a->excess_ns)
                                        : ORDER(a->example, b->example);
}

/* Brief work is sampled only now and then, and the samples speak for the spikes that had none. */
static bool speaks_for(const struct finding *named, const struct finding *nameless)
{
    return named->blame.cause == CAUSE_APP_WORK && same_kind(&named->blame, &nameless->blame) &&
           named->blame.stack && !nameless->blame.stack && !nameless->blame.reason &&
           same_name(named->service, nameless->service) &&
           nameless->excess_ns / BRIEF_NS < (int64_t)nameless->spikes &&
           named->excess_ns >= nameless->excess_ns / 4;
}

static void put_named_first(struct findings *findings)
{
    struct finding *each = findings->each;
    for (size_t i = 1; i < findings->count; i++) {
        size_t at = 0;
        while (at < i && !speaks_for(&each[i], &each[at]))
            at++;
        struct finding moved = each[i];
        memmove(&each[at + 1], &each[at], (i - at) * sizeof(*each));
        each[at] = moved;
    }
}

void findings_finish(struct findings *findings)
{
    qsort(findings->each, findings->count, sizeof(*findings->each), by_excess);
    size_t kept = 0;
    for (size_t i = 0; i < findings->count; i++) {
        struct finding finding = findings->each[i];
        free((char *)finding.blame.stack);
        finding.blame.stack = copy(findings, main_path(&finding));
        size_t at = 0;
        while (at < kept && !absorb_if_same_root(&findings->each[at], &finding))
            at++;
        if (at == kept)
            findings->each[kept++] = finding;
        else
            free_finding(&finding);
    }
    findings->count = kept;
    qsort(findings->each, findings->count, sizeof(*findings->each), by_excess);
    put_named_first(findings);
}

const struct finding *findings_match(const struct findings *findings, const struct finding *other)
{
    for (const struct finding *at = findings->each; at < findings->each + findings->count; at++)
        if (has_root(at, &other->blame, other->service) || is_same_work(at, other))
            return at;
    return NULL;
}
