#include "requests/traced/unread.h"

#include <stdlib.h>

struct unread *unread_add(struct unread_queue *queue, uint32_t limit)
{
    if (queue->count >= limit)
        return NULL;
    if (queue->count == queue->capacity) {
        uint32_t capacity = queue->capacity ? 2 * queue->capacity : 1;
        struct unread *items = malloc(capacity * sizeof(*items));
        if (!items)
            return NULL;
        for (uint32_t i = 0; i < queue->count; i++)
            items[i] = *unread_at(queue, i);
        free(queue->items);
        *queue = (struct unread_queue){items, 0, queue->count, capacity, queue->has_holes};
    }
    return unread_at(queue, queue->count++);
}

void unread_drop(struct unread_queue *queue, uint32_t count)
{
    queue->first += count;
    queue->count -= count;
    queue->has_holes &= queue->count > 0;
}

/*
 * Unless it is known to be one message, the wait is timed from the packet that ended the sender's
 * first write in the range: later ones only joined data that was already waiting.
 */
void unread_stamp(const struct unread_queue *queue, struct byte_range range, bool is_one_message,
                  struct inbound *read)
{
    bool is_whole = false;
    read->first = read->last = (struct arrival){0};
    read->position = range.start;
    read->bytes = range.end - range.start;
    read->newest_ns = read->repair_ns = 0;
    read->ends_write = read->is_batch = false;
    for (uint32_t i = 0; i < queue->count; i++) {
        const struct unread *unread = unread_at(queue, i);
        if (unread->start >= range.end) {
            if (!queue->has_holes)
                break;
        } else if (unread->end > range.start) {
            if (!arrival_start(&read->first))
                read->first = unread->arrival;
            if (!is_whole || unread->fills_hole)
                read->last = unread->arrival;
            read->newest_ns = arrival_start(&unread->arrival);
            read->repair_ns += unread->repair_ns;
            read->ends_write |= unread->is_pushed && unread->end == range.end;
            read->is_batch |= is_whole;
            read->is_marked |= unread->is_marked;
            is_whole |= unread->is_pushed && !is_one_message;
        } else if (unread->fills_hole && arrival_start(&read->first)) {
            /* The range waited behind this hole until a retransmit filled it. */
            read->last = unread->arrival;
            read->repair_ns += unread->repair_ns;
        }
    }
    read->starved_ns = read->newest_ns - arrival_start(&read->first);
}

void unread_consume(struct unread_queue *queue, uint64_t end)
{
    uint32_t finished = 0;
    for (uint32_t i = 0; i < queue->count; i++) {
        struct unread *unread = unread_at(queue, i);
        if (unread->start < end)
            unread->repair_ns = 0; /* it counts once */
        else if (!queue->has_holes)
            break;
        finished += i == finished && unread->end <= end;
    }
    unread_drop(queue, finished);
}
