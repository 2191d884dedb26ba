#include "outputs/prometheus.h"

#include <inttypes.h>
#include <stdio.h>

#include "outputs/text.h"

#define PREFIX "whylate_"
#define LAST_EDGE_NS (10 * SECOND)

/* Bucket edges are these steps in each decade, from a microsecond up. Each list ends in 0. */
static const int64_t fine_steps[] = {1000, 2500, 5000, 0}, coarse_steps[] = {1000, 0};

struct page {
    struct buffer *out;
    const char *name;     /* of the family being written */
    struct buffer labels; /* with no braces, each followed by a comma */
};

static void family(struct page *page, const char *name, const char *type, const char *help)
{
    page->name = name;
    page->labels.size = 0;
    buffer_printf(page->out, "# HELP " PREFIX "%s %s\n# TYPE " PREFIX "%s %s\n", name, help, name,
                  type);
}

static void label(struct page *page, const char *name, const char *value)
{
    struct buffer plain = {0};
    put_plain(&plain, value ? value : "");
    buffer_printf(&page->labels, "%s=\"", name);
    for (size_t i = 0; i < plain.size; i++) {
        if (plain.data[i] == '"' || plain.data[i] == '\\')
            buffer_puts(&page->labels, "\\");
        buffer_add(&page->labels, &plain.data[i], 1);
    }
    buffer_puts(&page->labels, "\",");
    buffer_free(&plain);
}

static void label_service(struct page *page, const struct service_summary *service)
{
    page->labels.size = 0;
    label(page, "kind", kind_info(service->kind)->name);
    label(page, "service", service->name);
}

static void begin_sample(struct page *page, const char *suffix)
{
    buffer_printf(page->out, PREFIX "%s%s", page->name, suffix);
    if (page->labels.size)
        buffer_printf(page->out, "{%.*s}", (int)page->labels.size - 1,
                      (const char *)page->labels.data);
}

static void count(struct page *page, const char *suffix, uint64_t value)
{
    begin_sample(page, suffix);
    buffer_printf(page->out, " %" PRIu64 "\n", value);
}

static void seconds(struct page *page, const char *suffix, double ns)
{
    begin_sample(page, suffix);
    buffer_printf(page->out, " %.9f\n", ns / 1e9);
}

static void bucket(struct page *page, const char *edge, uint64_t value)
{
    size_t size = page->labels.size;
    buffer_printf(&page->labels, "le=\"%s\",", edge);
    count(page, "_bucket", value);
    page->labels.size = size;
}

static void histogram(struct page *page, const struct histogram *times, const int64_t *steps)
{
    struct histogram_bucket next = {0};
    bool more = histogram_next(times, &next);
    uint64_t below = 0;
    for (int64_t decade = 1; decade * steps[0] <= LAST_EDGE_NS; decade *= 10) {
        for (const int64_t *step = steps; *step && decade * *step <= LAST_EDGE_NS; step++) {
            char edge[24];
            for (; more && next.value <= decade * *step; more = histogram_next(times, &next))
                below += next.count;
            snprintf(edge, sizeof(edge), "%g", (double)(decade * *step) / 1e9);
            bucket(page, edge, below);
        }
    }
    bucket(page, "+Inf", times->count);
    seconds(page, "_sum", times->sum);
    count(page, "_count", times->count);
}

static void put_durations(struct page *page, const struct service_summary *service)
{
    histogram(page, &service->totals, fine_steps);
}

static void put_stages(struct page *page, const struct service_summary *service)
{
    for (size_t i = 0; i < service->stages.count; i++) {
        const struct stage_row *row = service->stages.rows[i];
        label_service(page, service);
        label(page, "stage", stage_name(&row->stage).text);
        label(page, "side", side_info(row->stage.side)->name);
        histogram(page, &row->times, coarse_steps);
    }
}

static void put_blames(struct page *page, const struct service_summary *service, bool as_time)
{
    for (size_t side = 0; side < SIDE_COUNT; side++) {
        for (size_t cause = 0; cause < CAUSE_COUNT; cause++) {
            const struct spike_tally *tally = &service->blames[side][cause];
            /* One series is always there, so that a service with no spikes has a rate of 0. */
            if (!tally->spikes && (side != SIDE_UNKNOWN || cause != CAUSE_UNKNOWN))
                continue;
            label_service(page, service);
            label(page, "side", side_info(side)->name);
            label(page, "cause", cause_info(cause)->name);
            if (as_time)
                seconds(page, "", (double)tally->excess_ns);
            else
                count(page, "", tally->spikes);
        }
    }
}

static void put_spikes(struct page *page, const struct service_summary *service)
{
    put_blames(page, service, false);
}

static void put_excess(struct page *page, const struct service_summary *service)
{
    put_blames(page, service, true);
}

static void put_threshold(struct page *page, const struct service_summary *service)
{
    seconds(page, "", (double)service->threshold_ns);
}

static void put_shifts(struct page *page, const struct service_summary *service)
{
    count(page, "", service->shifts);
}

enum operation_figure {
    OF_DURATIONS,
    OF_MESSAGES,
    OF_ERRORS,
    OF_SPIKES,
};

static void put_operation(struct page *page, const struct operation_row *row,
                          enum operation_figure figure)
{
    struct histogram times = {0};
    label(page, "operation", row->name);
    if (figure != OF_DURATIONS) {
        count(page, "",
              figure == OF_MESSAGES ? row->messages
              : figure == OF_ERRORS ? row->errors
                                    : row->spikes);
    } else if (row->totals.count) {
        page->out->failed |= !grouped_to_histogram(&row->totals, &times);
        histogram(page, &times, fine_steps);
        histogram_free(&times);
    }
}

/* Families of their own, so that no sum over an older one counts a message twice. */
static void put_operations(struct page *page, const struct summary *summary)
{
    static const char *const families[][3] = {
        [OF_DURATIONS] = {"operation_duration_seconds", "histogram",
                          "The whole time, by operation; no waits by design or set-ups."},
        [OF_MESSAGES] = {"operation_messages_total", "counter", "All messages, by operation."},
        [OF_ERRORS] = {"operation_errors_total", "counter", "Those whose status was an error."},
        [OF_SPIKES] = {"operation_spikes_total", "counter", "Those that were late."},
    };
    for (size_t figure = 0; figure < ARRAY_SIZE(families); figure++) {
        family(page, families[figure][0], families[figure][1], families[figure][2]);
        for (size_t i = 0; i < summary->service_count; i++) {
            const struct operation_table *table = summary->services[i]->operations;
            for (size_t at = 0; table && at < table->count; at++) {
                label_service(page, summary->services[i]);
                /* Those messages were counted already, under their own operation. */
                if (table->rows[at]->kind != ROW_DISPLACED)
                    put_operation(page, table->rows[at], figure);
            }
        }
    }
}

static void put_services(struct page *page, const struct summary *summary)
{
    static const struct {
        const char *name, *type, *help;
        void (*put)(struct page *page, const struct service_summary *service);
        bool is_of_guesses; /* apart, so that no sum over a family mixes them with sure ones */
    } families[] = {
        {"message_duration_seconds", "histogram", "The whole time of each message.", put_durations,
         false},
        {"stage_duration_seconds", "histogram", "The time of each stage.", put_stages, false},
        {"spikes_total", "counter", "Late messages, by side and cause.", put_spikes, false},
        {"spike_excess_seconds_total", "counter", "Their time above the median.", put_excess,
         false},
        {"spike_threshold_seconds", "gauge", "What is a spike now.", put_threshold, false},
        {"shifts_total", "counter", "Lasting changes of the median.", put_shifts, false},
        {"guessed_duration_seconds", "histogram", "The time of messages whose pairing is a guess.",
         put_durations, true},
    };
    for (size_t at = 0; at < ARRAY_SIZE(families); at++) {
        family(page, families[at].name, families[at].type, families[at].help);
        for (size_t i = 0; i < summary->service_count; i++) {
            /* Those messages were counted already, under their own service. */
            if (summary->services[i]->entry->pool != POOL_DISPLACED &&
                summary->services[i]->is_guessed == families[at].is_of_guesses) {
                label_service(page, summary->services[i]);
                families[at].put(page, summary->services[i]);
            }
        }
    }
}

enum root_figure {
    ROOT_SPIKES,
    ROOT_VICTIMS,
    ROOT_EXCESS,
};

static void put_root(struct page *page, const struct root_tally *tally, enum cause cause,
                     enum reason reason, enum root_figure figure)
{
    if (!tally->spikes && cause != CAUSE_UNKNOWN)
        return;
    page->labels.size = 0;
    label(page, "cause", cause_info(cause)->name);
    label(page, "reason", reason_info(reason)->name);
    if (figure == ROOT_EXCESS)
        seconds(page, "", (double)tally->excess_ns);
    else
        count(page, "", figure == ROOT_SPIKES ? tally->spikes : tally->victims);
}

/* Culprits have no bound, so they are no label. */
static void put_roots(struct page *page, const struct findings *findings)
{
    static const char *const families[][2] = {
        [ROOT_SPIKES] = {"root_spikes_total", "Late messages, by their root's cause and reason."},
        [ROOT_VICTIMS] = {"root_victims_total", "Those that only waited behind the root."},
        [ROOT_EXCESS] = {"root_excess_seconds_total", "Their excess, counted at one tier only."},
    };
    for (size_t figure = 0; figure < ARRAY_SIZE(families); figure++) {
        family(page, families[figure][0], "counter", families[figure][1]);
        for (size_t cause = 0; cause < CAUSE_COUNT; cause++)
            put_root(page, &findings->by_cause[cause], cause, REASON_NONE, figure);
        for (size_t reason = REASON_NONE + 1; reason < REASON_COUNT; reason++)
            put_root(page, &findings->by_reason[reason], reason_info(reason)->cause, reason,
                     figure);
    }
}

static void end_page(struct page *page)
{
    page->out->failed |= page->labels.failed;
    buffer_free(&page->labels);
}

void prometheus_summary(struct buffer *out, const struct summary *summary)
{
    struct page page = {.out = out};
    put_services(&page, summary);
    put_operations(&page, summary);
    put_roots(&page, &summary->findings);
    family(&page, "unfinished_requests_total", "counter", "Requests that got no whole reply.");
    for (size_t outcome = OUTCOME_OK + 1; outcome < OUTCOME_COUNT; outcome++) {
        page.labels.size = 0;
        label(&page, "outcome", outcome_name(outcome));
        count(&page, "", summary->unfinished.counts[outcome]);
    }
    family(&page, "listen_overflows_total", "counter", "Packets dropped by full accept queues.");
    count(&page, "", (uint64_t)summary->tallies[TALLY_LISTEN_OVERFLOW]);
    family(&page, "framing_lost_total", "counter", "Times that a protocol's framing was lost.");
    count(&page, "", (uint64_t)summary->tallies[TALLY_FRAMING_LOST]);
    family(&page, "dropped_events_total", "counter", "Kernel events that whylate itself lost.");
    count(&page, "", (uint64_t)summary->tallies[TALLY_DROPPED]);
    family(&page, "sample_ratio", "gauge", "The share of flows that is followed now.");
    begin_sample(&page, "");
    buffer_printf(out, " %g\n", 1 / (double)(summary->flows_left_out + 1));
    family(&page, "build_info", "gauge", "Always 1.");
    label(&page, "version", WHYLATE_VERSION);
    count(&page, "", 1);
    end_page(&page);
}

void prometheus_recorder(struct buffer *out, bool is_up, int64_t bytes)
{
    struct page page = {.out = out};
    family(&page, "recorder_up", "gauge", "Whether the flight recorder's last write worked.");
    count(&page, "", is_up);
    family(&page, "recorder_bytes", "gauge", "The disk space that its files take.");
    count(&page, "", (uint64_t)bytes);
    end_page(&page);
}
