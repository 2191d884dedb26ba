/* CPython. python.bpf.h walks a thread's frames as it is sampled; this side names them. */
#pragma once

#include "runtimes/python_layout.h"
#include "runtimes/runtime.h"

extern const struct runtime python_runtime;

/* The rest of open(), which reads only memory. */
enum recognition python_open_at(struct runtime_process *process,
                                const struct python_exports *exports);
