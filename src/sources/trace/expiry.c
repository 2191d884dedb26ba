#include "sources/trace/expiry.h"

#include <stdlib.h>

#define UNSENT_WAIT_NS (60 * SECOND)
#define CLOSED_KEPT_NS SECOND
#define IDLE_KEPT_NS (120 * SECOND)
/* Stolen time shows at the next tick. */
#define EVIDENCE_LAG_NS (12 * MILLISECOND)

static void explain(struct pairer *pairer, const struct turn *turn, struct message *message)
{
    const struct source_context *context = pairer->context;
    if (turn_explain(turn, pairer->ledger, false, message) &&
        context->may_be_spike(context->sink.context, message))
        turn_explain(turn, pairer->ledger, true, message);
    message->start_ns += pairer->clock_offset_ns;
    for (size_t i = 0; i < message->evidence_count; i++) {
        message->evidence[i].start_ns += pairer->clock_offset_ns;
        message->evidence[i].end_ns += pairer->clock_offset_ns;
    }
}

static void emit_oldest(struct pairer *pairer)
{
    struct turn *turn = pairer->finished;
    pairer->finished = turn->next;
    if (turn->is_marked || !pairer->needs_mark) {
        struct message fresh, *message = turn->explained ? turn->explained : &fresh;
        if (!turn->explained)
            explain(pairer, turn, message);
        if (message->stage_count > 0) {
            sink_message(&pairer->context->sink, message);
            pairer->emitted++;
        }
    }
    pairer_drop_turn(pairer, turn);
}

void expiry_advance(struct pairer *pairer, int64_t now_ns)
{
    while (pairer->finished && pairer->finished->active_ns <= now_ns - EVIDENCE_LAG_NS)
        emit_oldest(pairer);
    /* A turn may wait a second for its end, by when a busy ledger has forgotten it. */
    for (struct conversation *quiet; (quiet = pairer->conversations.oldest) != NULL &&
                                     quiet->active_ns <= now_ns - 4 * EVIDENCE_LAG_NS;) {
        struct turn *turn = quiet->current;
        conversations_list(&pairer->conversations, quiet, false);
        if (!turn || turn_lacks_reply(turn) || !turn_has_all_left(turn))
            continue;
        if (pairer->replies_are_prompt) {
            pairer_end(pairer, quiet, OUTCOME_PENDING, now_ns);
            continue;
        }
        struct message message;
        explain(pairer, turn, &message);
        size_t size =
            offsetof(struct message, evidence) + message.evidence_count * sizeof(struct evidence);
        turn->explained = malloc(size);
        if (turn->explained)
            memcpy(turn->explained, &message, size);
    }
}

struct sweep {
    struct pairer *pairer;
    int64_t now_ns;
    bool is_last;
};

static bool sweep_one(void *context, struct conversation *conversation)
{
    const struct sweep *sweep = context;
    int64_t silent_ns = sweep->now_ns - conversation->active_ns;
    bool gone = sweep->is_last || (conversation->closed_ns && silent_ns >= CLOSED_KEPT_NS);
    /* The rest of its events will not come, so what it has is no message. */
    if (flow_sample_hash(conversation->key.local_port, conversation->key.remote_port) &
        sweep->pairer->skip_mask) {
        while (conversation->turns)
            pairer_drop_turn(sweep->pairer, conversation_take_oldest(conversation));
    }
    if (conversation->early_read && (gone || silent_ns >= SILENCE_NS)) {
        pairer_drop_turn(sweep->pairer, conversation->early_read);
        conversation->early_read = NULL;
    }
    const struct turn *last = conversation->turns ? conversation->last_turn : NULL;
    /* A stream's request is waited for as long as its connection lasts. */
    bool awaits_reply = last && turn_lacks_reply(last) && !conversation->key.is_udp &&
                        conversation->turn_count < ONE_WAY_PARTS;
    if (gone || (last && !awaits_reply &&
                 silent_ns >= (turn_has_all_left(last) ? SILENCE_NS : UNSENT_WAIT_NS)))
        pairer_end(sweep->pairer, conversation,
                   conversation->closing ? conversation->closing : OUTCOME_PENDING,
                   conversation->closed_ns ? conversation->closed_ns : sweep->now_ns);
    int64_t kept_ns =
        conversation->key.is_udp && !conversation->unread.count ? 2 * SILENCE_NS : IDLE_KEPT_NS;
    return gone || (!conversation->turns && !conversation->early_read && silent_ns >= kept_ns);
}

void expiry_sweep(struct pairer *pairer, int64_t now_ns)
{
    conversations_sweep(&pairer->conversations, sweep_one, &(struct sweep){pairer, now_ns, false});
}

void expiry_finish(struct pairer *pairer, int64_t now_ns)
{
    conversations_sweep(&pairer->conversations, sweep_one, &(struct sweep){pairer, now_ns, true});
    conversations_free(&pairer->conversations);
    while (pairer->finished)
        emit_oldest(pairer);
    while (pairer->spare) {
        struct turn *turn = pairer->spare;
        pairer->spare = turn->next;
        free(turn);
    }
}
