/*
 * Java's frames, from HotSpot's own tables. Unlike a perf map they need no flag, are never out of
 * date, and cover interpreted and inlined methods. Compiled code keeps no frame pointer, but each
 * method's frame has a known size.
 */
#include "runtimes/hotspot.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/names.h"
#include "clock/system.h"
#include "model/frames.h"
#include "runtimes/hotspot_code.h"
#include "runtimes/mapped_file.h"

#define CODE_BYTES_MIN (2 * MIB)
#define WORD ((uint64_t)8)
/* Below an interpreted frame's frame pointer, on x86-64 and arm64 alike. */
#define CALLER_SP_BELOW WORD
#define METHOD_BELOW (3 * WORD)

static uint64_t address_of(void *file, const char *symbol)
{
    return mapped_file_address(file, symbol);
}

static enum recognition open_hotspot(struct runtime_process *process, struct process_maps *maps)
{
    struct mapped_file file;
    struct hotspot_layout layout;
    if (!mapped_file_find(&file, maps, CODE_BYTES_MIN, "gHotSpotVMStructs"))
        return RECOGNISED_NOT;
    bool is_known =
        hotspot_layout_read(&layout, &process->memory, (struct hotspot_exports){address_of, &file});
    mapped_file_close(&file);
    unsigned version = (unsigned)hotspot_get(&layout, &process->memory, 0, JVM_VERSION);
    if (!version)
        return RECOGNISED_TOO_EARLY;
    /* Until Java 9, which divided the code cache, the JVM had version numbers of its own. */
    snprintf(process->version, sizeof(process->version), "%u",
             layout.members[JVM_HEAPS].size || version > 25 ? version : 8);
    if (!is_known)
        return RECOGNISED_UNSUPPORTED;
    process->state = hotspot_code_new(&layout, &process->memory);
    return process->state ? RECOGNISED : RECOGNISED_TOO_EARLY;
}

static void close_hotspot(struct runtime_process *process)
{
    free(process->state);
}

struct java_frame {
    uint64_t ip, sp, frame_pointer;
    struct java_code code;
};

struct java_walk {
    struct hotspot_code *jvm;
    struct stack_sample sample;
    int64_t now_ns;
};

/* Takes the frame for the caller's, if its address is one that a call returns to. */
static bool try_caller(const struct java_walk *walk, struct java_frame caller,
                       struct java_frame *frame)
{
    caller.code = hotspot_code_at(walk->jvm, caller.ip, walk->now_ns);
    if (caller.code.kind != JAVA_INTERPRETER && !caller.code.follows_call)
        return false;
    *frame = caller;
    return true;
}

/* The caller's frame pointer and the return address lie just below `top`. */
static bool try_top(const struct java_walk *walk, uint64_t top, uint64_t sp,
                    struct java_frame *frame)
{
    struct java_frame caller = {.sp = sp};
    return top > frame->sp && sp > frame->sp &&
           stack_sample_read(&walk->sample, top - WORD, &caller.ip) &&
           stack_sample_read(&walk->sample, top - 2 * WORD, &caller.frame_pointer) &&
           try_caller(walk, caller, frame);
}

static bool step(const struct java_walk *walk, struct java_frame *frame, bool is_first)
{
    uint64_t top = frame->frame_pointer + 2 * WORD, sp = top;
    if (frame->code.kind == JAVA_INTERPRETER)
        return stack_sample_read(&walk->sample, frame->frame_pointer - CALLER_SP_BELOW, &sp) &&
               try_top(walk, top, sp, frame);
    /* A stub without a size, such as one that copies arrays, does keep a frame pointer. */
    if (frame->code.frame_bytes)
        top = sp = frame->sp + frame->code.frame_bytes;
    if (try_top(walk, top, sp, frame))
        return true;
    /* It may have been stopped before its frame was made, or after that was taken down. */
    struct java_frame caller = {walk->sample.link, frame->sp, frame->frame_pointer, {0}};
#ifdef __x86_64__
    stack_sample_read(&walk->sample, frame->sp, &caller.ip);
    caller.sp += WORD;
#endif
    return is_first && try_caller(walk, caller, frame);
}

static bool add_methods(const struct java_walk *walk, struct java_frame *frame,
                        struct frame_list *frames)
{
    struct java_code *code = &frame->code;
    if (code->kind == JAVA_INTERPRETER) {
        code->count = 1;
        if (!stack_sample_read(&walk->sample, frame->frame_pointer - METHOD_BELOW, code->methods))
            return false;
    }
    for (size_t i = 0; i < code->count; i++) {
        struct jit_name name;
        if (frames->count == STACK_FRAMES_MAX ||
            !hotspot_method_name(walk->jvm, code->methods[i], walk->now_ns, &name))
            return false;
        struct stack_frame *added = &frames->each[frames->count++];
        *added = (struct stack_frame){.address = frame->ip, .sp = frame->sp};
        frame_set_name(added, name);
    }
    return true;
}

/* How the JVM parks a thread varies with the tier and the moment, and says nothing. */
static void hide_parking(struct frame_list *frames)
{
    const char *entry = frames->count ? frames->each[frames->count - 1].name : "";
    bool is_monitor = strstr(entry, "::monitorenter") || strstr(entry, "_monitor_locking_");
    if (!is_monitor && !same_name(entry, "Unsafe_Park") && !starts_with(entry, "JVM_Sleep") &&
        !same_name(entry, "JVM_MonitorWait"))
        return;
    frames->each[0] = (struct stack_frame){FRAME_JAVA_MONITOR, .owner = CODE_OF_LIBRARY};
    frames->count = is_monitor;
}

static void java_frames(struct runtime_process *process, const struct trace_stack *stack,
                        struct frame_list *frames)
{
    struct java_walk walk = {process->state, sample_of(stack), monotonic_now()};
    size_t native = 0;
    while (native < frames->count && frames->each[native].owner == CODE_NATIVE)
        native++;
    if (native == frames->count || !walk.sample.is_copy)
        return;
    const struct stack_frame *first = &frames->each[native];
    bool is_first = first->address == stack->ip;
    struct java_frame frame = {first->address + !is_first, first->sp, first->frame_pointer, {0}};
    frame.code = hotspot_code_at(walk.jvm, frame.ip, walk.now_ns);
    /* The process has ended, and only a perf map can help. */
    if (frame.code.kind == JAVA_NO_CODE)
        return;
    frames->count = native;
    hide_parking(frames);
    for (size_t depth = 0; depth < STACK_FRAMES_MAX && add_methods(&walk, &frame, frames) &&
                           step(&walk, &frame, is_first);
         depth++)
        is_first = false;
}

const struct runtime hotspot_runtime = {"Java (HotSpot)", "11 to 25", open_hotspot, close_hotspot,
                                        .frames = java_frames};
