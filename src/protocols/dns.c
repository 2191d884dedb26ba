/* As in a resolver, a reply must have both the id and the question of its query. */
#include "protocols/dns.h"

#include "protocols/fields.h"

#define HEADER_SIZE 12
#define LABEL_LENGTH_MAX 63
#define NAME_LENGTH_MAX 255
#define RECENT_QUERIES 8

enum header_flag {
    FLAG_REPLY = 1 << 15,
    FLAG_WANTS_RECURSION = 1 << 8,
    FLAG_AUTHENTIC = 1 << 5,
    FLAG_UNCHECKED = 1 << 4,
    FLAGS_OF_QUERIES = FLAG_WANTS_RECURSION | FLAG_AUTHENTIC | FLAG_UNCHECKED,
};

enum {
    OPCODE_NOTIFY = 4,
    OPCODE_UPDATE = 5,
    RCODE_NXDOMAIN = 3,
    CLASS_INTERNET = 1,
    CLASS_CHAOS = 3,
};

struct dns {
    /* Their frames' ids, by the low bits of their own, for errors that repeat no question. */
    uint64_t recent[RECENT_QUERIES];
    struct numbered word;
};

struct dns_message {
    uint64_t size; /* with TCP's length */
    uint16_t id, flags, questions, answers, authorities, additions;
    uint16_t type, class; /* of the first question */
    uint32_t question;    /* a fingerprint of it */
    struct cursor rest;
};

static enum parsed read_question(struct dns_message *message)
{
    struct cursor *rest = &message->rest;
    uint8_t name[NAME_LENGTH_MAX];
    size_t length = 0;
    for (size_t label; (label = (size_t)cursor_be(rest, 1)) != 0;) {
        if (label > LABEL_LENGTH_MAX || length + 1 + label >= NAME_LENGTH_MAX)
            return PARSED_BAD;
        /* A reply need not keep the capitals. */
        for (name[length++] = (uint8_t)label; label; label--)
            name[length++] = (uint8_t)cursor_be(rest, 1) | 0x20;
    }
    message->type = (uint16_t)cursor_be(rest, 2);
    message->class = (uint16_t)cursor_be(rest, 2);
    message->question = (uint32_t)fingerprint(name, length) + message->type;
    return PARSED_OK;
}

static enum parsed read_message(const struct frame_input *input, struct dns_message *message)
{
    size_t start = input->is_udp ? 0 : 2;
    if (input->size < start)
        return PARSED_SHORT;
    *message = (struct dns_message){.size = input->is_udp ? input->sent
                                                          : start + load_be(input->bytes, 2)};
    struct cursor *rest = &message->rest;
    *rest = cursor_within(input, start, message->size);
    message->id = (uint16_t)cursor_be(rest, 2);
    message->flags = (uint16_t)cursor_be(rest, 2);
    if (!rest->failed && (input->from == SERVER) != ((message->flags & FLAG_REPLY) != 0))
        return PARSED_BAD;
    message->questions = (uint16_t)cursor_be(rest, 2);
    message->answers = (uint16_t)cursor_be(rest, 2);
    message->authorities = (uint16_t)cursor_be(rest, 2);
    message->additions = (uint16_t)cursor_be(rest, 2);
    if (message->size < start + HEADER_SIZE || message->questions > UINT8_MAX ||
        (message->questions && read_question(message) != PARSED_OK))
        return PARSED_BAD;
    return !rest->failed ? PARSED_OK : input->size < message->size ? PARSED_SHORT : PARSED_BAD;
}

static const char *operation_of(const struct dns_message *message)
{
    static const char *const types[] = {
        [1] = "A",      [2] = "NS",      [5] = "CNAME", [6] = "SOA",    [12] = "PTR",
        [13] = "HINFO", [15] = "MX",     [16] = "TXT",  [28] = "AAAA",  [33] = "SRV",
        [35] = "NAPTR", [39] = "DNAME",  [43] = "DS",   [44] = "SSHFP", [46] = "RRSIG",
        [47] = "NSEC",  [48] = "DNSKEY", [52] = "TLSA", [64] = "SVCB",  [65] = "HTTPS",
        [251] = "IXFR", [252] = "AXFR",  [255] = "ANY", [257] = "CAA"};
    unsigned opcode = message->flags >> 11 & 0xf;
    if (opcode == OPCODE_NOTIFY || opcode == OPCODE_UPDATE)
        return opcode == OPCODE_NOTIFY ? "NOTIFY" : "UPDATE";
    return message->type < ARRAY_SIZE(types) ? types[message->type] : NULL;
}

static enum parsed parse(void *memory, const struct frame_input *input, struct frame *frame)
{
    static const char *const rcodes[16] = {"NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN",
                                           "NOTIMP",  "REFUSED", "YXDOMAIN", "YXRRSET",
                                           "NXRRSET", "NOTAUTH", "NOTZONE"};
    struct dns *state = memory;
    struct dns_message message;
    enum parsed parsed = read_message(input, &message);
    /* A stray datagram takes nothing from the others. */
    if (parsed == PARSED_BAD && input->is_udp) {
        *frame = (struct frame){input->sent, .flags = FRAME_ASIDE};
        return PARSED_OK;
    }
    if (parsed != PARSED_OK)
        return parsed;
    uint64_t *recent = &state->recent[message.id % RECENT_QUERIES];
    frame->size = message.size;
    frame->id = (uint64_t)message.id << 32 | message.question;
    if (input->from == CLIENT) {
        *recent = frame->id;
        frame->flags = FRAME_BEGINS | FRAME_ENDS | FRAME_MAY_REPEAT;
        frame->name = name_or_number(&state->word, operation_of(&message), "TYPE", message.type);
        return PARSED_OK;
    }
    unsigned rcode = message.flags & 0xf;
    if (!message.questions && *recent >> 32 == message.id)
        frame->id = *recent;
    frame->flags = FRAME_ENDS;
    frame->status = name_or_number(&state->word, rcodes[rcode], "RCODE", (int)rcode);
    frame->operation_flags = rcode && rcode != RCODE_NXDOMAIN ? OPERATION_FAILED : 0;
    return PARSED_OK;
}

static bool is_ordinary_question(const struct dns_message *message)
{
    return message->questions == 1 && message->type &&
           (message->class == CLASS_INTERNET || message->class == CLASS_CHAOS);
}

/* A query's header shows it before its question has come, which may be a long way on. */
static bool may_be_query(const struct frame_input *input)
{
    static const uint8_t counts[] = {0, 1, 0, 0, 0, 0, 0};
    struct cursor seen = cursor_within(input, input->is_udp ? 4 : 6, UINT64_MAX);
    return input->from == CLIENT &&
           memcmp(seen.at, counts, min_size(cursor_left(&seen), sizeof(counts))) == 0;
}

static enum parsed recognise(const struct frame_input *input)
{
    struct dns_message message;
    enum parsed parsed = may_be_query(input) ? read_message(input, &message) : PARSED_BAD;
    if (parsed != PARSED_OK)
        return parsed;
    uint64_t rest = message.size - (uint64_t)(message.rest.at - input->bytes);
    /*
     * mDNS, LLMNR and NetBIOS ask a whole network, so no reply comes from where the query went.
     * Unlike a stub's queries, theirs do not have recursion alone; a resolver's have an id and
     * EDNS.
     */
    bool is_multicast = (message.flags & ~FLAG_AUTHENTIC) != FLAG_WANTS_RECURSION &&
                        !(message.id && message.additions);
    bool is_query = is_ordinary_question(&message) && !(message.flags & ~FLAGS_OF_QUERIES) &&
                    message.additions <= 2 && (rest > 0) == (message.additions > 0);
    return is_query && !is_multicast ? PARSED_OK : PARSED_BAD;
}

static enum parsed resume(void *state, const struct frame_input *input)
{
    struct dns_message message;
    enum parsed parsed = read_message(input, &message);
    (void)state;
    return parsed == PARSED_OK && !is_ordinary_question(&message) ? PARSED_BAD : parsed;
}

const struct parser dns_parser = {
    .protocol = PROTOCOL_DNS,
    .answers_by_id = true,
    .takes_udp = true,
    .state_size = sizeof(struct dns),
    .recognise = recognise,
    .parse = parse,
    .resume = resume,
};
