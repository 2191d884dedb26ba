#include "outputs/comparison.h"

#include <stdio.h>

#include "outputs/json_writer.h"
#include "outputs/text.h"

#define THREADS_WIDTH 7
#define POLICY_WIDTH 9
#define CELL_WIDTH 10
#define STAGE_WIDTH 30

static void print_title(const struct terminal *terminal, const struct comparison *comparison)
{
    struct buffer *out = terminal->out;
    if (comparison->command) {
        put_plain(out, comparison->command);
    } else {
        buffer_printf(out, "%s requests at depth %zu to ", comparison->workload, comparison->depth);
        put_plain(out, comparison->peer ? comparison->peer : "loopback");
    }
    if (comparison->delay_ns)
        buffer_printf(out, ", delayed by %s", format_duration(comparison->delay_ns).text);
    buffer_printf(out, ", on CPU %s%s\n\n", comparison->cpus.text,
                  comparison->is_emulated ? " (emulated)" : "");
}

static void print_headings(const struct terminal *terminal, const struct comparison *comparison)
{
    static const char *const headings[] = {"a second", "p50", "p90", "p99", "p99.9", "max"};
    terminal_ink(terminal, INK_STRONG);
    buffer_puts(terminal->out, "threads  policy   ");
    for (size_t i = 0; i < ARRAY_SIZE(headings); i++)
        terminal_cell(terminal, headings[i], CELL_WIDTH);
    if (comparison->rows[0].trial.neighbour_fair_share > 0)
        buffer_puts(terminal->out, "  neighbour's share");
    buffer_puts(terminal->out, comparison->command ? "  service" : "");
    terminal_ink(terminal, INK_PLAIN);
    buffer_puts(terminal->out, "\n");
}

static void print_service(const struct terminal *terminal, const struct comparison_row *row)
{
    buffer_printf(terminal->out, "%s ", kind_info(row->kind)->name);
    put_plain(terminal->out, row->service);
}

static void print_row(const struct terminal *terminal, const struct comparison_row *row,
                      bool names_service)
{
    const struct trial_facts *trial = &row->trial;
    const int64_t times_ns[] = {row->p50_ns, row->p90_ns, row->p99_ns, row->p999_ns, row->max_ns};
    terminal_cell(terminal, trial->threads ? format_count(trial->threads).text : "-",
                  THREADS_WIDTH);
    buffer_puts(terminal->out, "  ");
    terminal_cell(terminal, policy_name(trial->policy), -POLICY_WIDTH);
    terminal_cell(terminal, format_count((uint64_t)(row->per_second + 0.5)).text, CELL_WIDTH);
    for (size_t i = 0; i < ARRAY_SIZE(times_ns); i++)
        terminal_cell(terminal, format_duration(times_ns[i]).text, CELL_WIDTH);
    if (trial->neighbour_fair_share > 0)
        buffer_printf(terminal->out, "  %.2f× fair",
                      trial->neighbour_share / trial->neighbour_fair_share);
    if (names_service) {
        buffer_puts(terminal->out, "  ");
        print_service(terminal, row);
    }
    buffer_puts(terminal->out, "\n");
}

/* The trials that one table of stages compares. A command's ports may differ each time. */
static bool same_group(const struct comparison_row *a, const struct comparison_row *b)
{
    return a->trial.threads == b->trial.threads && a->kind == b->kind && a->rank == b->rank;
}

static const struct stage *find_stage(const struct band *band, const struct stage *stage)
{
    for (size_t i = 0; i < band->stage_count; i++)
        if (stage_key(&band->stages[i]) == stage_key(stage))
            return &band->stages[i];
    return NULL;
}

struct group {
    size_t count;
    const struct comparison_row *rows[POLICY_COUNT];
};

static void print_stage(const struct terminal *terminal, const struct group *group,
                        const struct stage *stage)
{
    char name[96];
    bool has_side = stage->side != SIDE_UNKNOWN && stage->first != STAGE_REMOTE;
    snprintf(name, sizeof(name), "  %s%s%s", stage_name(stage).text, has_side ? ", " : "",
             has_side ? side_info(stage->side)->title : "");
    terminal_cell(terminal, name, -STAGE_WIDTH);
    for (size_t i = 0; i < group->count; i++) {
        const struct stage *own = find_stage(&group->rows[i]->tail, stage);
        terminal_cell(terminal, own ? format_duration(own->ns).text : "-", CELL_WIDTH);
    }
    buffer_puts(terminal->out, "\n");
}

static bool is_first_with(const struct group *group, size_t index, const struct stage *stage)
{
    for (size_t i = 0; i < index; i++)
        if (find_stage(&group->rows[i]->tail, stage))
            return false;
    return true;
}

static void print_group(const struct terminal *terminal, const struct group *group,
                        bool names_service)
{
    const struct comparison_row *first = group->rows[0];
    terminal_ink(terminal, INK_STRONG);
    buffer_printf(terminal->out, "\nStage means of the slowest %g%%", TAIL_PERCENT);
    if (first->trial.threads)
        buffer_printf(terminal->out, ", %zu thread%s", first->trial.threads,
                      plural(first->trial.threads, "", "s"));
    if (names_service) {
        buffer_puts(terminal->out, ", ");
        print_service(terminal, first);
    }
    buffer_printf(terminal->out, "\n%*s", STAGE_WIDTH, "");
    for (size_t i = 0; i < group->count; i++)
        terminal_cell(terminal, policy_name(group->rows[i]->trial.policy), CELL_WIDTH);
    terminal_ink(terminal, INK_PLAIN);
    buffer_puts(terminal->out, "\n");
    for (size_t i = 0; i < group->count; i++) {
        const struct band *tail = &group->rows[i]->tail;
        for (size_t at = 0; at < tail->stage_count; at++)
            if (is_first_with(group, i, &tail->stages[at]))
                print_stage(terminal, group, &tail->stages[at]);
    }
}

static void print_stages(const struct terminal *terminal, const struct comparison *comparison)
{
    const struct comparison_row *rows = comparison->rows;
    for (size_t first = 0; first < comparison->row_count; first++) {
        struct group group = {0};
        for (size_t i = 0; i < comparison->row_count && group.count < POLICY_COUNT; i++)
            if (same_group(&rows[first], &rows[i]))
                group.rows[group.count++] = &rows[i];
        if (group.rows[0] == &rows[first])
            print_group(terminal, &group, comparison->command != NULL);
    }
}

void comparison_print(const struct terminal *terminal, const struct comparison *comparison)
{
    if (comparison->row_count) {
        print_title(terminal, comparison);
        print_headings(terminal, comparison);
    }
    for (size_t i = 0; i < comparison->row_count; i++)
        print_row(terminal, &comparison->rows[i], comparison->command != NULL);
    print_stages(terminal, comparison);
    if (!comparison->is_complete)
        buffer_puts(terminal->out, "\nThe comparison ended before its last trial.\n");
}

static void put_stages(struct buffer *out, const struct comparison_row *row)
{
    json_open(out, "stages", "[");
    for (size_t i = 0; i < row->all.stage_count; i++) {
        json_open(out, NULL, "{");
        json_stage(out, &row->all.stages[i]);
        json_number(out, "mean_ns", row->all.stages[i].ns);
        json_number(out, "tail_ns", row->tail.stages[i].ns);
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]");
}

static void put_row(struct buffer *out, const struct comparison_row *row)
{
    const struct trial_facts *trial = &row->trial;
    json_open(out, NULL, "{");
    json_string(out, "policy", policy_name(trial->policy));
    json_number_or_null(out, "threads", (int64_t)trial->threads, trial->threads > 0);
    json_string(out, "kind", kind_info(row->kind)->name);
    json_string(out, "service", row->service);
    json_number(out, "duration_ns", trial->duration_ns);
    json_count(out, "messages", row->messages);
    buffer_printf(out, ",\"per_second\":%.1f", row->per_second);
    json_open(out, "total_ns", "{");
    json_number(out, "min", row->min_ns);
    json_number(out, "mean", row->all.total_ns);
    json_number(out, "p50", row->p50_ns);
    json_number(out, "p90", row->p90_ns);
    json_number(out, "p99", row->p99_ns);
    json_number(out, "p999", row->p999_ns);
    json_number(out, "max", row->max_ns);
    buffer_puts(out, "}");
    json_number(out, "tail_ns", row->tail.total_ns);
    put_stages(out, row);
    json_key(out, "neighbour");
    if (trial->neighbour_fair_share > 0)
        buffer_printf(out, "{\"share\":%.6f,\"fair_share\":%.6f}", trial->neighbour_share,
                      trial->neighbour_fair_share);
    else
        buffer_puts(out, "null");
    json_number(out, "handed_back_ns", trial->handed_back_ns);
    buffer_puts(out, "}");
}

void comparison_json(struct buffer *out, const struct comparison *comparison)
{
    json_open(out, NULL, "{");
    json_number(out, "schema", 1);
    json_boolean(out, "complete", comparison->is_complete);
    json_boolean(out, "emulated", comparison->is_emulated);
    json_string(out, "workload", comparison->workload);
    json_string(out, "peer", comparison->peer);
    json_string(out, "cpu", comparison->cpus.text);
    json_number_or_null(out, "depth", (int64_t)comparison->depth, !comparison->command);
    json_number(out, "delay_ns", comparison->delay_ns);
    buffer_printf(out, ",\"tail_percent\":%g", TAIL_PERCENT);
    json_open(out, "results", "[");
    for (size_t i = 0; i < comparison->row_count; i++)
        put_row(out, &comparison->rows[i]);
    buffer_puts(out, "]");
    json_open(out, "warnings", "[");
    for (size_t i = 0; i < comparison->warning_count; i++)
        json_string(out, NULL, comparison->warnings[i]);
    buffer_puts(out, "]}\n");
}
