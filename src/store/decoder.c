#include "store/decoder.h"

#include <stdlib.h>

#include "store/format.h"
#include "store/packing.h"

#define BYTES_MAX ((uint64_t)1 << 62)

struct decoder {
    struct names *names;
    const struct skimmer *skimmer; /* NULL while runs are decoded */
    bool saw_end;
    int64_t previous_end_ns;
    uint64_t previous_serial, previous_behalf;
    size_t string_count, origin_count, shape_count, stack_count, operation_count, form_count;
    const char *strings[DEFINITIONS_MAX], *stacks[DEFINITIONS_MAX];
    struct origin origins[DEFINITIONS_MAX];
    struct operation operations[DEFINITIONS_MAX];
    struct expected expected[DEFINITIONS_MAX];
    const uint8_t *shapes[DEFINITIONS_MAX]; /* in the payload */
    struct cursor forms[DEFINITIONS_MAX];
    struct forecasts forecasts;
    struct message message;
    struct stream_totals stream;
    char text[2][TEXT_MAX], stack[STACK_TEXT_MAX];
};

/* Where a message's fields come from. Outside a run, `form` is `rest`, and `times` is NULL. */
struct parts {
    struct cursor *form, *rest;
    struct unpacker *times;
};

struct decoder *decoder_new(struct names *names)
{
    struct decoder *decoder = calloc(1, sizeof(*decoder));
    if (decoder)
        decoder->names = names;
    return decoder;
}

void decoder_free(struct decoder *decoder)
{
    free(decoder);
}

/* A value from a later release reads as 0, which every stored enum keeps for "unknown". */
static uint8_t known(uint64_t value, unsigned count)
{
    return value < count ? (uint8_t)value : 0;
}

static const char *read_string_index(const struct decoder *decoder, struct cursor *body)
{
    uint64_t index = cursor_at_most(body, decoder->string_count);
    return index ? decoder->strings[index - 1] : NULL;
}

/* Services and streams are told apart by name for the whole run, unlike culprits. */
static const char *read_lasting_name(const struct decoder *decoder, struct cursor *body)
{
    const char *name = read_string_index(decoder, body);
    return name ? names_keep(decoder->names, name) : NULL;
}

static void read_endpoint(struct cursor *body, struct endpoint *endpoint)
{
    struct cursor address = cursor_take(body, cursor_at_most(body, sizeof(endpoint->address)));
    size_t size = cursor_left(&address);
    if (size == 0)
        return;
    memcpy(endpoint->address, address.at, size);
    endpoint->ip_version = size == 4 ? 4 : 6;
    endpoint->port = (uint16_t)cursor_at_most(body, UINT16_MAX);
}

static bool define_string(struct decoder *decoder, struct cursor *body)
{
    if (decoder->string_count == DEFINITIONS_MAX)
        return false;
    cursor_string(body, decoder->text[0], TEXT_MAX);
    decoder->strings[decoder->string_count++] =
        names_keep_passing(decoder->names, decoder->text[0]);
    return true;
}

static bool define_stack(struct decoder *decoder, struct cursor *body)
{
    if (decoder->stack_count == DEFINITIONS_MAX)
        return false;
    cursor_string(body, decoder->stack, STACK_TEXT_MAX);
    decoder->stacks[decoder->stack_count++] = names_keep_passing(decoder->names, decoder->stack);
    return true;
}

static bool define_origin(struct decoder *decoder, struct cursor *body)
{
    if (decoder->origin_count == DEFINITIONS_MAX)
        return false;
    decoder->expected[decoder->origin_count] = (struct expected){0};
    struct origin *origin = &decoder->origins[decoder->origin_count++];
    memset(origin, 0, sizeof(*origin));
    origin->kind = known(cursor_varint(body), KIND_COUNT);
    origin->service = read_lasting_name(decoder, body);
    origin->pid = (uint32_t)cursor_at_most(body, UINT32_MAX);
    origin->tid = (uint32_t)cursor_at_most(body, UINT32_MAX);
    origin->flow.transport = known(cursor_varint(body), TRANSPORT_COUNT);
    read_endpoint(body, &origin->flow.local);
    read_endpoint(body, &origin->flow.remote);
    return true;
}

static bool define_shape(struct decoder *decoder, const struct cursor *body)
{
    if (decoder->shape_count == DEFINITIONS_MAX || cursor_left(body) < 4)
        return false;
    size_t stages = body->at[3];
    decoder->shapes[decoder->shape_count++] = body->at;
    return stages <= MESSAGE_STAGES_MAX && cursor_left(body) >= 4 + 4 * stages;
}

static bool define_operation(struct decoder *decoder, struct cursor *body)
{
    if (decoder->operation_count == DEFINITIONS_MAX)
        return false;
    struct operation *operation = &decoder->operations[decoder->operation_count++];
    operation->name = read_string_index(decoder, body);
    operation->status = read_string_index(decoder, body);
    operation->protocol = known(cursor_varint(body), PROTOCOL_COUNT);
    operation->flags = (uint8_t)cursor_varint(body);
    return true;
}

static bool define_form(struct decoder *decoder, const struct cursor *body)
{
    if (decoder->form_count == DEFINITIONS_MAX)
        return false;
    decoder->forms[decoder->form_count++] = *body;
    return true;
}

static bool read_times(struct decoder *decoder, uint64_t shape_index, struct parts parts)
{
    struct message *message = &decoder->message;
    const uint8_t *shape = decoder->shapes[shape_index];
    struct forecast *forecasts = stage_forecasts(&decoder->forecasts, shape_index);
    uint64_t start_ns = parts.times ? unpack(parts.times, &decoder->forecasts.start)
                                    : (uint64_t)decoder->previous_end_ns +
                                          (uint64_t)zigzag_decode(cursor_varint(parts.rest));
    if (start_ns > TIME_MAX)
        return false;
    message->start_ns = (int64_t)start_ns;
    message->outcome = known(shape[0], OUTCOME_COUNT);
    message->link = known(shape[1], LINK_COUNT);
    message->flags = shape[2];
    message->stage_count = shape[3];
    for (size_t i = 0; i < message->stage_count; i++) {
        shape += 4;
        uint64_t ns = parts.times ? unpack(parts.times, &forecasts[i]) : cursor_varint(parts.rest);
        if (ns > (uint64_t)(DURATION_MAX - message->total_ns))
            return false;
        message->stages[i] =
            (struct stage){known(shape[0], STAGE_COUNT), known(shape[1], STAGE_COUNT),
                           known(shape[2], SIDE_COUNT), shape[3], (int64_t)ns};
        message->total_ns += (int64_t)ns;
    }
    decoder->previous_end_ns = message_end(message);
    return true;
}

static bool read_evidence(struct decoder *decoder, const uint8_t *shape, struct evidence *evidence,
                          struct parts parts)
{
    const struct message *message = &decoder->message;
    uint64_t what = cursor_varint(parts.form), where = cursor_varint(parts.form);
    enum stored_detail detail = where & 3;
    if (where >> 2 >= message->stage_count)
        return false;
    *evidence = (struct evidence){
        .cause = known(what >> STORED_CAUSE_SHIFT, CAUSE_COUNT),
        .flags = ((what & STORED_ESTIMATED) ? EVIDENCE_ESTIMATED : 0) |
                 ((what & STORED_ON_PEER) ? EVIDENCE_ON_PEER : 0) |
                 (detail == DETAIL_CULPRIT_LEFT_OUT ? EVIDENCE_NO_CULPRIT : 0) |
                 (detail != DETAIL_FULL ? EVIDENCE_NO_WINDOW : 0),
        .stage = (uint8_t)(where >> 2),
        .cpu = -1,
    };
    /* A form says only whether it fills its stage. */
    uint64_t ns = cursor_varint(parts.form);
    if (parts.times && ns)
        ns = (uint64_t)time_left_for(message, evidence);
    else if (parts.times)
        ns = unpack(parts.times,
                    evidence_forecast(&decoder->forecasts, shape[4 + 4 * evidence->stage],
                                      what >> STORED_CAUSE_SHIFT));
    evidence->ns = (int64_t)ns;
    if (detail >= DETAIL_CULPRIT) {
        evidence->culprit.name = read_string_index(decoder, parts.form);
        evidence->culprit.pid = (uint32_t)cursor_at_most(parts.form, UINT32_MAX);
    }
    if (detail == DETAIL_FULL) {
        evidence->cpu = (int32_t)cursor_signed(parts.form, INT32_MAX);
        evidence->tid = (uint32_t)cursor_at_most(parts.form, UINT32_MAX);
        evidence->start_ns = message->start_ns + cursor_signed(parts.rest, DURATION_MAX);
        evidence->end_ns = evidence->start_ns + (int64_t)cursor_at_most(parts.rest, DURATION_MAX);
    }
    return ns <= DURATION_MAX;
}

static const char *read_stack_index(const struct decoder *decoder, struct cursor *body)
{
    uint64_t index = cursor_at_most(body, decoder->stack_count);
    return index ? decoder->stacks[index - 1] : NULL;
}

static uint8_t read_reason(struct cursor *body, enum cause cause)
{
    uint8_t reason = known(cursor_varint(body), REASON_COUNT);
    return reason_info(reason)->cause == cause ? reason : REASON_NONE;
}

static uint64_t read_serial(uint64_t previous, struct cursor *body)
{
    uint64_t serial = previous + (uint64_t)zigzag_decode(cursor_varint(body));
    return serial % (UINT64_C(1) << SERIAL_BITS);
}

static void read_holder(const struct decoder *decoder, struct lock_holder *holder,
                        struct cursor *body)
{
    holder->pid = (uint32_t)cursor_at_most(body, UINT32_MAX);
    holder->tid = (uint32_t)cursor_at_most(body, UINT32_MAX);
    holder->comm = read_string_index(decoder, body);
    holder->cause = known(cursor_varint(body), CAUSE_COUNT);
    holder->reason = read_reason(body, holder->cause);
    holder->culprit.name = read_string_index(decoder, body);
    holder->culprit.pid = (uint32_t)cursor_at_most(body, UINT32_MAX);
    holder->stack = read_stack_index(decoder, body);
}

static void read_extras(struct decoder *decoder, struct message *message, struct parts parts)
{
    uint64_t present = cursor_varint(parts.form);
    if (present & 1)
        decoder->previous_serial = message->serial =
            read_serial(decoder->previous_serial, parts.rest);
    for (size_t i = 0; i < message->evidence_count; i++) {
        struct evidence *evidence = &message->evidence[i];
        uint64_t extras = (present >> i & 2) ? cursor_varint(parts.form) : 0;
        if (extras & EXTRA_INHERITED)
            evidence->flags |= EVIDENCE_INHERITED;
        if (extras & EXTRA_REASON)
            evidence->reason = read_reason(parts.form, evidence->cause);
        if (extras & EXTRA_OTHER)
            evidence->other = read_serial(decoder->previous_serial, parts.rest);
        if (extras & EXTRA_STACK)
            evidence->stack = read_stack_index(decoder, parts.form);
        if (extras & EXTRA_WORKERS)
            evidence->workers = (uint32_t)cursor_at_most(parts.form, UINT32_MAX);
        if (extras & EXTRA_HOLDER)
            read_holder(decoder, &evidence->holder, parts.form);
    }
}

static void read_request(struct decoder *decoder, struct expected *expected, uint64_t fields,
                         struct cursor *body)
{
    struct message *message = &decoder->message;
    if (fields & HAS_OPERATION)
        expected->operation = (size_t)cursor_at_most(body, decoder->operation_count);
    if (expected->operation)
        message->operation = decoder->operations[expected->operation - 1];
    if (fields & HAS_TRACE) {
        struct cursor ids = cursor_take(body, sizeof(message->operation.trace));
        if (!body->failed)
            memcpy(&message->operation.trace, ids.at, sizeof(message->operation.trace));
    }
    if (fields & HAS_BEHALF)
        decoder->previous_behalf = message->on_behalf_of =
            read_serial(decoder->previous_behalf, body);
}

static bool read_message(struct decoder *decoder, struct parts parts)
{
    struct cursor *body = parts.rest;
    uint64_t origin =
        parts.times ? unpack(parts.times, &decoder->forecasts.origin) : cursor_varint(body);
    uint64_t shape = cursor_varint(parts.form), fields = cursor_varint(parts.form);
    if (origin >= decoder->origin_count || shape >= decoder->shape_count)
        return false;
    struct message *message = &decoder->message;
    struct expected *expected = &decoder->expected[origin];
    message_reset(message);
    message->origin = decoder->origins[origin];
    if (!read_times(decoder, shape, parts))
        return false;
    if (fields & HAS_SIZES) {
        expected->bytes = cursor_at_most(body, BYTES_MAX);
        expected->reply_bytes = cursor_at_most(body, BYTES_MAX);
    }
    message->bytes = expected->bytes;
    message->reply_bytes = expected->reply_bytes;
    uint64_t step =
        (fields & HAS_SEQUENCE) ? (uint64_t)zigzag_decode(cursor_varint(body)) : expected->step;
    message->sequence = expected->sequence + step;
    if (fields & HAS_BOUND)
        message->bound_ns = (int64_t)cursor_at_most(body, DURATION_MAX);
    if (fields & HAS_EVIDENCE)
        message->evidence_count = (uint8_t)cursor_at_most(parts.form, MESSAGE_EVIDENCE_MAX);
    for (size_t i = 0; i < message->evidence_count; i++)
        if (!read_evidence(decoder, decoder->shapes[shape], &message->evidence[i], parts))
            return false;
    if (fields & HAS_PLACE) {
        message->place.order = known(cursor_varint(body), ORDER_COUNT);
        message->place.gap_ns = cursor_signed(body, DURATION_MAX);
        message->place.behind_ns = cursor_signed(body, DURATION_MAX);
    }
    if (fields & HAS_ID)
        message->id = cursor_varint(body);
    if (fields & HAS_EXTRAS)
        read_extras(decoder, message, parts);
    read_request(decoder, expected, fields, body);
    expect_after(expected, message->sequence);
    return !parts.form->failed && !body->failed;
}

static bool read_run(struct decoder *decoder, struct cursor *body, const struct sink *sink)
{
    struct outline outline = {.count = cursor_varint(body)};
    outline.earliest_ns = cursor_signed(body, TIME_MAX);
    struct cursor packed = cursor_take(body, cursor_varint(body));
    struct unpacker times = {.bytes = packed.at, .size = cursor_left(&packed)};
    outline.fields = *body;
    if (decoder->skimmer) {
        if (decoder->skimmer->take && !body->failed)
            decoder->skimmer->take(decoder->skimmer->context, &outline);
        return true;
    }
    for (uint64_t i = 0; i < outline.count; i++) {
        uint64_t index = unpack(&times, &decoder->forecasts.form);
        if (index >= decoder->form_count)
            return false;
        struct cursor form = decoder->forms[index];
        if (!read_message(decoder, (struct parts){&form, body, &times}) || times.failed)
            return false;
        sink_message(sink, &decoder->message);
    }
    return true;
}

/* Returns false for a record that this release has no use for. */
static bool read_other_record(struct decoder *decoder, uint64_t type, struct cursor *body,
                              struct record *record)
{
    switch (type) {
    case STORED_FACT:
        cursor_string(body, decoder->text[0], TEXT_MAX);
        cursor_string(body, decoder->text[1], TEXT_MAX);
        *record =
            (struct record){.type = RECORD_FACT, .fact = {decoder->text[0], decoder->text[1]}};
        return true;
    case STORED_NOTE:
        *record = (struct record){.type = RECORD_NOTE, .note.text = decoder->text[0]};
        record->note.kind = known(cursor_varint(body), NOTE_KIND_COUNT);
        cursor_string(body, decoder->text[0], TEXT_MAX);
        return true;
    case STORED_CLOCK:
        record->type = RECORD_CLOCK;
        record->clock.monotonic_ns = (int64_t)cursor_at_most(body, TIME_MAX);
        record->clock.realtime_ns = (int64_t)cursor_at_most(body, TIME_MAX);
        record->clock.bound_ns = (int64_t)cursor_at_most(body, DURATION_MAX);
        return true;
    case STORED_STREAM:
        *record = (struct record){.type = RECORD_STREAM, .stream = &decoder->stream};
        decoder->stream.name = read_lasting_name(decoder, body);
        decoder->stream.other_line = read_lasting_name(decoder, body);
        for (size_t i = 0; i < FIGURE_COUNT; i++)
            decoder->stream.figures[i] = cursor_left(body) ? cursor_varint(body) : 0;
        return decoder->stream.name != NULL;
    case STORED_TALLY: {
        uint64_t what = cursor_varint(body);
        record->type = RECORD_TALLY;
        record->tally.what = known(what, TALLY_COUNT);
        record->tally.count = (int64_t)cursor_at_most(body, INT64_MAX);
        record->tally.start_ns = cursor_signed(body, TIME_MAX);
        record->tally.end_ns = cursor_signed(body, TIME_MAX);
        return what < TALLY_COUNT;
    }
    default:
        return false;
    }
}

static bool read_record(struct decoder *decoder, uint64_t type, struct cursor *body,
                        const struct sink *sink)
{
    struct record record = {.type = RECORD_MESSAGE, .message = &decoder->message};
    switch (type) {
    case STORED_STRING:
        return define_string(decoder, body);
    case STORED_STACK:
        return define_stack(decoder, body);
    case STORED_ORIGIN:
        return define_origin(decoder, body);
    case STORED_SHAPE:
        return define_shape(decoder, body);
    case STORED_OPERATION:
        return define_operation(decoder, body);
    case STORED_FORM:
        return define_form(decoder, body);
    case STORED_RUN:
        return read_run(decoder, body, sink);
    case STORED_END:
        decoder->saw_end = true;
        return true;
    case STORED_MESSAGE:
        if (!read_message(decoder, (struct parts){body, body, NULL}))
            return false;
        break;
    default:
        if (!read_other_record(decoder, type, body, &record))
            return true;
    }
    if (!body->failed)
        sink->put(sink->context, &record);
    return true;
}

bool decoder_run(struct decoder *decoder, struct cursor payload, const struct sink *sink)
{
    decoder->string_count = decoder->origin_count = decoder->shape_count = decoder->stack_count = 0;
    decoder->operation_count = decoder->form_count = 0;
    memset(&decoder->forecasts, 0, sizeof(decoder->forecasts));
    decoder->previous_serial = decoder->previous_behalf = 0;
    decoder->previous_end_ns = 0;
    decoder->saw_end = false;
    while (cursor_left(&payload) > 0) {
        uint64_t type = cursor_varint(&payload);
        struct cursor body = cursor_take(&payload, cursor_varint(&payload));
        if (payload.failed || !read_record(decoder, type, &body, sink) || body.failed)
            return false;
    }
    return true;
}

void decoder_skim(struct decoder *decoder, const struct skimmer *skimmer)
{
    decoder->skimmer = skimmer;
}

bool decoder_saw_end(const struct decoder *decoder)
{
    return decoder->saw_end;
}
