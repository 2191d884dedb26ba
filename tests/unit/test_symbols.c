/* Samples this process's own stack, as the tracer would, and names it. */
#include "support.h"

#include <dirent.h>
#include <elf.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include "proc/elf_image.h"
#include "proc/symbols.h"

/* Keeps a function whole, and its calls from becoming jumps. */
#define WHOLE __attribute__((noinline))
#define STAY() __asm__ volatile("" ::: "memory")

static uint8_t copy[16 * KIB];
static struct stack_sample sample;
static volatile sig_atomic_t sampled;
static uintptr_t stack_top;
static char text[64 * (FRAME_NAME_MAX + 3)];

/* Puts its frames in `text`, as "usleep < handle". */
static bool name_stack(struct symbols *symbols, const struct stack_sample *stack)
{
    struct stack_frame frames[64];
    size_t count = symbols_unwind(symbols, stack, frames, ARRAY_SIZE(frames));
    char *end = stpcpy(text, "");
    for (size_t i = 0; i < count; i++)
        end = stpcpy(stpcpy(end, i ? " < " : ""), frames[i].name);
    return count > 0;
}

__attribute__((no_sanitize("address"))) static void on_alarm(int number, siginfo_t *info,
                                                             void *context)
{
    (void)number, (void)info;
    if (sampled)
        return;
    const mcontext_t *registers = &((ucontext_t *)context)->uc_mcontext;
#if defined(__x86_64__)
    sample = (struct stack_sample){.ip = registers->gregs[REG_RIP],
                                   .sp = registers->gregs[REG_RSP],
                                   .frame_pointer = registers->gregs[REG_RBP]};
#elif defined(__aarch64__)
    sample = (struct stack_sample){.ip = registers->pc,
                                   .sp = registers->sp,
                                   .frame_pointer = registers->regs[29],
                                   .link = registers->regs[30]};
#endif
    sample.pid = (uint32_t)getpid();
    sample.is_copy = true;
    sample.data = copy;
    sample.size = sample.sp ? min_size(sizeof(copy), stack_top - sample.sp) : 0;
    for (size_t i = 0; i < sample.size; i++) /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        copy[i] = ((const volatile uint8_t *)sample.sp)[i];
    sampled = 1;
}

static WHOLE void sleep_long(void)
{
    while (!sampled)
        usleep(100000);
    STAY();
}

static WHOLE void watch_clock(void)
{
    for (struct timespec now; !sampled;)
        clock_gettime(CLOCK_MONOTONIC, &now);
    STAY();
}

static WHOLE void handle(void (*work)(void))
{
    stack_top = (uintptr_t)__builtin_frame_address(0) + 256;
    sampled = 0;
    sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = on_alarm, .sa_flags = SA_SIGINFO}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 2000}, {0, 2000}}, NULL);
    void (*volatile opaque)(void) = work;
    opaque();
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL);
    STAY();
}

static void need_unwinder(void)
{
#if !defined(WHYLATE_HAS_LIBDW) || !(defined(__x86_64__) || defined(__aarch64__))
    print_message("unwinding needs libdw (libdw-dev), on x86-64 or arm64\n");
    skip();
#endif
}

/* On a loaded machine the alarm can come before the sleep has begun. */
static void sample_a_sleep(struct symbols *symbols)
{
    for (int tries = 0; tries < 100; tries++) {
        handle(sleep_long);
        if (name_stack(symbols, &sample) && strstr(text, "clock_nanosleep") == text)
            return;
    }
    assert_string_equal(text, "clock_nanosleep");
}

static struct stack_sample list_of(const uint64_t *addresses, size_t count)
{
    return (struct stack_sample){.pid = (uint32_t)getpid(),
                                 .ip = addresses[0],
                                 .size = count * sizeof(*addresses),
                                 .data = (const uint8_t *)addresses};
}

TEST(a_sleep_is_unwound_through_libc)
{
    need_unwinder();
    sample_a_sleep(*state);
    assert_contains(text, "usleep < sleep_long < handle");
}

TEST(work_is_unwound_from_any_instruction)
{
    need_unwinder();
    int whole = 0;
    for (int i = 0; i < 100; i++) {
        handle(watch_clock);
        assert_true(name_stack(*state, &sample));
        whole += strstr(text, "watch_clock < handle") != NULL;
    }
    /* The rest: linker stubs, and alarms that came early. */
    assert_between(whole, 60, 100);
}

#ifdef __x86_64__
/* Like OpenSSL's hashes, it aligns its stack, and keeps the old one's place below the new. */
void aligned_leaf(void), aligned_leaf_body(void);
__asm__(".pushsection .text; .type aligned_leaf, @function; aligned_leaf: .cfi_startproc;"
        "mov %rsp, %rax; and $-64, %rsp; mov %rax, -8(%rsp);"
        ".cfi_escape 0x0f, 5, 0x77, 0x78, 0x06, 0x23, 8;" /* *(sp - 8) + 8 */
        "aligned_leaf_body: mov %rax, %rsp; ret;"
        ".cfi_endproc; .size aligned_leaf, . - aligned_leaf; .popsection");
#endif

TEST(a_function_that_aligns_its_stack_is_unwound)
{
    need_unwinder();
#ifdef __x86_64__
    uint64_t words[] = {4096 + 16, 0, 0, (uintptr_t)sleep_long + 1};
    struct stack_sample aligned = {.pid = (uint32_t)getpid(),
                                   .ip = (uintptr_t)aligned_leaf_body,
                                   .sp = 4096,
                                   .is_copy = true,
                                   .size = sizeof(words),
                                   .data = (const uint8_t *)words,
                                   .below = 8};
    assert_true(name_stack(*state, &aligned));
    assert_string_equal(text, "aligned_leaf < sleep_long");
#else
    (void)state;
    print_message("its code is for x86-64\n");
    skip();
#endif
}

TEST(a_chain_of_frame_pointers_goes_on_past_a_large_frame)
{
    need_unwinder();
    void *code = mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uint64_t words[] = {0, 0, 0, (uintptr_t)sleep_long + 1};
    struct stack_sample split = {.pid = (uint32_t)getpid(),
                                 .ip = (uintptr_t)code,
                                 .sp = 4096,
                                 .frame_pointer = 4096 + MIB,
                                 .is_copy = true,
                                 .size = sizeof(words),
                                 .data = (const uint8_t *)words,
                                 .upper = sizeof(words) / 2};
    assert_true(name_stack(*state, &split));
    assert_string_equal(text, "[generated code] < sleep_long");
    munmap(code, 4096);
}

TEST(a_deep_stack_keeps_its_innermost_frames)
{
    need_unwinder();
    uint64_t addresses[100] = {(uintptr_t)getppid + 1};
    for (size_t i = 1; i < ARRAY_SIZE(addresses); i++)
        addresses[i] = (uintptr_t)(i == 63 ? watch_clock : sleep_long) + 1;
    struct stack_sample list = list_of(addresses, ARRAY_SIZE(addresses));
    struct stack_frame frames[64];
    assert_int_equal(symbols_unwind(*state, &list, frames, ARRAY_SIZE(frames)), 64);
    assert_string_equal(frames[0].name, "getppid");
    assert_true(frames[0].in_libc && !frames[1].in_libc);
    assert_string_equal(frames[63].name, "watch_clock");
}

TEST(a_noted_process_is_named_after_it_exits)
{
    pid_t child = fork();
    if (child == 0)
        _exit(pause());
    assert_true(child > 0);
    symbols_note_process(*state, (uint32_t)child);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    struct stack_sample late = {.pid = (uint32_t)child, .ip = (uintptr_t)sleep_long};
    assert_true(name_stack(*state, &late));
    assert_true(strcmp(text, "sleep_long") == 0 || strstr(text, "test_symbols+0x") == text);
    symbols_forget_process(*state, (uint32_t)child);
    assert_false(name_stack(*state, &late));
    symbols_name_mapping(*state, late.pid, late.ip, text, sizeof(text));
    assert_string_equal(text, "");
    /* One that was never noted has the code of the process that forked it. */
    late.parent_pid = (uint32_t)getpid();
    assert_true(name_stack(*state, &late));
    assert_true(strcmp(text, "sleep_long") == 0 || strstr(text, "test_symbols+0x") == text);
}

TEST(mappings_are_named_even_when_new)
{
    uint32_t pid = (uint32_t)getpid();
    symbols_name_mapping(*state, pid, (uintptr_t)__builtin_frame_address(0), text, sizeof(text));
    assert_string_equal(text, "[stack]");
    symbols_name_mapping(*state, pid, (uintptr_t) "a constant", text, sizeof(text));
    assert_string_equal(text, "test_symbols");

    int fd = memfd_create("order book", 0);
    assert_int_equal(ftruncate(fd, 4096), 0);
    void *file = mmap(NULL, 64 * MIB, PROT_READ, MAP_SHARED, fd, 0);
    void *plain = mmap(NULL, 4096, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    symbols_name_mapping(*state, pid, (uintptr_t)file, text, sizeof(text));
    assert_string_equal(text, "memfd:order book");
    symbols_name_mapping(*state, pid, (uintptr_t)plain, text, sizeof(text));
    assert_string_equal(text, "anonymous memory");
    symbols_name_mapping(*state, pid, 8, text, sizeof(text));
    assert_string_equal(text, "");
    munmap(file, 64 * MIB);
    munmap(plain, 4096);
    close(fd);
}

static int open_files(void)
{
    int count = 0;
    DIR *directory = opendir("/proc/self/fd");
    for (; directory && readdir(directory);)
        count++;
    if (directory)
        closedir(directory);
    return count;
}

TEST(a_cut_or_garbled_stack_keeps_its_first_frame_and_no_descriptor)
{
    int before = open_files();
    uint64_t words[64];
    for (uint64_t round = 0; round < 2000; round++) {
        for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
            uint64_t noise = hash_u64(round * 64 + i);
            words[i] = noise % 3 ? (uintptr_t)getppid + noise % 65536 : noise;
        }
        struct stack_sample garbled = {(uint32_t)getpid(),
                                       (uintptr_t)handle + round % 32,
                                       4096,
                                       4096 + round % 600,
                                       words[0],
                                       round % 2,
                                       round % 513,
                                       (const uint8_t *)words,
                                       0,
                                       round % 3 * 64,
                                       round % 5 * 100,
                                       0};
        assert_true(name_stack(*state, &garbled));
        assert_true(strstr(text, "handle") == text || strstr(text, "test_symbols+0x") == text);
    }
    assert_int_equal(open_files(), before);
}

static long peak_kib(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

/* Its function at 0x2f6 has a rule for register 134,217,727, and its symbol table claims 3 GB. */
static int open_corrupt_program(void)
{
    static _Alignas(Elf64_Ehdr) uint8_t bytes[4 * KIB];
    FILE *file = must(fopen(TEST_DATA "/../fuzz/corpus/elf/huge-register-number", "rb"));
    size_t size = fread(bytes, 1, sizeof(bytes), file);
    fclose(file);
    const Elf64_Ehdr *header = (const void *)bytes;
    Elf64_Shdr *sections = (void *)(bytes + header->e_shoff);
    for (size_t i = 0; i < header->e_shnum; i++)
        if (sections[i].sh_type == SHT_SYMTAB)
            sections[i].sh_size = 3000 * MIB;
    int fd = memfd_create("corrupt", 0);
    assert_int_equal(write(fd, bytes, size), size);
    assert_int_equal(ftruncate(fd, (off_t)(4000 * MIB)), 0);
    return fd;
}

TEST(a_corrupt_program_is_read_in_little_memory)
{
    need_unwinder();
#ifndef __x86_64__
    print_message("the corrupt program is for x86-64\n");
    skip();
#endif
    long before_kib = peak_kib();
    int fd = open_corrupt_program();
    struct image *image = must(image_read(fd));
    close(fd);
    struct code_place place = image_look_up(image, 0x300);
    assert_non_null(place.symbol);
    assert_int_equal(place.function, 0x2f6);
    assert_int_equal(place.rule.base, FRAME_FROM_SP);
    assert_int_equal(place.rule.return_at, -8);
    image_free(image);
    assert_between(peak_kib() - before_kib, 0, 16 * 1024);
}

static int set_up(void **state)
{
    *state = symbols_new();
    return *state ? 0 : -1;
}

static int tear_down(void **state)
{
    symbols_free(*state);
    return 0;
}

#define WITH_SYMBOLS(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_SYMBOLS(a_sleep_is_unwound_through_libc),
        WITH_SYMBOLS(work_is_unwound_from_any_instruction),
        WITH_SYMBOLS(a_function_that_aligns_its_stack_is_unwound),
        WITH_SYMBOLS(a_chain_of_frame_pointers_goes_on_past_a_large_frame),
        WITH_SYMBOLS(a_deep_stack_keeps_its_innermost_frames),
        WITH_SYMBOLS(a_noted_process_is_named_after_it_exits),
        WITH_SYMBOLS(mappings_are_named_even_when_new),
        WITH_SYMBOLS(a_cut_or_garbled_stack_keeps_its_first_frame_and_no_descriptor),
        cmocka_unit_test(a_corrupt_program_is_read_in_little_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
