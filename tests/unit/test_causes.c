/* Made-up kernel events go into the ledger, and a turn is charged only with what held it up. */
#include "support.h"

#include "sources/trace/turn.h"

/* No such processes exist: pids end below this. */
enum {
    SERVER = 5000001,
    WORKER,
    BACKUP,
    STRANGER,
    IDLE = 0
};

#define TURN 7
#define OTHER_TURN 8

static struct names *names;
static struct symbols *symbols;
static struct ledger *ledger;
static int64_t switched_ns[2];
static struct message message;

static int64_t at(int64_t us)
{
    return SECOND + us * US;
}

static struct trace_header header(enum trace_kind kind, uint8_t flags, uint16_t cpu, uint32_t tid,
                                  int64_t us)
{
    return (struct trace_header){(uint64_t)at(us), (uint8_t)kind, flags, cpu, tid};
}

static bool is_traced(uint32_t tid)
{
    return tid == SERVER || tid == WORKER;
}

static void call(uint32_t tid, uint64_t turn, int64_t us)
{
    ledger_add_call(
        ledger, tid, SERVER, tid == WORKER,
        (struct socket_call){.span = {at(us), at(us)}, .turn = turn, .ahead_name = "ahead"});
}

static void swap(uint16_t cpu, uint32_t left, uint32_t next, uint8_t flags, int64_t us)
{
    flags |= (is_traced(left) ? SWITCH_LEFT_WATCHED : 0) | (left ? 0 : SWITCH_LEFT_IDLE) |
             (is_traced(next) ? SWITCH_NEXT_WATCHED : 0);
    struct trace_switch event = {.header = header(TRACE_SWITCH, flags, cpu, left, us),
                                 .pid = is_traced(left) ? SERVER : left,
                                 .next_tid = next,
                                 .next_pid = is_traced(next) ? SERVER : next,
                                 .since_ns = (uint64_t)switched_ns[cpu]};
    snprintf(event.name, sizeof(event.name), "%s", left == BACKUP ? "backup" : "other");
    switched_ns[cpu] = at(us);
    ledger_add(ledger, &event.header);
}

static void preempt(uint16_t cpu, uint32_t tid, int64_t from_us, int64_t to_us)
{
    swap(cpu, tid, BACKUP, SWITCH_RUNNABLE, from_us);
    swap(cpu, BACKUP, tid, 0, to_us);
}

static void wake(uint32_t tid, uint32_t waker, int64_t us)
{
    struct trace_wake event = {.header =
                                   header(TRACE_WAKE, waker ? 0 : WAKE_BY_INTERRUPT, 0, tid, us),
                               .waker_tid = waker,
                               .waker_pid = waker ? SERVER : 0};
    ledger_add(ledger, &event.header);
}

static void interrupt(enum trace_kind kind, uint8_t source, uint16_t cpu, int64_t from_us,
                      int64_t to_us)
{
    struct trace_interrupt event = {.header = header(kind, source, cpu, 0, to_us),
                                    .start_ns = (uint64_t)at(from_us)};
    ledger_add(ledger, &event.header);
}

static void tick(uint16_t cpu, int64_t from_us, int64_t to_us)
{
    interrupt(TRACE_IRQ, INTERRUPT_TIMER, cpu, from_us, to_us);
}

static int set_up(void **state __attribute__((unused)))
{
    names = names_new();
    symbols = symbols_new();
    ledger = ledger_new(2, names, symbols);
    switched_ns[0] = switched_ns[1] = at(-2000);
    call(SERVER, TURN - 1, -1000);
    return 0;
}

static int tear_down(void **state __attribute__((unused)))
{
    ledger_free(ledger);
    symbols_free(symbols);
    names_free(names);
    return 0;
}

/* The request is readable at 0, SERVER reads it at `read_us`, and `sender` replies at 200. */
static struct turn served(int64_t read_us, uint32_t sender)
{
    struct arrival arrival = {.entered_ns = at(-2), .transport_ns = at(-1), .readable_ns = at(0)};
    struct departure departure = {.queued_ns = at(201), .left_ns = at(202), .left_at_once = true};
    call(sender, TURN, 200);
    return (struct turn){
        .serial = TURN,
        .origin.kind = KIND_SERVED,
        .has_in = true,
        .has_out = true,
        .in = {.first = arrival,
               .last = arrival,
               .copy_ns = at(read_us),
               .read_ns = at(read_us),
               .tid = SERVER},
        .out = {.call_ns = at(200), .first = departure, .last = departure, .tid = sender},
    };
}

static void explain(struct turn turn)
{
    turn_explain(&turn, ledger, false, &message);
}

static int64_t charged_us(enum cause cause)
{
    int64_t ns = 0;
    for (size_t i = 0; i < message.evidence_count; i++)
        ns += message.evidence[i].cause == cause ? message.evidence[i].ns : 0;
    return ns / US;
}

static struct culprit culprit_of(enum cause cause)
{
    assert_true(charged_us(cause) > 0);
    const struct evidence *evidence = message.evidence;
    while (evidence->cause != cause)
        evidence++;
    return evidence->culprit;
}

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

#define WITH_LEDGER(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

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
        WITH_LEDGER(lost_events_void_only_the_turns_that_they_touch),
        WITH_LEDGER(cache_misses_take_their_share_of_work),
        WITH_LEDGER(cache_misses_on_a_shared_cpu_are_nobody_s),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
