#include "outputs/difference.h"

#include <math.h>
#include <stdio.h>

#include "base/names.h"
#include "outputs/findings.h"
#include "outputs/json_writer.h"
#include "outputs/text.h"

#define SCHEMA 1
#define FINDINGS_SHOWN 3
#define OPERATION_COLUMNS 32

static const char *const trend_names[] = {
    [TREND_TOO_FEW] = "too_few", [TREND_SAME] = "same",   [TREND_SLIGHT] = "slight",
    [TREND_HIGHER] = "higher",   [TREND_LOWER] = "lower",
};

static struct label statistic_name(const struct figure *figure)
{
    struct label label = {"share"};
    if (figure->statistic == STATISTIC_MEAN)
        return (struct label){"mean"};
    if (figure->statistic == STATISTIC_PERCENTILE)
        snprintf(label.text, sizeof(label.text), "p%.10g", figure->percent);
    return label;
}

static struct figure_text figure_title(const struct figure *figure)
{
    struct figure_text title = {"spikes"};
    const char *where = side_info(figure->stage.side)->title;
    struct label statistic = statistic_name(figure);
    const char *what = figure->statistic == STATISTIC_SHARE ? "seen" : statistic.text;
    if (figure->subject == SUBJECT_TOTAL)
        snprintf(title.text, sizeof(title.text), "total %s", what);
    else if (figure->subject == SUBJECT_STAGE && same_name(stage_name(&figure->stage).text, where))
        snprintf(title.text, sizeof(title.text), "%s %s", where, what);
    else if (figure->subject == SUBJECT_STAGE)
        snprintf(title.text, sizeof(title.text), "%s (%s) %s", stage_name(&figure->stage).text,
                 where, what);
    else if (figure->subject == SUBJECT_OPERATION)
        snprintf(title.text, sizeof(title.text), "%.150s %.30s",
                 shorten_operation(figure->operation->name, OPERATION_COLUMNS).text, what);
    else if (figure->subject == SUBJECT_CAUSE)
        snprintf(title.text, sizeof(title.text), "%s (%s) spikes", cause_info(figure->cause)->name,
                 where);
    return title;
}

static struct label format_value(const struct figure *figure, double value)
{
    return figure->statistic == STATISTIC_SHARE ? format_share(value, 1)
                                                : format_duration(llround(value));
}

static struct label format_step(const struct figure *figure, double step)
{
    struct label label;
    snprintf(label.text, sizeof(label.text), "%s%.60s", step < 0 ? "-" : "+",
             format_value(figure, fabs(step)).text);
    return label;
}

static struct label format_relative(const struct figure *figure)
{
    struct label label = {""};
    double percent = figure->a > 0 ? 100 * (figure->b - figure->a) / figure->a : 0;
    if (figure->a == 0 && figure->b > 0)
        return (struct label){"new"};
    if (percent >= 900)
        snprintf(label.text, sizeof(label.text), "×%.0f", figure->b / figure->a);
    else
        snprintf(label.text, sizeof(label.text), "%+.*f%%", fabs(percent) < 9.95, percent);
    return label;
}

struct figure_text figure_sentence(const struct figure *figure)
{
    struct figure_text sentence;
    snprintf(sentence.text, sizeof(sentence.text), "%.100s went from %.30s to %.30s (%.30s)",
             figure_title(figure).text, format_value(figure, figure->a).text,
             format_value(figure, figure->b).text, format_relative(figure).text);
    return sentence;
}

static bool is_shown(const struct figure *figure, const struct diffed_service *service)
{
    bool is_common = figure->operation && (figure->percent == 50 || figure->percent == 99) &&
                     figure->operation->totals.count * 10 >= service->a->summary->totals.count;
    return figure_changed(figure) || is_common || figure->subject == SUBJECT_TOTAL ||
           figure->subject == SUBJECT_SPIKES;
}

static void put_figure(struct grid *grid, const struct figure *figure)
{
    const struct terminal *terminal = grid->terminal;
    char interval[160] = "too few messages";
    if (figure->trend != TREND_TOO_FEW)
        snprintf(interval, sizeof(interval), "%s to %s", format_step(figure, figure->low).text,
                 format_step(figure, figure->high).text);
    GRID_CELLS(grid, figure_title(figure).text, format_value(figure, figure->a).text,
               format_value(figure, figure->b).text, format_relative(figure).text, interval);
    if (figure_changed(figure) || figure->trend == TREND_SLIGHT) {
        if (figure_changed(figure))
            terminal_ink(terminal, figure->trend == TREND_HIGHER ? INK_BAD : INK_GOOD);
        buffer_printf(terminal->out, "  %s", trend_names[figure->trend]);
        terminal_ink(terminal, INK_PLAIN);
    }
    grid_end_row(grid);
}

static void put_service_title(const struct terminal *terminal, const struct diffed_service *service)
{
    const struct service_summary *a = service->a->summary, *b = service->b->summary;
    buffer_puts(terminal->out, "\n");
    terminal_ink(terminal, INK_STRONG);
    if (a->name && b->name) {
        put_plain(terminal->out, a->name);
        buffer_puts(terminal->out, same_name(a->name, b->name) ? "" : " and ");
        put_plain(terminal->out, same_name(a->name, b->name) ? "" : b->name);
        buffer_puts(terminal->out, ": ");
    }
    buffer_printf(terminal->out, "%s and %s %s", format_count(a->totals.count).text,
                  format_count(b->totals.count).text, kind_info(a->kind)->many);
    terminal_ink(terminal, INK_PLAIN);
    buffer_puts(terminal->out, "\n");
}

static void put_service(const struct terminal *terminal, const struct diffed_service *service)
{
    struct grid_column columns[] = {COLUMN_APART("", 1),
                                    COLUMN_TIME("A"),
                                    COLUMN_TIME("B"),
                                    COLUMN_RIGHT("change", 8),
                                    COLUMN_RIGHT("B - A lies within", 24),
                                    {0}};
    struct grid grid = {terminal, columns, 0};
    size_t hidden = 0;
    for (size_t i = 0; i < service->figure_count; i++) {
        if (is_shown(&service->figures[i], service))
            column_fit(&columns[0], figure_title(&service->figures[i]).text, 0);
        else
            hidden++;
    }
    put_service_title(terminal, service);
    grid_heading(&grid, INK_FAINT);
    for (size_t i = 0; i < service->figure_count; i++)
        if (is_shown(&service->figures[i], service))
            put_figure(&grid, &service->figures[i]);
    if (hidden)
        buffer_printf(terminal->out, "  %zu %s of %sstages and causes did not clearly change.\n",
                      hidden, plural(hidden, "figure", "figures"),
                      service->a->operation_count > 1 ? "operations, " : "");
}

static void put_run(struct buffer *out, const char *letter, const struct diffed_run *run)
{
    const char *title = summary_fact(&run->summary, FACT_TITLE);
    buffer_printf(out, "%s  ", letter);
    put_plain(out, run->title);
    buffer_puts(out, title ? ": " : "");
    put_plain(out, title ? title : "");
    buffer_puts(out, run->summary.incomplete ? " (incomplete)\n" : "\n");
}

/* Each run's largest findings, with their spikes in both. */
static void put_findings(const struct terminal *terminal, const struct summary *own,
                         const struct summary *other, bool is_b)
{
    for (size_t i = 0; i < own->findings.count && i < FINDINGS_SHOWN; i++) {
        const struct finding *finding = &own->findings.each[i];
        const struct finding *match = findings_match(&other->findings, finding);
        if (!is_b && match && match < other->findings.each + FINDINGS_SHOWN)
            continue;
        uint64_t spikes[2] = {match ? match->spikes : 0, finding->spikes};
        struct buffer line = {0};
        buffer_printf(&line, "%s in A, %s in B. In %s, ", format_count(spikes[!is_b]).text,
                      format_count(spikes[is_b]).text, is_b ? "B" : "A");
        finding_text(&line, finding, own);
        terminal_words(terminal, "  - ", &line);
    }
}

static void put_conclusion(const struct terminal *terminal, const struct difference *difference)
{
    struct buffer *out = terminal->out;
    buffer_puts(out, "\n");
    terminal_ink(terminal, INK_STRONG);
    if (difference->change_count)
        buffer_printf(out, "%zu %s changed.", difference->change_count,
                      plural(difference->change_count, "figure", "figures"));
    else
        buffer_puts(out,
                    difference->settled_count ? "No clear change." : "Too few messages to tell.");
    terminal_ink(terminal, INK_PLAIN);
    buffer_printf(out, " The intervals hold together with %.0f%% confidence.\n",
                  100 * DIFFERENCE_CONFIDENCE);
    if (difference->main_change)
        terminal_paragraph(
            terminal, "The stage that moved most: ", figure_sentence(difference->main_change).text);
}

void difference_report(const struct terminal *terminal, const struct difference *difference)
{
    put_run(terminal->out, "A", &difference->a);
    put_run(terminal->out, "B", &difference->b);
    const char *filter = summary_fact(&difference->a.summary, FACT_FILTER);
    if (filter)
        terminal_paragraph(terminal, "only ", filter);
    for (size_t i = 0; i < difference->service_count; i++)
        put_service(terminal, &difference->services[i]);
    const struct summary *a = &difference->a.summary, *b = &difference->b.summary;
    buffer_puts(terminal->out, a->spikes || b->spikes ? "\nSpikes by their root\n" : "");
    put_findings(terminal, b, a, true);
    put_findings(terminal, a, b, false);
    buffer_puts(terminal->out, difference->warning_count ? "\nWarnings\n" : "");
    for (size_t i = 0; i < difference->warning_count; i++)
        terminal_paragraph(terminal, "  - ", difference->warnings[i].text);
    put_conclusion(terminal, difference);
}

static void json_amount(struct buffer *out, const char *name, const struct figure *figure,
                        double value, bool known)
{
    if (known && figure->statistic == STATISTIC_SHARE)
        json_real(out, name, value);
    else
        json_number_or_null(out, name, llround(value), known);
}

static void json_figure(struct buffer *out, const struct figure *figure,
                        const struct service_summary *service)
{
    static const char *const subjects[] = {[SUBJECT_TOTAL] = "total",
                                           [SUBJECT_STAGE] = "stage",
                                           [SUBJECT_SPIKES] = "spikes",
                                           [SUBJECT_CAUSE] = "cause",
                                           [SUBJECT_OPERATION] = "operation"};
    bool is_stage = figure->subject == SUBJECT_STAGE, is_cause = figure->subject == SUBJECT_CAUSE;
    json_open(out, NULL, "{");
    json_string(out, "kind", kind_info(service->kind)->name);
    json_string(out, "service", service->name);
    json_string(out, "of", subjects[figure->subject]);
    json_string(out, "operation", figure->operation ? figure->operation->name : NULL);
    json_string(out, "stage", is_stage ? stage_name(&figure->stage).text : NULL);
    json_string(out, "cause", is_cause ? cause_info(figure->cause)->name : NULL);
    json_string(out, "side", is_stage || is_cause ? side_info(figure->stage.side)->name : NULL);
    json_string(out, "statistic", statistic_name(figure).text);
    json_amount(out, "a", figure, figure->a, true);
    json_amount(out, "b", figure, figure->b, true);
    json_amount(out, "change", figure, figure->b - figure->a, true);
    json_amount(out, "low", figure, figure->low, figure->trend != TREND_TOO_FEW);
    json_amount(out, "high", figure, figure->high, figure->trend != TREND_TOO_FEW);
    json_string(out, "result", trend_names[figure->trend]);
    buffer_puts(out, "}");
}

static void json_figures(struct buffer *out, const char *name, const struct difference *difference,
                         bool changed)
{
    json_open(out, name, "[");
    for (size_t i = 0; i < difference->service_count; i++) {
        const struct diffed_service *service = &difference->services[i];
        for (size_t at = 0; at < service->figure_count; at++)
            if (figure_changed(&service->figures[at]) == changed)
                json_figure(out, &service->figures[at], service->a->summary);
    }
    buffer_puts(out, "]");
}

static void json_run(struct buffer *out, const char *name, const struct diffed_run *run)
{
    json_open(out, name, "{");
    json_string(out, "file", run->title);
    json_count(out, "messages", run->summary.messages);
    json_count(out, "spikes", run->summary.spikes);
    json_number(out, "lost", run->summary.tallies[TALLY_LOST]);
    findings_json(out, &run->summary);
    buffer_puts(out, "}");
}

void difference_json(struct buffer *out, const struct difference *difference)
{
    json_open(out, NULL, "{");
    json_number(out, "schema", SCHEMA);
    json_boolean(out, "changed", difference->change_count > 0);
    json_boolean(out, "complete",
                 !difference->a.summary.incomplete && !difference->b.summary.incomplete);
    json_real(out, "confidence", DIFFERENCE_CONFIDENCE);
    json_real(out, "tolerance", difference->tolerance);
    json_string(out, "rule", difference->a.summary.rule.text);
    json_run(out, "a", &difference->a);
    json_run(out, "b", &difference->b);
    json_figures(out, "changes", difference, true);
    json_figures(out, "unchanged", difference, false);
    json_open(out, "warnings", "[");
    for (size_t i = 0; i < difference->warning_count; i++)
        json_string(out, NULL, difference->warnings[i].text);
    buffer_puts(out, "]}\n");
}
