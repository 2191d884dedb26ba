#include "outputs/unfinished.h"

#include "outputs/text.h"

#define REQUESTS_SHOWN 20

static void put_request(struct grid *grid, const struct unfinished_request *request)
{
    const struct terminal *terminal = grid->terminal;
    const struct origin *origin = &request->origin;
    bool arrived = origin->kind == KIND_SERVED;
    GRID_CELLS(grid, format_duration(request->age_ns).text, outcome_name(request->outcome),
               stage_name(&request->stuck_in).text, kind_info(origin->kind)->name);
    /* A request that the program linked itself has no addresses. */
    if (origin->flow.local.ip_version || origin->flow.remote.ip_version)
        buffer_printf(terminal->out, "%s > %s",
                      endpoint_name(arrived ? &origin->flow.remote : &origin->flow.local).text,
                      endpoint_name(arrived ? &origin->flow.local : &origin->flow.remote).text);
    else if (origin->service)
        put_plain(terminal->out, origin->service);
    if (request->operation[0]) {
        buffer_puts(terminal->out, "  ");
        put_plain(terminal->out, shorten_operation(request->operation, OPERATION_IN_TEXT).text);
    }
    grid_end_row(grid);
}

void report_unfinished(const struct terminal *terminal, const struct unfinished *unfinished)
{
    struct buffer *out = terminal->out;
    if (unfinished->total == 0)
        return;
    buffer_printf(out, "\n%s %s never finished", format_count(unfinished->total).text,
                  plural(unfinished->total, "request", "requests"));
    const char *lead = ":";
    for (size_t outcome = 0; outcome < OUTCOME_COUNT; outcome++) {
        if (unfinished->counts[outcome] == 0)
            continue;
        buffer_printf(out, "%s %s %s", lead, format_count(unfinished->counts[outcome]).text,
                      outcome_name(outcome));
        lead = ",";
    }
    struct grid_column columns[] = {COLUMN_TIME("age"),          COLUMN_APART("outcome", 9),
                                    COLUMN_LEFT("stuck in", 10), COLUMN_LEFT("kind", 8),
                                    COLUMN_LEFT("flow", 0),      {0}};
    struct grid grid = {terminal, columns, 0};
    size_t shown = min_size(unfinished->kept, REQUESTS_SHOWN);
    for (size_t i = 0; i < shown; i++)
        column_fit(&columns[2], stage_name(&unfinished->oldest[i].stuck_in).text, 2);
    terminal_ink(terminal, INK_FAINT);
    grid_end_row(&grid);
    grid_titles(&grid);
    terminal_ink(terminal, INK_PLAIN);
    grid_end_row(&grid);
    for (size_t i = 0; i < shown; i++)
        put_request(&grid, &unfinished->oldest[i]);
    if (unfinished->total > shown)
        buffer_printf(out, "  The oldest %s are in --json, and all are in 'whylate export'.\n",
                      format_count(unfinished->kept).text);
}
