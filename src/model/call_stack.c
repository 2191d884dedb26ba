#include "model/call_stack.h"

#include <string.h>

#include "model/frames.h"

/* Two samplings of one piece of work can end this many frames apart. */
#define DEPTH_SLACK 4

const char *stack_callers(const char *stack)
{
    const char *end = strchr(stack, '\n');
    return end && end[1] ? end + 1 : NULL;
}

size_t stack_depth(const char *stack)
{
    size_t depth = 0;
    for (; stack; stack = stack_callers(stack))
        depth++;
    return depth;
}

static bool same_frame(const char *a, const char *b)
{
    size_t length = strcspn(a, "\n");
    return length == strcspn(b, "\n") && memcmp(a, b, length) == 0;
}

/* How many frames they have, if they agree until one of them ends; else 0. */
static size_t frames_agreeing(const char *a, const char *b)
{
    size_t count = 0;
    for (; a && b; a = stack_callers(a), b = stack_callers(b), count++)
        if (!same_frame(a, b))
            return 0;
    return count;
}

bool stack_passes_through(const char *stack, const char *outer)
{
    while (stack && !frames_agreeing(stack, outer))
        stack = stack_callers(stack);
    return stack != NULL;
}

static bool goes_deeper(const char *deep, const char *shallow)
{
    for (size_t apart = 0; deep && apart <= DEPTH_SLACK; apart++, deep = stack_callers(deep))
        if (frames_agreeing(deep, shallow) > apart)
            return true;
    return false;
}

bool stacks_are_alike(const char *a, const char *b)
{
    return a && b && *a && *b && (goes_deeper(a, b) || goes_deeper(b, a));
}

static bool is_unnamed(const char *frame)
{
    return same_frame(frame, FRAME_JAVASCRIPT) || same_frame(frame, FRAME_GENERATED);
}

/* A perf map may name new code only after it has run. */
static const char *next_named(const char *stack)
{
    while (stack && is_unnamed(stack))
        stack = stack_callers(stack);
    return stack;
}

static bool only_lacks(const char *part, const char *whole)
{
    size_t found = 0, lacked = 0;
    for (; part && whole; whole = next_named(stack_callers(whole))) {
        bool is_same = same_frame(part, whole);
        part = is_same ? next_named(stack_callers(part)) : part;
        found += is_same;
        lacked += !is_same;
    }
    /* A deep stack is cut short, so one with fewer frames can reach further out. */
    return lacked <= DEPTH_SLACK && found > DEPTH_SLACK && stack_depth(part) <= lacked;
}

bool stack_is_abridged(const char *a, const char *b)
{
    return a && b && same_frame(a, b) && !is_unnamed(a) && (only_lacks(a, b) || only_lacks(b, a));
}
