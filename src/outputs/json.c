#include "outputs/json.h"

#include <inttypes.h>

#include "outputs/text.h"

#define SCHEMA 1

/* Adds the comma, unless this is the first in its object or array. */
static void separate(struct buffer *out)
{
    uint8_t last = out->size ? out->data[out->size - 1] : '{';
    if (last != '{' && last != '[' && last != '\n')
        buffer_puts(out, ",");
}

static void key(struct buffer *out, const char *name)
{
    separate(out);
    put_json(out, name);
    buffer_puts(out, ":");
}

/* `name` is NULL inside an array. */
static void open_value(struct buffer *out, const char *name, const char *bracket)
{
    if (name)
        key(out, name);
    else
        separate(out);
    buffer_puts(out, bracket);
}

static void number_or_null(struct buffer *out, const char *name, int64_t value, bool known)
{
    key(out, name);
    if (known)
        buffer_decimal(out, value);
    else
        buffer_puts(out, "null");
}

static void number(struct buffer *out, const char *name, int64_t value)
{
    number_or_null(out, name, value, true);
}

static void count(struct buffer *out, const char *name, uint64_t value)
{
    if (value <= INT64_MAX) {
        number(out, name, (int64_t)value);
    } else {
        key(out, name);
        buffer_printf(out, "%" PRIu64, value);
    }
}

static void string(struct buffer *out, const char *name, const char *value)
{
    key(out, name);
    put_json(out, value);
}

static void boolean(struct buffer *out, const char *name, bool value)
{
    open_value(out, name, value ? "true" : "false");
}

static void wall_time(struct buffer *out, const struct summary *summary, int64_t time_ns,
                      bool known)
{
    string(out, "time",
           known && summary->has_clock
               ? format_wall_time(time_ns + summary->realtime_offset_ns).text
               : NULL);
}

static void statistics(struct buffer *out, const struct histogram *times)
{
    bool any = times->count > 0;
    number_or_null(out, "min", times->min, any);
    number_or_null(out, "mean", histogram_mean(times), any);
    number_or_null(out, "p50", histogram_percentile(times, 50), any);
    number_or_null(out, "p90", histogram_percentile(times, 90), any);
    number_or_null(out, "p99", histogram_percentile(times, 99), any);
    number_or_null(out, "p999", histogram_percentile(times, 99.9), any);
    number_or_null(out, "max", times->max, any);
}

static void stage_identity(struct buffer *out, const struct stage *stage)
{
    string(out, "name", stage_name(stage).text);
    string(out, "side", side_info(stage->side)->name);
    if (stage->flags & STAGE_RELATIVE)
        boolean(out, "relative", true);
}

static void totals_and_stages(struct buffer *out, const struct histogram *totals,
                              const struct stage_table *stages)
{
    open_value(out, "total_ns", "{");
    statistics(out, totals);
    buffer_puts(out, "}");
    open_value(out, "stages", "[");
    for (size_t i = 0; i < stages->count; i++) {
        open_value(out, NULL, "{");
        stage_identity(out, &stages->rows[i]->stage);
        count(out, "messages", stages->rows[i]->times.count);
        statistics(out, &stages->rows[i]->times);
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]");
}

static void blame_fields(struct buffer *out, const struct blame *blame)
{
    struct culprit_text culprit;
    string(out, "side", side_info(blame->side)->name);
    string(out, "stage", stage_name(&blame->stage).text);
    string(out, "cause", cause_info(blame->cause)->name);
    string(out, "culprit", culprit_text(blame, &culprit));
}

static void causes(struct buffer *out, const struct summary *summary)
{
    open_value(out, "causes", "[");
    for (size_t i = 0; i < summary->cause_count; i++) {
        const struct cause_row *row = &summary->causes[i];
        open_value(out, NULL, "{");
        blame_fields(out, &row->blame);
        count(out, "spikes", row->spikes);
        number(out, "excess_ns", row->excess_ns);
        number(out, "worst_excess_ns", row->worst_ns);
        string(out, "next_step", blame_next_step(&row->blame));
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]");
}

static void services(struct buffer *out, const struct summary *summary)
{
    open_value(out, "services", "[");
    for (size_t i = 0; i < summary->service_count; i++) {
        const struct service_summary *service = summary->services[i];
        open_value(out, NULL, "{");
        string(out, "kind", kind_info(service->kind)->name);
        string(out, "name", service->name);
        count(out, "messages", service->totals.count);
        count(out, "spikes", service->spikes);
        number(out, "threshold_ns", service->threshold_ns);
        totals_and_stages(out, &service->totals, &service->stages);
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]");
}

static void shifts(struct buffer *out, const struct summary *summary)
{
    open_value(out, "shifts", "[");
    for (size_t i = 0; i < summary->shift_count && i < SHIFTS_MAX; i++) {
        const struct shift *shift = &summary->shifts[i];
        open_value(out, NULL, "{");
        string(out, "kind", kind_info(shift->kind)->name);
        string(out, "service", shift->service);
        wall_time(out, summary, shift->start_ns, true);
        number(out, "start_ns", shift->start_ns);
        number(out, "before_ns", shift->before_ns);
        number(out, "after_ns", shift->after_ns);
        number(out, "size_ns", shift->after_ns - shift->before_ns);
        blame_fields(out, &shift->blame);
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]");
}

static void streams(struct buffer *out, const struct summary *summary)
{
    open_value(out, "streams", "[");
    for (size_t i = 0; i < summary->stream_count; i++) {
        const struct stream_totals *stream = &summary->streams[i];
        open_value(out, NULL, "{");
        string(out, "name", stream->name);
        string(out, "other_line", stream->other_line);
        for (size_t at = 0; at < (stream->other_line ? FIGURE_COUNT : FIGURE_WON); at++)
            count(out, stream_figure_name(at), stream->figures[at]);
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]");
}

static void notes(struct buffer *out, const char *name, const struct summary *summary, bool blind)
{
    open_value(out, name, "[");
    for (size_t i = 0; i < summary->note_count; i++) {
        if ((summary->notes[i].kind == NOTE_BLIND_SPOT) == blind) {
            separate(out);
            put_json(out, summary->notes[i].text);
        }
    }
    buffer_puts(out, "]");
}

void json_summary(struct buffer *out, const struct summary *summary)
{
    bool one_service = summary->service_count == 1;
    open_value(out, NULL, "{");
    number(out, "schema", SCHEMA);
    count(out, "messages", summary->messages);
    count(out, "spikes", summary->spikes);
    count(out, "episodes", summary->episodes);
    number(out, "lost", summary->tallies[TALLY_LOST]);
    number(out, "duplicates", summary->tallies[TALLY_DUPLICATE]);
    number(out, "reordered", summary->tallies[TALLY_REORDERED]);
    number(out, "gaps", summary->tallies[TALLY_GAP]);
    number(out, "wraps", summary->tallies[TALLY_WRAP]);
    number(out, "resets", summary->tallies[TALLY_RESET]);
    number(out, "socket_drops", summary->tallies[TALLY_SOCKET_DROP]);
    number(out, "lost_here", summary->tallies[TALLY_LOST_HERE]);
    number(out, "dropped_events", summary->tallies[TALLY_DROPPED]);
    number(out, "clock_steps", summary->tallies[TALLY_CLOCK_STEP]);
    boolean(out, "complete", !summary->incomplete);
    wall_time(out, summary, summary->first_ns, summary->messages > 0);
    number(out, "duration_ns", summary_duration(summary));
    string(out, "rule", summary->rule.text);
    number_or_null(out, "threshold_ns", one_service ? summary->services[0]->threshold_ns : 0,
                   one_service);
    totals_and_stages(out, &summary->totals, &summary->stages);
    causes(out, summary);
    services(out, summary);
    streams(out, summary);
    shifts(out, summary);
    notes(out, "warnings", summary, false);
    notes(out, "blind_spots", summary, true);
    open_value(out, "facts", "{");
    for (size_t i = 0; i < summary->fact_count; i++)
        string(out, summary->facts[i].key, summary->facts[i].value);
    buffer_puts(out, "}}\n");
}

static void verdict(struct buffer *out, const struct verdict *verdict)
{
    open_value(out, "verdict", verdict ? "{" : "null");
    if (!verdict)
        return;
    blame_fields(out, &verdict->main);
    number(out, "excess_ns", verdict->excess_ns);
    number(out, "explained_ns", verdict->main.explained_ns);
    boolean(out, "estimated", verdict->main.estimated);
    count(out, "episode", verdict->episode);
    boolean(out, "inherited", verdict->inherited);
    open_value(out, "others", "[");
    for (size_t i = 0; i < verdict->other_count; i++) {
        open_value(out, NULL, "{");
        blame_fields(out, &verdict->others[i]);
        number(out, "excess_ns", verdict->others[i].stage.ns);
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]}");
}

static void evidence(struct buffer *out, const struct message *message,
                     const struct evidence *piece)
{
    struct culprit_text culprit;
    struct blame named = {.culprit = piece->culprit,
                          .culprit_unrecorded = piece->flags & EVIDENCE_NO_CULPRIT};
    bool has_window = !(piece->flags & EVIDENCE_NO_WINDOW);
    open_value(out, NULL, "{");
    string(out, "cause", cause_info(piece->cause)->name);
    string(out, "host", (piece->flags & EVIDENCE_ON_PEER) ? "peer" : "local");
    string(out, "stage", stage_name(&message->stages[piece->stage]).text);
    number(out, "ns", piece->ns);
    boolean(out, "estimated", piece->flags & EVIDENCE_ESTIMATED);
    string(out, "culprit", culprit_text(&named, &culprit));
    number_or_null(out, "cpu", piece->cpu, piece->cpu >= 0);
    number_or_null(out, "start_ns", piece->start_ns, has_window);
    number_or_null(out, "end_ns", piece->end_ns, has_window);
    buffer_puts(out, "}");
}

static void endpoint(struct buffer *out, const char *name, const struct endpoint *endpoint)
{
    string(out, name, endpoint->ip_version ? endpoint_name(endpoint).text : NULL);
}

void json_message(struct buffer *out, const struct judged *judged, const struct summary *summary)
{
    const struct message *message = judged->message;
    const struct origin *origin = &message->origin;
    open_value(out, NULL, "{");
    count(out, "number", judged->number);
    string(out, "kind", kind_info(origin->kind)->name);
    wall_time(out, summary, message->start_ns, true);
    number(out, "start_ns", message->start_ns);
    number(out, "total_ns", message->total_ns);
    number_or_null(out, "pid", origin->pid, origin->pid);
    number_or_null(out, "tid", origin->tid, origin->tid);
    string(out, "service", origin->service);
    string(out, "transport", transport_name(origin->flow.transport));
    endpoint(out, "local", &origin->flow.local);
    endpoint(out, "remote", &origin->flow.remote);
    count(out, "sequence", message->sequence);
    if (message->place.order) {
        string(out, "order", order_name(message->place.order));
        number_or_null(out, "gap_ns", message->place.gap_ns, message->place.gap_ns >= 0);
        number_or_null(out, "behind_ns", message->place.behind_ns, message->place.behind_ns >= 0);
    }
    count(out, "bytes", message->bytes);
    count(out, "reply_bytes", message->reply_bytes);
    string(out, "link", link_name(message->link));
    string(out, "outcome", outcome_name(message->outcome));
    number(out, "bound_ns", message->bound_ns);
    open_value(out, "stages", "[");
    for (size_t i = 0; i < message->stage_count; i++) {
        open_value(out, NULL, "{");
        stage_identity(out, &message->stages[i]);
        number(out, "ns", message->stages[i].ns);
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]");
    open_value(out, "evidence", "[");
    for (size_t i = 0; i < message->evidence_count; i++)
        evidence(out, message, &message->evidence[i]);
    buffer_puts(out, "]");
    verdict(out, judged->verdict);
    buffer_puts(out, "}\n");
}
