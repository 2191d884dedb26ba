#include "outputs/unfinished.h"

#include <string.h>

#include "outputs/text.h"

#define REQUESTS_SHOWN 20

static void put_request(const struct terminal *terminal, const struct unfinished_request *request,
                        int stage_width)
{
    const struct origin *origin = &request->origin;
    bool arrived = origin->kind == KIND_SERVED;
    terminal_cell(terminal, format_duration(request->age_ns).text, 10);
    buffer_printf(terminal->out, "  %-9s%-*s%-8s", outcome_name(request->outcome), stage_width,
                  stage_name(&request->stuck_in).text, kind_info(origin->kind)->name);
    /* A request that the program linked itself has no addresses. */
    if (origin->flow.local.ip_version || origin->flow.remote.ip_version)
        buffer_printf(terminal->out, "%s > %s",
                      endpoint_name(arrived ? &origin->flow.remote : &origin->flow.local).text,
                      endpoint_name(arrived ? &origin->flow.local : &origin->flow.remote).text);
    else if (origin->service)
        put_plain(terminal->out, origin->service);
    buffer_puts(terminal->out, "\n");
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
    size_t shown = min_size(unfinished->kept, REQUESTS_SHOWN), width = strlen("stuck in");
    for (size_t i = 0; i < shown; i++)
        width = max_size(width, strlen(stage_name(&unfinished->oldest[i].stuck_in).text));
    terminal_ink(terminal, INK_FAINT);
    buffer_printf(out, "\n%10s  %-9s%-*s%-8sflow", "age", "outcome", (int)width + 2, "stuck in",
                  "kind");
    terminal_ink(terminal, INK_PLAIN);
    buffer_puts(out, "\n");
    for (size_t i = 0; i < shown; i++)
        put_request(terminal, &unfinished->oldest[i], (int)width + 2);
    if (unfinished->total > shown)
        buffer_printf(out, "  The oldest %s are in --json, and all are in 'whylate export'.\n",
                      format_count(unfinished->kept).text);
}
