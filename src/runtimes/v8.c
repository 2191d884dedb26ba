/* A perf map names the functions; here V8's own part of a stack is tidied. */
#include "runtimes/v8.h"

#include <stdio.h>

#include "base/names.h"
#include "model/frames.h"
#include "proc/jit_names.h"
#include "runtimes/mapped_file.h"

#define CODE_BYTES_MIN (4 * MIB)

static enum recognition open_v8(struct runtime_process *process, struct process_maps *maps)
{
    (void)process;
    struct mapped_file file;
    if (!mapped_file_find(&file, maps, CODE_BYTES_MIN, "_ZN2v82V810GetVersionEv"))
        return RECOGNISED_NOT;
    mapped_file_close(&file);
    return RECOGNISED;
}

static void tidy_frames(struct runtime_process *process, const struct trace_stack *stack,
                        struct frame_list *frames)
{
    (void)process, (void)stack;
    for (struct stack_frame *frame = frames->each; frame < frames->each + frames->count; frame++) {
        if (starts_with(frame->name, "Builtins_"))
            frame_set_name(frame, v8_builtin_name(frame->name + strlen("Builtins_")));
        if (frame->owner == CODE_UNNAMED)
            snprintf(frame->name, sizeof(frame->name), FRAME_JAVASCRIPT);
    }
}

const struct runtime v8_runtime = {"V8", "with a perf map", open_v8, .frames = tidy_frames};
