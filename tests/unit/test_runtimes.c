/* Which runtime a process has, with a made-up one that is asked about this very process. */
#include "silent_host.h"
#include "support.h"

#include <unistd.h>

#include "runtimes/runtimes.h"

static enum recognition answer;
static int opened, closed, offsets_told, notes;
static char note[256];
static struct symbols *symbols;
static struct runtimes *runtimes;

static enum recognition open_toy(struct runtime_process *process, struct process_maps *maps UNUSED)
{
    static const uint64_t version = 7;
    snprintf(process->version, sizeof(process->version), "%d",
             (int)memory_word(&process->memory, (uintptr_t)&version));
    process->offsets.kind = RUNTIME_PYTHON;
    opened++;
    return answer;
}

static void close_toy(struct runtime_process *process UNUSED)
{
    closed++;
}

static const struct runtime toy = {
    .name = "Toy", .versions = "8", .open = open_toy, .close = close_toy};

static void tell_offsets(void *context UNUSED, uint32_t pid UNUSED,
                         const struct runtime_offsets *offsets)
{
    offsets_told += offsets ? 1 : -1;
}

static void tell_unsupported(void *context UNUSED, const char *cause, const char *remedy)
{
    snprintf(note, sizeof(note), "%s; %s", strstr(cause, "runs"), remedy);
    notes++;
}

static int set_up(void **state UNUSED)
{
    static const struct runtime *const known[] = {&toy, NULL};
    opened = closed = offsets_told = notes = 0;
    symbols = symbols_new();
    runtimes = runtimes_new(known, symbols,
                            (struct runtimes_listener){tell_offsets, tell_unsupported, NULL});
    return 0;
}

static int tear_down(void **state UNUSED)
{
    runtimes_free(runtimes);
    symbols_free(symbols);
    return 0;
}

/* As after an exec. Returns whether it has the runtime. */
static bool meet(enum recognition next_answer)
{
    answer = next_answer;
    runtimes_forget_process(runtimes, (uint32_t)getpid());
    runtimes_note_process(runtimes, (uint32_t)getpid());
    return runtimes_find(runtimes, (uint32_t)getpid(), &toy) != NULL;
}

TEST(offsets_hold_until_an_exec)
{
    assert_true(meet(RECOGNISED));
    runtimes_note_process(runtimes, (uint32_t)getpid());
    assert_true(opened == 1 && offsets_told == 1);
    assert_false(meet(RECOGNISED_TOO_EARLY));
    assert_true(closed == 1 && offsets_told == 0 && notes == 0);
}

TEST(an_unknown_version_is_native_and_is_told_of_once)
{
    assert_false(meet(RECOGNISED_UNSUPPORTED));
    assert_false(meet(RECOGNISED_UNSUPPORTED));
    assert_true(notes == 1 && offsets_told == 0);
    assert_string_equal(note, "runs Toy 7, which whylate cannot look inside, so it is treated as a "
                              "native program; use Toy 8");
}

TEST(files_without_a_runtime_are_looked_at_once)
{
    assert_false(meet(RECOGNISED_NOT));
    assert_false(meet(RECOGNISED_NOT));
    assert_int_equal(opened, 1);
}

TEST(a_process_that_was_still_starting_is_looked_at_again)
{
    assert_false(meet(RECOGNISED_TOO_EARLY));
    answer = RECOGNISED;
    for (struct trace_stack stack = {.pid = (uint32_t)getpid()}; !offsets_told; usleep(1000))
        runtimes_note_stack(runtimes, &stack);
    assert_int_equal(opened, 2);
}

#define CASE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(offsets_hold_until_an_exec),
        CASE(an_unknown_version_is_native_and_is_told_of_once),
        CASE(files_without_a_runtime_are_looked_at_once),
        CASE(a_process_that_was_still_starting_is_looked_at_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
