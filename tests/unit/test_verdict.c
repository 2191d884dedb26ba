/* A verdict is right, or says unknown. */
#include "support.h"

#include "analysis/baseline.h"
#include "analysis/verdict.h"

/* Normally 10 µs a stage; this one has these microseconds more. */
static struct message late_trip(int64_t send, int64_t network, int64_t peer, int64_t receive)
{
    struct message message;
    const int64_t ns[] = {(10 + send) * US, (10 + network) * US, (10 + peer) * US,
                          (10 + receive) * US};
    make_trip(&message, SECOND, ns);
    return message;
}

static struct verdict against(const struct message *message, const struct message *normal,
                              int64_t excess_ns)
{
    struct baseline baseline = {0};
    struct verdict verdict;
    baseline_learn(&baseline, &RULE_DEFAULT, normal, false);
    baseline_improvise(&baseline, &RULE_DEFAULT);
    verdict_make(&verdict, message, &baseline.profile, excess_ns);
    baseline_free(&baseline);
    return verdict;
}

static struct verdict expect(const struct message *message, enum side side, enum cause cause)
{
    struct message normal = late_trip(0, 0, 0, 0);
    struct verdict verdict = against(message, &normal, message->total_ns - normal.total_ns);
    assert_string_equal(side_info(verdict.main.side)->name, side_info(side)->name);
    assert_string_equal(cause_info(verdict.main.cause)->name, cause_info(cause)->name);
    return verdict;
}

TEST(a_cause_must_account_for_half_the_excess)
{
    struct message message = late_trip(0, 0, 0, 100);
    add_cause(&message, AT_RECEIVE, CAUSE_PREEMPTED, 49 * US);
    expect(&message, SIDE_LOCAL, CAUSE_UNKNOWN);
    add_cause(&message, AT_RECEIVE, CAUSE_PREEMPTED, 2 * US);
    struct verdict verdict = expect(&message, SIDE_LOCAL, CAUSE_PREEMPTED);
    assert_int_equal(verdict.main.explained_ns, 51 * US);
    assert_int_equal(verdict.main.culprit.pid, 812);
    assert_string_equal(stage_name(&verdict.main.stage).text, "rx_ip..rx_copy");
}

TEST(work_gets_only_the_excess_that_other_causes_leave)
{
    struct message message = late_trip(0, 0, 0, 30);
    add_cause(&message, AT_RECEIVE, CAUSE_PAGE_FAULT, 18 * US);
    add_cause(&message, AT_RECEIVE, CAUSE_APP_WORK, 22 * US);
    expect(&message, SIDE_LOCAL, CAUSE_PAGE_FAULT);
}

static void expect_shared_cpu(int64_t work_us, int64_t preempted_us, enum cause cause)
{
    struct message message = late_trip(0, 0, 0, work_us + preempted_us + 100);
    add_cause(&message, AT_RECEIVE, CAUSE_PREEMPTED, preempted_us * US);
    add_cause(&message, AT_RECEIVE, CAUSE_APP_WORK, work_us * US);
    expect(&message, SIDE_LOCAL, cause);
}

TEST(long_work_that_shares_its_cpu_is_still_the_root)
{
    expect_shared_cpu(50000, 50000, CAUSE_APP_WORK);
    expect_shared_cpu(50000, 150000, CAUSE_APP_WORK);
    expect_shared_cpu(3000, 40000, CAUSE_PREEMPTED);
    expect_shared_cpu(1000, 3000, CAUSE_PREEMPTED);
}

TEST(a_memory_stall_is_the_root_of_the_waits_for_a_cpu_that_follow_it)
{
    struct message message = late_trip(0, 0, 0, 5000);
    add_cause(&message, AT_RECEIVE, CAUSE_PREEMPTED, 3500 * US);
    add_cause(&message, AT_RECEIVE, CAUSE_MEMORY_PRESSURE, 500 * US);
    expect(&message, SIDE_LOCAL, CAUSE_PREEMPTED);
    add_cause(&message, AT_RECEIVE, CAUSE_MEMORY_PRESSURE, 900 * US);
    expect(&message, SIDE_LOCAL, CAUSE_MEMORY_PRESSURE);
}

TEST(work_as_long_as_a_usual_message_leaves_preemption_the_root)
{
    struct message normal = late_trip(0, 0, 10000, 0), message = late_trip(0, 0, 10000, 30000);
    add_cause(&message, AT_RECEIVE, CAUSE_PREEMPTED, 20000 * US);
    add_cause(&message, AT_RECEIVE, CAUSE_APP_WORK, 10000 * US);
    assert_int_equal(against(&message, &normal, 30000 * US).main.cause, CAUSE_PREEMPTED);
}

TEST(a_usual_wait_that_is_seldom_attributed_is_no_excess)
{
    struct message normal = late_trip(0, 0, 190, 0), seen = normal;
    normal.stages[AT_PEER].flags = STAGE_UNATTRIBUTED;
    add_cause(&seen, AT_PEER, CAUSE_APP_SLEEP, 200 * US);
    struct baseline baseline = {0};
    for (int i = 1; i <= BLOCK_MESSAGES; i++)
        baseline_learn(&baseline, &RULE_DEFAULT, i % 8 ? &normal : &seen, false);
    for (int64_t longer = 0; longer <= 100; longer += 100) {
        struct verdict verdict;
        struct message late = late_trip(0, 0, 290, 0);
        add_cause(&late, AT_PEER, CAUSE_APP_SLEEP, (200 + longer) * US);
        verdict_make(&verdict, &late, &baseline.profile, 100 * US);
        assert_int_equal(verdict.main.cause, longer ? CAUSE_APP_SLEEP : CAUSE_UNKNOWN);
    }
    baseline_free(&baseline);
}

TEST(coincidence_is_not_cause)
{
    struct message message = late_trip(0, 0, 0, 12);
    add_cause(&message, AT_SEND, CAUSE_IRQ, 10 * US);
    add_cause(&message, AT_PEER, CAUSE_PREEMPTED, 10 * US);
    expect(&message, SIDE_LOCAL, CAUSE_UNKNOWN);
}

TEST(what_every_message_suffers_explains_no_spike)
{
    struct message normal = late_trip(0, 0, 0, 50), message = late_trip(0, 0, 0, 90);
    add_cause(&normal, AT_RECEIVE, CAUSE_IDLE_EXIT, 50 * US);
    add_cause(&message, AT_RECEIVE, CAUSE_IDLE_EXIT, 50 * US);
    assert_int_equal(against(&message, &normal, 40 * US).main.cause, CAUSE_UNKNOWN);
}

TEST(no_side_is_named_beyond_the_error_bound)
{
    struct message message = late_trip(0, 30, 0, 0);
    message.bound_ns = 29 * US;
    expect(&message, SIDE_NETWORK, CAUSE_PATH_DELAY);
    message.bound_ns = 31 * US;
    expect(&message, SIDE_UNKNOWN, CAUSE_UNKNOWN);
}

TEST(the_path_gets_only_the_time_that_other_causes_leave)
{
    struct message message = late_trip(0, 100, 0, 0);
    add_cause(&message, AT_NETWORK, CAUSE_RETRANSMIT, 40 * US);
    assert_int_equal(expect(&message, SIDE_NETWORK, CAUSE_PATH_DELAY).main.explained_ns, 60 * US);
    add_cause(&message, AT_NETWORK, CAUSE_PREEMPTED, 30 * US);
    expect(&message, SIDE_NETWORK, CAUSE_UNKNOWN);
}

TEST(lost_evidence_voids_the_cause_and_keeps_the_side)
{
    struct message message = late_trip(0, 0, 100, 0);
    add_cause(&message, AT_PEER, CAUSE_PREEMPTED, 100 * US);
    message.flags = MESSAGE_EVIDENCE_LOST;
    expect(&message, SIDE_PEER, CAUSE_UNKNOWN);
}

TEST(a_held_stage_has_a_side_only_with_evidence)
{
    struct message message = late_trip(100, 0, 0, 0);
    message.stages[AT_SEND].flags = STAGE_HELD;
    expect(&message, SIDE_UNKNOWN, CAUSE_UNKNOWN);
    add_cause(&message, AT_SEND, CAUSE_PREEMPTED, 60 * US);
    expect(&message, SIDE_UNKNOWN, CAUSE_PREEMPTED);
    add_cause(&message, AT_SEND, CAUSE_PREEMPTED, 30 * US);
    expect(&message, SIDE_LOCAL, CAUSE_PREEMPTED);
}

TEST(a_spread_delay_has_no_side_and_lists_the_others)
{
    struct message message = late_trip(0, 25, 40, 35);
    struct verdict verdict = expect(&message, SIDE_UNKNOWN, CAUSE_UNKNOWN);
    assert_int_equal(verdict.other_count, 2);
    assert_int_equal(verdict.others[0].side, SIDE_LOCAL);
    assert_int_equal(verdict.others[1].stage.ns, 25 * US);
}

TEST(where_both_ends_grew_both_are_listed_and_only_evidence_picks_one)
{
    struct message message = late_trip(0, 0, 10, 30);
    expect(&message, SIDE_LOCAL, CAUSE_UNKNOWN);
    message = late_trip(0, 0, 30, 20);
    expect(&message, SIDE_UNKNOWN, CAUSE_UNKNOWN);

    message = late_trip(0, 0, 20, 30);
    struct verdict verdict = expect(&message, SIDE_UNKNOWN, CAUSE_UNKNOWN);
    assert_int_equal(verdict.other_count, 2);
    assert_int_equal(verdict.others[0].side, SIDE_LOCAL);
    assert_int_equal(verdict.others[1].side, SIDE_PEER);

    add_cause(&message, AT_RECEIVE, CAUSE_PREEMPTED, 10 * US);
    verdict = expect(&message, SIDE_LOCAL, CAUSE_UNKNOWN);
    assert_int_equal(verdict.other_count, 1);
    assert_int_equal(verdict.others[0].side, SIDE_PEER);
    add_cause(&message, AT_PEER, CAUSE_PREEMPTED, 15 * US);
    expect(&message, SIDE_UNKNOWN, CAUSE_UNKNOWN);
}

TEST(a_stage_that_holds_no_excess_is_not_named)
{
    struct message normal = late_trip(0, 0, 0, 0), message = late_trip(1, 0, 0, 0);
    struct verdict verdict = against(&message, &normal, 50 * US);
    assert_int_equal(verdict.main.stage.first, STAGE_UNKNOWN);
    assert_int_equal(verdict.main.side, SIDE_UNKNOWN);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cause_must_account_for_half_the_excess),
        cmocka_unit_test(work_gets_only_the_excess_that_other_causes_leave),
        cmocka_unit_test(long_work_that_shares_its_cpu_is_still_the_root),
        cmocka_unit_test(a_memory_stall_is_the_root_of_the_waits_for_a_cpu_that_follow_it),
        cmocka_unit_test(work_as_long_as_a_usual_message_leaves_preemption_the_root),
        cmocka_unit_test(a_usual_wait_that_is_seldom_attributed_is_no_excess),
        cmocka_unit_test(coincidence_is_not_cause),
        cmocka_unit_test(what_every_message_suffers_explains_no_spike),
        cmocka_unit_test(no_side_is_named_beyond_the_error_bound),
        cmocka_unit_test(the_path_gets_only_the_time_that_other_causes_leave),
        cmocka_unit_test(lost_evidence_voids_the_cause_and_keeps_the_side),
        cmocka_unit_test(a_held_stage_has_a_side_only_with_evidence),
        cmocka_unit_test(a_spread_delay_has_no_side_and_lists_the_others),
        cmocka_unit_test(where_both_ends_grew_both_are_listed_and_only_evidence_picks_one),
        cmocka_unit_test(a_stage_that_holds_no_excess_is_not_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
