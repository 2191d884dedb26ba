/* What python.bpf.h and runtimes/python.c share. */
#pragma once

#include <stdint.h>

#define PYTHON_FRAMES_MAX 64
/* The members of a frame or a code object that are read lie within this. */
#define PYTHON_OBJECT_BYTES 256
#define PYTHON_NAME_WORDS 6

/* The first three are addresses. The rest are offsets, in the struct that each name begins with. */
struct python_offsets {
    uint64_t interpreters; /* of the head of their list */
    uint64_t gil_holder;   /* the main interpreter's; `locked` and `switch_number` follow it */
    uint64_t collecting;   /* the main interpreter's */
    uint32_t interpreter_next, interpreter_threads;
    uint16_t thread_next, thread_id, thread_frame;
    /* Before 3.13, `thread_frame` leads to a _PyCFrame, which points to the frame. */
    uint8_t has_cframes, cframe_frame;
    uint8_t cframe_previous; /* 0 where an entry frame lies on the C stack itself */
    uint8_t frame_previous, frame_code, frame_instruction;
    /* A frame was entered from C if the byte at `frame_entry`, its last one read, is so large. */
    uint8_t frame_entry, least_entry;
    uint8_t code_name, code_file, code_line;
    uint8_t string_text; /* of an ASCII string */
};

struct python_frame {
    uint64_t code;        /* 0 for a frame that only marks an entry from C */
    uint32_t fingerprint; /* tells that code object from a later one at its address */
    uint32_t entry_depth; /* if it was entered from C: how far above sp that C frame lies */
};

/* A stack sample's `runtime_bytes` are frames, innermost first, up to this much. */
#define PYTHON_SAMPLE_BYTES (PYTHON_FRAMES_MAX * sizeof(struct python_frame))

struct python_code_marks {
    uint64_t name, file; /* the strings' addresses */
    uint64_t line;
    uint64_t text[PYTHON_NAME_WORDS]; /* the start of its name, and then at least one zero */
};

static inline uint32_t python_fingerprint(const struct python_code_marks *marks)
{
    const uint64_t odd = 0x9e3779b97f4a7c15ULL;
    uint64_t hash = ((marks->name * odd + marks->file) * odd + marks->line) * odd;
    for (int i = 0; i < PYTHON_NAME_WORDS; i++)
        hash = ((hash ^ hash >> 32) + marks->text[i]) * odd;
    return (uint32_t)(hash >> 32);
}
