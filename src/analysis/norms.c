#include "analysis/norms.h"

#include <stdlib.h>
#include <string.h>

#define CLASS_BASELINES_MAX 512

void norms_forget(struct norms *norms, struct learning *learning)
{
    for (size_t size = 0; size < SIZE_CLASSES; size++) {
        if (!norms->classes[size])
            continue;
        baseline_free(norms->classes[size]);
        free(norms->classes[size]);
        learning->class_count--;
    }
    baseline_free(&norms->baseline);
    sleeps_free(&norms->sleeps);
    memset(norms, 0, sizeof(*norms));
}

/* Up to 512 bytes in all, then a class for each factor of four. */
static size_t size_class(const struct message *message)
{
    size_t size = 0;
    for (uint64_t bytes = (message->bytes + message->reply_bytes) / 512;
         bytes && size < SIZE_CLASSES - 1; bytes /= 4)
        size++;
    return size;
}

/* NULL if there is no room for it. */
static struct baseline *class_baseline(struct norms *norms, struct learning *learning, size_t size)
{
    if (!norms->classes[size] && learning->class_count < CLASS_BASELINES_MAX) {
        norms->classes[size] = calloc(1, sizeof(struct baseline));
        learning->class_count += norms->classes[size] != NULL;
    }
    return norms->classes[size];
}

static void learn_class(struct norms *norms, struct learning *learning,
                        const struct message *message, bool spike)
{
    size_t size = size_class(message);
    unsigned before = norms->classes_seen;
    norms->classes_seen |= 1U << size;
    if (norms->classes_seen == 1U << size)
        return;
    /* Until a second class came, all that the service learned was about the first. */
    for (size_t first = 0; before != norms->classes_seen && first < SIZE_CLASSES; first++)
        if (before == 1U << first && class_baseline(norms, learning, first))
            baseline_inherit(norms->classes[first], &norms->baseline);

    struct baseline *baseline = class_baseline(norms, learning, size);
    /* A class that is new during an incident of the others would take that for normal. */
    bool in_incident = norms->baseline.incident && norms->class_has_incident;
    if (!baseline || (!baseline->settled && in_incident))
        return;
    if (baseline->settled)
        norms->class_has_incident = baseline->incident != INCIDENT_NONE;
    baseline_learn(baseline, &learning->rule, message, spike);
}

void norms_inherit(struct norms *norms, const struct norms *from, struct learning *learning)
{
    if (!from->baseline.settled)
        return;
    baseline_inherit(&norms->baseline, &from->baseline);
    norms->classes_seen = from->classes_seen;
    for (size_t size = 0; size < SIZE_CLASSES; size++)
        if (from->classes[size] && from->classes[size]->settled &&
            class_baseline(norms, learning, size))
            baseline_inherit(norms->classes[size], from->classes[size]);
}

bool norms_learn(struct norms *norms, struct learning *learning, const struct message *message,
                 bool spike)
{
    bool has_skipped =
        norms->baseline.block.has_skipped || (message->flags & MESSAGE_EVIDENCE_SKIPPED);
    if (!has_skipped || !(message->flags & MESSAGE_UNSAMPLED))
        sleeps_learn(&norms->sleeps, message);
    bool ends_block = baseline_learn(&norms->baseline, &learning->rule, message, spike);
    learn_class(norms, learning, message, spike);
    return ends_block;
}

const struct baseline *norms_baseline(struct norms *norms, const struct rule *rule,
                                      const struct message *message)
{
    struct baseline *baseline = norms->classes[size_class(message)];
    if (!baseline || (!baseline->settled && baseline->block.count < BLOCK_MESSAGES_MIN))
        baseline = &norms->baseline;
    baseline_improvise(baseline, rule);
    return baseline;
}

bool norms_may_be_spike(const struct norms *norms, const struct rule *rule,
                        const struct message *message)
{
    const struct baseline *sized = norms->classes[size_class(message)];
    return !norms->baseline.settled ||
           baseline_may_be_spike(&norms->baseline, rule, &norms->sleeps, message) ||
           (sized &&
            (!sized->settled || baseline_may_be_spike(sized, rule, &norms->sleeps, message)));
}
