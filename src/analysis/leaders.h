/* Which few operations hold most of something, such as a finding's delay. */
#pragma once

#include "model/operation.h"

#define LEADERS_MAX 4

/* Zero-initialise. */
struct leaders {
    int64_t total;
    struct leader {
        char name[OPERATION_SIZE];
        int64_t weight;  /* never too high; 0 for an unused place */
        int64_t claim;   /* to its place: that, and the claim of the one that it displaced */
    } each[LEADERS_MAX]; /* the heaviest first */
};

/* A NULL name counts in the total alone. */
void leaders_add(struct leaders *leaders, const char *name, int64_t weight);
void leaders_merge(struct leaders *into, const struct leaders *from);
/* The fewest that hold `percent` of the total together; 0 if all of them do not. */
size_t leaders_holding(const struct leaders *leaders, int percent);
