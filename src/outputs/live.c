#include "outputs/live.h"

#include "outputs/line.h"
#include "outputs/report.h"
#include "outputs/text.h"

#define PROGRESS_CELLS 20
#define FIXED_LINES 7

void live_note(struct live *live, const struct judged *judged)
{
    /* One stall's queue would push every other spike off the screen. */
    if (judged->verdict && judged->verdict->is_follower)
        return;
    if (message_is_guessed(judged->message) || !message_has_total(judged->message) ||
        (!judged->verdict && message_is_apart(judged->message)))
        return;
    struct live_message *kept =
        judged->verdict ? &live->spikes[live->spike_count++ % LIVE_SPIKES] : &live->normal;
    kept->number = judged->number;
    kept->total_ns = judged->message->total_ns;
    kept->operation = judged->message->operation;
    if (judged->verdict)
        kept->verdict = *judged->verdict;
}

static void go_to_top(const struct live *live, struct buffer *out)
{
    if (live->lines_drawn > 0)
        buffer_printf(out, "\033[%dA", live->lines_drawn);
    buffer_puts(out, "\r");
}

void live_erase(struct live *live, const struct terminal *terminal)
{
    if (live->lines_drawn == 0)
        return;
    go_to_top(live, terminal->out);
    buffer_puts(terminal->out, "\033[J");
    live->lines_drawn = 0;
}

static int64_t slowest_guess(const struct summary *summary)
{
    int64_t slowest_ns = 0;
    for (size_t i = 0; i < summary->service_count; i++)
        if (summary->services[i]->is_guessed)
            slowest_ns = max_i64(slowest_ns, summary->services[i]->totals.max);
    return slowest_ns;
}

static void put_progress(const struct terminal *terminal, const struct summary *summary,
                         int64_t elapsed_ns, double done)
{
    struct buffer *out = terminal->out;
    if (done >= 0) {
        buffer_puts(out, "[");
        terminal_bar(terminal, done, PROGRESS_CELLS);
        buffer_printf(out, "] %3.0f%%  ", done < 1 ? done * 100 : 100);
    }
    const struct service_summary *only = summary_only_service(summary);
    const struct kind_info *kind = kind_info(only ? only->kind : KIND_UNKNOWN);
    buffer_printf(out, "%.1f s  ", (double)elapsed_ns / 1e9);
    terminal_ink(terminal, INK_GOOD);
    buffer_printf(out, "%s %s  ", format_count(summary->messages - summary->guessed.messages).text,
                  kind->many);
    terminal_ink(terminal, summary->spikes ? INK_BAD : INK_GOOD);
    buffer_printf(out, "%s spikes", format_count(summary->spikes).text);
    if (summary->tallies[TALLY_LOST])
        buffer_printf(out, "  %s lost", format_count((uint64_t)summary->tallies[TALLY_LOST]).text);
    terminal_ink(terminal, INK_PLAIN);
    if (summary->guessed.messages)
        buffer_printf(out, "  %s guessed, up to %s", format_count(summary->guessed.messages).text,
                      format_duration(slowest_guess(summary)).text);
    buffer_puts(out, "\n");
}

static void put_view(const struct live *live, const struct terminal *terminal, int rows,
                     const struct summary *summary)
{
    const struct service_summary *busiest = NULL;
    for (size_t i = 0; i < summary->service_count; i++) {
        const struct service_summary *service = summary->services[i];
        if (!service->is_guessed && (!busiest || service->totals.count > busiest->totals.count))
            busiest = service;
    }
    if (!busiest || rows <= FIXED_LINES)
        return;
    if (busiest->totals.count)
        report_percentiles(terminal, &busiest->totals);
    buffer_puts(terminal->out, "\n");
    if (live->normal.number)
        line_message(terminal, live->normal.number, live->normal.total_ns, &live->normal.operation,
                     NULL, live->counter_hz);
    uint64_t room = (uint64_t)min_i64(LIVE_SPIKES, rows - FIXED_LINES);
    for (uint64_t at = live->spike_count > room ? live->spike_count - room : 0;
         at < live->spike_count; at++) {
        const struct live_message *spike = &live->spikes[at % LIVE_SPIKES];
        line_message(terminal, spike->number, spike->total_ns, &spike->operation, &spike->verdict,
                     live->counter_hz);
    }
}

/* A line that wrapped would throw off the count of lines to go back up. */
static int copy_clipped(const struct buffer *view, const struct terminal *terminal)
{
    int lines = 0, column = 0;
    bool in_escape = false;
    size_t last_character = 0;
    for (size_t i = 0; i < view->size; i++) {
        uint8_t byte = view->data[i];
        in_escape |= byte == '\033';
        bool starts_character = !in_escape && (byte & 0xc0) != 0x80;
        column += starts_character;
        if (byte == '\n') {
            buffer_puts(terminal->out, "\033[K\n");
            lines++;
            column = 0;
        } else if (in_escape || column < terminal->columns) {
            last_character = starts_character ? terminal->out->size : last_character;
            buffer_add(terminal->out, &byte, 1);
        } else if (starts_character && column == terminal->columns && column > 1) {
            /* So that a figure that is cut short is not taken for a smaller one. */
            terminal->out->size = last_character;
            buffer_puts(terminal->out, "…");
        }
        in_escape &= byte != 'm';
    }
    return lines;
}

void live_draw(struct live *live, const struct terminal *terminal, int rows,
               const struct summary *summary, int64_t elapsed_ns, double done)
{
    struct buffer view = {0};
    struct terminal drawn = {&view, terminal->colour, terminal->columns};
    const char *title = summary_fact(summary, FACT_TITLE);
    put_plain(&view, title ? title : "");
    buffer_puts(&view, "\n");
    put_progress(&drawn, summary, elapsed_ns, done);
    put_view(live, &drawn, rows, summary);

    go_to_top(live, terminal->out);
    live->lines_drawn = copy_clipped(&view, terminal);
    buffer_puts(terminal->out, "\033[J");
    buffer_free(&view);
}
