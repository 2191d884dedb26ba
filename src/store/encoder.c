#include "store/encoder.h"

#include <stdlib.h>
#include <string.h>

#include "store/packing.h"

#define OPERATIONS_CACHED 64
#define ORIGINS_CACHED 256
#define SLOTS ((size_t)DEFINITIONS_MAX * 2)
/* More than one message can define or add. */
#define DEFINITIONS_SPARE (3 * MESSAGE_EVIDENCE_MAX + 4)
#define PAYLOAD_SPARE ((size_t)DEFINITIONS_SPARE * (TEXT_MAX + 256) + MESSAGE_STACKS_MAX)
/* The bytes of new stacks that one message may bring. */
#define MESSAGE_STACKS_MAX (6 * STACK_TEXT_MAX)

/* The definitions of one sort in this block, found by their bytes in the payload. */
struct dictionary {
    size_t count, latest;
    uint16_t slots[SLOTS]; /* an index plus one */
    struct {
        uint32_t at, size, slot;
    } entries[DEFINITIONS_MAX];
};

struct encoder {
    bool packs;
    struct buffer payload, body, definition;
    /* Where a message's fields go. Unless it packs, both are `body`. */
    struct buffer *form, *rest;
    struct run { /* the latest messages, which are not yet in the payload */
        uint64_t count;
        int64_t earliest_ns;
        struct packer times;
        struct buffer form, rest;
    } run;
    struct forecasts forecasts;
    size_t definition_bytes;
    int64_t previous_end_ns;
    uint64_t previous_serial, previous_behalf;
    size_t stack_room; /* what the current message has left */
    struct dictionary strings, origins, shapes, stacks, operations, forms;
    struct known_operation {
        const char *name, *status;
        uint8_t protocol, flags;
        size_t number;
    } known_operations[OPERATIONS_CACHED]; /* by the addresses of their strings */
    struct known_origin {
        struct origin origin;
        size_t number; /* an index plus one, or 0 for none */
    } known_origins[ORIGINS_CACHED];
    struct expected expected[DEFINITIONS_MAX];
};

struct encoder *encoder_new(enum codec codec)
{
    struct encoder *encoder = calloc(1, sizeof(*encoder));
    if (!encoder)
        return NULL;
    encoder->packs = codec == CODEC_PACKED;
    encoder->form = encoder->packs ? &encoder->run.form : &encoder->body;
    encoder->rest = encoder->packs ? &encoder->run.rest : &encoder->body;
    return encoder;
}

void encoder_free(struct encoder *encoder)
{
    if (!encoder)
        return;
    buffer_free(&encoder->payload);
    buffer_free(&encoder->body);
    buffer_free(&encoder->definition);
    buffer_free(&encoder->run.times.bytes);
    buffer_free(&encoder->run.form);
    buffer_free(&encoder->run.rest);
    free(encoder);
}

static void dictionary_reset(struct dictionary *dictionary)
{
    while (dictionary->count > 0)
        dictionary->slots[dictionary->entries[--dictionary->count].slot] = 0;
}

void encoder_reset(struct encoder *encoder)
{
    memset(encoder->expected, 0, encoder->origins.count * sizeof(struct expected));
    dictionary_reset(&encoder->strings);
    dictionary_reset(&encoder->origins);
    dictionary_reset(&encoder->shapes);
    dictionary_reset(&encoder->stacks);
    dictionary_reset(&encoder->operations);
    dictionary_reset(&encoder->forms);
    memset(&encoder->forecasts, 0, sizeof(encoder->forecasts));
    memset(encoder->known_origins, 0, sizeof(encoder->known_origins));
    memset(encoder->known_operations, 0, sizeof(encoder->known_operations));
    encoder->previous_serial = encoder->previous_behalf = 0;
    encoder->payload.size = encoder->definition_bytes = 0;
    encoder->previous_end_ns = 0;
}

static void move_bytes(struct buffer *to, struct buffer *from)
{
    buffer_add(to, from->data, from->size);
    to->failed |= from->failed;
    from->size = 0;
}

static void add_stored(struct encoder *encoder, enum stored_type type, struct buffer *body)
{
    buffer_varint(&encoder->payload, type);
    buffer_varint(&encoder->payload, body->size);
    move_bytes(&encoder->payload, body);
}

static void end_run(struct encoder *encoder)
{
    struct run *run = &encoder->run;
    struct buffer *body = &encoder->body;
    if (!run->count)
        return;
    pack_finish(&run->times);
    buffer_varint(body, run->count);
    buffer_signed(body, run->earliest_ns);
    buffer_varint(body, run->times.bytes.size);
    move_bytes(body, &run->times.bytes);
    move_bytes(body, &run->rest);
    add_stored(encoder, STORED_RUN, body);
    run->count = 0;
}

static bool entry_matches(const struct encoder *encoder, const struct dictionary *dictionary,
                          size_t index)
{
    const struct buffer *wanted = &encoder->definition;
    return index < dictionary->count && dictionary->entries[index].size == wanted->size &&
           memcmp(encoder->payload.data + dictionary->entries[index].at, wanted->data,
                  wanted->size) == 0;
}

/* Returns the index of what is in `definition`, storing it first if it is new to the block. */
static size_t define(struct encoder *encoder, struct dictionary *dictionary, enum stored_type type)
{
    struct buffer *definition = &encoder->definition;
    size_t size = definition->size;
    if (definition->failed || encoder->payload.failed) {
        encoder->payload.failed = true;
    } else if (!entry_matches(encoder, dictionary, dictionary->latest)) {
        size_t slot = hash_bytes(definition->data, size) % SLOTS;
        while (dictionary->slots[slot] &&
               !entry_matches(encoder, dictionary, dictionary->slots[slot] - 1U))
            slot = (slot + 1) % SLOTS;
        if (!dictionary->slots[slot]) {
            add_stored(encoder, type, definition);
            encoder->definition_bytes += size;
            dictionary->entries[dictionary->count].at = (uint32_t)(encoder->payload.size - size);
            dictionary->entries[dictionary->count].size = (uint32_t)size;
            dictionary->entries[dictionary->count].slot = (uint32_t)slot;
            dictionary->slots[slot] = (uint16_t)++dictionary->count;
        }
        dictionary->latest = dictionary->slots[slot] - 1U;
    }
    definition->size = 0;
    return dictionary->latest;
}

static void add_text(struct buffer *buffer, const char *text)
{
    size_t length = min_size(strlen(text), TEXT_MAX - 1);
    buffer_varint(buffer, length);
    buffer_add(buffer, text, length);
}

/* An index plus one, or 0 for no string. */
static size_t define_string(struct encoder *encoder, const char *text)
{
    if (!text)
        return 0;
    add_text(&encoder->definition, text);
    return define(encoder, &encoder->strings, STORED_STRING) + 1;
}

/* The same for a stack. One that is too long loses its outermost frames. */
static size_t define_stack(struct encoder *encoder, const char *stack)
{
    size_t length = stack ? strlen(stack) : 0, room = min_size(STACK_TEXT_MAX, encoder->stack_room);
    if (length >= room)
        for (length = room ? room - 1 : 0; length > 0 && stack[length] != '\n';)
            length--;
    if (!length)
        return 0;
    size_t known = encoder->stacks.count;
    buffer_varint(&encoder->definition, length);
    buffer_add(&encoder->definition, stack, length);
    size_t index = define(encoder, &encoder->stacks, STORED_STACK);
    encoder->stack_room -= encoder->stacks.count > known ? length : 0;
    return index + 1;
}

static void add_endpoint(struct buffer *buffer, const struct endpoint *endpoint)
{
    size_t size = endpoint->ip_version == 6 ? 16 : 4;
    buffer_varint(buffer, endpoint->ip_version ? size : 0);
    if (endpoint->ip_version) {
        buffer_add(buffer, endpoint->address, size);
        buffer_varint(buffer, endpoint->port);
    }
}

static size_t define_origin(struct encoder *encoder, const struct origin *origin)
{
    uint64_t key = (uintptr_t)origin->service + origin->tid + origin->flow.remote.port +
                   ((uint64_t)origin->flow.local.port << 16);
    struct known_origin *known = &encoder->known_origins[hash_u64(key) % ORIGINS_CACHED];
    if (known->number && memcmp(origin, &known->origin, sizeof(*origin)) == 0)
        return known->number - 1;
    size_t service = define_string(encoder, origin->service);
    struct buffer *definition = &encoder->definition;
    buffer_varint(definition, origin->kind);
    buffer_varint(definition, service);
    buffer_varint(definition, origin->pid);
    buffer_varint(definition, origin->tid);
    buffer_varint(definition, origin->flow.transport);
    add_endpoint(definition, &origin->flow.local);
    add_endpoint(definition, &origin->flow.remote);
    memcpy(&known->origin, origin, sizeof(*origin));
    known->number = define(encoder, &encoder->origins, STORED_ORIGIN) + 1;
    return known->number - 1;
}

static size_t define_shape(struct encoder *encoder, const struct message *message)
{
    uint8_t bytes[4 + 4 * MESSAGE_STAGES_MAX] = {message->outcome, message->link, message->flags,
                                                 message->stage_count};
    size_t size = 4;
    for (size_t i = 0; i < message->stage_count; i++) {
        const struct stage *stage = &message->stages[i];
        bytes[size++] = stage->first;
        bytes[size++] = stage->last;
        bytes[size++] = stage->side;
        bytes[size++] = stage->flags;
    }
    buffer_add(&encoder->definition, bytes, size);
    return define(encoder, &encoder->shapes, STORED_SHAPE);
}

/* An index plus one, or 0 for none. */
static size_t define_operation(struct encoder *encoder, const struct operation *operation)
{
    uint64_t key = (uintptr_t)operation->name * 31 + (uintptr_t)operation->status;
    struct known_operation *known = &encoder->known_operations[hash_u64(key) % OPERATIONS_CACHED];
    if (!operation->name && !operation->status && !operation->protocol && !operation->flags)
        return 0;
    if (known->name == operation->name && known->status == operation->status &&
        known->protocol == operation->protocol && known->flags == operation->flags)
        return known->number;
    size_t name = define_string(encoder, operation->name);
    size_t status = define_string(encoder, operation->status);
    buffer_varint(&encoder->definition, name);
    buffer_varint(&encoder->definition, status);
    buffer_varint(&encoder->definition, operation->protocol);
    buffer_varint(&encoder->definition, operation->flags);
    *known = (struct known_operation){operation->name, operation->status, operation->protocol,
                                      operation->flags,
                                      define(encoder, &encoder->operations, STORED_OPERATION) + 1};
    return known->number;
}

static enum stored_detail detail_of(const struct evidence *evidence, enum detail wanted)
{
    if (evidence->flags & EVIDENCE_NO_CULPRIT)
        return DETAIL_CULPRIT_LEFT_OUT;
    if (wanted == KEEP_WINDOWS && !(evidence->flags & EVIDENCE_NO_WINDOW))
        return DETAIL_FULL;
    if (!evidence->culprit.name)
        return DETAIL_NONE;
    return wanted == KEEP_TIMES ? DETAIL_CULPRIT_LEFT_OUT : DETAIL_CULPRIT;
}

static bool fills_stage(const struct message *message, const struct evidence *piece)
{
    return piece->ns == time_left_for(message, piece);
}

static void add_evidence(struct encoder *encoder, const struct message *message,
                         const struct evidence *evidence, enum detail wanted)
{
    struct buffer *form = encoder->form, *rest = encoder->rest;
    enum stored_detail detail = detail_of(evidence, wanted);
    buffer_varint(form, (unsigned)evidence->cause << STORED_CAUSE_SHIFT |
                            ((evidence->flags & EVIDENCE_ESTIMATED) ? STORED_ESTIMATED : 0) |
                            ((evidence->flags & EVIDENCE_ON_PEER) ? STORED_ON_PEER : 0));
    buffer_varint(form, (unsigned)evidence->stage << 2 | detail);
    buffer_varint(form, encoder->packs ? fills_stage(message, evidence) : (uint64_t)evidence->ns);
    if (detail >= DETAIL_CULPRIT) {
        buffer_varint(form, define_string(encoder, evidence->culprit.name));
        buffer_varint(form, evidence->culprit.pid);
    }
    if (detail == DETAIL_FULL) {
        buffer_signed(form, evidence->cpu);
        buffer_varint(form, evidence->tid);
        buffer_signed(
            rest, clamp_i64(evidence->start_ns - message->start_ns, -DURATION_MAX, DURATION_MAX));
        buffer_varint(rest,
                      (uint64_t)clamp_i64(evidence->end_ns - evidence->start_ns, 0, DURATION_MAX));
    }
}

static unsigned extras_of(const struct evidence *evidence, enum detail detail)
{
    unsigned links = ((evidence->flags & EVIDENCE_INHERITED) ? EXTRA_INHERITED : 0) |
                     (evidence->other ? EXTRA_OTHER : 0);
    if (detail == KEEP_TIMES)
        return links;
    return links | (evidence->reason ? EXTRA_REASON : 0) | (evidence->stack ? EXTRA_STACK : 0) |
           (evidence->workers ? EXTRA_WORKERS : 0) | (evidence->holder.tid ? EXTRA_HOLDER : 0);
}

static void add_holder(struct encoder *encoder, const struct lock_holder *holder)
{
    struct buffer *form = encoder->form;
    buffer_varint(form, holder->pid);
    buffer_varint(form, holder->tid);
    buffer_varint(form, define_string(encoder, holder->comm));
    buffer_varint(form, holder->cause);
    buffer_varint(form, holder->reason);
    buffer_varint(form, define_string(encoder, holder->culprit.name));
    buffer_varint(form, holder->culprit.pid);
    buffer_varint(form, define_stack(encoder, holder->stack));
}

/* Bit 0 for a serial, then a bit for each piece of evidence that has extras. */
static unsigned parts_with_extras(const struct message *message, enum detail detail)
{
    unsigned parts = message->serial != 0;
    for (size_t i = 0; i < message->evidence_count; i++)
        parts |= extras_of(&message->evidence[i], detail) ? 2U << i : 0;
    return parts;
}

static void add_extras(struct encoder *encoder, const struct message *message, unsigned parts,
                       enum detail detail)
{
    struct buffer *form = encoder->form, *rest = encoder->rest;
    encoder->stack_room = MESSAGE_STACKS_MAX;
    buffer_varint(form, parts);
    if (message->serial) {
        buffer_signed(rest, (int64_t)(message->serial - encoder->previous_serial));
        encoder->previous_serial = message->serial;
    }
    for (size_t i = 0; i < message->evidence_count; i++) {
        const struct evidence *evidence = &message->evidence[i];
        unsigned extras = extras_of(evidence, detail);
        if (extras)
            buffer_varint(form, extras);
        if (extras & EXTRA_REASON)
            buffer_varint(form, evidence->reason);
        if (extras & EXTRA_OTHER)
            buffer_signed(rest, (int64_t)(evidence->other - encoder->previous_serial));
        if (extras & EXTRA_STACK)
            buffer_varint(form, define_stack(encoder, evidence->stack));
        if (extras & EXTRA_WORKERS)
            buffer_varint(form, evidence->workers);
        if (extras & EXTRA_HOLDER)
            add_holder(encoder, &evidence->holder);
    }
}

static void add_request(struct encoder *encoder, const struct message *message, unsigned fields,
                        size_t operation)
{
    struct buffer *rest = encoder->rest;
    if (fields & HAS_OPERATION)
        buffer_varint(rest, operation);
    if (fields & HAS_TRACE)
        buffer_add(rest, &message->operation.trace, sizeof(message->operation.trace));
    if (fields & HAS_BEHALF) {
        buffer_signed(rest, (int64_t)(message->on_behalf_of - encoder->previous_behalf));
        encoder->previous_behalf = message->on_behalf_of;
    }
}

static void add_times(struct encoder *encoder, const struct message *message)
{
    buffer_signed(&encoder->body, message->start_ns - encoder->previous_end_ns);
    for (size_t i = 0; i < message->stage_count; i++)
        buffer_varint(&encoder->body, (uint64_t)message->stages[i].ns);
    encoder->previous_end_ns = message_end(message);
}

/* Its form is complete, and its other fields are in the run already. */
static void add_to_run(struct encoder *encoder, const struct message *message, size_t origin,
                       size_t shape)
{
    struct run *run = &encoder->run;
    struct forecasts *forecasts = &encoder->forecasts;
    run->earliest_ns =
        run->count++ ? min_i64(run->earliest_ns, message->start_ns) : message->start_ns;
    move_bytes(&encoder->definition, &run->form);
    pack(&run->times, &forecasts->form, define(encoder, &encoder->forms, STORED_FORM));
    pack(&run->times, &forecasts->origin, origin);
    pack(&run->times, &forecasts->start, (uint64_t)message->start_ns);
    for (size_t i = 0; i < message->stage_count; i++)
        pack(&run->times, &stage_forecasts(forecasts, shape)[i], (uint64_t)message->stages[i].ns);
    for (size_t i = 0; i < message->evidence_count; i++) {
        const struct evidence *piece = &message->evidence[i];
        if (!fills_stage(message, piece))
            pack(&run->times,
                 evidence_forecast(forecasts, message->stages[piece->stage].first, piece->cause),
                 (uint64_t)piece->ns);
    }
}

static void add_message(struct encoder *encoder, const struct message *message, enum detail detail)
{
    struct buffer *form = encoder->form, *rest = encoder->rest;
    unsigned extras = parts_with_extras(message, detail);
    size_t origin = define_origin(encoder, &message->origin);
    struct expected *expected = &encoder->expected[origin];
    bool resized =
        message->bytes != expected->bytes || message->reply_bytes != expected->reply_bytes;
    bool skipped = message->sequence != expected->sequence + expected->step;
    size_t operation = define_operation(encoder, &message->operation);
    unsigned of_request = (operation != expected->operation ? HAS_OPERATION : 0) |
                          (trace_context_is_set(&message->operation.trace) ? HAS_TRACE : 0) |
                          (message->on_behalf_of ? HAS_BEHALF : 0);
    expected->operation = operation;
    size_t shape = define_shape(encoder, message);
    if (!encoder->packs)
        buffer_varint(rest, origin);
    buffer_varint(form, shape);
    buffer_varint(form, (resized ? HAS_SIZES : 0) | (skipped ? HAS_SEQUENCE : 0) |
                            (message->bound_ns ? HAS_BOUND : 0) |
                            (message->evidence_count ? HAS_EVIDENCE : 0) |
                            (message->place.order ? HAS_PLACE : 0) | (extras ? HAS_EXTRAS : 0) |
                            ((message->flags & MESSAGE_HAS_ID) ? HAS_ID : 0) | of_request);
    if (!encoder->packs)
        add_times(encoder, message);
    if (resized) {
        buffer_varint(rest, expected->bytes = message->bytes);
        buffer_varint(rest, expected->reply_bytes = message->reply_bytes);
    }
    if (skipped)
        buffer_signed(rest, (int64_t)(message->sequence - expected->sequence));
    if (message->bound_ns)
        buffer_varint(rest, (uint64_t)message->bound_ns);
    if (message->evidence_count)
        buffer_varint(form, message->evidence_count);
    for (size_t i = 0; i < message->evidence_count; i++)
        add_evidence(encoder, message, &message->evidence[i], detail);
    if (message->place.order) {
        buffer_varint(rest, message->place.order);
        buffer_signed(rest, message->place.gap_ns);
        buffer_signed(rest, message->place.behind_ns);
    }
    if (message->flags & MESSAGE_HAS_ID)
        buffer_varint(rest, message->id);
    if (extras)
        add_extras(encoder, message, extras, detail);
    add_request(encoder, message, of_request, operation);
    if (encoder->packs)
        add_to_run(encoder, message, origin, shape);
    else
        add_stored(encoder, STORED_MESSAGE, &encoder->body);
    expect_after(expected, message->sequence);
}

void encoder_add(struct encoder *encoder, const struct record *record, enum detail detail)
{
    struct buffer *body = &encoder->body;
    if (record->type != RECORD_MESSAGE)
        end_run(encoder);
    switch (record->type) {
    case RECORD_MESSAGE:
        add_message(encoder, record->message, detail);
        break;
    case RECORD_PACKET:
        break;
    case RECORD_STREAM:
        buffer_varint(body, define_string(encoder, record->stream->name));
        buffer_varint(body, define_string(encoder, record->stream->other_line));
        for (size_t i = 0; i < FIGURE_COUNT; i++)
            buffer_varint(body, record->stream->figures[i]);
        add_stored(encoder, STORED_STREAM, body);
        break;
    case RECORD_FACT:
        add_text(body, record->fact.key);
        add_text(body, record->fact.value);
        add_stored(encoder, STORED_FACT, body);
        break;
    case RECORD_NOTE:
        buffer_varint(body, record->note.kind);
        add_text(body, record->note.text);
        add_stored(encoder, STORED_NOTE, body);
        break;
    case RECORD_CLOCK:
        buffer_varint(body, (uint64_t)record->clock.monotonic_ns);
        buffer_varint(body, (uint64_t)record->clock.realtime_ns);
        buffer_varint(body, (uint64_t)record->clock.bound_ns);
        add_stored(encoder, STORED_CLOCK, body);
        break;
    case RECORD_TALLY:
        buffer_varint(body, record->tally.what);
        buffer_varint(body, (uint64_t)record->tally.count);
        buffer_signed(body, record->tally.start_ns);
        buffer_signed(body, record->tally.end_ns);
        add_stored(encoder, STORED_TALLY, body);
        break;
    }
}

void encoder_add_end(struct encoder *encoder)
{
    end_run(encoder);
    add_stored(encoder, STORED_END, &encoder->body);
}

const struct buffer *encoder_payload(struct encoder *encoder)
{
    end_run(encoder);
    return &encoder->payload;
}

bool encoder_full(const struct encoder *encoder, size_t target)
{
    size_t defined = max_size(max_size(encoder->strings.count, encoder->stacks.count),
                              max_size(encoder->origins.count, encoder->shapes.count));
    defined = max_size(defined, max_size(encoder->operations.count, encoder->forms.count));
    size_t size = encoder->payload.size + encoder->run.times.bytes.size + encoder->run.rest.size;
    /* Each block repeats its definitions, so with many flows it must be longer to stay compact. */
    size_t limit = max_size(target, 10 * encoder->definition_bytes);
    return defined >= DEFINITIONS_MAX - DEFINITIONS_SPARE ||
           size >= min_size(limit, BLOCK_PAYLOAD_MAX - PAYLOAD_SPARE);
}
