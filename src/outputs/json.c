#include "outputs/json.h"

#include "outputs/findings.h"
#include "outputs/joined.h"
#include "outputs/json_writer.h"
#include "outputs/next_step.h"
#include "outputs/operations.h"
#include "outputs/patterns.h"
#include "outputs/text.h"

#define SCHEMA 1

static void wall_time(struct buffer *out, const struct summary *summary, int64_t time_ns,
                      bool known)
{
    json_string(out, "time",
                known && summary->has_clock
                    ? format_wall_time(time_ns + summary->realtime_offset_ns).text
                    : NULL);
}

static void totals_and_stages(struct buffer *out, const struct histogram *totals,
                              const struct stage_table *stages)
{
    json_open(out, "total_ns", "{");
    json_statistics(out, totals);
    buffer_puts(out, "}");
    json_open(out, "stages", "[");
    for (size_t i = 0; i < stages->count; i++) {
        json_open(out, NULL, "{");
        json_stage(out, &stages->rows[i]->stage);
        json_count(out, "messages", stages->rows[i]->times.count);
        json_statistics(out, &stages->rows[i]->times);
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]");
}

static void guesses(struct buffer *out, const struct guesses *guessed)
{
    json_open(out, "guessed", "{");
    json_count(out, "messages", guessed->messages);
    json_count(out, "unfinished", guessed->unfinished);
    json_open(out, "total_ns", "{");
    json_statistics(out, &guessed->totals);
    buffer_puts(out, "}}");
}

static void causes(struct buffer *out, const struct summary *summary)
{
    json_open(out, "causes", "[");
    for (size_t i = 0; i < summary->cause_count; i++) {
        const struct cause_row *row = &summary->causes[i];
        json_open(out, NULL, "{");
        json_blame(out, &row->blame);
        json_count(out, "spikes", row->spikes);
        json_number(out, "excess_ns", row->excess_ns);
        json_number(out, "worst_excess_ns", row->worst_ns);
        json_string(out, "next_step", next_step(&row->blame, summary));
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]");
}

static void services(struct buffer *out, const struct summary *summary)
{
    json_open(out, "services", "[");
    for (size_t i = 0; i < summary->service_count; i++) {
        const struct service_summary *service = summary->services[i];
        json_open(out, NULL, "{");
        json_string(out, "kind", kind_info(service->kind)->name);
        json_string(out, "name", service->name);
        json_boolean(out, "guessed", service->is_guessed);
        json_count(out, "messages", service_messages(service));
        json_count(out, "untimed", service->untimed);
        json_count(out, "waits", service->waits);
        json_count(out, "setups", service->set_ups);
        json_count(out, "spikes", service->spikes);
        json_number_or_null(out, "threshold_ns", service->threshold_ns, !service->is_guessed);
        totals_and_stages(out, &service->totals, &service->stages);
        operations_json(out, service);
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]");
}

static void shifts(struct buffer *out, const struct summary *summary)
{
    json_open(out, "shifts", "[");
    for (size_t i = 0; i < summary->shift_count && i < SHIFTS_MAX; i++) {
        const struct shift *shift = &summary->shifts[i];
        json_open(out, NULL, "{");
        json_string(out, "kind", kind_info(shift->kind)->name);
        json_string(out, "service", shift->service);
        wall_time(out, summary, shift->start_ns, true);
        json_number(out, "start_ns", shift->start_ns);
        json_number(out, "before_ns", shift->before_ns);
        json_number(out, "after_ns", shift->after_ns);
        json_number(out, "size_ns", shift->after_ns - shift->before_ns);
        json_blame(out, &shift->blame);
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]");
}

static void streams(struct buffer *out, const struct summary *summary)
{
    json_open(out, "streams", "[");
    for (size_t i = 0; i < summary->stream_count; i++) {
        const struct stream_totals *stream = &summary->streams[i];
        json_open(out, NULL, "{");
        json_string(out, "name", stream->name);
        json_string(out, "other_line", stream->other_line);
        for (size_t at = 0; at < (stream->other_line ? FIGURE_COUNT : FIGURE_WON); at++)
            json_count(out, stream_figure_name(at), stream->figures[at]);
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]");
}

static void endpoint(struct buffer *out, const char *name, const struct endpoint *endpoint)
{
    json_string(out, name, endpoint->ip_version ? endpoint_name(endpoint).text : NULL);
}

static void unfinished_requests(struct buffer *out, const struct summary *summary)
{
    json_open(out, "unfinished_requests", "[");
    for (size_t i = 0; i < summary->unfinished.kept; i++) {
        const struct unfinished_request *request = &summary->unfinished.oldest[i];
        json_open(out, NULL, "{");
        json_count(out, "number", request->number);
        json_string(out, "kind", kind_info(request->origin.kind)->name);
        wall_time(out, summary, request->start_ns, true);
        json_number(out, "age_ns", request->age_ns);
        json_string(out, "outcome", outcome_name(request->outcome));
        json_text(out, "operation", request->operation);
        json_string(out, "stage", stage_name(&request->stuck_in).text);
        endpoint(out, "local", &request->origin.flow.local);
        endpoint(out, "remote", &request->origin.flow.remote);
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]");
}

static void notes(struct buffer *out, const char *name, const struct summary *summary, bool blind)
{
    json_open(out, name, "[");
    for (size_t i = 0; i < summary->note_count; i++) {
        if ((summary->notes[i].kind == NOTE_BLIND_SPOT) == blind)
            json_string(out, NULL, summary->notes[i].text);
    }
    buffer_puts(out, "]");
}

void json_summary_fields(struct buffer *out, const struct summary *summary)
{
    const struct service_summary *only = summary_only_service(summary);
    json_number(out, "schema", SCHEMA);
    json_count(out, "messages", summary->messages);
    json_count(out, "untimed", summary->untimed);
    json_count(out, "waits", summary->waits);
    json_count(out, "setups", summary->set_ups);
    json_count(out, "spikes", summary->spikes);
    json_count(out, "episodes", summary->episodes);
    json_number(out, "lost", summary->tallies[TALLY_LOST]);
    json_number(out, "duplicates", summary->tallies[TALLY_DUPLICATE]);
    json_number(out, "reordered", summary->tallies[TALLY_REORDERED]);
    json_number(out, "gaps", summary->tallies[TALLY_GAP]);
    json_number(out, "wraps", summary->tallies[TALLY_WRAP]);
    json_number(out, "resets", summary->tallies[TALLY_RESET]);
    json_number(out, "socket_drops", summary->tallies[TALLY_SOCKET_DROP]);
    json_number(out, "lost_here", summary->tallies[TALLY_LOST_HERE]);
    json_number(out, "listen_overflows", summary->tallies[TALLY_LISTEN_OVERFLOW]);
    json_number(out, "framing_lost", summary->tallies[TALLY_FRAMING_LOST]);
    json_count(out, "unfinished", summary->unfinished.total);
    json_number(out, "dropped_events", summary->tallies[TALLY_DROPPED]);
    double seen = (double)summary->messages, left_out = (double)summary->messages_left_out;
    json_real(out, "sample_ratio", left_out > 0 ? seen / (seen + left_out) : 1);
    json_number(out, "clock_steps", summary->tallies[TALLY_CLOCK_STEP]);
    json_boolean(out, "complete", !summary->incomplete);
    wall_time(out, summary, summary->first_ns, summary->messages > 0);
    json_number(out, "duration_ns", summary_duration(summary));
    json_string(out, "rule", summary->rule.text);
    json_number_or_null(out, "threshold_ns", only ? only->threshold_ns : 0, only);
    totals_and_stages(out, &summary->totals, &summary->stages);
    guesses(out, &summary->guessed);
    causes(out, summary);
    services(out, summary);
    streams(out, summary);
    unfinished_requests(out, summary);
    shifts(out, summary);
    patterns_json(out, summary);
    joined_json(out, summary->joins);
    notes(out, "warnings", summary, false);
    notes(out, "blind_spots", summary, true);
    json_open(out, "facts", "{");
    for (size_t i = 0; i < summary->fact_count; i++)
        json_string(out, summary->facts[i].key, summary->facts[i].value);
    buffer_puts(out, "}");
    findings_json(out, summary);
}

void json_summary(struct buffer *out, const struct summary *summary)
{
    json_open(out, NULL, "{");
    json_summary_fields(out, summary);
    buffer_puts(out, "}\n");
}

static void verdict(struct buffer *out, const struct verdict *verdict)
{
    json_open(out, "verdict", verdict ? "{" : "null");
    if (!verdict)
        return;
    json_blame(out, &verdict->main);
    json_number(out, "excess_ns", verdict->excess_ns);
    json_number(out, "explained_ns", verdict->main.explained_ns);
    json_boolean(out, "estimated", verdict->main.estimated);
    json_count(out, "episode", verdict->episode);
    json_boolean(out, "inherited", verdict->main.inherited);
    json_open(out, "others", "[");
    for (size_t i = 0; i < verdict->other_count; i++) {
        json_open(out, NULL, "{");
        json_blame(out, &verdict->others[i]);
        json_number(out, "excess_ns", verdict->others[i].stage.ns);
        json_boolean(out, "inherited", verdict->others[i].inherited);
        json_waits(out, &verdict->others[i]);
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]");
    json_chain(out, verdict);
    buffer_puts(out, "}");
}

static void evidence_links(struct buffer *out, const struct evidence *piece, uint64_t other)
{
    struct blame blame = {0};
    blame_evidence(&blame, piece);
    blame.behind = blame.inherited ? other : 0;
    blame.holder_number = blame.inherited ? 0 : other;
    json_boolean(out, "inherited", blame.inherited);
    json_waits(out, &blame);
    json_number_or_null(out, "callee", (int64_t)other,
                        other && piece->cause == CAUSE_UPSTREAM && !blame.inherited);
}

static void evidence(struct buffer *out, const struct judged *judged, const struct evidence *piece)
{
    const struct message *message = judged->message;
    struct culprit_text culprit;
    bool has_window = !(piece->flags & EVIDENCE_NO_WINDOW);
    json_open(out, NULL, "{");
    json_string(out, "cause", cause_info(piece->cause)->name);
    json_string(out, "host", (piece->flags & EVIDENCE_ON_PEER) ? "peer" : "local");
    json_string(out, "stage", stage_name(&message->stages[piece->stage]).text);
    json_number(out, "ns", piece->ns);
    json_boolean(out, "estimated", piece->flags & EVIDENCE_ESTIMATED);
    json_string(out, "culprit", evidence_culprit_text(piece, &culprit));
    json_number_or_null(out, "cpu", piece->cpu, piece->cpu >= 0);
    json_number_or_null(out, "start_ns", piece->start_ns, has_window);
    json_number_or_null(out, "end_ns", piece->end_ns, has_window);
    evidence_links(out, piece, chains_number(judged->chains, piece->other));
    buffer_puts(out, "}");
}

void json_message(struct buffer *out, const struct judged *judged, const struct summary *summary)
{
    const struct message *message = judged->message;
    const struct origin *origin = &message->origin;
    json_open(out, NULL, "{");
    json_count(out, "number", judged->number);
    json_string(out, "kind", kind_info(origin->kind)->name);
    wall_time(out, summary, message->start_ns, true);
    json_number(out, "start_ns", message->start_ns);
    json_number_or_null(out, "total_ns", message->total_ns, message_has_total(message));
    json_number_or_null(out, "pid", origin->pid, origin->pid);
    json_number_or_null(out, "tid", origin->tid, origin->tid);
    json_string(out, "service", origin->service);
    json_string(out, "transport", transport_name(origin->flow.transport));
    endpoint(out, "local", &origin->flow.local);
    endpoint(out, "remote", &origin->flow.remote);
    json_count(out, "sequence", message->sequence);
    if (message->place.order) {
        json_string(out, "order", order_name(message->place.order));
        json_number_or_null(out, "gap_ns", message->place.gap_ns, message->place.gap_ns >= 0);
        json_number_or_null(out, "behind_ns", message->place.behind_ns,
                            message->place.behind_ns >= 0);
    }
    json_count(out, "bytes", message->bytes);
    json_count(out, "reply_bytes", message->reply_bytes);
    json_string(out, "link", link_name(message->link));
    if (message->flags & MESSAGE_HAS_ID)
        json_count(out, "id", message->id);
    json_string(out, "outcome", outcome_name(message->outcome));
    json_request(out, message);
    json_number(out, "bound_ns", message->bound_ns);
    json_open(out, "stages", "[");
    for (size_t i = 0; i < message->stage_count; i++) {
        json_open(out, NULL, "{");
        json_stage(out, &message->stages[i]);
        json_number(out, "ns", message->stages[i].ns);
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]");
    json_open(out, "evidence", "[");
    for (size_t i = 0; i < message->evidence_count; i++)
        evidence(out, judged, &message->evidence[i]);
    buffer_puts(out, "]");
    if (message->flags & MESSAGE_EVIDENCE_SKIPPED)
        json_boolean(out, "evidence_skipped", true);
    verdict(out, judged->verdict);
    buffer_puts(out, "}\n");
}
