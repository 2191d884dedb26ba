/* Baselines, tables, findings, filters and parents by operation, on seeded traffic. */
#include "support.h"

#include <unistd.h>

#include "analysis/parents.h"
#include "base/names.h"
#include "outputs/findings.h"
#include "outputs/json.h"
#include "outputs/prometheus.h"
#include "outputs/report.h"
#include "store/reader.h"
#include "store/writer.h"

#define MS MILLISECOND
#define FAST (100 * US)
#define SLOW (5 * MS)

static struct run {
    struct summary summary;
    struct judge *judge;
    struct names *names;
    struct writer *writer;
    struct buffer out;
    struct message message;
    uint64_t seed, verdict_hash;
    int64_t now_ns, gap_ns, planted, caught, unforeseen;
    uint16_t port;
    uint64_t parents[8];
} * run;

/* A planted delay is marked in `id`, and one that may_be_spike ruled out in `sequence`. */
static void on_judged(void *context __attribute__((unused)), const struct judged *judged)
{
    summary_add_message(&run->summary, judged);
    run->planted += judged->message->id != 0;
    run->caught += judged->message->id && judged->verdict;
    run->unforeseen += judged->message->sequence && judged->verdict;
    run->verdict_hash =
        run->verdict_hash * 31 + (uint64_t)judged->threshold_ns * 2 + (judged->verdict != NULL);
    if (judged->number < ARRAY_SIZE(run->parents))
        run->parents[judged->number] = judged->message->parent;
}

static void on_shift(void *context __attribute__((unused)),
                     const struct shift *shift __attribute__((unused)))
{
}

static void on_record(void *context __attribute__((unused)), const struct record *record)
{
    bool notable = record->type == RECORD_MESSAGE && judge_message(run->judge, record->message);
    if (run->writer)
        writer_put(run->writer, record, notable);
}

static const struct sink sink = {on_record, NULL};

static int set_up(void **state __attribute__((unused)))
{
    run = must(calloc(1, sizeof(*run)));
    run->now_ns = SECOND;
    run->gap_ns = 200 * US;
    run->names = must(names_new());
    run->summary.rule = RULE_DEFAULT;
    run->judge = must(judge_new(&RULE_DEFAULT, &run->summary.table,
                                (struct judge_listener){on_judged, on_shift, NULL}));
    return 0;
}

static int tear_down(void **state __attribute__((unused)))
{
    judge_free(run->judge);
    summary_free(&run->summary);
    names_free(run->names);
    buffer_free(&run->out);
    free(run);
    return 0;
}

static void start_again(uint64_t seed)
{
    tear_down(NULL);
    set_up(NULL);
    run->seed = seed;
}

/* A request of about that length, on a connection of its own. */
static struct message *draft(const char *name, int64_t ns, unsigned flags)
{
    struct message *message = &run->message;
    message_reset(message);
    message->origin = (struct origin){.service = "db", .kind = KIND_SERVED, .pid = 7, .tid = 7};
    message->origin.flow =
        (struct flow){{{10, 0, 0, 5}, 80, 4}, {{10, 0, 0, 9}, ++run->port, 4}, TRANSPORT_TCP};
    message->start_ns = run->now_ns;
    message->operation =
        (struct operation){.name = name, .protocol = PROTOCOL_REDIS, .flags = (uint8_t)flags};
    message_add_stage(message, (struct stage){STAGE_APP, STAGE_APP, SIDE_LOCAL, 0,
                                              random_around(&run->seed, ns, 10)});
    return message;
}

static void submit(void)
{
    run->message.sequence = !judge_may_be_spike(run->judge, &run->message);
    sink_message(&sink, &run->message);
    run->now_ns += run->gap_ns;
}

static void give(const char *name, int64_t ns, unsigned flags)
{
    draft(name, ns, flags);
    submit();
}

static void plant(const char *name, int64_t ns, unsigned flags)
{
    struct message *message = draft(name, ns, flags);
    message->id = 1;
    message->flags |= MESSAGE_HAS_ID;
    submit();
}

/* Fast GETs, with that share of slow SORTs. */
static void mix(int count, int sort_percent)
{
    for (; count > 0; count--) {
        bool is_sort = random_chance(&run->seed, sort_percent);
        give(is_sort ? "SORT" : "GET", is_sort ? SLOW : FAST, 0);
    }
}

static const struct service_summary *finish(void)
{
    judge_finish(run->judge);
    summary_finish(&run->summary);
    assert_false(judge_failed(run->judge) || run->summary.failed);
    assert_int_equal(run->unforeseen, 0);
    assert_int_equal(run->caught, run->planted);
    return run->summary.services[0];
}

static void finish_with_only_the_planted_late(void)
{
    finish();
    assert_int_equal(run->summary.spikes, run->planted);
}

static const struct operation_row *row(const char *name)
{
    const struct operation_table *table = run->summary.services[0]->operations;
    for (size_t i = 0; i < table->count; i++)
        if (same_name(operation_name(table->rows[i]), name))
            return table->rows[i];
    print_error("%s has no row\n", name);
    abort();
}

TEST(a_common_operation_is_late_for_itself)
{
    static const int percents[] = {12, 30, 50, 85};
    for (size_t i = 0; i < ARRAY_SIZE(percents); i++) {
        start_again(i);
        for (int round = 0; round < 100; round++) {
            mix(300, percents[i]);
            plant("GET", 5 * FAST, 0);
            plant("SORT", 3 * SLOW, 0);
        }
        finish_with_only_the_planted_late();
        assert_true(row("GET")->threshold_ns < 2 * FAST && row("SORT")->threshold_ns > SLOW);
    }
}

TEST(the_later_requests_of_a_pipeline_are_as_normal_as_its_first)
{
    static const char *const names[] = {"MULTI", "GET", "EXEC"};
    for (int i = 0; i < 3000; i++) {
        int64_t ns = i % 5 ? random_around(&run->seed, 600 * US, 10) : 25 * US;
        for (size_t place = 0; place < ARRAY_SIZE(names); place++) {
            struct message *message = draft(names[place], 0, 0);
            message->origin.flow.remote.port = (uint16_t)(1 + i % 8);
            message->total_ns = message->stages[0].ns = ns;
            run->gap_ns = place + 1 < ARRAY_SIZE(names) ? 0 : MS;
            submit();
        }
    }
    judge_finish(run->judge);
    assert_int_equal(run->summary.spikes, 0);
}

TEST(a_tick_in_a_quick_operation_is_no_spike_beside_slower_ones)
{
    for (int i = 0; i < 6000; i++) {
        if (i % 500 == 499)
            plant("BEGIN", 200 * US, 0);
        else
            give("BEGIN", i % 20 ? 30 * US : 70 * US, 0);
        give("UPDATE", 300 * US, 0);
    }
    finish_with_only_the_planted_late();
}

TEST(a_rare_operation_is_late_for_its_service)
{
    for (int percent = 1; percent <= 6; percent++) {
        start_again((uint64_t)percent);
        mix(30000, percent);
        finish();
        assert_int_equal(row("SORT")->spikes, row("SORT")->messages);
        assert_int_equal(row("GET")->spikes, 0);
    }
}

TEST(a_busy_service_still_learns_its_own_level_for_its_rare_operations)
{
    run->gap_ns = 20 * US;
    for (int64_t usual = SLOW; usual >= FAST; usual /= 5) {
        for (int i = 0; i < 100000; i++)
            give(i % 8 ? "GET" : "SET", usual, 0);
        give("PING", usual, 0);
        plant("KEYS", 2 * usual, 0);
    }
    finish_with_only_the_planted_late();
}

TEST(an_operation_at_a_tenth_keeps_to_its_own_baseline)
{
    for (uint64_t seed = 0; seed < 8; seed++) {
        start_again(seed);
        mix(3000, 10);
        uint64_t early = run->summary.spikes;
        mix(10000, 10);
        uint64_t settled = run->summary.spikes;
        mix(100000, 10);
        assert_int_equal(finish()->spikes, settled);
        assert_true(early <= 300);
    }
}

TEST(a_new_phase_of_traffic_makes_no_spikes)
{
    static const char *const names[] = {"SET", "LRANGE", "GET", "SORT", "SET"};
    static const int64_t times[] = {FAST, 10 * FAST, FAST / 2, SLOW, FAST};
    for (size_t phase = 0; phase < ARRAY_SIZE(names); phase++) {
        for (int i = 0; i < 60000; i++)
            give(names[phase], times[phase], 0);
        plant(names[phase], 4 * times[phase], 0);
    }
    finish_with_only_the_planted_late();
}

TEST(an_operation_that_joins_the_mix_makes_no_spikes_but_a_brief_burst_does)
{
    mix(20000, 0);
    for (int i = 0; i < 100; i++)
        plant("KEYS", SLOW, 0);
    mix(20000, 0);
    mix(20000, 50);
    plant("GET", 5 * FAST, 0);
    finish_with_only_the_planted_late();
}

TEST(an_incident_of_one_operation_is_not_learned_and_is_one_episode)
{
    mix(20000, 50);
    for (int i = 0; i < 10000; i++) {
        plant("GET", 10 * FAST, 0);
        give("SORT", SLOW, 0);
    }
    finish_with_only_the_planted_late();
    assert_int_equal(run->summary.episodes, 1);
}

TEST(a_wait_by_design_is_only_counted)
{
    for (int i = 0; i < 3000; i++) {
        give("GET", FAST, 0);
        draft("BRPOP", SECOND, OPERATION_WAITS)->outcome = i % 100 ? OUTCOME_OK : OUTCOME_PENDING;
        assert_false(judge_may_be_spike(run->judge, &run->message));
        submit();
    }
    plant("GET", 5 * FAST, 0);
    const struct service_summary *service = finish();
    assert_int_equal(service->spikes, 1);
    assert_int_equal(service_messages(service), 6001);
    assert_true(run->summary.totals.max < MS && run->summary.unfinished.total == 0);
    assert_true(row("BRPOP")->messages == 3000 && row("BRPOP")->tail_share == 0);
    assert_true(operation_times(row("BRPOP"))->min > SECOND / 2);
}

TEST(a_set_up_is_no_request_and_is_late_only_for_its_kind)
{
    give("login", SLOW, OPERATION_SETS_UP);
    struct message *held = draft("login", SECOND, OPERATION_SETS_UP);
    add_cause(held, 0, CAUSE_ACCEPT_BACKLOG, held->total_ns);
    held->id = 1;
    submit();
    for (int i = 0; i < 100; i++) {
        mix(1000, 0);
        give("login", SLOW, OPERATION_SETS_UP);
    }
    plant("login", 4 * SLOW, OPERATION_SETS_UP);
    const struct service_summary *service = finish();
    assert_true(service->spikes == 2 && service->set_ups == 103);
    assert_true(service->totals.count == 100000 && service->totals.max < 2 * FAST);
    report_summary(&(struct terminal){&run->out, false, 100}, &run->summary);
    const char *text = take_text(&run->out);
    assert_contains(text, "db: 100,000 requests served");
    assert_contains(text, "and 103 set-ups");
}

TEST(the_table_adds_up_and_shares_out_the_tail)
{
    for (int i = 0; i < 500; i++)
        give(NULL, FAST, 0);
    for (int i = 0; i < 9425; i++)
        give("GET", FAST, i % 10 ? 0 : OPERATION_FAILED);
    for (int i = 0; i < 75; i++)
        plant("KEYS", SLOW, 0);
    finish();
    assert_true(row(NULL)->messages == 500 && row(NULL)->totals.count == 500);
    assert_int_equal(row("GET")->errors, 943);
    assert_near((int64_t)(row("KEYS")->tail_share * 1e6), 750000, 1);
    assert_near((int64_t)((row("GET")->tail_share + row(NULL)->tail_share) * 1e6), 250000, 1);
    struct histogram times = {0};
    assert_true(grouped_to_histogram(&row("GET")->totals, &times));
    assert_near(histogram_percentile(&times, 50), FAST, FAST / 100);
    histogram_free(&times);
}

static size_t count_series(void)
{
    size_t lines = 0;
    prometheus_summary(&run->out, &run->summary);
    for (const char *at = take_text(&run->out); (at = strstr(at, "\nwhylate_operation_")); at++)
        lines++;
    return lines;
}

static void give_distinct(int count)
{
    char name[32];
    for (; count > 0; count--) {
        snprintf(name, sizeof(name), "GET /%lld", (long long)run->now_ns);
        give(names_keep_passing(run->names, name), FAST, 0);
    }
}

TEST(among_countless_names_the_busy_and_the_slow_keep_their_rows)
{
    give_distinct(5000);
    size_t series = count_series();
    for (int i = 0; i < 2000; i++) {
        give_distinct(50);
        give("late and busy", FAST, 0);
        for (int more = 0; more < 7; more++)
            give("common", SLOW, 0);
    }
    plant("once and slow", SECOND, 0);
    give_distinct(5000);
    assert_true(count_series() <= series);
    const struct service_summary *service = finish();
    uint64_t messages = 0;
    for (size_t i = 0; i < service->operations->count; i++)
        messages += service->operations->rows[i]->messages;
    assert_int_equal(messages, service_messages(service));
    assert_between((int64_t)row("late and busy")->messages, 1980, 2000);
    assert_true(row("common")->has_own_baseline && row("common")->is_partial);
    assert_int_equal(row("once and slow")->spikes, 1);
}

TEST(a_finding_says_which_operation_blocked_which)
{
    struct evidence work = {
        .cause = CAUSE_APP_WORK, .culprit = {"keysCommand", 0}, .stack = "keysCommand"};
    mix(2000, 0);
    for (uint64_t serial = 1; serial <= 3; serial++) {
        struct message *keys = draft("KEYS", 90 * MS, 0);
        keys->origin.flow.remote.port = 51122;
        keys->serial = serial;
        work.ns = keys->total_ns;
        message_add_evidence(keys, &work);
        submit();
        for (int i = 0; i < 4; i++) {
            struct message *victim = draft(i ? "GET" : "SET", 80 * MS, 0);
            struct evidence wait = work;
            wait.flags = EVIDENCE_INHERITED;
            wait.other = serial;
            message_add_evidence(victim, &wait);
            submit();
        }
        mix(2000, 0);
    }
    finish();
    json_summary(&run->out, &run->summary);
    const char *text = take_text(&run->out);
    assert_contains(text, "\"text\":\"KEYS from 10.0.0.9:51122 ran for up to ");
    assert_contains(text, ", 3 times, and 12 requests waited behind it (GET and SET)\"");
    assert_contains(text, "\"operation\":\"KEYS\",\"holder_operation\":null,"
                          "\"blocked_operations\":[\"GET\",\"SET\"]");
}

TEST(a_cause_from_outside_blames_no_operation)
{
    mix(2000, 0);
    add_cause(draft("GET", SLOW, 0), 0, CAUSE_PREEMPTED, SLOW);
    submit();
    finish();
    findings_json(&run->out, &run->summary);
    const char *text = take_text(&run->out);
    assert_contains(text, "\"cause\":\"preempted\"");
    assert_null(strstr(text, "GET"));
}

TEST(a_recording_gives_the_same_verdicts_in_a_byte_a_request)
{
    char path[] = "operations-XXXXXX";
    long sizes[2];
    struct error err;
    close(mkstemp(path));
    for (int has_names = 0; has_names <= 1; has_names++) {
        start_again(1);
        assert_int_equal(writer_open(path, &run->writer, &err), 0);
        for (int i = 0; i < 40000; i++) {
            bool is_set = random_chance(&run->seed, i / 800);
            draft(is_set ? "SET" : "GET", i % 97 ? FAST + is_set * FAST / 8 : SLOW, 0);
            run->message.origin.flow.remote.port = (uint16_t)(i % 16);
            if (!has_names)
                run->message.operation = (struct operation){0};
            sink_message(&sink, &run->message);
            run->now_ns += 200 * US;
        }
        assert_int_equal(writer_close(run->writer, &err), 0);
        finish();
        uint64_t live = run->verdict_hash;
        start_again(1);
        struct reading reading = {
            .file = must(fopen(path, "rb")), .title = path, .names = run->names, .sink = sink};
        assert_int_equal(recording_read(&reading, &err), 0);
        finish();
        assert_int_equal(run->verdict_hash, live);
        fseek(reading.file, 0, SEEK_END);
        sizes[has_names] = ftell(reading.file);
        fclose(reading.file);
        remove(path);
    }
    assert_between(sizes[1] - sizes[0], 1, 40000);
}

TEST(a_call_gets_the_number_of_its_request_whichever_comes_first)
{
    static const struct {
        enum message_kind kind;
        uint64_t on_behalf_of, parent;
    } messages[] = {{KIND_CALLED, 70, 5}, {KIND_CALLED, 71, 4}, {KIND_CALLED, 99, 0},
                    {KIND_SERVED, 71, 0}, {KIND_SERVED, 70, 0}, {KIND_CALLED, 71, 4}};
    struct parents *parents = must(parents_new(sink));
    for (size_t i = 0; i < ARRAY_SIZE(messages) + PARENT_REACH; i++) {
        struct message *message = draft("GET", FAST, 0);
        if (i < ARRAY_SIZE(messages)) {
            message->origin.kind = messages[i].kind;
            message->on_behalf_of = messages[i].on_behalf_of;
        }
        sink_message(&(struct sink){parents_put, parents}, message);
    }
    parents_flush(parents);
    parents_free(parents);
    finish();
    assert_int_equal(run->summary.messages, ARRAY_SIZE(messages) + PARENT_REACH);
    for (size_t i = 0; i < ARRAY_SIZE(messages); i++)
        assert_int_equal(run->parents[i + 1], messages[i].parent);
}

#define CASE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(a_common_operation_is_late_for_itself),
        CASE(the_later_requests_of_a_pipeline_are_as_normal_as_its_first),
        CASE(a_tick_in_a_quick_operation_is_no_spike_beside_slower_ones),
        CASE(a_rare_operation_is_late_for_its_service),
        CASE(a_busy_service_still_learns_its_own_level_for_its_rare_operations),
        CASE(an_operation_at_a_tenth_keeps_to_its_own_baseline),
        CASE(a_new_phase_of_traffic_makes_no_spikes),
        CASE(an_operation_that_joins_the_mix_makes_no_spikes_but_a_brief_burst_does),
        CASE(an_incident_of_one_operation_is_not_learned_and_is_one_episode),
        CASE(a_wait_by_design_is_only_counted),
        CASE(a_set_up_is_no_request_and_is_late_only_for_its_kind),
        CASE(the_table_adds_up_and_shares_out_the_tail),
        CASE(among_countless_names_the_busy_and_the_slow_keep_their_rows),
        CASE(a_finding_says_which_operation_blocked_which),
        CASE(a_cause_from_outside_blames_no_operation),
        CASE(a_recording_gives_the_same_verdicts_in_a_byte_a_request),
        CASE(a_call_gets_the_number_of_its_request_whichever_comes_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
