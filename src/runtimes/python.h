/* CPython. python.bpf.h walks a thread's frames as it is sampled; this side names them. */
#pragma once

#include "runtimes/runtime.h"

extern const struct runtime python_runtime;

/* What was found in the file that holds the interpreter: addresses in the process. */
struct python_exports {
    uint64_t version, runtime, code_type; /* Py_Version, _PyRuntime and PyCode_Type */
    uint64_t code_start, code_end;        /* the interpreter's own machine code */
};

/* The rest of open(), which reads only memory. */
enum recognition python_open_at(struct runtime_process *process,
                                const struct python_exports *exports);
