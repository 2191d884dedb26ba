/* The table of names, when there are more than it can keep. */
#include "support.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/names.h"

#define NAME_COUNT 200000

static const char *stack_name(int number)
{
    static char text[128];
    snprintf(text, sizeof(text), "%0100d", number);
    return text;
}

static bool is_in_memory(const char *text)
{
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    unsigned char state = 0;
    assert_int_equal(mincore((void *)(text - (uintptr_t)text % page), 1, &state), 0);
    return state & 1;
}

TEST(passing_names_never_run_out_and_old_ones_give_their_memory_back)
{
    static const char *held[NAME_COUNT];
    struct names *names = must(names_new());
    for (int i = 0; i < NAME_COUNT; i++) {
        held[i] = names_keep_passing(names, stack_name(i));
        assert_string_equal(held[i], stack_name(i));
        assert_ptr_equal(names_keep_passing(names, stack_name(i)), held[i]);
        if (i >= 15000)
            assert_string_equal(held[i - 15000], stack_name(i - 15000));
    }
    for (int i = 40000; i < NAME_COUNT - 40000; i += 1000)
        assert_false(is_in_memory(held[i]));
    /* The first are kept for good, and one that is gone never reads as another. */
    for (int i = 0; i < NAME_COUNT; i++)
        if (i < 32768 || held[i][0])
            assert_string_equal(held[i], stack_name(i));
    assert_string_equal(held[40000], "");
    assert_string_equal(names_keep_passing(names, stack_name(40000)), stack_name(40000));
    assert_string_equal(names_keep(names, "a late service"), "a late service");
    names_free(names);
}

TEST(a_full_table_says_so_and_keeps_what_it_has)
{
    struct names *names = must(names_new());
    const char *first = names_keep(names, "first");
    for (int i = 1; i < 65536; i++)
        names_keep(names, stack_name(i));
    assert_string_equal(names_keep(names, "late"), "(too many names)");
    assert_ptr_equal(names_keep(names, "first"), first);
    assert_string_equal(names_keep_passing(names, "late"), "late");
    names_free(names);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(passing_names_never_run_out_and_old_ones_give_their_memory_back),
        cmocka_unit_test(a_full_table_says_so_and_keeps_what_it_has),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
