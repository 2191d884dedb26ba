#include "outputs/report.h"

#include <stdio.h>

#include "outputs/cause_table.h"
#include "outputs/conclusion.h"
#include "outputs/findings.h"
#include "outputs/guesses.h"
#include "outputs/joined.h"
#include "outputs/line.h"
#include "outputs/operations.h"
#include "outputs/patterns.h"
#include "outputs/streams.h"
#include "outputs/text.h"
#include "outputs/unfinished.h"

#define SERVICES_SHOWN 12
#define SHIFTS_SHOWN 6
#define BAR_CELLS 36
#define BINS_MAX 18
#define TIME_CELL 10
/* A stage in fewer than one message in this many is listed after the usual path. */
#define RARE_STAGE 20

void report_percentiles(const struct terminal *terminal, const struct histogram *times)
{
    static const struct grid_column columns[] = {
        COLUMN_TIME("min"), COLUMN_TIME("mean"),  COLUMN_TIME("p50"), COLUMN_TIME("p90"),
        COLUMN_TIME("p99"), COLUMN_TIME("p99.9"), COLUMN_TIME("max"), {0}};
    static const double percents[] = {50, 90, 99, 99.9};
    struct grid grid = {terminal, columns, 0};
    grid_heading(&grid, INK_FAINT);
    GRID_CELLS(&grid, format_duration(times->min).text,
               format_duration(histogram_mean(times)).text);
    for (size_t i = 0; i < ARRAY_SIZE(percents); i++)
        GRID_CELLS(&grid, format_duration(histogram_percentile(times, percents[i])).text);
    GRID_ROW(&grid, format_duration(times->max).text);
}

/* Round edges from below the minimum to above the maximum; 0 if they would be too many. */
static size_t make_edges(const struct histogram *times, const int *steps, int64_t *edges)
{
    size_t count = 1;
    edges[0] = 0;
    for (int64_t decade = 1;; decade *= 10) {
        for (const int *step = steps; *step; step++) {
            int64_t edge = decade * *step;
            if (edge > times->min && count++ > BINS_MAX)
                return 0;
            edges[count - 1] = edge;
            if (edge > times->max)
                return count;
        }
    }
}

static void put_histogram(const struct terminal *terminal, const struct service_summary *service)
{
    static const int ladders[][12] = {
        {10, 12, 15, 20, 25, 30, 40, 50, 60, 80}, {10, 15, 20, 30, 50, 70}, {10, 20, 50}, {10}};
    const struct histogram *times = &service->totals;
    int64_t edges[BINS_MAX + 1];
    size_t edge_count = 0;
    for (size_t i = 0; i < ARRAY_SIZE(ladders) && !edge_count; i++)
        edge_count = make_edges(times, ladders[i], edges);
    uint64_t counts[BINS_MAX], tallest = 1;
    for (size_t i = 0; i + 1 < edge_count; i++) {
        counts[i] =
            histogram_count_below(times, edges[i + 1]) - histogram_count_below(times, edges[i]);
        tallest = counts[i] > tallest ? counts[i] : tallest;
    }
    for (size_t i = 0; i + 1 < edge_count; i++) {
        terminal_cell(terminal, format_duration(edges[i]).text, TIME_CELL);
        buffer_puts(terminal->out, " – ");
        terminal_cell(terminal, format_duration(edges[i + 1]).text, -TIME_CELL);
        terminal_ink(terminal, edges[i] >= service->threshold_ns ? INK_BAD : INK_GOOD);
        terminal_bar(terminal, (double)counts[i] / (double)tallest, BAR_CELLS);
        terminal_ink(terminal, INK_PLAIN);
        terminal_cell(terminal, format_count(counts[i]).text, 13);
        buffer_puts(terminal->out, "\n");
    }
}

static void put_stage_row(struct grid *grid, const struct stage_row *row,
                          const struct histogram *totals)
{
    const struct terminal *terminal = grid->terminal;
    struct buffer *out = terminal->out;
    const struct histogram *times = &row->times;
    GRID_CELLS(grid, side_info(row->stage.side)->title, stage_name(&row->stage).text,
               format_share((double)times->count, (double)totals->count).text,
               format_duration(histogram_percentile(times, 50)).text,
               format_duration(histogram_percentile(times, 99)).text,
               format_duration(times->max).text, format_share(times->sum, totals->sum).text);
    terminal_ink(terminal, INK_FAINT);
    if (row->stage.flags & STAGE_RELATIVE)
        buffer_puts(out, "  above its minimum");
    else if (terminal->columns >= 100)
        buffer_printf(out, "  %s → %s", stage_info(row->stage.first)->starts,
                      stage_info(row->stage.last)->ends);
    terminal_ink(terminal, INK_PLAIN);
    grid_end_row(grid);
}

static void put_stages(const struct terminal *terminal, const struct service_summary *service)
{
    const struct stage_table *table = &service->stages;
    struct grid_column columns[] = {COLUMN_SIDE,
                                    COLUMN_STAGE,
                                    COLUMN_RIGHT("seen", 7),
                                    COLUMN_RIGHT("p50", 9),
                                    COLUMN_RIGHT("p99", 9),
                                    COLUMN_RIGHT("max", 9),
                                    COLUMN_RIGHT("share", 7),
                                    {0}};
    struct grid grid = {terminal, columns, 0};
    for (size_t i = 0; i < table->count; i++)
        column_fit(&columns[1], stage_name(&table->rows[i]->stage).text, 0);
    grid_heading(&grid, INK_FAINT);
    for (int rare = 0; rare <= 1; rare++)
        for (size_t i = 0; i < table->count; i++)
            if ((table->rows[i]->times.count < service->totals.count / RARE_STAGE) == rare)
                put_stage_row(&grid, table->rows[i], &service->totals);
}

static void put_threshold(struct buffer *out, const struct service_summary *service,
                          const struct rule *rule)
{
    if (!service->totals.count) {
        buffer_puts(out, service->untimed
                             ? "only retransmits, and gaps in a regular feed, are judged"
                         : service->set_ups ? "a set-up is judged against others like it"
                                            : "a wait by design is never one");
        return;
    }
    if (has_thresholds_by_operation(service)) {
        buffer_printf(out, "over %s to %s, by operation and the rule '",
                      format_duration(service->lowest_threshold_ns).text,
                      format_duration(service->highest_threshold_ns).text);
        put_plain(out, rule->text);
        buffer_puts(out, "'");
        return;
    }
    buffer_printf(out, "over %s, by the rule '", format_duration(service->threshold_ns).text);
    put_plain(out, rule->text);
    buffer_puts(out, "'");
    if (service->highest_threshold_ns - service->lowest_threshold_ns > service->threshold_ns / 10)
        buffer_printf(out, "; %s to %s during the run",
                      format_duration(service->lowest_threshold_ns).text,
                      format_duration(service->highest_threshold_ns).text);
}

static struct label describe_untimed(const struct service_summary *service)
{
    struct label label = {"Each has"};
    if (service->totals.count)
        snprintf(label.text, sizeof(label.text), "%.24s of them %s",
                 format_count(service->untimed).text, plural(service->untimed, "has", "have"));
    return label;
}

static void put_service(const struct terminal *terminal, const struct summary *summary,
                        const struct service_summary *service)
{
    struct buffer *out = terminal->out;
    const struct kind_info *kind = kind_info(service->kind);
    uint64_t count = service_messages(service) - service->set_ups;
    /* Of several recordings, it is not known which had this service. */
    bool is_pooled = summary->recordings > 1 && summary->service_count > 1;
    int64_t duration_ns = summary_duration(summary);
    buffer_puts(out, "\n");
    terminal_ink(terminal, INK_STRONG);
    if (service->name && (summary->service_count > 1 || service->kind != KIND_ROUNDTRIP)) {
        put_plain(out, service->name);
        buffer_puts(out, ": ");
    }
    buffer_printf(out, "%s %s", format_count(count).text, plural(count, kind->one, kind->many));
    terminal_ink(terminal, INK_PLAIN);
    if (!is_pooled)
        buffer_printf(out, " in %s", format_duration(duration_ns).text);
    double rate = (double)count * 1e9 / (double)max_i64(duration_ns, 1);
    if (!is_pooled && count >= 10 && rate >= 1 && rate < 1e12)
        buffer_printf(out, " (%s a second)", format_count((uint64_t)(rate + 0.5)).text);
    if (!is_pooled && count >= 10 && service->kind == KIND_GAP)
        buffer_printf(out, ", %s of the time",
                      format_share(service->totals.sum, (double)duration_ns).text);
    if (service->set_ups)
        buffer_printf(out, ", and %s %s", format_count(service->set_ups).text,
                      plural(service->set_ups, "set-up", "set-ups"));
    buffer_puts(out, "\n");
    if (service->waits)
        buffer_printf(out, "%s of them %s by design, which these times leave out\n",
                      format_count(service->waits).text, plural(service->waits, "waits", "wait"));
    if (service->untimed)
        buffer_printf(out, "%s only one stamp, and so no time\n", describe_untimed(service).text);
    if (!summary_only_service(summary)) {
        buffer_printf(out, "%s %s (", format_count(service->spikes).text,
                      plural(service->spikes, "spike", "spikes"));
        put_threshold(out, service, &summary->rule);
        buffer_puts(out, ")\n");
    }
    if (service->totals.count)
        report_percentiles(terminal, &service->totals);
    operations_report(terminal, service);
    if (!service->totals.count)
        return;
    buffer_puts(out, "\n");
    put_histogram(terminal, service);
    /* The one stage of a span or a gap would only repeat the figures above. */
    if (service->kind != KIND_SPAN && service->kind != KIND_GAP) {
        buffer_puts(out, "\n");
        put_stages(terminal, service);
    }
    patterns_report(terminal, service);
}

static uint64_t traffic_of(const struct service_summary *service)
{
    return service->is_guessed ? 0 : service_messages(service);
}

static void put_services(const struct terminal *terminal, const struct summary *summary)
{
    const struct service_summary *ranked[SERVICES_MAX];
    size_t count = rank_services(summary, traffic_of, ranked);
    for (size_t i = 0; i < min_size(count, SERVICES_SHOWN); i++)
        put_service(terminal, summary, ranked[i]);
    if (count > SERVICES_SHOWN)
        buffer_printf(terminal->out, "\n%zu quieter services are in --json.\n",
                      count - SERVICES_SHOWN);
}

static void put_spike_count(const struct terminal *terminal, const struct summary *summary)
{
    struct buffer *out = terminal->out;
    const struct service_summary *only = summary_only_service(summary);
    uint64_t judged = summary_judged(summary);
    const struct kind_info *kind = kind_info(common_kind(summary));
    buffer_puts(out, "\n");
    terminal_ink(terminal, INK_STRONG);
    terminal_ink(terminal, summary->spikes ? INK_BAD : INK_GOOD);
    buffer_printf(out, "%s %s", summary->spikes ? format_count(summary->spikes).text : "No",
                  plural(summary->spikes, "spike", "spikes"));
    terminal_ink(terminal, INK_PLAIN);
    buffer_printf(out, " in %s %s", format_count(judged).text,
                  plural(judged, kind->one, kind->many));
    if (summary->episodes != summary->spikes)
        buffer_printf(out, ", in %s %s", format_count(summary->episodes).text,
                      plural(summary->episodes, "episode", "episodes"));
    if (only) {
        buffer_puts(out,
                    terminal->columns >= 100 && !has_thresholds_by_operation(only) ? " (" : "\n(");
        put_threshold(out, only, &summary->rule);
        buffer_puts(out, ")");
    }
    buffer_puts(out, "\n");
}

static void put_shifts(const struct terminal *terminal, const struct summary *summary)
{
    buffer_printf(terminal->out, "\n%s lasting %s\n", format_count(summary->shift_count).text,
                  plural(summary->shift_count, "shift", "shifts"));
    for (size_t i = 0; i < summary->shift_count && i < SHIFTS_SHOWN; i++) {
        const struct shift *shift = &summary->shifts[i];
        struct buffer line = {0};
        if (summary->service_count > 1 && shift->service)
            buffer_printf(&line, "%s: ", shift->service);
        line_shift(&line, shift, summary->first_ns - summary->skipped_ns);
        terminal_words(terminal, "  - ", &line);
    }
    if (summary->shift_count > SHIFTS_SHOWN)
        buffer_puts(terminal->out, "  more are in --json.\n");
}

static void put_tallies(const struct terminal *terminal, const struct summary *summary)
{
    static const char *const words[TALLY_COUNT] = {
        [TALLY_LOST] = "lost",
        [TALLY_DROPPED] = "events dropped by whylate (the verdicts that needed them are unknown)",
        [TALLY_DUPLICATE] = "duplicated",
        [TALLY_REORDERED] = "reordered",
        [TALLY_CLOCK_STEP] = "steps of the wall clock or a NIC's (stamps near them were not used)",
        [TALLY_SOCKET_DROP] = "packets dropped here, by a full socket",
        [TALLY_LISTEN_OVERFLOW] = "listen overflows (packets dropped by a full accept queue)",
        [TALLY_FRAMING_LOST] = "losses of framing (those requests went by turns, or were left out)",
    };
    bool any = false;
    for (size_t what = 0; what < TALLY_COUNT; what++) {
        if (summary->tallies[what] == 0 || !words[what])
            continue;
        buffer_printf(terminal->out, "%s%s %s", any ? ", " : "\n",
                      format_count((uint64_t)summary->tallies[what]).text, words[what]);
        /* A feed loses sequence numbers, and its messages are packets. */
        if (what == TALLY_LOST && summary->stream_count == 0)
            buffer_printf(terminal->out, " (%s)",
                          format_share((double)summary->tallies[what],
                                       (double)summary->tallies[what] + (double)summary->messages)
                              .text);
        any = true;
    }
    buffer_puts(terminal->out, any ? "\n" : "");
}

static void put_notes(const struct terminal *terminal, const struct summary *summary,
                      const char *title, bool blind)
{
    bool any = false;
    for (size_t i = 0; i < summary->note_count; i++) {
        if ((summary->notes[i].kind == NOTE_BLIND_SPOT) != blind)
            continue;
        if (!any)
            buffer_printf(terminal->out, "\n%s\n", title);
        terminal_paragraph(terminal, "  - ", summary->notes[i].text);
        any = true;
    }
}

void report_summary(const struct terminal *terminal, const struct summary *summary)
{
    const char *title = summary_fact(summary, FACT_TITLE);
    put_plain(terminal->out, title ? title : "whylate");
    if (summary->recordings > 1)
        buffer_printf(terminal->out, ", and %zu more %s", summary->recordings - 1,
                      plural(summary->recordings - 1, "recording", "recordings"));
    buffer_puts(terminal->out, summary->incomplete ? " (incomplete)\n" : "\n");
    joined_report(terminal, summary->joins);
    const char *filter = summary_fact(summary, FACT_FILTER);
    if (filter)
        terminal_paragraph(terminal, "only ", filter);
    bool any_sure = summary->messages > summary->guessed.messages;
    if (summary->messages == 0) {
        buffer_puts(terminal->out, "\n");
        conclusion_write(terminal->out, summary);
        buffer_puts(terminal->out, "\n");
    }
    if (summary->spikes)
        findings_report(terminal, summary);
    put_services(terminal, summary);
    report_streams(terminal, summary);
    report_unfinished(terminal, &summary->unfinished);
    put_tallies(terminal, summary);
    if (any_sure)
        put_spike_count(terminal, summary);
    if (summary->spikes)
        cause_table_print(terminal, summary);
    if (summary->shift_count)
        put_shifts(terminal, summary);
    report_guesses(terminal, summary);
    put_notes(terminal, summary, "Warnings", false);
    if (summary->messages)
        put_notes(terminal, summary, "Blind spots", true);
}
