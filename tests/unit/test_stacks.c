/* Made-up samples, and the call path that they give a thread's time. */
#include "stack_events.h"

#include "activity/stacks.h"

static int set_up_host(void **state)
{
    set_up(state);
    give_frames();
    unwound = 0;
    call(MAIN, TURN, 0);
    return 0;
}

static void sample(uint32_t tid, uint8_t flags, int64_t us, const char *frames)
{
    sample_since(tid, flags, 0, us, frames);
}

/* One each 100 µs, after `from_us` and up to `to_us`. */
static void work(int64_t from_us, int64_t to_us, const char *frames)
{
    for (int64_t us = from_us + 100; us <= to_us; us += 100)
        sample(MAIN, 0, us, frames);
}

static struct thread_stack stack_in(int64_t from_us, int64_t to_us, bool asleep)
{
    return thread_stack(activity, activity_thread(activity, MAIN),
                        (struct span){at(from_us), at(to_us)}, asleep);
}

static struct thread_stack running(int64_t from_us, int64_t to_us)
{
    return stack_in(from_us, to_us, false);
}

TEST(the_deepest_path_with_most_of_the_time_is_the_stack)
{
    work(0, 1000, "hash lookup handle main ");
    work(1000, 2000, "compare lookup handle main ");
    work(2000, 2800, "lookup handle main ");
    work(2800, 3000, "hash reply handle main ");
    assert_string_equal(running(0, 3000).frames, "lookup\nhandle\nmain");
    assert_string_equal(running(0, 3000).line, "lookup < handle < main");
    assert_int_equal(running(0, 3000).call, SYSCALL_NONE);
}

TEST(a_callee_with_barely_most_of_the_time_does_not_change_the_culprit)
{
    work(0, 1800, "hash lookup main ");
    work(1800, 3000, "lookup main ");
    assert_string_equal(running(0, 3000).frames, "hash\nlookup\nmain");
    assert_string_equal(running(0, 3000).line, "lookup < main");
}

TEST(a_root_keeps_its_culprit_while_the_shares_of_its_callees_vary)
{
    work(0, 1800, "hash lookup main ");
    work(1800, 3000, "lookup main ");
    assert_string_equal(running(0, 3000).line, "lookup < main");
    work(3000, 5500, "hash lookup main ");
    work(5500, 6000, "lookup main ");
    assert_string_equal(running(3000, 6000).line, "lookup < main");
    work(6000, 9000, "rehash lookup main ");
    assert_string_equal(running(6000, 9000).line, "rehash < lookup < main");
}

TEST(a_culprit_reaches_through_libraries_to_the_program_and_stops_at_its_framework)
{
    static const char *const cases[][2] = {
        {"\vread \vsend \vget fetch view \vroute \vserve \vloop main ",
         "read < ... < get < fetch < view"},
        {"\vget fetch \vcached view \vroute ", "get < fetch < cached < view"},
        {"\vsqlite.so+0x10 query ", "query"},
        {"\vparse \vread \vloop ", "parse < read < loop"},
    };
    for (int64_t i = 0; i < (int64_t)ARRAY_SIZE(cases); i++) {
        work(3000 * i, 3000 * (i + 1), cases[i][0]);
        assert_string_equal(running(3000 * i, 3000 * (i + 1)).line, cases[i][1]);
    }
}

TEST(one_function_under_different_callers_is_not_one_path)
{
    work(0, 1000, "copy parse main ");
    work(1000, 2000, "copy lookup main ");
    work(2000, 3000, "copy reply main ");
    assert_string_equal(running(0, 3000).frames, "main");
}

TEST(stacks_that_are_cut_short_or_recurse_still_merge)
{
    work(0, 1000, "sort sort sort sort query ");
    work(1000, 2000, "swap sort sort query serve ");
    work(2000, 3000, "sort query serve main ");
    assert_string_equal(running(0, 3000).line, "sort < query < serve < main");
}

TEST(work_with_nothing_in_common_or_with_no_frames_has_no_stack)
{
    work(0, 1000, "one ");
    work(1000, 2000, "two ");
    work(2000, 3000, "");
    assert_null(running(0, 3000).frames);
    assert_null(running(0, 3000).line);
}

TEST(one_sample_speaks_only_for_the_time_near_it_and_within_its_stretch)
{
    sample(MAIN, 0, 7000, "log main ");
    assert_null(running(0, 15000).frames);
    assert_string_equal(running(6800, 7200).frames, "log\nmain");
    call(MAIN, OTHER_TURN, 7010);
    assert_null(running(7010, 7200).frames);
}

TEST(samples_count_by_their_time_and_not_by_their_number)
{
    work(0, 2000, "parse main ");
    for (int64_t us = 3000; us <= 20000; us += 4000)
        sample(MAIN, 0, us, "scan main ");
    assert_string_equal(running(0, 20000).frames, "scan\nmain");
}

TEST(a_short_part_of_long_work_gets_the_stack_of_that_work)
{
    work(0, 2900, "scan main ");
    work(2900, 3000, "chance scan main ");
    assert_string_equal(running(2960, 3040).frames, "scan\nmain");
    work(3000, 3100, "reply main ");
    assert_string_equal(running(3060, 3140).frames, "reply\nmain");
}

TEST(a_culprit_has_names_if_there_are_any_and_libc_only_in_a_system_call)
{
    work(0, 2000, "\tmemcpy db+0x40 keys db+0x80 main ");
    assert_string_equal(running(0, 2000).frames, "memcpy\ndb+0x40\nkeys\ndb+0x80\nmain");
    assert_string_equal(running(0, 2000).line, "keys < main");
    for (int64_t us = 2100; us < 6000; us += 100)
        sample(MAIN, IN_FORK, us, "\tFork \tinner \tfork db+0x10 ");
    assert_string_equal(running(3000, 6000).line, "Fork < ... < fork < db+0x10");
    assert_int_equal(running(3000, 6000).call, SYSCALL_fork);
}

TEST(sleeps_count_by_their_length_and_never_as_work)
{
    sample(MAIN, STACK_ASLEEP, 10, "\tread load main ");
    swap(0, MAIN, IDLE, 0, 10);
    wake(MAIN, 0, 50);
    swap(0, IDLE, MAIN, 0, 50);
    sample(MAIN, STACK_ASLEEP, 60, "\tfsync save main ");
    swap(0, MAIN, IDLE, 0, 60);
    wake(MAIN, 0, 900);
    swap(0, IDLE, MAIN, 0, 900);
    assert_string_equal(stack_in(0, 1000, true).line, "fsync < save < main");
    assert_string_equal(stack_in(10, 11, true).frames, "read\nload\nmain");
    assert_null(running(0, 1000).frames);
}

TEST(a_busy_neighbour_erases_only_its_own_samples)
{
    work(0, 2000, "scan main ");
    call(WORKER, OTHER_TURN, 2000);
    for (int64_t us = 2000; us < 8000; us++)
        sample(WORKER, STACK_ASLEEP, us, "wait ");
    assert_between(activity->stack_bytes, MIB, 17 * MIB);
    assert_int_equal(unwound, 0);
    assert_string_equal(running(0, 2000).frames, "scan\nmain");
}

TEST(a_spike_s_evidence_has_the_stack)
{
    sample(MAIN, 0, 100, "scan main ");
    struct traced_request turn = served(0, MAIN);
    struct charges charges = {.activity = activity, .message = &message, .name_symbols = true};
    explain(turn);
    assert_int_equal(unwound, 0);
    message_set_span(&message, "span", MAIN, MAIN, at(0), 200 * US);
    message.evidence_count = 0;
    charge_thread(&charges, MAIN, CHARGE_ALL, (struct span){at(0), at(200)});
    assert_string_equal(culprit_of(CAUSE_APP_WORK).name, "scan < main");
    assert_string_equal(message.evidence[0].stack, "scan\nmain");
}

#define WITH_HOST(test) cmocka_unit_test_setup_teardown(test, set_up_host, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_HOST(the_deepest_path_with_most_of_the_time_is_the_stack),
        WITH_HOST(a_callee_with_barely_most_of_the_time_does_not_change_the_culprit),
        WITH_HOST(a_root_keeps_its_culprit_while_the_shares_of_its_callees_vary),
        WITH_HOST(a_culprit_reaches_through_libraries_to_the_program_and_stops_at_its_framework),
        WITH_HOST(one_function_under_different_callers_is_not_one_path),
        WITH_HOST(stacks_that_are_cut_short_or_recurse_still_merge),
        WITH_HOST(work_with_nothing_in_common_or_with_no_frames_has_no_stack),
        WITH_HOST(one_sample_speaks_only_for_the_time_near_it_and_within_its_stretch),
        WITH_HOST(samples_count_by_their_time_and_not_by_their_number),
        WITH_HOST(a_short_part_of_long_work_gets_the_stack_of_that_work),
        WITH_HOST(a_culprit_has_names_if_there_are_any_and_libc_only_in_a_system_call),
        WITH_HOST(sleeps_count_by_their_length_and_never_as_work),
        WITH_HOST(a_busy_neighbour_erases_only_its_own_samples),
        WITH_HOST(a_spike_s_evidence_has_the_stack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
