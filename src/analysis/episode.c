#include "analysis/episode.h"

#include <string.h>

#include "base/names.h"

/* A queue must shorten by this fraction of the time that passes; if not, the delay is lasting. */
#define DRAIN_DIVISOR 32

/* A feed that a program records itself has no flow: its process and its name tell it apart. */
static uint64_t own_feed_of(const struct message *message)
{
    const struct origin *origin = &message->origin;
    if (origin->flow.transport || !message->place.order || !origin->pid || !origin->service)
        return 0;
    return (uint64_t)origin->pid << 32 | hash_bytes(origin->service, strlen(origin->service));
}

static uint32_t hash_flow(const struct flow *flow)
{
    uint32_t words[sizeof(*flow) / sizeof(uint32_t)];
    memcpy(words, flow, sizeof(words));
    uint64_t hash = 0;
    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        hash = hash * UINT64_C(0x9e3779b97f4a7c15) + words[i];
    return hash_u64(hash ^ hash >> 32);
}

static struct stall *slot_of(struct episodes *episodes, const struct message *message)
{
    const struct origin *origin = &message->origin;
    uint64_t feed = own_feed_of(message);
    uint32_t hash = feed ? hash_u64(feed) : hash_flow(&origin->flow);
    return &episodes->stalls[(hash + origin->kind) % STALLS_TRACKED];
}

static bool same_flow(const struct stall *stall, const struct message *message)
{
    const struct origin *origin = &message->origin;
    uint64_t feed = own_feed_of(message);
    return (origin->flow.transport != TRANSPORT_NONE || feed) && stall->own_feed == feed &&
           stall->kind == origin->kind &&
           memcmp(&stall->flow, &origin->flow, sizeof(stall->flow)) == 0;
}

/* A feed's packets overlap in flight, so only time on the stalled side counts as queueing. */
static int64_t could_wait_from(const struct message *message, enum side side)
{
    int64_t at_ns = message->start_ns;
    for (size_t i = 0; message->place.order && i < message->stage_count; i++) {
        if (message->stages[i].side == side)
            return at_ns;
        at_ns += message->stages[i].ns;
    }
    return message->start_ns;
}

/* Replies come in any order, so an earlier request on the flow is not ahead of a later one. */
static bool overtakes(enum protocol protocol)
{
    return protocol == PROTOCOL_HTTP2 || protocol == PROTOCOL_GRPC || protocol == PROTOCOL_DNS;
}

const struct stall *episodes_follow(struct episodes *episodes, const struct message *message,
                                    int64_t normal_ns)
{
    struct stall *stall = slot_of(episodes, message);
    if (!same_flow(stall, message) || overtakes(message->operation.protocol))
        return NULL;

    int64_t end = message_end(message), since_head = message->start_ns - stall->head_end_ns;
    /* What it took after the one ahead had finished is its own doing. */
    int64_t own_ns = end - stall->last_end_ns;
    /* Datagrams overtake each other: one that left before the head did not queue behind it. */
    bool behind = message->start_ns >= stall->head_end_ns - stall->head_total_ns;
    bool waited =
        behind && could_wait_from(message, stall->blame.side) < stall->last_end_ns && own_ns >= 0;
    bool mostly_waited = own_ns <= max_i64(normal_ns, message->total_ns / 2);
    bool draining =
        since_head < 0 || message->total_ns < stall->head_total_ns - since_head / DRAIN_DIVISOR;
    if (!waited || !mostly_waited || !draining)
        return NULL;
    stall->last_wait_ns = message->total_ns - own_ns;
    stall->last_end_ns = end;
    return stall;
}

uint64_t episodes_shared(const struct episodes *episodes, const struct message *message,
                         const struct blame *blame)
{
    for (uint64_t back = 0; back < EPISODES_OPEN && back < episodes->count; back++) {
        const struct stall *first = &episodes->latest[(episodes->count - back) % EPISODES_OPEN];
        int64_t shared = overlap(message->start_ns, message_end(message),
                                 first->head_end_ns - first->head_total_ns, first->head_end_ns);
        /* Those who wait behind one piece of work come at any time while it lasts. */
        bool same_work =
            blame->inherited && same_name(first->blame.culprit.name, blame->culprit.name);
        int64_t needed =
            same_work ? min_i64(message->total_ns, first->head_total_ns) : message->total_ns;
        if (shared * 2 > needed && first->blame.side == blame->side &&
            first->blame.cause == blame->cause)
            return first->episode;
    }
    return 0;
}

void episodes_lead(struct episodes *episodes, const struct message *message, uint64_t number,
                   struct verdict *verdict)
{
    bool is_new = !verdict->episode;
    if (is_new)
        verdict->episode = ++episodes->count;
    int64_t end = message_end(message);
    struct stall *slot = slot_of(episodes, message);
    bool unbroken = same_flow(slot, message) && message->start_ns < slot->last_end_ns;
    struct stall stall = {
        .flow = message->origin.flow,
        .kind = message->origin.kind,
        .own_feed = own_feed_of(message),
        .head_end_ns = end,
        .head_total_ns = message->total_ns,
        .last_end_ns = end,
        .late_since_ns = unbroken ? slot->late_since_ns : message->start_ns,
        .blame = verdict->main,
        .root = verdict->root,
        .chain_is_broken = verdict->chain_is_broken,
        .episode = verdict->episode,
    };
    if (!stall.blame.inherited)
        stall.blame.behind = number;
    stall.blame.inherited = true;
    *slot = stall;
    if (is_new)
        episodes->latest[stall.episode % EPISODES_OPEN] = stall;
}

/* Whether the flow has stayed about this late for long. */
static bool is_lasting(const struct stall *stall, const struct message *message)
{
    return message->start_ns - stall->late_since_ns > 2 * stall->head_total_ns &&
           message->total_ns > stall->head_total_ns - stall->head_total_ns / 4;
}

bool stall_is_passing_queue(const struct stall *stall, const struct message *message)
{
    /* A pipeline's requests share one fate. Leaving out the slow ones would lower the baseline. */
    bool came_with_head = message->operation.protocol &&
                          message->start_ns == stall->head_end_ns - stall->head_total_ns;
    return !came_with_head && !is_lasting(stall, message);
}

void episodes_forget(struct episodes *episodes)
{
    memset(episodes->latest, 0, sizeof(episodes->latest));
    memset(episodes->stalls, 0, sizeof(episodes->stalls));
}
