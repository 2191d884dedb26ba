/* SPDX-License-Identifier: GPL-2.0-only */
/* Logs each pass through a probe. User space pairs them into spans. */
#include "kernel/uprobes_abi.h"

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

/* Places among the saved registers, which are part of the kernel's ABI. */
#ifdef WHYLATE_BPF_ARM64
#define ARGUMENT_INDEX 0
#define SP_INDEX 31
#define IP_INDEX 32
#else
#define ARGUMENT_INDEX 14
#define IP_INDEX 16
#define SP_INDEX 19
#endif

const volatile struct uprobe_config config SEC(".rodata.config");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 65536); /* the loader sizes it */
} hits SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, uint32_t);
} losses SEC(".maps");

static inline __attribute__((always_inline)) int log_hit(uint64_t *registers, uint8_t slot,
                                                         uint8_t is_end)
{
    /* An end is stamped first and a beginning last, so that this work stays outside the span. */
    uint64_t end_ns = is_end ? bpf_ktime_get_ns() : 0, both = bpf_get_current_pid_tgid();
    struct bpf_pidns_info ids = {.pid = (uint32_t)both, .tgid = (uint32_t)(both >> 32)};
    uint32_t zero = 0, *lost = bpf_map_lookup_elem(&losses, &zero);
    if (!lost)
        return 0;
    if (config.namespace_inode)
        bpf_get_ns_current_pid_tgid(config.namespace_device, config.namespace_inode, &ids,
                                    sizeof(ids));
    struct uprobe_hit *hit = ids.pid ? bpf_ringbuf_reserve(&hits, sizeof(*hit), 0) : 0;
    if (!hit) {
        __sync_fetch_and_add(lost, 1);
        return 0;
    }
    hit->stack_pointer = registers[SP_INDEX];
    if (slot == UPROBE_CLASS_SLOT) {
        bpf_probe_read_user(&hit->class_distance, sizeof(hit->class_distance),
                            (void *)registers[ARGUMENT_INDEX]);
        hit->class_distance -= registers[IP_INDEX];
    }
    hit->pid = ids.tgid;
    hit->tid = ids.pid;
    hit->losses = *lost;
    hit->slot = slot;
    hit->is_end = is_end;
    hit->time_ns = is_end ? end_ns : bpf_ktime_get_ns();
    bpf_ringbuf_submit(hit, BPF_RB_NO_WAKEUP);
    return 0;
}

#define SLOT_PROGRAMS(slot)                 \
    SEC("uprobe")                           \
    int begins_##slot(uint64_t *registers)  \
    {                                       \
        return log_hit(registers, slot, 0); \
    }                                       \
    SEC("uprobe")                           \
    int ends_##slot(uint64_t *registers)    \
    {                                       \
        return log_hit(registers, slot, 1); \
    }

SLOT_PROGRAMS(0)
SLOT_PROGRAMS(1)
SLOT_PROGRAMS(2)
SLOT_PROGRAMS(3)
SLOT_PROGRAMS(4)
SLOT_PROGRAMS(5)
SLOT_PROGRAMS(6)
SLOT_PROGRAMS(7)
SLOT_PROGRAMS(8)
SLOT_PROGRAMS(9)
SLOT_PROGRAMS(10)
SLOT_PROGRAMS(11)
SLOT_PROGRAMS(12)
SLOT_PROGRAMS(13)
SLOT_PROGRAMS(14)

char program_license[] SEC("license") = "GPL";
