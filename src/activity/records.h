/* The timelines behind activity.h. Only the files of this folder may include this. */
#pragma once

#include <string.h>

#include "activity/inputs.h"
#include "activity/lookups.h"
#include "base/hash_table.h"
#include "base/names.h"
#include "model/cause.h"
#include "model/message.h"

#define FAULT_TO_SLEEP_NS (200 * MICROSECOND)
#define FUTEX_SLOTS 256

struct interrupt {
    struct span span;
    const char *name;
    uint32_t woke_tid; /* the traced thread whose sleep a timer ended; else 0 */
    uint8_t reason;    /* enum reason, of a hard one */
    bool is_wake_up;   /* another CPU's call for this one to run a thread */
    bool is_light;     /* a receive softirq that took in no more than one message needs */
};

/* The time that one task had a CPU. */
struct cpu_run {
    struct span span;
    uint32_t tid, pid, idle_state;
    uint8_t rank; /* its real-time priority: the higher of those at its two switches */
    bool is_idle;
    bool is_rt_throttled;       /* real-time tasks were throttled on this CPU meanwhile */
    char name[TRACE_NAME_SIZE]; /* empty if it was not seen to leave */
};

/* The hypervisor took `ns`, somewhere within the span. */
struct steal {
    struct span span;
    int64_t ns;
};

struct cpu_record {
    struct timeline irqs, softirqs, runs, steals;
    uint64_t steal_total_ns;
    int64_t steal_read_ns;
    struct cpu_run current;  /* so far as known; its span has only a start */
    int64_t rt_throttled_ns; /* since when real-time tasks have been throttled here; or 0 */
    uint32_t woken_tid;      /* by the interrupt under way */
    int64_t timer_left_ns;   /* when the timer's handler returned, if nothing has happened since */
};

enum thread_state {
    THREAD_RUNNING,
    THREAD_WAITING, /* for a CPU */
    THREAD_ASLEEP,
    THREAD_UNSEEN, /* any of these: a switch or a wake-up is missing */
};

/* The time that a thread spent in one state. */
struct interval {
    struct span span;
    uint8_t state;
    uint8_t flags;  /* enum switch_flag, of the switch or wake that began it */
    uint8_t rank;   /* waiting: its real-time priority */
    bool was_woken; /* waiting, after a sleep */
    bool is_waker_unseen;
    bool lacks_runtime;     /* it was woken while throttled as a real-time task */
    bool follows_hand_back; /* asleep: since its last sleep, it has woken a sibling from a poll */
    uint8_t call;           /* asleep: enum system_call */
    union {
        uint8_t means;   /* woken: enum wake_means */
        bool is_for_gil; /* asleep */
    };
    uint16_t cpu;      /* waiting: the one that it got */
    uint16_t from_cpu; /* waiting: the one that it lost, or its waker's */
    uint32_t site;     /* asleep: as in trace_switch */
    uint32_t waker_tid, waker_pid;
    int64_t throttled_ns;
    const char *cgroup;
};

/* One page fault, or an unbroken run of them through memory. */
struct fault {
    struct span span;
    int64_t latest_ns; /* when the run's latest began */
    uint64_t address, latest_address;
    uint32_t count;     /* if not 0, so many came somewhere within the span, at unknown addresses */
    bool is_unfinished; /* no end was seen before the thread next slept */
    uint8_t reason;     /* enum reason */
};

/* Time that a thread spent making memory free, or asking for a page that had been evicted. */
struct memory_stall {
    struct span span;   /* empty until its end is seen */
    const char *cgroup; /* may be NULL */
    uint8_t reason;     /* enum reason */
};

struct stack_mark {
    struct span span;
    struct trace_stack *copy; /* NULL once it has been given up */
    struct call_path *path;
    int64_t since_ns; /* running: when its stretch of work began */
    uint64_t site;    /* see stack_site() */
    uint8_t call;     /* enum system_call */
    bool asleep, timer_was_due, is_unwound;
};

/* How often a line of frames has been the plain choice for a culprit. */
struct line_count {
    uint32_t hash, count;
};

struct thread_record {
    struct hash_link link;
    uint32_t tid, pid;
    const char *name;
    const char *cgroup;   /* the last that throttled it */
    bool has_symbols;     /* its process has been noted */
    bool is_kept;         /* however long it is quiet */
    bool has_handed_back; /* for its next sleep */
    int64_t seen_ns, exited_ns;
    int64_t ran_ns;          /* the latest proof that it was running */
    int64_t longest_wait_ns; /* of a message that it read */
    struct timeline intervals, faults, stacks, logs[LOG_COUNT];
    struct timeline pauses, gil_turns; /* of its process, if it is the main thread */
    int64_t gil_awaited_ns;            /* when a sample last showed it falling asleep for the GIL */
    uint64_t first_copy;               /* no earlier one of `stacks` has its copy */
    size_t stack_bytes;                /* of those copies */
    uint64_t throttled_total_ns, waited_total_ns;
    struct timeline stalls, sleep_notes;
    struct memory_stall next_stall; /* what its next sleep may be for */
    struct trace_wake early_wake;   /* one that came while it was still on its way to sleep */
};

/* The kernel's thread that moves a running task to another CPU. */
static inline bool is_migration_thread(const struct cpu_run *run)
{
    return strncmp(run->name, "migration/", strlen("migration/")) == 0;
}

/* Whether the interval began with a wake-up by a thread of the same process. */
static inline bool is_woken_by_sibling(const struct thread_record *thread,
                                       const struct interval *interval)
{
    return interval->was_woken && interval->waker_pid == thread->pid;
}

/*
 * Whether a real-time thread waited through this run only because of the limit on such threads.
 * Just after a wake-up or a move, a lower task may merely not have given way yet.
 */
static inline bool is_throttled_for(const struct interval *wait, const struct cpu_run *run)
{
    bool stayed = !wait->was_woken && wait->cpu == wait->from_cpu;
    return run->rank < wait->rank && !is_migration_thread(run) &&
           (stayed || wait->lacks_runtime || run->is_rt_throttled);
}

struct activity {
    struct names *names;
    const struct lookups *host;
    struct host_traits traits;
    /* From the timer handler's return until the CPU is free: setting the next timer, mostly. */
    int64_t timer_tail_ns;
    bool has_pauses;
    const char *idle_names[16];
    size_t cpu_count;
    struct cpu_record *cpus;
    struct timeline handovers; /* of futexes, from thread to thread */
    struct last_handover {
        uint32_t site;
        uint64_t position;
        int64_t time_ns;
    } last_handovers[FUTEX_SLOTS];
    /* The last that was described: many sleeps, of many threads, wait for one turn at the GIL. */
    struct gil_holder {
        struct span span;
        struct lock_holder holder;
        uint64_t serial;
    } gil_holder;
    /* Long waits for a CPU, by hash. Each request that was open meanwhile needs the same answer. */
    struct known_wait {
        struct wait_question {
            struct span span;
            const struct cpu_record *cpu;
            const struct steal *placed_steal;
            uint32_t tid, options;
        } question;
        const struct steal *placed_steal; /* afterwards */
        bool wants_symbols;
        struct message answer;
    } known_waits[128];
    /* The same for stacks. */
    struct known_stack {
        struct stack_question {
            struct span window;
            uint64_t sample_count;
            uint32_t tid, asleep;
        } question;
        const char *frames, *line;
        uint8_t call;
    } known_stacks[256];
    struct hash_table threads;
    struct timeline losses;
    size_t stack_bytes, threads_with_stacks;
    struct line_count lines[256]; /* by hash */
};

static inline uint32_t span_hash(struct span span)
{
    return hash_u64((uint64_t)span.start_ns + 31 * (uint64_t)span.end_ns);
}

/* A tid is its own hash, so the first entry that has it is the thread. */
static inline struct thread_record *find_thread(const struct activity *activity, uint32_t tid)
{
    return hash_table_first(&activity->threads, tid);
}

/* For a name in an event, which need not end in a zero byte. */
static inline const char *keep_name(struct activity *activity, const char *name, size_t capacity)
{
    char text[2 * TRACE_NAME_SIZE + 1] = "";
    memcpy(text, name, min_size(capacity, sizeof(text) - 1));
    return names_keep_passing(activity->names, text);
}
