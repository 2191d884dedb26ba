/* Makes the names that JIT compilers write short, and the same for every tier of a function. */
#pragma once

#include "proc/stack_frame.h"

struct jit_name {
    char text[FRAME_NAME_MAX];
    enum code_owner owner;
};

/* "JS:*handler /app/server.js:10:3" is "handler (server.js:10)". Unknown forms are kept. */
struct jit_name jit_name(const char *written);
/* For a class with its package, in dots: "com.shop.Cart" and "add" are "Cart.add". */
struct jit_name java_method_name(const char *class, const char *method);
struct jit_name v8_builtin_name(const char *text);

void frame_set_name(struct stack_frame *frame, struct jit_name name);
/*
 * Drops glue, joins unnamed frames, and marks what the program's innermost function called as libc
 * is marked, so that a culprit keeps to its own functions. Returns how many are left.
 */
size_t jit_frames_tidy(struct stack_frame *frames, size_t count);
