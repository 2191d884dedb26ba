/* What is normal for one body of traffic: a service's, or one of its operations'. */
#pragma once

#include "analysis/streak.h"

#define SIZE_CLASSES 8

/* What all of a run's norms share. */
struct learning {
    struct rule rule;
    size_t class_count, operation_count; /* of those with a baseline, to bound memory */
};

/* Zero-initialise. */
struct norms {
    struct sleeps sleeps;
    struct streak streak;
    /* Size classes get baselines of their own once a second one is seen. */
    unsigned classes_seen;
    bool class_has_incident; /* by the last message of a class with a settled baseline */
    struct baseline *classes[SIZE_CLASSES];
    struct baseline baseline;
};

/* Leaves them as zeros. */
void norms_forget(struct norms *norms, struct learning *learning);
/* Starts new norms with what others have learned. */
void norms_inherit(struct norms *norms, const struct norms *from, struct learning *learning);
/* Returns true when this message ended a block of the main baseline. */
bool norms_learn(struct norms *norms, struct learning *learning, const struct message *message,
                 bool spike);
/* The one to judge the message against. */
const struct baseline *norms_baseline(struct norms *norms, const struct rule *rule,
                                      const struct message *message);
bool norms_may_be_spike(const struct norms *norms, const struct rule *rule,
                        const struct message *message);

static inline bool norms_know(const struct norms *norms, size_t messages)
{
    return norms->baseline.settled || norms->baseline.block.count >= messages;
}
