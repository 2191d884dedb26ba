#include "runtimes/go.h"
#include "runtimes/python.h"

extern const struct runtime hotspot_runtime, v8_runtime;

const struct runtime *const all_runtimes[] = {
    &go_runtime, &python_runtime, &hotspot_runtime, &v8_runtime, NULL,
};
