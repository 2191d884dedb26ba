#include "requests/traced/messages.h"

#include <stdlib.h>

#include "requests/holders/references.h"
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

/* Makes a message with no evidence. Returns false if a verdict may need some. */
static bool make_ordinary(const struct traffic_context *context,
                          const struct traced_request *traced, struct message *message)
{
    const struct source_context *source = context->source;
    if (references_include(context->holders->references, traced->request.serial) ||
        !stages_time(context->holders, traced, message) || message->total_ns >= SERIAL_MIN_NS)
        return false;
    message->flags |= MESSAGE_EVIDENCE_SKIPPED;
    return !source->may_be_spike(source->sink.context, message);
}

static void make_explained(const struct traffic_context *context,
                           const struct traced_request *traced, struct message *message)
{
    const struct source_context *source = context->source;
    bool is_detailed =
        stages_explain(context->holders, traced, false, message) &&
        (traced->in.first.ticket || source->may_be_spike(source->sink.context, message));
    if (is_detailed)
        stages_explain(context->holders, traced, true, message);
    if (has_references(context, traced) && (is_detailed || message->total_ns >= SERIAL_MIN_NS))
        message->serial = traced->request.serial;
}

/* One that `is_early` is judged later, against a baseline that may have changed by then. */
static void explain(const struct traffic_context *context, const struct traced_request *traced,
                    bool is_early, struct message *message)
{
    /* A feed's packets and ping's stamps become parts of other messages. */
    bool is_sampled = traced->in.first.ticket || !context->holders->references ||
                      sampling_takes(context->sampling, traced);
    if (is_sampled || is_early || !make_ordinary(context, traced, message))
        make_explained(context, traced, message);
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
        explain(context, traced, false, message);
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
