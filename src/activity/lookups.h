/*
 * All that the layers above the kernel ask of the host. They do no other I/O and read no clock, so
 * a replay that gives the same events and answers gets the same messages.
 */
#pragma once

#include "base/util.h"
#include "kernel/abi.h"

/* Empty if there is no answer. */
struct found_name {
    char text[192];
};

#define FRAME_LINE_MAX 96
#define LIBC_MARK '\t'
#define LIBRARY_MARK '\v'

/* Frames, innermost first. Each ends in a newline, and may start with one of the marks. */
struct found_stack {
    char text[STACK_FRAMES_MAX * FRAME_LINE_MAX + 1];
};

struct open_socket {
    struct trace_flow flow;
    uint32_t inode; /* 0 if no process has it */
    bool listens, is_traced;
};

/* When a packet passed the wire, by a hardware stamp. */
struct wire_stamp {
    int64_t ns;
    uint32_t bound_ns;
    bool is_missing; /* although its NIC stamps others */
};

struct wall_clock {
    int64_t monotonic_ns, realtime_offset_ns;
    int64_t step_after_ns, step_before_ns; /* if it has been set since it was last read; else 0 */
};

/* Each function takes `context` first. */
struct lookups {
    void *context;
    struct found_name (*thread_name)(void *context, uint32_t tid);
    /* The short id of the container that the process is in. */
    struct found_name (*container)(void *context, uint32_t pid, int64_t now_ns);
    struct found_name (*idle_state_name)(void *context, uint32_t state);
    /* These four are as in symbols.h. */
    void (*note_process)(void *context, uint32_t pid);
    void (*forget_process)(void *context, uint32_t pid);
    void (*unwind)(void *context, const struct trace_stack *stack, struct found_stack *out);
    struct found_name (*mapping_name)(void *context, uint32_t pid, uint64_t address);
    /* Of every sample, as it arrives; see runtimes.h. */
    void (*note_stack)(void *context, const struct trace_stack *stack);

    /* See socket_asked(). 0 too if the kernel cannot say. */
    uint32_t (*ask_socket)(void *context, uint64_t socket, const struct trace_flow *flow);
    /* Those in the network namespaces of the traced processes. */
    void (*list_sockets)(void *context, void (*take)(void *taker, const struct open_socket *socket),
                         void *taker);
    /* These two are as in nics.h. */
    struct wire_stamp (*nic_arrival)(void *context, const struct trace_packet *event,
                                     int64_t software_ns);
    struct wire_stamp (*nic_departure)(void *context, const struct trace_wire *event,
                                       int64_t software_ns);
    struct wall_clock (*wall_clock)(void *context);
};
