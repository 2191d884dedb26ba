/* A Go program's own table of its functions (pclntab): names, frame sizes and inlined calls. */
#pragma once

#include "proc/eh_frame_rules.h"
#include "proc/go_module.h"

/* It lives no longer than the file. All zero is an empty table. */
struct go_functions {
    struct go_module module;
    struct cursor names, pc_values, functions, function_data;
};

struct go_function {
    const char *name; /* NULL for none */
    uint64_t start, size;
    uint64_t record; /* its place in the table */
};

/* False, and empty, unless the file is a Go program with a table of a known format. */
bool go_functions_read(struct go_functions *table, struct elf_file *file);
struct go_function go_function_at(const struct go_functions *table, uint64_t address);
/* As "crypto/tls.(*Conn).Write". It looks at every function. */
struct go_function go_function_named(const struct go_functions *table, const char *name);

struct frame_rule go_frame_rule(const struct go_functions *table, struct go_function function,
                                uint64_t address);
/* The functions whose code was inlined at the address, innermost first. Returns how many. */
size_t go_inlined_calls(const struct go_functions *table, struct go_function function,
                        uint64_t address, const char **names, size_t capacity);
