#include "runtimes/runtime.h"

extern const struct runtime hotspot_runtime, v8_runtime;

const struct runtime *const all_runtimes[] = {
    &hotspot_runtime,
    &v8_runtime,
    NULL,
};
