/* Java on HotSpot. */
#pragma once

#include "runtimes/runtime.h"

extern const struct runtime hotspot_runtime;
