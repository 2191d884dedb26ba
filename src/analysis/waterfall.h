/* One judged message, kept with what it was compared against, and laid out along its own time. */
#pragma once

#include "analysis/summary.h"

struct waterfall {
    uint64_t number;
    uint64_t service_id;
    int64_t elapsed_ns;  /* into the run */
    int64_t realtime_ns; /* -1 with no wall clock */
    int64_t threshold_ns, usual_total_ns;
    int64_t usual_ns[MESSAGE_STAGES_MAX]; /* the baseline's medians; -1 for a rare stage */
    bool is_spike, is_by_operation;
    struct verdict verdict;
    struct message message;
};

void waterfall_keep(struct waterfall *waterfall, const struct judged *judged,
                    const struct summary *so_far, int64_t elapsed_ns);
/* Whether the verdict is about this stage. */
bool waterfall_blames(const struct waterfall *waterfall, size_t stage);

/* Times from the start of a message. */
struct extent {
    int64_t start_ns, end_ns;
};

struct extent stage_extent(const struct message *message, size_t stage);
/* The part of its window inside the message. Where none is known: false, and its whole stage. */
bool evidence_extent(const struct message *message, const struct evidence *evidence,
                     struct extent *extent);
