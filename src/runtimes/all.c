#include "runtimes/runtime.h"

const struct runtime *const all_runtimes[] = {
    NULL,
};
