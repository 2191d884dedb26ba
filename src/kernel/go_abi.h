/* What the BPF programs are told of a Go program, and what they tell of its goroutines. */
#pragma once

#include "kernel/abi.h"

/*
 * Offsets in the runtime's structs: g is a goroutine, m a thread, and p one of the GOMAXPROCS
 * permits to run Go code. Where the members that follow are read too, they are named.
 */
struct go_offsets {
    uint16_t g_thread;
    uint16_t g_saved;               /* sp, pc */
    uint16_t g_saved_frame_pointer; /* as it left its stack */
    uint16_t g_status;              /* and at 8 bytes on, its id */
    uint16_t g_stops;               /* a byte that counts the times that it has stopped running */
    uint16_t g_parent;              /* 0 before Go 1.21 */
    uint16_t g_timer;               /* 0 if `sleep_end` is in the g itself */
    uint16_t sleep_end;
    uint16_t m_goroutine;
    uint16_t m_permit; /* p, nextp, oldp */
    uint16_t m_vdso;   /* sp, pc */
    uint16_t p_ids;    /* goidcache, goidcacheend, runqhead, runqtail, runq */
    uint16_t p_next;
    uint16_t p_mark_mode;
};

#define GO_QUEUE_SIZE 256

/* How a goroutine was seen. Captures store these numbers: only append. */
enum sighting_kind {
    /* On the event's thread: */
    SEEN_IN_CALL, /* a nanosecond before a socket call, or as the thread left its CPU in any call */
    SEEN_RUNNING, /* at an instant that it did not choose; its id is 0 if the thread had none */
    SEEN_WAKING,  /* as it wakes another thread; this one has a stack */
    /* By the event's thread, wherever it is: */
    SEEN_PARKED,
    SEEN_RUNNABLE,
    SEEN_AWAKE, /* it has some thread again, or is no longer watched */
    SEEN_ENDED,
    /* Since its last read it has started others, and now it reads again. */
    SEEN_AS_PARENT,
};

enum collector_work {
    COLLECTOR_NONE,
    COLLECTOR_MARKS, /* in one of the collector's own goroutines */
    COLLECTOR_ASSISTED,
    COLLECTOR_STOPS,  /* the world */
    COLLECTOR_SWEEPS, /* never reported: only a stack shows it */
};

struct trace_goroutine {
    struct trace_header header; /* `flags` is the kind of sighting */
    uint64_t id;
    uint64_t unchanged_ns; /* when it was last seen as it was last reported; 0 if not watched */
    union {
        struct {
            uint64_t parent; /* its id; 0 if not known */
            /* A lock or channel: that it is parked on, or on a thread, that it has just released.
             */
            uint64_t object;
            uint64_t sleep_end_ns;
        };
        /* SEEN_AS_PARENT. A p takes ids in batches: the first few are from the batch that it had.
         */
        struct {
            uint64_t first_id, end_id;
            uint32_t first_count, count;
        } children;
    };
    uint32_t pid;
    uint32_t stack; /* the `sp` of a STACK_OF_GOROUTINE, which is a hash; or 0 */
    /* Goroutines share a time slice only where each made the next one runnable. 0 for none. */
    uint32_t time_slice;
    uint8_t collector; /* enum collector_work */
    uint8_t has_gap;   /* since `unchanged_ns`, a look was left out to save time */
    uint8_t padding[2];
};

static inline uint64_t go_child_id(const struct trace_goroutine *parent, uint32_t index)
{
    return index < parent->children.first_count
               ? parent->children.first_id + index
               : parent->children.end_id - (parent->children.count - index);
}
