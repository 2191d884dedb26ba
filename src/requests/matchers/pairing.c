#include "requests/matchers/pairing.h"

/* A request whose end may have been missed is left out after so long a silence. */
#define DOUBTED_WAIT_NS (30 * SECOND)
/*
 * On an old connection, replies may be to requests that we never saw. One reply too many shows
 * that, so the first pairs are held until either of these has passed without one.
 * A pipeline that stays full never shows it, so there the trial fails unless it has run empty.
 */
#define TRIAL_NS SECOND
#define TRIAL_REPLIES 1024
#define TIMES_EMPTY 4

static struct request *next_open(const struct pairing *pairing, const struct request *after)
{
    return after ? request_table_next(pairing->table, after) : request_table_oldest(pairing->table);
}

static void begin_trial(struct pairing *pairing)
{
    pairing->needs_trial = false;
    pairing->trial_replies = TRIAL_REPLIES;
    pairing->trial_began_ns = pairing->chunk->now_ns;
    pairing->answered_ns = 0;
    pairing->times_empty = 0;
    request_table_hold(pairing->table, pairing->chunk->now_ns + TRIAL_NS);
}

static void fail_trial(struct pairing *pairing)
{
    if (request_table_take_back(pairing->table))
        pairing_count_loss(pairing, "replies may have been to requests that were not seen");
    pairing->may_be_full = true;
    begin_trial(pairing);
}

static bool seems_full(const struct pairing *pairing)
{
    return pairing->may_be_full && request_table_oldest(pairing->table);
}

/* Before a client's chunk. With unseen requests ahead, none of ours may be open by mere chance. */
static void look_for_empty(struct pairing *pairing)
{
    if (!request_table_oldest(pairing->table) && pairing->answered_ns &&
        (!pairing->has_queued || ++pairing->times_empty >= TIMES_EMPTY ||
         pairing->chunk->now_ns - pairing->answered_ns > PIPELINE_IDLE_NS))
        pairing->may_be_full = false;
}

/* For when the trial cannot go on. */
static void drop_if_full(struct pairing *pairing)
{
    if (pairing->trial_replies && pairing->answered_ns && seems_full(pairing))
        request_table_take_back(pairing->table);
}

static void count_trial_reply(struct pairing *pairing)
{
    pairing->answered_ns = pairing->chunk->now_ns;
    if (--pairing->trial_replies)
        return;
    if (seems_full(pairing))
        fail_trial(pairing);
    else
        request_table_release(pairing->table);
}

void pairing_begin_chunk(struct pairing *pairing, const struct chunk *chunk)
{
    pairing->chunk = chunk;
    if (pairing->needs_trial && chunk->from == CLIENT) {
        pairing->overlaps = false;
        begin_trial(pairing);
    }
    if (pairing->trial_replies && pairing->may_be_full && chunk->from == CLIENT)
        look_for_empty(pairing);
    /* Early, since the hold also ends by itself. */
    if (pairing->trial_replies && seems_full(pairing) &&
        chunk->now_ns - pairing->trial_began_ns >= TRIAL_NS / 2)
        fail_trial(pairing);
    if (pairing->trial_replies && !request_table_review(pairing->table, chunk->now_ns))
        pairing->trial_replies = 0;
    pairing->overlaps =
        pairing->trial_replies && (pairing->overlaps || chunk->crossing == CROSSING_SEEN);
}

void pairing_flush(struct pairing *pairing)
{
    if (!pairing->run_size)
        return;
    request_take(pairing->table, pairing->run_owner, pairing->run_size, false);
    if (pairing->run_owner)
        pairing->run_owner->halves[pairing->chunk->from].end_known = true;
    pairing->run_size = 0;
}

void pairing_give(struct pairing *pairing, struct request *owner, uint64_t size)
{
    if (owner != pairing->run_owner)
        pairing_flush(pairing);
    pairing->run_owner = owner;
    pairing->run_size += size;
}

void pairing_close(struct pairing *pairing, struct request *request)
{
    pairing_flush(pairing);
    request_close(pairing->table, request);
}

static void give_up(struct pairing *pairing, struct request *request, enum outcome outcome)
{
    request->outcome = (uint8_t)outcome;
    request->end_ns = request->active_ns = pairing->chunk->now_ns;
    request->is_hidden |= request->may_have_ended && outcome == OUTCOME_PENDING;
    pairing_close(pairing, request);
}

static void leave_out(struct pairing *pairing, struct request *request)
{
    request->is_hidden = true;
    pairing_close(pairing, request);
}

static void drop_unproven(struct pairing *pairing)
{
    if (if_open(pairing->unproven))
        leave_out(pairing, pairing->unproven.request);
    pairing->unproven = (struct request_ref){0};
}

/* Replies mostly come for the oldest, and more of a request for the newest. */
static struct request *with_id(const struct pairing *pairing, uint64_t id)
{
    const struct request *unproven = request_of(pairing->unproven);
    struct request *found = request_table_newest(pairing->table);
    if (id > pairing->highest_id)
        return NULL;
    if (found && found != unproven && found->id == id)
        return found;
    for (found = next_open(pairing, NULL); found && (found == unproven || found->id != id);)
        found = next_open(pairing, found);
    return found;
}

struct request *pairing_awaited(const struct pairing *pairing)
{
    const struct chunk *chunk = pairing->chunk;
    struct request *oldest = request_table_oldest(pairing->table);
    if (pairing->parser->answers_by_id || !oldest || !oldest->is_paired ||
        oldest == request_of(pairing->unproven))
        return NULL;
    bool was_sent_later = chunk->from == SERVER && pairing->trial_replies &&
                          chunk->last_ns < oldest->halves[CLIENT].first_ns;
    return was_sent_later ? NULL : oldest;
}

/* NULL if there is no room. */
static struct request *open_request(struct pairing *pairing)
{
    for (struct request *oldest; (oldest = request_table_oldest(pairing->table)) != NULL;) {
        bool is_full = request_table_open_count(pairing->table) >= TABLE_REQUESTS_MAX;
        bool is_old = pairing->chunk->now_ns - oldest->active_ns > DATAGRAM_WAIT_NS;
        if (pairing->facts->is_udp ? is_full || is_old : is_full && oldest->may_have_ended)
            give_up(pairing, oldest, OUTCOME_PENDING);
        else if (is_full)
            return NULL;
        else
            break;
    }
    return request_open(pairing->table, LINK_EXACT);
}

struct request *pairing_guess_owner(struct pairing *pairing)
{
    if (pairing->chunk->from == SERVER)
        return pairing_awaited(pairing);
    struct request *owner = pairing->parser->answers_by_id ? NULL : if_open(pairing->asking);
    if (!owner && (owner = open_request(pairing)) != NULL)
        pairing->unproven = ref_to(owner);
    return owner;
}

/* NULL if there is no room. */
static struct request *begin_request(struct pairing *pairing, const struct frame *frame)
{
    bool by_id = pairing->parser->answers_by_id;
    struct request *before = by_id ? with_id(pairing, frame->id) : if_open(pairing->asking);
    if (before && !before->is_paired)
        pairing_close(pairing, before);
    else if (before && by_id)
        give_up(pairing, before, OUTCOME_PENDING);
    struct request *request = if_open(pairing->unproven);
    if (!request && !(request = open_request(pairing)))
        return NULL;
    pairing->has_queued |= request != request_table_oldest(pairing->table);
    request_set_link(request, LINK_EXACT);
    request->id = frame->id;
    request->is_in_order = !by_id;
    request->operation.protocol = (uint8_t)pairing->parser->protocol;
    pairing->highest_id = frame->id > pairing->highest_id ? frame->id : pairing->highest_id;
    pairing->unproven = (struct request_ref){0};
    pairing->asking = ref_to(request);
    return request;
}

/* For a frame that begins no request. */
static struct request *request_under_way(struct pairing *pairing, struct frame *frame)
{
    if (pairing->chunk->from == CLIENT)
        drop_unproven(pairing);
    if (frame->flags & (FRAME_ASIDE | FRAME_PUSHES))
        return NULL;
    if (pairing->parser->answers_by_id)
        return with_id(pairing, frame->id);
    if (pairing->chunk->from == CLIENT)
        return request_table_newest(pairing->table);
    struct request *request = pairing_awaited(pairing);
    if (!request && pairing->trial_replies)
        fail_trial(pairing);
    frame->flags |= request ? 0 : FRAME_PUSHES;
    return request;
}

static void describe(struct pairing *pairing, struct request *request, const struct frame *frame)
{
    struct operation *operation = &request->operation;
    if (frame->name.length || frame->path.length)
        operation->name = naming_operation(pairing->naming, pairing->facts->service, frame);
    if (frame->status.length)
        operation->status = naming_status(pairing->naming, frame->status);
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

bool pairing_begin_frame(struct pairing *pairing, struct frame *frame, struct request **owner)
{
    bool is_reply = pairing->chunk->from == SERVER;
    /* A retry's bytes go to no request, or the wait for it would pass for time spent in sending. */
    const struct request *asked =
        frame->flags & FRAME_MAY_REPEAT ? with_id(pairing, frame->id) : NULL;
    if (asked && asked->memo == frame->memo)
        frame->flags = FRAME_ASIDE;
    bool begins = !is_reply && (frame->flags & FRAME_BEGINS);
    struct request *answered = frame->flags & FRAME_FOLLOWS_REPLY ? pairing_awaited(pairing) : NULL;
    if (answered)
        pairing_close(pairing, answered);
    struct request *request = *owner =
        begins ? begin_request(pairing, frame) : request_under_way(pairing, frame);
    if (!request)
        return !begins;
    describe(pairing, request, frame);
    if (frame->flags & FRAME_RESETS)
        give_up(pairing, request, OUTCOME_RESET);
    else if (is_reply && (frame->flags & FRAME_NO_REPLY))
        pairing_close(pairing, request);
    *owner = request->is_closed ? NULL : request;
    return true;
}

void pairing_end_frame(struct pairing *pairing, struct request *owner, unsigned flags)
{
    bool is_reply = pairing->chunk->from == SERVER;
    if (owner && (flags & FRAME_ENDS)) {
        if (is_reply || !owner->is_paired)
            pairing_close(pairing, owner);
        if (!is_reply && owner == request_of(pairing->asking))
            pairing->asking = (struct request_ref){0};
        if (is_reply && pairing->trial_replies)
            count_trial_reply(pairing);
    }
    if (!(flags & FRAME_LEAVES))
        return;
    pairing_flush(pairing);
    while ((owner = request_table_oldest(pairing->table)) != NULL)
        (lacks_reply(owner) ? leave_out : pairing_close)(pairing, owner);
}

void pairing_hand_over(struct pairing *pairing, enum protocol protocol)
{
    struct request *awaited = pairing_awaited(pairing);
    if (!awaited)
        return;
    awaited->id = pairing->highest_id = 1;
    awaited->operation.protocol = (uint8_t)protocol;
}

void pairing_count_loss(struct pairing *pairing, const char *why)
{
    const struct connection_facts *facts = pairing->facts;
    int64_t now_ns = pairing->chunk->now_ns;
    sink_tally(facts->sink, (struct tally_window){TALLY_FRAMING_LOST, 1, now_ns, now_ns});
    if (!pairing->has_warned)
        sink_note(facts->sink, NOTE_WARNING,
                  "the %s framing of %s was lost where %s; until it was found again, %s",
                  protocol_name(pairing->parser->protocol), facts->service, why,
                  pairing->parser->answers_by_id ? "requests were left out"
                                                 : "whole turns were timed");
    pairing->has_warned = true;
}

static struct request *join_open(struct pairing *pairing)
{
    struct request *whole = NULL;
    for (struct request *part = next_open(pairing, NULL), *next; part; part = next) {
        next = next_open(pairing, part);
        if (!part->is_paired) {
            pairing_close(pairing, part);
        } else if (!whole) {
            whole = part;
        } else {
            if (part->operation.name != whole->operation.name)
                whole->operation.name = NULL;
            whole->operation.flags |= part->operation.flags & OPERATION_WAITS;
            request_join(pairing->table, whole, part, false);
        }
    }
    return whole;
}

struct request *pairing_make_turn(struct pairing *pairing, uint64_t size)
{
    bool is_request = pairing->chunk->from == CLIENT;
    pairing_flush(pairing);
    drop_if_full(pairing);
    struct request *turn = join_open(pairing);
    if (is_request && turn && turn != request_of(pairing->asking))
        turn->operation.name = NULL; /* what was not seen is another request */
    if (is_request && !turn && size)
        turn = request_open(pairing->table, LINK_TURN);
    if (turn) {
        request_set_link(turn, pairing->overlaps ? LINK_GUESSED : LINK_TURN);
        turn->operation.protocol = (uint8_t)pairing->parser->protocol;
    }
    pairing_give(pairing, turn, size);
    return turn;
}

void pairing_doubt_open(struct pairing *pairing, bool for_good)
{
    for (struct request *open = next_open(pairing, NULL), *next; open; open = next) {
        next = next_open(pairing, open);
        if (for_good || open == request_of(pairing->unproven) ||
            (open->may_have_ended && pairing->chunk->now_ns - open->active_ns > DOUBTED_WAIT_NS))
            leave_out(pairing, open);
        open->may_have_ended = true;
    }
}

int64_t pairing_patience_ns(const struct pairing *pairing)
{
    const struct request *oldest = request_table_oldest(pairing->table);
    return !oldest || !oldest->is_paired ? SILENCE_NS
           : pairing->facts->is_udp      ? DATAGRAM_WAIT_NS
                                         : REPLY_WAIT_NS;
}

void pairing_end(struct pairing *pairing, const struct ending *ending,
                 const struct request *endless)
{
    bool missed_bytes = ending->outcome == OUTCOME_OK;
    drop_if_full(pairing);
    for (struct request *open = NULL; (open = next_open(pairing, open)) != NULL;) {
        if (!open->is_paired || (open == endless && !missed_bytes))
            continue;
        open->is_hidden |=
            missed_bytes || open->may_have_ended || open == request_of(pairing->unproven);
        /* A call that streams its reply looks like any other until a second message comes. */
        if (open->operation.protocol == PROTOCOL_GRPC && !lacks_reply(open))
            open->operation.flags |= OPERATION_WAITS;
        open->outcome = (uint8_t)ending->outcome;
        open->end_ns = ending->end_ns;
        open->is_explained = false;
    }
    /* Replies to those may yet come. */
    pairing->needs_trial = !pairing->parser->answers_by_id;
    pairing->may_be_full = missed_bytes;
}
