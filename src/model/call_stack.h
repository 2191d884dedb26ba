/* Compares stacks as evidence has them: frames, innermost first, a line each. */
#pragma once

#include "base/util.h"

/* NULL for the outermost frame. */
const char *stack_callers(const char *stack);
size_t stack_depth(const char *stack);
/* Whether `outer` is the stack itself, or its callers from some frame on, as far as both go. */
bool stack_passes_through(const char *stack, const char *outer);
/*
 * Whether they differ only at their ends. The inner frames depend on where samples fell, and so do
 * the outer ones of a stack that was too deep to copy whole, as an interpreter's often is.
 */
bool stacks_are_alike(const char *a, const char *b);
/* Whether they begin with the same frame, and one only lacks some of the other's callers, or their
 * names. */
bool stack_is_abridged(const char *a, const char *b);
