/* Made-up sleeps and wake-ups, and the reasons and holders that they give. */
#include "stack_events.h"

#include "model/frames.h"

/* Each is a process, unless `is_threaded`. Each runs on a CPU with no other in its way. */
enum {
    SLEEPER = MAIN,
    HOLDER = MAIN + 10,
    WAITER,
    THIRD,
    UNTRACED
};

#define ROW 1
#define OTHER_ROW 2
#define HELD_MESSAGE 99

static bool is_threaded;

static uint32_t pid_of(uint32_t tid)
{
    return is_threaded ? MAIN : tid;
}

static uint16_t cpu_of(uint32_t tid)
{
    return tid == SLEEPER ? 0 : (uint16_t)(tid - HOLDER + 1);
}

static void runs(uint32_t tid, int64_t us)
{
    struct trace_switch event = {
        .header = header(TRACE_SWITCH, SWITCH_NEXT_WATCHED | SWITCH_LEFT_IDLE, cpu_of(tid), 0, us),
        .next_tid = tid,
        .next_pid = pid_of(tid)};
    activity_add(activity, &event.header);
}

static void leaves(uint32_t tid, uint8_t flags, enum system_call call, uint32_t site, int64_t us)
{
    struct trace_switch event = {
        .header = header(TRACE_SWITCH, SWITCH_LEFT_WATCHED | flags, cpu_of(tid), tid, us),
        .pid = pid_of(tid),
        .next_is_idle = true,
        .call = (uint8_t)call,
        .site = site,
        .name = "db"};
    activity_add(activity, &event.header);
}

static void sleeps(uint32_t tid, enum system_call call, uint32_t site, int64_t us)
{
    leaves(tid, 0, call, site, us);
}

/* With no waker, it is an interrupt, or for WOKEN_SOMEHOW a packet. */
static void wakes(uint32_t tid, uint32_t waker, enum wake_means means, int64_t us)
{
    uint8_t flags = waker ? 0 : means == WOKEN_SOMEHOW ? WAKE_BY_PACKET : WAKE_BY_INTERRUPT;
    struct trace_wake event = {.header =
                                   header(TRACE_WAKE, flags, cpu_of(waker ? waker : tid), tid, us),
                               .waker_tid = waker,
                               .waker_pid = waker ? pid_of(waker) : 0,
                               .means = (uint8_t)means};
    activity_add(activity, &event.header);
    runs(tid, us);
}

static void blocks(enum system_call call, uint8_t flags, const char *file, int64_t us)
{
    struct trace_sleep event = {header(TRACE_SLEEP, flags, 0, SLEEPER, us), (uint8_t)call, "",
                                "vda"};
    snprintf(event.file, sizeof(event.file), "%s", file);
    activity_add(activity, &event.header);
    leaves(SLEEPER, SWITCH_UNINTERRUPTIBLE, call, 0, us);
}

static void memory(enum memory_step step, const char *cgroup, int64_t us)
{
    struct trace_memory event = {header(TRACE_MEMORY, (uint8_t)step, 0, SLEEPER, us), ""};
    snprintf(event.cgroup, sizeof(event.cgroup), "%s", cgroup);
    activity_add(activity, &event.header);
}

static uint64_t served_by(const void *context UNUSED, uint32_t tid, struct span window UNUSED)
{
    return tid == THIRD ? HELD_MESSAGE : 0;
}

static int set_up_threads(void **state UNUSED)
{
    names = names_new();
    activity = activity_new(8, names, &silent_host, (struct host_traits){0});
    is_threaded = false;
    runs(SLEEPER, -100);
    for (uint32_t tid = HOLDER; tid < UNTRACED; tid++)
        runs(tid, -100);
    return 0;
}

/* The largest piece of the sleeper's time in that window. */
static const struct evidence *chief(int64_t from_us, int64_t to_us)
{
    message_set_span(&message, "span", MAIN, SLEEPER, at(from_us), at(to_us) - at(from_us));
    struct charges charges = {activity, &message, .others.served_by = served_by,
                              .name_symbols = true};
    charge_thread(&charges, SLEEPER, CHARGE_ALL, (struct span){at(from_us), at(to_us)});
    const struct evidence *largest = message.evidence;
    assert_true(message.evidence_count > 0);
    for (size_t i = 0; i < message.evidence_count; i++)
        largest = message.evidence[i].ns > largest->ns ? &message.evidence[i] : largest;
    return largest;
}

#define assert_slept(found, wanted_reason, wanted_holder)   \
    do {                                                    \
        const struct evidence *piece = (found);             \
        assert_int_equal(piece->cause, CAUSE_APP_SLEEP);    \
        assert_int_equal(piece->reason, wanted_reason);     \
        assert_int_equal(piece->holder.tid, wanted_holder); \
    } while (0)

TEST(the_call_and_the_way_of_waking_give_the_reason)
{
    static const struct {
        enum system_call call;
        enum wake_means means;
        enum reason reason;
        bool has_holder;
    } cases[] = {
        {SYSCALL_futex, WOKEN_BY_UNLOCK, REASON_LOCK, true},
        {SYSCALL_flock, WOKEN_BY_CLOSE, REASON_LOCK, true},
        {SYSCALL_epoll_wait, WOKEN_BY_SIGNAL, REASON_LOCK, true},
        {SYSCALL_ppoll, WOKEN_BY_EVENTFD, REASON_LOCK, true},
        {SYSCALL_poll, WOKEN_BY_PIPE_BYTE, REASON_LOCK, true},
        {SYSCALL_poll, WOKEN_BY_PIPE, REASON_PIPE, true},
        {SYSCALL_write, WOKEN_BY_PIPE, REASON_PIPE, true},
        {SYSCALL_wait4, WOKEN_BY_CHILD, REASON_CHILD, true},
        {SYSCALL_futex, WOKEN_BY_TIMER, REASON_SLEEP_TIMER, false},
        {SYSCALL_epoll_wait, WOKEN_BY_TIMER, REASON_SLEEP_TIMER, false},
        {SYSCALL_nanosleep, WOKEN_BY_SIGNAL, REASON_SLEEP_TIMER, false},
        /* Decoys: a signal, a thaw, a peer's data, a packet, and a call that was not seen. */
        {SYSCALL_futex, WOKEN_BY_SIGNAL, REASON_NONE, false},
        {SYSCALL_futex, WOKEN_BY_THREAD, REASON_NONE, false},
        {SYSCALL_epoll_wait, WOKEN_BY_SOCKET, REASON_NONE, false},
        {SYSCALL_epoll_wait, WOKEN_SOMEHOW, REASON_NONE, false},
        {SYSCALL_UNSEEN, WOKEN_BY_UNLOCK, REASON_NONE, false},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        int64_t us = (int64_t)i * 10000;
        bool by_thread = cases[i].means != WOKEN_BY_TIMER && cases[i].means != WOKEN_SOMEHOW;
        sleeps(SLEEPER, cases[i].call, ROW, us);
        wakes(SLEEPER, by_thread ? HOLDER : 0, cases[i].means, us + 1000);
        assert_slept(chief(us, us + 1000), cases[i].reason, cases[i].has_holder ? HOLDER : 0);
    }
}

TEST(a_loop_that_its_own_process_wakes_is_idle_and_has_no_holder)
{
    is_threaded = true;
    sleeps(SLEEPER, SYSCALL_epoll_wait, ROW, 0);
    wakes(SLEEPER, HOLDER, WOKEN_BY_EVENTFD, 1000);
    assert_slept(chief(0, 1000), REASON_NONE, 0);
}

TEST(the_holder_is_whoever_the_waiter_ahead_waited_for)
{
    sleeps(WAITER, SYSCALL_epoll_wait, ROW, -50);
    sleeps(SLEEPER, SYSCALL_epoll_wait, ROW, 0);
    wakes(WAITER, THIRD, WOKEN_BY_SIGNAL, 900);
    wakes(SLEEPER, WAITER, WOKEN_BY_SIGNAL, 1000);
    const struct evidence *wait = chief(0, 1000);
    assert_slept(wait, REASON_LOCK, THIRD);
    assert_int_equal(wait->holder.cause, CAUSE_APP_WORK);
    assert_int_equal(wait->other, HELD_MESSAGE);
    assert_string_equal(wait->culprit.name, "epoll_wait in db");
}

TEST(a_holder_that_briefly_waits_for_another_lock_is_still_the_holder)
{
    sleeps(SLEEPER, SYSCALL_futex, ROW, 0);
    sleeps(HOLDER, SYSCALL_futex, OTHER_ROW, 900);
    wakes(HOLDER, THIRD, WOKEN_BY_UNLOCK, 950);
    wakes(SLEEPER, HOLDER, WOKEN_BY_UNLOCK, 1000);
    assert_slept(chief(0, 1000), REASON_LOCK, HOLDER);
}

TEST(a_thread_that_barges_in_at_the_end_is_not_the_holder)
{
    sleeps(WAITER, SYSCALL_futex, ROW, -50);
    sleeps(SLEEPER, SYSCALL_futex, ROW, 0);
    wakes(WAITER, HOLDER, WOKEN_BY_UNLOCK, 900);
    sleeps(WAITER, SYSCALL_futex, ROW, 910);
    wakes(SLEEPER, THIRD, WOKEN_BY_UNLOCK, 1000);
    assert_slept(chief(0, 1000), REASON_LOCK, HOLDER);
}

TEST(a_lock_that_many_held_in_turn_has_no_one_holder)
{
    sleeps(WAITER, SYSCALL_futex, ROW, -60);
    sleeps(THIRD, SYSCALL_futex, ROW, -50);
    sleeps(SLEEPER, SYSCALL_futex, ROW, 0);
    wakes(WAITER, HOLDER, WOKEN_BY_UNLOCK, 300);
    wakes(THIRD, WAITER, WOKEN_BY_UNLOCK, 600);
    wakes(SLEEPER, THIRD, WOKEN_BY_UNLOCK, 1000);
    assert_slept(chief(0, 1000), REASON_LOCK, 0);
}

TEST(a_circle_of_waits_ends_and_names_nobody)
{
    sleeps(WAITER, SYSCALL_epoll_wait, ROW, -60);
    sleeps(THIRD, SYSCALL_epoll_wait, ROW, -50);
    sleeps(SLEEPER, SYSCALL_epoll_wait, ROW, 0);
    wakes(WAITER, UNTRACED, WOKEN_BY_SIGNAL, 1000);
    wakes(THIRD, WAITER, WOKEN_BY_SIGNAL, 1000);
    wakes(SLEEPER, WAITER, WOKEN_BY_SIGNAL, 1000);
    const struct timeline *waiter = &activity_thread(activity, WAITER)->intervals;
    ((struct interval *)timeline_at(waiter, waiter->count - 2))->waker_tid = THIRD;
    assert_slept(chief(0, 1000), REASON_LOCK, 0);
}

TEST(a_timer_that_cuts_a_wait_for_a_lock_does_not_end_it)
{
    sleeps(SLEEPER, SYSCALL_epoll_wait, ROW, 0);
    wakes(SLEEPER, 0, WOKEN_BY_TIMER, 800);
    sleeps(SLEEPER, SYSCALL_epoll_wait, ROW, 820);
    wakes(SLEEPER, HOLDER, WOKEN_BY_SIGNAL, 1000);
    assert_slept(chief(0, 1000), REASON_LOCK, HOLDER);
    assert_int_equal(chief(0, 1000)->ns, 980 * US);
}

TEST(a_timed_sleep_elsewhere_is_no_part_of_the_next_wait)
{
    sleeps(SLEEPER, SYSCALL_epoll_wait, OTHER_ROW, 0);
    wakes(SLEEPER, 0, WOKEN_BY_TIMER, 800);
    sleeps(SLEEPER, SYSCALL_epoll_wait, ROW, 820);
    wakes(SLEEPER, HOLDER, WOKEN_BY_SIGNAL, 1000);
    assert_slept(chief(0, 1000), REASON_SLEEP_TIMER, 0);
}

TEST(a_holder_may_be_idle)
{
    sleeps(HOLDER, SYSCALL_epoll_wait, OTHER_ROW, -50);
    sleeps(SLEEPER, SYSCALL_epoll_wait, ROW, 0);
    wakes(HOLDER, 0, WOKEN_SOMEHOW, 900);
    wakes(SLEEPER, HOLDER, WOKEN_BY_SIGNAL, 1000);
    assert_slept(chief(0, 1000), REASON_LOCK, HOLDER);
    assert_string_equal(chief(0, 1000)->holder.culprit.name, "idle, waiting on a socket");
}

TEST(a_newcomer_that_jumps_a_java_queue_is_not_its_holder)
{
    give_frames();
    sleeps(HOLDER, SYSCALL_epoll_wait, OTHER_ROW, -50);
    sample_since(SLEEPER, STACK_ASLEEP, 0, 0, FRAME_JAVA_MONITOR " Ledger.balance ");
    sleeps(SLEEPER, SYSCALL_futex, ROW, 0);
    wakes(HOLDER, 0, WOKEN_SOMEHOW, 900);
    wakes(SLEEPER, HOLDER, WOKEN_BY_UNLOCK, 1000);
    assert_slept(chief(0, 1000), REASON_LOCK, 0);
    assert_contains(chief(0, 1000)->stack, "Ledger.balance");
}

TEST(nothing_is_said_of_what_an_untraced_holder_did)
{
    sleeps(SLEEPER, SYSCALL_flock, ROW, 0);
    wakes(SLEEPER, UNTRACED, WOKEN_BY_UNLOCK, 1000);
    assert_slept(chief(0, 1000), REASON_LOCK, UNTRACED);
    assert_int_equal(chief(0, 1000)->holder.cause, CAUSE_UNKNOWN);
}

TEST(a_flush_waits_for_the_disk_whoever_wakes_it)
{
    memory(MEMORY_REFAULTS, "db.slice", -20);
    blocks(SYSCALL_fdatasync, SLEEP_FOR_IO, "log", 0);
    wakes(SLEEPER, 0, WOKEN_SOMEHOW, 500);
    blocks(SYSCALL_fdatasync, 0, "log", 500);
    wakes(SLEEPER, HOLDER, WOKEN_BY_THREAD, 1000);
    assert_slept(chief(0, 1000), REASON_DISK, 0);
    assert_int_equal(chief(0, 1000)->ns, 1000 * US);
    assert_string_equal(chief(0, 1000)->culprit.name, "fdatasync of log (vda)");
}

TEST(only_the_read_of_an_evicted_page_is_memory_pressure)
{
    memory(MEMORY_REFAULTS, "db.slice", 0);
    blocks(SYSCALL_pread64, SLEEP_FOR_IO, "table", 20);
    wakes(SLEEPER, 0, WOKEN_SOMEHOW, 1000);
    blocks(SYSCALL_pread64, SLEEP_FOR_IO, "table", 1020);
    wakes(SLEEPER, 0, WOKEN_SOMEHOW, 2000);
    const struct evidence *refault = chief(0, 1000);
    assert_int_equal(refault->reason, REASON_LIMIT);
    assert_int_equal(refault->ns, 1000 * US);
    assert_string_equal(refault->culprit.name, "db.slice");
    assert_slept(chief(1000, 2000), REASON_DISK, 0);
}

TEST(reclaim_and_compaction_count_running_or_asleep)
{
    memory(MEMORY_RECLAIMS, "", 0);
    blocks(SYSCALL_NONE, 0, "", 300);
    wakes(SLEEPER, 0, WOKEN_BY_TIMER, 600);
    memory(MEMORY_GOES_ON, "", 900);
    memory(MEMORY_COMPACTS, "", 1000);
    memory(MEMORY_GOES_ON, "", 1900);
    assert_int_equal(chief(0, 1000)->reason, REASON_RECLAIM);
    assert_int_equal(chief(0, 1000)->ns, 900 * US);
    assert_int_equal(chief(1000, 2000)->reason, REASON_COMPACTION);
    assert_int_equal(chief(1900, 2000)->cause, CAUSE_APP_WORK);
}

TEST(pauses_for_dirty_pages_and_above_a_soft_limit)
{
    memory(MEMORY_MAY_PAUSE, "", 0);
    blocks(SYSCALL_write, SLEEP_FOR_IO | SLEEP_KILLABLE, "log", 1);
    wakes(SLEEPER, 0, WOKEN_BY_TIMER, 1000);
    memory(MEMORY_MAY_PAUSE, "", 1010);
    blocks(SYSCALL_write, SLEEP_FOR_IO, "log", 1020);
    wakes(SLEEPER, 0, WOKEN_SOMEHOW, 2000);
    memory(MEMORY_LIMIT_RECLAIMS, "db.slice", 2010);
    memory(MEMORY_GOES_ON, "", 2020);
    blocks(SYSCALL_NONE, SLEEP_KILLABLE, "", 2200);
    wakes(SLEEPER, 0, WOKEN_BY_TIMER, 3000);
    blocks(SYSCALL_NONE, SLEEP_KILLABLE, "", 3010);
    wakes(SLEEPER, HOLDER, WOKEN_BY_THREAD, 4000);
    assert_int_equal(chief(0, 1000)->reason, REASON_WRITEBACK);
    assert_slept(chief(1000, 2000), REASON_DISK, 0);
    assert_int_equal(chief(2000, 3000)->reason, REASON_LIMIT);
    assert_int_equal(chief(3000, 4000)->reason, REASON_LOCK);
}

#define WITH_THREADS(test) cmocka_unit_test_setup_teardown(test, set_up_threads, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_THREADS(the_call_and_the_way_of_waking_give_the_reason),
        WITH_THREADS(a_loop_that_its_own_process_wakes_is_idle_and_has_no_holder),
        WITH_THREADS(the_holder_is_whoever_the_waiter_ahead_waited_for),
        WITH_THREADS(a_holder_that_briefly_waits_for_another_lock_is_still_the_holder),
        WITH_THREADS(a_thread_that_barges_in_at_the_end_is_not_the_holder),
        WITH_THREADS(a_lock_that_many_held_in_turn_has_no_one_holder),
        WITH_THREADS(a_circle_of_waits_ends_and_names_nobody),
        WITH_THREADS(a_timer_that_cuts_a_wait_for_a_lock_does_not_end_it),
        WITH_THREADS(a_timed_sleep_elsewhere_is_no_part_of_the_next_wait),
        WITH_THREADS(a_holder_may_be_idle),
        WITH_THREADS(a_newcomer_that_jumps_a_java_queue_is_not_its_holder),
        WITH_THREADS(nothing_is_said_of_what_an_untraced_holder_did),
        WITH_THREADS(a_flush_waits_for_the_disk_whoever_wakes_it),
        WITH_THREADS(only_the_read_of_an_evicted_page_is_memory_pressure),
        WITH_THREADS(reclaim_and_compaction_count_running_or_asleep),
        WITH_THREADS(pauses_for_dirty_pages_and_above_a_soft_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
