/* SPDX-License-Identifier: GPL-2.0-only */
/* Every program of the tracer, as one object. src/sources/trace/hooks.c chooses among them. */
#include "kernel/bpf/interrupts.bpf.h"
#include "kernel/bpf/memory.bpf.h"
#include "kernel/bpf/packets.bpf.h"
#include "kernel/bpf/run_queue.bpf.h"
#include "kernel/bpf/stack_timer.bpf.h"
#include "kernel/bpf/tls.bpf.h"

char program_license[] SEC("license") = "GPL";
