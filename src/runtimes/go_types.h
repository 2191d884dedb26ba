/* Takes the layout of Go's runtime from the descriptions of types that every Go program carries. */
#pragma once

#include "kernel/go_abi.h"
#include "proc/go_module.h"

/* False unless the program has all that the BPF programs read, laid out as they expect. */
bool go_find_offsets(struct elf_file *file, struct go_offsets *offsets);
