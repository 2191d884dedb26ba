#include "observer.h"

#include "outputs/csv.h"
#include "outputs/explain.h"
#include "outputs/hlog.h"
#include "outputs/html.h"
#include "outputs/json.h"
#include "outputs/line.h"
#include "outputs/perfetto.h"
#include "outputs/prometheus.h"
#include "outputs/report.h"
#include "outputs/tail_table.h"
#include "store/decoder.h"
#include "store/encoder.h"

#include "checks.h"

/* Past this many, only spikes are listed, and past twice as many nothing is. It keeps runs short.
 */
#define LISTED_MAX 16

/* A style's bits above its view and rule. A run that judges nothing is several times as quick. */
#define STYLE_UNJUDGED 0x40
#define STYLE_BY_SERVICE 0x80

/* One for each run: all at once would leave little time for the parsers. */
enum view {
    VIEW_TEXT,
    VIEW_JSON,
    VIEW_CSV,
    VIEW_EXPLAIN,
    VIEW_PERFETTO,
    VIEW_HLOG,
    VIEW_HTML,
    VIEW_PROMETHEUS,
    VIEW_COUNT,
};

struct observer {
    enum view view;
    bool judges;
    struct limits limits;
    struct source_context context;
    struct judge *judge;
    struct filter filter;
    struct summary summary;
    struct overview overview;
    struct perfetto perfetto;
    struct hlog hlog;
    struct buffer out;
    struct terminal terminal;
    size_t listed;

    struct encoder *encoder;
    struct decoder *decoder;
    uint64_t unread_messages, unread_sum; /* recorded, and not yet read back */
};

static void list(struct observer *observer, const struct judged *judged, int64_t elapsed_ns)
{
    const struct summary *summary = &observer->summary;
    if (observer->view == VIEW_TEXT) {
        line_judged(&observer->terminal, judged, 0);
    } else if (observer->view == VIEW_JSON) {
        json_message(&observer->out, judged, summary);
    } else if (observer->view == VIEW_CSV) {
        csv_message(&observer->out, judged, summary);
    } else if (observer->view == VIEW_PERFETTO) {
        perfetto_message(&observer->perfetto, &observer->out, judged, summary);
    } else if (observer->view == VIEW_HLOG) {
        hlog_message(&observer->hlog, &observer->out, judged, summary, elapsed_ns);
    } else if (observer->view == VIEW_EXPLAIN) {
        struct waterfall waterfall;
        waterfall_keep(&waterfall, judged, summary, elapsed_ns);
        explain_print(&observer->terminal, &waterfall, summary);
    }
}

static void on_judged(void *context, const struct judged *judged)
{
    struct observer *observer = context;
    if (!filter_message(&observer->filter, judged))
        return;
    summary_add_message(&observer->summary, judged);
    int64_t elapsed_ns = filter_elapsed(&observer->filter, judged->message->start_ns);
    if (observer->view == VIEW_HTML)
        overview_add_message(&observer->overview, judged, &observer->summary, elapsed_ns);
    if (observer->listed < (size_t)LISTED_MAX << (judged->verdict != NULL)) {
        observer->listed++;
        list(observer, judged, elapsed_ns);
    }
}

static void on_shift(void *context, const struct shift *shift)
{
    struct observer *observer = context;
    if (filter_shift(&observer->filter, &observer->summary.table, shift))
        summary_add_shift(&observer->summary, shift);
}

/* Of the parts of a message that any recording keeps. */
static uint64_t sum_of(const struct message *message)
{
    const struct operation *operation = &message->operation;
    uint64_t sum = (uint64_t)message_end(message) + operation->protocol + operation->flags;
    if (trace_context_is_set(&operation->trace))
        sum += hash_bytes(&operation->trace, sizeof(operation->trace));
    return sum + message->on_behalf_of + (operation->name ? 3 : 0) + (operation->status ? 5 : 0);
}

static void on_read_back(void *context, const struct record *record)
{
    struct observer *observer = context;
    if (record->type != RECORD_MESSAGE)
        return;
    observer->unread_messages--;
    observer->unread_sum -= sum_of(record->message);
}

/* Whatever a source says must survive a recording. */
static void read_back(struct observer *observer)
{
    const struct buffer *payload = encoder_payload(observer->encoder);
    if (payload->size)
        REQUIRE(decoder_run(observer->decoder, cursor_over(payload->data, payload->size),
                            &(struct sink){on_read_back, observer}));
    REQUIRE(observer->unread_messages == 0 && observer->unread_sum == 0);
}

static void on_record(void *context, const struct record *record)
{
    struct observer *observer = context;
    if (record->type == RECORD_MESSAGE) {
        check_message(record->message);
        observer->unread_messages++;
        observer->unread_sum += sum_of(record->message);
    }
    encoder_add(observer->encoder, record, KEEP_WINDOWS);
    if (encoder_full(observer->encoder, 64 * KIB)) {
        read_back(observer);
        encoder_reset(observer->encoder);
    }
    if (!observer->judges || !filter_record(&observer->filter, record))
        return;
    if (record->type == RECORD_MESSAGE) {
        judge_message(observer->judge, record->message);
    } else {
        summary_add_record(&observer->summary, record);
        overview_add_record(&observer->overview, record);
    }
}

static void on_begin(void *context)
{
    (void)context;
}

struct observer *observer_new(const struct observer_settings *settings)
{
    static const char *const rules[] = {"auto", "2x", "+15us", "200us", "p99"};
    struct observer *observer = calloc(1, sizeof(*observer));
    REQUIRE(observer != NULL);
    struct rule *rule = &observer->summary.rule;
    *rule = settings->rule;
    if (!rule->text[0])
        REQUIRE(rule_parse(rules[settings->style % STYLE_UNJUDGED / VIEW_COUNT % ARRAY_SIZE(rules)],
                           rule, &(struct error){""}) == 0);
    observer->view = settings->style % VIEW_COUNT;
    observer->judges = !(settings->style & STYLE_UNJUDGED);
    observer->limits = settings->limits;
    observer->filter.criteria = settings->criteria;
    observer->context = (struct source_context){
        .sink = {on_record, observer}, .names = names_new(), .begin = on_begin};
    observer->judge = judge_new(rule, &observer->summary.table,
                                (struct judge_listener){on_judged, on_shift, observer});
    observer->hlog.interval_ns = MILLISECOND;
    observer->hlog.by_service = settings->style & STYLE_BY_SERVICE;
    observer->terminal = (struct terminal){.out = &observer->out, .columns = 80};
    observer->encoder = encoder_new(settings->style % CODEC_COUNT);
    observer->decoder = decoder_new(observer->context.names);
    return observer;
}

const struct source_context *observer_context(const struct observer *observer)
{
    return &observer->context;
}

static void print_summary(struct observer *observer)
{
    const struct summary *summary = &observer->summary;
    struct buffer *out = &observer->out;
    if (observer->view == VIEW_TEXT) {
        report_summary(&observer->terminal, summary);
        check_printable(out);
    } else if (observer->view == VIEW_EXPLAIN) {
        check_printable(out);
    } else if (observer->view == VIEW_JSON) {
        json_summary(out, summary);
        check_json(out);
    } else if (observer->view == VIEW_PERFETTO) {
        perfetto_finish(&observer->perfetto, out, summary);
        check_json(out);
    } else if (observer->view == VIEW_HLOG) {
        hlog_finish(&observer->hlog, out, summary);
    } else if (observer->view == VIEW_PROMETHEUS) {
        prometheus_summary(out, summary);
    } else if (observer->view == VIEW_HTML) {
        overview_finish(&observer->overview, summary);
        tail_table_print(&observer->terminal, summary, 1);
        check_printable(out);
        html_write(out, &(struct html_report){summary, &observer->overview,
                                              observer->filter.first_ns, 1, NULL, 0});
    }
}

void observer_finish(struct observer *observer)
{
    judge_finish(observer->judge);
    summary_next_input(&observer->summary);
    filter_finish(&observer->filter, &observer->summary, &observer->context.sink);
    summary_finish(&observer->summary);
    read_back(observer);
    if (observer->judges)
        print_summary(observer);
    for (size_t i = 0; i < observer->limits.count; i++)
        (void)limit_judge(&observer->limits.each[i], &observer->summary, &(struct error){""});

    decoder_free(observer->decoder);
    encoder_free(observer->encoder);
    buffer_free(&observer->out);
    hlog_free(&observer->hlog);
    overview_free(&observer->overview);
    summary_free(&observer->summary);
    judge_free(observer->judge);
    names_free(observer->context.names);
    free(observer);
}

void observe_import(uint8_t style, struct import_settings *settings, struct cursor file)
{
    struct observer *observer = observer_new(&(struct observer_settings){.style = style});
    settings->file = open_bytes(file);
    settings->title = "input";
    struct error err = {""};
    REQUIRE(import_run(settings, &observer->context, &err) == 0 || err.text[0]);
    fclose(settings->file);
    observer_finish(observer);
}
