/* What lies at an address in HotSpot's code cache, and the names of its methods. */
#pragma once

#include "proc/jit_names.h"
#include "runtimes/hotspot_layout.h"

#define INLINED_MAX 24

struct java_code {
    enum java_code_kind {
        JAVA_NO_CODE,
        JAVA_INTERPRETER,
        JAVA_COMPILED,
        JAVA_STUB,
    } kind;
    bool follows_call; /* a compiled method can be returned to there */
    uint64_t frame_bytes;
    size_t count;
    uint64_t
        methods[INLINED_MAX]; /* those that were inlined there, innermost first; then its own */
};

struct hotspot_code;

/* NULL if the code cache is not there yet, or makes no sense. Release it with free(). */
struct hotspot_code *hotspot_code_new(const struct hotspot_layout *layout,
                                      struct process_memory *memory);
/* `now_ns` is only for the age of what is remembered. */
struct java_code hotspot_code_at(struct hotspot_code *jvm, uint64_t address, int64_t now_ns);
/* False if that is no method. */
bool hotspot_method_name(struct hotspot_code *jvm, uint64_t method, int64_t now_ns,
                         struct jit_name *name);
