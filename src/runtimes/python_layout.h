/* Where a version of CPython keeps what whylate reads. */
#pragma once

#include "kernel/python_abi.h"
#include "proc/process_memory.h"

/* What was found in the file that holds the interpreter: addresses in the process. */
struct python_exports {
    uint64_t version, runtime, code_type; /* Py_Version, _PyRuntime and PyCode_Type */
    uint64_t code_start, code_end;        /* the interpreter's own machine code */
};

struct python_layout {
    struct python_offsets at; /* but for its addresses */
    uint32_t runtime_interpreters, interpreter_collecting;
    uint32_t runtime_gil_holder, interpreter_gil_holder; /* it lies in one or the other */
    uint8_t object_type, type_name;
    uint8_t string_length, string_wide_text;
    uint8_t string_state, state_shift; /* so many bits precede its `kind` */
};

/* `version` is as PY_VERSION_HEX. False for one that is not known, or not laid out as expected. */
bool python_layout_read(struct process_memory *memory, uint32_t version,
                        const struct python_exports *exports, struct python_layout *out);
