/* What the BPF programs and the rest of the tracer share: settings, tables and events. */
#pragma once

#include <stdint.h>

#include "kernel/system_calls.h"

#define TRACE_NAME_SIZE 16
#define TRACE_STACK_BYTES 16384
#define STACK_FRAMES_MAX 64
#define TRACE_FIELDS 6
#define TRACE_FIELD_SIZE 10

/* Bytes of a UDP payload. */
struct trace_field {
    uint16_t offset, size;
};

/* Fixed when the programs are loaded, so the verifier removes what is not used. */
struct trace_config {
    uint64_t cgroup_inode;
    uint32_t cgroup_hierarchy;
    uint32_t pid_namespace; /* 0 for the initial one; every pid here is as seen from it */
    uint32_t own_pid;       /* never traced, unless 0 */
    uint32_t netns;         /* 0 for any */
    uint32_t ring_count;
    uint32_t lane_pages;  /* for each CPU: a power of two, or 0 */
    uint16_t port;        /* 0 for any */
    uint16_t output_port; /* if set, reactions are timed, and `port` is their input's */
    uint8_t process_bits; /* a process is selected if it has all of these */
    uint8_t has_task_regs, has_casts, has_cache_counters, reads_nic_stamps;
    uint8_t counts_faults; /* no hook shows them */
    uint8_t has_timers;
    uint8_t copies_streams, copies_datagrams; /* their payloads */
    uint16_t fields_end;                      /* 0 without --feed */
    struct trace_field fields[TRACE_FIELDS];
};

/* A byte for each pid, in pages. */
#define TASK_PAGE_SIZE 4096
#define TASK_PAGES 1024

enum task_bit {
    TASK_BY_PID = 1 << 0,    /* of a process */
    TASK_BY_CGROUP = 1 << 1, /* of a process */
    TASK_WATCHED = 1 << 2,   /* of a thread: it has used a selected socket */
    TASK_HOLDING = 1 << 3,   /* of a thread: it has read a request and not answered since */
    TASK_SERVES = 1 << 4,    /* of a thread: it has read a request */
};

/*
 * Packets carry no process, so they are selected by their socket's local port, or by its address
 * while it has no port. Two that share a byte cause needless events, which must never be shown.
 */
#define PORT_SLOTS 65536

enum port_bit {
    PORT_USED = 1 << 0,  /* by a selected process */
    PORT_CALLS = 1 << 1, /* outside the port filter, but used on behalf of a request inside it */
};

static inline uint32_t socket_slot(uint64_t socket)
{
    return (uint32_t)((socket * 0x9e3779b97f4a7c15ULL) >> 48) % PORT_SLOTS;
}

static inline uint32_t port_slot(uint32_t netns, uint16_t port)
{
    return (port + netns * 40503U) % PORT_SLOTS;
}

#define PAYLOAD_LIMIT_SLOTS 16384

/* What the reader needs of a flow's bytes. A flow that has no slot gets all that can be copied. */
struct payload_limit {
    uint32_t tag; /* see flow_tag() */
    /* For reads, and for sends: */
    uint32_t most[2];        /* of each call */
    uint32_t skips_until[2]; /* a position in the stream, or 0 */
};

struct trace_tables {
    uint32_t skip_mask; /* under overload, flows whose hash has one of these bits are left out */
    uint32_t has_go;    /* a Go process has been met */
    uint32_t padding[14];
    uint8_t ports[PORT_SLOTS];
    uint8_t sockets[PORT_SLOTS]; /* set while one connects, or waits on a Unix call */
    struct payload_limit payload_limits[PAYLOAD_LIMIT_SLOTS];
};

static inline uint32_t flow_sample_hash(uint16_t local_port, uint16_t remote_port)
{
    return ((uint32_t)(local_port ^ remote_port) * 2654435761U) >> 16;
}

/* Dispatch on these with no `default`, so that a new kind fails to compile until it is handled. */
enum trace_kind {
    TRACE_ARRIVED,   /* trace_packet */
    TRACE_LEFT,      /* trace_packet */
    TRACE_PASSED_ON, /* trace_hop */
    TRACE_ON_WIRE,   /* trace_wire */
    TRACE_UNIX,      /* trace_unix */
    TRACE_READ,      /* trace_call */
    TRACE_SEND,      /* trace_call */
    TRACE_STATE,     /* trace_state */
    TRACE_WAKE,      /* trace_wake */
    TRACE_SWITCH,    /* trace_switch */
    TRACE_IRQ,       /* trace_interrupt */
    TRACE_SOFTIRQ,   /* trace_interrupt */
    TRACE_FAULT,     /* trace_fault */
    TRACE_FAULT_END,
    TRACE_STACK,     /* trace_stack */
    TRACE_EXIT,      /* the header alone */
    TRACE_EXEC,      /* the header alone */
    TRACE_SLEEP,     /* trace_sleep */
    TRACE_MEMORY,    /* trace_memory */
    TRACE_PAYLOAD,   /* trace_payload */
    TRACE_GOROUTINE, /* trace_goroutine, in go_abi.h */
    TRACE_TLS,       /* trace_tls, in tls_abi.h */
};

/* An event may end before a last member that its flags say is unused; see size_needed(). */
struct trace_header {
    uint64_t time_ns;
    uint8_t kind, flags;
    uint16_t cpu;
    uint32_t tid;
    uint32_t size, padding; /* of the whole event: a multiple of 8 */
};

/* Compared and hashed as bytes. IPv4 addresses take the first word. */
struct trace_flow {
    uint32_t local[4], remote[4];
    uint32_t netns;
    uint16_t local_port, remote_port;
    uint16_t is_udp, is_v6;
};

enum socket_flag {
    SOCKET_SERVES = 1 << 0,       /* accepted, or unconnected UDP */
    PACKET_PUSHED = 1 << 1,       /* TCP's PSH: the sender's write ended here */
    PACKET_LEFT_AT_ONCE = 1 << 2, /* the driver got it from the call that queued it */
    PACKET_HAS_QDISC = 1 << 3,
    READ_MAY_BATCH = 1 << 4,    /* the call may take several datagrams; only for reactions */
    SOCKET_CHOSE_PORT = 1 << 5, /* UDP, of a packet: its program did, and not the kernel */
    HAS_PAYLOAD = 1 << 6,
};

enum entry_hook {
    ENTRY_NONE,
    ENTRY_GRO,
    ENTRY_GRO_FRAGS,
    ENTRY_NETIF_RX,
    ENTRY_RECEIVE_SKB,
    ENTRY_RECEIVE_LIST,
};

/*
 *            first_ns                  middle_ns            the header's time
 *   ARRIVED  handed to the stack       tcp_v4_rcv           at its socket
 *   LEFT     __tcp_transmit_skb        the device queue     the driver
 */
struct trace_packet {
    struct trace_header header; /* `tid` is the selected thread that queued it, or 0 */
    struct trace_flow flow;
    union {
        uint32_t sequence;
        uint32_t inode; /* UDP: its socket's, since addresses are reused; 0 once it is closed */
    };
    uint32_t bytes, mark, pid, ifindex;
    uint16_t first_cpu, entry_hook;
    uint32_t readable_after_ns; /* TCP; 0 if it made nothing readable */
    uint64_t first_ns, middle_ns, skb, socket;
    uint64_t outer_ns; /* ARRIVED: at the first device, if it came through several */
    union {
        char device[TRACE_NAME_SIZE]; /* with PACKET_HAS_QDISC */
        int64_t nic_ns;               /* ARRIVED, with `reads_nic_stamps`: on the NIC's clock */
    };
};

/* A driver reports the transmit stamp that a packet's own program asked for. */
struct trace_wire {
    struct trace_header header;
    uint64_t skb;
    int64_t nic_ns;
    uint32_t netns, ifindex;
};

/* A packet that has left its socket's namespace reaches one more device. */
struct trace_hop {
    struct trace_header header;
    uint64_t skb;
    uint64_t queued_ns;           /* when it reached that device's queue; or 0 */
    char device[TRACE_NAME_SIZE]; /* with PACKET_HAS_QDISC */
};

enum unix_step {
    UNIX_SENT,
    UNIX_READY,
    UNIX_READ,
};

struct trace_unix {
    struct trace_header header; /* `flags` is the step */
    uint64_t socket;            /* the caller's */
    uint32_t pid, path_size;
    char path[108]; /* for UNIX_SENT */
};

/*
 * With `after` the same as `before`: a connection was accepted, or a listener's queue is full.
 * Listeners that begin or end are reported whoever has them, with a `pid` if that one is selected.
 */
struct trace_state {
    struct trace_header header; /* `tid` is the thread that connects */
    struct trace_flow flow;
    uint32_t pid;
    uint32_t losses; /* a listener's drops, or the SYNs that were sent again */
    uint32_t inode;  /* a listener's */
    uint8_t before, after;
    uint64_t socket;
};

/* With --feed, a datagram that arrives. */
struct trace_datagram {
    struct trace_packet packet;
    uint32_t socket_drops, has_fields;
    uint8_t fields[TRACE_FIELDS][TRACE_FIELD_SIZE];
};

enum hold_reason {
    HOLD_NONE,
    HOLD_CORK,
    HOLD_RECEIVE_WINDOW,
    HOLD_CONGESTION_WINDOW,
    HOLD_NAGLE,
};

struct trace_call {
    struct trace_header header;
    struct trace_flow flow;
    uint32_t pid;
    union {
        uint32_t position; /* READ: just past the last byte read. SEND: the first byte */
        uint32_t inode;    /* UDP */
    };
    uint32_t bytes;   /* 0 where the hook cannot tell */
    uint32_t written; /* READ, TCP: just past the last byte written. UDP: datagrams still queued */
    uint32_t unacknowledged; /* TCP: bytes that were written before */
    uint16_t needless_retransmits;
    uint16_t hold; /* SEND: what would hold this data back, if anything does */
    uint32_t mark;
    uint32_t least_rtt_us, last_rtt_us; /* READ, TCP, at a caller; 0 once it has seen loss */
    uint64_t copy_ns, socket, cache_misses;
};

enum switch_flag {
    SWITCH_RUNNABLE = 1 << 0, /* the thread that left */
    SWITCH_UNINTERRUPTIBLE = 1 << 1,
    SWITCH_THROTTLED = 1 << 2, /* or, in a wake, the thread woken */
    SWITCH_LEFT_WATCHED = 1 << 3,
    SWITCH_NEXT_WATCHED = 1 << 4,
    WAKE_BY_PACKET = 1 << 5,
    WAKE_BY_INTERRUPT = 1 << 6,
    SWITCH_LEFT_IDLE = 1 << 7,
};

/* A task's rank is its real-time priority, 0 if it has none, or this. */
#define RANK_DEADLINE 100

/* What the waker was doing. Captures store these numbers: only append. */
enum wake_means {
    WOKEN_SOMEHOW, /* by a device, a packet or a kernel thread */
    WOKEN_BY_TIMER,
    WOKEN_BY_THREAD, /* in none of the following ways, so far as was looked */
    WOKEN_BY_UNLOCK, /* or by an exit, which lets go of locks */
    WOKEN_BY_CLOSE,
    WOKEN_BY_SIGNAL,
    WOKEN_BY_CHILD, /* its exit, exec or close, or a write to a socket */
    WOKEN_BY_SOCKET,
    WOKEN_BY_EVENTFD,
    WOKEN_BY_PIPE,
    WOKEN_BY_PIPE_BYTE, /* a write of one byte */
};

struct trace_wake {
    struct trace_header header; /* `tid` is the thread woken */
    uint32_t waker_tid, waker_pid;
    uint8_t rank, lacks_runtime;      /* the second: its real-time queue is throttled */
    uint8_t means;                    /* enum wake_means */
    uint64_t throttled_ns;            /* its cgroup's running total */
    char cgroup[2 * TRACE_NAME_SIZE]; /* when throttled */
};

/* If the kernel kept a switch to itself, this tells only of the thread that it brought in. */
struct trace_switch {
    struct trace_header header; /* `tid` is the thread that left */
    uint32_t pid, next_tid, next_pid, idle_state;
    uint64_t since_ns, steal_ns, throttled_ns, next_throttled_ns;
    uint64_t waited_ns, next_waited_ns; /* each one's running total of waits for a CPU, or 0 */
    uint8_t rank, next_rank, next_is_idle;
    uint8_t call;  /* enum system_call, that it sleeps in */
    uint32_t site; /* a hash: of the futex, or else of where in the program it made that call */
    char name[TRACE_NAME_SIZE];
    char cgroup[2 * TRACE_NAME_SIZE]; /* when throttled */
};

enum sleep_flag {
    SLEEP_FOR_IO = 1 << 0,
    SLEEP_KILLABLE = 1 << 1,
};

/* Comes with the switch that begins an uninterruptible sleep, and has the same time. */
struct trace_sleep {
    struct trace_header header;
    uint8_t call;
    char file[47], device[TRACE_NAME_SIZE]; /* if the call is on a file */
};

enum memory_step {
    MEMORY_GOES_ON, /* ends any of the next three */
    MEMORY_RECLAIMS,
    MEMORY_LIMIT_RECLAIMS,
    MEMORY_COMPACTS,
    MEMORY_REFAULTS,  /* it needs a page that was evicted, and memory is still short */
    MEMORY_MAY_PAUSE, /* it has dirtied pages, and may be made to wait for their writeback */
};

struct trace_memory {
    struct trace_header header;       /* `flags` is the step */
    char cgroup[2 * TRACE_NAME_SIZE]; /* the one that is at its limit, if any */
};

enum interrupt_source {
    INTERRUPT_DEVICE,
    INTERRUPT_TIMER,
    INTERRUPT_RESCHEDULE,
    INTERRUPT_FUNCTION_CALL,
    INTERRUPT_WORK,
};

/* A message and an acknowledgement: a softirq with no more than this served nobody else. */
#define OWN_PACKETS_MAX 2

struct trace_interrupt {
    /* Its end. `flags` is the source or the vector; `tid` the traced thread under a hard one. */
    struct trace_header header;
    uint64_t start_ns, due_ns, steal_ns;
    /* Of a softirq: how many it took in; whether a send call here, or our timer, raised it. */
    uint32_t packets, is_own;
    char name[TRACE_NAME_SIZE]; /* a device's handler */
};

/* The page was there, but could not be written. */
#define FAULT_ON_PROTECTED 1

struct trace_fault {
    struct trace_header header;
    uint64_t address;
    uint64_t since_ns, count; /* with `counts_faults`, in place of the address */
};

enum stack_flag {
    STACK_ASLEEP = 1 << 0,       /* else running */
    STACK_IS_COPY = 1 << 1,      /* else `data` is a list of return addresses */
    STACK_COLLECTING = 1 << 2,   /* it has been collecting garbage since its last sample */
    STACK_TIMER_DUE = 1 << 3,    /* its stretch began just as its last poll would have timed out */
    STACK_AWAITS_GIL = 1 << 4,   /* such a sample has no registers and no `data` */
    STACK_OF_GOROUTINE = 1 << 6, /* not the thread's: see trace_goroutine */
};

struct trace_stack {
    struct trace_header header;
    uint32_t pid, size;
    uint64_t ip, sp, frame_pointer, link;
    uint64_t since_ns;   /* running: when its stretch of work began */
    uint8_t call;        /* enum system_call */
    uint8_t below;       /* so many bytes of a copy lie below `sp` */
    uint16_t upper;      /* so many at its end are from `frame_pointer` on, past a large frame */
    uint32_t parent_pid; /* if the process still runs the program that it was forked with */
    uint32_t holder_tid; /* the thread that has its process's GIL, if that is known */
    uint32_t holder_turn, padding; /* 0 if none has it; changes whenever it changes hands */
    uint32_t runtime_bytes; /* so many at the very end of `data` were read from its runtime */
    uint8_t data[];
};

/* How many bytes of `data` are of the stack itself. */
static inline uint32_t stack_own_bytes(const struct trace_stack *stack)
{
    return stack->runtime_bytes < stack->size ? stack->size - stack->runtime_bytes : 0;
}

/* The same for two stacks that end at one instruction, at one depth. */
static inline uint64_t stack_site(const struct trace_stack *stack)
{
    return stack->ip + (stack->sp << 24);
}

#define LANE_PAGE_BYTES 65536
#define LANE_EVENT_MAX 512 /* longer ones go to a ring, but for pieces of a payload */
#define PAYLOAD_PIECE_MAX 4096
#define LANE_MARGIN (PAYLOAD_PIECE_MAX + 64)

/* An event never wraps: one that begins near the end of its page runs on into the margin. */
struct lane_page {
    uint64_t words[(LANE_PAGE_BYTES + LANE_MARGIN) / sizeof(uint64_t)];
};

/* A CPU's own queue of events, which takes no call and no lock to write. */
struct trace_lane {
    /* In bytes: of events that came to be written, were sent on to the ring, and were written. */
    uint64_t entered, refused, produced;
    uint64_t consumed; /* by user space, which updates it only now and then */
};

/* One CPU's totals and scratch space; a whole number of cache lines. */
struct trace_cpu {
    /* Since the trace began. The second leaves out the first, and what is part of a send call. */
    uint64_t irq_ns, softirq_ns;
    uint64_t dropped, first_drop_ns, last_drop_ns;
    uint64_t packets; /* that reached or left a socket, selected or not */

    uint64_t refault_ns;        /* when one was last reported */
    uint64_t interest_until_ns; /* a traced thread or packet was here lately */
    uint64_t switched_ns, irq_entered_ns, timer_due_ns, softirq_entered_ns, irq_ns_at_softirq;
    uint64_t transmit_socket, transmit_ns, copy_ns, last_skb, queued_skb, stack_credit_ns;
    uint64_t passing_skb;   /* just given to a device that may hand it to another */
    uint64_t looped_ns;     /* a send call here queued its packet for a softirq, which comes next */
    uint64_t counted_ns;    /* when thread `counted_tid` had taken `fault_count` page faults */
    uint64_t sample_due_ns; /* when our timer was last set to fire */
    struct periodic {       /* that timer runs by itself for now */
        uint64_t until_ns, every_ns;
    } periodic;
    uint32_t counted_tid, fault_count;
    uint32_t copy_tid, fault_tid, softirq_packets, idle_state;
    uint32_t switched_to; /* by the kernel's own id */
    uint8_t softirq_vector, sent_in_task, softirq_is_own, passing_is_followed;
    uint8_t softirq_is_sampling;
    uint8_t fault_flags; /* of the page fault that is beginning */
    uint8_t padding[6];
    /* A segment is reported once it is readable, in one event: in a task, and in a softirq. */
    struct trace_packet arriving[2];
    struct trace_lane lane;
};

_Static_assert(sizeof(struct trace_cpu) % 64 == 0, "CPUs would share cache lines");
