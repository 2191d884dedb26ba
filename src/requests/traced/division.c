#include "requests/traced/division.h"

#include "requests/traced/reaction.h"

void division_begin(struct division *division, const struct traffic_context *context,
                    struct whole_call call)
{
    division->context = context;
    division->call = call;
    division->was_taken = false;
    division->framed_count = 0;
}

/* False if the request is not framed, or there is no room. */
static bool put_off(struct division *division, struct traced_request *traced)
{
    size_t count = division->framed_count;
    if (!is_exact(traced) || count == ARRAY_SIZE(division->framed))
        return false;
    if (!count || division->framed[count - 1].serial != traced->request.serial)
        division->framed[division->framed_count++] = ref_to(&traced->request);
    return true;
}

static void take_read(struct division *division, struct traced_request *traced,
                      struct byte_range range, enum taking how)
{
    const struct inbound *read = division->call.read;
    struct unread_queue *unread = division->call.unread;
    struct inbound piece;
    if (unread && (range.end - range.start < read->bytes || (read->is_batch && is_exact(traced)))) {
        piece = *read;
        if (!unread->has_holes)
            unread_consume(unread, range.start);
        unread_stamp(unread, range, is_exact(traced), &piece);
        read = &piece;
    }
    inbound_add(&traced->in, read, how);
    if (division->call.is_plaintext) {
        const struct half *half = &traced->request.halves[traced->serves ? CLIENT : SERVER];
        traced->in.position = half->range.start;
        traced->in.bytes = half->bytes;
    }
    if (!read->tid)
        traced->request.is_hidden |= !traced->request.is_paired;
    else if (!put_off(division, traced))
        calls_read(division->context, division->call.socket, read, traced);
}

static void take_send(struct division *division, struct traced_request *traced,
                      struct byte_range range, enum taking how)
{
    const struct outbound *send = division->call.send;
    struct outbound piece;
    if (range.start != send->start) {
        piece = *send;
        piece.start = piece.last_call_start = piece.left_end = range.start;
        send = &piece;
    }
    outbound_add(&traced->out, send, how);
    if (division->context->reactions && how == TAKING_FIRST)
        reactions_link(division->context, traced);
    if (!put_off(division, traced))
        calls_send(division->context, division->call.socket, send, traced, false);
}

void division_take(struct division *division, struct traced_request *traced,
                   struct byte_range range, enum taking how)
{
    division->was_taken = true;
    (division->call.send ? take_send : take_read)(division, traced, range, how);
}

/* A caller may give a call up, and a server may refuse one. */
static void end_reset_calls(const struct division *division, const struct request_table *table)
{
    for (struct request *call = NULL;
         (call = request_table_next(table, call)) != NULL && call->is_closed;)
        if (as_traced(call)->has_own_upstream && lacks_reply(call))
            calls_give_up(division->context, division->call.socket, as_traced(call),
                          call->active_ns);
}

bool division_end(struct division *division, const struct request_table *table, struct line *line)
{
    const struct whole_call *call = &division->call;
    bool has_replies = call->socket->serves == (call->send != NULL);
    size_t answered = 0;
    for (size_t i = 0; i < division->framed_count; i++) {
        struct traced_request *traced = as_traced(request_of(division->framed[i]));
        if (!traced)
            continue;
        if (call->send)
            calls_send(division->context, call->socket, call->send, traced,
                       division->framed_count > 1);
        else
            calls_read(division->context, call->socket, &traced->in, traced);
        if (has_replies && traced->request.is_in_order && traced->request.is_closed &&
            is_exact(traced) && !traced->is_in_line) {
            traced->is_in_line = true;
            division->answered[answered++] = traced;
        }
    }
    line_add_replies(line, division->context->holders, division->answered, answered);
    if (!call->socket->serves)
        end_reset_calls(division, table);
    return division->was_taken;
}
