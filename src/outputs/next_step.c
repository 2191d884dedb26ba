#include "outputs/next_step.h"

#include "base/names.h"
#include "model/frames.h"

#define TICK_WORK "it follows the timer tick: isolate the CPU (isolcpus and nohz_full)"
#define STEER_IRQ "steer that interrupt to another CPU (/proc/irq/N/smp_affinity_list)"
#define ASKED_FOR_GC                                                                      \
    "such a collection is asked for, as a rule by System.gc(): remove that call, or use " \
    "-XX:+DisableExplicitGC; -Xlog:gc gives each one's cause"

/* The first match wins. A NULL culprit matches any named one. */
static const struct {
    enum cause cause;
    const char *culprit, *step;
} by_culprit[] = {
    {CAUSE_IRQ, "timer",
     "stop the tick on that CPU (nohz_full), and keep other tasks and their timers off it"},
    {CAUSE_IRQ, "reschedule IPI", "other tasks are woken on that CPU: keep them off it (isolcpus)"},
    {CAUSE_IRQ, "function-call IPI",
     "other CPUs sent it work: keep other tasks and RPS off it, and avoid munmap, madvise and "
     "mprotect in the program's other threads"},
    {CAUSE_IRQ, "IPI", "other CPUs sent it work: keep other tasks and RPS off it (isolcpus)"},
    {CAUSE_IRQ, "irq_work", "stop other tracers and profilers, and use the 'performance' governor"},
    {CAUSE_SOFTIRQ, "TIMER", TICK_WORK},
    {CAUSE_SOFTIRQ, "HRTIMER", TICK_WORK},
    {CAUSE_SOFTIRQ, "SCHED",
     "take that CPU out of load balancing (isolcpus, or an isolated cpuset)"},
    {CAUSE_SOFTIRQ, "RCU", "move RCU's callbacks off that CPU (rcu_nocbs)"},
    {CAUSE_SOFTIRQ, "BLOCK",
     "keep disk I/O off that CPU: move the tasks that do it, and the disk's interrupts"},
    {CAUSE_SOFTIRQ, "IRQ_POLL", STEER_IRQ},
    {CAUSE_SOFTIRQ, "TASKLET", STEER_IRQ},
    {CAUSE_SOFTIRQ, "HI", STEER_IRQ},
    {CAUSE_IRQ, NULL, STEER_IRQ},
    {CAUSE_GC_PAUSE, "Go",
     "allocate less, or keep fewer pointers on the heap; a higher GOGC, within a GOMEMLIMIT, makes "
     "collections rarer"},
    {CAUSE_GC_PAUSE, "Java (HotSpot): G1CollectFull", ASKED_FOR_GC},
    {CAUSE_GC_PAUSE, "Java (HotSpot): ParallelGCSystemGC", ASKED_FOR_GC},
    {CAUSE_GC_PAUSE, "Java (HotSpot): GenCollectFull", ASKED_FOR_GC},
    {CAUSE_THROTTLED, CULPRIT_REALTIME,
     "let the thread sleep, or spin at normal priority on an isolated CPU; 'whylate doctor' shows "
     "the limit and how to lift it"},
    {CAUSE_UNKNOWN, NULL,
     "no thread provably held these requests, as in a busy pool, or when a handler in an event "
     "loop "
     "awaits a timer, a lock or a queue: see what their handlers await, or mark their work with "
     "libwhylate's spans"},
};

#define TRACED_HERE                                                                            \
    "the trace shows no one cause: see what it did find with 'whylate report --explain', and " \
    "what it cannot see under its blind spots"
#define TRACE_THE_HOST "stamps alone cannot say why: run 'sudo whylate trace' on the program"

/* For spikes with no cause, by the run's facts. The first match wins; a NULL value matches any. */
static const struct {
    enum side side;
    const char *key, *value, *step;
} by_run[] = {
    {SIDE_LOCAL, "hooks", NULL, TRACED_HERE},
    {SIDE_LOCAL, "stamps", "trace", TRACED_HERE},
    {SIDE_LOCAL, "causes", "none", "run it as root, without --no-causes, to get causes"},
    {SIDE_LOCAL, "probes", NULL,
     "short work cannot be told from the probes' own cost: time it with libwhylate"},
    {SIDE_LOCAL, "causes", "traced", TRACED_HERE},
    {SIDE_LOCAL, "command", "ping", "look again as root, with --stamps trace"},
    {SIDE_LOCAL, "command", "import", TRACE_THE_HOST},
    {SIDE_LOCAL, "command", "listen",
     "stamps alone cannot say why: run 'sudo whylate trace --feed' on the feed's consumer"},
    {SIDE_PEER, "hooks", NULL, TRACED_HERE},
    {SIDE_REMOTE, "hooks", NULL,
     "to tell the network from the far host, trace there too and report both recordings; a feed "
     "needs send times (--feed)"},
    {SIDE_REMOTE, "command", "ping",
     "to tell the network from the far host, run 'whylate serve' there, with one message in "
     "flight"},
    {SIDE_REMOTE, "command", "listen",
     "only a send time in each packet (--feed) can tell the network from the sender"},
    {SIDE_REMOTE, "command", "import",
     "to tell the network from the far host, measure there too; a feed needs send times (--feed, "
     "or send_ts)"},
    {SIDE_UNKNOWN, "import.format", "sockperf",
     "'whylate ping' against 'whylate serve' tells the sides apart"},
    {SIDE_UNKNOWN, "import.format", "csv", "add a stamp of arrival (hw_ts or sw_ts) to every row"},
};

/* How to get names for the frames that have none; or NULL. */
static const char *step_to_names(const struct blame *blame)
{
    const char *stack = blame->stack;
    const char *unnamed = stack ? strstr(stack, FRAME_JAVASCRIPT) : NULL;
    /* A function that has a name ends with its place, as "(server.js:10)". */
    const char *named = unnamed ? strstr(stack, ")\n") : NULL;
    if (unnamed && !(named && named < unnamed))
        return "to see which function, start node with --perf-basic-prof "
               "--interpreted-frames-native-stack";
    if (stack && strstr(stack, FRAME_GENERATED))
        return "to see which function, have the JIT write /tmp/perf-PID.map: for Java, start it "
               "with -XX:+PreserveFramePointer and run 'jcmd PID Compiler.perfmap'; for .NET, set "
               "DOTNET_PerfMapEnabled=1";
    return NULL;
}

static bool blocks_asyncio(const struct blame *blame)
{
    bool waits = blame->cause == CAUSE_UPSTREAM ||
                 (blame->cause == CAUSE_APP_SLEEP && !is_queue(blame->reason));
    return waits && blame->stack && strstr(blame->stack, FRAME_ASYNCIO_CALLBACK);
}

const char *next_step(const struct blame *blame, const struct summary *summary)
{
    const struct lock_holder *holder = &blame->holder;
    const struct blame held_up = {
        .cause = holder->cause, .reason = holder->reason, .culprit = holder->culprit};
    /* Where the machine held the holder up, its own code is not what to change. */
    if (holder->reason == REASON_DISK || holder->cause == CAUSE_MEMORY_PRESSURE ||
        holder->cause == CAUSE_PREEMPTED || holder->cause == CAUSE_THROTTLED)
        blame = &held_up;
    const char *culprit = blame->culprit.name;
    if (same_name(culprit, CULPRIT_SELF))
        return "the measuring did this, so discount it, or leave whylate a spare CPU";
    if (same_name(culprit, CULPRIT_GIL))
        return holder->tid ? "move the holder's work to another process, or into code that lets go "
                             "of the GIL"
                           : "many threads take turns at the GIL: use more processes, with fewer "
                             "threads each";
    /* Where it takes the code to make sense of the cause, its name comes first. */
    bool is_in_code = blame->cause == CAUSE_APP_WORK || blame->cause == CAUSE_APP_SLEEP;
    if (is_in_code && blame->reason != REASON_DISK && step_to_names(blame))
        return step_to_names(blame);
    if (holder->cause == CAUSE_UPSTREAM && is_queue(blame->reason))
        return blame->reason == REASON_LOCK ? "make that call without holding the lock, or look at "
                                              "the service that it called"
                                            : "look at the service that was called, or enlarge the "
                                              "pool that its calls emptied";
    if (blocks_asyncio(blame))
        return "that call blocks asyncio's loop: await an asynchronous one, or use "
               "asyncio.to_thread";
    if (reason_info(blame->reason)->next_step)
        return reason_info(blame->reason)->next_step;
    for (size_t i = 0; i < ARRAY_SIZE(by_culprit) && culprit; i++)
        if (by_culprit[i].cause == blame->cause &&
            (!by_culprit[i].culprit || same_name(by_culprit[i].culprit, culprit)))
            return by_culprit[i].step;
    if (blame->cause != CAUSE_UNKNOWN)
        return cause_info(blame->cause)->next_step;
    for (size_t i = 0; i < ARRAY_SIZE(by_run); i++) {
        const char *value = summary_fact(summary, by_run[i].key);
        if (by_run[i].side == blame->side && value &&
            (!by_run[i].value || same_name(by_run[i].value, value)))
            return by_run[i].step;
    }
    return side_info(blame->side)->next_step;
}
