#include "sources/import/transfer.h"

void transfer_extend(struct transfer *transfer, const struct transfer *more)
{
    transfer->waited_inside_ns += transfer->waited_after_ns + more->waited_inside_ns;
    transfer->waited_after_ns = more->waited_after_ns;
    transfer->last_ns = more->last_ns;
    transfer->met_closed_window |= more->met_closed_window;
    transfer->has_writes |= more->has_writes;
}

void transfer_undo_wait(struct transfer *transfer)
{
    int64_t *waited_ns =
        transfer->waited_after_ns ? &transfer->waited_after_ns : &transfer->waited_inside_ns;
    *waited_ns = transfer->latest_wait_ns ? max_i64(*waited_ns - transfer->latest_wait_ns, 0) : 0;
    transfer->latest_wait_ns = 0;
}

void captured_join(struct request *whole, const struct request *part, enum taking how)
{
    struct transfer *transfer = &((struct captured_request *)whole)->transfers[CLIENT];
    const struct transfer *more = &((const struct captured_request *)part)->transfers[CLIENT];
    if (how == TAKING_ANEW)
        *transfer = *more;
    else
        transfer_extend(transfer, more);
    transfer->has_writes = true;
}

/* Adds a stage that ends at `end_ns`, of which `waited_ns` went to waiting for retransmits. */
static void add_stage(struct message *message, struct stage stage, int64_t end_ns,
                      int64_t waited_ns)
{
    int64_t start_ns = message_end(message);
    stage.ns = clamp_i64(end_ns - start_ns, 0, DURATION_MAX - message->total_ns);
    uint8_t at = message_add_stage(message, stage);
    if (waited_ns > 0)
        message_add_evidence(message, &(struct evidence){.cause = CAUSE_RETRANSMIT,
                                                         .stage = at,
                                                         .cpu = -1,
                                                         .ns = waited_ns,
                                                         .start_ns = start_ns,
                                                         .end_ns = start_ns + stage.ns});
}

static void add_inbound(struct message *message, const struct transfer *transfer)
{
    struct stage rest = {STAGE_RX_REST, STAGE_RX_REST, SIDE_REMOTE,
                         transfer->met_closed_window ? STAGE_HELD : 0, 0};
    if (transfer_end(transfer) > transfer->first_ns)
        add_stage(message, rest, transfer_end(transfer),
                  transfer->waited_inside_ns + transfer->waited_after_ns);
}

/* A capture cannot tell a slow writer from a window that the path or the reader keeps small. */
static void add_outbound(struct message *message, const struct transfer *transfer)
{
    if (transfer->last_ns > transfer->first_ns)
        add_stage(message, (struct stage){STAGE_TX_REST, STAGE_TX_REST, SIDE_UNKNOWN, 0, 0},
                  transfer->last_ns, transfer->waited_inside_ns);
}

static const struct stage away = {STAGE_REMOTE, STAGE_REMOTE, SIDE_REMOTE, 0, 0};

/* What this end sent is done when its last retransmit has left. */
static void add_last_outbound(struct message *message, const struct transfer *transfer)
{
    add_outbound(message, transfer);
    if (transfer->waited_after_ns)
        add_stage(message, away, transfer_end(transfer), transfer->waited_after_ns);
}

static void begin(const struct captured_request *captured, enum message_kind kind, enum party from,
                  struct message *message)
{
    const struct half *half = &captured->request.halves[from];
    message_reset(message);
    message->origin.kind = kind;
    message->origin.service = captured->request.service;
    message->origin.flow = captured->flow;
    message->start_ns = captured->transfers[from].first_ns;
    message->sequence = (uint32_t)half->range.start;
    message->bytes = half->bytes;
    message->operation = captured->request.operation;
}

static void half_message(const struct captured_request *captured, enum party from,
                         struct message *message)
{
    const struct transfer *transfer = &captured->transfers[from];
    begin(captured, from == captured->local ? KIND_SENT : KIND_RECEIVED, from, message);
    /* Only a retransmit is a delay: the time between writes is the program's own pace. */
    if (transfer->has_writes || (!transfer->waited_inside_ns && !transfer->waited_after_ns))
        return;
    if (from == captured->local)
        add_last_outbound(message, transfer);
    else
        add_inbound(message, transfer);
}

static void pair_message(const struct captured_request *captured, struct message *message)
{
    static const struct stage inside = {STAGE_RX_IP, STAGE_TX_QUEUE, SIDE_LOCAL, 0, 0};
    const struct request *pair = &captured->request;
    const struct transfer *request = &captured->transfers[CLIENT];
    const struct transfer *reply = &captured->transfers[SERVER];
    begin(captured, captured->local == SERVER ? KIND_SERVED : KIND_CALLED, CLIENT, message);
    message->reply_bytes = pair->halves[SERVER].bytes;
    message->link = pair->link;
    message->outcome = lacks_reply(pair) || pair->link == LINK_EXACT ? pair->outcome : OUTCOME_OK;

    int64_t answered_ns = lacks_reply(pair) ? pair->end_ns : reply->first_ns;
    if (captured->local == SERVER) {
        add_inbound(message, request);
        add_stage(message, inside, answered_ns, 0);
        add_last_outbound(message, reply);
    } else {
        add_outbound(message, request);
        add_stage(message, away, answered_ns, request->waited_after_ns);
        add_inbound(message, reply);
    }
}

void captured_emit(const struct captured_request *captured, const struct job *job)
{
    const struct request *request = &captured->request;
    struct message message;
    if (request->is_paired) {
        pair_message(captured, &message);
        message.origin.service = request_service(request, job->context->names);
        sink_message(job->sink, &message);
        return;
    }
    for (enum party from = CLIENT; from <= SERVER; from++) {
        if (request->halves[from].has_data) {
            half_message(captured, from, &message);
            sink_message(job->sink, &message);
        }
    }
}
