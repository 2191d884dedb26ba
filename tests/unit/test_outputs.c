/* Escaping, wall time, and the exact JSON and CSV that scripts rely on. */
#include "support.h"

#include <time.h>

#include "outputs/cause_table.h"
#include "outputs/conclusion.h"
#include "outputs/csv.h"
#include "outputs/json.h"
#include "outputs/line.h"
#include "outputs/next_step.h"
#include "outputs/text.h"

static struct buffer out;

TEST(outside_text_is_made_safe)
{
    static const struct {
        const char *text, *plain, *json, *csv;
    } cases[] = {
        {"µs", "µs", "\"µs\"", "µs"},
        {"a,\"b\"", "a,\"b\"", "\"a,\\\"b\\\"\"", "\"a,\"\"b\"\"\""},
        {"\x1b[H\n", "\\x1b[H\\x0a", "\"\\u001b[H\\u000a\"", "\\x1b[H\\x0a"},
        {"\xc0\xaf", "\\xc0\\xaf", "\"\\ufffd\\ufffd\"", "\\xc0\\xaf"},
        {"x\xe2", "x\\xe2", "\"x\\ufffd\"", "x\\xe2"},
        {"\xc2\x9b", "\\xc2\\x9b", "\"\\u009b\"", "\\xc2\\x9b"},
        {"=1+1", "=1+1", "\"=1+1\"", "'=1+1"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        put_plain(&out, cases[i].text);
        assert_string_equal(take_text(&out), cases[i].plain);
        put_json(&out, cases[i].text);
        assert_string_equal(take_text(&out), cases[i].json);
        put_csv(&out, cases[i].text);
        assert_string_equal(take_text(&out), cases[i].csv);
    }
}

TEST(wall_time_agrees_with_libc)
{
    uint64_t seed = 1;
    for (int64_t day = 0; day < 50000; day += 1 + random_below(&seed, 6)) {
        time_t seconds = day * 86400 + random_below(&seed, 86400);
        struct tm parts;
        char wanted[64];
        strftime(wanted, sizeof(wanted), "%Y-%m-%dT%H:%M:%S.000000042Z",
                 gmtime_r(&seconds, &parts));
        assert_string_equal(format_wall_time(seconds * SECOND + 42).text, wanted);
    }
}

TEST(ipv6_addresses_are_shortened)
{
    assert_string_equal(endpoint_name(&(struct endpoint){{[15] = 1}, 80, 6}).text, "[::1]:80");
    assert_string_equal(endpoint_name(&(struct endpoint){{0xfe, 0x80, [7] = 1}, 80, 6}).text,
                        "[fe80:0:0:1::]:80");
}

TEST(an_empty_summary_has_null_statistics)
{
    static struct summary summary;
    json_summary(&out, &summary);
    const char *text = take_text(&out);
    assert_contains(text, "{\"schema\":1,\"messages\":0,");
    assert_contains(text, "\"total_ns\":{\"min\":null,\"mean\":null,\"p50\":null,");
}

TEST(a_spike_reads_the_same_in_every_output)
{
    static struct summary summary = {.has_clock = true, .realtime_offset_ns = 86400 * SECOND};
    struct message message;
    make_trip(&message, SECOND, (const int64_t[]){1, 2, 3, 900});
    message.sequence = UINT64_MAX;
    struct verdict verdict = {.excess_ns = 800, .episode = 1};
    verdict.main = (struct blame){.stage = message.stages[AT_RECEIVE],
                                  .side = SIDE_LOCAL,
                                  .cause = CAUSE_PREEMPTED,
                                  .culprit = {"backup", 812},
                                  .explained_ns = 700};
    struct judged judged = {&message, 7, services_add(&summary.table, &message), 200,
                            .verdict = &verdict};

    json_message(&out, &judged, &summary);
    const char *text = take_text(&out);
    assert_contains(text, "\"time\":\"1970-01-02T00:00:01.000000000Z\",\"start_ns\":1000000000,");
    assert_contains(text, "\"sequence\":18446744073709551615,");
    assert_contains(text, "\"verdict\":{\"side\":\"local\",\"stage\":\"rx_ip..rx_copy\",\"cause\":"
                          "\"preempted\",\"culprit\":\"backup (pid 812)\",\"excess_ns\":800,"
                          "\"explained_ns\":700,");

    csv_header(&out);
    csv_message(&out, &judged, &summary);
    assert_string_equal(
        take_text(&out),
        "number,kind,time,start_ns,total_ns,pid,tid,service,local,remote,bytes,reply_bytes,link,"
        "outcome,unknown_ns,local_ns,network_ns,peer_ns,remote_ns,stages,side,stage,cause,culprit,"
        "excess_ns,explained_ns,episode,id,reason,stack,inherited,behind,workers,holder_pid,holder_"
        "tid,holder_comm,holder_number,root_service,root_number,root_cause,root_reason,root_"
        "culprit,chain_broken,protocol,operation,status,failed,role,trace_id,span_id,parent\n"
        "7,roundtrip,1970-01-02T00:00:01.000000000Z,1000000000,906,,,echo,10.0.0.1:4000,"
        "10.0.0.2:80,0,0,,ok,,901,2,3,,local:tx_copy..tx_driver=1 network:network=2 peer:app=3 "
        "local:rx_ip..rx_copy=900,local,rx_ip..rx_copy,preempted,backup (pid "
        "812),800,700,1,,,,false,,,,,,,,,,,,false,,,,false,,,,\n");

    line_message(&(struct terminal){&out, false, 80}, 7, message.total_ns, &message.operation,
                 &verdict, 0);
    assert_contains(take_text(&out), "+800 ns on this host: preempted by backup (pid 812)");

    summary_add_message(&summary, &judged);
    summary_finish(&summary);
    json_summary(&out, &summary);
    assert_contains(take_text(&out), "\"backup (pid 812)\",\"spikes\":1,\"excess_ns\":800,");
    summary_free(&summary);
}

static void add_spike(struct summary *summary, enum cause cause, struct culprit culprit,
                      int64_t excess_ns)
{
    struct message message;
    make_trip(&message, SECOND, (const int64_t[]){1, 2, 3, 900});
    struct verdict verdict = {.excess_ns = excess_ns};
    verdict.main = (struct blame){.stage = message.stages[AT_RECEIVE],
                                  .side = SIDE_LOCAL,
                                  .cause = cause,
                                  .culprit = culprit};
    summary_add_message(summary,
                        &(struct judged){&message, 1, services_add(&summary->table, &message), 200,
                                         .verdict = &verdict});
}

TEST(many_small_culprits_rank_as_one_cause)
{
    static struct summary summary;
    add_spike(&summary, CAUSE_PAGE_FAULT, (struct culprit){"heap", 0}, 200);
    for (uint32_t pid = 1; pid <= 20; pid++)
        add_spike(&summary, CAUSE_PREEMPTED, (struct culprit){"cc1", pid},
                  pid <= 3 ? 97 + pid : 30);
    summary_finish(&summary);
    cause_table_print(&(struct terminal){&out, false, 200}, &summary);
    const char *text = take_text(&out);
    const char *in_order[] = {"cc1 (pid 3)",
                              "cc1 (pid 1)",
                              "51%       17     30 ns  this host  preempted: 17 more",
                              "a CPU of its own",
                              "page_fault: heap",
                              "mlockall"};
    for (size_t i = 0; i < ARRAY_SIZE(in_order); i++)
        assert_non_null(text = strstr(text, in_order[i]));
    assert_null(strstr(text, "preempted"));
    summary_free(&summary);
}

TEST(the_next_step_fits_the_culprit_and_the_run)
{
    static struct summary summary;
    struct blame blame = {.side = SIDE_LOCAL, .cause = CAUSE_SOFTIRQ, .culprit = {"RCU", 0}};
    assert_contains(next_step(&blame, &summary), "rcu_nocbs");
    blame.culprit.name = "NET_RX";
    assert_contains(next_step(&blame, &summary), "RSS");
    blame = (struct blame){.side = SIDE_LOCAL, .cause = CAUSE_IRQ, .culprit = {"timer", 0}};
    assert_null(strstr(next_step(&blame, &summary), "smp_affinity"));
    blame.culprit.name = "eth0-rx-3";
    assert_contains(next_step(&blame, &summary), "smp_affinity");
    blame = (struct blame){.cause = CAUSE_THROTTLED, .culprit = {CULPRIT_REALTIME, 0}};
    assert_contains(next_step(&blame, &summary), "normal priority");
    blame.culprit.name = "db.service";
    assert_contains(next_step(&blame, &summary), "cpu.max");
    blame = (struct blame){.cause = CAUSE_APP_WORK, .stack = "JsonParse\n[JavaScript]\nuv_run"};
    assert_contains(next_step(&blame, &summary), "--perf-basic-prof");
    blame.stack = "handler (server.js:10)\n[JavaScript]";
    assert_contains(next_step(&blame, &summary), "profile that code");
    blame = (struct blame){.cause = CAUSE_APP_SLEEP, .stack = "JVM_Sleep\n[generated code]"};
    assert_contains(next_step(&blame, &summary), "jcmd PID Compiler.perfmap");

    blame = (struct blame){.side = SIDE_LOCAL};
    summary_add_record(&summary, &(struct record){RECORD_FACT, .fact = {"command", "ping"}});
    assert_contains(next_step(&blame, &summary), "--stamps trace");
    summary_add_record(&summary, &(struct record){RECORD_FACT, .fact = {"stamps", "trace"}});
    assert_contains(next_step(&blame, &summary), "the trace shows no one cause");
    summary_free(&summary);
}

TEST(no_step_for_an_unknown_cause_names_a_hypervisor)
{
    static const char *const facts[] = {"command", "causes", "stamps", "hooks"};
    static const char *const values[] = {"phase", "traced", "trace", "sched_switch"};
    static struct summary summary;
    for (size_t i = 0; i < ARRAY_SIZE(facts); i++) {
        summary_add_record(&summary, &(struct record){RECORD_FACT, .fact = {facts[i], values[i]}});
        for (enum side side = 0; side < SIDE_COUNT; side++)
            assert_null(strstr(next_step(&(struct blame){.side = side}, &summary), "hypervisor"));
    }
    summary_free(&summary);
}

TEST(a_delay_on_the_path_vouches_for_neither_host)
{
    struct verdict verdict = {300, .main = {.side = SIDE_NETWORK, .cause = CAUSE_PATH_DELAY}};
    line_verdict(&out, &verdict, 0);
    assert_string_equal(take_text(&out), "+300 ns in the network: path_delay; the time passed "
                                         "between the two hosts' stamps");
}

TEST(a_headline_cuts_a_stack_short_and_places_an_unknown_cause)
{
    static struct summary summary;
    add_spike(&summary, CAUSE_UNKNOWN, (struct culprit){0}, 300);
    add_spike(&summary, CAUSE_APP_SLEEP, (struct culprit){"fsync < log < serve < main", 7}, 100);
    summary_finish(&summary);
    conclusion_write(&out, &summary);
    const char *text = take_text(&out);
    assert_contains(text, "no cause is known, on this host, in rx_ip..rx_copy;");
    assert_contains(text, ": fsync < log < … on this host.");
    summary_free(&summary);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(outside_text_is_made_safe),
        cmocka_unit_test(wall_time_agrees_with_libc),
        cmocka_unit_test(ipv6_addresses_are_shortened),
        cmocka_unit_test(an_empty_summary_has_null_statistics),
        cmocka_unit_test(a_spike_reads_the_same_in_every_output),
        cmocka_unit_test(many_small_culprits_rank_as_one_cause),
        cmocka_unit_test(the_next_step_fits_the_culprit_and_the_run),
        cmocka_unit_test(no_step_for_an_unknown_cause_names_a_hypervisor),
        cmocka_unit_test(a_delay_on_the_path_vouches_for_neither_host),
        cmocka_unit_test(a_headline_cuts_a_stack_short_and_places_an_unknown_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
