/* A garbage collection is charged to the threads that it held, and to no others. */
#include "activity_events.h"

static void collect(uint32_t tid, bool stops_all, int64_t margin_us, int64_t from_us, int64_t to_us)
{
    struct pause pause = {{at(from_us), at(to_us)}, "runtime", tid, stops_all, margin_us * US, 0};
    activity_add_pause(activity, MAIN, &pause);
}

/* A `waker` of 0 is a timer. */
static void sleep_between(int64_t from_us, int64_t to_us, uint32_t waker)
{
    swap(0, MAIN, IDLE, 0, from_us);
    wake(MAIN, waker, to_us);
    swap(0, IDLE, MAIN, 0, to_us);
}

static void sleep_at(uint64_t depth, int64_t from_us, int64_t to_us, uint32_t waker)
{
    struct trace_stack stack = {
        .header = header(TRACE_STACK, STACK_ASLEEP | STACK_IS_COPY, 0, MAIN, from_us),
        .pid = MAIN,
        .ip = 0x401000,
        .sp = 0x7ffc0000 - 64 * depth};
    activity_add(activity, &stack.header);
    sleep_between(from_us, to_us, waker);
}

TEST(a_thread_s_own_collection_replaces_its_work)
{
    call(MAIN, TURN, 0);
    collect(MAIN, true, 0, 20, 170);
    explain(served(0, MAIN));
    assert_int_equal(charged_us(CAUSE_GC_PAUSE), 150);
    assert_int_equal(charged_us(CAUSE_APP_WORK), 50);
    assert_string_equal(culprit_of(CAUSE_GC_PAUSE).name, "runtime");
}

TEST(only_the_part_inside_the_message_counts)
{
    collect(MAIN, true, 0, -900, -500);
    collect(MAIN, true, 0, -100, 60);
    call(MAIN, TURN, 70);
    explain(served(70, MAIN));
    assert_int_equal(charged_us(CAUSE_GC_PAUSE), 60);
}

TEST(a_thread_that_waits_for_the_collector_is_held_for_the_whole_stop)
{
    call(MAIN, TURN, 0);
    sleep_between(20, 180, WORKER);
    collect(WORKER, true, 30, 60, 160);
    explain(served(0, MAIN));
    assert_int_equal(charged_us(CAUSE_GC_PAUSE), 150);
    assert_int_equal(charged_us(CAUSE_APP_SLEEP), 10);
}

TEST(a_sleep_of_its_own_during_a_collection_is_a_coincidence)
{
    call(MAIN, TURN, 0);
    sleep_between(20, 180, 0);
    collect(WORKER, true, 30, 40, 160);
    explain(served(0, MAIN));
    assert_int_equal(charged_us(CAUSE_GC_PAUSE), 0);
    assert_int_equal(charged_us(CAUSE_APP_SLEEP), 160);
}

TEST(timed_waits_for_the_runtime_s_lock_are_held)
{
    call(MAIN, TURN, 0);
    sleep_between(20, 100, 0);
    sleep_between(100, 160, WORKER);
    collect(WORKER, true, 0, 10, 160);
    explain(served(0, MAIN));
    assert_int_equal(charged_us(CAUSE_GC_PAUSE), 140);
}

TEST(so_is_a_try_for_the_lock_that_began_before_the_collection)
{
    call(MAIN, TURN, 0);
    sleep_at(1, 10, 120, 0);
    sleep_at(1, 125, 160, WORKER);
    collect(WORKER, true, 0, 20, 160);
    explain(served(0, MAIN));
    assert_int_equal(charged_us(CAUSE_GC_PAUSE), 135);
    assert_int_equal(charged_us(CAUSE_APP_SLEEP), 10);
}

TEST(or_that_outlasted_it)
{
    call(MAIN, TURN, 0);
    sleep_at(1, 10, 150, 0);
    sleep_at(1, 155, 160, WORKER);
    collect(WORKER, true, 0, 20, 140);
    explain(served(0, MAIN));
    assert_int_equal(charged_us(CAUSE_GC_PAUSE), 120);
}

TEST(a_sleep_of_its_own_before_the_wait_for_the_lock_is_not_held)
{
    call(MAIN, TURN, 0);
    sleep_at(2, 10, 120, 0);
    sleep_at(1, 125, 160, WORKER);
    collect(WORKER, true, 0, 20, 160);
    explain(served(0, MAIN));
    assert_int_equal(charged_us(CAUSE_GC_PAUSE), 35);
    assert_int_equal(charged_us(CAUSE_APP_SLEEP), 110);
}

TEST(nor_is_a_loop_of_sleeps_around_a_collection)
{
    call(MAIN, TURN, 0);
    sleep_at(1, 10, 100, 0);
    sleep_at(1, 105, 195, 0);
    collect(WORKER, true, 0, 20, 90);
    explain(served(0, MAIN));
    assert_int_equal(charged_us(CAUSE_GC_PAUSE), 0);
}

TEST(a_thread_that_kept_running_was_not_held)
{
    call(MAIN, TURN, 0);
    collect(WORKER, true, 0, 20, 180);
    explain(served(0, MAIN));
    assert_int_equal(charged_us(CAUSE_GC_PAUSE), 0);
}

TEST(a_collection_of_one_thread_does_not_hold_one_that_waits_for_a_cpu)
{
    call(MAIN, TURN, 0);
    preempt(0, MAIN, 30, 170);
    collect(WORKER, false, 0, 20, 180);
    explain(served(0, MAIN));
    assert_int_equal(charged_us(CAUSE_GC_PAUSE), 0);
    assert_int_equal(charged_us(CAUSE_PREEMPTED), 140);
}

TEST(a_collection_that_another_program_preempted_names_that_program)
{
    call(MAIN, TURN, 0);
    preempt(0, MAIN, 30, 170);
    collect(MAIN, true, 0, 20, 180);
    explain(served(0, MAIN));
    assert_int_equal(charged_us(CAUSE_GC_PAUSE), 0);
    assert_string_equal(culprit_of(CAUSE_PREEMPTED).name, "backup");
}

TEST(a_collector_that_its_own_helper_preempted_is_still_collecting)
{
    call(MAIN, TURN, 0);
    swap(0, MAIN, WORKER, SWITCH_RUNNABLE, 30);
    swap(0, WORKER, MAIN, 0, 170);
    collect(MAIN, true, 0, 20, 180);
    explain(served(0, MAIN));
    assert_int_equal(charged_us(CAUSE_GC_PAUSE), 160);
}

TEST(a_helper_that_the_collector_waits_for_is_not_handed_the_message)
{
    call(MAIN, TURN, 0);
    swap(1, WORKER, IDLE, 0, 5);
    wake(WORKER, MAIN, 30);
    swap(1, IDLE, WORKER, 0, 30);
    sleep_between(35, 170, WORKER);
    collect(MAIN, true, 0, 20, 180);
    explain(served(0, MAIN));
    assert_int_equal(charged_us(CAUSE_GC_PAUSE), 160);
    assert_int_equal(charged_us(CAUSE_APP_WORK), 40);
}

TEST(collections_may_be_told_out_of_order)
{
    call(MAIN, TURN, 0);
    collect(WORKER, false, 0, 300, 400);
    collect(MAIN, false, 0, 100, 150);
    collect(MAIN, false, 0, 20, 50);
    explain(served(0, MAIN));
    assert_int_equal(charged_us(CAUSE_GC_PAUSE), 80);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_ACTIVITY(a_thread_s_own_collection_replaces_its_work),
        WITH_ACTIVITY(only_the_part_inside_the_message_counts),
        WITH_ACTIVITY(a_thread_that_waits_for_the_collector_is_held_for_the_whole_stop),
        WITH_ACTIVITY(a_sleep_of_its_own_during_a_collection_is_a_coincidence),
        WITH_ACTIVITY(timed_waits_for_the_runtime_s_lock_are_held),
        WITH_ACTIVITY(so_is_a_try_for_the_lock_that_began_before_the_collection),
        WITH_ACTIVITY(or_that_outlasted_it),
        WITH_ACTIVITY(a_sleep_of_its_own_before_the_wait_for_the_lock_is_not_held),
        WITH_ACTIVITY(nor_is_a_loop_of_sleeps_around_a_collection),
        WITH_ACTIVITY(a_thread_that_kept_running_was_not_held),
        WITH_ACTIVITY(a_collection_of_one_thread_does_not_hold_one_that_waits_for_a_cpu),
        WITH_ACTIVITY(a_collection_that_another_program_preempted_names_that_program),
        WITH_ACTIVITY(a_collector_that_its_own_helper_preempted_is_still_collecting),
        WITH_ACTIVITY(a_helper_that_the_collector_waits_for_is_not_handed_the_message),
        WITH_ACTIVITY(collections_may_be_told_out_of_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
