#include "kernel/skips.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "base/names.h"
#include "proc/pace.h"

/*
 * A softirq can interrupt these and reach the same hook, so a busy host skips them now and then.
 * That only leaves a stage joined to the next, or an end to be found by time.
 */
static bool may_be_missed(const char *program)
{
    static const char *const names[] = {"enters_netif_rx",    "segment_arrives", "data_ready",
                                        "default_data_ready", "tcp_transmits",   "state_changes"};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (same_name(program, names[i]))
            return true;
    return false;
}

/*
 * These are skipped only for an interrupt's counts of memory, for a fault in our own peek at a
 * stack, and for a tick on top of a timer's softirq. None of those is evidence.
 */
static bool is_needless_when_nested(const char *program)
{
    return same_name(program, "refault_counted") || same_name(program, "kernel_faults") ||
           same_name(program, "timer_expires") || same_name(program, "go_timer_expires");
}

struct skips skips_read(const struct probes *probes)
{
    struct skips skips = {.count = probes->rings.malformed};
    for (size_t i = 0; i < probes->loader.link_count; i++) {
        const struct bpf_program *program = probes->loader.links[i].program;
        if (is_needless_when_nested(bpf_program__name(program)))
            continue;
        struct bpf_prog_info info = {0};
        uint32_t size = sizeof(info);
        bpf_obj_get_info_by_fd(bpf_program__fd(program), &info, &size);
        skips.count += info.recursion_misses;
        if (info.recursion_misses && !may_be_missed(bpf_program__name(program)))
            skips.misleading += info.recursion_misses;
        pace_step();
    }
    return skips;
}
