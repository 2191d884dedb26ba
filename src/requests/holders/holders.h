/*
 * Who held a request, and when. A task is whatever runs a request's code: a thread, or for Go
 * a goroutine (see goroutines.h).
 *
 * Invariants:
 *  - A task holds a request from reading it, or the reply to a call made for it, until it replies
 *    or makes a socket call for another message. It holds at most one at a time; batches.h says
 *    which, where it took in several.
 *  - A request passes between tasks only by a hand-over that a provider proves (see tasks.h).
 *  - The holdings of a window lie inside it and never overlap, so no delay is counted twice. Of
 *    calls in parallel, the one that ended last has the time.
 *  - Where events are forgotten, sampled or ambiguous, the time is HELD_UNPROVEN or
 *    HELD_AMONG_OTHERS. Only under HELD_BY_TASK is a task's work or sleep the request's.
 *  - A holding in a queue is only a place to look for blockers; blockers.h has the proof.
 */
#pragma once

#include "activity/activity.h"
#include "requests/request.h"

/* A request's waits for its calls. It starts as NULL, and the request releases it with free(). */
struct waits;
struct socket_call;

/* All that is asked of the table of requests. */
struct request_view {
    enum request_state {
        REQUEST_GONE,
        REQUEST_UNANSWERED,
        REQUEST_ANSWERING, /* its reply has begun, and more may follow */
        REQUEST_ANSWERED,
    } state;
    struct waits **waits; /* NULL if it is gone */
};

struct holders {
    struct activity *activity;
    struct request_view (*look_up)(struct request_ref request);
    int64_t sampled_until_ns; /* before then, tasks may have served flows that were left out */
    struct goroutines *goroutines;
    /* Told of each call by a thread that runs goroutines. */
    void (*add_goroutine_call)(const struct holders *holders, struct thread_record *thread,
                               const struct socket_call *call);
    /* NULL until roots_begin(). */
    struct references *references;
    struct stint_work *stint_work;
    struct background *background;
    struct pile_ups *pile_ups;
    struct worker_list *workers;
    struct usual_times *usual_times;
};

enum call_kind {
    CALL_READ,
    CALL_SEND,
    CALL_REPLY, /* a send after which the task no longer holds the request */
};

/* A read or a send on a traced socket. */
struct socket_call {
    struct span span;       /* the caller gives only its start */
    uint64_t serial;        /* of the message that its bytes belong to */
    const char *ahead_name; /* what to call it when others queue behind it */
    struct request_ref
        request;           /* the one being served: that message, or the one it is a call for */
    const char *address;   /* of the service, ours or the one that is called */
    const char *operation; /* of a request that it reads or answers; may be NULL */
    uint32_t age_us;       /* a read: since the data was ready; a reply: since the request's read */
    uint16_t ordered_port; /* the client's, where it serves a protocol whose replies keep order */
    uint8_t kind;          /* enum call_kind */
    uint8_t made_as; /* the same; `kind` becomes a reply if another task answers the request */
    bool is_served;  /* it reads or answers a request, rather than calls a service */
    bool is_handed;  /* a reply to a request that another thread read */
};

static inline int64_t ready_time(const struct socket_call *read)
{
    return read->span.start_ns - read->age_us * MICROSECOND;
}

/* How long a task took over one request. It keeps a few, further apart the longer it has run. */
#define SERVICE_TIMES 16
struct service_time {
    struct span span;
    int64_t first_ns; /* when the task's first was taken */
};

void holders_add_call(struct holders *holders, uint32_t tid, uint32_t pid, uint16_t cpu,
                      struct socket_call call);

/* The request that an account is about. */
struct held_request {
    const struct holders *holders;
    uint64_t serial;
    const struct waits *waits;
    bool is_for_any_worker; /* its socket is bound to no one thread */
};

/* Where a request may have waited for its task to finish other work. */
enum queue {
    QUEUE_NONE,
    QUEUE_ACCEPT,
    QUEUE_SOCKET,
    QUEUE_LOOP, /* between one task's read and its own send */
    QUEUE_POOL, /* between one task's read and another's send */
};

/* One entry of an account. */
struct holding {
    enum holding_kind {
        HELD_BY_TASK,       /* the task had this request and no other */
        HELD_AMONG_OTHERS,  /* the task stayed awake, and had other messages too */
        HELD_BEHIND_OTHERS, /* it lay unread while the task served other messages */
        HELD_UNPROVEN,      /* somewhere in the task's process */
        HELD_UPSTREAM,      /* by the service at `address`, which the task called */
    } kind;
    uint64_t task;
    struct span span;
    const char *address;
    enum queue queue;
    uint64_t giver; /* QUEUE_POOL: the task that read it */
};
