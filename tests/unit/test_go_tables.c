/* Reads programs that the `go` on the PATH builds, so put another version there to try that one. */
#include "support.h"

#include "proc/go_names.h"

TEST(names_tell_the_standard_library_from_the_program)
{
    static const char *const standard[] = {"runtime.gopark", "net/http.(*conn).serve",
                                           "aeshashbody", "slices.Sort[go.shape.*a.io/b.T]"};
    static const char *const own[] = {"main.handle", "go.uber.org/zap.New", "shop/store.(*DB).Get",
                                      "runtimes.Run", "io.acme.dev/x.F"};
    for (size_t i = 0; i < ARRAY_SIZE(standard); i++)
        assert_true(go_is_standard(standard[i]));
    for (size_t i = 0; i < ARRAY_SIZE(own); i++)
        assert_false(go_is_standard(own[i]));
    assert_true(go_is_idle("runtime.findRunnable"));
    assert_false(go_is_idle("runtime.find"));
    char name[24];
    go_write_name("example.com/a/store.(*DB).Get", name, sizeof(name));
    assert_string_equal(name, "store.(*DB).Get");
}

#ifdef WHYLATE_HAS_LIBDW

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proc/go_functions.h"
#include "runtimes/go_types.h"

#ifdef __aarch64__
#define OWN_MACHINE EM_AARCH64
#else
#define OWN_MACHINE EM_X86_64
#endif

struct program {
    char *bytes;
    size_t size;
};

/* Stripped, and marked as this machine's, since no other file is read. */
static struct program built(const char *architecture, const char *mode)
{
    char command[512], path[] = "/tmp/whylate-go-XXXXXX";
    /* NOLINTBEGIN(cert-env33-c) */
    if (system("command -v go >/dev/null") != 0) {
        print_message("go is not installed\n");
        skip();
    }
    close(mkstemp(path));
    snprintf(
        command, sizeof(command),
        "CGO_ENABLED=0 GOARCH=%s go build -buildmode=%s -ldflags='-s -w' -o %s '%s/inlined.go'",
        architecture, mode, path, TEST_DATA);
    assert_int_equal(system(command), 0);
    /* NOLINTEND(cert-env33-c) */
    int fd = open(path, O_RDONLY);
    unlink(path);
    struct program program = {.size = (size_t)lseek(fd, 0, SEEK_END)};
    program.bytes = mmap(NULL, program.size, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);
    close(fd);
    assert_true(program.bytes != MAP_FAILED);
    ((Elf64_Ehdr *)program.bytes)->e_machine = OWN_MACHINE;
    return program;
}

/* Returns whether some place in main.outer has both inlined calls. */
static bool has_inlined_calls(const struct go_functions *table, struct go_function outer)
{
    for (uint64_t at = outer.start; at < outer.start + min_size(outer.size, 256); at++) {
        const char *names[4];
        go_frame_rule(table, outer, at);
        if (go_inlined_calls(table, outer, at, names, ARRAY_SIZE(names)) == 2)
            return strcmp(names[0], "main.inner") == 0 && strcmp(names[1], "main.middle") == 0;
    }
    return false;
}

static void check_program(struct program program, bool has_link_register)
{
    struct elf_file file;
    struct go_functions table;
    assert_true(elf_file_open_memory(&file, program.bytes, program.size));
    assert_true(go_functions_read(&table, &file));
    /* The ELF header says where one function is. */
    assert_contains(go_function_at(&table, file.header.e_entry).name, "_rt0_");
    assert_int_equal(go_function_at(&table, file.header.e_entry).start, file.header.e_entry);
    assert_null(go_function_at(&table, table.module.text - 1).name);

    struct go_function outer = go_function_named(&table, "main.outer");
    assert_string_equal(go_function_at(&table, outer.start + outer.size - 1).name, "main.outer");
    assert_true(has_inlined_calls(&table, outer));
    struct frame_rule rule = go_frame_rule(&table, outer, outer.start);
    assert_int_equal(rule.size, has_link_register ? 0 : 8);
    assert_int_equal(rule.return_at, has_link_register ? 0 : -8);
    struct go_function assembly = go_function_named(&table, "runtime.memmove");
    assert_int_equal(go_frame_rule(&table, assembly, assembly.start + 16).base, FRAME_FROM_SP);
    struct go_function top = go_function_named(&table, "runtime.goexit");
    assert_int_equal(go_frame_rule(&table, top, top.start).base, FRAME_LAST);

    struct go_offsets offsets;
    assert_true(go_find_offsets(&file, &offsets));
    /* Go's own linker and assembler rely on these two. */
    assert_int_equal(offsets.g_thread, 48);
    assert_int_equal(offsets.g_saved, 56);
    assert_in_range(offsets.g_status, 136, 160);
    assert_int_not_equal(offsets.sleep_end, 0);
    elf_file_close(&file);
    munmap(program.bytes, program.size);
}

TEST(a_stripped_program_for_x86)
{
    check_program(built("amd64", "exe"), false);
}

TEST(a_position_independent_program_for_arm64)
{
    check_program(built("arm64", "pie"), true);
}

static void misspell(struct program program, const char *text, char first)
{
    for (char *at = program.bytes; (at = memmem(at, program.size - (size_t)(at - program.bytes),
                                                text, strlen(text))) != NULL;)
        *at = first;
}

TEST(an_unknown_layout_keeps_its_names_and_an_unknown_table_gives_none)
{
    struct program program = built("amd64", "exe");
    struct elf_file file;
    struct go_functions table;
    misspell(program, "trackingSeq", 'X');
    assert_true(elf_file_open_memory(&file, program.bytes, program.size));
    assert_false(go_find_offsets(&file, &(struct go_offsets){0}));
    assert_true(go_functions_read(&table, &file));
    program.bytes[elf_file_section(&file, ".gopclntab")->sh_offset] = (char)0xf7;
    assert_false(go_functions_read(&table, &file));
    assert_null(go_function_at(&table, file.header.e_entry).name);
    elf_file_close(&file);
    munmap(program.bytes, program.size);
}

TEST(damaged_tables_give_no_function_that_lacks_the_address)
{
    struct program program = built("amd64", "exe");
    struct elf_file file;
    struct go_functions table;
    assert_true(elf_file_open_memory(&file, program.bytes, program.size));
    assert_true(go_functions_read(&table, &file));
    uint64_t text_end = go_function_named(&table, "main.main").start, found = 0;
    unsigned seed = 1;
    for (int round = 0; round < 20; round++) {
        const struct cursor parts[] = {table.pc_values, table.functions, table.function_data};
        for (size_t i = 0; i < 3000; i++) {
            const struct cursor *part = &parts[i % ARRAY_SIZE(parts)];
            ((uint8_t *)part->at)[(size_t)rand_r(&seed) % cursor_left(part)] =
                (uint8_t)rand_r(&seed);
        }
        for (uint64_t at = table.module.text; at < text_end; at += 997) {
            struct go_function function = go_function_at(&table, at);
            if (!function.name)
                continue;
            assert_in_range(at, function.start, function.start + function.size - 1);
            assert_true(go_frame_rule(&table, function, at).size >= 0);
            has_inlined_calls(&table, function);
            found++;
        }
    }
    assert_true(found > 0);
    elf_file_close(&file);
    munmap(program.bytes, program.size);
}

#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_tell_the_standard_library_from_the_program),
#ifdef WHYLATE_HAS_LIBDW
        cmocka_unit_test(a_stripped_program_for_x86),
        cmocka_unit_test(a_position_independent_program_for_arm64),
        cmocka_unit_test(an_unknown_layout_keeps_its_names_and_an_unknown_table_gives_none),
        cmocka_unit_test(damaged_tables_give_no_function_that_lacks_the_address),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
