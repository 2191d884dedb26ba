/* The BPF programs in the kernel, and the memory that they share with us. */
#pragma once

#include "kernel/loader.h"
#include "kernel/rings.h"
#include "kernel/runtime_abi.h"
#include "kernel/support.h"

struct probes {
    struct loader loader;
    struct trace_support support;
    struct rings rings;
    size_t cpu_count;
    uint8_t *tasks; /* a byte for each pid */
    struct trace_tables *tables;
    struct trace_cpu *cpus;
    int run_queue_fd;
    bool has_function_hooks;
    bool reads_tls;    /* set before loading, which clears it if the kernel cannot */
    bool threads_only; /* set before attaching, to leave out sockets and packets */
};

/* Fills in the rest of `config`. Call probes_close() whatever the result. */
int probes_load(struct probes *probes, struct trace_config *config, struct error *err);
/* A hook that will not attach is left out, and shows as missing in `support`. */
void probes_attach(struct probes *probes);
bool probes_use(const struct probes *probes, const char *hook);
/* See socket_asked(). 0 too if the kernel cannot say. */
uint32_t probes_ask(const struct probes *probes, uint64_t socket, const struct trace_flow *flow);
/* How many threads can run on the caller's CPU, with the caller. 0 if the kernel cannot say. */
uint32_t probes_runnable(const struct probes *probes);
/* What runtime_of() gives the programs for that process. NULL takes it back. */
void probes_set_runtime(struct probes *probes, uint32_t pid, const struct runtime_offsets *offsets);
void probes_close(struct probes *probes);

/* Steps of probes_load(), for other objects that are built on the tracer's maps. */
int probes_open(struct probes *probes, const struct object_code *object,
                struct trace_config *config);
bool probes_have_hook(const struct probes *probes, const struct bpf_program *program);
int probes_connect_maps(struct probes *probes);
