/*
 * Input: the memory of a CPython, as ../unit/fake_python.h lays it out. Every eighth byte is taken
 * for a code object, and sampled.
 */
#include "../unit/fake_python.h"
#include "checks.h"

#define MEMORY_MAX 8192

static void check_frames(const struct frame_list *frames)
{
    struct buffer text = {0};
    REQUIRE(frames->count <= ARRAY_SIZE(frames->each));
    for (size_t i = 0; i < frames->count; i++) {
        REQUIRE(memchr(frames->each[i].name, '\0', FRAME_NAME_MAX) != NULL);
        buffer_printf(&text, "%s\n", frames->each[i].name);
    }
    check_printable(&text);
    buffer_free(&text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct fake_memory fake = {data, min_size(size, MEMORY_MAX), NULL};
    struct runtime_process process;
    if (fake_open(&process, &fake) != RECOGNISED)
        return 0;
    struct python_frame each[PYTHON_FRAMES_MAX];
    for (size_t at = 0; at < fake.size;) {
        struct frame_list frames = {.count = data[at] % STACK_FRAMES_MAX};
        for (size_t i = 0; i < frames.count; i++)
            frames.each[i] = (struct stack_frame){.name = "native", .sp = FAKE_SP + 4 * i};
        size_t count = 0;
        for (; count < ARRAY_SIZE(each) && at < fake.size; at += sizeof(uint64_t))
            each[count++] = fake_frame(&process, FAKE_START + at, data[at]);
        fake_unwind(&process, each, count, &frames);
        check_frames(&frames);
    }
    python_runtime.close(&process);
    return 0;
}
