/*
 * A reply echoes its request's opcode and opaque number. A quiet get that misses has no reply,
 * which a later request's reply shows. Other quiet commands are answered only when they fail.
 */
#include "protocols/fields.h"
#include "protocols/memcached.h"

#define HEADER_SIZE 24
#define MAGIC_REQUEST 0x80
#define MAGIC_REPLY 0x81
#define KEY_LENGTH_MAX 250
#define BODY_SIZE_MAX (1 << 30)
#define STATUS_KEY_NOT_FOUND 1

enum trait {
    HAS_KEY = 1 << 0,
    HAS_VALUE = 1 << 1,
    IS_FREE_FORM = 1 << 2, /* it may have a key, a value or extras */
    IS_QUIET = 1 << 3,
    READS = 1 << 4,
    ECHOES_KEY = 1 << 5,
    LISTS = 1 << 6, /* its reply ends with a packet that has no key */
    LOGS_IN = 1 << 7,
    QUITS = 1 << 8,

    GETS = HAS_KEY | READS,
    STORES = HAS_KEY | HAS_VALUE,
};

static const struct command {
    const char *name;
    unsigned traits;
    uint8_t extras; /* their size */
} commands[256] = {
    {"get", GETS, 0},
    {"set", STORES, 8},
    {"add", STORES, 8},
    {"replace", STORES, 8},
    {"delete", HAS_KEY, 0},
    {"increment", HAS_KEY, 20},
    {"decrement", HAS_KEY, 20},
    {"quit", QUITS, 0},
    {"flush", IS_FREE_FORM, 0},
    {"getq", GETS | IS_QUIET, 0},
    {"noop", 0, 0},
    {"version", 0, 0},
    {"getk", GETS, 0},
    {"getkq", GETS | IS_QUIET | ECHOES_KEY, 0},
    {"append", STORES, 0},
    {"prepend", STORES, 0},
    {"stat", IS_FREE_FORM | LISTS, 0},
    {"setq", STORES | IS_QUIET, 8},
    {"addq", STORES | IS_QUIET, 8},
    {"replaceq", STORES | IS_QUIET, 8},
    {"deleteq", HAS_KEY | IS_QUIET, 0},
    {"incrementq", HAS_KEY | IS_QUIET, 20},
    {"decrementq", HAS_KEY | IS_QUIET, 20},
    {"quitq", QUITS, 0},
    {"flushq", IS_FREE_FORM | IS_QUIET, 0},
    {"appendq", STORES | IS_QUIET, 0},
    {"prependq", STORES | IS_QUIET, 0},
    {"verbosity", 0, 4},
    {"touch", HAS_KEY, 4},
    {"gat", GETS, 4},
    {"gatq", GETS | IS_QUIET, 4},
    [0x20] = {"sasl_list_mechs", LOGS_IN, 0},
    {"sasl_auth", STORES | LOGS_IN, 0},
    {"sasl_step", STORES | LOGS_IN, 0},
    {"gatk", GETS, 4},
    {"gatkq", GETS | IS_QUIET | ECHOES_KEY, 4},
};

struct header {
    const struct command *command;
    uint64_t key_length, extras, status, body_size;
    uint64_t memo; /* the opaque number, a fingerprint of an echoed key, and 1 + the opcode */
};

static enum parsed read_header(const struct frame_input *input, struct header *header)
{
    const uint8_t *bytes = input->bytes;
    if (bytes[0] != (input->from == CLIENT ? MAGIC_REQUEST : MAGIC_REPLY))
        return PARSED_BAD;
    if (input->size < HEADER_SIZE)
        return PARSED_SHORT;
    *header = (struct header){&commands[bytes[1]],
                              load_be(bytes + 2, 2),
                              bytes[4],
                              load_be(bytes + 6, 2),
                              load_be(bytes + 8, 4),
                              load_be(bytes + 12, 4) << 32 | (bytes[1] + 1U)};
    if (!header->command->name || header->key_length > KEY_LENGTH_MAX ||
        header->body_size > BODY_SIZE_MAX ||
        header->body_size < header->key_length + header->extras)
        return PARSED_BAD;
    if (header->command->traits & ECHOES_KEY) {
        if (input->size < HEADER_SIZE + header->extras + header->key_length)
            return PARSED_SHORT;
        header->memo |=
            (uint32_t)fingerprint(bytes + HEADER_SIZE + header->extras, (size_t)header->key_length)
            << 8;
    }
    return PARSED_OK;
}

static void describe_status(uint64_t status, struct frame *frame)
{
    static const char *const names[] = {"OK",
                                        "NOT_FOUND",
                                        "EXISTS",
                                        "TOO_LARGE",
                                        "INVALID_ARGUMENTS",
                                        "NOT_STORED",
                                        "NOT_A_NUMBER",
                                        [0x20] = "AUTH_ERROR",
                                        "AUTH_CONTINUE",
                                        [0x81] = "UNKNOWN_COMMAND",
                                        "OUT_OF_MEMORY"};
    bool is_ordinary = status <= 2 || status == 5 || status == 0x21;
    frame->status =
        frame_text_of(status < ARRAY_SIZE(names) && names[status] ? names[status] : "ERROR");
    frame->operation_flags = is_ordinary ? 0 : OPERATION_FAILED;
}

static enum parsed parse(void *state, const struct frame_input *input, struct frame *frame)
{
    struct header header;
    enum parsed parsed = read_header(input, &header);
    (void)state;
    if (parsed != PARSED_OK)
        return parsed;
    unsigned traits = header.command->traits;
    bool is_unpaired = (traits & (IS_QUIET | READS)) == IS_QUIET;
    frame->size = HEADER_SIZE + header.body_size;
    if ((traits & QUITS) || (is_unpaired && input->from == SERVER)) {
        frame->flags = FRAME_ASIDE;
    } else if (input->from == CLIENT) {
        frame->flags = FRAME_BEGINS | FRAME_ENDS | (is_unpaired ? FRAME_NO_REPLY : 0);
        frame->memo = header.memo;
        frame->name = frame_text_of(header.command->name);
        frame->operation_flags = traits & LOGS_IN ? OPERATION_SETS_UP : 0;
    } else if (input->awaited && input->awaited->memo != header.memo) {
        if (!(commands[(uint8_t)(input->awaited->memo - 1)].traits & IS_QUIET))
            return PARSED_BAD;
        *frame = (struct frame){.flags = FRAME_NO_REPLY};
        describe_status(STATUS_KEY_NOT_FOUND, frame);
    } else if (!(traits & LISTS) || !header.key_length) {
        frame->flags = FRAME_ENDS;
        describe_status(header.status, frame);
    }
    return PARSED_OK;
}

/* Whether a request has just the parts that its opcode takes. */
static enum parsed check_request(const struct frame_input *input, bool needs_key)
{
    struct header header;
    enum parsed parsed = input->from == CLIENT ? read_header(input, &header) : PARSED_BAD;
    if (parsed != PARSED_OK)
        return parsed;
    unsigned traits = header.command->traits;
    bool has_value = header.body_size > header.key_length + header.extras;
    bool is_right = header.extras == header.command->extras &&
                    (header.key_length > 0) == ((traits & HAS_KEY) != 0) &&
                    (!has_value || (traits & HAS_VALUE));
    return !input->bytes[5] && !header.status && (is_right || (traits & IS_FREE_FORM)) &&
                   (!needs_key || (traits & HAS_KEY))
               ? PARSED_OK
               : PARSED_BAD;
}

static enum parsed recognise(const struct frame_input *input)
{
    return check_request(input, true);
}

static enum parsed resume(void *state, const struct frame_input *input)
{
    (void)state;
    return check_request(input, false);
}

const struct parser memcached_binary_parser = {
    .protocol = PROTOCOL_MEMCACHED,
    .recognise = recognise,
    .parse = parse,
    .resume = resume,
};
