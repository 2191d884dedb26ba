/* The packets that a socket holds and nobody has read, oldest first. */
#pragma once

#include "requests/traced/stamps.h"

#define UNREAD_MAX 8192

struct unread {
    struct arrival arrival;
    uint64_t start, end; /* stream positions; for a datagram, 0 and its size */
    int64_t repair_ns;   /* how long the hole that it filled had held up other data */
    bool is_pushed, is_marked, fills_hole;
    uint32_t payload;       /* a datagram's, for payloads_kept() */
    bool is_served;         /* of a datagram: its flow's role */
    struct trace_flow flow; /* a datagram's */
};

/* Zero-initialise, and free() the items. */
struct unread_queue {
    struct unread *items;
    uint32_t first, count, capacity;
    bool has_holes; /* so a stream's packets may be out of order */
};

/* NULL when `limit` are queued already. */
struct unread *unread_add(struct unread_queue *queue, uint32_t limit);
void unread_drop(struct unread_queue *queue, uint32_t count);

static inline struct unread *unread_at(const struct unread_queue *queue, uint32_t index)
{
    return &queue->items[(queue->first + index) & (queue->capacity - 1)];
}

/*
 * Makes `read` that of a range of the stream, with the packets that brought those bytes. With
 * `is_one_message`, it cannot hold several.
 */
void unread_stamp(const struct unread_queue *queue, struct byte_range range, bool is_one_message,
                  struct inbound *read);
/* Forgets the stream's bytes before `end`. */
void unread_consume(struct unread_queue *queue, uint64_t end);
