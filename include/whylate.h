/*
 * libwhylate: times the phases of a program to the nanosecond, for 'whylate phase', 'whylate trace'
 * and the program itself.
 *
 *     whylate_phase *decode = whylate_phase_get("decode");    once
 *     uint64_t start = whylate_begin();
 *     ...
 *     whylate_end(decode, start);
 *
 * Any thread may call any function, but not from a signal handler. None prints, exits or changes
 * errno, and all accept a null phase. Those that can fail return 0 or a negated errno value.
 * With WHYLATE_DISABLE defined, every call compiles to nothing and no library is needed.
 *
 * Later releases only add to this file. Structs start with their size, so that they can grow: give
 * each its _INIT value before use.
 */
#ifndef WHYLATE_H
#define WHYLATE_H

#include <stddef.h>
#include <stdint.h>

/* Rises when something is added here. */
#define WHYLATE_API_VERSION 1

#define WHYLATE_NAME_MAX 63 /* bytes */
#define WHYLATE_PHASES_MAX 256
#define WHYLATE_SLOWEST_MAX 16
/* Enough msg_control for a socket's stamps. */
#define WHYLATE_CONTROL_SIZE 256

#if defined(WHYLATE_DISABLE) && defined(__GNUC__)
#define WHYLATE_API static __inline__ __attribute__((__always_inline__, __unused__))
#elif defined(WHYLATE_DISABLE)
#define WHYLATE_API static __inline
#elif defined(__GNUC__) && !defined(_WIN32)
#define WHYLATE_API __attribute__((__visibility__("default")))
#else
#define WHYLATE_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Spans ---- */

/* A named part of the program, a feed or a service. It lasts as long as the process. */
typedef struct whylate_phase whylate_phase;

enum whylate_role {
    WHYLATE_PLAIN = 0,
    /* A garbage collection that stops every thread. What it delays gets the cause gc_pause. */
    WHYLATE_GC = 1,
    /* One that stops only the thread that runs it. */
    WHYLATE_THREAD_GC = 2
};

/*
 * One name always gives the same phase. Null for an empty or too long name, or one too many.
 * It takes a lock, and the first call in a process takes about 10 ms: keep the result.
 */
WHYLATE_API whylate_phase *whylate_phase_get(const char *name);
/* The first call for a name sets its role. Null if a later one asks for another. */
WHYLATE_API whylate_phase *whylate_phase_get_as(const char *name, enum whylate_role role);

/* The result is not a time: it means something only to whylate_end(), on any thread. */
WHYLATE_API uint64_t whylate_begin(void);
WHYLATE_API void whylate_end(whylate_phase *phase, uint64_t start);

/*
 * Optional. Sets up the calling thread's memory for every phase named so far, which its first
 * calls would otherwise do. After it they make no system call and take no page fault.
 */
WHYLATE_API int whylate_thread_prepare(void);

/* ---- A phase's spans, not its messages: of all threads, since the start or the last fork ---- */

struct whylate_stats {
    uint32_t size;
    uint32_t reserved;
    uint64_t count;
    int64_t min_ns, mean_ns, p50_ns, p90_ns, p99_ns, p999_ns, max_ns;
};
#define WHYLATE_STATS_INIT                                      \
    {                                                           \
        sizeof(struct whylate_stats), 0, 0, 0, 0, 0, 0, 0, 0, 0 \
    }

struct whylate_span {
    uint32_t size;
    int32_t cpu;        /* where it ended; -1 if unknown */
    uint64_t thread_id; /* of the thread that ended it */
    int64_t duration_ns;
    int64_t start_ns;      /* CLOCK_MONOTONIC */
    int64_t wall_start_ns; /* since 1970 */
};
#define WHYLATE_SPAN_INIT                          \
    {                                              \
        sizeof(struct whylate_span), 0, 0, 0, 0, 0 \
    }

/* Empty for a null phase. */
WHYLATE_API const char *whylate_phase_name(const whylate_phase *phase);
WHYLATE_API uint64_t whylate_phase_count(const whylate_phase *phase);
/* In nanoseconds, within 1%. `percent` runs from 0, the minimum, to 100. 0 with no spans. */
WHYLATE_API int64_t whylate_phase_percentile(const whylate_phase *phase, double percent);
WHYLATE_API int whylate_phase_stats(const whylate_phase *phase, struct whylate_stats *stats);
/* Rank 0 is the slowest span. Fails past the last that is kept. */
WHYLATE_API int whylate_phase_slowest(const whylate_phase *phase, size_t rank,
                                      struct whylate_span *span);

/* ---- Messages, from the program's own stamps ---- */

/*
 * Times are in nanoseconds, and 0 where there is none. This host's share one clock, best
 * CLOCK_REALTIME. The sender's and the NIC's may be others.
 */
struct whylate_message {
    uint32_t size;
    uint32_t count;    /* how many sequence numbers it uses up; 0 means 1 */
    uint64_t sequence; /* 0 if it has none; a feed may also count up from 0 */
    uint64_t bytes;
    int64_t sent_ns;   /* the sender's stamp, since 1970 */
    int64_t nic_ns;    /* it reached the NIC */
    int64_t kernel_ns; /* it reached the kernel's stack, or one in user space */
    int64_t read_ns;   /* the program had it; 0 means now, on CLOCK_REALTIME */
    /* If it caused an output: when the send call began, and when that left the NIC. */
    int64_t reply_ns, reply_nic_ns;
};
#define WHYLATE_MESSAGE_INIT                                      \
    {                                                             \
        sizeof(struct whylate_message), 0, 0, 0, 0, 0, 0, 0, 0, 0 \
    }

/* Use one phase for each stream of sequence numbers. */
WHYLATE_API void whylate_record(whylate_phase *feed, const struct whylate_message *message);

struct msghdr;

/* Asks for software and hardware stamps of what the socket receives. Linux only. */
WHYLATE_API int whylate_socket_enable_stamps(int fd);
/*
 * Call it straight after recvmsg(). Sets `read_ns` to now, and `kernel_ns` and `nic_ns` from the
 * control data, or to 0. Fails if that holds neither stamp.
 */
WHYLATE_API int whylate_socket_read_stamps(const struct msghdr *header,
                                           struct whylate_message *message);

/* ---- Requests and replies, where several are in flight or they change threads ---- */

enum whylate_link_point {
    /* In a server: just after reading the request, and just before sending its reply. */
    WHYLATE_REQUEST_READ = 1,
    WHYLATE_REPLY_SENT = 2,
    /* In a client: just before sending the request, and just after reading its reply. */
    WHYLATE_REQUEST_SENT = 3,
    WHYLATE_REPLY_READ = 4
};

/* Two points of one service with the same id make one message, which exports show with that id. */
WHYLATE_API void whylate_link(whylate_phase *service, enum whylate_link_point point, uint64_t id);

/* ---- The library itself ---- */

struct whylate_status {
    uint32_t size;
    uint32_t api_version; /* of the library that is running */
    /* The cycle counter's rate; 0 if it cannot be trusted, and the system clock is used. */
    uint64_t counter_hz;
    /* Measured at the start: what an empty span reads, and what a span costs the program. */
    double empty_span_ns, span_cost_ns;
    uint64_t refused_names;
    /* Calls that were not counted: a null phase, a bad argument, or no memory. */
    uint64_t lost_calls;
    /* Calls that WHYLATE_OUTPUT lacks. After whylate_flush(), these are lost to it. */
    uint64_t unrecorded_calls;
    int32_t output_error; /* why WHYLATE_OUTPUT cannot be written: an errno value, or 0 */
    uint32_t reserved;
};
#define WHYLATE_STATUS_INIT                                      \
    {                                                            \
        sizeof(struct whylate_status), 0, 0, 0, 0, 0, 0, 0, 0, 0 \
    }

WHYLATE_API int whylate_get_status(struct whylate_status *status);
/*
 * Waits until WHYLATE_OUTPUT, if it is set, holds the spans so far. Needed only before _exit(),
 * exec or abort(). It gives up on an output that takes nothing.
 */
WHYLATE_API int whylate_flush(void);

#ifdef WHYLATE_DISABLE
/* clang-format off */
WHYLATE_API whylate_phase *whylate_phase_get(const char *name) { (void)name; return NULL; }
WHYLATE_API whylate_phase *whylate_phase_get_as(const char *name, enum whylate_role role)
    { (void)name; (void)role; return NULL; }
WHYLATE_API uint64_t whylate_begin(void) { return 0; }
WHYLATE_API void whylate_end(whylate_phase *phase, uint64_t start) { (void)phase; (void)start; }
WHYLATE_API int whylate_thread_prepare(void) { return 0; }
WHYLATE_API const char *whylate_phase_name(const whylate_phase *phase) { (void)phase; return ""; }
WHYLATE_API uint64_t whylate_phase_count(const whylate_phase *phase) { (void)phase; return 0; }
WHYLATE_API int64_t whylate_phase_percentile(const whylate_phase *phase, double percent)
    { (void)phase; (void)percent; return 0; }
WHYLATE_API int whylate_phase_stats(const whylate_phase *phase, struct whylate_stats *stats)
    { (void)phase; (void)stats; return 0; }
WHYLATE_API int whylate_phase_slowest(const whylate_phase *phase, size_t rank,
                                      struct whylate_span *span)
    { (void)phase; (void)rank; (void)span; return -2; /* ENOENT */ }
WHYLATE_API void whylate_record(whylate_phase *feed, const struct whylate_message *message)
    { (void)feed; (void)message; }
WHYLATE_API int whylate_socket_enable_stamps(int fd) { (void)fd; return 0; }
WHYLATE_API int whylate_socket_read_stamps(const struct msghdr *header,
                                           struct whylate_message *message)
    { (void)header; (void)message; return 0; }
WHYLATE_API void whylate_link(whylate_phase *service, enum whylate_link_point point, uint64_t id)
    { (void)service; (void)point; (void)id; }
WHYLATE_API int whylate_get_status(struct whylate_status *status) { (void)status; return 0; }
WHYLATE_API int whylate_flush(void) { return 0; }
/* clang-format on */
#endif

#ifdef __cplusplus
}
#endif

/* ---- WHYLATE_SCOPE(phase); times the rest of the block. In C it needs GCC or Clang. ---- */

#define WHYLATE_JOIN_NOW_(a, b) a##b
#define WHYLATE_JOIN_(a, b) WHYLATE_JOIN_NOW_(a, b)
#ifdef __COUNTER__
#define WHYLATE_SCOPE_NAME_ WHYLATE_JOIN_(whylate_scope_, __COUNTER__)
#else
#define WHYLATE_SCOPE_NAME_ WHYLATE_JOIN_(whylate_scope_, __LINE__)
#endif

#if defined(WHYLATE_DISABLE)
#define WHYLATE_SCOPE(phase) ((void)sizeof(phase))
#elif defined(__cplusplus)
class whylate_scope_
{
  public:
    explicit whylate_scope_(whylate_phase *phase) : phase_(phase), start_(whylate_begin())
    {
    }
    ~whylate_scope_()
    {
        whylate_end(phase_, start_);
    }

  private:
    whylate_scope_(const whylate_scope_ &);
    whylate_scope_ &operator=(const whylate_scope_ &);
    whylate_phase *phase_;
    uint64_t start_;
};
#define WHYLATE_SCOPE(phase) const whylate_scope_ WHYLATE_SCOPE_NAME_((phase))
#elif defined(__GNUC__)
struct whylate_scope_ {
    whylate_phase *phase;
    uint64_t start;
};

static __inline__ struct whylate_scope_ whylate_scope_open_(whylate_phase *phase)
{
    struct whylate_scope_ scope;
    scope.phase = phase;
    scope.start = whylate_begin();
    return scope;
}

static __inline__ void whylate_scope_close_(const struct whylate_scope_ *scope)
{
    whylate_end(scope->phase, scope->start);
}
#define WHYLATE_SCOPE(phase)                                       \
    __attribute__((__cleanup__(whylate_scope_close_), __unused__)) \
    const struct whylate_scope_ WHYLATE_SCOPE_NAME_ = whylate_scope_open_(phase)
#endif

#endif
