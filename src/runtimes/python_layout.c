#include "runtimes/python_layout.h"

#include <string.h>

#define FIRST_DESCRIBED 13
#define RELEASE_CANDIDATE 0xc
#define DESCRIPTION_WORDS 128
#define TYPE_BASIC_SIZE 32

/* Offsets from the headers of 3.11 and 3.12, which are the same on x86-64 and arm64. */
/* clang-format off */
static const struct fixed_layout {
    struct python_layout layout;
    uint64_t code_size;
} fixed[] = {
    {{{.interpreter_threads = 16, .thread_next = 8, .thread_id = 152, .thread_frame = 56,
       .has_cframes = true, .cframe_frame = 8, .cframe_previous = 16,
       .frame_previous = 48, .frame_code = 32, .frame_instruction = 56, .frame_entry = 68,
       .least_entry = 1, .code_name = 128, .code_file = 112, .code_line = 72, .string_text = 48},
      .runtime_interpreters = 40, .interpreter_collecting = 848, .runtime_gil_holder = 368,
      .object_type = 8, .type_name = 24,
      .string_length = 16, .string_wide_text = 72, .string_state = 32, .state_shift = 2},
     .code_size = 184},
    {{{.interpreter_threads = 72, .thread_next = 8, .thread_id = 136, .thread_frame = 56,
       .has_cframes = true,
       .frame_previous = 8, .frame_code = 0, .frame_instruction = 56, .frame_entry = 70,
       .least_entry = 3, .code_name = 128, .code_file = 112, .code_line = 68, .string_text = 40},
      .runtime_interpreters = 40, .interpreter_collecting = 312, .interpreter_gil_holder = 1048,
      .object_type = 8, .type_name = 24,
      .string_length = 16, .string_wide_text = 56, .string_state = 32, .state_shift = 2},
     .code_size = 192},
};
/* clang-format on */

/*
 * From 3.13, _PyRuntime begins with _Py_DebugOffsets: a word for each offset, in groups. Versions
 * add words and groups, so this says at which word each one's groups begin.
 */
static const struct description {
    uint8_t gil;       /* interpreter_state.ceval_gil */
    uint8_t gc_state;  /* interpreter_state.gc */
    uint8_t thread;    /* thread_state */
    uint8_t thread_id; /* thread_state.thread_id */
    uint8_t frame, code, object, string, gc;
} described[] = {
    {14, 10, 19, 24, 28, 34, 44, 67, 71}, /* 3.13 */
    {15, 11, 22, 27, 31, 39, 50, 77, 81}, /* 3.14 */
    {15, 11, 22, 30, 39, 47, 58, 89, 94}, /* 3.15 */
};

enum {
    WORD_VERSION = 1,
    WORD_FREE_THREADED,
    WORD_INTERPRETERS = 5,
    WORD_NEXT_INTERPRETER = 8,
    WORD_THREADS,
};

struct words {
    uint64_t each[DESCRIPTION_WORDS];
    bool is_unfit;
};

static uint64_t within(struct words *words, uint64_t value, uint64_t most)
{
    words->is_unfit |= value > most;
    return value;
}

static uint8_t small(struct words *words, size_t index)
{
    return (uint8_t)within(words, words->each[index], PYTHON_OBJECT_BYTES - sizeof(uint64_t));
}

static uint32_t large(struct words *words, size_t index)
{
    return (uint32_t)within(words, words->each[index], 16 * MIB);
}

static bool read_described(struct process_memory *memory, uint32_t version, uint64_t runtime,
                           struct python_layout *out)
{
    uint32_t minor = version >> 16 & 0xff;
    const struct description *in = &described[minor - FIRST_DESCRIBED];
    struct words words = {0};
    if (!memory_read(memory, runtime, words.each, sizeof(words.each)) ||
        memcmp(words.each, "xdebugpy", 8) != 0 || words.each[WORD_VERSION] != version)
        return false;
    struct python_offsets *at = &out->at;
    out->runtime_interpreters = large(&words, WORD_INTERPRETERS);
    out->interpreter_collecting = large(&words, in->gc_state) + large(&words, in->gc + 1U);
    out->interpreter_gil_holder = large(&words, in->gil + 4U);
    words.is_unfit |= words.each[in->gil + 3] != out->interpreter_gil_holder + sizeof(uint64_t);
    at->interpreter_next = large(&words, WORD_NEXT_INTERPRETER);
    at->interpreter_threads = large(&words, WORD_THREADS);
    at->thread_next = small(&words, in->thread + 2U);
    at->thread_frame = small(&words, in->thread + 4U);
    at->thread_id = (uint16_t)within(&words, words.each[in->thread_id], UINT16_MAX);
    at->frame_previous = small(&words, in->frame + 1U);
    at->frame_code = small(&words, in->frame + 2U);
    at->frame_instruction = small(&words, in->frame + 3U);
    at->frame_entry = small(&words, in->frame + 5U);
    at->least_entry = 3;
    at->code_file = small(&words, in->code + 1U);
    at->code_name = small(&words, in->code + 3U);
    at->code_line = small(&words, in->code + 5U);
    at->string_text = small(&words, in->string + 3U);
    out->object_type = small(&words, in->object + 1U);
    out->type_name = small(&words, in->object + 3U);
    out->string_state = small(&words, in->string + 1U);
    out->string_length = small(&words, in->string + 2U);
    out->string_wide_text = (uint8_t)(at->string_text + 16);
    out->state_shift = words.each[WORD_FREE_THREADED] && minor > FIRST_DESCRIBED ? 8 : 2;
    return !words.is_unfit && at->code_file < at->code_name && at->code_line < at->code_name;
}

bool python_layout_read(struct process_memory *memory, uint32_t version,
                        const struct python_exports *exports, struct python_layout *out)
{
    size_t index = (version >> 16) - (3 << 8 | (FIRST_DESCRIBED - ARRAY_SIZE(fixed)));
    *out = (struct python_layout){0};
    /* Layouts still change between betas. */
    if (index >= ARRAY_SIZE(fixed) + ARRAY_SIZE(described) ||
        (version >> 4 & 0xf) < RELEASE_CANDIDATE)
        return false;
    if (index >= ARRAY_SIZE(fixed))
        return read_described(memory, version, exports->runtime, out);
    *out = fixed[index].layout;
    return memory_word(memory, exports->code_type + TYPE_BASIC_SIZE) == fixed[index].code_size;
}
