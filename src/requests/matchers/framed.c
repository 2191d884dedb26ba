#include "requests/matchers/framed.h"

#include <stdlib.h>

#include "requests/table.h"

/* Longer than a resolver goes on asking. */
#define DATAGRAM_WAIT_NS (30 * SECOND)
/*
 * On an old connection, replies may be to requests that we never saw. One reply too many shows
 * that, so the first pairs are held until either of these has passed without one.
 */
#define TRIAL_NS SECOND
#define TRIAL_REPLIES 1024

/* What one party sends. */
struct direction {
    struct frame_reader reader;
    enum {
        UNPLACED,
        IN_STEP,
        LOST
    } state;        /* the first: its next chunk begins a frame */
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
    const struct parser *parser;
    struct request_table *table;
    const struct connection_facts *facts;
    struct naming *naming;
    struct direction directions[2];
    struct request_ref asking;   /* in order: the request that the client has not finished */
    struct request_ref unproven; /* opened for bytes that may turn out to begin no request */
    uint64_t highest_id;
    uint32_t trial_replies; /* still to come */
    uint32_t empty_frames;  /* in a row */
    bool needs_trial, lacked_bytes, has_warned, is_multiplexed;

    const struct chunk *chunk; /* that is being added */
    struct request *run_owner; /* of its latest bytes, which the table has not been told of */
    uint64_t run_size;
    max_align_t parser_state[];
};

struct framed *framed_new(const struct parser *parser, struct request_table *table,
                          const struct connection_facts *facts, struct naming *naming)
{
    struct framed *framed = calloc(1, sizeof(*framed) + parser->state_size);
    if (framed)
        *framed = (struct framed){parser, table, facts, .naming = naming};
    return framed;
}

void framed_free(struct framed *framed)
{
    if (!framed)
        return;
    if (framed->parser->clean_up)
        framed->parser->clean_up(framed->parser_state);
    buffer_free(&framed->directions[CLIENT].reader.kept);
    buffer_free(&framed->directions[SERVER].reader.kept);
    free(framed);
}

enum parsed framed_resume(struct framed *framed, const struct frame_input *input)
{
    return framed->parser->resume(framed->parser_state, input);
}

void framed_start(struct framed *framed, struct frame_reader *reader, enum party from,
                  struct request *begun, bool other_is_first)
{
    bool is_new = reader->is_first, by_id = framed->parser->answers_by_id;
    for (struct direction *each = framed->directions; each < framed->directions + 2; each++) {
        buffer_free(&each->reader.kept);
        *each = (struct direction){.reader.is_first = other_is_first,
                                   .state = by_id && !is_new ? LOST : UNPLACED};
    }
    framed->unproven = begun ? ref_to(begun) : (struct request_ref){0};
    framed->directions[from] =
        (struct direction){*reader, IN_STEP, .given = reader->next + reader->kept.size,
                           .borrower = framed->unproven, .lent = reader->kept.size};
    *reader = (struct frame_reader){0};
    framed->needs_trial = !is_new && !by_id;
    if (is_new)
        request_table_release(framed->table);
}

static struct request *if_open(struct request_ref ref)
{
    struct request *request = request_of(ref);
    return request && !request->is_closed && !request->is_finished ? request : NULL;
}

static struct request *next_open(const struct framed *framed, const struct request *after)
{
    return after ? request_table_next(framed->table, after) : request_table_oldest(framed->table);
}

/* Neighbouring frames of one request are handed over together, as one read or send of its. */
static void flush_run(struct framed *framed)
{
    if (!framed->run_size)
        return;
    request_take(framed->table, framed->run_owner, framed->run_size, false);
    if (framed->run_owner)
        framed->run_owner->halves[framed->chunk->from].end_known = true;
    framed->run_size = 0;
}

/* Gives it the chunk's bytes up to `end`. */
static void give(struct framed *framed, struct request *owner, uint64_t end)
{
    struct direction *direction = &framed->directions[framed->chunk->from];
    end = end < framed->chunk->range.end ? end : framed->chunk->range.end;
    if (end <= direction->given)
        return;
    if (owner != framed->run_owner)
        flush_run(framed);
    framed->run_owner = owner;
    framed->run_size += end - direction->given;
    direction->given = end;
}

static void close_request(struct framed *framed, struct request *request)
{
    flush_run(framed);
    request_close(framed->table, request);
}

static void give_up(struct framed *framed, struct request *request, enum outcome outcome)
{
    request->outcome = (uint8_t)outcome;
    request->end_ns = request->active_ns = framed->chunk->now_ns;
    request->is_hidden |= request->may_have_ended && outcome == OUTCOME_PENDING;
    close_request(framed, request);
}

static void leave_out(struct framed *framed, struct request *request)
{
    request->is_hidden = true;
    close_request(framed, request);
}

static void count_loss(struct framed *framed, const char *why)
{
    const struct connection_facts *facts = framed->facts;
    int64_t now_ns = framed->chunk->now_ns;
    sink_tally(facts->sink, (struct tally_window){TALLY_FRAMING_LOST, 1, now_ns, now_ns});
    if (!framed->has_warned)
        sink_note(facts->sink, NOTE_WARNING,
                  "the %s framing of %s was lost where %s; until it was found again, %s",
                  protocol_name(framed->parser->protocol), facts->service, why,
                  framed->parser->answers_by_id ? "requests were left out"
                                                : "whole turns were timed");
    framed->has_warned = true;
}

/* Makes one turn of the open requests, and gives it the rest of the chunk. */
static void join_into_turn(struct framed *framed)
{
    struct request *turn = NULL;
    flush_run(framed);
    for (struct request *part = next_open(framed, NULL), *next; part; part = next) {
        next = next_open(framed, part);
        if (!part->is_paired) {
            close_request(framed, part);
        } else if (!turn) {
            turn = part;
        } else {
            if (part->operation.name != turn->operation.name)
                turn->operation.name = NULL;
            turn->operation.flags |= part->operation.flags & OPERATION_WAITS;
            request_join(framed->table, turn, part, false);
        }
    }
    if (framed->chunk->from == CLIENT && turn && turn != request_of(framed->asking))
        turn->operation.name = NULL; /* what was not seen is another request */
    if (framed->chunk->from == CLIENT && !turn &&
        framed->directions[CLIENT].given < framed->chunk->range.end)
        turn = request_open(framed->table, LINK_TURN);
    if (turn) {
        request_set_link(turn, LINK_TURN);
        turn->operation.protocol = (uint8_t)framed->parser->protocol;
    }
    give(framed, turn, UINT64_MAX);
}

static void drop_unproven(struct framed *framed)
{
    if (if_open(framed->unproven))
        leave_out(framed, framed->unproven.request);
    framed->unproven = (struct request_ref){0};
}

/* For the chunk's party. With `is_bad`, the bytes were seen and made no sense. */
static enum framing lose(struct framed *framed, bool is_bad)
{
    struct direction *direction = &framed->directions[framed->chunk->from];
    count_loss(framed, is_bad ? "its bytes broke the protocol or a limit"
                              : "a boundary lay in bytes that were not seen");
    framed->lacked_bytes |= !is_bad;
    frame_reader_move_to(&direction->reader, 0);
    *direction = (struct direction){.state = LOST, .given = direction->given};
    if (!framed->parser->answers_by_id) {
        join_into_turn(framed);
        return FRAMING_LOST;
    }
    give(framed, NULL, UINT64_MAX);
    drop_unproven(framed);
    for (struct request *open = next_open(framed, NULL), *next; open; open = next) {
        next = next_open(framed, open);
        open->may_have_ended = true;
        if (is_bad || framed->chunk->now_ns - open->active_ns > DATAGRAM_WAIT_NS)
            leave_out(framed, open);
    }
    framed->is_multiplexed = !framed->facts->is_udp;
    return is_bad ? FRAMING_LOST : FRAMING_GOES_ON;
}

static struct request *with_id(const struct framed *framed, uint64_t id)
{
    struct request *unproven = request_of(framed->unproven);
    struct request *found = request_table_newest(framed->table);
    if (id > framed->highest_id)
        return NULL;
    if (found && found != unproven && found->id == id)
        return found;
    for (found = next_open(framed, NULL); found && (found == unproven || found->id != id);)
        found = next_open(framed, found);
    return found;
}

/* In order: the request that the server's next bytes answer. None was sent after they came. */
static struct request *awaited(struct framed *framed)
{
    struct request *oldest = request_table_oldest(framed->table);
    if (!oldest || !oldest->is_paired || oldest == request_of(framed->unproven))
        return NULL;
    bool is_too_new = framed->chunk->from == SERVER && framed->trial_replies &&
                      framed->chunk->last_ns < oldest->halves[CLIENT].first_ns;
    return is_too_new ? NULL : oldest;
}

static void begin_trial(struct framed *framed)
{
    framed->needs_trial = false;
    framed->trial_replies = TRIAL_REPLIES;
    request_table_hold(framed->table, framed->chunk->now_ns + TRIAL_NS);
}

static void fail_trial(struct framed *framed)
{
    if (request_table_take_back(framed->table))
        count_loss(framed, "replies came to requests that had not been seen");
    begin_trial(framed);
}

/* Whether there is room for another open request. */
static bool make_room(struct framed *framed)
{
    for (struct request *oldest; (oldest = request_table_oldest(framed->table)) != NULL;) {
        bool is_full = request_table_open_count(framed->table) >= TABLE_REQUESTS_MAX;
        bool is_stale = framed->facts->is_udp &&
                        (is_full || framed->chunk->now_ns - oldest->active_ns > DATAGRAM_WAIT_NS);
        if (!is_stale && !(is_full && oldest->may_have_ended))
            return !is_full;
        give_up(framed, oldest, OUTCOME_PENDING);
    }
    return true;
}

/* NULL if there is no room. */
static struct request *begin_request(struct framed *framed, const struct frame *frame)
{
    bool by_id = framed->parser->answers_by_id;
    struct request *before = by_id ? with_id(framed, frame->id) : if_open(framed->asking);
    if (before && by_id && (frame->flags & FRAME_MAY_REPEAT) && before->memo == frame->memo)
        return before;
    if (before && !before->is_paired)
        close_request(framed, before);
    else if (before && by_id)
        give_up(framed, before, OUTCOME_PENDING);
    struct request *request = if_open(framed->unproven);
    if (!request && make_room(framed))
        request = request_open(framed->table, LINK_EXACT);
    if (!request)
        return NULL;
    request_set_link(request, LINK_EXACT);
    request->id = frame->id;
    request->operation.protocol = (uint8_t)framed->parser->protocol;
    framed->highest_id = frame->id > framed->highest_id ? frame->id : framed->highest_id;
    framed->unproven = (struct request_ref){0};
    framed->asking = ref_to(request);
    return request;
}

/* The request that a frame adds to or says something of, if it begins none. */
static struct request *request_under_way(struct framed *framed, const struct frame *frame)
{
    if (framed->parser->answers_by_id)
        return with_id(framed, frame->id);
    if (framed->chunk->from == CLIENT)
        return request_table_newest(framed->table);
    struct request *request = awaited(framed);
    if (!request && framed->trial_replies)
        fail_trial(framed);
    return request;
}

static void describe(struct framed *framed, struct request *request, const struct frame *frame)
{
    struct operation *operation = &request->operation;
    if (frame->name.length || frame->path.length)
        operation->name = naming_operation(framed->naming, framed->facts->service, frame);
    if (frame->status.length)
        operation->status = naming_status(framed->naming, frame->status);
    if (frame->protocol)
        operation->protocol = frame->protocol;
    if (trace_context_is_set(&frame->trace))
        operation->trace = frame->trace;
    if (frame->memo)
        request->memo = frame->memo;
    if (frame->flags & FRAME_NO_REPLY)
        request_set_link(request, LINK_NONE);
    operation->flags |= frame->operation_flags;
    request->is_explained = false;
}

/* The frame's first bytes came in earlier chunks, before their owner was known. */
static void return_lent(struct framed *framed, struct request *owner, uint64_t frame_size)
{
    enum party from = framed->chunk->from;
    struct direction *direction = &framed->directions[from];
    struct request *borrower = if_open(direction->borrower);
    uint64_t lent = direction->lent, own = frame_size < lent ? frame_size : lent;
    if (borrower) {
        struct half *half = &borrower->halves[from];
        uint64_t back = min_size(half->bytes, borrower == owner ? lent - own : lent);
        half->bytes -= back;
        half->range.end -= back;
        half->has_data = half->bytes > 0;
    }
    if (owner && owner != borrower && own) {
        struct half *half = &owner->halves[from];
        bool is_first = !half->has_data;
        give(framed, owner, direction->reader.next + frame_size);
        if (framed->run_size)
            flush_run(framed);
        else
            request_take(framed->table, owner, 0, false);
        half->range.start = is_first ? direction->reader.next : half->range.start;
        half->bytes += own;
    }
    direction->borrower = (struct request_ref){0};
    direction->lent = lent - own;
}

/* Nobody waits for a push, so each read or send of one is a message. */
static void open_push(struct framed *framed, struct direction *direction)
{
    struct request *push = request_open(framed->table, LINK_NONE);
    if (push) {
        push->operation.protocol = (uint8_t)framed->parser->protocol;
        direction->owner = ref_to(push);
    }
}

/* False if that is past a limit. */
static bool begin_frame(struct framed *framed, const struct frame *frame)
{
    struct direction *direction = &framed->directions[framed->chunk->from];
    struct request *request = NULL;
    unsigned flags = frame->flags;
    bool is_request = framed->chunk->from == CLIENT;
    if (is_request && (flags & FRAME_BEGINS)) {
        if (!(request = begin_request(framed, frame)))
            return false;
    } else {
        if (is_request)
            drop_unproven(framed);
        if (!(flags & (FRAME_ASIDE | FRAME_PUSHES)))
            request = request_under_way(framed, frame);
        if (!request && !is_request && !framed->parser->answers_by_id && !(flags & FRAME_ASIDE))
            flags |= FRAME_PUSHES;
    }
    framed->empty_frames = frame->size ? 0 : framed->empty_frames + 1;
    if (framed->empty_frames > TABLE_REQUESTS_MAX)
        return false;
    if (request)
        describe(framed, request, frame);
    if (request && (flags & FRAME_RESETS))
        give_up(framed, request, OUTCOME_RESET);
    else if (request && !is_request && (flags & FRAME_NO_REPLY))
        close_request(framed, request);
    direction->owner = request ? ref_to(request) : (struct request_ref){0};
    direction->flags = flags;
    direction->is_in_frame = true;
    if ((flags & FRAME_PUSHES) && frame->size)
        open_push(framed, direction);
    if (direction->lent)
        return_lent(framed, if_open(direction->owner), frame->size);
    frame_reader_skip(&direction->reader, framed->chunk, frame->size);
    return true;
}

static void give_frame(struct framed *framed, struct direction *direction)
{
    if (direction->flags & FRAME_PUSHES && direction->given < framed->chunk->range.end &&
        !if_open(direction->owner) && direction->given < direction->reader.next)
        open_push(framed, direction);
    struct request *owner = if_open(direction->owner);
    give(framed, owner, direction->reader.next);
    if (owner && (direction->flags & FRAME_PUSHES))
        close_request(framed, owner);
}

static enum framing end_frame(struct framed *framed, struct direction *direction)
{
    struct request *owner = if_open(direction->owner);
    bool is_reply = framed->chunk->from == SERVER;
    direction->is_in_frame = false;
    if (owner && (direction->flags & FRAME_ENDS)) {
        if (is_reply || !owner->is_paired)
            close_request(framed, owner);
        if (!is_reply && owner == request_of(framed->asking))
            framed->asking = (struct request_ref){0};
        if (is_reply && framed->trial_replies && --framed->trial_replies == 0)
            request_table_release(framed->table);
    }
    if (!(direction->flags & FRAME_LEAVES))
        return FRAMING_GOES_ON;
    drop_unproven(framed);
    while ((owner = request_table_oldest(framed->table)) != NULL)
        (owner->is_paired && lacks_reply(owner) ? leave_out : close_request)(framed, owner);
    framed->is_multiplexed = direction->flags & FRAME_MULTIPLEXES;
    return FRAMING_LEFT;
}

/* Gives the start of a frame to its likeliest owner, whose time may begin with it. */
static void lend(struct framed *framed, struct direction *direction)
{
    struct request *borrower = if_open(direction->borrower);
    bool by_id = framed->parser->answers_by_id, is_first = !direction->lent;
    if (is_first && framed->chunk->from == SERVER)
        borrower = by_id ? NULL : awaited(framed);
    else if (is_first && !by_id)
        borrower = if_open(framed->asking);
    if (is_first && framed->chunk->from == CLIENT && !borrower && make_room(framed) &&
        (borrower = request_open(framed->table, LINK_EXACT)) != NULL)
        framed->unproven = ref_to(borrower);
    direction->borrower = borrower ? ref_to(borrower) : (struct request_ref){0};
    if (framed->chunk->range.end > direction->given)
        direction->lent += framed->chunk->range.end - direction->given;
    give(framed, borrower, UINT64_MAX);
}

/* Asks the parser about the next frame, or with no `frame` whether one starts here. */
static enum parsed ask(struct framed *framed, struct frame_reader *reader, struct frame *frame,
                       bool *is_unseen)
{
    struct frame_input input;
    const struct request *oldest = framed->parser->answers_by_id ? NULL : awaited(framed);
    struct awaited view = {oldest ? oldest->memo : 0, oldest ? oldest->operation.name : NULL};
    while (frame_reader_look(reader, framed->chunk, framed->facts->is_udp, &input)) {
        input.awaited = oldest ? &view : NULL;
        if (frame)
            *frame = (struct frame){0};
        enum parsed parsed = frame ? framed->parser->parse(framed->parser_state, &input, frame)
                                   : framed_resume(framed, &input);
        if (parsed != PARSED_SHORT)
            return parsed;
        if (input.is_cut)
            break;
        if (!frame_reader_keep(reader, framed->chunk, &input))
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
    for (struct request *open = NULL; framed->chunk->from == SERVER && parsed == PARSED_BAD &&
                                      (open = next_open(framed, open)) != NULL;)
        open->may_have_ended = true;
    return false;
}

static enum framing read_frames(struct framed *framed, struct direction *direction)
{
    struct frame_reader *reader = &direction->reader;
    const struct chunk *chunk = framed->chunk;
    for (;;) {
        if (direction->is_in_frame) {
            give_frame(framed, direction);
            enum framing framing =
                reader->next > chunk->range.end ? FRAMING_GOES_ON : end_frame(framed, direction);
            if (framing != FRAMING_GOES_ON)
                return framing;
        }
        if (reader->next >= chunk->range.end)
            return FRAMING_GOES_ON;
        struct frame frame;
        bool is_unseen = false;
        enum parsed parsed = ask(framed, reader, &frame, &is_unseen);
        if (parsed == PARSED_SHORT) {
            lend(framed, direction);
            return FRAMING_GOES_ON;
        }
        if (parsed == PARSED_OK && framed->facts->is_udp)
            frame.size = chunk->range.end - reader->next;
        if (parsed == PARSED_BAD || !begin_frame(framed, &frame))
            return lose(framed, !is_unseen);
    }
}

enum framing framed_add(struct framed *framed, const struct chunk *chunk)
{
    struct direction *direction = &framed->directions[chunk->from];
    enum framing framing = FRAMING_GOES_ON;
    framed->chunk = chunk;
    if (framed->needs_trial && chunk->from == CLIENT)
        begin_trial(framed);
    if (framed->trial_replies && !request_table_review(framed->table, chunk->now_ns))
        framed->trial_replies = 0;
    if (direction->state == UNPLACED || framed->facts->is_udp) {
        frame_reader_move_to(&direction->reader, chunk->range.start);
        direction->given = chunk->range.start;
        direction->state = IN_STEP;
    }
    /* The end of a frame that was missed has no time. */
    bool missed_end =
        direction->given < chunk->range.start && direction->reader.next <= chunk->range.start;
    if (direction->given > chunk->range.start)
        request_table_take_again(framed->table, direction->given);
    else
        direction->given = chunk->range.start;
    if (direction->state == IN_STEP && missed_end)
        framing = lose(framed, false);
    else if (direction->state == IN_STEP || find_frame(framed, direction))
        framing = read_frames(framed, direction);
    flush_run(framed);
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

bool framed_lacked_bytes(const struct framed *framed)
{
    return framed->lacked_bytes;
}

int64_t framed_patience_ns(const struct framed *framed)
{
    const struct request *oldest = request_table_oldest(framed->table);
    return !oldest || !oldest->is_paired ? SILENCE_NS
           : framed->facts->is_udp       ? DATAGRAM_WAIT_NS
                                         : REPLY_WAIT_NS;
}

void framed_end(struct framed *framed, const struct ending *ending)
{
    const struct direction *replies = &framed->directions[SERVER];
    for (struct request *open = NULL; (open = next_open(framed, open)) != NULL;) {
        bool ends_with_connection =
            replies->reader.next == UINT64_MAX && open == request_of(replies->owner);
        bool was_abandoned = ending->outcome == OUTCOME_OK;
        if (!open->is_paired || (ends_with_connection && !was_abandoned))
            continue;
        open->is_hidden |=
            was_abandoned || open->may_have_ended || open == request_of(framed->unproven);
        /* A call that streams its reply looks like any other until a second message comes. */
        if (open->operation.protocol == PROTOCOL_GRPC && !lacks_reply(open))
            open->operation.flags |= OPERATION_WAITS;
        open->outcome = (uint8_t)ending->outcome;
        open->end_ns = ending->end_ns;
        open->is_explained = false;
    }
    /* Replies to those may yet come. */
    framed->needs_trial = !framed->parser->answers_by_id;
}
