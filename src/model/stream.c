#include "model/stream.h"

const char *order_name(enum order order)
{
    static const char *const names[ORDER_COUNT] = {
        NULL, "unnumbered", "next", "heartbeat", "after_gap", "duplicate", "reordered", "reset"};
    return names[order];
}

const char *stream_figure_name(enum stream_figure figure)
{
    static const char *const names[FIGURE_COUNT] = {
        [FIGURE_PACKETS] = "packets",
        [FIGURE_HEARTBEATS] = "heartbeats",
        [FIGURE_MISSED] = "missed",
        [FIGURE_GAPS] = "gaps",
        [FIGURE_DUPLICATES] = "duplicates",
        [FIGURE_REORDERED] = "reordered",
        [FIGURE_WRAPS] = "wraps",
        [FIGURE_RESETS] = "resets",
        [FIGURE_FIRST_SEQUENCE] = "first_sequence",
        [FIGURE_LAST_SEQUENCE] = "last_sequence",
        [FIGURE_ARRIVAL_GAP_P50] = "gap_p50_ns",
        [FIGURE_ARRIVAL_GAP_P99] = "gap_p99_ns",
        [FIGURE_ARRIVAL_GAP_MAX] = "gap_max_ns",
        [FIGURE_WON] = "won",
        [FIGURE_LEAD_P50] = "lead_p50_ns",
        [FIGURE_LEAD_P99] = "lead_p99_ns",
        [FIGURE_LEAD_MAX] = "lead_max_ns",
    };
    return names[figure];
}
