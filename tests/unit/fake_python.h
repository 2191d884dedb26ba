/* A block of bytes as a CPython's memory, and the frames that a sample of it gives. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "runtimes/python.h"

/* Addresses. The block begins with Py_Version. */
enum {
    FAKE_START = 0x10000,
    FAKE_CODE_TYPE = FAKE_START + 0x40,
    FAKE_RUNTIME = FAKE_START + 0x100,
    FAKE_INTERPRETER_TEXT = 0x400000,
    FAKE_SP = 0x7000000,
};

struct fake_memory {
    const uint8_t *bytes;
    size_t size;
    void (*before_read)(void); /* may be NULL */
};

static inline bool fake_read(const struct process_memory *memory, uint64_t address, void *out,
                             size_t size)
{
    const struct fake_memory *fake = memory->context;
    if (fake->before_read)
        fake->before_read();
    if (address - FAKE_START > fake->size || size > fake->size - (address - FAKE_START))
        return false;
    memcpy(out, fake->bytes + (address - FAKE_START), size);
    return true;
}

static inline enum recognition fake_open(struct runtime_process *process,
                                         const struct fake_memory *fake)
{
    *process = (struct runtime_process){
        .memory = {.read = fake_read, .fd = -1, .context = fake, .reads_left = MEMORY_READS_MAX}};
    return python_open_at(process, &(struct python_exports){FAKE_START, FAKE_RUNTIME,
                                                            FAKE_CODE_TYPE, FAKE_INTERPRETER_TEXT,
                                                            FAKE_INTERPRETER_TEXT + 0x1000});
}

static inline uint64_t fake_word(struct runtime_process *process, uint64_t address)
{
    process->memory.reads_left = MEMORY_READS_MAX;
    return memory_word(&process->memory, address);
}

/* What the BPF program would record of that code object now. */
static inline struct python_frame fake_frame(struct runtime_process *process, uint64_t code,
                                             uint32_t entry_depth)
{
    const struct python_offsets *at = &process->offsets.python;
    struct python_code_marks marks = {fake_word(process, code + at->code_name),
                                      fake_word(process, code + at->code_file),
                                      (uint32_t)fake_word(process, code + at->code_line),
                                      {0}};
    char *text = (char *)marks.text;
    for (size_t i = 0; i + 1 < sizeof(marks.text); i++)
        if (!memory_read(&process->memory, marks.name + at->string_text + i, text + i, 1) ||
            !text[i])
            break;
    return (struct python_frame){code, python_fingerprint(&marks), entry_depth};
}

/* Turns the native frames into what a sample with these Python frames shows. */
static inline void fake_unwind(struct runtime_process *process, const struct python_frame *each,
                               size_t count, struct frame_list *frames)
{
    struct trace_stack *stack = calloc(1, sizeof(*stack) + count * sizeof(*each));
    if (!stack)
        abort();
    stack->sp = FAKE_SP;
    stack->size = stack->runtime_bytes = (uint32_t)(count * sizeof(*each));
    memcpy(stack->data, each, stack->size);
    process->memory.reads_left = MEMORY_READS_MAX;
    python_runtime.note_stack(process, stack);
    python_runtime.frames(process, stack, frames);
    free(stack);
}
