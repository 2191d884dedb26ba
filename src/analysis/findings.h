/* Groups spikes by their root, across processes, threads, stages and tiers, in bounded memory. */
#pragma once

#include "analysis/judge.h"
#include "analysis/leaders.h"

#define FINDINGS_MAX 128
#define FINDING_PATHS_MAX 8

/* Its strings are its own. */
struct finding {
    struct blame blame;   /* of its longest delay; once finished, with the stack of most */
    char *service;        /* where that delay was */
    struct endpoint from; /* who sent the requests that were the root, if one client did */
    uint64_t spikes;
    uint64_t own_spikes;   /* those in which the root itself lay */
    uint64_t victims;      /* those that waited behind it, not counted again at earlier tiers */
    uint64_t lock_waiters; /* of those, the ones that waited for a lock that was held meanwhile */
    uint64_t unexplained;  /* those whose evidence was lost */
    uint64_t unrecorded;   /* those whose evidence was skipped */
    uint64_t episodes, last_episode;
    uint64_t example;
    int64_t excess_ns, longest_ns;
    int64_t held_ns;  /* of the excess, that in which the holder did what the blame says */
    int64_t claim_ns; /* to its place: its excess, and that of the finding that it displaced */
    uint32_t workers;
    bool crosses_tiers, chain_is_broken;
    bool has_other_services; /* the root lay in others too */
    struct call_path {
        char *frames;
        int64_t ns;
    } paths[FINDING_PATHS_MAX];
    int64_t sampled_ns;        /* of the spikes that had a stack */
    struct leaders operations; /* in which the root lay, by excess */
    struct leaders blocked;    /* those of the victims, likewise */
};

struct root_tally {
    uint64_t spikes, victims;
    int64_t excess_ns;
};

/* Zero-initialise. */
struct findings {
    size_t count;
    struct finding each[FINDINGS_MAX]; /* by excess time, once finished */
    int64_t excess_ns;                 /* of all spikes, with each delay counted once */
    /* These lose nothing. A root with a reason counts there, and not under its cause. */
    struct root_tally by_cause[CAUSE_COUNT], by_reason[REASON_COUNT];
    uint64_t *counted; /* the numbers of recent spikes that others may refer to */
    bool failed;
};

void findings_free(struct findings *findings);
/* For spikes only. */
void findings_add(struct findings *findings, const struct judged *judged);
void findings_finish(struct findings *findings);
/* The finding that has the same root as one of another run, or NULL. */
const struct finding *findings_match(const struct findings *findings, const struct finding *other);
