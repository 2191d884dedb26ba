/* Made-up kernel events go into the ledger, and a turn is charged only with what held it up. */
#include "ledger_events.h"

TEST(a_preemption_names_the_task_and_leaves_out_interrupts)
{
    call(SERVER, TURN, 0);
    swap(0, SERVER, BACKUP, SWITCH_RUNNABLE, 50);
    tick(0, 60, 70);
    swap(0, BACKUP, SERVER, 0, 150);
    explain(served(0, SERVER));
    assert_int_equal(charged_us(CAUSE_PREEMPTED), 90);
    assert_int_equal(charged_us(CAUSE_IRQ), 10);
    assert_int_equal(charged_us(CAUSE_APP_WORK), 100);
    assert_string_equal(culprit_of(CAUSE_PREEMPTED).name, "backup");
    assert_int_equal(culprit_of(CAUSE_PREEMPTED).pid, BACKUP);
}

TEST(the_interrupt_that_wakes_a_task_is_part_of_its_preemption)
{
    call(SERVER, TURN, 0);
    tick(0, 20, 48);
    preempt(0, SERVER, 50, 70);
    tick(0, 100, 148); /* far longer than the task, so it is to blame itself */
    preempt(0, SERVER, 150, 155);
    explain(served(0, SERVER));
    assert_int_equal(charged_us(CAUSE_PREEMPTED), 50 + 5);
    assert_int_equal(charged_us(CAUSE_IRQ), 48);
}

TEST(another_cpu_and_another_time_are_not_blamed)
{
    preempt(0, SERVER, -300, -3);
    call(SERVER, TURN, 0);
    tick(1, 10, 60);
    preempt(1, WORKER, 70, 190);
    struct turn turn = served(0, SERVER);
    preempt(0, SERVER, 203, 400);
    explain(turn);
    assert_int_equal(message.evidence_count, 1);
    assert_int_equal(charged_us(CAUSE_APP_WORK), 200);
}

TEST(a_preemption_counts_only_once_the_data_waits)
{
    preempt(0, SERVER, -500, 40);
    call(SERVER, TURN, 40);
    explain(served(40, SERVER));
    assert_int_equal(charged_us(CAUSE_PREEMPTED), 40);
}

TEST(a_thread_that_turned_to_another_message_no_longer_counts)
{
    call(SERVER, TURN, 0);
    call(SERVER, OTHER_TURN, 20);
    swap(0, SERVER, IDLE, 0, 30);
    wake(SERVER, 0, 40);
    swap(0, IDLE, SERVER, 0, 40);
    preempt(0, SERVER, 50, 150);
    explain(served(0, SERVER));
    assert_int_equal(message.evidence_count, 1);
    assert_int_equal(charged_us(CAUSE_APP_WORK), 20);
}

TEST(a_loop_that_never_sleeps_is_still_late_by_its_preemption)
{
    call(SERVER, TURN, 0);
    call(SERVER, OTHER_TURN, 20);
    preempt(0, SERVER, 50, 150);
    explain(served(0, SERVER));
    assert_int_equal(charged_us(CAUSE_PREEMPTED), 100);
    assert_int_equal(charged_us(CAUSE_APP_WORK), 20);
}

TEST(the_work_before_another_s_reply_is_not_this_request_s)
{
    call(SERVER, TURN, 0);
    ledger_add_call(
        ledger, SERVER, SERVER, 0,
        (struct socket_call){.span = {at(190), at(190)}, .turn = OTHER_TURN, .kind = CALL_REPLY});
    explain(served(0, SERVER));
    assert_int_equal(message.evidence_count, 0);
}

TEST(a_wait_behind_another_message_is_backlog)
{
    call(SERVER, OTHER_TURN, -10);
    call(SERVER, OTHER_TURN, 180);
    call(SERVER, TURN, 190);
    explain(served(190, SERVER));
    assert_int_equal(charged_us(CAUSE_APP_BACKLOG), 190);
    assert_string_equal(culprit_of(CAUSE_APP_BACKLOG).name, "ahead");
}

static void hand_over(uint32_t waker)
{
    swap(1, WORKER, IDLE, 0, -500);
    call(SERVER, TURN, 0);
    wake(WORKER, waker, 10);
    swap(1, IDLE, WORKER, 0, 10);
    preempt(1, WORKER, 50, 150);
    explain(served(0, WORKER));
}

TEST(a_worker_counts_if_the_reader_woke_it)
{
    hand_over(SERVER);
    assert_int_equal(charged_us(CAUSE_PREEMPTED), 100);
    assert_int_equal(charged_us(CAUSE_APP_SLEEP), 0);
}

TEST(a_worker_that_another_thread_woke_does_not_count)
{
    hand_over(STRANGER);
    assert_int_equal(message.evidence_count, 0);
}

TEST(a_sleep_includes_the_usual_wake_up_but_not_a_long_one)
{
    call(SERVER, TURN, 0);
    swap(0, SERVER, IDLE, 0, 10);
    wake(SERVER, 0, 30);
    swap(0, IDLE, SERVER, 0, 190);
    explain(served(0, SERVER));
    assert_int_equal(charged_us(CAUSE_APP_SLEEP), 70);
    assert_int_equal(charged_us(CAUSE_IDLE_EXIT), 110);
    assert_int_equal(charged_us(CAUSE_APP_WORK), 20);
}

TEST(a_thread_s_own_timer_is_its_sleep)
{
    call(SERVER, TURN, 0);
    wake(SERVER, 0, 30);
    tick(0, 20, 50);
    tick(0, 100, 110);
    explain(served(0, SERVER));
    assert_int_equal(charged_us(CAUSE_APP_SLEEP), 30);
    assert_int_equal(charged_us(CAUSE_IRQ), 10);
}

TEST(a_timer_interrupt_lasts_as_long_as_softirqs_have_shown)
{
    const uint8_t timer_vector = 1;
    tick(0, -500, -490);
    interrupt(TRACE_SOFTIRQ, timer_vector, 0, -482, -480);
    call(SERVER, TURN, 0);
    tick(0, 50, 60);
    tick(0, 187, 197); /* the send, at 200, cuts this one's tail short */
    explain(served(0, SERVER));
    assert_int_equal(charged_us(CAUSE_IRQ), 18 + 13);
}

TEST(a_missing_switch_names_no_task)
{
    swap(0, SERVER, STRANGER, SWITCH_RUNNABLE, -50);
    call(SERVER, TURN, 40);
    swap(0, SERVER, STRANGER, SWITCH_RUNNABLE, 50);
    swap(0, BACKUP, SERVER, 0, 150);
    explain(served(40, SERVER));
    assert_int_equal(charged_us(CAUSE_PREEMPTED), 140);
    for (size_t i = 0; i < message.evidence_count; i++)
        if (message.evidence[i].cause == CAUSE_PREEMPTED)
            assert_null(message.evidence[i].culprit.name);
}

TEST(under_a_quota_a_missing_switch_is_no_proof_of_preemption)
{
    ledger_thread(ledger, SERVER)->cgroup = "limited";
    swap(0, SERVER, STRANGER, SWITCH_RUNNABLE, -50);
    call(SERVER, TURN, 40);
    explain(served(40, SERVER));
    assert_int_equal(charged_us(CAUSE_PREEMPTED), 0);
}

TEST(lost_events_void_only_the_turns_that_they_touch)
{
    call(SERVER, TURN, 0);
    struct turn turn = served(0, SERVER);
    ledger_add_loss(ledger, (struct span){at(-900), at(-100)});
    explain(turn);
    assert_int_equal(charged_us(CAUSE_APP_WORK), 200);
    ledger_add_loss(ledger, (struct span){at(100), at(101)});
    explain(turn);
    assert_int_equal(message.evidence_count, 0);
    assert_true(message.flags & MESSAGE_EVIDENCE_LOST);
}

static void explain_with_misses(void)
{
    struct turn turn = served(0, SERVER);
    turn.in.cache_misses = 1000;
    turn.out.cache_misses = 6000;
    explain(turn);
}

TEST(cache_misses_take_their_share_of_work)
{
    call(SERVER, TURN, 0);
    explain_with_misses();
    assert_int_equal(charged_us(CAUSE_CACHE_MISS), 150);
    assert_int_equal(charged_us(CAUSE_APP_WORK), 50);
}

TEST(cache_misses_on_a_shared_cpu_are_nobody_s)
{
    call(SERVER, TURN, 0);
    preempt(0, SERVER, 50, 100);
    explain_with_misses();
    assert_int_equal(charged_us(CAUSE_CACHE_MISS), 0);
}

static void explain_counted_faults(uint64_t count, int64_t from_us)
{
    struct trace_fault faults = {.header = header(TRACE_FAULT, 0, 0, SERVER, 200),
                                 .since_ns = (uint64_t)at(from_us),
                                 .count = count};
    ledger->fault_ns = US;
    call(SERVER, TURN, 0);
    ledger_add(ledger, &faults.header);
    explain(served(0, SERVER));
}

TEST(counted_faults_get_their_least_cost_and_what_more_they_may_cost_is_no_work)
{
    explain_counted_faults(50, 0);
    assert_int_equal(charged_us(CAUSE_PAGE_FAULT), 50);
    assert_int_equal(charged_us(CAUSE_APP_WORK), 0);
}

TEST(one_counted_fault_may_have_been_a_huge_page)
{
    explain_counted_faults(1, 0);
    assert_int_equal(charged_us(CAUSE_APP_WORK), 0);
}

TEST(faults_counted_over_a_longer_time_only_cast_doubt)
{
    explain_counted_faults(150, -900);
    assert_int_equal(charged_us(CAUSE_PAGE_FAULT), 0);
    assert_int_equal(charged_us(CAUSE_APP_WORK), 0);
}

/* More faults than a timeline keeps fill the program's 200 µs. */
static void explain_many_faults(uint64_t stride)
{
    ledger->fault_ns = 2;
    call(SERVER, TURN, 0);
    for (uint64_t ns = 0; ns < 200 * US; ns += 2) {
        struct trace_fault fault = {header(TRACE_FAULT, 0, 0, SERVER, 0), .address = ns * stride};
        fault.header.time_ns += ns;
        ledger_add(ledger, &fault.header);
    }
    explain(served(0, SERVER));
}

TEST(a_long_run_of_faults_is_charged_whole)
{
    explain_many_faults(4096);
    assert_int_equal(charged_us(CAUSE_PAGE_FAULT), 200);
}

TEST(forgotten_faults_are_no_work)
{
    explain_many_faults(1 << 20);
    assert_between(charged_us(CAUSE_PAGE_FAULT), 1, 199);
    assert_int_equal(charged_us(CAUSE_APP_WORK), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_LEDGER(a_preemption_names_the_task_and_leaves_out_interrupts),
        WITH_LEDGER(the_interrupt_that_wakes_a_task_is_part_of_its_preemption),
        WITH_LEDGER(another_cpu_and_another_time_are_not_blamed),
        WITH_LEDGER(a_preemption_counts_only_once_the_data_waits),
        WITH_LEDGER(a_thread_that_turned_to_another_message_no_longer_counts),
        WITH_LEDGER(a_loop_that_never_sleeps_is_still_late_by_its_preemption),
        WITH_LEDGER(the_work_before_another_s_reply_is_not_this_request_s),
        WITH_LEDGER(a_wait_behind_another_message_is_backlog),
        WITH_LEDGER(a_worker_counts_if_the_reader_woke_it),
        WITH_LEDGER(a_worker_that_another_thread_woke_does_not_count),
        WITH_LEDGER(a_sleep_includes_the_usual_wake_up_but_not_a_long_one),
        WITH_LEDGER(a_thread_s_own_timer_is_its_sleep),
        WITH_LEDGER(a_timer_interrupt_lasts_as_long_as_softirqs_have_shown),
        WITH_LEDGER(a_missing_switch_names_no_task),
        WITH_LEDGER(under_a_quota_a_missing_switch_is_no_proof_of_preemption),
        WITH_LEDGER(lost_events_void_only_the_turns_that_they_touch),
        WITH_LEDGER(cache_misses_take_their_share_of_work),
        WITH_LEDGER(cache_misses_on_a_shared_cpu_are_nobody_s),
        WITH_LEDGER(counted_faults_get_their_least_cost_and_what_more_they_may_cost_is_no_work),
        WITH_LEDGER(one_counted_fault_may_have_been_a_huge_page),
        WITH_LEDGER(faults_counted_over_a_longer_time_only_cast_doubt),
        WITH_LEDGER(a_long_run_of_faults_is_charged_whole),
        WITH_LEDGER(forgotten_faults_are_no_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
