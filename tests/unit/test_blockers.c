/* What a late request waited behind, and what only happened at the same time. */
#include "stack_events.h"
#include "traffic_events.h"

#include "model/frames.h"
#include "requests/holders/stints.h"
#include "requests/holders/usual_times.h"

static struct end ends[40], *const first = &ends[0], *const second = &ends[1],
                                   *const third = &ends[2];

/* MAIN has served enough requests, of 10 µs each, to know what is usual. */
static int set_up_ends(void **state)
{
    set_up_traffic(state);
    late_ns = 500 * US;
    for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
        ends[i] = client((uint16_t)(i + 1));
    struct end regular = client(999);
    for (int64_t us = -900; us < -500; us += 20)
        exchange(&regular, us);
    return 0;
}

static size_t place_of(const struct end *end)
{
    size_t at = emitted_count;
    while (at > 0 && emitted[at - 1].origin.flow.remote.port != end->flow.remote_port)
        at--;
    assert_true(at > 0);
    return at - 1;
}

/* The largest piece of that cause, or one of no time. */
static struct evidence piece_of(const struct end *end, enum cause cause, bool inherited)
{
    const struct message *of = &emitted[place_of(end)];
    struct evidence most = {0};
    for (const struct evidence *piece = of->evidence; piece < of->evidence + of->evidence_count;
         piece++)
        if (piece->cause == cause && !!(piece->flags & EVIDENCE_INHERITED) == inherited &&
            piece->ns > most.ns)
            most = *piece;
    return most;
}

static void assert_refers(const struct end *end, struct evidence piece, const struct end *to)
{
    assert_true(piece.other != 0);
    assert_int_equal(piece.other, emitted[place_of(to)].serial);
    assert_true(place_of(to) < place_of(end));
}

static void assert_behind(const struct end *victim, enum cause cause, int64_t us,
                          const struct end *blocker)
{
    struct evidence piece = piece_of(victim, cause, true);
    assert_near(piece.ns / US, us, us / 50 + 1);
    if (blocker)
        assert_refers(victim, piece, blocker);
    else
        assert_int_equal(piece.other, 0);
}

static void assert_behind_nothing(const struct end *end)
{
    for (int cause = 0; cause < CAUSE_COUNT; cause++)
        assert_true(piece_of(end, cause, true).ns < 10 * US);
}

static void answer(struct end *end, uint32_t tid, int64_t us)
{
    reads(end, tid, BYTES, us);
    sends(end, tid, us + 5);
}

TEST(a_request_in_the_socket_inherits_the_work_ahead_and_comes_after_it)
{
    takes(first, MAIN, 0);
    arrives(second, BYTES, 100);
    sends(first, MAIN, 5000);
    answer(second, MAIN, 5010);
    struct end again = *second;
    exchange(&again, 6000); /* so the victim is finished long before its blocker */
    pass_time(100000);
    finish(200000);
    size_t victims = 0;
    for (size_t i = 0; i < emitted_count; i++) {
        message_copy(&message, &emitted[i]);
        if (message.origin.flow.remote.port != 2 || message.start_ns > at(200))
            continue;
        victims++;
        assert_near(charged_us(CAUSE_APP_WORK), 4900, 20);
        assert_true(place_of(first) < i);
    }
    assert_int_equal(victims, 1);
}

TEST(in_a_batch_the_blocker_keeps_its_work_and_its_neighbours_inherit_it)
{
    takes(first, MAIN, 0);
    takes(second, MAIN, 5);
    arrives(third, BYTES, 100);
    reads(third, MAIN, BYTES, 5005);
    sends(third, MAIN, 5010);
    sends(second, MAIN, 5015);
    sends(first, MAIN, 5020);
    finish(6000);
    assert_near(piece_of(second, CAUSE_APP_WORK, false).ns / US, 5000, 1);
    assert_behind_nothing(second);
    assert_behind(first, CAUSE_APP_WORK, 5000, second);
    assert_behind(third, CAUSE_APP_WORK, 4905, second);
}

TEST(a_busy_service_has_evidence_for_a_sample_and_for_all_that_matter)
{
    struct end regular = client(998);
    for (int64_t us = 0; us < 60000; us += 20)
        exchange(&regular, us);
    arrives(second, BYTES, 60000);
    takes(first, MAIN, 60010);
    sends(first, MAIN, 60450); /* on time, but it makes the other late */
    reads(second, MAIN, BYTES, 60460);
    sends(second, MAIN, 60520);
    struct end again = *second;
    exchange(&again, 61000);
    pass_time(74000);
    finish(200000);
    int64_t sampled = 0;
    for (const struct message *each = emitted; each < emitted + emitted_count; each++) {
        if (each->origin.flow.remote.port != 998)
            continue;
        bool is_sampled = !(each->flags & MESSAGE_UNSAMPLED);
        sampled += is_sampled;
        assert_true(!is_sampled || each->evidence_count);
        assert_int_equal(!each->evidence_count, !!(each->flags & MESSAGE_EVIDENCE_SKIPPED));
        assert_int_equal(each->total_ns, 12 * US);
    }
    assert_near(sampled, 1024 + 2000 / 16, 40);
    assert_near(piece_of(first, CAUSE_APP_WORK, false).ns / US, 440, 1);
    assert_true(emitted[place_of(first)].serial != 0);
}

TEST(a_quiet_connection_s_request_gets_evidence_if_it_has_become_late)
{
    struct end regular = client(998);
    for (int64_t us = 0; us < 30000; us += 20)
        exchange(&regular, us);
    for (size_t i = 0; i < 3; i++) {
        ends[i].arrived = ends[i].read = (uint32_t)i + 1000;
        takes(&ends[i], MAIN, 30000 + 500 * (int64_t)i);
        sends(&ends[i], MAIN, 30100 + 650 * (int64_t)i);
    }
    pass_time(100000);
    late_ns = 200 * US;
    finish(200000);
    assert_true(emitted[place_of(first)].flags & MESSAGE_EVIDENCE_SKIPPED);
    assert_near(piece_of(second, CAUSE_APP_WORK, false).ns / US, 250, 1);
    assert_near(piece_of(third, CAUSE_APP_WORK, false).ns / US, 400, 1);
}

TEST(work_between_one_s_read_and_another_s_reply_is_named_but_is_neither_s)
{
    takes(first, MAIN, 0);
    takes(second, MAIN, 5);
    sends(first, MAIN, 5005);
    sends(second, MAIN, 5010);
    finish(6000);
    assert_behind(first, CAUSE_APP_WORK, 5000, NULL);
    assert_behind(second, CAUSE_APP_WORK, 5000, NULL);
}

TEST(work_after_an_idle_sleep_is_not_the_last_request_s)
{
    takes(first, MAIN, 0);
    falls_asleep(MAIN, 10);
    wakes(MAIN, 0, 1000);
    arrives(second, BYTES, 2000);
    answer(second, MAIN, 7000);
    sends(first, MAIN, 7010);
    finish(8000);
    assert_behind(second, CAUSE_APP_WORK, 5000, NULL);
}

TEST(a_wait_for_the_disk_in_a_batch_is_inherited)
{
    takes(first, MAIN, 0);
    takes(second, MAIN, 5);
    swap(0, MAIN, IDLE, SWITCH_UNINTERRUPTIBLE, 10);
    wakes(MAIN, 0, 5010);
    sends(second, MAIN, 5015);
    sends(first, MAIN, 5020);
    finish(6000);
    assert_behind(first, CAUSE_APP_SLEEP, 5000, second);
}

static void flush(int64_t from_us, int64_t to_us)
{
    struct trace_switch sleep = {
        .header =
            header(TRACE_SWITCH, SWITCH_LEFT_WATCHED | SWITCH_UNINTERRUPTIBLE, 0, MAIN, from_us),
        .pid = MAIN,
        .next_is_idle = true,
        .since_ns = (uint64_t)switched_ns[0],
        .call = SYSCALL_fsync};
    switched_ns[0] = at(from_us);
    activity_add(activity, &sleep.header);
    wakes(MAIN, 0, to_us);
}

static void wait_behind_a_flush(bool others_flush)
{
    for (int64_t us = -400; others_flush && us < -100; us += 100) {
        takes(third, MAIN, us);
        flush(us + 5, us + 30);
        sends(third, MAIN, us + 35);
    }
    takes(first, MAIN, 0);
    flush(5, 5000);
    arrives(second, BYTES, 100);
    sends(first, MAIN, 5005);
    answer(second, MAIN, 5010);
    finish(6000);
    assert_behind(second, CAUSE_APP_SLEEP, 4900, others_flush ? NULL : first);
}

TEST(a_flush_is_the_request_s)
{
    wait_behind_a_flush(false);
}

TEST(unless_the_loop_flushes_for_others_too)
{
    wait_behind_a_flush(true);
}

#define EXPIRY "expire\ncron\nloop\nmain\n"
#define COMMAND "scan\ncommand\nloop\nmain\n"

static void works(int64_t from_us, const char *frames, uint8_t flags)
{
    give_frames();
    for (int64_t us = from_us + 100; us < from_us + 5000; us += 100)
        sample_since(MAIN, flags, from_us, us, frames);
}

/* `end` is read, the loop works for 5 ms, and the next of the ends waits behind that. */
static void work_after_reading(struct end *end, int64_t us, const char *frames, uint8_t flags)
{
    takes(end, MAIN, us);
    arrives(end + 1, BYTES, us + 100);
    works(us, frames, flags);
    sends(end, MAIN, us + 5000);
    answer(end + 1, MAIN, us + 5010);
    pass_time(us + 2 * SECOND_US);
}

TEST(work_that_began_as_a_timer_came_due_is_no_request_s)
{
    work_after_reading(first, 0, EXPIRY, STACK_TIMER_DUE);
    finish(9 * SECOND_US);
    assert_behind(second, CAUSE_APP_WORK, 4900, NULL);
}

TEST(unless_requests_are_known_to_do_that_work)
{
    work_after_reading(first, 0, COMMAND, 0);
    work_after_reading(third, 3 * SECOND_US, COMMAND, STACK_TIMER_DUE);
    finish(9 * SECOND_US);
    assert_behind(third + 1, CAUSE_APP_WORK, 4900, third);
}

/* The loop's other requests have no operation, and are known to be quick. */
static void work_as_a_timer_comes_due(const char *operation, bool is_quick)
{
    takes(first, MAIN, 0);
    struct socket_call *read = timeline_last(task_of(traffic->holders, MAIN).calls);
    read->operation = operation;
    struct operation_id id = {read->address, NULL, true};
    usual_times_add(traffic->holders->usual_times, id, at(0), 10 * US);
    id.name = operation;
    if (is_quick)
        usual_times_add(traffic->holders->usual_times, id, at(0), 10 * US);
    arrives(second, BYTES, 100);
    works(0, COMMAND, STACK_TIMER_DUE);
    sends(first, MAIN, 5000);
    answer(second, MAIN, 5010);
    finish(9 * SECOND_US);
}

TEST(or_it_follows_the_one_operation_that_can_take_so_long)
{
    work_as_a_timer_comes_due("KEYS", false);
    assert_behind(second, CAUSE_APP_WORK, 4900, first);
}

TEST(a_timer_s_work_is_not_that_of_a_rare_but_quick_operation)
{
    work_as_a_timer_comes_due("PING", true);
    assert_behind(second, CAUSE_APP_WORK, 4900, NULL);
}

static void takes_operation(struct end *end, const char *operation, int64_t us)
{
    takes(end, MAIN, us);
    const struct socket_call *read = timeline_last(task_of(traffic->holders, MAIN).calls);
    request_of(read->request)->operation.name = operation;
}

TEST(work_between_two_requests_is_of_the_one_whose_operation_did_it_before)
{
    takes_operation(first, "KEYS", 0);
    works(0, COMMAND, 0);
    sends(first, MAIN, 5000);
    pass_time(2 * SECOND_US);
    int64_t us = 3 * SECOND_US;
    takes_operation(second, "GET", us - 5);
    takes_operation(third, "KEYS", us);
    works(us, COMMAND, 0);
    sends(second, MAIN, us + 5000);
    sends(third, MAIN, us + 5005);
    finish(2 * us);
    assert_behind(second, CAUSE_APP_WORK, 5000, third);
    assert_behind_nothing(third);
    assert_near(piece_of(third, CAUSE_APP_WORK, false).ns / US, 5000, 10);
}

TEST(an_asyncio_task_s_work_is_of_the_request_that_it_then_answers)
{
    takes_operation(first, "GET", -10);
    takes_operation(second, "GET", -5);
    takes_operation(third, "GET", -2);
    sends(first, MAIN, 0);
    works(0, "handle\n" FRAME_ASYNCIO_CALLBACK "\n", 0);
    sends(second, MAIN, 5000);
    sends(third, MAIN, 5005);
    finish(SECOND_US);
    assert_behind(third, CAUSE_APP_WORK, 5000, second);
    assert_behind_nothing(second);
}

TEST(work_that_has_run_between_requests_is_no_request_s)
{
    exchange(first, -10);
    arrives(second, BYTES, 100);
    works(0, EXPIRY, 0);
    answer(second, MAIN, 5000);
    pass_time(2 * SECOND_US);
    work_after_reading(&ends[4], 3 * SECOND_US, EXPIRY, 0);
    work_after_reading(&ends[6], 6 * SECOND_US, COMMAND, 0);
    finish(9 * SECOND_US);
    assert_behind(&ends[4], CAUSE_APP_WORK, 5000, NULL);
    assert_behind(&ends[5], CAUSE_APP_WORK, 4900, NULL);
    assert_behind_nothing(&ends[6]);
    assert_behind(&ends[7], CAUSE_APP_WORK, 4900, &ends[6]);
}

TEST(unless_it_was_much_briefer_then)
{
    exchange(first, -10);
    arrives(second, BYTES, 100);
    give_frames();
    sample_since(MAIN, 0, 0, 400, COMMAND);
    answer(second, MAIN, 800);
    pass_time(2 * SECOND_US);
    work_after_reading(&ends[4], 3 * SECOND_US, COMMAND, 0);
    finish(9 * SECOND_US);
    assert_behind(&ends[5], CAUSE_APP_WORK, 4900, &ends[4]);
}

TEST(a_stall_that_ended_before_the_loop_went_idle_held_nothing_up)
{
    takes(first, MAIN, 0);
    takes(second, MAIN, 5);
    sends(second, MAIN, 5000);
    falls_asleep(MAIN, 5010);
    wakes(MAIN, 0, 6000);
    sends(first, MAIN, 6005);
    finish(7000);
    assert_behind_nothing(first);
}

TEST(nor_did_one_after_which_later_requests_were_served_first)
{
    takes(first, MAIN, 0);
    takes(second, MAIN, 5);
    sends(second, MAIN, 5000);
    for (int64_t us = 5010; us < 8000; us += 20)
        exchange(third, us);
    sends(first, MAIN, 8000);
    finish(9000);
    assert_behind_nothing(first);
    assert_int_equal(piece_of(first, CAUSE_APP_BACKLOG, false).ns, 0);
}

TEST(a_stall_on_another_thread_is_no_blocker)
{
    takes(first, WORKER, 0);
    preempt(0, MAIN, 50, 5000);
    sends(first, WORKER, 5000);
    arrives(second, BYTES, 100);
    answer(second, MAIN, 5005);
    finish(6000);
    assert_behind_nothing(second);
    assert_near(piece_of(second, CAUSE_PREEMPTED, false).ns / US, 4900, 1);
}

/* All arrive at once, and are served in 25 µs each from `us` on. */
static const struct end *serve_crowd(int64_t arrival_us, int64_t us)
{
    for (size_t i = 1; i < ARRAY_SIZE(ends) - 1; i++)
        arrives(&ends[i], BYTES, arrival_us);
    struct end *last = &ends[ARRAY_SIZE(ends) - 1];
    for (size_t i = 1; i < ARRAY_SIZE(ends); i++, us += 25) {
        if (i == 2)
            arrives(last, BYTES, us - 1);
        reads(&ends[i], MAIN, BYTES, us);
        sends(&ends[i], MAIN, us + 20);
    }
    finish(us);
    return last;
}

TEST(many_ordinary_requests_ahead_are_backlog)
{
    const struct end *last = serve_crowd(0, 5);
    assert_behind_nothing(last);
    assert_near(piece_of(last, CAUSE_APP_BACKLOG, false).ns / US, 925, 5);
}

TEST(unless_they_piled_up_in_a_stall)
{
    takes(first, MAIN, 0);
    sends(first, MAIN, 5000);
    const struct end *last = serve_crowd(100, 5005);
    assert_behind(last, CAUSE_APP_WORK, 925, first);
    assert_int_equal(piece_of(last, CAUSE_APP_BACKLOG, false).ns, 0);
}

TEST(a_stall_is_blamed_for_no_more_of_a_queue_than_it_lasted)
{
    takes(first, MAIN, 0);
    sends(first, MAIN, 400);
    const struct end *last = serve_crowd(100, 405);
    assert_behind(last, CAUSE_APP_WORK, 300, first);
    assert_near(piece_of(last, CAUSE_APP_BACKLOG, false).ns / US, 625, 5);
}

TEST(a_stall_before_the_queue_began_is_not_to_blame_for_it)
{
    takes(first, MAIN, 0);
    sends(first, MAIN, 5000);
    assert_behind_nothing(serve_crowd(5010, 5015));
}

TEST(a_blocking_call_ahead_is_inherited_as_upstream)
{
    struct end database = backend(5432);
    takes(first, MAIN, 0);
    sends(&database, MAIN, 10);
    falls_asleep(MAIN, 20);
    arrives(second, BYTES, 100);
    wakes_and_takes(&database, MAIN, 5000);
    sends(first, MAIN, 5010);
    answer(second, MAIN, 5020);
    finish(6000);
    assert_behind(second, CAUSE_UPSTREAM, 4900, first);
    assert_string_equal(piece_of(second, CAUSE_UPSTREAM, true).culprit.name, "0.0.0.0:5432");
}

TEST(a_stall_of_seconds_with_many_switches_is_covered_whole)
{
    takes(first, MAIN, 0);
    arrives(second, BYTES, 100);
    for (int64_t us = 1000; us < 3 * SECOND_US; us += 1000)
        preempt(0, MAIN, us, us + 250);
    sends(first, MAIN, 3 * SECOND_US);
    answer(second, MAIN, 3 * SECOND_US + 10);
    finish(4 * SECOND_US);
    assert_behind(second, CAUSE_APP_WORK, 2250000, first);
    assert_behind(second, CAUSE_PREEMPTED, 750000, first);
}

static void on_new_connection(struct end *end, int64_t us)
{
    changes(end, TCP_SYN_RECV, TCP_ESTABLISHED, us - 1);
    arrives(end, BYTES, us);
}

static void wait_for_two_workers(bool both_busy)
{
    takes(first, MAIN, 0);
    takes(second, WORKER, 0);
    if (!both_busy)
        sends(second, WORKER, 5);
    falls_asleep(WORKER, 10);
    on_new_connection(third, 100);
    sends(first, MAIN, 4100);
    answer(third, MAIN, 4105);
    wakes(WORKER, 0, 5000);
    if (both_busy)
        sends(second, WORKER, 5005);
    finish(6000);
}

TEST(a_full_pool_says_how_many_workers_it_has_and_what_held_each)
{
    wait_for_two_workers(true);
    assert_behind(third, CAUSE_APP_WORK, 2000, first);
    assert_behind(third, CAUSE_APP_SLEEP, 2000, second);
    assert_int_equal(piece_of(third, CAUSE_APP_SLEEP, true).workers, 2);
}

TEST(with_an_idle_thread_it_is_no_full_pool)
{
    wait_for_two_workers(false);
    assert_behind(third, CAUSE_APP_WORK, 4000, first);
    assert_int_equal(piece_of(third, CAUSE_APP_WORK, true).workers, 0);
    assert_int_equal(piece_of(third, CAUSE_APP_SLEEP, true).ns, 0);
}

/* MAIN reads, and WORKER answers. So does a second worker, which sleeps from 100 to 9000. */
static void feed_two_workers(int64_t fed_us)
{
    enum {
        OTHER = STRANGER
    };
    /* MAIN's own replies are long past. */
    for (int64_t us = -400; us < -140; us++)
        call(MAIN, UINT64_MAX, us);
    takes(&ends[3], MAIN, -130);
    sends(&ends[3], WORKER, -120);
    takes(&ends[4], MAIN, -110);
    sends(&ends[4], OTHER, -100);
    takes(first, MAIN, 0);
    if (fed_us < 100)
        takes(second, MAIN, fed_us);
    struct trace_switch sleep = {.header = header(TRACE_SWITCH, SWITCH_LEFT_WATCHED, 0, OTHER, 100),
                                 .pid = MAIN};
    activity_add(activity, &sleep.header);
    takes(third, MAIN, 200);
    sends(first, WORKER, 4200);
    sends(third, WORKER, 4210);
    if (fed_us >= 100)
        takes(second, MAIN, fed_us);
    wake(OTHER, WORKER, 9000);
    sends(second, OTHER, 9010);
    finish(10000);
}

TEST(a_worker_that_sleeps_with_a_request_is_part_of_a_full_pool)
{
    feed_two_workers(10);
    assert_behind(third, CAUSE_APP_SLEEP, 2000, second);
    assert_int_equal(piece_of(third, CAUSE_APP_SLEEP, true).workers, 2);
}

TEST(one_that_another_worker_wakes_for_a_later_request_was_idle)
{
    feed_two_workers(8990);
    assert_behind_nothing(third);
}

static void polls(int64_t us)
{
    struct trace_switch event = {.header = header(TRACE_SWITCH, SWITCH_LEFT_WATCHED, 0, MAIN, us),
                                 .pid = MAIN,
                                 .next_is_idle = true,
                                 .call = SYSCALL_epoll_wait};
    activity_add(activity, &event.header);
}

/* MAIN wakes WORKER, whose sleep ends while MAIN is awake. Returns the time charged as a sleep. */
static int64_t meet_at_a_lock(int64_t parked_us)
{
    swap(1, IDLE, WORKER, 0, -300);
    if (parked_us < -200)
        falls_asleep(WORKER, parked_us);
    polls(-200);
    wakes_and_takes(third, MAIN, -100);
    sends(third, MAIN, -90);
    if (parked_us >= -200)
        falls_asleep(WORKER, parked_us);
    takes(first, MAIN, 0);
    wakes(WORKER, MAIN, 20);
    falls_asleep(WORKER, 40);
    polls(50);
    wakes_and_takes(second, MAIN, 9000);
    wakes(WORKER, 0, 9010);
    falls_asleep(MAIN, 9030);
    wakes(MAIN, WORKER, 9040);
    falls_asleep(WORKER, 9050);
    sends(second, MAIN, 9055);
    sends(first, MAIN, 9060);
    finish(SECOND_US);
    return piece_of(first, CAUSE_APP_SLEEP, false).ns / US;
}

TEST(a_job_that_ends_while_its_loop_is_awake_is_the_request_s)
{
    assert_near(meet_at_a_lock(-250), 8970, 50);
}

TEST(a_thread_that_only_waited_for_the_loop_s_lock_had_no_job)
{
    assert_near(meet_at_a_lock(-50), 0, 50);
}

TEST(a_socket_that_an_idle_loop_does_not_watch_is_behind_nothing)
{
    arrives(first, BYTES, 0);
    for (int64_t us = 1000; us <= 5000; us += 1000) {
        falls_asleep(MAIN, us - 980);
        wakes_and_takes(second, MAIN, us);
        sends(second, MAIN, us + 10);
    }
    answer(first, MAIN, 5015);
    finish(6000);
    assert_behind_nothing(first);
    assert_true(piece_of(first, CAUSE_APP_BACKLOG, false).ns < 50 * US);
}

TEST(a_connection_that_waits_for_its_accept_inherits_too)
{
    takes(first, MAIN, 0);
    on_new_connection(second, 100);
    sends(first, MAIN, 5000);
    changes(second, TCP_ESTABLISHED, TCP_ESTABLISHED, 5005);
    answer(second, MAIN, 5010);
    finish(6000);
    struct evidence piece = piece_of(second, CAUSE_APP_WORK, true);
    assert_int_equal(emitted[place_of(second)].stages[piece.stage].first, STAGE_ACCEPT_QUEUE);
    assert_behind(second, CAUSE_APP_WORK, 4900, first);
    assert_true(piece_of(second, CAUSE_ACCEPT_BACKLOG, false).ns < 10 * US);
}

#define FIRST_BYTE 123456789

/* MAIN calls port 80, where WORKER serves `far`. */
static struct end call_through(struct end *far)
{
    struct end near = end_of(40000, SERVED_PORT);
    near.flow.is_udp = far->flow.is_udp;
    near.written = far->flow.is_udp ? 0 : FIRST_BYTE;
    takes(first, MAIN, 0);
    sends(&near, MAIN, 10);
    falls_asleep(MAIN, 15);
    takes(far, WORKER, 20);
    sends(far, WORKER, 5000);
    wakes_and_takes(&near, MAIN, 5010);
    sends(first, MAIN, 5020);
    finish(6000);
    return near;
}

static void assert_linked(bool is_udp, uint16_t seen_port)
{
    struct end far = client(seen_port);
    far.arrived = far.read = FIRST_BYTE;
    far.flow.is_udp = is_udp;
    struct end near = call_through(&far);
    assert_refers(first, piece_of(first, CAUSE_UPSTREAM, false), &far);
    assert_refers(&near, piece_of(&near, CAUSE_UPSTREAM, false), &far);
}

TEST(a_call_is_linked_to_the_request_that_served_it)
{
    assert_linked(false, 40000);
}

TEST(and_so_is_a_datagram)
{
    assert_linked(true, 40000);
}

TEST(and_a_call_whose_port_was_translated)
{
    assert_linked(false, 50000);
}

TEST(a_request_from_the_same_port_of_another_host_is_not_the_call)
{
    struct end far = client(40000);
    far.arrived = far.read = 777;
    struct end near = call_through(&far);
    assert_refers(first, piece_of(first, CAUSE_UPSTREAM, false), &near);
    assert_int_equal(piece_of(&near, CAUSE_UPSTREAM, false).other, 0);
}

static uint64_t served_between(int64_t from_us, int64_t to_us)
{
    return served_in(traffic->holders, MAIN, (struct span){at(from_us), at(to_us)}).serial;
}

TEST(a_holder_has_a_message_only_while_it_serves_one)
{
    takes(first, MAIN, 0);
    sends(first, MAIN, 5000);
    falls_asleep(MAIN, 5010);
    wakes_and_takes(second, MAIN, 9000);
    sends(second, MAIN, 9010);
    uint64_t working = served_between(1000, 5005), idle = served_between(4000, 9005);
    finish(10000);
    assert_int_equal(working, emitted[place_of(first)].serial);
    assert_int_equal(idle, 0);
}

TEST(a_queue_of_seconds_on_a_busy_thread_is_covered_whole)
{
    /* Waits grow before they are long. */
    for (int64_t wait_us = 400000, us = 0; wait_us <= 1600000; wait_us *= 2) {
        arrives(first, BYTES, us);
        for (int64_t end_us = us + wait_us; us < end_us; us += 2000) {
            call(MAIN, UINT64_MAX, us + 1);
            preempt(0, MAIN, us + 10, us + 20);
        }
        answer(first, MAIN, us);
        us += 10;
    }
    finish(3 * SECOND_US);
    look_at(first);
    assert_near(charged_us(CAUSE_APP_BACKLOG) + charged_us(CAUSE_APP_WORK), 1592000, 2000);
}

TEST(requests_that_wait_behind_each_other_are_both_sent_on)
{
    arrives(second, BYTES, -1);
    takes(first, MAIN, 0);
    reads(second, MAIN, BYTES, 3000);
    sends(second, MAIN, 6000);
    sends(first, MAIN, 6005);
    pass_time(2 * SECOND_US);
    pass_time(2 * SECOND_US + 50000);
    assert_int_equal(piece_of(first, CAUSE_APP_WORK, true).other, emitted[place_of(second)].serial);
    assert_int_equal(piece_of(second, CAUSE_APP_WORK, true).other, emitted[place_of(first)].serial);
}

TEST(the_one_that_waited_briefly_goes_first)
{
    for (size_t i = 0; i < 4; i += 2) {
        struct end *victim = &ends[i], *blocker = &ends[i + 1];
        int64_t us = (int64_t)i * 10000;
        takes(victim, MAIN, us);
        arrives(blocker, BYTES, us + 1);
        reads(blocker, MAIN, BYTES, us + 60);
        sends(blocker, MAIN, us + 9000);
        sends(victim, MAIN, us + 9005);
        /* Either may be finished first. */
        changes(i ? victim : blocker, TCP_ESTABLISHED, TCP_CLOSE, us + 9100);
        changes(i ? blocker : victim, TCP_ESTABLISHED, TCP_CLOSE, us + 9200);
    }
    finish(SECOND_US);
    assert_behind(&ends[0], CAUSE_APP_WORK, 8940, &ends[1]);
    assert_behind(&ends[2], CAUSE_APP_WORK, 8940, &ends[3]);
}

TEST(a_blocker_that_never_ends_keeps_nobody_back_for_long)
{
    takes(first, MAIN, 0);
    arrives(second, BYTES, 100);
    answer(second, MAIN, 5000);
    for (int64_t us = 0; us < 6 * SECOND_US; us += 50000)
        pass_time(us + 6000);
    assert_near(piece_of(second, CAUSE_APP_WORK, true).ns / US, 4900, 1);
}

#define WITH_ENDS(test) cmocka_unit_test_setup_teardown(test, set_up_ends, tear_down_traffic)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_ENDS(a_request_in_the_socket_inherits_the_work_ahead_and_comes_after_it),
        WITH_ENDS(in_a_batch_the_blocker_keeps_its_work_and_its_neighbours_inherit_it),
        WITH_ENDS(a_quiet_connection_s_request_gets_evidence_if_it_has_become_late),
        WITH_ENDS(a_busy_service_has_evidence_for_a_sample_and_for_all_that_matter),
        WITH_ENDS(work_between_one_s_read_and_another_s_reply_is_named_but_is_neither_s),
        WITH_ENDS(work_after_an_idle_sleep_is_not_the_last_request_s),
        WITH_ENDS(a_wait_for_the_disk_in_a_batch_is_inherited),
        WITH_ENDS(a_flush_is_the_request_s),
        WITH_ENDS(unless_the_loop_flushes_for_others_too),
        WITH_ENDS(work_that_began_as_a_timer_came_due_is_no_request_s),
        WITH_ENDS(unless_requests_are_known_to_do_that_work),
        WITH_ENDS(or_it_follows_the_one_operation_that_can_take_so_long),
        WITH_ENDS(a_timer_s_work_is_not_that_of_a_rare_but_quick_operation),
        WITH_ENDS(work_between_two_requests_is_of_the_one_whose_operation_did_it_before),
        WITH_ENDS(an_asyncio_task_s_work_is_of_the_request_that_it_then_answers),
        WITH_ENDS(work_that_has_run_between_requests_is_no_request_s),
        WITH_ENDS(unless_it_was_much_briefer_then),
        WITH_ENDS(a_stall_that_ended_before_the_loop_went_idle_held_nothing_up),
        WITH_ENDS(nor_did_one_after_which_later_requests_were_served_first),
        WITH_ENDS(a_stall_on_another_thread_is_no_blocker),
        WITH_ENDS(many_ordinary_requests_ahead_are_backlog),
        WITH_ENDS(unless_they_piled_up_in_a_stall),
        WITH_ENDS(a_stall_is_blamed_for_no_more_of_a_queue_than_it_lasted),
        WITH_ENDS(a_stall_before_the_queue_began_is_not_to_blame_for_it),
        WITH_ENDS(a_blocking_call_ahead_is_inherited_as_upstream),
        WITH_ENDS(a_stall_of_seconds_with_many_switches_is_covered_whole),
        WITH_ENDS(a_full_pool_says_how_many_workers_it_has_and_what_held_each),
        WITH_ENDS(with_an_idle_thread_it_is_no_full_pool),
        WITH_ENDS(a_worker_that_sleeps_with_a_request_is_part_of_a_full_pool),
        WITH_ENDS(one_that_another_worker_wakes_for_a_later_request_was_idle),
        WITH_ENDS(a_job_that_ends_while_its_loop_is_awake_is_the_request_s),
        WITH_ENDS(a_thread_that_only_waited_for_the_loop_s_lock_had_no_job),
        WITH_ENDS(a_socket_that_an_idle_loop_does_not_watch_is_behind_nothing),
        WITH_ENDS(a_connection_that_waits_for_its_accept_inherits_too),
        WITH_ENDS(a_call_is_linked_to_the_request_that_served_it),
        WITH_ENDS(and_so_is_a_datagram),
        WITH_ENDS(and_a_call_whose_port_was_translated),
        WITH_ENDS(a_request_from_the_same_port_of_another_host_is_not_the_call),
        WITH_ENDS(a_holder_has_a_message_only_while_it_serves_one),
        WITH_ENDS(a_queue_of_seconds_on_a_busy_thread_is_covered_whole),
        WITH_ENDS(requests_that_wait_behind_each_other_are_both_sent_on),
        WITH_ENDS(the_one_that_waited_briefly_goes_first),
        WITH_ENDS(a_blocker_that_never_ends_keeps_nobody_back_for_long),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
