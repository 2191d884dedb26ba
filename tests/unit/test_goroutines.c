/* What is, and is not, proven by made-up sightings of goroutines. Times are in microseconds. */
#include "activity_events.h"

#include "requests/holders/go_review.h"
#include "requests/holders/goroutines.h"
#include "requests/holders/holder_causes.h"

enum {
    READER = 10,
    HOLDER,
    FIRST_CHILD = 100
};
enum {
    AT_LOCK = 1,
    IN_SLEEP,
    IN_SWEEPER,
    IN_FORCED_COLLECTION,
    IN_HANDLER,
    IN_SCHEDULER
};
#define MUTEX 0xc000010000

static struct lookups host;
static struct request requests[3];

static void unwind(void *context UNUSED, const struct trace_stack *stack, struct found_stack *out)
{
    static const char *const frames[] = {
        [AT_LOCK] = "\truntime.gopark\n\tsync.(*Mutex).Lock\nmain.handle\n",
        [IN_SLEEP] = "\truntime.gopark\n\ttime.Sleep\nmain.handle\n",
        [IN_SWEEPER] = "\truntime.sweepone\n\truntime.bgsweep\n",
        [IN_FORCED_COLLECTION] = "\truntime.Gosched\n\truntime.GC\nmain.handle\n",
        [IN_HANDLER] = "main.handle\n",
        [IN_SCHEDULER] = "",
    };
    *out = (struct found_stack){0};
    snprintf(out->text, sizeof(out->text), "%s", frames[stack->sp]);
}

static struct request_view look_up(struct request_ref ref)
{
    return (struct request_view){ref.serial ? REQUEST_UNANSWERED : REQUEST_GONE, NULL};
}

static int start(void **state)
{
    static const struct sink nowhere;
    set_up(state);
    host = silent_host;
    host.unwind = unwind;
    activity->host = &host;
    holders->look_up = look_up;
    holders->add_goroutine_call = goroutines_add_call;
    holders->goroutines = goroutines_new(activity, names, &host);
    for (uint64_t sp = AT_LOCK; sp <= IN_SLEEP; sp++)
        goroutines_add_stack(holders->goroutines, &(struct trace_stack){.pid = MAIN, .sp = sp});
    for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
        requests[i].serial = TURN + i;
    return !roots_begin(holders, &nowhere);
}

static int stop(void **state)
{
    roots_end(holders);
    goroutines_free(holders->goroutines);
    return tear_down(state);
}

static void see(enum sighting_kind kind, uint64_t id, int64_t us, struct trace_goroutine event)
{
    event.header = header(TRACE_GOROUTINE, kind, 0, MAIN, us);
    event.header.time_ns -= kind == SEEN_IN_CALL;
    event.id = id;
    event.pid = MAIN;
    goroutines_add(holders, &event);
}

#define SEE(kind, id, us, ...) see(kind, id, us, (struct trace_goroutine){.pid = MAIN, __VA_ARGS__})

static void serve(enum call_kind kind, size_t request, int64_t us)
{
    holders_add_call(holders, MAIN, MAIN, 0,
                     (struct socket_call){instant(at(us)), requests[request].serial, "ahead",
                                          ref_to(&requests[request]), .kind = kind,
                                          .is_served = true});
}

static void idle(int64_t from_us, int64_t to_us)
{
    swap(0, MAIN, IDLE, 0, from_us);
    wake(MAIN, 0, to_us);
    swap(0, IDLE, MAIN, 0, to_us + 1);
}

/* READER reads the first request at 0, and is seen parked at 20. */
static void park(uint32_t stack, int64_t sleep_end_ns)
{
    SEE(SEEN_IN_CALL, READER, 0, );
    serve(CALL_READ, 0, 0);
    SEE(SEEN_PARKED, READER, 20, .object = MUTEX, .stack = stack,
        .sleep_end_ns = (uint64_t)sleep_end_ns);
}

static const struct evidence *charged(size_t request, int64_t end_us)
{
    message_set_span(&message, NULL, MAIN, MAIN, at(0), end_us * US);
    struct charges charges = {activity, &message, .name_symbols = true};
    charge_program(&charges, &(struct held_request){holders, .serial = requests[request].serial},
                   MAIN, MAIN, (struct span){at(0), at(end_us)});
    return chief_piece(&message);
}

static const struct evidence *replied(int64_t us, int64_t unchanged_us, bool has_gap)
{
    SEE(SEEN_IN_CALL, READER, us, .unchanged_ns = (uint64_t)at(unchanged_us), .has_gap = has_gap);
    serve(CALL_REPLY, 0, us);
    return charged(0, us);
}

TEST(a_wait_lasts_until_a_thread_wakes)
{
    park(AT_LOCK, 0);
    idle(21, 9000);
    const struct evidence *wait = replied(9900, 20, false);
    assert_int_equal(wait->reason, REASON_LOCK);
    assert_string_equal(wait->culprit.name, "sync.(*Mutex).Lock < main.handle");
    assert_int_equal(wait->ns, 8980 * US);
    assert_int_equal(wait->holder.tid, 0);
}

TEST(but_only_until_the_last_look_if_one_was_left_out)
{
    park(AT_LOCK, 0);
    idle(600, 9000);
    assert_null(replied(9900, 500, true));
    assert_int_equal(charged_us(CAUSE_APP_SLEEP), 480);
}

TEST(a_sleep_ends_when_it_is_due_though_the_collector_keeps_the_thread)
{
    park(IN_SLEEP, at(1000));
    for (int64_t us = 500; us < 9000; us += 1000)
        SEE(SEEN_RUNNING, HOLDER, us, .collector = COLLECTOR_MARKS);
    assert_int_equal(replied(9000, 8500, false)->cause, CAUSE_GC_PAUSE);
    assert_int_equal(charged_us(CAUSE_APP_SLEEP), 980);
}

static void sample(uint64_t id, uint64_t stack, int64_t us)
{
    SEE(SEEN_RUNNING, id, us, );
    struct trace_stack event = {header(TRACE_STACK, 0, 0, MAIN, us + 1), MAIN, .sp = stack};
    activity_add(activity, &event.header);
}

/* Two sweepers take turns until 4000, and no one stack has most of the samples. */
static void sweep(void)
{
    for (int64_t us = 200; us < 4000; us += 1000) {
        sample(HOLDER, IN_SWEEPER, us);
        sample(0, IN_SCHEDULER, us + 250);
        sample(FIRST_CHILD, IN_FORCED_COLLECTION, us + 500);
        sample(FIRST_CHILD, IN_SCHEDULER, us + 750);
    }
}

TEST(sweeping_is_part_of_a_collection)
{
    park(IN_SLEEP, at(100));
    sweep();
    assert_int_equal(replied(4000, 100, false)->cause, CAUSE_GC_PAUSE);
    assert_in_range(charged_us(CAUSE_GC_PAUSE), 3899, 3900);
}

TEST(but_what_the_sweeper_does_next_is_not)
{
    park(IN_SLEEP, at(100));
    sweep();
    for (int64_t us = 4050; us < 12000; us += 250)
        sample(FIRST_CHILD, IN_HANDLER, us);
    assert_int_equal(replied(12000, 100, false)->cause, CAUSE_APP_WORK);
    assert_in_range(charged_us(CAUSE_GC_PAUSE), 3899, 3900);
}

TEST(a_thread_that_sweepers_keep_from_a_cpu_waits_for_the_collection)
{
    swap(0, IDLE, MAIN, 0, 0);
    sweep();
    message_set_span(&message, NULL, MAIN, WORKER, at(200), 3700 * US);
    message_add_evidence(&message,
                         &(struct evidence){CAUSE_PREEMPTED, .tid = WORKER, .ns = 3700 * US,
                                            .start_ns = at(200), .end_ns = at(3900)});
    go_review(&(struct charges){activity, &message, .name_symbols = true}, holders);
    assert_int_equal(chief_piece(&message)->cause, CAUSE_GC_PAUSE);
}

TEST(the_goroutine_that_releases_a_mutex_held_it)
{
    park(AT_LOCK, 0);
    idle(21, 9000);
    SEE(SEEN_WAKING, HOLDER, 9010, .object = MUTEX);
    assert_string_equal(replied(9100, 20, false)->holder.comm, "goroutine 11");
}

TEST(so_did_one_whose_time_slice_the_waiter_takes_over)
{
    park(AT_LOCK, 0);
    idle(21, 9000);
    SEE(SEEN_IN_CALL, HOLDER, 9010, .time_slice = 5);
    SEE(SEEN_RUNNING, READER, 9050, .time_slice = 5);
    assert_string_equal(replied(9100, 20, false)->holder.comm, "goroutine 11");
}

TEST(unless_it_was_waiting_too)
{
    SEE(SEEN_PARKED, HOLDER, -10, .object = MUTEX, .stack = AT_LOCK);
    park(AT_LOCK, 0);
    idle(21, 9000);
    SEE(SEEN_WAKING, HOLDER, 9010, .object = MUTEX);
    assert_int_equal(replied(9100, 20, false)->holder.tid, 0);
}

TEST(or_released_another)
{
    park(AT_LOCK, 0);
    idle(21, 9000);
    SEE(SEEN_WAKING, HOLDER, 9010, .object = MUTEX + 8);
    assert_int_equal(replied(9100, 20, false)->holder.tid, 0);
}

/* One read has three requests. The second child, whose id is from a new batch, waits for a lock. */
static void start_children(uint32_t count)
{
    SEE(SEEN_IN_CALL, READER, 0, );
    for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
        serve(CALL_READ, i, 0);
    SEE(SEEN_AS_PARENT, READER, 10, .children = {FIRST_CHILD, 200 + count - 1, 1, count});
    SEE(SEEN_PARKED, 200, 20, .stack = AT_LOCK);
    idle(21, 9000);
    SEE(SEEN_IN_CALL, HOLDER, 9100, );
    serve(CALL_REPLY, 1, 9100);
}

TEST(each_request_of_a_read_has_its_own_goroutine)
{
    start_children(3);
    assert_int_equal(charged(1, 9100)->reason, REASON_LOCK);
    assert_null(charged(0, 9100));
    assert_null(charged(2, 9100));
}

TEST(unless_their_counts_differ)
{
    start_children(4);
    for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
        assert_null(charged(i, 9100));
}

TEST(an_interrupt_may_be_reported_before_the_call_that_it_interrupted)
{
    park(AT_LOCK, 0);
    idle(21, 9000);
    SEE(SEEN_RUNNING, READER, 9101, .unchanged_ns = (uint64_t)at(20));
    SEE(SEEN_IN_CALL, READER, 9100, );
    serve(CALL_REPLY, 0, 9100);
    assert_int_equal(charged(0, 9100)->reason, REASON_LOCK);
}

#define WITH_GO(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_GO(a_wait_lasts_until_a_thread_wakes),
        WITH_GO(but_only_until_the_last_look_if_one_was_left_out),
        WITH_GO(a_sleep_ends_when_it_is_due_though_the_collector_keeps_the_thread),
        WITH_GO(sweeping_is_part_of_a_collection),
        WITH_GO(but_what_the_sweeper_does_next_is_not),
        WITH_GO(a_thread_that_sweepers_keep_from_a_cpu_waits_for_the_collection),
        WITH_GO(the_goroutine_that_releases_a_mutex_held_it),
        WITH_GO(so_did_one_whose_time_slice_the_waiter_takes_over),
        WITH_GO(unless_it_was_waiting_too),
        WITH_GO(or_released_another),
        WITH_GO(each_request_of_a_read_has_its_own_goroutine),
        WITH_GO(unless_their_counts_differ),
        WITH_GO(an_interrupt_may_be_reported_before_the_call_that_it_interrupted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
