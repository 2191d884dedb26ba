/* The stacks that goroutines have parked with. Each is sent and named once, and known by its hash.
 */
#pragma once

#include "base/util.h"
#include "kernel/abi.h"

struct goroutines;

/* For a STACK_OF_GOROUTINE. */
void goroutines_add_stack(struct goroutines *goroutines, const struct trace_stack *stack);

/* A goroutine's stack, named. The texts are NULL if it is not known. */
struct named_stack {
    const char *frames, *line;
    const char *library; /* the innermost frames that are the runtime's or its library's; or "" */
};

/* It unwinds, so only for spikes. */
struct named_stack name_stack(struct goroutines *goroutines, uint32_t pid, uint32_t stack);
const char *keep_text(struct goroutines *goroutines, const char *text);
/* Those that have not been sent since then. */
void forget_stacks(struct goroutines *goroutines, int64_t before_ns);
