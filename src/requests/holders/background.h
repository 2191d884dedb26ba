/*
 * Tells a loop's own work, such as a timer's callback or the flush of its log, from that of the
 * request which it happened to have read just before. It goes by each call path's earlier stints.
 */
#pragma once

#include "requests/holders/inheritance.h"

#define BACKGROUND_KINDS 256

/* Zero-initialise. */
struct background {
    size_t added;
    struct work_kind {
        uint64_t task;
        const char *stack;
        int64_t counted_ns;       /* the end of the last stint that counted */
        const char *operation;    /* of the last request that surely did it; may be NULL */
        struct request_ref owner; /* of that last stint, where only the operation shows it */
        int64_t longest_ns;       /* that it took in a stint that raised the score */
        int score;                /* above 0, the work is no request's */
    } kinds[BACKGROUND_KINDS];
};

/* Learns from a blocker, and corrects its owner by what is known of that work. */
void background_review(const struct inheritance *inheritance, struct task task,
                       struct stint *stint);
/* Learns from the stage's evidence of that task, and marks the loop's own work as inherited. */
void background_mark(const struct charges *charges, const struct holders *holders, uint64_t task);
