/* Names Python's frames from a made-up CPython 3.11, whose memory may change, loop or lie. */
#include "support.h"

#include "base/names.h"
#include "fake_python.h"

enum {
    STRING_TYPE = FAKE_START + 0x80,
    TYPE_NAMES = FAKE_START + 0xc0,
    INTERPRETER = FAKE_START + 0x600,
    OBJECTS = FAKE_START + 0x800,
};

static uint8_t bytes[0x4000];
static struct fake_memory fake;
static struct runtime_process process;
static struct frame_list frames;
static uint64_t next_object;

static void put(uint64_t address, uint64_t word)
{
    memcpy(bytes + (address - FAKE_START), &word, sizeof(word));
}

static void put_text(uint64_t address, const char *text)
{
    memcpy(bytes + (address - FAKE_START), text, strlen(text) + 1);
}

static uint64_t new_string(const char *text)
{
    uint64_t string = next_object;
    next_object += 48 + (strlen(text) + 16) / 8 * 8;
    put(string + 8, STRING_TYPE);
    put(string + 16, strlen(text));
    put(string + 32, 1 << 2 | 1 << 5 | 1 << 6);
    put_text(string + 48, text);
    return string;
}

static struct python_frame new_frame(const char *name, const char *file, uint32_t entry_depth)
{
    uint64_t code = next_object;
    next_object += 184;
    put(code + 8, FAKE_CODE_TYPE);
    put(code + 112, new_string(file));
    put(code + 128, new_string(name));
    return fake_frame(&process, code, entry_depth);
}

static int set_up(void **state __attribute__((unused)))
{
    memset(bytes, 0, sizeof(bytes));
    put(FAKE_START, 0x030b02f0);
    put(FAKE_CODE_TYPE + 24, TYPE_NAMES);
    put(FAKE_CODE_TYPE + 32, 184);
    put(STRING_TYPE + 24, TYPE_NAMES + 8);
    put_text(TYPE_NAMES, "code");
    put_text(TYPE_NAMES + 8, "str");
    put(FAKE_RUNTIME + 40, INTERPRETER);
    fake = (struct fake_memory){bytes, sizeof(bytes), NULL};
    next_object = OBJECTS;
    frames.count = 0;
    return fake_open(&process, &fake) != RECOGNISED;
}

static int tear_down(void **state __attribute__((unused)))
{
    python_runtime.close(&process);
    return 0;
}

static void add_native(const char *name, uint32_t depth)
{
    struct stack_frame *frame = &frames.each[frames.count++];
    *frame = (struct stack_frame){.address = starts_with(name, "Py") ? FAKE_INTERPRETER_TEXT : 1,
                                  .sp = FAKE_SP + depth};
    snprintf(frame->name, sizeof(frame->name), "%s", name);
}

/* A library's frames have a star. */
static const char *unwound(const struct python_frame *each, size_t count)
{
    static char text[1024];
    char *end = text;
    *end = '\0';
    fake_unwind(&process, each, count, &frames);
    for (size_t i = 0; i < frames.count; i++)
        end += sprintf(end, "%s%s%s", i ? " < " : "", frames.each[i].in_library ? "*" : "",
                       frames.each[i].name);
    frames.count = 0;
    return text;
}

static const char *name_of(struct python_frame frame)
{
    return unwound(&frame, 1);
}

TEST(python_s_frames_take_the_place_of_the_interpreter_s)
{
    struct python_frame each[] = {new_frame("digest", "/app/a.py", 0),
                                  new_frame("on_row", "/app/a.py", 250),
                                  new_frame("query", "/app/a.py", 650)};
    const char *native[] = {"sha256", "PyCall", "PyEval", "PyCall",  "sqlite3_step",
                            "PyCall", "PyEval", "PyRun",  "embedder"};
    for (uint32_t i = 0; i < ARRAY_SIZE(native); i++)
        add_native(native[i], 100 * i);
    assert_string_equal(unwound(each, 3), "*sha256 < digest (a.py) < on_row (a.py) < *sqlite3_step"
                                          " < query (a.py) < *embedder");
}

TEST(a_file_is_shown_briefly_and_a_library_is_known_by_its_place)
{
    static const char *const cases[][3] = {
        {"get", "/v/lib/python3.11/site-packages/requests/api.py", "*get (requests/api.py)"},
        {"run", "/usr/lib/python3.11/threading.py", "*run (threading.py)"},
        {"make", "/srv/shop/__init__.py", "make (shop/__init__.py)"},
        {"<module>", "/usr/bin/launcher", "*<module> (launcher)"},
        {"<module>", "app.py", "<module> (app.py)"},
        {"a\nb\033", "app.py", "a?b? (app.py)"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_string_equal(name_of(new_frame(cases[i][0], cases[i][1], 0)), cases[i][2]);
}

TEST(a_name_outlives_its_process)
{
    struct python_frame seen = new_frame("seen", "a.py", 0), unseen = new_frame("not", "a.py", 0);
    name_of(seen);
    fake.size = 0;
    assert_string_equal(name_of(seen), "seen (a.py)");
    add_native("PyEval", 0);
    assert_string_equal(name_of(unseen), "PyEval");
}

TEST(a_later_function_at_the_same_addresses_does_not_lend_its_name)
{
    struct python_frame first = new_frame("first", "a.py", 0);
    next_object = OBJECTS;
    struct python_frame later = new_frame("later", "a.py", 0);
    assert_string_equal(name_of(first), "");
    assert_string_equal(name_of(later), "later (a.py)");
}

static int reads_until_change;

static void change_in_time(void)
{
    if (reads_until_change-- == 0)
        put_text(fake_word(&process, next_object + 128) + 48, "other");
}

TEST(a_function_that_is_replaced_during_any_read_gives_no_wrong_name)
{
    for (int reads = 0; reads < 30; reads++) {
        struct python_frame frame = new_frame("first", "a.py", 0);
        uint64_t end = next_object;
        next_object = frame.code;
        reads_until_change = reads;
        fake.before_read = change_in_time;
        const char *name = name_of(frame);
        assert_string_equal(name, reads_until_change < 0 && !*name ? "" : "first (a.py)");
        fake.before_read = NULL;
        next_object = end;
    }
}

TEST(objects_that_lie_have_no_name)
{
    struct python_frame frame = new_frame("f", "a.py", 0);
    put(frame.code + 8, STRING_TYPE);
    assert_string_equal(name_of(frame), "");
    frame = new_frame("f", "a.py", 0);
    put(fake_word(&process, frame.code + 112) + 16, UINT64_MAX / 2);
    assert_string_equal(name_of(frame), "");
    frame = new_frame("f", "a.py", 0);
    put(frame.code + 128, frame.code);
    assert_string_equal(name_of(fake_frame(&process, frame.code, 0)), "");
}

TEST(an_interpreter_that_is_missing_or_loops_is_not_read_yet)
{
    struct runtime_process other;
    put(INTERPRETER, INTERPRETER);
    assert_int_equal(fake_open(&other, &fake), RECOGNISED_TOO_EARLY);
    put(FAKE_RUNTIME + 40, 0);
    assert_int_equal(fake_open(&other, &fake), RECOGNISED_TOO_EARLY);
}

TEST(an_unknown_version_or_layout_is_not_guessed_at)
{
    /* Too old, a beta, one that should describe itself, another's layout, and too new. */
    static const uint32_t versions[] = {0x030a00f0, 0x030b00b1, 0x030d00f0, 0x030c00f0, 0x036300f0};
    struct runtime_process other;
    for (size_t i = 0; i < ARRAY_SIZE(versions); i++) {
        put(FAKE_START, versions[i]);
        assert_int_equal(fake_open(&other, &fake), RECOGNISED_UNSUPPORTED);
    }
    assert_string_equal(other.version, "3.99");
}

#define CASE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(python_s_frames_take_the_place_of_the_interpreter_s),
        CASE(a_file_is_shown_briefly_and_a_library_is_known_by_its_place),
        CASE(a_name_outlives_its_process),
        CASE(a_later_function_at_the_same_addresses_does_not_lend_its_name),
        CASE(a_function_that_is_replaced_during_any_read_gives_no_wrong_name),
        CASE(objects_that_lie_have_no_name),
        CASE(an_interpreter_that_is_missing_or_loops_is_not_read_yet),
        CASE(an_unknown_version_or_layout_is_not_guessed_at),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
