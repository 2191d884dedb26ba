/* Names the code objects of one process, and remembers the names, which outlive them. */
#pragma once

#include "base/hash_table.h"
#include "proc/symbols.h"
#include "runtimes/python_layout.h"

/* NULL if the object is no longer the one that was sampled. It is valid until the next call. */
const struct stack_frame *python_name(struct hash_table *names, struct process_memory *memory,
                                      const struct python_layout *layout,
                                      const struct python_frame *frame);
void python_names_free(struct hash_table *names);
