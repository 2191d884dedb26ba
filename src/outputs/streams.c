#include "outputs/streams.h"

#include "outputs/text.h"

#define STREAMS_SHOWN 12

static int column_width(const struct summary *summary, size_t shown, enum stream_figure figure)
{
    int64_t width = terminal_width(stream_figure_name(figure));
    for (size_t i = 0; i < shown; i++)
        width =
            max_i64(width, terminal_width(format_count(summary->streams[i].figures[figure]).text));
    return (int)width + 2;
}

/* Three figures: a median, a p99 and a maximum. */
static void put_spread(struct buffer *out, const uint64_t *figures)
{
    buffer_printf(out, "%s (p99 %s, max %s)\n", format_duration((int64_t)figures[0]).text,
                  format_duration((int64_t)figures[1]).text,
                  format_duration((int64_t)figures[2]).text);
}

static void put_arrival_gaps(struct buffer *out, const struct summary *summary, size_t shown)
{
    const char *lead = "\n";
    for (size_t i = 0; i < shown; i++) {
        const struct stream_totals *stream = &summary->streams[i];
        if (stream->figures[FIGURE_PACKETS] < 2)
            continue;
        buffer_printf(out, "%s  ", lead);
        put_plain(out, stream->name);
        buffer_puts(out, ": a packet every ");
        put_spread(out, &stream->figures[FIGURE_ARRIVAL_GAP_P50]);
        lead = "";
    }
}

static void put_race(struct buffer *out, const struct stream_totals *line)
{
    const uint64_t *figures = line->figures;
    buffer_puts(out, "  ");
    put_plain(out, line->name);
    if (figures[FIGURE_WON] == 0) {
        buffer_puts(out, " never won\n");
        return;
    }
    buffer_printf(out, " won %s, by ", format_count(figures[FIGURE_WON]).text);
    put_spread(out, &figures[FIGURE_LEAD_P50]);
}

static void put_races(struct buffer *out, const struct summary *summary, size_t shown)
{
    bool any = false;
    for (size_t i = 0; i < shown; i++) {
        if (!summary->streams[i].other_line)
            continue;
        buffer_puts(out, any ? "" : "\nA and B lines (a number is lost only if both missed it)\n");
        put_race(out, &summary->streams[i]);
        any = true;
    }
}

void report_streams(const struct terminal *terminal, const struct summary *summary)
{
    struct buffer *out = terminal->out;
    size_t shown = min_size(summary->stream_count, STREAMS_SHOWN);
    if (shown == 0)
        return;
    int widths[FIGURE_RESETS + 1];
    buffer_puts(out, "\n");
    terminal_ink(terminal, INK_FAINT);
    for (size_t figure = 0; figure < ARRAY_SIZE(widths); figure++) {
        widths[figure] = column_width(summary, shown, figure);
        terminal_cell(terminal, stream_figure_name(figure), widths[figure]);
    }
    buffer_puts(out, "  stream");
    terminal_ink(terminal, INK_PLAIN);
    buffer_puts(out, "\n");
    for (size_t i = 0; i < shown; i++) {
        for (size_t figure = 0; figure < ARRAY_SIZE(widths); figure++)
            terminal_cell(terminal, format_count(summary->streams[i].figures[figure]).text,
                          widths[figure]);
        buffer_puts(out, "  ");
        put_plain(out, summary->streams[i].name);
        buffer_puts(out, "\n");
    }
    if (summary->stream_count > shown)
        buffer_printf(out, "  %zu more streams are in --json.\n", summary->stream_count - shown);
    put_arrival_gaps(out, summary, shown);
    put_races(out, summary, shown);
}
