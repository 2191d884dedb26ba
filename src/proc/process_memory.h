/*
 * Reads another process's memory without stopping it. The process is not trusted: what it holds
 * may change between reads, loop or lie, so every read spends from a budget that ends any walk.
 */
#pragma once

#include "base/util.h"

#define MEMORY_READS_MAX 4096

struct process_memory {
    bool (*read)(const struct process_memory *memory, uint64_t address, void *out, size_t size);
    int fd;              /* of a real process; else -1 */
    bool is_forbidden;   /* why there is no fd; else the process has ended, or is ending */
    const void *context; /* for a test's own `read` */
    uint32_t reads_left; /* set it to MEMORY_READS_MAX before each piece of work */
};

/* It keeps to the program that runs now: after an exec or an exit, every read fails. */
struct process_memory memory_open(uint32_t pid);
void memory_close(struct process_memory *memory);
/* Whether the program that it was opened on has ended. */
bool memory_is_gone(const struct process_memory *memory);

/* All of the bytes, or false and zeros. */
bool memory_read(struct process_memory *memory, uint64_t address, void *out, size_t size);
/* 0 if it cannot be read. */
uint64_t memory_word(struct process_memory *memory, uint64_t address);
