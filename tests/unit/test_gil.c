/* Waits for CPython's GIL, and collections that only samples show. */
#include "stack_events.h"

#include "activity/gil.h"

#define MS INT64_C(1000)

static int set_up_threads(void **state)
{
    set_up(state);
    give_frames();
    call(MAIN, TURN, 0);
    call(WORKER, OTHER_TURN, 0);
    return 0;
}

static void note(uint32_t tid, uint8_t flags, int64_t us, uint32_t holder, uint32_t turn)
{
    struct trace_stack stack = {.header = header(TRACE_STACK, flags, tid == WORKER, tid, us),
                                .pid = MAIN,
                                .since_ns = flags & STACK_ASLEEP ? 0 : (uint64_t)at(0),
                                .holder_tid = holder,
                                .holder_turn = turn};
    /* The host takes a sample's data for a string. */
    struct trace_stack *whole = must(calloc(1, sizeof(stack) + 1));
    *whole = stack;
    whole->size = 1;
    activity_add(activity, &whole->header);
    free(whole);
}

/* A `waker` of 0 is its timer. */
static void sleep_main(int64_t from_us, int64_t to_us, uint32_t waker)
{
    swap(0, MAIN, IDLE, 0, from_us);
    struct trace_wake event = {.header = header(TRACE_WAKE, 0, 1, MAIN, to_us),
                               .waker_tid = waker,
                               .waker_pid = waker ? MAIN : 0,
                               .means = waker ? WOKEN_BY_UNLOCK : WOKEN_BY_TIMER};
    activity_add(activity, &event.header);
    swap(0, IDLE, MAIN, 0, to_us);
}

static void await_gil(int64_t from_us, int64_t to_us, uint32_t holder, uint32_t turn,
                      uint32_t waker)
{
    note(MAIN, STACK_ASLEEP | STACK_AWAITS_GIL, from_us, holder, turn);
    sleep_main(from_us, to_us, waker);
}

static void charge_main(enum charge_mode mode, int64_t to_us)
{
    struct charges charges = {.activity = activity, .message = &message, .name_symbols = true};
    message_set_span(&message, NULL, MAIN, MAIN, at(0), to_us * US);
    charge_thread(&charges, MAIN, mode, (struct span){at(0), at(to_us)});
}

static int64_t held_by_us(uint32_t tid)
{
    int64_t ns = 0;
    for (const struct evidence *each = message.evidence;
         each < message.evidence + message.evidence_count; each++)
        if (same_name(each->culprit.name, CULPRIT_GIL) && each->reason == REASON_LOCK &&
            each->holder.tid == tid)
            ns += each->ns;
    return ns / US;
}

TEST(tries_that_time_out_are_one_wait_for_a_holder_that_is_learnt_later)
{
    await_gil(1 * MS, 6 * MS, 0, 1, 0);
    await_gil(6 * MS + 1, 11 * MS, WORKER, 1, 0);
    await_gil(11 * MS + 1, 13 * MS, WORKER, 1, WORKER);
    charge_main(CHARGE_ALL, 14 * MS);
    assert_in_range(held_by_us(WORKER), 12 * MS - 10, 12 * MS);
}

TEST(a_holder_is_not_blamed_for_the_turn_after_its_own)
{
    await_gil(1 * MS, 2 * MS, WORKER, 1, WORKER);
    await_gil(2 * MS + 1, 7 * MS, 0, 2, 0);
    charge_main(CHARGE_ALL, 8 * MS);
    assert_int_equal(held_by_us(WORKER), 1 * MS);
    assert_in_range(held_by_us(0), 5 * MS - 10, 5 * MS);
}

/* BACKUP stands for a third thread, which waits for the GIL from 1 to 21 ms. */
static void idle_through_a_turn(int64_t woken_us, uint32_t waker)
{
    note(BACKUP, STACK_ASLEEP | STACK_AWAITS_GIL, 1 * MS, WORKER, 1);
    note(BACKUP, STACK_ASLEEP | STACK_AWAITS_GIL, 21 * MS, WORKER, 1);
    sleep_main(10, woken_us, waker);
    charge_main(CHARGE_PROCESS_STOPS, woken_us);
}

TEST(a_long_turn_holds_up_a_worker_that_is_handed_its_request_afterwards)
{
    idle_through_a_turn(22 * MS, WORKER);
    assert_int_equal(held_by_us(WORKER), 20 * MS);
}

TEST(a_long_turn_is_no_cause_of_a_sleep_on_a_timer)
{
    idle_through_a_turn(22 * MS, 0);
    assert_int_equal(charged_us(CAUSE_APP_SLEEP), 0);
}

TEST(a_long_turn_is_no_cause_of_a_sleep_that_went_on_long_after_it)
{
    idle_through_a_turn(90 * MS, WORKER);
    assert_int_equal(charged_us(CAUSE_APP_SLEEP), 0);
}

static void collect_from_4_to_8_ms(void)
{
    for (int64_t ms = 2; ms <= 12; ms += 2)
        note(MAIN, ms == 6 || ms == 8 ? STACK_COLLECTING : 0, ms * MS, MAIN, 1);
    charge_main(CHARGE_ALL, 12 * MS);
}

TEST(a_sampled_collection_reaches_half_way_to_the_samples_around_it)
{
    collect_from_4_to_8_ms();
    assert_int_equal(charged_us(CAUSE_GC_PAUSE), 6 * MS);
}

TEST(markers_overrule_samples)
{
    activity_add_pause(activity, MAIN,
                       &(struct pause){.span = {at(100), at(200)}, "CPython", MAIN, true, 0, 0});
    collect_from_4_to_8_ms();
    assert_int_equal(charged_us(CAUSE_GC_PAUSE), 100);
}

#define CASE(test) cmocka_unit_test_setup_teardown(test, set_up_threads, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(tries_that_time_out_are_one_wait_for_a_holder_that_is_learnt_later),
        CASE(a_holder_is_not_blamed_for_the_turn_after_its_own),
        CASE(a_long_turn_holds_up_a_worker_that_is_handed_its_request_afterwards),
        CASE(a_long_turn_is_no_cause_of_a_sleep_on_a_timer),
        CASE(a_long_turn_is_no_cause_of_a_sleep_that_went_on_long_after_it),
        CASE(a_sampled_collection_reaches_half_way_to_the_samples_around_it),
        CASE(markers_overrule_samples),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
