#include "analysis/chain.h"

#include <stdlib.h>

#include "base/hash_table.h"
#include "base/names.h"

#define SERIALS_TOGETHER 4096

struct chain_link {
    struct hash_link by_serial;
    uint64_t serial, number;
    uint64_t episode; /* 0 unless it is a spike */
    int64_t delay_ns; /* a spike's excess, or else the total */
    int64_t end_ns;
    const char *operation, *root_operation; /* its own, and that of its main blame */
    bool is_broken, is_call, is_own_root;
    struct root root; /* the message itself, unless it waited for a later tier */
};

struct ring {
    size_t added;
    struct chain_link links[CHAIN_LINKS_MAX];
};

/* Spikes have a ring to themselves, so that a busy service does not push them out. */
struct chains {
    struct hash_table table;
    struct ring spikes, others;
};

struct chains *chains_new(void)
{
    return calloc(1, sizeof(struct chains));
}

void chains_forget(struct chains *chains)
{
    hash_table_free(&chains->table, NULL);
    chains->spikes.added = chains->others.added = 0;
}

void chains_free(struct chains *chains)
{
    if (chains)
        chains_forget(chains);
    free(chains);
}

/* Serials come nearly in order, so neighbours get neighbouring buckets, which are in the cache. */
static uint32_t hash_of(uint64_t serial)
{
    return hash_u64(serial / SERIALS_TOGETHER) + (uint32_t)(serial % SERIALS_TOGETHER);
}

static struct chain_link *find(const struct chains *chains, uint64_t serial)
{
    struct chain_link *link =
        chains && serial ? hash_table_first(&chains->table, hash_of(serial)) : NULL;
    while (link && link->serial != serial)
        link = hash_table_next(&link->by_serial);
    return link;
}

uint64_t chains_number(const struct chains *chains, uint64_t serial)
{
    const struct chain_link *link = find(chains, serial);
    return link ? link->number : 0;
}

static bool same_root(const struct root *a, const struct root *b)
{
    return same_name(a->service, b->service) && a->blame.cause == b->blame.cause &&
           same_name(a->blame.culprit.name, b->blame.culprit.name);
}

/* How much of the message's waits for calls that root accounts for. */
static int64_t accounted_for(const struct chains *chains, const struct message *message,
                             const struct root *root)
{
    int64_t ns = 0;
    for (size_t i = 0; i < message->evidence_count; i++) {
        const struct evidence *evidence = &message->evidence[i];
        const struct chain_link *link =
            evidence->cause == CAUSE_UPSTREAM ? find(chains, evidence->other) : NULL;
        if (link && same_root(&link->root, root))
            ns += min_i64(evidence->ns, link->delay_ns);
    }
    return ns;
}

static void join_episode(struct verdict *verdict, const struct chain_link *link)
{
    verdict->episode = link->episode;
    verdict->is_follower = link->episode != 0;
}

/* `link` served the call, or is the call, or is a message that waited for one ahead of this. */
static void follow_call(const struct chains *chains, const struct message *message,
                        const struct chain_link *link, struct verdict *verdict)
{
    const struct blame *blame = &verdict->main;
    if (!link || accounted_for(chains, message, &link->root) * 2 < blame->explained_ns) {
        verdict->chain_is_broken = blame->other != 0;
        return;
    }
    if (!blame->inherited) {
        join_episode(verdict, link);
        verdict->same_delay = link->episode ? link->number : 0;
    }
    /* A call whose far end is not traced, or a blocker with no root, tells nothing new. */
    bool ends_outside = link->is_call && link->root.blame.side == SIDE_REMOTE &&
                        link->root.blame.cause != CAUSE_RETRANSMIT;
    if (link->is_own_root && (blame->inherited || ends_outside)) {
        verdict->chain_is_broken = link->is_broken;
        if (link->is_call && link->operation)
            verdict->main.operation = link->operation;
        return;
    }
    verdict->root = link->root;
    verdict->chain_is_broken = link->is_broken || link->root.blame.cause == CAUSE_UNKNOWN;
}

static void follow_holder(const struct message *message, const struct chain_link *link,
                          struct blame *blame)
{
    const struct blame *next = &link->root.blame;
    bool waited_too = link->is_own_root && next->holder.tid;
    if (blame->inherited) {
        if (waited_too && (!blame->holder.tid || blame->holder.tid == next->holder.tid)) {
            blame->holder = next->holder;
            blame->holder_number = next->holder_number;
            blame->holder_operation = next->holder_operation;
        }
        return;
    }
    blame->holder_number = link->number;
    blame->holder_operation = link->operation;
    /* In a queue for a lock, each is woken by the one ahead. The holder is who held up them all. */
    int64_t shared_ns = min_i64(link->end_ns - message->start_ns, next->explained_ns);
    /* Goroutines share their threads. */
    bool is_own_thread = next->holder.tid == message->origin.tid && blame->reason != REASON_CHANNEL;
    bool same_clock = link->number || message_is_only_link(message);
    if (waited_too && same_clock && is_queue(blame->holder.reason) &&
        shared_ns * 2 > blame->explained_ns && !is_own_thread) {
        blame->holder = next->holder;
        blame->holder_number = next->holder_number;
        blame->holder_operation = next->holder_operation;
    }
}

/* A blocker was sampled for all of its work, and this message for only the part that it saw. */
static void follow_blocker(const struct chain_link *link, struct blame *blame)
{
    const struct blame *own = &link->root.blame;
    blame->behind = link->number;
    blame->operation = link->root_operation;
    if (link->is_own_root && !own->inherited && own->stack && own->cause == CAUSE_APP_WORK &&
        blame->cause == CAUSE_APP_WORK && !own->has_accomplices) {
        blame->reason = own->reason;
        blame->culprit = own->culprit;
        blame->stack = own->stack;
    }
}

/* It waited only for its turn on a connection, so what held up the one ahead held it up. */
static void follow_line(const struct chain_link *link, struct verdict *verdict)
{
    struct blame *blame = &verdict->main;
    const struct blame *ahead = &link->root.blame;
    blame->cause = link->is_own_root ? ahead->cause : CAUSE_UPSTREAM;
    if (!link->is_own_root) {
        blame->culprit = (struct culprit){link->root.service, 0};
        verdict->root = link->root;
    } else if (ahead->cause != CAUSE_UNKNOWN) {
        blame->reason = ahead->reason;
        blame->culprit = ahead->culprit;
        blame->stack = ahead->stack;
        blame->holder = ahead->holder;
    }
    verdict->chain_is_broken = link->is_broken;
}

static void follow_blame(const struct message *message, const struct chain_link *link,
                         struct blame *blame)
{
    if (link && blame->inherited)
        follow_blocker(link, blame);
    if (link && (blame->holder.tid || is_queue(blame->reason)))
        follow_holder(message, link, blame);
}

void chains_follow(const struct chains *chains, const struct message *message,
                   struct verdict *verdict)
{
    for (size_t i = 0; i < verdict->other_count; i++)
        follow_blame(message, find(chains, verdict->others[i].other), &verdict->others[i]);
    struct blame *blame = &verdict->main;
    const struct chain_link *link = find(chains, blame->other);
    follow_blame(message, link, blame);
    if (link && blame->inherited)
        join_episode(verdict, link);
    /* A holder that only waited too, or did nothing that is known, is not the end of it. */
    verdict->chain_is_broken = blame->holder.tid && (blame->holder.cause == CAUSE_UNKNOWN ||
                                                     is_queue(blame->holder.reason));
    if (link && blame->inherited && blame->cause == CAUSE_APP_BACKLOG)
        follow_line(link, verdict);
    else if (blame->cause == CAUSE_UPSTREAM)
        follow_call(chains, message, link, verdict);
}

/* A message that is on time has no excess, so this blames what took most of its whole time. */
static void blame_total(const struct chains *chains, const struct message *message,
                        struct verdict *verdict)
{
    static const struct profile nothing;
    verdict_make(verdict, message, &nothing, message->total_ns);
    chains_follow(chains, message, verdict);
    verdict->episode = 0;
}

void chains_add(struct chains *chains, const struct message *message, uint64_t number,
                const struct verdict *verdict)
{
    if (find(chains, message->serial))
        return;
    struct ring *ring = verdict ? &chains->spikes : &chains->others;
    struct verdict of_total;
    if (!verdict) {
        blame_total(chains, message, &of_total);
        verdict = &of_total;
    }
    struct chain_link *link = &ring->links[ring->added % CHAIN_LINKS_MAX];
    if (ring->added++ >= CHAIN_LINKS_MAX)
        hash_table_remove(&chains->table, &link->by_serial);
    *link = (struct chain_link){
        .serial = message->serial,
        .number = number,
        .episode = verdict->episode,
        .delay_ns = verdict->excess_ns,
        .end_ns = message_end(message),
        .operation = message->operation.name,
        .root_operation = verdict->main.operation,
        .is_broken = verdict->chain_is_broken,
        .is_own_root = !verdict->root.is_known,
        .is_call = message->origin.kind == KIND_CALLED,
        .root = verdict->root.is_known
                    ? verdict->root
                    : (struct root){true, message->origin.service, number, verdict->main},
    };
    if (message_is_only_link(message) && link->root.blame.side == SIDE_LOCAL)
        link->root.blame.side = SIDE_PEER;
    hash_table_add(&chains->table, &link->by_serial, hash_of(message->serial));
}
