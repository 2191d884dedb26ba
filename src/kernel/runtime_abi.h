/* What the BPF programs are told of a process's language runtime. src/runtimes fills it in. */
#pragma once

#include "kernel/go_abi.h"
#include "kernel/python_abi.h"

#define RUNTIME_PROCESSES_MAX 1024

enum runtime_kind {
    RUNTIME_NONE, /* the BPF programs need to know nothing */
    RUNTIME_GO,
    RUNTIME_PYTHON,
};

struct runtime_offsets {
    uint64_t kind; /* enum runtime_kind, which says what member of the union is in use */
    union {
        struct go_offsets go;
        struct python_offsets python;
    };
};
