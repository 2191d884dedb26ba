/* What goroutines.c keeps. Only it and the go_*.c files of this folder may include this. */
#pragma once

#include "base/buffer.h"
#include "base/hash_table.h"
#include "kernel/go_abi.h"
#include "requests/holders/tasks.h"

#define SEVERAL_REQUESTS UINT64_MAX

/* In a goroutine's own timeline. */
struct sighting {
    struct span span;     /* an instant */
    int64_t unchanged_ns; /* this and the next three are as in struct trace_goroutine */
    int64_t sleep_end_ns;
    uint64_t object;
    uint32_t stack;
    uint32_t tid;
    uint64_t served; /* the serial of the request that it read or answered then; or 0 */
    uint8_t kind;    /* enum sighting_kind */
    bool has_gap;
};

static inline bool is_on_thread(const struct sighting *sighting)
{
    return sighting->kind <= SEEN_WAKING;
}

/* In a thread's LOG_GOROUTINES: the goroutine that it had at an instant. */
struct tenant {
    struct span span;
    uint64_t id; /* 0 for none */
    struct request_ref request;
    uint32_t time_slice, stack;
    uint8_t collector; /* enum collector_work */
    bool is_sample;    /* the goroutine did not choose the instant */
    bool has_replied;  /* at least in part, so its work may no longer be for that request */
    bool is_checked;   /* by find_sweeps() */
};

struct goroutine {
    struct hash_link link;
    uint64_t id;
    uint32_t pid;
    int64_t born_ns; /* 0 unless it was seen to be started for a request */
    int64_t seen_ns;
    struct request_ref request; /* the latest that it held */
    bool has_sent;              /* on any socket */
    struct timeline sightings;
    struct buffer opened; /* struct request_ref: the requests that began in its last read */
};

/* A goroutine made one that was parked on `object` runnable. */
struct release {
    struct span span;
    uint64_t object, id;
    struct request_ref request;
    uint32_t tid, stack;
};

#define GO_THREADS_MAX 64
#define GO_READERS_MAX 1024

struct go_program {
    struct hash_link link;
    uint32_t pid;
    int64_t seen_ns;
    uint64_t newest_serial; /* of the requests that it has read */
    struct timeline releases;
    size_t thread_count;
    uint32_t tids[GO_THREADS_MAX];    /* the latest to have begun running goroutines */
    uint64_t readers[GO_READERS_MAX]; /* by a request's serial: the goroutine that read it */
};

struct goroutines {
    struct activity *activity;
    struct names *names;
    const struct lookups *host;
    struct hash_table programs, by_id, handlers, stacks;
};

/* Each of these gives NULL for none. */
struct go_program *find_program(const struct goroutines *goroutines, uint32_t pid);
struct goroutine *find_goroutine(const struct goroutines *goroutines, uint32_t pid, uint64_t id);
/* The one that the request's reader started for it. */
struct goroutine *find_handler(const struct goroutines *goroutines, uint64_t serial);
/* Its handler, or else the one that read it and has read no other since. */
struct goroutine *find_reader(const struct goroutines *goroutines, uint32_t pid, uint64_t serial);
/* The one that made the thread's socket call at that time. */
struct tenant *tenant_at_call(struct thread_record *thread, int64_t time_ns);
