#include "requests/traced/messages.h"

#include <stdlib.h>

#include "requests/holders/references.h"
#include "requests/traced/calls.h"
#include "requests/traced/consumer.h"
#include "requests/traced/sampling.h"
#include "requests/traced/stages.h"

/* A message may be gone before another refers to it, so those that could matter have serials. */
#define SERIAL_MIN_NS MILLISECOND

/* Only requests may be sent on out of order. */
static bool has_references(const struct traffic_context *context,
                           const struct traced_request *traced)
{
    return context->holders->references && traced->request.is_paired;
}

/* While a request lies unread, it holds up none but its caller. */
static int64_t time_holding_others(const struct traffic_context *context,
                                   const struct traced_request *traced,
                                   const struct message *message)
{
    if (kind_of(traced) != KIND_SERVED || calls_were_made(context->calls))
        return message->total_ns;
    return message_end(message) - traced->in.first_read_ns;
}

static bool may_be_spike(const struct traffic_context *context, const struct message *message)
{
    return context->source->may_be_spike(context->source->sink.context, message);
}

/* For a message whose evidence was skipped. */
static bool needs_evidence(const struct traffic_context *context,
                           const struct traced_request *traced, const struct message *message)
{
    return references_include(context->holders->references, traced->request.serial) ||
           may_be_spike(context, message);
}

/* For a message that has only its stages. Returns false if a verdict may need its evidence. */
static bool skip_evidence(const struct traffic_context *context,
                          const struct traced_request *traced, struct message *message)
{
    bool may_matter = time_holding_others(context, traced, message) >= SERIAL_MIN_NS;
    message->flags |= MESSAGE_EVIDENCE_SKIPPED;
    /* A call that is on time can still be the root of its parent's delay. */
    if ((may_matter && calls_have_tiers(context->calls)) ||
        needs_evidence(context, traced, message)) {
        message->flags &= (uint8_t)~MESSAGE_EVIDENCE_SKIPPED;
        return false;
    }
    if (may_matter && has_references(context, traced))
        message->serial = traced->request.serial;
    return true;
}

/* Stacks and roots cost most. Unless its time alone says so, its evidence shows if it needs them.
 */
static void add_evidence(const struct traffic_context *context, const struct traced_request *traced,
                         bool is_late, struct message *message)
{
    bool is_detailed = is_late || (stages_explain(context->holders, traced, false, message) &&
                                   (traced->in.first.ticket || may_be_spike(context, message)));
    is_detailed = is_detailed && stages_explain(context->holders, traced, true, message);
    if (has_references(context, traced) && (is_detailed || message->total_ns >= SERIAL_MIN_NS))
        message->serial = traced->request.serial;
}

static void explain(const struct traffic_context *context, const struct traced_request *traced,
                    bool may_skip, struct message *message)
{
    /* A feed's packets and ping's stamps become parts of other messages. */
    bool is_part = traced->in.first.ticket || context->settings->has_plain_stages;
    bool is_sampled = is_part || sampling_takes(context->sampling, traced);
    bool is_timed = !is_part && stages_time(context->holders, traced, message);
    if (!is_timed || is_sampled || !may_skip || !skip_evidence(context, traced, message))
        add_evidence(context, traced, is_timed && may_be_spike(context, message), message);
    message->flags |= is_sampled ? 0 : MESSAGE_UNSAMPLED;
    message->origin.service = request_service(&traced->request, context->names);
    message_shift(message, context->clock_offset_ns);
}

void messages_prepare(const struct traffic_context *context, struct traced_request *traced)
{
    if (traced->request.is_explained || traced->request.is_withdrawn || traced->request.is_hidden)
        return;
    struct message message;
    explain(context, traced, true, &message);
    free(traced->explained);
    traced->explained = message_duplicate(&message);
    traced->request.is_explained = traced->explained != NULL;
}

static bool emit(const struct traffic_context *context, const struct traced_request *traced)
{
    const struct arrival *first = &traced->in.first;
    struct message fresh, *message = traced->request.is_explained ? traced->explained : &fresh;
    if (!traced->request.is_explained)
        explain(context, traced, true, message);
    /* Since it was prepared, its baseline may have changed, or a spike may have referred to it. */
    else if ((message->flags & MESSAGE_EVIDENCE_SKIPPED) &&
             needs_evidence(context, traced, message))
        explain(context, traced, false, message = &fresh);
    if (message->stage_count == 0)
        return false;
    if (first->ticket)
        consumer_read(context->consumer, first->ticket, message, first->wire.is_missing);
    else if (has_references(context, traced))
        references_send(context->holders->references, traced->request.serial, message);
    else
        sink_message(context->sink, message);
    return true;
}

/* Its reads were of unrelated messages, and so were its sends, so only the last of each is timed.
 */
static bool emit_half(const struct traffic_context *context, const struct traced_request *whole,
                      enum party from)
{
    struct traced_request half = *whole;
    struct outbound *out = &half.out;
    half.request.halves[from == CLIENT ? SERVER : CLIENT].has_data = false;
    if (from == SERVER) {
        half.opening = NULL;
        half.waits = NULL;
    }
    if (has_in(&half)) {
        half.in.first = half.in.last;
        *out = (struct outbound){0};
    } else {
        half.in = (struct inbound){0};
    }
    if (out->call_ns && out->call_ns != out->last_call_ns) {
        out->call_ns = out->last_call_ns;
        out->tid = out->last_tid;
        out->first = out->last;
    }
    return half.request.halves[from].has_data && emit(context, &half);
}

size_t messages_emit(const struct traffic_context *context, const struct traced_request *traced)
{
    if (context->settings->has_mark && !traced->in.is_marked && !traced->out.is_marked)
        return 0;
    if (!traced->request.is_withdrawn)
        return emit(context, traced);
    size_t count = emit_half(context, traced, CLIENT);
    return count + emit_half(context, traced, SERVER);
}
