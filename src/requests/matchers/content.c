#include "requests/matchers/content.h"

#include <stdlib.h>

#include "protocols/tls.h"
#include "requests/matchers/framed.h"
#include "requests/matchers/pairing.h"
#include "requests/matchers/turns.h"
#include "requests/table.h"

/* Tries at recognising a connection. A write that begins a turn counts as many, any other as 1. */
#define TRIES 512
#define TRIES_FOR_TURN 32
/* What a server sends between a TLS handshake and the first request: tickets, or a greeting. */
#define TICKET_BYTES_MAX (2 * KIB)

struct shared {
    struct naming *naming;
    struct service_histories histories;
};

struct content {
    struct request_table *table;
    const struct connection_facts *facts;
    struct shared *shared;
    struct framed *framed; /* it is kept while the framing is lost */
    struct turns *turns;   /* NULL while there is framing, and before the first chunk */
    bool is_framed;
    bool is_multiplexed;   /* as the last protocol said */
    bool is_decrypted;     /* so it is plaintext that is matched */
    bool is_encrypted;     /* a handshake was seen to end */
    uint64_t ticket_bytes; /* that may yet come */

    /* For recognising: */
    struct frame_reader reader;
    enum party last_from;
    bool is_first[2]; /* the party has sent nothing since the connection, or its protocol, began */
    bool has_sent;
    int tries;
};

static void begin(void *state, void *shared, struct request_table *table,
                  const struct connection_facts *facts)
{
    bool has_protocol = facts->link_mode != LINKING_NONE && !facts->takes_turns;
    *(struct content *)state =
        (struct content){table, facts, shared, .is_first = {facts->is_new, facts->is_new},
                         .tries = has_protocol ? TRIES : 0};
}

static enum parsed try_parser(struct content *content, const struct parser *parser,
                              const struct frame_input *input)
{
    struct shared *shared = content->shared;
    enum parsed parsed =
        input->is_udp && !parser->takes_udp ? PARSED_BAD : parser->recognise(input);
    if (parsed != PARSED_OK)
        return parsed;
    if (!shared->naming && !(shared->naming = naming_new(content->facts->names)))
        return PARSED_BAD;
    struct framed *framed = framed_new(parser, content->table, content->facts, shared->naming);
    parsed = !framed                            ? PARSED_BAD
             : input->is_first || input->is_udp ? PARSED_OK
                                                : framed_resume(framed, input);
    framed_free(parsed == PARSED_OK ? content->framed : framed);
    if (parsed == PARSED_OK)
        content->framed = framed;
    return parsed;
}

static enum parsed try_parsers(struct content *content, const struct frame_input *input)
{
    enum parsed best =
        content->framed && !input->is_udp ? framed_resume(content->framed, input) : PARSED_BAD;
    for (const struct parser *const *parser = all_parsers; *parser && best != PARSED_OK; parser++) {
        enum parsed parsed = try_parser(content, *parser, input);
        best = parsed > best ? parsed : best;
    }
    return best;
}

/* With `may_wait`, the reader keeps bytes that are too few to tell by. */
static bool recognise_from_reader(struct content *content, const struct chunk *chunk, bool may_wait)
{
    struct frame_reader *reader = &content->reader;
    struct frame_input input;
    while (frame_reader_look(reader, chunk, content->facts->is_udp, &input)) {
        enum parsed parsed = try_parsers(content, &input);
        if (parsed == PARSED_OK) {
            /* Only what came before this chunk counts as kept. */
            reader->kept.size =
                reader->next < chunk->range.start ? (size_t)(chunk->range.start - reader->next) : 0;
            return true;
        }
        if (parsed == PARSED_BAD || input.is_cut)
            break;
        if (frame_reader_keep(reader, chunk, &input))
            continue;
        if (may_wait)
            return false;
        break;
    }
    frame_reader_move_to(reader, 0);
    return false;
}

static bool recognise(struct content *content, const struct chunk *chunk)
{
    struct frame_reader *reader = &content->reader;
    bool begins_turn = !content->has_sent || chunk->from != content->last_from;
    if (reader->kept.size && !begins_turn &&
        reader->next + reader->kept.size == chunk->range.start) {
        if (recognise_from_reader(content, chunk, true))
            return true;
        if (reader->kept.size)
            return false;
    }
    frame_reader_move_to(reader, chunk->range.start);
    reader->is_first = content->is_first[chunk->from];
    bool greets = reader->is_first && !content->has_sent;
    if (!chunk->seen_count || (chunk->from == SERVER && !greets))
        return false;
    content->tries -= begins_turn ? TRIES_FOR_TURN : 1;
    return recognise_from_reader(content, chunk, begins_turn);
}

static void start_framing(struct content *content, const struct chunk *chunk)
{
    bool began_before = content->reader.kept.size && chunk->from == CLIENT;
    struct request *begun = content->turns ? turns_stop(content->turns, chunk, began_before) : NULL;
    free(content->turns);
    content->turns = NULL;
    content->is_framed = true;
    framed_start(content->framed, &content->reader, chunk->from, begun,
                 content->is_first[chunk->from == CLIENT ? SERVER : CLIENT],
                 !content->has_sent &&
                     chunk->first_ns - content->facts->watched_ns > PIPELINE_IDLE_NS);
}

static void start_turns(struct content *content, bool is_under_way)
{
    if (content->is_multiplexed)
        request_table_set_multiplexed(content->table);
    content->turns =
        turns_new(content->table, content->facts, &content->shared->histories, is_under_way);
}

static void add_turn(struct content *content, const struct chunk *chunk)
{
    uint64_t size = chunk->range.end - chunk->range.start;
    if (!content->turns)
        start_turns(content, false);
    if (chunk->from == SERVER && size <= content->ticket_bytes) {
        content->ticket_bytes -= size;
        return;
    }
    content->ticket_bytes = 0;
    if (content->turns)
        turns_add(content->turns, chunk);
}

/* The next protocol may begin in the same chunk. Returns whether it does. */
static bool leave_protocol(struct content *content, const struct chunk *chunk)
{
    struct chunk rest = *chunk;
    rest.range.start = framed_position(content->framed, chunk->from);
    rest.seen_count = 0;
    framed_free(content->framed);
    content->framed = NULL;
    content->has_sent = rest.range.start < rest.range.end;
    content->is_first[CLIENT] = content->is_first[SERVER] = content->reader.is_first = true;
    content->is_first[chunk->from] = !content->has_sent;
    frame_reader_move_to(&content->reader, rest.range.start);
    if (content->has_sent && content->tries && recognise_from_reader(content, chunk, true))
        return true;
    if (content->has_sent && content->reader.kept.size)
        request_take(content->table, NULL, rest.range.end - rest.range.start, false);
    else if (content->has_sent)
        add_turn(content, &rest);
    return false;
}

/* Starts again, on plaintext or back on the wire. What has no whole reply yet is left out. */
static void change_layer(struct content *content, bool is_decrypted, bool is_new)
{
    bool is_multiplexed =
        !is_decrypted &&
        (content->is_multiplexed || (content->framed && framed_answers_by_id(content->framed)));
    for (struct request *open; (open = request_table_oldest(content->table)) != NULL;) {
        open->is_hidden |= lacks_reply(open) || content->is_framed;
        request_close(content->table, open);
    }
    framed_free(content->framed);
    free(content->turns);
    buffer_free(&content->reader.kept);
    *content = (struct content){content->table,
                                content->facts,
                                content->shared,
                                .is_multiplexed = is_multiplexed,
                                .is_decrypted = is_decrypted,
                                .last_from = SERVER,
                                .is_first = {is_new, is_new},
                                .has_sent = !is_new,
                                .tries = TRIES};
}

/* Returns whether the chunk is of the layer that is matched. Plaintext begins with a request. */
static bool follow_layer(struct content *content, const struct chunk *chunk)
{
    if (chunk->layer == LAYER_CIPHERTEXT && content->is_decrypted)
        request_table_take_again(content->table, chunk->wire.end);
    else if (content->is_decrypted ? chunk->layer == LAYER_WIRE
                                   : chunk->layer == LAYER_PLAINTEXT && chunk->from == CLIENT)
        change_layer(content, !content->is_decrypted, false);
    return content->is_decrypted == (chunk->layer == LAYER_PLAINTEXT);
}

static void add_frames(struct content *content, const struct chunk *chunk)
{
    for (enum framing framing; (framing = framed_add(content->framed, chunk)) != FRAMING_GOES_ON;
         start_framing(content, chunk)) {
        content->is_framed = false;
        if (framing == FRAMING_ENCRYPTED && chunk->layer == LAYER_CIPHERTEXT) {
            change_layer(content, true, true);
            return;
        }
        content->is_encrypted = framing == FRAMING_ENCRYPTED;
        content->ticket_bytes = content->is_encrypted ? TICKET_BYTES_MAX : 0;
        content->is_multiplexed = framed_is_multiplexed(content->framed);
        bool has_left = framing == FRAMING_LEFT || framing == FRAMING_ENCRYPTED;
        if (framing != FRAMING_MISTAKEN)
            content->tries = framing == FRAMING_ENCRYPTED ? 0 : TRIES;
        if (!has_left)
            start_turns(content, true);
        if (!has_left || !leave_protocol(content, chunk))
            return;
    }
}

static void add(void *state, const struct chunk *chunk)
{
    struct content *content = state;
    if (!follow_layer(content, chunk))
        return;
    if (!content->is_framed && (content->tries > 0 || content->reader.kept.size) &&
        recognise(content, chunk))
        start_framing(content, chunk);
    content->is_first[chunk->from] = false;
    content->has_sent = true;
    content->last_from = chunk->from;
    (content->is_framed ? add_frames : add_turn)(content, chunk);
}

static int64_t patience_ns(void *state)
{
    const struct content *content = state;
    return content->is_framed ? framed_patience_ns(content->framed)
           : content->turns   ? turns_patience_ns(content->turns)
                              : SILENCE_NS;
}

static bool expects_replies(void *state)
{
    const struct content *content = state;
    return !content->turns || turns_expect_replies(content->turns);
}

static enum appetite appetite(void *state, enum party party)
{
    const struct content *content = state;
    if (!content->is_framed && content->tries <= 0)
        return APPETITE_NONE;
    if (!content->framed)
        return APPETITE_TASTE;
    return framed_looks_deep(content->framed, party) ? APPETITE_ALL : APPETITE_HEADS;
}

static uint64_t skips_until(void *state, enum party party)
{
    const struct content *content = state;
    return content->is_framed ? framed_skips_until(content->framed, party) : 0;
}

/* As a connection closes, either party may send an alert, which is no request. */
static void hide_goodbye(struct content *content)
{
    struct request *last = request_table_newest(content->table);
    if (last &&
        tls_is_alert_size(last->halves[last->halves[CLIENT].has_data ? CLIENT : SERVER].bytes) &&
        (!last->halves[SERVER].has_data || tls_is_alert_size(last->halves[SERVER].bytes)))
        last->is_hidden = true;
}

static void end(void *state, const struct ending *ending)
{
    struct content *content = state;
    frame_reader_move_to(&content->reader, 0);
    if (ending->outcome == OUTCOME_OK)
        content->is_first[CLIENT] = content->is_first[SERVER] = false;
    if (content->is_encrypted && ending->closed_ns)
        hide_goodbye(content);
    if (content->is_framed)
        framed_end(content->framed, ending);
    else if (content->turns)
        turns_end(content->turns, ending);
}

static void clean_up(void *state)
{
    struct content *content = state;
    framed_free(content->framed);
    free(content->turns);
    buffer_free(&content->reader.kept);
}

static void clean_up_shared(void *shared)
{
    naming_free(((struct shared *)shared)->naming);
}

enum likeness content_likeness(const uint8_t *bytes, size_t size, uint64_t sent, bool is_udp)
{
    struct frame_input input = {CLIENT,
                                bytes,
                                min_size(size, FRAME_SEEN_MAX),
                                sent,
                                .is_cut = size < sent || size >= FRAME_SEEN_MAX || is_udp,
                                .is_udp = is_udp};
    for (const struct parser *const *parser = all_parsers; *parser && size; parser++) {
        input.from = CLIENT;
        if ((is_udp && !(*parser)->takes_udp) || (*parser)->recognise(&input) != PARSED_OK)
            continue;
        input.from = SERVER;
        return (*parser)->recognise(&input) == PARSED_OK ? UNLIKE_REQUEST
               : (*parser)->has_replies_like_requests    ? LIKE_REQUEST
                                                         : ONLY_REQUEST;
    }
    return UNLIKE_REQUEST;
}

const struct matcher content_matcher = {
    .state_size = sizeof(struct content),
    .shared_size = sizeof(struct shared),
    .begin = begin,
    .add = add,
    .patience_ns = patience_ns,
    .expects_replies = expects_replies,
    .end = end,
    .appetite = appetite,
    .skips_until = skips_until,
    .clean_up = clean_up,
    .clean_up_shared = clean_up_shared,
};
