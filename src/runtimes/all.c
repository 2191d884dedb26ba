#include "runtimes/go.h"
#include "runtimes/hotspot.h"
#include "runtimes/python.h"
#include "runtimes/v8.h"

const struct runtime *const all_runtimes[] = {
    &go_runtime, &python_runtime, &hotspot_runtime, &v8_runtime, NULL,
};
