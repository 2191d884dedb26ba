/* The view that is redrawn in place while a run goes on. */
#pragma once

#include "analysis/summary.h"
#include "outputs/terminal.h"

#define LIVE_SPIKES 8

struct live_message {
    uint64_t number;
    int64_t total_ns;
    struct operation operation;
    struct verdict verdict;
};

/* Zero-initialise. */
struct live {
    int lines_drawn;
    int64_t counter_hz; /* to show cycles */
    struct live_message normal;
    uint64_t spike_count;
    struct live_message spikes[LIVE_SPIKES];
};

void live_note(struct live *live, const struct judged *judged);
/* Replaces the last view. `done` runs from 0 to 1, or is negative. */
void live_draw(struct live *live, const struct terminal *terminal, int rows,
               const struct summary *summary, int64_t elapsed_ns, double done);
void live_erase(struct live *live, const struct terminal *terminal);
