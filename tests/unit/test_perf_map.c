/* Writes this process's own perf map, well and badly, and asks for names. */
#include "support.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clock/system.h"
#include "proc/perf_map.h"

static char path[64], other[64];
static struct perf_map *map;

static int begin(void **state)
{
    (void)state;
    snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
    snprintf(other, sizeof(other), "/tmp/perf-%d.other", getpid());
    unlink(path);
    map = perf_map_new((uint32_t)getpid());
    return 0;
}

static int end(void **state)
{
    (void)state;
    perf_map_free(map);
    unlink(path);
    unlink(other);
    return 0;
}

static void put(const char *where, const char *mode, const char *text)
{
    FILE *file = fopen(where, mode);
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static const char *name_then(uint64_t address, int64_t time_ns)
{
    static struct jit_name name;
    return perf_map_name(map, address, time_ns, &name) ? name.text : "";
}

static const char *name_at(uint64_t address)
{
    return name_then(address, monotonic_now());
}

/* As a reader that meets the file for the first time. */
static const char *fresh_name_at(uint64_t address)
{
    perf_map_free(map);
    map = perf_map_new((uint32_t)getpid());
    return name_at(address);
}

static void lines_are_read_in_any_spelling_and_bad_ones_are_skipped(void **state)
{
    (void)state;
    put(path, "w",
        "1000 10 plain name\n0x0000000000002000 0x0000000000000010 padded\r\n 3000\t1F\ttabs \n\n"
        "junk\n4000\n4000 10\n-1 10 negative\n5000 0 empty\nffffffffffffffff 10 wraps\n"
        "0 ffffffffffff everything\n6000 3000 long\n");
    assert_string_equal(name_at(0x1000), "plain name");
    assert_string_equal(name_at(0x200f), "padded");
    assert_string_equal(name_at(0x301e), "tabs");
    assert_string_equal(name_at(0x8fff), "long");
    static const uint64_t nameless[] = {0xfff, 0x1010, 0x4000, 0x5000, 0x9000, UINT64_MAX};
    for (size_t i = 0; i < ARRAY_SIZE(nameless); i++)
        assert_string_equal(name_at(nameless[i]), "");
}

static void it_grows_and_half_a_line_waits(void **state)
{
    (void)state;
    put(path, "w", "1000 10 first\n2000 10 replaced\n2000 10 sec");
    assert_string_equal(name_at(0x1000), "first");
    assert_string_equal(name_at(0x2000), "");
    put(path, "a", "ond\n");
    assert_string_equal(name_at(0x2000), "second");
    assert_string_equal(name_at(0x1000), "first");
}

static void code_that_is_partly_overwritten_has_gone(void **state)
{
    (void)state;
    put(path, "w", "1000 2000 old\n2800 10 new\n5000 10 old\n5000 10 same place\n");
    assert_string_equal(name_at(0), "");
    assert_string_equal(name_at(0x2800), "new");
    assert_string_equal(name_at(0x1000), "");
    assert_string_equal(name_at(0x5000), "same place");
}

static void a_sample_never_gets_the_name_of_later_code(void **state)
{
    (void)state;
    put(path, "w", "1000 10 old\n");
    assert_string_equal(name_at(0x1000), "old");
    int64_t sampled_ns = monotonic_now();
    put(path, "a", "1000 10 new\n2000 10 only\n");
    assert_string_equal(name_then(0x1000, sampled_ns), "");
    assert_string_equal(name_then(0x2000, sampled_ns), "only");
    assert_string_equal(name_at(0x1000), "new");
}

static void a_rewritten_file_is_read_anew(void **state)
{
    (void)state;
    static const char *const texts[] = {"1000 10 a\n2000 10 gone\n",
                                        "3000 10 longer\n1000 10 b\n4000 10 c\n", "1000 10 c\n"};
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        put(path, "w", texts[i]);
        assert_string_equal(name_at(0x1000), ((char[]){(char)('a' + i), 0}));
        assert_string_equal(name_at(0x2000), i ? "" : "gone");
    }
}

static void only_the_end_of_a_huge_file_is_read(void **state)
{
    (void)state;
    put(path, "w", "1000 10 early\n");
    assert_int_equal(truncate(path, INT64_C(1) << 36), 0);
    put(path, "a", "3000 10 part of a long line\n2000 10 late\n");
    assert_string_equal(name_at(0x2000), "late");
    assert_string_equal(name_at(0x1000), "");
    assert_string_equal(name_at(0x3000), "");
    assert_true(perf_map_bytes(map) < MIB);
}

static void links_pipes_and_stale_files_are_not_read(void **state)
{
    (void)state;
    put(other, "w", "1000 10 name\n");
    assert_int_equal(symlink(other, path), 0);
    assert_string_equal(fresh_name_at(0x1000), "");
    assert_true(unlink(path) == 0 && mkfifo(path, 0600) == 0);
    assert_string_equal(fresh_name_at(0x1000), "");
    assert_true(unlink(path) == 0 && link(other, path) == 0);
    assert_string_equal(fresh_name_at(0x1000), "");
    unlink(other);
    assert_string_equal(fresh_name_at(0x1000), "name");
    struct timespec yesterday = {realtime_now() / SECOND - 86400, 0};
    assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){yesterday, yesterday}, 0), 0);
    assert_string_equal(fresh_name_at(0x1000), "");
}

static void another_users_is_not_read(void **state)
{
    (void)state;
    put(path, "w", "1000 10 name\n");
    if (chown(path, getuid() + 1, (gid_t)-1) != 0) {
        print_message("giving a file away needs root\n");
        skip();
    }
    assert_string_equal(name_at(0x1000), "");
}

/* Tells its pid once its map is written, and lasts until the second pipe is closed. */
static void run_container(int tells, int waits)
{
    char byte;
    pid_t pid = unshare(CLONE_NEWNS | CLONE_NEWPID) == 0 ? fork() : -1;
    if (pid == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
        mount("none", "/tmp", "tmpfs", 0, NULL) == 0) {
        char outside[16] = "";
        put("/tmp/perf-1.map", "w", "1000 10 inside\n");
        if (readlink("/proc/self", outside, sizeof(outside) - 1) > 0 &&
            write(tells, outside, sizeof(outside)) > 0)
            _exit((int)read(waits, &byte, 1));
    }
    _exit(pid > 0 && wait(NULL) < 0);
}

static void a_containers_is_found_and_outlives_it(void **state)
{
    (void)state;
    int up[2] = {-1, -1}, down[2] = {-1, -1};
    char pid[16] = "";
    assert_true(pipe(up) == 0 && pipe(down) == 0);
    pid_t child = fork();
    if (child == 0) {
        close(down[1]);
        run_container(up[1], down[0]);
    }
    close(up[1]);
    bool is_running = read(up[0], pid, sizeof(pid)) > 0;
    perf_map_free(map);
    map = perf_map_new((uint32_t)strtoul(pid, NULL, 10));
    perf_map_find(map);
    close(down[1]);
    waitpid(child, NULL, 0);
    if (!is_running) {
        print_message("making namespaces needs root\n");
        skip();
    }
    assert_string_equal(name_at(0x1000), "inside");
}

static void the_tiers_of_a_function_have_one_name(void **state)
{
    (void)state;
    static const struct {
        const char *written, *name;
        enum code_owner owner;
    } cases[] = {
        {"JS:*handler /app/server.js:10:3", "handler (server.js:10)", CODE_OF_PROGRAM},
        {"JS:~handler /app/server.js:10:3", "handler (server.js:10)", CODE_OF_PROGRAM},
        {"JS:+'handler file:///my app/server.js:10:3", "handler (server.js:10)", CODE_OF_PROGRAM},
        {"LazyCompile:^handler /app/server.js:10", "handler (server.js:10)", CODE_OF_PROGRAM},
        {"JS:~ /app/a.js:1:1", "anonymous (a.js:1)", CODE_OF_PROGRAM},
        {"JS:*get size node:events:471:44", "get size (node:events:471)", CODE_OF_LIBRARY},
        {"JS:*next /app/node_modules/x/index.js:7:1", "next (index.js:7)", CODE_OF_LIBRARY},
        {"Builtin:JsonParse", "JsonParse", CODE_OF_LIBRARY},
        {"Builtin:JSEntry", "JSEntry", CODE_OF_GLUE},
        {"RegExp.< src: 'secret' flags: ''", "RegExp", CODE_OF_LIBRARY},
        {"int com.shop.Cart.add(java.lang.String, int)", "Cart.add", CODE_OF_PROGRAM},
        {"void java.lang.Thread.run()", "Thread.run", CODE_OF_LIBRARY},
        {"Interpreter", "[generated code]", CODE_UNNAMED},
        {"TRACE_1::main.lua:3", "TRACE_1::main.lua:3", CODE_OF_PROGRAM},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct jit_name name = jit_name(cases[i].written);
        assert_string_equal(name.text, cases[i].name);
        assert_int_equal(name.owner, cases[i].owner);
    }
}

static void the_programs_own_functions_stand_out(void **state)
{
    (void)state;
    struct stack_frame frames[] = {
        {"memcpy", .owner = CODE_NATIVE},    {"CEntry", .owner = CODE_OF_GLUE},
        {"parse", .owner = CODE_OF_LIBRARY}, {"handler", .owner = CODE_OF_PROGRAM},
        {"?", .owner = CODE_UNNAMED},        {"?", .owner = CODE_UNNAMED}};
    assert_int_equal(jit_frames_tidy(frames, ARRAY_SIZE(frames)), 4);
    assert_true(frames[0].in_libc && frames[1].in_libc && frames[3].in_library);
    assert_string_equal(frames[2].name, "handler");
    assert_false(frames[2].in_libc || frames[2].in_library);
}

#define WITH_MAP(test) cmocka_unit_test_setup_teardown(test, begin, end)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_MAP(lines_are_read_in_any_spelling_and_bad_ones_are_skipped),
        WITH_MAP(it_grows_and_half_a_line_waits),
        WITH_MAP(code_that_is_partly_overwritten_has_gone),
        WITH_MAP(a_sample_never_gets_the_name_of_later_code),
        WITH_MAP(a_rewritten_file_is_read_anew),
        WITH_MAP(only_the_end_of_a_huge_file_is_read),
        WITH_MAP(links_pipes_and_stale_files_are_not_read),
        WITH_MAP(another_users_is_not_read),
        WITH_MAP(a_containers_is_found_and_outlives_it),
        cmocka_unit_test(the_tiers_of_a_function_have_one_name),
        cmocka_unit_test(the_programs_own_functions_stand_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
