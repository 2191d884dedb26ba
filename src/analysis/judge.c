#include "analysis/judge.h"

#include <stdlib.h>

#include "analysis/episode.h"
#include "analysis/mix.h"
#include "analysis/operation_key.h"

#define WAITING_MAX (BLOCK_MESSAGES + BLOCK_MESSAGES / 4)
#define WAIT_NS SECOND
/*
 * Where most messages are judged by their operations, their service learns from one in this many,
 * so long as that still fills a block within a second.
 */
#define THINNING 8
/*
 * A quick, steady operation shows every tick and wake-up as a spike. So one that is late by less
 * than this must be late for its service too.
 */
#define HOST_NOISE_NS (100 * MICROSECOND)
/* With fewer of its kind to compare, a set-up is late only if it was provably held up this long. */
#define SET_UPS_KNOWN_MIN 8
#define SET_UP_HELD_NS (10 * MILLISECOND)

/* What has been learned of one service. */
struct known_service {
    struct judge *judge;
    struct service *service;
    size_t waiting_count;
    int64_t fastest_ns;
    bool is_thinned;
    uint64_t offered, offered_by_operation; /* for its present block to learn from */
    struct shift_watch shift_watch;
    struct mix mix;
    struct norms norms;
};

/* A message on its way through the judge. */
struct hearing {
    struct known_service *known;
    uint64_t key;                          /* of its operation */
    bool taught_service, taught_operation; /* ahead of being judged */
};

struct waiting {
    struct message message;
    struct hearing hearing;
};

/* What a message is judged against, and what it teaches. */
struct standard {
    const struct baseline *baseline;
    struct norms *whole;     /* its service's */
    struct norms *operation; /* NULL if its operation learns nothing */
    struct norms *own;       /* the same, if it is judged by those */
};

struct judge {
    struct learning learning;
    struct judge_listener listener;
    uint64_t judged;
    bool failed;
    struct services *services, own_services;
    struct operation_keys keys;
    struct baseline instant; /* of no time at all, for the messages that have none to compare */
    struct chains *chains;   /* made at the first serial */
    struct episodes episodes;
    struct episodes early_stalls; /* found in first blocks, before there is a threshold */
    size_t waiting_first, waiting_count;
    struct waiting waiting[WAITING_MAX];
};

struct judge *judge_new(const struct rule *rule, struct services *services,
                        struct judge_listener listener)
{
    struct judge *judge = calloc(1, sizeof(*judge));
    if (judge) {
        judge->learning.rule = *rule;
        judge->listener = listener;
        judge->services = services ? services : &judge->own_services;
        baseline_make_instant(&judge->instant, rule);
    }
    return judge;
}

static void forget_norms(struct known_service *known, struct learning *learning)
{
    norms_forget(&known->norms, learning);
    mix_forget(&known->mix, learning);
    *known = (struct known_service){0};
}

/* The table of services can outlast the judge. */
static void release_norms(void *state)
{
    forget_norms(state, &(struct learning){0});
}

void judge_free(struct judge *judge)
{
    if (!judge)
        return;
    services_free(&judge->own_services);
    chains_free(judge->chains);
    free(judge);
}

static bool waits_by_design(const struct message *message)
{
    return message->operation.flags & OPERATION_WAITS;
}

static bool sets_up(const struct message *message)
{
    return message->operation.flags & OPERATION_SETS_UP;
}

/* Whether its time says anything about what is normal. */
static bool is_comparable(const struct message *message)
{
    return !message_is_guessed(message) && !waits_by_design(message) && message_is_timed(message);
}

static void look_for_shift(struct judge *judge, struct known_service *known)
{
    struct shift shift = {.service = known->service->name, .kind = known->service->kind};
    if (shift_watch_profile(&known->shift_watch, &known->norms.baseline.latest,
                            known->norms.baseline.latest_start_ns, &shift))
        judge->listener.shift(judge->listener.context, &shift);
}

static void teach_service(struct judge *judge, struct known_service *known,
                          const struct message *message, bool spike, bool is_by_operation)
{
    const struct baseline *baseline = &known->norms.baseline;
    shift_watch_message(&known->shift_watch, message);
    known->offered++;
    known->offered_by_operation += is_by_operation;
    /* By a hash, so that the choice cannot fall in with a rhythm of the traffic. */
    if (known->is_thinned && hash_u64(known->offered * known->offered) > UINT32_MAX / THINNING &&
        message->start_ns - baseline->block.start_ns < SLOW_BLOCK_NS)
        return;
    if (!norms_learn(&known->norms, &judge->learning, message, spike))
        return;
    look_for_shift(judge, known);
    int64_t gap_ns = (message->start_ns - baseline->latest_start_ns) / (int64_t)known->offered;
    known->is_thinned = known->offered_by_operation * 2 > known->offered &&
                        gap_ns < SECOND / BLOCK_MESSAGES / THINNING;
    known->offered = known->offered_by_operation = 0;
}

/* One long stall can fill a first block with the messages queued behind it: leave those out. */
static bool is_queued_early(struct judge *judge, struct known_service *known,
                            const struct message *message)
{
    known->fastest_ns = min_i64(known->fastest_ns, message->total_ns);
    int64_t slow_ns = 4 * known->fastest_ns + 100 * MICROSECOND;
    if (message->total_ns <= slow_ns)
        return false;
    const struct stall *ahead = episodes_follow(&judge->early_stalls, message, slow_ns);
    if (!ahead)
        episodes_lead(&judge->early_stalls, message, 0, &(struct verdict){0});
    return ahead && stall_is_passing_queue(ahead, message);
}

static void find_episode(struct judge *judge, const struct standard *standard,
                         const struct message *message, struct verdict *verdict)
{
    /* A level can rise for one operation, or for the whole service. */
    const struct streak *streak = &standard->whole->streak;
    if (standard->own && streak_continues(&standard->own->streak, &verdict->main))
        streak = &standard->own->streak;
    bool doubled = streak_admits(standard->baseline, message);
    if (!verdict->episode) {
        uint64_t shared = episodes_shared(&judge->episodes, message, &verdict->main);
        verdict->is_follower = shared && verdict->main.inherited;
        verdict->episode =
            doubled && streak_continues(streak, &verdict->main) ? streak->episode : shared;
    }
    episodes_lead(&judge->episodes, message, judge->judged + 1, verdict);
}

/* Returns true for a message in a passing queue, which says nothing about what is normal. */
static bool find_verdict(struct judge *judge, const struct standard *standard,
                         const struct message *message, struct verdict *verdict)
{
    const struct baseline *baseline = standard->baseline;
    /* With a limit below the median, normal time is the excess, so no stage is excused. */
    static const struct profile nothing;
    bool strict = baseline->threshold_ns < baseline->profile.p50;
    const struct profile *normal = strict ? &nothing : &baseline->profile;
    int64_t excess = message->total_ns - normal->p50;

    const struct stall *ahead = episodes_follow(&judge->episodes, message, baseline->threshold_ns);
    verdict_make(verdict, message, normal, excess);
    chains_follow(judge->chains, message, verdict);
    /* A feed's packet that was late elsewhere only happened to be on its way at the time. */
    if (ahead && message->place.order && verdict->main.side != ahead->blame.side)
        ahead = NULL;
    /* Evidence of what it waited for is surer than its place in the flow. */
    if (ahead && !verdict->main.inherited && !verdict->root.is_known) {
        *verdict = (struct verdict){.excess_ns = excess,
                                    .main = ahead->blame,
                                    .root = ahead->root,
                                    .chain_is_broken = ahead->chain_is_broken,
                                    .same_delay = verdict->same_delay};
        verdict->main.explained_ns =
            min_i64(min_i64(verdict->main.explained_ns, excess), ahead->last_wait_ns);
    }
    if (ahead) {
        verdict->episode = verdict->episode ? verdict->episode : ahead->episode;
        verdict->is_follower = true;
    } else {
        find_episode(judge, standard, message, verdict);
    }
    return ahead && stall_is_passing_queue(ahead, message);
}

static void keep_link(struct judge *judge, const struct judged *judged)
{
    if (!judge->chains)
        judge->chains = chains_new();
    if (judge->chains)
        chains_add(judge->chains, judged->message, judged->number, judged->verdict);
    else
        judge->failed = true;
}

static bool was_held_up(const struct message *message)
{
    int64_t ns = 0;
    for (size_t i = 0; i < message->evidence_count; i++) {
        const struct evidence *evidence = &message->evidence[i];
        if ((cause_info(evidence->cause)->traits & CAUSE_OUTSIDE) ||
            evidence->cause == CAUSE_ACCEPT_BACKLOG || (evidence->flags & EVIDENCE_INHERITED))
            ns += evidence->ns;
    }
    return ns >= SET_UP_HELD_NS && ns > message->total_ns / 2;
}

/* Fills in the standard, and returns whether the message is late by it. */
static bool measure(struct judge *judge, const struct hearing *hearing,
                    const struct message *message, struct standard *standard)
{
    const struct rule *rule = &judge->learning.rule;
    struct known_service *known = hearing->known;
    *standard = (struct standard){&judge->instant, &known->norms, NULL, NULL};
    if (known->service->is_guessed || waits_by_design(message))
        return false;
    if (!message_is_timed(message))
        return baseline_is_spike(&judge->instant, rule, &known->norms.sleeps, message);
    if (sets_up(message)) {
        standard->operation = mix_set_up_norms(&known->mix, hearing->key, &judge->learning);
        if (!standard->operation || !norms_know(standard->operation, SET_UPS_KNOWN_MIN))
            return rule->kind == RULE_ABSOLUTE ? message->total_ns > rule->ns
                                               : was_held_up(message);
        standard->own = standard->operation;
    } else if (hearing->key) {
        const struct mix_entry *entry = mix_find(&known->mix, hearing->key);
        standard->operation = entry ? entry->norms : NULL;
        standard->own = mix_own_norms(entry);
    }
    struct norms *norms = standard->own ? standard->own : standard->whole;
    standard->baseline = norms_baseline(norms, rule, message);
    bool is_late = baseline_is_spike(standard->baseline, rule, &norms->sleeps, message);
    if (!is_late || !standard->own || sets_up(message) || rule->kind != RULE_AUTO ||
        message->total_ns - standard->baseline->profile.p50 >= HOST_NOISE_NS)
        return is_late;
    return baseline_is_spike(norms_baseline(standard->whole, rule, message), rule,
                             &standard->whole->sleeps, message);
}

static bool judge_now(struct judge *judge, const struct hearing *hearing,
                      const struct message *message)
{
    struct known_service *known = hearing->known;
    struct standard standard;
    struct verdict verdict;
    bool spike = measure(judge, hearing, message, &standard);
    bool queued = spike && find_verdict(judge, &standard, message, &verdict);
    const struct baseline *baseline = standard.baseline;
    if (standard.own && !known->norms.baseline.settled)
        baseline_improvise(&known->norms.baseline, &judge->learning.rule);
    struct judged judged = {
        .message = message,
        .number = ++judge->judged,
        .service = known->service,
        .threshold_ns = baseline->threshold_ns,
        .normal = &baseline->profile,
        .verdict = spike ? &verdict : NULL,
        .chains = judge->chains,
        .operation_key = hearing->key,
        .is_by_operation = standard.own != NULL,
        .service_threshold_ns = known->norms.baseline.threshold_ns,
    };
    if (!message_is_apart(message))
        streak_follow(&known->norms.streak, baseline, message, judged.verdict);
    if (standard.own)
        streak_follow(&standard.own->streak, baseline, message, judged.verdict);
    judge->listener.message(judge->listener.context, &judged);
    if (message->serial && !known->service->is_guessed)
        keep_link(judge, &judged);
    if (!is_comparable(message))
        return spike;
    if (standard.own || !sets_up(message))
        baseline_learn_slowness(baseline, &(standard.own ? standard.own : standard.whole)->sleeps,
                                message);
    if (!queued && !hearing->taught_service && !sets_up(message))
        teach_service(judge, known, message, spike, standard.own != NULL);
    if (!queued && !hearing->taught_operation && standard.operation)
        norms_learn(standard.operation, &judge->learning, message, spike && standard.own);
    return spike;
}

/* Whether, at `now_ns`, they are still gathering their first block. They may be NULL. */
static bool gathering(const struct norms *norms, int64_t now_ns)
{
    return norms && !norms->baseline.settled &&
           (norms->baseline.block.count == 0 || now_ns < norms->baseline.block.start_ns + WAIT_NS);
}

/* Whether what it is to be judged against is not known yet. */
static bool must_wait(struct judge *judge, const struct hearing *hearing,
                      const struct message *message, int64_t now_ns)
{
    struct known_service *known = hearing->known;
    if (!is_comparable(message))
        return false;
    if (sets_up(message))
        return gathering(mix_set_up_norms(&known->mix, hearing->key, &judge->learning), now_ns);
    return gathering(&known->norms, now_ns) ||
           (mix_is_on_trial(&known->mix, mix_find(&known->mix, hearing->key), now_ns) &&
            norms_may_be_spike(&known->norms, &judge->learning.rule, message));
}

static void release_first(struct judge *judge)
{
    struct waiting *first = &judge->waiting[judge->waiting_first];
    judge_now(judge, &first->hearing, &first->message);
    first->hearing.known->waiting_count--;
    judge->waiting_first = (judge->waiting_first + 1) % WAITING_MAX;
    judge->waiting_count--;
}

static void release(struct judge *judge, int64_t now_ns)
{
    while (judge->waiting_count > 0) {
        struct waiting *first = &judge->waiting[judge->waiting_first];
        if (judge->waiting_count < WAITING_MAX &&
            must_wait(judge, &first->hearing, &first->message, now_ns))
            return;
        release_first(judge);
    }
    judge->waiting_first = 0;
}

/* The listener must hear of a service's last messages before it goes. */
static void displace_norms(void *state, struct service *pool)
{
    (void)pool;
    struct known_service *known = state;
    while (known->waiting_count)
        release_first(known->judge);
    if (known->judge)
        forget_norms(known, &known->judge->learning);
}

static const struct service_state norms_state = {sizeof(struct known_service), release_norms,
                                                 displace_norms};

/* A first block is judged against itself, so its messages teach before they are judged. */
static void teach_early(struct judge *judge, struct hearing *hearing, const struct message *message,
                        const struct mix_entry *entry)
{
    struct known_service *known = hearing->known;
    struct norms *operation = entry ? entry->norms : NULL;
    if (sets_up(message))
        operation = mix_set_up_norms(&known->mix, hearing->key, &judge->learning);
    else
        hearing->taught_service = gathering(&known->norms, message->start_ns);
    hearing->taught_operation = gathering(operation, message->start_ns);
    if (hearing->taught_service && is_queued_early(judge, known, message))
        return;
    if (hearing->taught_service)
        teach_service(judge, known, message, false, false);
    if (hearing->taught_operation)
        norms_learn(operation, &judge->learning, message, false);
}

bool judge_message(struct judge *judge, const struct message *message)
{
    if (message_is_only_link(message)) {
        keep_link(judge, &(struct judged){.message = message});
        return false;
    }
    struct service *service = services_add(judge->services, message);
    struct known_service *known = service ? service_attach(service, &norms_state) : NULL;
    if (!known) {
        judge->failed = true;
        return true;
    }
    if (!known->judge)
        *known = (struct known_service){judge, service, .fastest_ns = DURATION_MAX};
    struct hearing hearing = {.known = known,
                              .key = operation_key_cached(&judge->keys, message->operation.name)};
    bool comparable = is_comparable(message);
    const struct mix_entry *entry = comparable && !sets_up(message)
                                        ? mix_count(&known->mix, hearing.key, message->start_ns,
                                                    &known->norms, &judge->learning)
                                        : NULL;
    bool is_settled =
        known->norms.baseline.settled && !sets_up(message) && !(entry && entry->is_new);
    if (judge->waiting_count == 0 &&
        (is_settled || !must_wait(judge, &hearing, message, message->start_ns)))
        return judge_now(judge, &hearing, message);

    if (comparable)
        teach_early(judge, &hearing, message, entry);
    struct waiting *last =
        &judge->waiting[(judge->waiting_first + judge->waiting_count++) % WAITING_MAX];
    message_copy(&last->message, message);
    last->hearing = hearing;
    known->waiting_count++;
    release(judge, message->start_ns);
    return true;
}

bool judge_may_be_spike(struct judge *judge, const struct message *message)
{
    const struct rule *rule = &judge->learning.rule;
    if (!is_comparable(message))
        return !message_is_guessed(message) && !waits_by_design(message) &&
               baseline_may_be_spike(&judge->instant, rule, &(struct sleeps){0}, message);
    /* Those that wait ahead of it may yet change its baseline. */
    if (judge->waiting_count && (message->flags & MESSAGE_EVIDENCE_SKIPPED))
        return true;
    const struct service *service =
        services_find(judge->services, message->origin.service, message->origin.kind, false);
    struct known_service *known = service ? service_attached(service, &norms_state) : NULL;
    if (!known)
        return true;
    uint64_t key = operation_key_cached(&judge->keys, message->operation.name);
    return mix_may_be_spike(&known->mix, key, &known->norms, rule, message);
}

int64_t judge_earliest_shift(const struct judge *judge)
{
    int64_t earliest_ns = TIME_MAX;
    for (size_t i = 0; i < judge->services->count; i++) {
        const struct known_service *known =
            service_attached(judge->services->each[i], &norms_state);
        if (known)
            earliest_ns =
                min_i64(earliest_ns, shift_watch_earliest(&known->shift_watch,
                                                          known->norms.baseline.block.start_ns));
    }
    return earliest_ns;
}

void judge_pass_time(struct judge *judge, int64_t now_ns)
{
    release(judge, now_ns);
}

void judge_finish(struct judge *judge)
{
    while (judge->waiting_count > 0)
        release_first(judge);
    for (size_t i = 0; i < judge->services->count; i++) {
        struct known_service *known = service_attached(judge->services->each[i], &norms_state);
        if (!known)
            continue;
        if (baseline_end_block(&known->norms.baseline, &judge->learning.rule))
            look_for_shift(judge, known);
        forget_norms(known, &judge->learning);
    }
    if (judge->chains)
        chains_forget(judge->chains);
    episodes_forget(&judge->episodes);
    episodes_forget(&judge->early_stalls);
}

bool judge_failed(const struct judge *judge)
{
    return judge->failed;
}
