/* A timed message and the evidence about it. Recordings store these numbers: only append. */
#pragma once

#include "model/cause.h"
#include "model/flow.h"
#include "model/operation.h"
#include "model/stage.h"
#include "model/stream.h"

#define MESSAGE_STAGES_MAX 40
#define MESSAGE_EVIDENCE_MAX 24
/* Of a run's serials. Above them, a joined recording's have its place in the join, from 1. */
#define SERIAL_BITS 56
/* Limits on outside input, which keep all arithmetic on times inside 64 bits. */
#define DURATION_MAX (INT64_C(1) << 52)                  /* 52 days */
#define TIME_MAX ((INT64_C(1) << 62) - 2 * DURATION_MAX) /* the year 2115 */

enum message_kind {
    KIND_UNKNOWN, /* from a later release */
    KIND_ROUNDTRIP,
    KIND_SERVED,
    KIND_CALLED,
    KIND_RECEIVED,
    KIND_SENT,
    KIND_REACTED,
    KIND_SPAN,
    KIND_GAP,
    KIND_COUNT,
};

enum outcome {
    OUTCOME_UNKNOWN,
    OUTCOME_OK,
    OUTCOME_CLOSED,
    OUTCOME_RESET,
    OUTCOME_PENDING,
    OUTCOME_COUNT,
};

/* How a request was matched with its reply. */
enum link {
    LINK_NONE,
    LINK_EXACT,
    LINK_TURN,
    LINK_GUESSED,
    LINK_THREAD,    /* the last input that the sending thread read */
    LINK_AMBIGUOUS, /* the same, where that read took several */
    LINK_COUNT,
};

/* The culprit of a delay that the measuring itself made. */
#define CULPRIT_GIL "the GIL"
#define CULPRIT_SELF "whylate"
/* In place of a culprit, in a STAGE_UNATTRIBUTED stage. */
#define CULPRIT_UNATTRIBUTED "unattributed"

struct culprit {
    const char *name; /* NULL when there is none to name */
    uint32_t pid;     /* 0 unless it is a task */
};

enum evidence_flag {
    EVIDENCE_ESTIMATED = 1 << 0,
    EVIDENCE_ON_PEER = 1 << 1,
    /* Set by readers, on evidence whose recording left these parts out. */
    EVIDENCE_NO_CULPRIT = 1 << 2,
    EVIDENCE_NO_WINDOW = 1 << 3,
    /* The message only waited behind this: it is what its thread, or pool, did meanwhile. */
    EVIDENCE_INHERITED = 1 << 4,
};

/* The thread that ended a sleep, and what it mostly did while the sleep lasted. */
struct lock_holder {
    const char *comm;
    const char *stack;
    uint32_t pid, tid; /* 0 for none */
    uint8_t cause, reason;
    struct culprit culprit;
};

/* `ns` of one stage went to `cause`, somewhere inside the window. */
struct evidence {
    uint8_t cause;  /* enum cause */
    uint8_t reason; /* enum reason */
    uint8_t flags;  /* enum evidence_flag */
    uint8_t stage;  /* an index into the message's stages */
    int32_t cpu;    /* -1 when unknown */
    uint32_t tid;
    int64_t ns;
    int64_t start_ns, end_ns; /* on the recording host's clock */
    struct culprit culprit;
    const char *stack; /* frames, innermost first, a line each; NULL for none */
    /*
     * The serial of an earlier message that explains this further, or 0: the one that it waited
     * behind, its holder's, or for `upstream` the one that served the call.
     */
    uint64_t other;
    uint32_t workers; /* inherited from a pool: so many were all busy */
    struct lock_holder holder;
};

/* What a message shares with its neighbours. Zero it whole: it is compared as bytes. */
struct origin {
    const char *service; /* its baseline's name: a server, a port or a span */
    struct flow flow;
    uint32_t kind; /* enum message_kind */
    uint32_t pid, tid;
};

enum message_flag {
    /* Events that could explain it were lost, so it gets no cause. */
    MESSAGE_EVIDENCE_LOST = 1 << 0,
    MESSAGE_HAS_ID = 1 << 1,
    /* Whether it has evidence depended on its time, so baselines learn only its stages. */
    MESSAGE_UNSAMPLED = 1 << 2,
    /* It was also on time when it was recorded, so no evidence was looked for. */
    MESSAGE_EVIDENCE_SKIPPED = 1 << 3,
};

/* Strings are borrowed, and live as long as the run. */
struct message {
    struct origin origin;
    int64_t start_ns;  /* CLOCK_MONOTONIC */
    int64_t total_ns;  /* exactly the sum of the stages */
    int64_t bound_ns;  /* the possible error of its STAGE_BOUNDED stages */
    uint64_t sequence; /* its place in the flow: a message number or a first byte */
    uint64_t id;       /* the program's own, with MESSAGE_HAS_ID */
    uint64_t serial;   /* unique in its run, where others' evidence may refer to it; else 0 */
    /*
     * Of a call: the serial of the request that it was made for. That request has its own serial
     * here, whether or not it has one above. Else 0.
     */
    uint64_t on_behalf_of;
    uint64_t parent; /* that request's number, or 0; only analysis/parents.c sets it */
    uint64_t bytes, reply_bytes;
    struct stream_place place;
    struct operation operation;
    uint8_t outcome; /* enum outcome */
    uint8_t link;    /* enum link */
    uint8_t flags;   /* enum message_flag */
    uint8_t stage_count, evidence_count;
    struct stage stages[MESSAGE_STAGES_MAX];
    struct evidence evidence[MESSAGE_EVIDENCE_MAX];
};

struct kind_info {
    const char *name;
    const char *one, *many; /* for people */
};

const struct kind_info *kind_info(enum message_kind kind);
const char *outcome_name(enum outcome outcome);
/* NULL for none. */
const char *link_name(enum link link);

/* Clears all but the unused parts of the arrays. */
void message_reset(struct message *message);
void message_copy(struct message *to, const struct message *from);
/* A copy with no room for more evidence, to release with free(). NULL when memory runs out. */
struct message *message_duplicate(const struct message *message);
/* Makes it a span: one `app` stage, all spent by that thread. */
void message_set_span(struct message *span, const char *name, uint32_t pid, uint32_t tid,
                      int64_t start_ns, int64_t ns);
/* Appends a stage, adds its time to the total, and returns its index. */
uint8_t message_add_stage(struct message *message, struct stage stage);
/* Adds to an earlier piece of the same kind. When full, the smallest piece gives way. */
void message_add_evidence(struct message *message, const struct evidence *evidence);

/* Moves it, with its evidence, to another clock. */
void message_shift(struct message *message, int64_t offset_ns);

/* The bytes that it uses up to its last stage: all but its evidence. */
static inline size_t message_head_size(const struct message *message)
{
    return offsetof(struct message, stages) + message->stage_count * sizeof(struct stage);
}

static inline int64_t message_end(const struct message *message)
{
    return message->start_ns + message->total_ns;
}

/*
 * Its request and reply may not belong together, so its time may be nobody's wait. An ambiguous
 * reaction is no guess: whichever input it answers waited at least that long.
 */
static inline bool message_is_guessed(const struct message *message)
{
    return message->link == LINK_GUESSED;
}

/*
 * False for a packet, row or write that has one stamp, and a request that was the last thing seen.
 * Its total is then no measured time: it is 0, or only a delay that showed anyway, by a retransmit
 * or against a feed's regular pace.
 */
bool message_is_timed(const struct message *message);

/* Whether its total is a figure to show: a time, or such a delay. */
static inline bool message_has_total(const struct message *message)
{
    return message->total_ns > 0 || message_is_timed(message);
}

/* It waits by design or sets up a connection, so its time says nothing of its service's speed. */
static inline bool message_is_apart(const struct message *message)
{
    return message->operation.flags & (OPERATION_WAITS | OPERATION_SETS_UP);
}

/* Whether its time is in its service's percentiles. */
static inline bool message_is_in_totals(const struct message *message)
{
    return !message_is_apart(message) && message_is_timed(message);
}

bool same_culprit(const struct culprit *a, const struct culprit *b);
