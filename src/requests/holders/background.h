/*
 * Tells a loop's own work, such as a timer's callback or the flush of its log, from that of the
 * request which it happened to have read just before.
 */
#pragma once

#include "requests/holders/inheritance.h"

#define BACKGROUND_KINDS 64

/* Zero-initialise. */
struct background {
    size_t added;
    struct work_kind {
        uint64_t task;
        const char *stack;
        int64_t counted_ns; /* the end of the last stint that counted */
        int score;          /* above 0, the work is no request's */
    } kinds[BACKGROUND_KINDS];
};

/* Learns from a blocker, and takes its owner away if the work was the loop's own. */
void background_review(const struct inheritance *inheritance, struct task task,
                       struct stint *stint);
/* Marks such work as inherited, in the stage's evidence from that task. */
void background_mark(const struct charges *charges, const struct holders *holders, uint64_t task);
