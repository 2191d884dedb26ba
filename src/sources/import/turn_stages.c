#include "sources/import/turn_stages.h"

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

static void begin(const struct connection *connection, enum message_kind kind,
                  const struct party *from, const struct transfer *first, struct message *message)
{
    const struct party *client = connection->client, *server = connection->server;
    bool at_server = connection->vantage == VANTAGE_SERVER;
    message_reset(message);
    message->origin.kind = kind;
    message->origin.service = connection->service;
    message->origin.flow = (struct flow){(at_server ? server : client)->endpoint,
                                         (at_server ? client : server)->endpoint, TRANSPORT_TCP};
    message->start_ns = first->first_ns;
    message->sequence = first->first_sequence - from->origin;
    message->bytes = first->bytes;
}

/* What this end sent is done when its last retransmit has left. */
static void add_last_outbound(struct message *message, const struct transfer *transfer)
{
    add_outbound(message, transfer);
    if (transfer->waited_after_ns)
        add_stage(message, away, transfer_end(transfer), transfer->waited_after_ns);
}

void turn_stages_make_unpaired(const struct connection *connection, const struct party *from,
                               struct message *message)
{
    bool is_sent = (from == connection->server) == (connection->vantage == VANTAGE_SERVER);
    begin(connection, is_sent ? KIND_SENT : KIND_RECEIVED, from, &from->unpaired, message);
    /* Among writes of one segment, which take no time, any longer one would be a spike. */
    if (!from->unpaired.waited_inside_ns && !from->unpaired.waited_after_ns)
        return;
    if (is_sent)
        add_last_outbound(message, &from->unpaired);
    else
        add_inbound(message, &from->unpaired);
}

void turn_stages_make(const struct connection *connection, struct message *message)
{
    static const struct stage inside = {STAGE_RX_IP, STAGE_TX_QUEUE, SIDE_LOCAL, 0, 0};
    const struct party *client = connection->client, *server = connection->server;
    const struct transfer *request = &client->transfer, *reply = &server->transfer;
    bool at_server = connection->vantage == VANTAGE_SERVER;
    begin(connection, at_server ? KIND_SERVED : KIND_CALLED, client, request, message);
    message->reply_bytes = reply->bytes;
    message->link = LINK_TURN;

    int64_t answered_ns = reply->bytes ? reply->first_ns : connection->now_ns;
    if (at_server) {
        add_inbound(message, request);
        add_stage(message, inside, answered_ns, 0);
        add_last_outbound(message, reply);
    } else {
        add_outbound(message, request);
        add_stage(message, away, answered_ns, request->waited_after_ns);
        add_inbound(message, reply);
    }
}
