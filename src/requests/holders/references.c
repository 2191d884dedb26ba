#include "requests/holders/references.h"

#include <stdlib.h>

#include "base/hash_table.h"

/* A request ends after a second's silence, and may then be held while its pairing is in doubt. */
#define WAIT_MAX_NS (3 * SECOND)
#define WAITING_MAX 8192
#define DEPTH_MAX 32
#define AWAITED_PART_MIN 64
#define REVIEW_NS (20 * MILLISECOND)

/* A message that is referred to and has not been sent, or one that waits for such. */
struct entry {
    struct hash_link link;
    uint64_t serial;
    struct request_ref request; /* until it gives its message */
    struct message *message;    /* while it waits */
    TAILQ_ENTRY(entry) by_age;
    int64_t since_ns;
    uint64_t review; /* the last that looked at it */
    bool is_on_path;
};

struct references {
    const struct sink *sink;
    struct hash_table entries;
    TAILQ_HEAD(, entry) waiting;
    size_t waiting_count;
    uint64_t review;
    int64_t now_ns, reviewed_ns;
};

struct references *references_new(const struct sink *sink)
{
    struct references *references = calloc(1, sizeof(*references));
    if (references) {
        references->sink = sink;
        TAILQ_INIT(&references->waiting);
    }
    return references;
}

static void entry_free(void *entry)
{
    free(((struct entry *)entry)->message);
    free(entry);
}

void references_free(struct references *references)
{
    if (references)
        hash_table_free(&references->entries, entry_free);
    free(references);
}

static struct entry *find(const struct references *references, uint64_t serial)
{
    if (!references->entries.count)
        return NULL;
    struct entry *entry = hash_table_first(&references->entries, (uint32_t)serial);
    while (entry && entry->serial != serial)
        entry = hash_table_next(&entry->link);
    return entry;
}

static struct entry *find_or_add(struct references *references, uint64_t serial)
{
    struct entry *entry = find(references, serial);
    if (!entry && (entry = calloc(1, sizeof(*entry))) != NULL) {
        entry->serial = serial;
        hash_table_add(&references->entries, &entry->link, (uint32_t)serial);
    }
    return entry;
}

uint64_t references_add(struct references *references, struct request_ref request)
{
    struct entry *entry = request_of(request) ? find_or_add(references, request.serial) : NULL;
    if (entry)
        entry->request = request;
    return request.serial;
}

bool references_include(const struct references *references, uint64_t serial)
{
    return find(references, serial) != NULL;
}

static bool is_unsent(const struct entry *entry)
{
    return entry && (entry->message || request_of(entry->request));
}

/* Requests of one batch can each wait behind the other, and the brief wait must give way. */
static struct entry *awaited(const struct references *references, const struct message *message,
                             const struct evidence *piece)
{
    bool is_brief =
        (piece->flags & EVIDENCE_INHERITED) && piece->ns < message->total_ns / AWAITED_PART_MIN;
    return piece->other && !is_brief ? find(references, piece->other) : NULL;
}

/* Sends it after those that it waits for. Returns false if it must wait on. */
/* NOLINTNEXTLINE(misc-no-recursion): at most DEPTH_MAX deep. */
static bool release(struct references *references, struct entry *entry, bool by_force, size_t depth)
{
    struct message *message = entry->message;
    if (entry->is_on_path || !is_unsent(entry))
        return true; /* in a circle, one must go first */
    if (!message || depth == DEPTH_MAX || (entry->review == references->review && !by_force))
        return by_force;
    bool is_free = true;
    entry->review = references->review;
    entry->is_on_path = true;
    for (size_t i = 0; is_free && i < message->evidence_count; i++) {
        struct entry *other = awaited(references, message, &message->evidence[i]);
        is_free = !other || release(references, other, by_force, depth + 1);
    }
    entry->is_on_path = false;
    if (!is_free)
        return false;
    sink_message(references->sink, message);
    free(message);
    entry->message = NULL;
    return true;
}

/* Entries leave the list only here, so that a release never upsets a walk over it. */
static void unlist_if_sent(struct references *references, struct entry *entry)
{
    if (entry->message)
        return;
    TAILQ_REMOVE(&references->waiting, entry, by_age);
    references->waiting_count--;
    entry->since_ns = 0;
}

static bool must_wait(const struct references *references, const struct message *message)
{
    for (size_t i = 0; i < message->evidence_count; i++)
        if (is_unsent(awaited(references, message, &message->evidence[i])))
            return true;
    return false;
}

void references_send(struct references *references, uint64_t serial, struct message *message)
{
    if (references->waiting_count == WAITING_MAX) {
        struct entry *oldest = TAILQ_FIRST(&references->waiting);
        release(references, oldest, true, 0);
        unlist_if_sent(references, oldest);
    }
    struct entry *entry = find(references, serial);
    if (entry) {
        message->serial = serial;
        entry->request = (struct request_ref){0};
    }
    if (!references->entries.count || !must_wait(references, message) ||
        !(entry = find_or_add(references, serial)) ||
        !(entry->message = message_duplicate(message))) {
        sink_message(references->sink, message);
        return;
    }
    entry->since_ns = max_i64(references->now_ns, 1);
    TAILQ_INSERT_TAIL(&references->waiting, entry, by_age);
    references->waiting_count++;
}

static bool free_if_done(void *context, void *each)
{
    const struct entry *entry = each;
    (void)context;
    if (is_unsent(entry) || entry->since_ns)
        return false;
    free(each);
    return true;
}

void references_advance(struct references *references, int64_t now_ns)
{
    references->now_ns = now_ns;
    if (!references->entries.count || now_ns - references->reviewed_ns < REVIEW_NS)
        return;
    references->reviewed_ns = now_ns;
    references->review++;
    for (struct entry *entry = TAILQ_FIRST(&references->waiting), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, by_age);
        release(references, entry, now_ns - entry->since_ns >= WAIT_MAX_NS, 0);
        unlist_if_sent(references, entry);
    }
    hash_table_sweep(&references->entries, free_if_done, NULL);
}
