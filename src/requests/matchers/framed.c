#include "requests/matchers/framed.h"

#include <stdlib.h>

#include "requests/matchers/pairing.h"

#define NEAR_START KIB

/* What one party sends. */
struct direction {
    struct frame_reader reader;
    enum {
        UNPLACED, /* its next chunk begins a frame */
        IN_STEP,
        LOST,
    } state;
    uint64_t given; /* bytes before this have their owners */
    /* The frame that ends at reader.next, until its last byte has come: */
    struct request_ref owner;
    unsigned flags;
    bool is_in_frame;
    /* Bytes that the reader keeps have gone to the likeliest request, or to none: */
    struct request_ref borrower;
    uint64_t lent;
};

struct framed {
    struct pairing pairing;
    struct direction directions[2];
    uint32_t empty_frames; /* in a row */
    bool looks_deep[2], is_multiplexed, is_proven;
    void *parser_state;
};

static struct request_ref ref_or_none(struct request *request)
{
    return request ? ref_to(request) : (struct request_ref){0};
}

static void free_parser_state(struct framed *framed)
{
    if (framed->parser_state && framed->pairing.parser->clean_up)
        framed->pairing.parser->clean_up(framed->parser_state);
    free(framed->parser_state);
}

/* False if memory runs out. */
static bool use_parser(struct framed *framed, const struct parser *parser)
{
    void *state = calloc(1, max_size(parser->state_size, 1));
    if (!state)
        return false;
    free_parser_state(framed);
    framed->parser_state = state;
    framed->pairing.parser = parser;
    return true;
}

struct framed *framed_new(const struct parser *parser, struct request_table *table,
                          const struct connection_facts *facts, struct naming *naming)
{
    struct framed *framed = calloc(1, sizeof(*framed));
    if (!framed)
        return NULL;
    framed->pairing = (struct pairing){parser, table, facts, .naming = naming};
    if (use_parser(framed, parser))
        return framed;
    free(framed);
    return NULL;
}

void framed_free(struct framed *framed)
{
    if (!framed)
        return;
    free_parser_state(framed);
    buffer_free(&framed->directions[CLIENT].reader.kept);
    buffer_free(&framed->directions[SERVER].reader.kept);
    free(framed);
}

enum parsed framed_resume(struct framed *framed, const struct frame_input *input)
{
    return framed->pairing.parser->resume(framed->parser_state, input);
}

void framed_start(struct framed *framed, struct frame_reader *reader, enum party from,
                  struct request *begun, bool other_is_first, bool was_idle)
{
    bool is_new = reader->is_first, by_id = framed->pairing.parser->answers_by_id;
    for (struct direction *each = framed->directions; each < framed->directions + 2; each++) {
        buffer_free(&each->reader.kept);
        *each = (struct direction){.reader.is_first = other_is_first,
                                   .state = by_id && !is_new ? LOST : UNPLACED};
    }
    framed->pairing.unproven = ref_or_none(begun);
    framed->directions[from] =
        (struct direction){*reader, IN_STEP, .given = reader->next + reader->kept.size,
                           .borrower = framed->pairing.unproven, .lent = reader->kept.size};
    *reader = (struct frame_reader){0};
    framed->pairing.needs_trial = !is_new && !by_id;
    framed->pairing.may_be_full = !was_idle;
    if (is_new)
        request_table_release(framed->pairing.table);
}

/* Gives it the chunk's bytes up to `end`. */
static void give(struct framed *framed, struct request *owner, uint64_t end)
{
    struct direction *direction = &framed->directions[framed->pairing.chunk->from];
    end = end < framed->pairing.chunk->range.end ? end : framed->pairing.chunk->range.end;
    if (end <= direction->given)
        return;
    pairing_give(&framed->pairing, owner, end - direction->given);
    direction->given = end;
}

/* For the chunk's party. With `is_bad`, the bytes were seen and made no sense. */
static enum framing lose(struct framed *framed, struct direction *direction, bool is_bad)
{
    struct pairing *pairing = &framed->pairing;
    uint64_t end = pairing->chunk->range.end;
    uint64_t rest = end > direction->given ? end - direction->given : 0;
    bool is_mistaken = is_bad && !framed->is_proven && pairing->chunk->from == SERVER &&
                       !pairing->parser->answers_by_id;
    if (!is_mistaken)
        pairing_count_loss(pairing, is_bad ? "its bytes broke the protocol or a limit"
                                           : "a boundary lay in bytes that were not seen");
    framed->looks_deep[pairing->chunk->from] |= !is_bad && pairing->chunk->seen_count;
    frame_reader_move_to(&direction->reader, 0);
    *direction = (struct direction){.state = LOST, .given = direction->given + rest};
    if (!pairing->parser->answers_by_id) {
        struct request *turn = pairing_make_turn(pairing, rest);
        if (turn && is_mistaken)
            turn->operation = (struct operation){0};
        return is_mistaken ? FRAMING_MISTAKEN : FRAMING_LOST;
    }
    pairing_give(pairing, NULL, rest);
    pairing_doubt_open(pairing, is_bad);
    framed->is_multiplexed = !pairing->facts->is_udp;
    return is_bad ? FRAMING_LOST : FRAMING_GOES_ON;
}

/* The frame's first bytes came in earlier chunks, before their owner was known. */
static void return_lent(struct framed *framed, struct request *owner, uint64_t frame_size)
{
    enum party from = framed->pairing.chunk->from;
    struct direction *direction = &framed->directions[from];
    struct request *borrower = request_of(direction->borrower); /* this frame may have closed it */
    uint64_t lent = direction->lent, own = frame_size < lent ? frame_size : lent;
    bool is_on_wire = framed->pairing.chunk->layer != LAYER_PLAINTEXT;
    if (borrower && !borrower->is_finished) {
        struct half *half = &borrower->halves[from];
        uint64_t back = min_size(half->bytes, borrower == owner ? lent - own : lent);
        half->bytes -= back;
        half->range.end -= is_on_wire ? back : 0;
        half->has_data = half->bytes > 0;
    }
    if (owner && owner != borrower && own) {
        struct half *half = &owner->halves[from];
        bool is_first = !half->has_data;
        give(framed, owner, direction->reader.next + frame_size);
        if (framed->pairing.run_size)
            pairing_flush(&framed->pairing);
        else
            request_take(framed->pairing.table, owner, 0, false);
        half->range.start = is_first && is_on_wire ? direction->reader.next : half->range.start;
        half->bytes += own;
    }
    direction->borrower = (struct request_ref){0};
    direction->lent = lent - own;
}

/* Nobody waits for a push, so each read or send of one is a message. */
static void open_push(struct framed *framed, struct direction *direction)
{
    struct request *push = request_open(framed->pairing.table, LINK_NONE);
    if (push) {
        push->operation.protocol = (uint8_t)framed->pairing.parser->protocol;
        direction->owner = ref_to(push);
    }
}

/* A reply with no length should end with the connection, but some clients just ask again. */
static void end_endless_reply(struct framed *framed, struct frame *request)
{
    struct direction *replies = &framed->directions[SERVER];
    if (!replies->is_in_frame || replies->reader.next != FRAME_ENDLESS)
        return;
    request->flags |= FRAME_FOLLOWS_REPLY;
    frame_reader_move_to(&replies->reader, 0);
    *replies = (struct direction){.state = UNPLACED};
}

/* False if that is past a limit. */
static bool begin_frame(struct framed *framed, struct direction *direction, struct frame *frame)
{
    struct request *owner;
    if (frame->flags & FRAME_BEGINS)
        end_endless_reply(framed, frame);
    framed->empty_frames = frame->size ? 0 : framed->empty_frames + 1;
    if (framed->empty_frames > TABLE_REQUESTS_MAX ||
        !pairing_begin_frame(&framed->pairing, frame, &owner))
        return false;
    direction->owner = ref_or_none(owner);
    direction->flags = frame->flags;
    direction->is_in_frame = true;
    framed->is_proven |= !(frame->flags & FRAME_PROVES_NOTHING);
    if ((frame->flags & FRAME_PUSHES) && frame->size)
        open_push(framed, direction);
    if (direction->lent)
        return_lent(framed, if_open(direction->owner), frame->size);
    frame_reader_skip(&direction->reader, framed->pairing.chunk, frame->size);
    if (!frame->successor)
        return true;
    pairing_hand_over(&framed->pairing, frame->successor->protocol);
    return use_parser(framed, frame->successor);
}

/* Gives out what the chunk has of the frame. Returns false if the protocol is left with it. */
static bool give_frame(struct framed *framed, struct direction *direction)
{
    bool is_push = direction->flags & FRAME_PUSHES;
    if (is_push && !if_open(direction->owner) &&
        direction->given < framed->pairing.chunk->range.end &&
        direction->given < direction->reader.next)
        open_push(framed, direction);
    struct request *owner = if_open(direction->owner);
    give(framed, owner, direction->reader.next);
    if (owner && is_push)
        pairing_close(&framed->pairing, owner);
    if (direction->reader.next > framed->pairing.chunk->range.end)
        return true;
    direction->is_in_frame = false;
    pairing_end_frame(&framed->pairing, is_push ? NULL : owner, direction->flags);
    framed->is_multiplexed = direction->flags & FRAME_MULTIPLEXES;
    return !(direction->flags & FRAME_LEAVES);
}

static void lend(struct framed *framed, struct direction *direction)
{
    if (!direction->lent)
        direction->borrower = ref_or_none(pairing_guess_owner(&framed->pairing));
    if (framed->pairing.chunk->range.end > direction->given)
        direction->lent += framed->pairing.chunk->range.end - direction->given;
    give(framed, if_open(direction->borrower), UINT64_MAX);
}

/* Asks the parser about the next frame, or with no `frame` whether one starts here. */
static enum parsed ask(struct framed *framed, struct frame_reader *reader, struct frame *frame,
                       bool *is_unseen)
{
    struct frame_input input;
    const struct request *oldest = pairing_awaited(&framed->pairing);
    struct awaited view = {oldest ? oldest->memo : 0, oldest ? oldest->operation.name : NULL};
    while (
        frame_reader_look(reader, framed->pairing.chunk, framed->pairing.facts->is_udp, &input)) {
        input.awaited = oldest ? &view : NULL;
        if (frame)
            *frame = (struct frame){0};
        enum parsed parsed =
            frame ? framed->pairing.parser->parse(framed->parser_state, &input, frame)
                  : framed_resume(framed, &input);
        if (parsed != PARSED_SHORT)
            return parsed;
        if (input.is_cut)
            break;
        if (!frame_reader_keep(reader, framed->pairing.chunk, &input))
            return PARSED_SHORT;
    }
    *is_unseen = true;
    return PARSED_BAD;
}

/* Whether the chunk's party is at a frame again. */
static bool find_frame(struct framed *framed, struct direction *direction)
{
    struct frame_reader *reader = &direction->reader;
    bool is_unseen = false;
    if (!reader->kept.size)
        frame_reader_move_to(reader, direction->given);
    enum parsed parsed = ask(framed, reader, NULL, &is_unseen);
    if (parsed == PARSED_BAD && reader->next < direction->given) {
        frame_reader_move_to(reader, direction->given);
        parsed = ask(framed, reader, NULL, &is_unseen);
    }
    if (parsed == PARSED_BAD)
        frame_reader_move_to(reader, direction->given);
    if (parsed == PARSED_OK) {
        direction->state = IN_STEP;
        direction->lent = direction->given - reader->next;
        return true;
    }
    give(framed, NULL, UINT64_MAX);
    if (framed->pairing.chunk->from == SERVER && parsed == PARSED_BAD)
        pairing_doubt_open(&framed->pairing, false);
    return false;
}

static enum framing read_frames(struct framed *framed, struct direction *direction)
{
    struct frame_reader *reader = &direction->reader;
    const struct chunk *chunk = framed->pairing.chunk;
    for (;;) {
        if (direction->is_in_frame && !give_frame(framed, direction))
            return direction->flags & FRAME_ENCRYPTS ? FRAMING_ENCRYPTED : FRAMING_LEFT;
        if (reader->next >= chunk->range.end)
            return FRAMING_GOES_ON;
        framed->looks_deep[chunk->from] |= reader->next > chunk->range.start + NEAR_START;
        struct frame frame;
        bool is_unseen = false;
        enum parsed parsed = ask(framed, reader, &frame, &is_unseen);
        if (parsed == PARSED_SHORT) {
            lend(framed, direction);
            return FRAMING_GOES_ON;
        }
        if (parsed == PARSED_OK && framed->pairing.facts->is_udp)
            frame.size = chunk->range.end - reader->next;
        if (parsed == PARSED_BAD || !begin_frame(framed, direction, &frame))
            return lose(framed, direction, !is_unseen);
    }
}

enum framing framed_add(struct framed *framed, const struct chunk *chunk)
{
    struct direction *direction = &framed->directions[chunk->from];
    enum framing framing = FRAMING_GOES_ON;
    pairing_begin_chunk(&framed->pairing, chunk);
    if (direction->state == UNPLACED || framed->pairing.facts->is_udp) {
        frame_reader_move_to(&direction->reader, chunk->range.start);
        direction->given = chunk->range.start;
        direction->state = IN_STEP;
    }
    /* The end of a frame that was missed has no time. */
    bool missed_end =
        direction->given < chunk->range.start && direction->reader.next <= chunk->range.start;
    if (direction->given > chunk->range.start)
        request_table_take_again(framed->pairing.table, direction->given);
    else
        direction->given = chunk->range.start;
    if (direction->state == IN_STEP && missed_end)
        framing = lose(framed, direction, false);
    else if (direction->state == IN_STEP || find_frame(framed, direction))
        framing = read_frames(framed, direction);
    pairing_flush(&framed->pairing);
    return framing;
}

uint64_t framed_position(const struct framed *framed, enum party party)
{
    return framed->directions[party].given;
}

bool framed_is_multiplexed(const struct framed *framed)
{
    return framed->is_multiplexed;
}

bool framed_answers_by_id(const struct framed *framed)
{
    return framed->pairing.parser->answers_by_id;
}

bool framed_looks_deep(const struct framed *framed, enum party party)
{
    return framed->looks_deep[party];
}

uint64_t framed_skips_until(const struct framed *framed, enum party party)
{
    const struct direction *direction = &framed->directions[party];
    return direction->is_in_frame ? direction->reader.next : 0;
}

int64_t framed_patience_ns(const struct framed *framed)
{
    return pairing_patience_ns(&framed->pairing);
}

void framed_end(struct framed *framed, const struct ending *ending)
{
    const struct direction *replies = &framed->directions[SERVER];
    pairing_end(&framed->pairing, ending,
                replies->reader.next == UINT64_MAX ? request_of(replies->owner) : NULL);
}
