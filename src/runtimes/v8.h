/* V8, as in Node. */
#pragma once

#include "runtimes/runtime.h"

extern const struct runtime v8_runtime;
