#include "outputs/html.h"

#include <string.h>

#include "outputs/conclusion.h"
#include "outputs/explain.h"
#include "outputs/json.h"
#include "outputs/json_writer.h"
#include "outputs/line.h"
#include "outputs/patterns.h"
#include "outputs/tail_table.h"
#include "outputs/text.h"

/* Spikes are added while the page is smaller than this. */
#define PAGE_BYTES 4500000

#define CONCLUSION_MARK "@conclusion@"
#define DATA_MARK "\"@data@\""

/* Made by cmake/Html.cmake. */
extern const unsigned char html_page[];

struct page {
    const struct summary *summary;
    struct buffer *out;
    struct buffer json;  /* a piece of the data, before it is escaped */
    struct buffer words; /* a sentence, before it is quoted */
    size_t size_limit, spikes;
};

bool html_has_charts(void)
{
#ifdef WHYLATE_HAS_CHARTS
    return true;
#else
    return false;
#endif
}

/* Empties `words`, so the text lasts until the next write to it. */
static const char *take_words(struct page *page)
{
    buffer_add(&page->words, "", 1);
    page->words.size = 0;
    return page->words.failed ? "" : (const char *)page->words.data;
}

static void put_conclusion(struct page *page, const struct summary *summary)
{
    struct buffer plain = {0};
    conclusion_write(&page->words, summary);
    put_plain(&plain, take_words(page));
    for (size_t i = 0; i < plain.size; i++) {
        if (strchr("<>&\"'", plain.data[i]))
            buffer_printf(page->out, "&#%d;", plain.data[i]);
        else
            buffer_add(page->out, &plain.data[i], 1);
    }
    page->out->failed |= plain.failed;
    buffer_free(&plain);
}

/* With no '<' in the data, no name can end its script element or open a comment in it. */
static void send_json(struct page *page)
{
    for (size_t i = 0; i < page->json.size; i++) {
        if (page->json.data[i] == '<')
            buffer_puts(page->out, "\\u003c");
        else
            buffer_add(page->out, &page->json.data[i], 1);
    }
    page->json.size = 0;
}

static void put_names(struct buffer *out)
{
    json_open(out, "causes", "[");
    for (unsigned cause = 0; cause < CAUSE_COUNT; cause++) {
        json_open(out, NULL, "{");
        json_string(out, "name", cause_info(cause)->name);
        json_string(out, "meaning", cause_info(cause)->meaning);
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]");
    json_open(out, "sides", "[");
    for (unsigned side = 0; side < SIDE_COUNT; side++) {
        json_open(out, NULL, "{");
        json_string(out, "name", side_info(side)->name);
        json_string(out, "title", side_info(side)->title);
        buffer_puts(out, "}");
    }
    buffer_puts(out, "]");
}

static void put_row(struct buffer *out, const int64_t *values, size_t count)
{
    json_open(out, NULL, "[");
    for (size_t i = 0; i < count; i++)
        json_number(out, NULL, values[i]);
    buffer_puts(out, "]");
}

static void put_slots(struct buffer *out, const struct time_series *series, bool has_threshold)
{
    json_open(out, "slots", "[");
    for (size_t i = 0; i < time_series_length(series); i++) {
        const struct time_slot *slot = time_series_at(series, i);
        const int64_t row[] = {slot->first_ns + (slot->last_ns - slot->first_ns) / 2,
                               has_threshold ? slot->threshold_ns : -1, slot->fastest_ns,
                               time_slot_mean(slot), slot->slowest_ns};
        if (slot->spikes + slot->others)
            put_row(out, row, slot->others ? ARRAY_SIZE(row) : 2);
    }
    buffer_puts(out, "]");
    json_number(out, "first_ns", series->axis.first_ns);
    json_number(out, "last_ns", series->axis.last_ns);
}

static void put_distribution(struct buffer *out, const struct histogram *totals)
{
    struct bins bins;
    bins_make(totals, &bins);
    json_open(out, "bins", "[");
    for (size_t i = 0; i < bins.count; i++)
        put_row(out, (int64_t[]){bins.edges[i], bins.edges[i + 1], (int64_t)bins.counts[i]}, 3);
    buffer_puts(out, "]");

    struct percentile_curve curve;
    percentile_curve_make(totals, &curve);
    json_open(out, "percentiles", "[");
    for (size_t i = 0; i < curve.count; i++) {
        json_open(out, NULL, "[");
        buffer_printf(out, "%.6f", curve.percents[i]);
        json_number(out, NULL, curve.times[i]);
        buffer_puts(out, "]");
    }
    buffer_puts(out, "]");
}

static void put_patterns(struct page *page, const struct service_summary *service)
{
    const struct patterns *patterns = &service->patterns;
    json_open(&page->json, "patterns", "[");
    for (size_t i = 0; i < patterns->periods.count; i++) {
        buffer_puts(&page->words, "Period: ");
        patterns_word_period(&page->words, &patterns->periods.each[i], service);
        json_string(&page->json, NULL, take_words(page));
    }
    if (patterns->periods.searched && !patterns->periods.count)
        json_string(&page->json, NULL, "The spikes look random: no period was found");
    for (size_t i = 0; i < patterns->modes.count; i++) {
        buffer_puts(&page->words, "Mode: ");
        patterns_word_mode(&page->words, &patterns->modes.each[i], service);
        json_string(&page->json, NULL, take_words(page));
    }
    buffer_puts(&page->json, "]");
}

static void put_service(struct page *page, const struct html_report *report, size_t index)
{
    struct buffer *out = &page->json;
    const struct service_summary *service = report->summary->services[index];
    const struct service_overview *view = overview_of(service);
    json_open(out, NULL, "{");
    json_string(out, "many", kind_info(service->kind)->many);
    json_count(out, "judged", service_judged(service));
    put_slots(out, &view->series, !service->is_guessed);
    put_distribution(out, &service->totals);
    put_patterns(page, service);
    tail_table_json(out, "tail", service, report->tail_percent);
    json_open(out, "bounds", "{");
    json_count(out, "messages", view->bounds.count);
    json_number(out, "p50", histogram_percentile(&view->bounds, 50));
    json_number(out, "max", view->bounds.max);
    buffer_puts(out, "}}");
}

static void put_shifts(struct page *page, const struct html_report *report)
{
    const struct summary *summary = report->summary;
    json_open(&page->json, "shifts", "[");
    for (size_t i = 0; i < summary->shift_count && i < SHIFTS_MAX; i++) {
        json_open(&page->json, NULL, "{");
        json_number(&page->json, "at_ns", summary->shifts[i].start_ns - report->origin_ns);
        line_shift(&page->words, &summary->shifts[i], report->origin_ns);
        json_string(&page->json, "text", take_words(page));
        buffer_puts(&page->json, "}");
    }
    buffer_puts(&page->json, "]");
}

static void put_run(struct page *page, const struct html_report *report)
{
    struct buffer *out = &page->json;
    json_open(out, "summary", "{");
    json_summary_fields(out, report->summary);
    buffer_puts(out, "}");
    json_open(out, "files", "[");
    for (size_t i = 0; i < report->file_count; i++)
        json_string(out, NULL, report->files[i]);
    buffer_puts(out, "]");
    json_number_or_null(out, "clock_bound_ns", report->overview->clock_bound_ns,
                        report->summary->has_clock);
    put_names(out);
    put_shifts(page, report);
    json_open(out, "services", "[");
    for (size_t i = 0; i < report->summary->service_count; i++)
        put_service(page, report, i);
    buffer_puts(out, "]");
}

/* Spikes are most of the page, so they are arrays. parts.js names their fields. */

static void put_stages(struct buffer *out, const struct waterfall *spike)
{
    const struct message *message = &spike->message;
    json_open(out, NULL, "[");
    for (size_t i = 0; i < message->stage_count; i++) {
        const struct stage *stage = &message->stages[i];
        json_open(out, NULL, "[");
        json_string(out, NULL, stage_name(stage).text);
        json_number(out, NULL, stage->side);
        json_number(out, NULL, stage->ns);
        json_number(out, NULL, spike->usual_ns[i]);
        json_number(out, NULL, (stage->flags & STAGE_BOUNDED) ? message->bound_ns : 0);
        json_number(out, NULL, (stage->flags & STAGE_RELATIVE) != 0);
        json_number(out, NULL, waterfall_blames(spike, i));
        buffer_puts(out, "]");
    }
    buffer_puts(out, "]");
}

static void put_evidence(struct page *page, const struct message *message)
{
    struct buffer *out = &page->json;
    json_open(out, NULL, "[");
    for (size_t i = 0; i < message->evidence_count; i++) {
        const struct evidence *evidence = &message->evidence[i];
        struct extent extent;
        evidence_extent(message, evidence, &extent);
        json_open(out, NULL, "[");
        json_number(out, NULL, evidence->stage);
        json_number(out, NULL, evidence->cause);
        json_number(out, NULL, evidence->ns);
        json_number(out, NULL, extent.start_ns);
        json_number(out, NULL, extent.end_ns);
        explain_evidence(&page->words, evidence, NULL);
        json_string(out, NULL, take_words(page));
        buffer_puts(out, "]");
    }
    buffer_puts(out, "]");
}

/* Of the spike's service, or of the pool that it went to if it was displaced. */
static size_t service_index(const struct summary *summary, const struct waterfall *spike)
{
    size_t pool = 0;
    for (size_t i = 0; i < summary->service_count; i++) {
        const struct service *service = summary->services[i]->entry;
        if (service->id == spike->service_id)
            return i;
        if (service->pool == POOL_DISPLACED && service->kind == spike->message.origin.kind &&
            !service->is_guessed)
            pool = i;
    }
    return pool;
}

static bool put_spike(void *context, const struct waterfall *spike)
{
    struct page *page = context;
    struct buffer *out = &page->json;
    const struct flow *flow = &spike->message.origin.flow;
    buffer_puts(out, page->spikes++ ? ",\n[" : "\n[");
    json_count(out, NULL, spike->number);
    json_count(out, NULL, service_index(page->summary, spike));
    json_number(out, NULL, spike->elapsed_ns);
    json_string(out, NULL,
                spike->realtime_ns < 0 ? NULL : format_wall_time(spike->realtime_ns).text);
    json_number(out, NULL, spike->message.total_ns);
    json_number(out, NULL, spike->verdict.excess_ns);
    json_number(out, NULL, spike->verdict.main.cause);
    json_number(out, NULL, spike->verdict.main.side);
    json_string(out, NULL, culprit_text(&spike->verdict.main, &(struct culprit_text){""}));
    json_string(out, NULL, endpoint_name(&flow->local).text);
    json_string(out, NULL, endpoint_name(&flow->remote).text);
    line_verdict(&page->words, &spike->verdict, 0);
    json_string(out, NULL, take_words(page));
    explain_particulars(&page->words, &spike->message);
    json_string(out, NULL, take_words(page));
    json_string(out, NULL, spike->message.operation.name);
    explain_request(&page->words, &spike->message);
    json_string(out, NULL, take_words(page));
    put_stages(out, spike);
    put_evidence(page, &spike->message);
    buffer_puts(out, "]");
    send_json(page);
    return page->spikes < SAMPLE_WORST || page->out->size < page->size_limit;
}

static void put_data(struct page *page, const struct html_report *report)
{
    json_open(&page->json, NULL, "{");
    put_run(page, report);
    json_open(&page->json, "spikes", "[");
    send_json(page);
    if (report->overview->spikes)
        spike_sample_visit(report->overview->spikes, report->summary, put_spike, page);
    buffer_puts(page->out, "]}");
}

/* Copies the page up to the mark, and returns what follows that. */
static const char *copy_until(struct buffer *out, const char *text, const char *mark)
{
    const char *found = strstr(text, mark);
    buffer_add(out, text, (size_t)(found - text));
    return found + strlen(mark);
}

void html_write(struct buffer *out, const struct html_report *report)
{
    struct page page = {.out = out, .summary = report->summary};
    const char *rest = copy_until(out, (const char *)html_page, CONCLUSION_MARK);
    put_conclusion(&page, report->summary);
    rest = copy_until(out, rest, DATA_MARK);
    page.size_limit = PAGE_BYTES - strlen(rest);
    put_data(&page, report);
    buffer_puts(out, rest);
    out->failed |= page.json.failed || page.words.failed;
    buffer_free(&page.json);
    buffer_free(&page.words);
}
