/* One frame of a sampled stack. */
#pragma once

#include "base/util.h"

#define FRAME_NAME_MAX 80

/* All but the first are for generated code. */
enum code_owner {
    CODE_NATIVE,
    CODE_UNNAMED,
    CODE_OF_PROGRAM,
    CODE_OF_LIBRARY, /* or of the runtime */
    CODE_OF_GLUE,    /* a trampoline or an adapter, which says nothing */
};

struct stack_frame {
    char name[FRAME_NAME_MAX]; /* a function, "file+0x1f30" or "[generated code]" */
    bool in_libc;
    bool in_library;  /* its runtime knows that it is not the program's own */
    uint64_t address; /* in its code */
    uint64_t sp;      /* its own data lies from here up to its caller's; only from a copy */
    uint64_t frame_pointer;
    enum code_owner owner;
};
