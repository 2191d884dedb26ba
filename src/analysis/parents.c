#include "analysis/parents.h"

#include <stdlib.h>
#include <string.h>

#include "analysis/chain.h"

/* Serials rise by one for each request, so those within reach of each other have their own slots.
 */
#define SLOTS (4 * PARENT_REACH)

struct parents {
    struct sink next;
    uint64_t messages;
    size_t first, count;
    struct record waiting[PARENT_REACH]; /* the messages are its own */
    struct numbered_request {
        uint64_t serial, number;
    } requests[SLOTS];
};

struct parents *parents_new(struct sink next)
{
    struct parents *parents = calloc(1, sizeof(*parents));
    if (parents)
        parents->next = next;
    return parents;
}

static bool has_parent(const struct message *message)
{
    return message->on_behalf_of && message->origin.kind != KIND_SERVED &&
           !message_is_only_link(message);
}

/* Sends on the oldest record, unless it is a call that can wait for its request. */
static bool release_first(struct parents *parents, bool may_wait)
{
    const struct record *record = &parents->waiting[parents->first];
    struct message *message =
        record->type == RECORD_MESSAGE ? (struct message *)record->message : NULL;
    if (message && has_parent(message)) {
        const struct numbered_request *request = &parents->requests[message->on_behalf_of % SLOTS];
        if (request->serial == message->on_behalf_of)
            message->parent = request->number;
        else if (may_wait)
            return false;
    }
    parents->next.put(parents->next.context, record);
    free(message);
    parents->first = (parents->first + 1) % PARENT_REACH;
    parents->count--;
    return true;
}

static void release_all(struct parents *parents)
{
    while (parents->count)
        release_first(parents, false);
}

void parents_flush(struct parents *parents)
{
    release_all(parents);
    memset(parents->requests, 0, sizeof(parents->requests));
}

void parents_free(struct parents *parents)
{
    free(parents);
}

void parents_put(void *context, const struct record *record)
{
    struct parents *parents = context;
    const struct message *message = record->type == RECORD_MESSAGE ? record->message : NULL;
    if (message && !message_is_only_link(message)) {
        parents->messages++;
        if (message->on_behalf_of && !has_parent(message))
            parents->requests[message->on_behalf_of % SLOTS] =
                (struct numbered_request){message->on_behalf_of, parents->messages};
    }
    /* The other records only borrow their text, and their place among the messages is no matter. */
    bool keeps_place = message || record->type == RECORD_CLOCK || record->type == RECORD_TALLY;
    struct record kept = *record;
    if (!keeps_place || (!parents->count && !(message && has_parent(message)))) {
        parents->next.put(parents->next.context, record);
    } else if (message && !(kept.message = message_duplicate(message))) {
        release_all(parents);
        parents->next.put(parents->next.context, record);
    } else {
        parents->waiting[(parents->first + parents->count++) % PARENT_REACH] = kept;
        while (parents->count && release_first(parents, parents->count < PARENT_REACH))
            continue;
    }
}
