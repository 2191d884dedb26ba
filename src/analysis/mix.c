#include "analysis/mix.h"

#include <stdlib.h>
#include <string.h>

/* At this many recent messages, every count is halved. */
#define RECENT_MAX 4096
/*
 * Shares, in thousandths. Each pair is far enough apart that chance does not toss an operation
 * from one baseline to the other.
 */
#define BECOMES_COMMON 95
#define BECOMES_RARE 75
#define BEGINS_LEARNING 50 /* so that it has a baseline by the time that it is common */
#define ENDS_LEARNING 25
#define BECOMES_ALL 990 /* then its service's baseline is its own, at half the work */
#define CEASES_TO_BE_ALL 970
#define WAS_ALL 900

#define LEARNS_FROM_MESSAGE 3
#define KNOWN_MIN 20
#define TRIAL_MESSAGES_MIN 16
#define TRIAL_NS SECOND
#define OPERATION_NORMS_MAX 512

static bool has_share(uint64_t count, uint64_t total, unsigned thousandths)
{
    return count * 1000 >= total * thousandths;
}

static struct norms *new_norms(struct learning *learning)
{
    struct norms *norms =
        learning->operation_count < OPERATION_NORMS_MAX ? calloc(1, sizeof(*norms)) : NULL;
    learning->operation_count += norms != NULL;
    return norms;
}

static void drop_norms(struct norms **norms, struct learning *learning)
{
    if (!*norms)
        return;
    norms_forget(*norms, learning);
    free(*norms);
    *norms = NULL;
    learning->operation_count--;
}

void mix_forget(struct mix *mix, struct learning *learning)
{
    for (size_t i = 0; i < MIX_PLACES; i++)
        drop_norms(&mix->entries[i].norms, learning);
    for (size_t i = 0; i < MIX_SET_UPS; i++)
        drop_norms(&mix->set_ups[i], learning);
    memset(mix, 0, sizeof(*mix));
}

struct mix_entry *mix_find(struct mix *mix, uint64_t key)
{
    uint8_t *place = &mix->places[key % sizeof(mix->places)];
    if (!key)
        return NULL;
    if (mix->keys[*place] == key)
        return &mix->entries[*place];
    for (uint8_t i = 0; i < MIX_PLACES; i++)
        if (mix->keys[i] == key)
            return &mix->entries[*place = i];
    return NULL;
}

/* By the method of Misra and Gries: when there is no room, every claim falls by one. */
static struct mix_entry *admit(struct mix *mix, uint64_t key, int64_t start_ns)
{
    for (size_t i = 0; i < MIX_PLACES; i++) {
        if (mix->entries[i].claim || mix->entries[i].norms)
            continue;
        mix->keys[i] = key;
        mix->entries[i] =
            (struct mix_entry){.first = mix->messages - 1, .first_ns = start_ns, .is_new = true};
        return &mix->entries[i];
    }
    for (size_t i = 0; i < MIX_PLACES; i++)
        mix->entries[i].claim -= mix->entries[i].claim > 0;
    return NULL;
}

bool mix_is_on_trial(const struct mix *mix, const struct mix_entry *entry, int64_t now_ns)
{
    if (!entry || !entry->is_new || entry->is_common || now_ns - entry->first_ns >= TRIAL_NS)
        return false;
    uint64_t since = mix->messages - entry->first;
    return since < TRIAL_MESSAGES_MIN || has_share(entry->count, since, BECOMES_COMMON);
}

static void halve(struct mix *mix, struct norms *service, int64_t now_ns, struct learning *learning)
{
    for (size_t i = 0; i < MIX_PLACES; i++) {
        struct mix_entry *entry = &mix->entries[i];
        bool is_all = entry->norms && has_share(entry->count, mix->recent, BECOMES_ALL) &&
                      !service->baseline.incident && !entry->norms->baseline.incident;
        if (is_all)
            baseline_inherit(&service->baseline, &entry->norms->baseline);
        if (is_all || (!has_share(entry->count, mix->recent, ENDS_LEARNING) &&
                       !mix_is_on_trial(mix, entry, now_ns)))
            drop_norms(&entry->norms, learning);
        entry->count /= 2;
        entry->claim /= 2;
        /* If it comes back, it is new again. */
        mix->keys[i] = entry->count ? mix->keys[i] : 0;
    }
    mix->recent /= 2;
}

static void begin_learning(struct mix *mix, struct mix_entry *entry, const struct norms *service,
                           struct learning *learning)
{
    bool was_all = has_share(entry->count, mix->recent, WAS_ALL);
    /* One that is new during an incident of the others would take that for normal. */
    if (!was_all && service->baseline.incident && mix->has_incident)
        return;
    entry->norms = new_norms(learning);
    if (entry->norms && was_all)
        norms_inherit(entry->norms, service, learning);
}

struct mix_entry *mix_count(struct mix *mix, uint64_t key, int64_t start_ns, struct norms *service,
                            struct learning *learning)
{
    if (mix->recent == RECENT_MAX)
        halve(mix, service, start_ns, learning);
    mix->messages++;
    mix->recent++;
    struct mix_entry *entry = mix_find(mix, key);
    if (!entry && (!key || !(entry = admit(mix, key, start_ns))))
        return NULL;
    entry->count++;
    entry->claim++;
    entry->is_common =
        has_share(entry->count, mix->recent, entry->is_common ? BECOMES_RARE : BECOMES_COMMON);
    entry->is_new = mix_is_on_trial(mix, entry, start_ns);
    if (entry->norms && entry->norms->baseline.settled)
        mix->has_incident = entry->norms->baseline.incident != INCIDENT_NONE;
    if (!entry->norms && entry->count >= LEARNS_FROM_MESSAGE &&
        (entry->is_new || has_share(entry->count, mix->recent, BEGINS_LEARNING)) &&
        !has_share(entry->count, mix->recent, CEASES_TO_BE_ALL))
        begin_learning(mix, entry, service, learning);
    return entry;
}

struct norms *mix_own_norms(const struct mix_entry *entry)
{
    bool has_own = entry && entry->is_common && entry->norms && norms_know(entry->norms, KNOWN_MIN);
    return has_own ? entry->norms : NULL;
}

struct norms *mix_set_up_norms(struct mix *mix, uint64_t key, struct learning *learning)
{
    for (size_t i = 0; i < MIX_SET_UPS; i++) {
        if (!mix->set_ups[i]) {
            mix->set_up_keys[i] = key;
            return mix->set_ups[i] = new_norms(learning);
        }
        if (mix->set_up_keys[i] == key)
            return mix->set_ups[i];
    }
    return NULL;
}

bool mix_may_be_spike(struct mix *mix, uint64_t key, const struct norms *service,
                      const struct rule *rule, const struct message *message)
{
    if (message->operation.flags & OPERATION_SETS_UP) {
        for (size_t i = 0; i < MIX_SET_UPS && mix->set_ups[i]; i++)
            if (mix->set_up_keys[i] == key)
                return norms_may_be_spike(mix->set_ups[i], rule, message);
        return true;
    }
    const struct mix_entry *entry = mix_find(mix, key);
    if (!entry || !entry->norms)
        return norms_may_be_spike(service, rule, message);
    /* Near a tenth, it may be either common or rare by the time that it is judged. */
    bool may_be_common =
        entry->is_common || entry->is_new || has_share(entry->count, mix->recent, BECOMES_RARE);
    bool may_be_rare = !has_share(entry->count, mix->recent, BECOMES_COMMON);
    return (may_be_common && norms_may_be_spike(entry->norms, rule, message)) ||
           (may_be_rare && norms_may_be_spike(service, rule, message));
}
