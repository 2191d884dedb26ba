#include "outputs/operations.h"

#include <stdlib.h>

#include "outputs/json_writer.h"
#include "outputs/text.h"

#define ROWS_SHOWN 10
#define NAME_CELL_MIN 9

static const char *title_of(const struct operation_row *row)
{
    return row->kind == ROW_UNNAMED ? "(no name)" : row->name;
}

/* The flags that all of its messages had, of those that set one apart. */
static unsigned flags_of(const struct operation_row *row)
{
    if (row->waits == row->messages)
        return OPERATION_WAITS;
    return row->set_ups == row->messages ? OPERATION_SETS_UP : 0;
}

static bool is_shown(const struct operation_table *table, size_t at)
{
    double own = operation_weight(table, table->rows[at]);
    size_t heavier = 0;
    for (size_t i = 0; i < table->count; i++) {
        double weight = operation_weight(table, table->rows[i]);
        heavier += weight > own || (weight == own && i < at);
    }
    return heavier < ROWS_SHOWN;
}

static struct label count_or_dash(uint64_t count)
{
    return count ? format_count(count) : (struct label){"-"};
}

static struct label time_or_dash(const struct histogram *times, double percent)
{
    return times->count ? format_duration(histogram_percentile(times, percent))
                        : (struct label){"-"};
}

static struct label tail_cell(const struct operation_row *row)
{
    if (flags_of(row))
        return flags_of(row) == OPERATION_WAITS ? (struct label){"(waits)"}
                                                : (struct label){"(set-up)"};
    return row->tail_share > 0 ? format_share(row->tail_share, 1) : (struct label){"-"};
}

/* A name that is too long for its column has a line to itself. */
static void put_row(struct grid *grid, const struct operation_row *row)
{
    const struct terminal *terminal = grid->terminal;
    const char *title = title_of(row);
    if (terminal_width(title) > abs(grid->columns[0].width)) {
        buffer_puts(terminal->out, "  ");
        put_plain(terminal->out, shorten_operation(title, terminal->columns - 3).text);
        buffer_puts(terminal->out, "\n");
        title = "";
    }
    struct histogram times = {0};
    terminal->out->failed |= !grouped_to_histogram(operation_times(row), &times);
    GRID_ROW(grid, title, format_count(row->messages).text, time_or_dash(&times, 50).text,
             time_or_dash(&times, 99).text, time_or_dash(&times, 100).text,
             count_or_dash(row->errors).text, count_or_dash(row->spikes).text, tail_cell(row).text);
    histogram_free(&times);
}

void operations_report(const struct terminal *terminal, const struct service_summary *service)
{
    const struct operation_table *table = service->operations;
    if (!table)
        return;
    struct grid_column columns[] = {COLUMN_APART("operation", NAME_CELL_MIN),
                                    COLUMN_RIGHT("count", 7),
                                    COLUMN_TIME("p50"),
                                    COLUMN_TIME("p99"),
                                    COLUMN_TIME("max"),
                                    COLUMN_RIGHT("errors", 8),
                                    COLUMN_RIGHT("spikes", 8),
                                    COLUMN_RIGHT("slowest 1%", 12),
                                    {0}};
    for (size_t i = 0; i < table->count; i++) {
        column_fit(&columns[1], format_count(table->rows[i]->messages).text, 2);
        column_fit(&columns[5], format_count(table->rows[i]->errors).text, 2);
        column_fit(&columns[6], format_count(table->rows[i]->spikes).text, 2);
    }
    int room = terminal->columns - 1 - columns[0].gap;
    for (const struct grid_column *column = columns + 1; column->title; column++)
        room -= column->width;
    for (size_t i = 0; i < table->count; i++)
        if (is_shown(table, i) && terminal_width(title_of(table->rows[i])) <= room)
            column_fit(&columns[0], title_of(table->rows[i]), 0);
    struct grid grid = {terminal, columns, 0};
    buffer_puts(terminal->out, "\n");
    grid_heading(&grid, INK_FAINT);
    for (size_t i = 0; i < table->count; i++)
        if (is_shown(table, i))
            put_row(&grid, table->rows[i]);
    if (table->count > ROWS_SHOWN)
        buffer_printf(terminal->out, "  %zu more %s in --json.\n", table->count - ROWS_SHOWN,
                      plural(table->count - ROWS_SHOWN, "is", "are"));
}

static void put_json_row(struct buffer *out, const struct operation_row *row)
{
    bool is_named = row->kind == ROW_NAMED, has_threshold = is_named && row->threshold_ns;
    struct histogram times = {0};
    out->failed |= !grouped_to_histogram(operation_times(row), &times);
    json_open(out, NULL, "{");
    json_string(out, "name", operation_name(row));
    json_string(out, "protocol", is_named ? protocol_name(row->protocol) : NULL);
    json_string(out, "role", role_name(flags_of(row)));
    json_count(out, "messages", row->messages);
    json_boolean(out, "complete", !row->is_partial);
    json_count(out, "waits", row->waits);
    json_count(out, "errors", row->errors);
    json_count(out, "spikes", row->spikes);
    json_number(out, "excess_ns", row->excess_ns);
    json_real(out, "tail_share", row->tail_share);
    json_string(out, "baseline",
                !has_threshold          ? NULL
                : row->has_own_baseline ? "operation"
                                        : "service");
    json_number_or_null(out, "threshold_ns", row->threshold_ns, has_threshold);
    json_number_or_null(out, "slowest", (int64_t)row->slowest_number, row->slowest_number);
    json_open(out, "total_ns", "{");
    json_statistics(out, &times);
    buffer_puts(out, "}}");
    histogram_free(&times);
}

void operations_json(struct buffer *out, const struct service_summary *service)
{
    json_open(out, "operations", "[");
    for (size_t i = 0; service->operations && i < service->operations->count; i++)
        put_json_row(out, service->operations->rows[i]);
    buffer_puts(out, "]");
}
