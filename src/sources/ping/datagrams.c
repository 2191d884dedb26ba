#include "sources/ping/datagrams.h"

#include <stdlib.h>

#include "base/os.h"
#include "sources/ping/protocol.h"

#define SLOTS_MIN 256
#define OVERDUE_MIN_NS (10 * MILLISECOND)

bool datagrams_init(struct datagrams *datagrams, size_t message_size, size_t depth,
                    int64_t round_trip_ns)
{
    uint64_t slots = SLOTS_MIN;
    while (slots < 2 * depth && slots <= number_mask(message_size))
        slots *= 2;
    *datagrams = (struct datagrams){
        .slots = alloc_touched(slots * sizeof(struct datagram)),
        .slot_mask = slots - 1,
        .wire_mask = number_mask(message_size),
        .round_trip_ns = round_trip_ns,
    };
    return datagrams->slots != NULL;
}

void datagrams_free(struct datagrams *datagrams)
{
    free(datagrams->slots);
}

static struct datagram *slot_of(const struct datagrams *datagrams, uint64_t number)
{
    return &datagrams->slots[number & datagrams->slot_mask];
}

static bool is_out(const struct datagram *datagram)
{
    return datagram->state == DATAGRAM_ACTIVE || datagram->state == DATAGRAM_OVERDUE;
}

static void settle(struct datagrams *datagrams, struct datagram *datagram,
                   enum datagram_state state)
{
    datagrams->active -= datagram->state == DATAGRAM_ACTIVE;
    datagrams->overdue -= datagram->state == DATAGRAM_OVERDUE;
    datagrams->overdue += state == DATAGRAM_OVERDUE;
    datagrams->lost += state == DATAGRAM_LOST;
    datagram->state = state;
}

static bool overtaken(const struct datagrams *datagrams, const struct datagram *datagram)
{
    return datagram->state == DATAGRAM_OVERDUE && datagram->number < datagrams->highest_answered;
}

bool datagrams_choose(struct datagrams *datagrams)
{
    bool crowded = datagrams->overdue > datagrams->slot_mask / 2;
    if (datagrams->active + datagrams->overdue > datagrams->slot_mask && !crowded)
        return false;
    for (uint64_t skip = 0; skip <= datagrams->slot_mask; skip++) {
        const struct datagram *datagram = slot_of(datagrams, datagrams->next + skip);
        if (!is_out(datagram) || (crowded && overtaken(datagrams, datagram))) {
            datagrams->next += skip;
            return true;
        }
    }
    return false;
}

void datagrams_sent(struct datagrams *datagrams, int64_t now_ns)
{
    struct datagram *datagram = slot_of(datagrams, datagrams->next);
    if (is_out(datagram))
        settle(datagrams, datagram, DATAGRAM_LOST);
    *datagram = (struct datagram){datagrams->next, now_ns, DATAGRAM_ACTIVE};
    if (datagrams->active++ == 0)
        datagrams->oldest_active = datagrams->next;
    datagrams->next++;
}

enum reply datagrams_reply(struct datagrams *datagrams, uint64_t wire_number, int64_t now_ns,
                           uint64_t *number)
{
    struct datagram *datagram = slot_of(datagrams, wire_number);
    bool known = datagram->state != DATAGRAM_UNUSED &&
                 (datagram->number & datagrams->wire_mask) == wire_number;
    if (!known && wire_number >= datagrams->next)
        return REPLY_NEVER_SENT;
    if (!known || !is_out(datagram)) {
        datagrams->duplicates += !known || datagram->state == DATAGRAM_ANSWERED;
        return REPLY_STALE;
    }
    settle(datagrams, datagram, DATAGRAM_ANSWERED);
    *number = datagram->number;
    if (*number < datagrams->highest_answered)
        datagrams->reordered++;
    else
        datagrams->highest_answered = *number;
    datagrams->round_trip_ns += (now_ns - datagram->sent_ns - datagrams->round_trip_ns) / 8;
    return REPLY_NEW;
}

void datagrams_age(struct datagrams *datagrams, int64_t now_ns)
{
    int64_t overdue_ns = max_i64(OVERDUE_MIN_NS, 4 * datagrams->round_trip_ns);
    for (; datagrams->active > 0; datagrams->oldest_active++) {
        struct datagram *datagram = slot_of(datagrams, datagrams->oldest_active);
        if (datagram->state != DATAGRAM_ACTIVE || datagram->number != datagrams->oldest_active)
            continue;
        if (now_ns - datagram->sent_ns < overdue_ns)
            break;
        settle(datagrams, datagram, DATAGRAM_OVERDUE);
    }
    /* While nothing newer has been answered, the peer may only be stalled. */
    if (datagrams->overdue == 0 || now_ns < datagrams->next_sweep_ns)
        return;
    datagrams->next_sweep_ns = now_ns + LOST_AFTER_NS / 10;
    for (uint64_t i = 0; i <= datagrams->slot_mask; i++) {
        struct datagram *datagram = &datagrams->slots[i];
        if (overtaken(datagrams, datagram) &&
            now_ns - datagram->sent_ns >= max_i64(LOST_AFTER_NS, overdue_ns))
            settle(datagrams, datagram, DATAGRAM_LOST);
    }
}

void datagrams_give_up(struct datagrams *datagrams)
{
    for (uint64_t i = 0; datagrams->active + datagrams->overdue > 0; i++)
        if (is_out(&datagrams->slots[i]))
            settle(datagrams, &datagrams->slots[i], DATAGRAM_LOST);
}
