#include "model/cause.h"

#define HOST (CAUSE_ON_HOST | CAUSE_HAS_CULPRIT)

static const struct cause_info causes[] = {
    [CAUSE_UNKNOWN] = {"unknown", 0, "no evidence accounts for it", NULL},
    [CAUSE_APP_WORK] = {"app_work", HOST, "the thread was running its own code",
                        "profile that code, or move it off the message's path"},
    [CAUSE_APP_SLEEP] = {"app_sleep", HOST, "the thread slept on a lock, disk or timer",
                         "take the blocking call off the message's path"},
    [CAUSE_APP_BACKLOG] = {"app_backlog", HOST, "the thread was serving other messages",
                           "add threads, or make those messages cheaper"},
    [CAUSE_UPSTREAM] = {"upstream", CAUSE_HAS_CULPRIT, "the program waited for a call that it made",
                        "look at the service that it called"},
    [CAUSE_GC_PAUSE] = {"gc_pause", HOST, "the runtime was collecting garbage",
                        "allocate less on this path, or tune the collector"},
    [CAUSE_PAGE_FAULT] = {"page_fault", HOST, "the thread took page faults",
                          "touch and lock memory ahead of time (mlockall); check swap and "
                          "kernel.numa_balancing"},
    [CAUSE_PREEMPTED] = {"preempted", HOST | CAUSE_OUTSIDE, "another task had the CPU",
                         "give the thread a CPU of its own (--cpu, cpuset or isolcpus), or move "
                         "the other task; real-time priority (chrt) suits only a thread that "
                         "sleeps, as one that spins is throttled"},
    [CAUSE_THROTTLED] = {"throttled", HOST | CAUSE_OUTSIDE,
                         "a CPU quota or the real-time limit stopped it",
                         "raise or remove the cgroup's CPU limit (cpu.max)"},
    [CAUSE_IRQ] = {"irq", HOST | CAUSE_OUTSIDE, "an interrupt handler had the CPU",
                   "steer that interrupt to another CPU (/proc/irq/N/smp_affinity; nohz_full for "
                   "the tick)"},
    [CAUSE_SOFTIRQ] = {"softirq", HOST | CAUSE_OUTSIDE, "other softirq work had the CPU",
                       "steer other traffic to other CPUs (RSS, RPS, IRQ affinity)"},
    [CAUSE_IDLE_EXIT] = {"idle_exit", HOST, "the CPU was waking from idle",
                         "busy-poll, or limit idle states (/dev/cpu_dma_latency)"},
    [CAUSE_MIGRATION] = {"migration", HOST, "the thread moved to another CPU",
                         "pin the thread (--cpu or taskset)"},
    [CAUSE_CACHE_MISS] = {"cache_miss", HOST, "the thread stalled on memory",
                          "shrink the working set, or keep other work off this core's caches"},
    [CAUSE_STEAL] = {"steal", CAUSE_ON_HOST | CAUSE_OUTSIDE,
                     "the hypervisor or firmware had the CPU",
                     "use dedicated virtual CPUs or bare metal"},
    [CAUSE_TCP_HOLD] = {"tcp_hold", CAUSE_HAS_CULPRIT, "TCP held the data back",
                        "set TCP_NODELAY and avoid corking; for a window, look at the receiver "
                        "and the path"},
    [CAUSE_QDISC] = {"qdisc", HOST, "the packet waited in the device queue",
                     "check shaping and competing traffic with 'tc -s qdisc'"},
    [CAUSE_RETRANSMIT] = {"retransmit", CAUSE_OUTSIDE, "TCP had to send lost data again",
                          "find the loss: 'nstat' and 'ip -s link' on both hosts, then switch "
                          "counters"},
    [CAUSE_ACCEPT_BACKLOG] = {"accept_backlog", CAUSE_HAS_CULPRIT,
                              "the connection waited to be accepted",
                              "accept sooner, or raise the backlog and net.core.somaxconn"},
    [CAUSE_PATH_DELAY] = {"path_delay", 0, "the time passed between the two hosts' stamps",
                          "check switches, proxies and links between the hosts, then what lies "
                          "outside the stamps on each: its queues, and NIC coalescing ('ethtool "
                          "-c')"},
    [CAUSE_SENDER_LATE] =
        {"sender_late", 0, "the message left after its time",
         "give the sender a quiet CPU (for ping, --wait spin --cpu), or lower the rate"},
    [CAUSE_MEMORY_PRESSURE] = {"memory_pressure", HOST | CAUSE_OUTSIDE,
                               "the thread waited for memory to be freed, or read back",
                               "give the program more memory, or shrink its working set"},
};
_Static_assert(ARRAY_SIZE(causes) == CAUSE_COUNT, "a cause has no row");

const struct cause_info *cause_info(enum cause cause)
{
    return &causes[cause];
}

static const struct reason_info reasons[] = {
    [REASON_NONE] = {NULL, CAUSE_UNKNOWN, NULL},
    [REASON_LOCK] = {"lock", CAUSE_APP_SLEEP, "shorten what the holder does under that lock"},
    [REASON_DISK] = {"disk", CAUSE_APP_SLEEP,
                     "take that I/O off the message's path, or find what else loads the device"},
    [REASON_SLEEP_TIMER] = {"timer", CAUSE_APP_SLEEP, "remove or shorten that sleep"},
    [REASON_PIPE] = {"pipe", CAUSE_APP_SLEEP, "look at the process at the pipe's other end"},
    [REASON_CHILD] = {"child", CAUSE_APP_SLEEP, "do not wait for a child on the message's path"},
    [REASON_USER] = {"user", CAUSE_APP_WORK, NULL},
    [REASON_SYSCALL] = {"syscall", CAUSE_APP_WORK,
                        "make that system call do less, or move it off the message's path"},
    [REASON_MINOR] = {"minor", CAUSE_PAGE_FAULT, NULL},
    [REASON_MAJOR] = {"major", CAUSE_PAGE_FAULT,
                      "keep that mapping in memory (mlock), and check swap"},
    [REASON_COPY] = {"copy", CAUSE_PAGE_FAULT,
                     "fork less often or write less after a fork, and turn huge pages off"},
    [REASON_QUOTA] = {"quota", CAUSE_THROTTLED, NULL},
    [REASON_REALTIME] = {"realtime", CAUSE_THROTTLED, NULL},
    [REASON_RECLAIM] = {"reclaim", CAUSE_MEMORY_PRESSURE, NULL},
    [REASON_COMPACTION] = {"compaction", CAUSE_MEMORY_PRESSURE,
                           "set transparent_hugepage/defrag to defer, or turn huge pages off"},
    [REASON_LIMIT] = {"limit", CAUSE_MEMORY_PRESSURE,
                      "raise the cgroup's memory limit (memory.max, memory.high)"},
    [REASON_WRITEBACK] = {"writeback", CAUSE_MEMORY_PRESSURE,
                          "write less, or find what fills the page cache with dirty data"},
    [REASON_DEVICE] = {"device", CAUSE_IRQ, NULL},
    [REASON_IRQ_TIMER] = {"timer", CAUSE_IRQ, NULL},
    [REASON_IPI] = {"ipi", CAUSE_IRQ, NULL},
    [REASON_STOP] = {"stop", CAUSE_GC_PAUSE, NULL},
    [REASON_ASSIST] = {"assist", CAUSE_GC_PAUSE, NULL},
    [REASON_SAFEPOINT] = {"safepoint", CAUSE_GC_PAUSE,
                          "find what asks the JVM for that, such as a thread dump, a profiler or "
                          "an agent; -Xlog:safepoint lists each one"},
    [REASON_CHANNEL] = {"channel", CAUSE_APP_SLEEP,
                        "look at the goroutine that it waited for, or at the pool that was empty"},
};
_Static_assert(ARRAY_SIZE(reasons) == REASON_COUNT, "a reason has no row");

const struct reason_info *reason_info(enum reason reason)
{
    return &reasons[reason];
}
