/* A reply has its request's correlation id, but can be read only by that request's API and version.
 */
#include "protocols/kafka.h"

#include "protocols/fields.h"

#define RECOGNISED_SIZE_MAX (128 * MIB) /* for a frame that may show the protocol */
#define FRAME_SIZE_MAX (1 << 30)
#define API_KEY_MAX 127
#define VERSION_MAX 31
#define NAME_LENGTH_MAX 255
/* How much of a frame is read. */
#define FIELDS_SIZE 1024
#define RECENT_RUNS 16
/* How far behind the newest request a reply can be, for it to show where frames start. */
#define IN_FLIGHT_MAX 1024
#define NEVER UINT8_MAX

enum api_key {
    API_PRODUCE = 0,
    API_FETCH = 1,
    API_FIND_COORDINATOR = 10,
    API_SASL_HANDSHAKE = 17,
    API_VERSIONS = 18,
};

enum error_code {
    UNSUPPORTED_VERSION = 35,
    MEMBER_ID_REQUIRED = 79,
};

/* Where a reply has its error code. */
enum errors {
    ERRORS_UNREAD,
    ERRORS_FIRST,
    ERRORS_BY_PARTITION,
};

static const struct api {
    const char *name;
    enum errors errors;
    uint8_t flexible, throttled, topic_ids; /* the first version that is, or has them */
    uint8_t flags;                          /* enum operation_flag */
} apis[API_KEY_MAX + 1] = {
    [API_PRODUCE] = {"Produce", ERRORS_BY_PARTITION, 9, NEVER, 13, 0},
    [API_FETCH] = {"Fetch", ERRORS_BY_PARTITION, 12, 1, 13, 0},
    [2] = {"ListOffsets", ERRORS_BY_PARTITION, 6, 2, NEVER, 0},
    [3] = {.name = "Metadata"},
    [4] = {.name = "LeaderAndIsr"},
    [5] = {.name = "StopReplica"},
    [6] = {.name = "UpdateMetadata"},
    [7] = {.name = "ControlledShutdown"},
    [8] = {"OffsetCommit", ERRORS_BY_PARTITION, 8, 3, 10, 0},
    [9] = {.name = "OffsetFetch"},
    [API_FIND_COORDINATOR] = {"FindCoordinator", ERRORS_FIRST, 3, 1, NEVER, 0},
    [11] = {"JoinGroup", ERRORS_FIRST, 6, 2, NEVER, OPERATION_WAITS},
    [12] = {"Heartbeat", ERRORS_FIRST, 4, 1, NEVER, 0},
    [13] = {"LeaveGroup", ERRORS_FIRST, 4, 1, NEVER, 0},
    [14] = {"SyncGroup", ERRORS_FIRST, 4, 1, NEVER, OPERATION_WAITS},
    [15] = {.name = "DescribeGroups"},
    [16] = {"ListGroups", ERRORS_FIRST, 3, 1, NEVER, 0},
    [API_SASL_HANDSHAKE] = {"SaslHandshake", ERRORS_FIRST, NEVER, NEVER, NEVER, OPERATION_SETS_UP},
    /* Its reply's header never has tags, so that any client can read it. */
    [API_VERSIONS] = {"ApiVersions", ERRORS_FIRST, NEVER, NEVER, NEVER, OPERATION_SETS_UP},
    [19] = {.name = "CreateTopics"},
    [20] = {.name = "DeleteTopics"},
    [21] = {.name = "DeleteRecords"},
    [22] = {"InitProducerId", ERRORS_FIRST, 2, 0, NEVER, 0},
    [23] = {.name = "OffsetForLeaderEpoch"},
    [24] = {.name = "AddPartitionsToTxn"},
    [25] = {"AddOffsetsToTxn", ERRORS_FIRST, 3, 0, NEVER, 0},
    [26] = {"EndTxn", ERRORS_FIRST, 3, 0, NEVER, 0},
    [27] = {.name = "WriteTxnMarkers"},
    [28] = {.name = "TxnOffsetCommit"},
    [29] = {.name = "DescribeAcls"},
    [30] = {.name = "CreateAcls"},
    [31] = {.name = "DeleteAcls"},
    [32] = {.name = "DescribeConfigs"},
    [33] = {.name = "AlterConfigs"},
    [35] = {.name = "DescribeLogDirs"},
    [36] = {"SaslAuthenticate", ERRORS_FIRST, 2, NEVER, NEVER, OPERATION_SETS_UP},
    [37] = {.name = "CreatePartitions"},
    [42] = {.name = "DeleteGroups"},
    [44] = {.name = "IncrementalAlterConfigs"},
    [47] = {.name = "OffsetDelete"},
    [56] = {.name = "AlterPartition"},
    [60] = {.name = "DescribeCluster"},
    [63] = {.name = "BrokerHeartbeat"},
    [68] = {"ConsumerGroupHeartbeat", ERRORS_FIRST, 0, 0, NEVER, 0},
    [71] = {.name = "GetTelemetrySubscriptions"},
    [72] = {.name = "PushTelemetry"},
    [76] = {"ShareGroupHeartbeat", ERRORS_FIRST, 0, 0, NEVER, 0},
    [78] = {"ShareFetch", ERRORS_FIRST, 0, 0, NEVER, OPERATION_WAITS},
    [79] = {"ShareAcknowledge", ERRORS_FIRST, 0, 0, NEVER, 0},
};

struct asked {
    uint32_t id;
    uint8_t key, version;
};

/* Like requests with consecutive ids, of which a producer can have any number in flight. */
struct run {
    struct asked last;
    uint32_t count;
};

struct kafka {
    struct run runs[RECENT_RUNS];
    uint32_t newest_run, waiting_id;
    bool is_waiting;      /* the request of `waiting_id` waits by design, and is unanswered */
    bool has_bare_tokens; /* after SaslHandshake version 0, until the next request */
    struct numbered word;
};

/* A frame's fields after its header. */
struct body {
    struct cursor fields;
    struct asked asked;
    bool is_flexible;
};

/* Of a string or an array, whose length takes `size` bytes unless it is flexible. 0 for null. */
static uint64_t take_length(struct body *body, size_t size)
{
    uint64_t length =
        body->is_flexible ? cursor_varint(&body->fields) - 1 : cursor_be(&body->fields, size);
    return length >> (8 * size - 1) ? 0 : length;
}

static void skip_string(struct body *body)
{
    cursor_skip(&body->fields, take_length(body, 2));
}

static void skip_tags(struct body *body)
{
    struct cursor *fields = &body->fields;
    for (uint64_t count = body->is_flexible ? cursor_varint(fields) : 0; count && !fields->failed;
         count--) {
        cursor_varint(fields);
        cursor_skip(fields, cursor_varint(fields));
    }
}

static void begin_body(struct body *body)
{
    const struct api *api = &apis[body->asked.key];
    body->is_flexible = api->errors && body->asked.version >= api->flexible;
    skip_tags(body);
}

/* PARSED_BAD as soon as what is seen cannot be a request's header. */
static enum parsed read_request(const struct frame_input *input, uint64_t *size, struct body *body,
                                struct cursor *client)
{
    struct cursor *fields = &body->fields;
    *fields = cursor_within(input, 0, UINT64_MAX);
    *size = 4 + cursor_be(fields, 4);
    if (fields->failed)
        return PARSED_SHORT;
    *fields = cursor_within(input, 4, min_size(*size, FIELDS_SIZE));
    uint64_t key = cursor_be(fields, 2), version = cursor_be(fields, 2), id = cursor_be(fields, 4);
    body->asked = (struct asked){(uint32_t)id, (uint8_t)key, (uint8_t)version};
    body->is_flexible = false;
    uint64_t client_length = take_length(body, 2);
    *client = cursor_take(fields, client_length);
    if (*size > FRAME_SIZE_MAX || key > API_KEY_MAX || version > VERSION_MAX ||
        client_length > *size)
        return PARSED_BAD;
    if (will_show_more(input, min_size(*size, FIELDS_SIZE)))
        return PARSED_SHORT;
    if (fields->failed)
        return input->size < *size ? PARSED_SHORT : PARSED_BAD;
    begin_body(body);
    return PARSED_OK;
}

static int16_t take_acks(struct body *body)
{
    if (body->asked.version >= 3)
        skip_string(body); /* the transaction */
    return (int16_t)cursor_be(&body->fields, 2);
}

static bool is_long_poll(struct body *body)
{
    cursor_skip(&body->fields, body->asked.version < 15 ? 4 : 0); /* the replica */
    uint64_t wait_ms = cursor_be(&body->fields, 4), least_bytes = cursor_be(&body->fields, 4);
    return body->fields.failed || (wait_ms && least_bytes);
}

static void remember(struct kafka *state, struct asked asked)
{
    struct run run = state->runs[state->newest_run];
    if (asked.id != run.last.id + 1 || asked.key != run.last.key ||
        asked.version != run.last.version) {
        state->newest_run = (state->newest_run + 1) % RECENT_RUNS;
        run.count = 0;
    }
    state->runs[state->newest_run] = (struct run){asked, run.count + 1};
}

/* A request like that of the id, or NULL. */
static const struct asked *recall(const struct kafka *state, uint32_t id)
{
    for (uint32_t back = 0; back < RECENT_RUNS; back++) {
        const struct run *run = &state->runs[(state->newest_run - back) % RECENT_RUNS];
        if (run->last.id - id < run->count)
            return &run->last;
    }
    return NULL;
}

static enum parsed parse_request(struct kafka *state, const struct frame_input *input,
                                 struct frame *frame)
{
    struct body body;
    struct cursor client;
    enum parsed parsed = read_request(input, &frame->size, &body, &client);
    if (parsed == PARSED_BAD && state->has_bare_tokens && frame->size <= FRAME_SIZE_MAX) {
        frame->flags = FRAME_ASIDE;
        return PARSED_OK;
    }
    if (parsed != PARSED_OK)
        return parsed;
    struct asked asked = body.asked;
    const struct api *api = &apis[asked.key];
    frame->id = asked.id;
    frame->flags = FRAME_BEGINS | FRAME_ENDS;
    frame->name = name_or_number(&state->word, api->name, "API ", asked.key);
    frame->operation_flags = api->flags;
    if (asked.key == API_PRODUCE && take_acks(&body) == 0 && !body.fields.failed)
        frame->flags |= FRAME_NO_REPLY;
    if ((api->flags & OPERATION_WAITS) || (asked.key == API_FETCH && is_long_poll(&body))) {
        state->is_waiting = true;
        state->waiting_id = asked.id;
    }
    /* A broker takes one request of a connection at a time, so those behind it wait as well. */
    frame->operation_flags |= state->is_waiting ? OPERATION_WAITS : 0;
    remember(state, asked);
    state->has_bare_tokens = asked.key == API_SASL_HANDSHAKE && asked.version == 0;
    return PARSED_OK;
}

static void skip_produced_partition(struct body *body)
{
    unsigned version = body->asked.version;
    cursor_skip(&body->fields, version >= 5 ? 24 : version >= 2 ? 16 : 8); /* offsets and a time */
    if (version >= 8) {
        for (uint64_t count = take_length(body, 4); count && cursor_skip(&body->fields, 4);
             count--) {
            skip_string(body);
            skip_tags(body);
        }
        skip_string(body);
    }
    skip_tags(body);
}

/* The first error of a Produce's partitions, or that of another request's first partition. */
static uint64_t take_partition_error(struct body *body)
{
    struct cursor *fields = &body->fields;
    for (uint64_t topics = take_length(body, 4); topics && !fields->failed; topics--) {
        if (body->asked.version >= apis[body->asked.key].topic_ids)
            cursor_skip(fields, 16);
        else
            skip_string(body);
        for (uint64_t count = take_length(body, 4); count && cursor_skip(fields, 4); count--) {
            uint64_t error = cursor_be(fields, 2);
            if (error || body->asked.key != API_PRODUCE)
                return error;
            skip_produced_partition(body);
        }
        skip_tags(body);
    }
    return 0;
}

static void describe_reply(struct kafka *state, struct body *body, struct frame *frame)
{
    static const char *const names[] = {[0] = "NONE",
                                        [1] = "OFFSET_OUT_OF_RANGE",
                                        [2] = "CORRUPT_MESSAGE",
                                        [3] = "UNKNOWN_TOPIC_OR_PARTITION",
                                        [5] = "LEADER_NOT_AVAILABLE",
                                        [6] = "NOT_LEADER_OR_FOLLOWER",
                                        [7] = "REQUEST_TIMED_OUT",
                                        [10] = "MESSAGE_TOO_LARGE",
                                        [14] = "COORDINATOR_LOAD_IN_PROGRESS",
                                        [15] = "COORDINATOR_NOT_AVAILABLE",
                                        [16] = "NOT_COORDINATOR",
                                        [19] = "NOT_ENOUGH_REPLICAS",
                                        [22] = "ILLEGAL_GENERATION",
                                        [25] = "UNKNOWN_MEMBER_ID",
                                        [27] = "REBALANCE_IN_PROGRESS",
                                        [UNSUPPORTED_VERSION] = "UNSUPPORTED_VERSION",
                                        [58] = "SASL_AUTHENTICATION_FAILED",
                                        [MEMBER_ID_REQUIRED] = "MEMBER_ID_REQUIRED"};
    struct asked asked = body->asked;
    const struct api *api = &apis[asked.key];
    if (!api->errors || (asked.key == API_FIND_COORDINATOR && asked.version >= 4))
        return;
    begin_body(body);
    cursor_skip(&body->fields, asked.version >= api->throttled ? 4 : 0);
    bool has_session = asked.key == API_FETCH && asked.version >= 7;
    uint64_t error = api->errors == ERRORS_FIRST || has_session ? cursor_be(&body->fields, 2) : 0;
    cursor_skip(&body->fields, has_session ? 4 : 0);
    if (!error && api->errors == ERRORS_BY_PARTITION)
        error = take_partition_error(body);
    if (!error && body->fields.failed)
        return;
    frame->status = name_or_number(&state->word, error < ARRAY_SIZE(names) ? names[error] : NULL,
                                   "", (int16_t)error);
    /* Those two are steps of joining a group and of agreeing on versions. */
    bool is_ordinary = !error || error == MEMBER_ID_REQUIRED ||
                       (error == UNSUPPORTED_VERSION && asked.key == API_VERSIONS);
    frame->operation_flags = is_ordinary ? 0 : OPERATION_FAILED;
}

static enum parsed parse_reply(struct kafka *state, const struct frame_input *input,
                               struct frame *frame)
{
    if (input->size < 4)
        return PARSED_SHORT;
    frame->size = 4 + load_be(input->bytes, 4);
    if (frame->size > FRAME_SIZE_MAX || (frame->size < 8 && !state->has_bare_tokens))
        return PARSED_BAD;
    if (input->size < min_size(frame->size, 8) ||
        will_show_more(input, min_size(frame->size, FIELDS_SIZE)))
        return PARSED_SHORT;
    struct body body = {.fields = cursor_within(input, 4, min_size(frame->size, FIELDS_SIZE))};
    frame->id = cursor_be(&body.fields, 4);
    const struct asked *asked = body.fields.failed ? NULL : recall(state, (uint32_t)frame->id);
    frame->flags = state->has_bare_tokens && !asked ? FRAME_ASIDE : FRAME_ENDS;
    state->is_waiting &= (uint32_t)(frame->id - state->waiting_id) >= IN_FLIGHT_MAX;
    if (asked) {
        body.asked = *asked;
        describe_reply(state, &body, frame);
    }
    return PARSED_OK;
}

static enum parsed parse(void *state, const struct frame_input *input, struct frame *frame)
{
    return input->from == CLIENT ? parse_request(state, input, frame)
                                 : parse_reply(state, input, frame);
}

static bool starts_as_produce(struct body *body)
{
    int16_t acks = take_acks(body);
    uint64_t timeout_ms = cursor_be(&body->fields, 4), topics = take_length(body, 4);
    return body->asked.key == API_PRODUCE && acks >= -1 && acks <= 1 && timeout_ms <= INT32_MAX &&
           topics >= 1 && topics <= UINT8_MAX && !body->fields.failed;
}

/* Small numbers after a length are common, so it takes the client's name too. */
static enum parsed recognise(const struct frame_input *input)
{
    struct body body;
    struct cursor client;
    uint64_t size;
    if (input->from != CLIENT || input->bytes[0] >= RECOGNISED_SIZE_MAX >> 24)
        return PARSED_BAD;
    enum parsed parsed = read_request(input, &size, &body, &client);
    if (parsed != PARSED_OK)
        return parsed;
    if (!apis[body.asked.key].name || body.asked.id > INT32_MAX || cursor_left(&client) < 2 ||
        cursor_left(&client) > NAME_LENGTH_MAX || !cursor_is_printable(client))
        return PARSED_BAD;
    return size <= input->sent || starts_as_produce(&body) ? PARSED_OK : PARSED_SHORT;
}

static enum parsed resume(void *memory, const struct frame_input *input)
{
    struct kafka *state = memory;
    if (input->from == CLIENT)
        return recognise(input);
    if (input->size < 8)
        return PARSED_SHORT;
    uint64_t size = load_be(input->bytes, 4);
    uint32_t id = (uint32_t)load_be(input->bytes + 4, 4);
    const struct run *newest = &state->runs[state->newest_run];
    bool is_reply = newest->count && size > 4 && size < RECOGNISED_SIZE_MAX &&
                    newest->last.id - id < IN_FLIGHT_MAX;
    return is_reply ? PARSED_OK : PARSED_BAD;
}

const struct parser kafka_parser = {
    .protocol = PROTOCOL_KAFKA,
    .answers_by_id = true,
    .state_size = sizeof(struct kafka),
    .recognise = recognise,
    .parse = parse,
    .resume = resume,
};
