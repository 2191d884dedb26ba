#include "requests/table.h"

#include <stdlib.h>
#include <string.h>

#define UNSENT_WAIT_NS (60 * SECOND)
#define HELD_NS_MAX (10 * SECOND)

struct request_table {
    struct request_pool *pool;
    const struct request_source *source;
    void *owner;
    struct connection_facts facts;
    const struct matcher *matcher; /* NULL until the first chunk */
    void *state;

    struct request_list open, closed; /* the second in the order in which their data will leave */
    size_t open_count, closed_count;
    struct request_ref latest[2]; /* by party */
    const struct chunk *chunk;    /* that is being added; its bytes before `taken` have an owner */
    uint64_t taken;
    struct request *lapsed; /* a copy of the last request, if silence ended it */

    struct request *held, *last_held;
    int64_t held_until_ns; /* 0 while nothing is in doubt */
    bool is_multiplexed, is_encrypted;
};

struct request_table *request_table_new(struct request_pool *pool,
                                        const struct connection_facts *facts, void *owner)
{
    struct request_table *table = malloc(sizeof(*table));
    if (table) {
        *table = (struct request_table){pool, request_pool_source(pool), owner, .facts = *facts};
        TAILQ_INIT(&table->open);
        TAILQ_INIT(&table->closed);
    }
    return table;
}

static void unlist(struct request_table *table, struct request *request)
{
    TAILQ_REMOVE(request->is_closed ? &table->closed : &table->open, request, in_list);
    (*(request->is_closed ? &table->closed_count : &table->open_count))--;
}

static void drop(struct request_table *table, struct request *request)
{
    unlist(table, request);
    request_pool_drop(table->pool, request);
}

static void forget_lapsed(struct request_table *table)
{
    free(table->lapsed);
    table->lapsed = NULL;
}

void request_table_free(struct request_table *table)
{
    if (!table)
        return;
    request_table_release(table);
    for (struct request *request; (request = request_table_next(table, NULL)) != NULL;)
        drop(table, request);
    free(table->lapsed);
    if (table->matcher && table->matcher->clean_up)
        table->matcher->clean_up(table->state);
    free(table->state);
    free(table);
}

/* As a record of TLS's handshake or data does. */
static bool tls_may_begin(const uint8_t *bytes)
{
    return bytes[1] == 3 && bytes[2] == 3 && (bytes[0] == 22 || bytes[0] == 23);
}

void request_table_add(struct request_table *table, const struct chunk *chunk)
{
    if (!table->state) {
        void *shared;
        const struct matcher *matcher = request_pool_matcher(table->pool, &shared);
        if (!(table->state = calloc(1, matcher->state_size)))
            return;
        table->matcher = matcher;
        matcher->begin(table->state, shared, table, &table->facts);
    }
    table->chunk = chunk;
    if (table->facts.offers_tls && chunk->seen_count && chunk->seen->size > 2)
        table->is_encrypted |= !chunk->seen->offset && tls_may_begin(chunk->seen->bytes);
    table->taken = chunk->range.start;
    table->matcher->add(table->state, chunk);
}

struct request *request_open(struct request_table *table, enum link link)
{
    struct request *request = request_pool_get(table->pool, table->facts.service, link);
    forget_lapsed(table);
    if (request) {
        TAILQ_INSERT_TAIL(&table->open, request, in_list);
        table->open_count++;
    }
    return request;
}

struct request *request_resume(struct request_table *table)
{
    struct request *lapsed = table->lapsed;
    table->lapsed = NULL;
    struct request *request = lapsed ? request_open(table, LINK_GUESSED) : NULL;
    if (request) {
        memcpy(request->halves, lapsed->halves, sizeof(request->halves));
        memcpy(request + 1, lapsed + 1, table->source->copied_size - sizeof(*request));
        request->is_resumed = true;
    }
    free(lapsed);
    return request;
}

static enum taking extend(struct half *half, const struct half *more, bool restarts)
{
    if (!half->has_data) {
        *half = *more;
        return TAKING_FIRST;
    }
    half->range.end = more->range.end;
    half->bytes += more->bytes;
    half->first_ns = restarts ? more->first_ns : half->first_ns;
    half->last_ns = more->last_ns;
    half->end_known = more->end_known;
    return restarts ? TAKING_ANEW : TAKING_MORE;
}

void request_take(struct request_table *table, struct request *request, uint64_t size,
                  bool restarts)
{
    const struct chunk *chunk = table->chunk;
    struct byte_range range = {table->taken, table->taken + size};
    table->taken = range.end;
    table->latest[chunk->from] = request ? ref_to(request) : (struct request_ref){0};
    if (!request)
        return;
    bool end_known = table->facts.is_udp || range.end < chunk->range.end;
    if (chunk->layer == LAYER_PLAINTEXT) {
        /* Nothing in a record can be read before all of it has come. */
        range.start =
            min_size(chunk->wire.start + (range.start - chunk->range.start), chunk->wire.end - 1);
        range.end = chunk->wire.end;
        end_known = true;
    }
    struct half more = {range, size, chunk->first_ns, chunk->last_ns, true, end_known};
    enum taking how = extend(&request->halves[chunk->from], &more, restarts);
    request->active_ns = chunk->now_ns;
    request->is_explained = false;
    table->source->take(table->owner, request, range, how);
}

void request_table_take_again(struct request_table *table, uint64_t end)
{
    const struct chunk *chunk = table->chunk;
    end = end < chunk->range.end ? end : chunk->range.end;
    for (struct request *request = NULL;
         table->taken < end && (request = request_table_next(table, request)) != NULL;) {
        struct half *half = &request->halves[chunk->from];
        struct byte_range range = {half->range.start > table->taken ? half->range.start
                                                                    : table->taken,
                                   half->range.end < end ? half->range.end : end};
        if (!half->has_data || range.start >= range.end)
            continue;
        table->latest[chunk->from] = ref_to(request);
        half->last_ns = chunk->last_ns;
        request->active_ns = chunk->now_ns;
        request->is_explained = false;
        table->source->take(table->owner, request, range, TAKING_MORE);
        table->taken = range.end;
    }
    table->taken = end;
}

void request_join(struct request_table *table, struct request *whole, struct request *part,
                  bool restarts)
{
    table->source->join(whole, part,
                        extend(&whole->halves[CLIENT], &part->halves[CLIENT], restarts));
    whole->active_ns = part->active_ns;
    if (request_of(table->latest[CLIENT]) == part)
        table->latest[CLIENT] = ref_to(whole);
    drop(table, part);
}

void request_table_set_end(struct request_table *table, enum party party, uint64_t end)
{
    struct request *request = request_table_latest(table, party);
    struct half *half = request ? &request->halves[party] : NULL;
    if (!half || half->end_known)
        return;
    if (end + half->bytes < half->range.end)
        end = half->range.end - half->bytes;
    half->bytes += end - half->range.end;
    half->range.end = end;
    half->end_known = true;
}

void request_set_link(struct request *request, enum link link)
{
    request->is_explained &= request->link == link;
    request->link = (uint8_t)link;
    request->is_paired = link != LINK_NONE;
}

void request_close(struct request_table *table, struct request *request)
{
    unlist(table, request);
    request->is_closed = true;
    TAILQ_INSERT_TAIL(&table->closed, request, in_list);
    table->closed_count++;
    for (struct half *half = request->halves; half < request->halves + 2; half++) {
        /* A send call that failed wrote nothing. */
        if (half->has_data && !half->bytes && !table->facts.is_udp) {
            half->has_data = request->is_explained = false;
            request_set_link(request, LINK_NONE);
        }
    }
}

static void withdraw(const struct request_table *table, struct request *request)
{
    if (!request->is_paired || request->link == LINK_EXACT)
        return;
    if (table->facts.link_mode == LINKING_TURNS || request->is_resumed) {
        request_set_link(request, LINK_GUESSED);
    } else {
        request_set_link(request, LINK_NONE);
        request->is_withdrawn = true;
        request->outcome = OUTCOME_OK;
    }
}

static void finish(struct request_table *table, struct request *request)
{
    unlist(table, request);
    request_pool_finish(table->pool, request);
    /* It will have left the cache by the time that a stale reference would be followed. */
    for (struct request_ref *latest = table->latest; latest < table->latest + 2; latest++)
        latest->serial = latest->request == request ? 0 : latest->serial;
    if (table->is_multiplexed)
        withdraw(table, request);
    if (!table->held_until_ns || request->is_hidden)
        return;
    *(table->held ? &table->last_held->next_held : &table->held) = request;
    table->last_held = request;
    if (!request_pool_hold(table->pool, request))
        request_table_release(table);
}

static bool has_left(const struct request_table *table, const struct request *request, bool surely)
{
    return table->source->has_left(table->owner, request, surely);
}

void request_table_settle(struct request_table *table)
{
    for (struct request *oldest;
         (oldest = TAILQ_FIRST(&table->closed)) != NULL &&
         (table->closed_count >= TABLE_REQUESTS_MAX || has_left(table, oldest, false));)
        finish(table, oldest);
}

bool request_table_is_overdue(const struct request_table *table, int64_t silent_ns)
{
    if (silent_ns < SILENCE_NS || !request_table_next(table, NULL))
        return false;
    const struct request *last =
        TAILQ_LAST(table->open_count ? &table->open : &table->closed, request_list);
    if (silent_ns < UNSENT_WAIT_NS && !has_left(table, last, true))
        return false;
    return silent_ns >= table->matcher->patience_ns(table->state);
}

static void keep_lapsed(struct request_table *table)
{
    const struct request *last = request_table_newest(table);
    if (!last || !last->is_paired || last->link == LINK_EXACT || lacks_reply(last) ||
        last->is_resumed || table->facts.is_udp || !has_left(table, last, true))
        return;
    forget_lapsed(table);
    if ((table->lapsed = malloc(table->source->copied_size)) != NULL)
        memcpy(table->lapsed, last, table->source->copied_size);
}

void request_table_end(struct request_table *table, const struct ending *ending, bool may_resume)
{
    if (may_resume)
        keep_lapsed(table);
    if (table->matcher)
        table->matcher->end(table->state, ending);
    for (struct request *request; (request = request_table_next(table, NULL)) != NULL;) {
        if (lacks_reply(request) || !has_left(table, request, true)) {
            request->outcome = (uint8_t)ending->outcome;
            request->end_ns = ending->end_ns;
            request->is_explained = false;
        }
        finish(table, request);
    }
    request_table_release(table);
}

void request_table_abandon(struct request_table *table)
{
    for (struct request *request = request_table_next(table, NULL), *next; request;
         request = next) {
        next = request_table_next(table, request);
        if (lacks_reply(request) || !has_left(table, request, false))
            drop(table, request);
    }
    if (table->matcher)
        table->matcher->end(table->state, &(struct ending){OUTCOME_OK, 0, 0, CLIENT});
    for (struct request *request; (request = request_table_next(table, NULL)) != NULL;)
        finish(table, request);
    request_table_release(table);
    forget_lapsed(table);
}

bool request_table_expects_replies(const struct request_table *table)
{
    return !table->matcher || table->matcher->expects_replies(table->state);
}

enum appetite request_table_appetite(const struct request_table *table, enum party party)
{
    return table->matcher && table->matcher->appetite
               ? table->matcher->appetite(table->state, party)
               : APPETITE_TASTE;
}

uint64_t request_table_skips_until(const struct request_table *table, enum party party)
{
    const struct matcher *matcher = table->matcher;
    return matcher && matcher->skips_until ? matcher->skips_until(table->state, party) : 0;
}

struct request *request_table_latest(const struct request_table *table, enum party party)
{
    return request_of(table->latest[party]);
}

struct request *request_table_next(const struct request_table *table, const struct request *after)
{
    struct request *next = after ? TAILQ_NEXT(after, in_list) : TAILQ_FIRST(&table->closed);
    return next || (after && !after->is_closed) ? next : TAILQ_FIRST(&table->open);
}

struct request *request_table_oldest(const struct request_table *table)
{
    return TAILQ_FIRST(&table->open);
}

struct request *request_table_newest(const struct request_table *table)
{
    return TAILQ_LAST(&table->open, request_list);
}

size_t request_table_open_count(const struct request_table *table)
{
    return table->open_count;
}

void request_table_hold(struct request_table *table, int64_t until_ns)
{
    table->held_until_ns = until_ns;
}

void request_table_release(struct request_table *table)
{
    for (struct request *request; (request = table->held) != NULL;) {
        table->held = request->next_held;
        if (table->is_multiplexed)
            withdraw(table, request);
        request_pool_release(table->pool, request);
    }
    table->held_until_ns = 0;
}

static size_t hide_pair(struct request *request)
{
    bool was_shown = request->link == LINK_EXACT && !request->is_hidden;
    request->is_hidden |= was_shown;
    return was_shown;
}

size_t request_table_take_back(struct request_table *table)
{
    size_t count = 0;
    for (struct request *held = table->held; held; held = held->next_held)
        count += hide_pair(held);
    for (struct request *closed = TAILQ_FIRST(&table->closed); closed;
         closed = TAILQ_NEXT(closed, in_list))
        count += hide_pair(closed);
    request_table_release(table);
    return count;
}

bool request_table_review(struct request_table *table, int64_t now_ns)
{
    if (table->held_until_ns && (now_ns >= table->held_until_ns ||
                                 (table->held && now_ns - table->held->active_ns >= HELD_NS_MAX)))
        request_table_release(table);
    return table->held_until_ns != 0;
}

void request_table_set_multiplexed(struct request_table *table)
{
    if (table->is_multiplexed)
        return;
    table->is_multiplexed = true;
    request_table_release(table);
    sink_note(table->facts.sink, NOTE_WARNING,
              "connections of %s are multiplexed or pipelined: their turns overlap, so %s%s",
              table->facts.service,
              table->facts.link_mode == LINKING_TURNS
                  ? "their request times are guesses, shown apart"
                  : "reads and sends are timed unpaired; --link turns pairs them anyway",
              table->is_encrypted ? ". They are encrypted, and --tls can find their requests" : "");
    if (table->source->on_multiplexed)
        table->source->on_multiplexed(table->owner);
}

bool request_table_is_multiplexed(const struct request_table *table)
{
    return table->is_multiplexed;
}
