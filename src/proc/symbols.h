/* Names another process's stacks and addresses, without stopping it. Not thread-safe. */
#pragma once

#include "proc/stack_frame.h"

struct stack_sample {
    uint32_t pid;
    uint64_t ip, sp, frame_pointer, link; /* user registers; link is arm64's */
    /* `data` is a copy of the stack from sp up, or else return addresses, innermost first. */
    bool is_copy;
    size_t size; /* in bytes */
    const uint8_t *data;
    uint32_t parent_pid; /* one with the same code mapped, in case this one has gone; or 0 */
    size_t below;        /* so many bytes of a copy lie below sp */
    size_t upper;        /* so many at its end are from the frame pointer on */
    int64_t time_ns;     /* generated code comes and goes */
};

struct process_maps;
struct symbols;

struct symbols *symbols_new(void);
void symbols_free(struct symbols *symbols);
/* Reads its mappings now, so that it can be named after it exits. Cheap if done lately. */
void symbols_note_process(struct symbols *symbols, uint32_t pid);
/* The same, and gives them. They are valid until the next call here. */
struct process_maps *symbols_maps(struct symbols *symbols, uint32_t pid);
/* After exec, or when a pid is reused. */
void symbols_forget_process(struct symbols *symbols, uint32_t pid);
/* Innermost first. Returns how many it found. */
size_t symbols_unwind(struct symbols *symbols, const struct stack_sample *sample,
                      struct stack_frame *frames, size_t capacity);
/* False if the copy does not hold that address. */
bool stack_sample_read(const struct stack_sample *sample, uint64_t address, uint64_t *word);
/* "[heap]", "[stack]", a file's name, or "anonymous memory". Empty if it is not known. */
void symbols_name_mapping(struct symbols *symbols, uint32_t pid, uint64_t address, char *text,
                          size_t capacity);
