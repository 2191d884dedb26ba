#include "requests/matchers/turns.h"

#include <stdlib.h>

#include "requests/matchers/multiplexing.h"

/* So many writes in a second with nothing the other way make a stream one-way. */
#define ONE_WAY_PARTS 3
/* A request or reply that grows for so long, in so many messages, is a stream, as of a
 * subscription. */
#define STREAM_NS (5 * SECOND)
#define STREAM_PARTS 16
/* A download or upload pauses less often than this, and keeps its whole time. */
#define STREAM_PART_BYTES 8192
/* For a first request in many parts, which may be a one-way stream. */
#define DOUBTFUL_REPLY_WAIT_NS (10 * SECOND)

/*
 * The current turn is the table's newest open request. Until a connection's first reply, each write
 * is a request of its own, in case the stream is one-way; the reply joins these parts into one.
 * At any other time, at most one request is open.
 */
struct turns {
    struct request_table *table;
    const struct connection_facts *facts;
    struct service_histories *services;
    struct connection_history history;
    struct multiplexing multiplexing;
    bool is_answered, is_one_way;
    bool passed_over; /* UDP: the datagram before the current one got no reply */
    /* Of the request or reply that is growing: */
    int64_t growing_since_ns;
    uint64_t parts; /* between which its sender paused */

    struct current {
        struct turn_pauses pauses[2]; /* by party */
        uint64_t bytes[2];
        uint32_t first_tid, last_tid; /* that wrote the request */
        /* Of a first request's parts, until they are joined: */
        uint32_t writer_changes;
        const struct request *paused_part; /* the last that came after a pause */
    } current;
};

struct turns *turns_new(struct request_table *table, const struct connection_facts *facts,
                        struct service_histories *services, bool is_under_way)
{
    struct turns *turns = malloc(sizeof(*turns));
    if (turns)
        *turns = (struct turns){
            table,
            facts,
            services,
            .history.is_new = facts->is_new && !is_under_way,
            .multiplexing = {.table = table, .may_hold = !facts->is_udp && !facts->takes_turns},
            .is_answered = is_under_way};
    return turns;
}

static struct service_history *service(const struct turns *turns)
{
    return history_of(turns->services, turns->facts->service);
}

/* Whether each turn's certainty is an open question. */
static bool may_doubt(const struct turns *turns)
{
    return !turns->facts->takes_turns && !request_table_is_multiplexed(turns->table);
}

static bool pairs(const struct turns *turns)
{
    return turns->facts->link_mode == LINKING_TURNS ||
           (turns->facts->link_mode == LINKING_AUTO && !request_table_is_multiplexed(turns->table));
}

static bool is_short(const struct turns *turns, uint64_t bytes)
{
    return !turns->facts->is_udp && bytes <= SHORT_BYTES_MAX;
}

/* Whether data with no reply yet is likelier to be a request in parts than a one-way stream. */
static bool may_be_answered(const struct turns *turns)
{
    return !turns->facts->is_udp && !turns->is_one_way &&
           (request_table_open_count(turns->table) < ONE_WAY_PARTS || service(turns)->has_answered);
}

static void judge(struct turns *turns, struct request *turn, struct turn_facts facts)
{
    const struct half *request = &turn->halves[CLIENT], *reply = &turn->halves[SERVER];
    if (!turn->is_paired || !may_doubt(turns))
        return;
    facts.request_bytes = request->bytes;
    facts.reply_bytes = reply->bytes;
    facts.request_pauses = turns->current.pauses[CLIENT];
    facts.reply_pauses = turns->current.pauses[SERVER];
    facts.began_ns = request->first_ns;
    facts.asked_ns = request->last_ns;
    if (reply->has_data) {
        facts.answered_ns = reply->first_ns;
        facts.done_ns = reply->last_ns;
    }
    facts.is_doubted = turn->link == LINK_GUESSED;
    enum certainty certainty = certainty_of(&facts, &turns->history, service(turns));
    turn->is_hidden |=
        certainty == TURN_GOODBYE || (turn->is_resumed && certainty_is_farewell(&facts));
    if (certainty == TURN_GUESSED)
        request_set_link(turn, LINK_GUESSED);
}

/* Unpairs what has had no reply. The newest stays open, since its write may go on. */
static void give_up_pairing(struct turns *turns)
{
    struct request *newest = request_table_newest(turns->table);
    for (struct request *part; (part = request_table_oldest(turns->table)) != newest;) {
        request_set_link(part, LINK_NONE);
        request_close(turns->table, part);
    }
    if (newest && lacks_reply(newest))
        request_set_link(newest, LINK_NONE);
}

/* For `more` that follows a pause: whether the request so far needed no reply. That is a guess. */
static bool restarts(const struct turns *turns, struct request *turn, uint64_t more)
{
    if (!certainty_restarts(service(turns), turn->halves[CLIENT].bytes, more))
        return false;
    request_set_link(turn, LINK_GUESSED);
    return true;
}

/* Returns the whole request; NULL if none is waiting. */
static struct request *join_parts(struct turns *turns)
{
    struct request *whole = request_table_oldest(turns->table);
    turns->is_answered = whole && lacks_reply(whole);
    turns->is_one_way = false;
    if (!turns->is_answered)
        return NULL;
    for (struct request *part; (part = request_table_next(turns->table, whole)) != NULL;)
        request_join(turns->table, whole, part,
                     part == turns->current.paused_part &&
                         restarts(turns, whole, part->halves[CLIENT].bytes));
    for (; turns->current.writer_changes; turns->current.writer_changes--)
        multiplexing_add_overlap(&turns->multiplexing, OVERLAP_HINTED, whole->active_ns);
    return whole;
}

/* The turn that the server's data belongs to, if any. */
static struct request *turn_to_answer(struct turns *turns, const struct chunk *chunk)
{
    struct request *turn = pairs(turns) ? request_resume(turns->table) : NULL;
    if (turn) {
        const struct half *reply = &turn->halves[SERVER];
        turns->current = (struct current){.bytes[SERVER] = reply->bytes};
        turn_pauses_add(&turns->current.pauses[SERVER], reply->bytes,
                        chunk->first_ns - reply->last_ns);
        return turn;
    }
    if (!turns->is_answered && join_parts(turns) && !turns->facts->is_udp)
        service(turns)->has_answered = true;
    turn = request_table_newest(turns->table);
    return turn && turn->is_paired ? turn : NULL;
}

/* The turn that more of the client's data belongs to, if any. */
static struct request *turn_to_extend(struct turns *turns)
{
    struct request *turn = request_table_newest(turns->table);
    if (turns->facts->is_udp) {
        turns->passed_over = turn && lacks_reply(turn);
        give_up_pairing(turns); /* a datagram is a whole message */
    }
    return turn && lacks_reply(turn) && turns->is_answered ? turn : NULL;
}

/* Returns `turn`, or NULL if the half that the chunk would add to has proved to be a stream. */
static struct request *unless_stream(struct turns *turns, struct request *turn,
                                     const struct chunk *chunk)
{
    /* With no parts, it was under way when the framing was lost. */
    if (!turn || !turn->halves[chunk->from].has_data || !turns->parts) {
        turns->growing_since_ns = chunk->now_ns;
        turns->parts = 1;
        return turn;
    }
    turns->parts += chunk->pause_ns > 0;
    if (turns->parts < STREAM_PARTS || chunk->now_ns - turns->growing_since_ns < STREAM_NS ||
        turn->halves[chunk->from].bytes > turns->parts * STREAM_PART_BYTES)
        return turn;
    if (lacks_reply(turn)) {
        request_set_link(turn, LINK_NONE);
        turns->is_one_way = true;
        turns->is_answered = false;
    } else {
        request_set_link(turn, LINK_GUESSED); /* it ends at no boundary of the program's */
    }
    return NULL;
}

/* Threads that write one short request between them are callers of their own. */
static bool are_two_callers(const struct turns *turns, uint32_t tid, uint32_t other_tid)
{
    return tid && other_tid && tid != other_tid && is_short(turns, turns->current.bytes[CLIENT]);
}

/* For the first chunk after the other party's data, which ended at `since_ns`. */
static void check_overlap(struct turns *turns, const struct chunk *chunk, int64_t since_ns)
{
    bool is_udp = turns->facts->is_udp, crossed = chunk->crossing == CROSSING_SEEN;
    if (is_udp ? chunk->from == CLIENT : chunk->crossing == CROSSING_UNKNOWN)
        return;
    bool hinted = crossed || turns->passed_over ||
                  are_two_callers(turns, turns->current.first_tid, turns->current.last_tid);
    multiplexing_add_overlap(&turns->multiplexing,
                             crossed && !is_udp ? OVERLAP_CROSSED
                             : hinted           ? OVERLAP_HINTED
                                                : OVERLAP_NONE,
                             since_ns);
}

/* Returns whether a pause before the chunk may have ended a message. */
static bool note_pause(struct turns *turns, const struct chunk *chunk)
{
    return may_doubt(turns) && turn_pauses_add(&turns->current.pauses[chunk->from],
                                               turns->current.bytes[chunk->from], chunk->pause_ns);
}

/* Returns whether the request's time starts anew. */
static bool go_on(struct turns *turns, struct request *turn, const struct chunk *chunk)
{
    const struct half *request = &turn->halves[CLIENT], *own = &turn->halves[chunk->from];
    if (!own->has_data) {
        check_overlap(turns, chunk, request->last_ns);
        if (chunk->first_ns < request->first_ns)
            request_set_link(turn, LINK_GUESSED); /* it was there before the request */
        return false;
    }
    if (turns->is_answered)
        turns->current.bytes[chunk->from] = own->bytes; /* a send may have written less */
    if (chunk->from == CLIENT && are_two_callers(turns, turns->current.last_tid, chunk->tid))
        multiplexing_add_overlap(&turns->multiplexing, OVERLAP_HINTED, request->last_ns);
    if (is_short(turns, own->bytes))
        multiplexing_add_pause(&turns->multiplexing, chunk->from, chunk->pause_ns, chunk->now_ns);
    return note_pause(turns, chunk) && chunk->from == CLIENT &&
           restarts(turns, turn, chunk->range.end - chunk->range.start);
}

static struct request *open_turn(struct turns *turns, const struct chunk *chunk)
{
    struct request *turn = request_open(
        turns->table, request_table_is_multiplexed(turns->table) ? LINK_GUESSED : LINK_TURN);
    if (turn)
        multiplexing_begin_turn(&turns->multiplexing, chunk->now_ns);
    return turn;
}

static struct request *open_part(struct turns *turns, const struct chunk *chunk)
{
    struct request *part = open_turn(turns, chunk);
    if (!part)
        return NULL;
    part->whole = ref_to(request_table_oldest(turns->table));
    turns->current.writer_changes += are_two_callers(turns, turns->current.last_tid, chunk->tid);
    if (note_pause(turns, chunk))
        turns->current.paused_part = part;
    return part;
}

/* For a chunk that begins something new. */
static void close_current(struct turns *turns, const struct chunk *chunk)
{
    give_up_pairing(turns);
    struct request *last = request_table_newest(turns->table);
    if (!last)
        return;
    request_close(turns->table, last);
    if (!last->is_paired)
        return;
    const struct half *reply = &last->halves[SERVER];
    bool by_request = chunk->from == CLIENT;
    multiplexing_add_sizes(&turns->multiplexing, last->halves[CLIENT].bytes, reply->bytes);
    judge(
        turns, last,
        (struct turn_facts){.ending = by_request ? ENDED_BY_REQUEST : ENDED_IN_SILENCE,
                            .ended_ns = chunk->first_ns,
                            .next_bytes = by_request ? chunk->range.end - chunk->range.start : 0});
}

static struct request *open_next(struct turns *turns, const struct chunk *chunk)
{
    const struct request *last = request_table_newest(turns->table);
    if (chunk->from == CLIENT && last && last->is_paired && !lacks_reply(last))
        check_overlap(turns, chunk, last->halves[SERVER].last_ns);
    bool is_request = chunk->from == CLIENT && pairs(turns) && !turns->is_one_way;
    if (is_request && last && lacks_reply(last))
        return open_part(turns, chunk);
    close_current(turns, chunk);
    turns->current = (struct current){.first_tid = chunk->from == CLIENT ? chunk->tid : 0};
    if (chunk->from == SERVER)
        certainty_add_unasked(&turns->history, chunk->range.end - chunk->range.start,
                              chunk->first_ns);
    return is_request ? open_turn(turns, chunk) : request_open(turns->table, LINK_NONE);
}

static void notice_one_way(struct turns *turns, int64_t now_ns)
{
    size_t parts = request_table_open_count(turns->table);
    if (parts < ONE_WAY_PARTS)
        return;
    int64_t waited_ns = now_ns - request_table_oldest(turns->table)->active_ns;
    if (parts >= TABLE_REQUESTS_MAX ||
        waited_ns >= (service(turns)->has_answered ? STREAM_NS : SILENCE_NS)) {
        turns->is_one_way = true;
        give_up_pairing(turns);
    }
}

void turns_add(struct turns *turns, const struct chunk *chunk)
{
    struct request *turn = request_table_newest(turns->table);
    uint64_t size = chunk->range.end - chunk->range.start;
    bool is_anew = false;
    if (!chunk->continues_write || !turn || !turn->halves[chunk->from].has_data ||
        (chunk->from == CLIENT && turn->halves[SERVER].has_data))
        turn = unless_stream(
            turns, chunk->from == CLIENT ? turn_to_extend(turns) : turn_to_answer(turns, chunk),
            chunk);
    if (!turn)
        turn = open_next(turns, chunk);
    else if (turn->is_paired)
        is_anew = go_on(turns, turn, chunk);
    request_take(turns->table, turn, size, is_anew);
    turns->current.bytes[chunk->from] += size;
    if (chunk->from == CLIENT)
        turns->current.last_tid = chunk->tid;
    notice_one_way(turns, chunk->now_ns);
}

struct request *turns_stop(struct turns *turns, const struct chunk *chunk, bool keeps_current)
{
    struct request *current = keeps_current && !turns->is_answered
                                  ? join_parts(turns)
                                  : request_table_newest(turns->table);
    if (keeps_current && current && lacks_reply(current))
        return current;
    close_current(turns, chunk);
    return NULL;
}

int64_t turns_patience_ns(const struct turns *turns)
{
    const struct request *turn = request_table_newest(turns->table);
    if (!turn || !turn->is_paired || turns->facts->is_udp)
        return SILENCE_NS;
    if (lacks_reply(turn))
        return may_be_answered(turns) ? REPLY_WAIT_NS : DOUBTFUL_REPLY_WAIT_NS;
    return may_doubt(turns) ? certainty_patience_ns(service(turns), turn->halves[SERVER].bytes)
                            : SILENCE_NS;
}

bool turns_expect_replies(const struct turns *turns)
{
    return turns->is_answered || may_be_answered(turns);
}

void turns_end(struct turns *turns, const struct ending *ending)
{
    struct request *first = request_table_oldest(turns->table);
    struct request *last = request_table_newest(turns->table);
    /* Reads that all came from one packet are one request in any case. */
    if (first != last &&
        (may_be_answered(turns) || first->halves[CLIENT].first_ns == last->halves[CLIENT].first_ns))
        last = join_parts(turns);
    else if (first != last || (turns->facts->is_udp && !turns->is_answered))
        give_up_pairing(turns);
    enum turn_ending how = !ending->closed_ns         ? ENDED_IN_SILENCE
                           : ending->closer == CLIENT ? ENDED_BY_CLIENT
                                                      : ENDED_BY_SERVER;
    if (last)
        judge(turns, last,
              (struct turn_facts){.answered_ns = ending->end_ns,
                                  .done_ns = ending->end_ns,
                                  .ending = how,
                                  .ended_ns = ending->closed_ns});
    multiplexing_end(&turns->multiplexing);
}
