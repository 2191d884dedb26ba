#include "runtimes/python.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/names.h"
#include "runtimes/mapped_file.h"
#include "runtimes/python_names.h"

struct python {
    struct python_layout layout;
    uint64_t code_start, code_end;
    struct hash_table names;
};

/* False until it has its main interpreter, which is the last in the list. */
static bool find_addresses(struct process_memory *memory, uint64_t runtime,
                           struct python_layout *layout)
{
    struct python_offsets *at = &layout->at;
    uint64_t last = 0;
    at->interpreters = runtime + layout->runtime_interpreters;
    for (uint64_t next = memory_word(memory, at->interpreters); next;
         next = memory_word(memory, next + at->interpreter_next))
        last = next;
    at->collecting = last + layout->interpreter_collecting;
    at->gil_holder = layout->runtime_gil_holder ? runtime + layout->runtime_gil_holder
                                                : last + layout->interpreter_gil_holder;
    return last && memory->reads_left;
}

enum recognition python_open_at(struct runtime_process *process,
                                const struct python_exports *exports)
{
    uint32_t version = (uint32_t)memory_word(&process->memory, exports->version);
    struct python_layout layout;
    if (version)
        snprintf(process->version, sizeof(process->version), "%u.%u", version >> 24,
                 version >> 16 & 0xff);
    if (!python_layout_read(&process->memory, version, exports, &layout))
        return RECOGNISED_UNSUPPORTED;
    if (!find_addresses(&process->memory, exports->runtime, &layout))
        return RECOGNISED_TOO_EARLY;
    struct python *python = process->state = malloc(sizeof(*python));
    if (!python)
        return RECOGNISED_TOO_EARLY;
    *python = (struct python){layout, exports->code_start, exports->code_end, {0}};
    process->offsets = (struct runtime_offsets){.kind = RUNTIME_PYTHON, .python = layout.at};
    return RECOGNISED;
}

static bool read_exports(const struct process_maps *maps, const struct mapping *code,
                         struct python_exports *exports)
{
    struct mapped_file file;
    bool is_python =
        mapped_file_open(&file, maps, code) && mapped_file_export(&file, "Py_GetVersion");
    if (is_python)
        *exports = (struct python_exports){
            mapped_file_address(&file, "Py_Version"), mapped_file_address(&file, "_PyRuntime"),
            mapped_file_address(&file, "PyCode_Type"), code->start, code->end};
    mapped_file_close(&file);
    /* A probe, or an optimiser such as BOLT, can split its code into several mappings. */
    for (const struct mapping *next = code; is_python && next < maps_at(maps, maps_count(maps));
         next++)
        if (next->is_code && next->inode == code->inode)
            exports->code_end = next->end;
    return is_python;
}

static enum recognition open_python(struct runtime_process *process, struct process_maps *maps)
{
    for (size_t i = 0; i < maps_count(maps); i++) {
        const struct mapping *code = maps_at(maps, i);
        const char *slash = strrchr(maps_path(maps, code), '/');
        const char *name = slash ? slash + (starts_with(slash, "/lib") ? 4 : 1) : "";
        bool is_named = starts_with(name, "python");
        struct python_exports exports;
        if (!code->is_code || !(is_named || code->inode == maps->program_inode) ||
            !read_exports(maps, code, &exports))
            continue;
        /* Before 3.11, only the file's name gives the version. */
        name += is_named ? strlen("python") : strlen(name);
        size_t length = strspn(name, "0123456789.");
        snprintf(process->version, sizeof(process->version), "%.*s",
                 (int)(length - (length && name[length - 1] == '.')), name);
        return python_open_at(process, &exports);
    }
    return RECOGNISED_NOT;
}

static void close_python(struct runtime_process *process)
{
    struct python *python = process->state;
    python_names_free(&python->names);
    free(python);
}

struct python_sample {
    size_t count;
    struct python_frame frames[PYTHON_FRAMES_MAX];
};

static void read_sample(const struct trace_stack *stack, struct python_sample *sample)
{
    size_t size = min_size(stack->size - stack_own_bytes(stack), sizeof(sample->frames));
    memcpy(sample->frames, stack->data + stack_own_bytes(stack), size);
    sample->count = size / sizeof(sample->frames[0]);
}

static const struct stack_frame *name_of(struct runtime_process *process,
                                         const struct python_frame *frame)
{
    struct python *python = process->state;
    return python_name(&python->names, &process->memory, &python->layout, frame);
}

static void note_stack(struct runtime_process *process, const struct trace_stack *stack)
{
    struct python_sample sample;
    read_sample(stack, &sample);
    for (size_t i = 0; i < sample.count; i++)
        name_of(process, &sample.frames[i]);
}

struct merge {
    const struct python *python;
    const struct frame_list *native;
    size_t taken; /* of those */
    struct frame_list out;
};

static void add_frame(struct merge *merge, const struct stack_frame *frame)
{
    if (merge->out.count < ARRAY_SIZE(merge->out.each))
        merge->out.each[merge->out.count++] = *frame;
}

static bool is_interpreter(const struct python *python, const struct stack_frame *frame)
{
    return frame->address >= python->code_start && frame->address < python->code_end;
}

/* Those at or below `sp`; if that is 0, those that the interpreter has called. */
static void add_native(struct merge *merge, uint64_t sp)
{
    for (; merge->taken < merge->native->count; merge->taken++) {
        struct stack_frame frame = merge->native->each[merge->taken];
        bool is_hidden = is_interpreter(merge->python, &frame);
        if (sp ? frame.sp > sp : is_hidden)
            return;
        frame.in_library = !frame.in_libc;
        if (!is_hidden)
            add_frame(merge, &frame);
    }
}

/* Where the C frame lies that runs frame `index`; 0 if the sample ends before it says. */
static uint64_t entry_address(const struct trace_stack *stack, const struct python_sample *sample,
                              size_t index)
{
    while (index < sample->count && !sample->frames[index].entry_depth)
        index++;
    return index < sample->count ? stack->sp + sample->frames[index].entry_depth : 0;
}

/* Python's frames take the place of the interpreter's. Those of libraries in C stay among them. */
static void merge_frames(struct runtime_process *process, const struct trace_stack *stack,
                         struct frame_list *frames)
{
    struct python_sample sample;
    struct merge merge = {.python = process->state, .native = frames};
    size_t named = 0;
    read_sample(stack, &sample);
    for (size_t i = 0; i < sample.count; i++) {
        if (!i || sample.frames[i - 1].entry_depth)
            add_native(&merge, entry_address(stack, &sample, i));
        const struct stack_frame *frame = name_of(process, &sample.frames[i]);
        if (frame)
            add_frame(&merge, frame);
        named += frame != NULL;
    }
    /* A program that embeds Python. */
    if (sample.count < PYTHON_FRAMES_MAX)
        add_native(&merge, UINT64_MAX);
    if (named)
        *frames = merge.out;
}

const struct runtime python_runtime = {.name = "CPython",
                                       .versions = "3.11 to 3.15",
                                       .open = open_python,
                                       .close = close_python,
                                       .note_stack = note_stack,
                                       .frames = merge_frames};
