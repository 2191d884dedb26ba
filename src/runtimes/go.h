/* Go. Its frames come from proc/go_functions.h, and the BPF programs watch its goroutines. */
#pragma once

#include "runtimes/runtime.h"

extern const struct runtime go_runtime;
