#include "protocols/redis.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#define COMMAND_MAX 32
/* Of a string, or of all the values in one command or reply. The server's own limits are lower. */
#define LENGTH_MAX (INT64_C(1) << 40)
/* XREAD has its options among its first few arguments. */
#define OPTIONS_MAX 8

enum trait {
    HAS_SUBCOMMAND = 1 << 0,
    BLOCKS = 1 << 1,
    MAY_BLOCK = 1 << 2, /* with the option BLOCK */
    LOGS_IN = 1 << 3,
    SUBSCRIBES = 1 << 4,    /* or unsubscribes: each channel is confirmed */
    FOR_LISTENERS = 1 << 5, /* allowed while subscribed, when messages come in between */
    QUITS = 1 << 6,
    REPLICATES = 1 << 7,
};

/* A memo has the traits, and above them how many more confirmations follow the first. */
#define TRAIT_BITS 8

struct redis {
    /* Nested values need only be counted, so depth costs nothing. */
    struct value {
        int64_t parts_left;
        unsigned flags; /* of its last frame */
    } values[2];
    uint64_t confirmations_left;
    bool replies_are_off, skips_reply, has_quit;
    bool has_just_confirmed; /* UNSUBSCRIBE alone is confirmed for a number of channels not known */
    char name[2 * COMMAND_MAX + 2];
};

/* A line, with the string that it announces. */
struct token {
    uint8_t type;
    int64_t count;          /* of the values inside */
    struct frame_text text; /* what was seen of it */
    bool is_whole;          /* that text */
    uint64_t size;
};

static enum parsed read_length(const uint8_t *at, const uint8_t *end, struct token *token,
                               int64_t *length)
{
    const uint8_t *digit = at + 1;
    bool is_null = digit < end && *digit == '-';
    *length = 0;
    for (digit += is_null; digit < end && *digit >= '0' && *digit <= '9'; digit++)
        if ((*length = *length * 10 + (*digit - '0')) > LENGTH_MAX || digit - at > 20)
            return PARSED_BAD;
    if (digit < end && (digit == at + 1 + is_null || *digit != '\r'))
        return PARSED_BAD;
    if (end - digit < 2)
        return PARSED_SHORT;
    *length = is_null ? -1 : *length;
    token->size = (uint64_t)(digit + 2 - at);
    return digit[1] == '\n' ? PARSED_OK : PARSED_BAD;
}

static enum parsed read_string(const uint8_t *at, const uint8_t *end, struct token *token)
{
    int64_t length;
    enum parsed parsed = read_length(at, end, token, &length);
    if (parsed != PARSED_OK || length < 0)
        return parsed;
    const uint8_t *text = at + token->size;
    token->is_whole = length <= end - text;
    token->text = (struct frame_text){(const char *)text, (size_t)min_i64(length, end - text)};
    token->size += (uint64_t)length + 2;
    return length < end - text && text[length] != '\r' ? PARSED_BAD : PARSED_OK;
}

static enum parsed read_token(const uint8_t *at, const uint8_t *end, struct token *token)
{
    *token = (struct token){.is_whole = true};
    if (at == end)
        return PARSED_SHORT;
    token->type = *at;
    if (*at == '$' || *at == '=' || *at == '!')
        return read_string(at, end, token);
    if (*at == '*' || *at == '~' || *at == '>' || *at == '%' || *at == '|') {
        enum parsed parsed = read_length(at, end, token, &token->count);
        token->count = max_i64(token->count, 0) * (*at == '%' || *at == '|' ? 2 : 1);
        token->count += *at == '|'; /* attributes come before the value that they are about */
        return parsed;
    }
    if (!*at || !strchr("+-:_,#(", *at))
        return PARSED_BAD;
    const uint8_t *line_end = memchr(at, '\n', (size_t)(end - at));
    if (!line_end)
        return PARSED_SHORT;
    token->text = (struct frame_text){(const char *)at + 1, (size_t)max_i64(line_end - at - 2, 0)};
    token->size = (uint64_t)(line_end + 1 - at);
    return line_end[-1] == '\r' ? PARSED_OK : PARSED_BAD;
}

/* Reads a short string at the offset, and moves past it. A long one is read as empty. */
static enum parsed read_word(const struct frame_input *input, uint64_t *offset,
                             struct frame_text *word)
{
    struct token token;
    *word = (struct frame_text){"", 0};
    if (*offset >= input->size)
        return PARSED_SHORT;
    enum parsed parsed = read_token(input->bytes + *offset, input->bytes + input->size, &token);
    if (parsed != PARSED_OK)
        return parsed;
    if (token.type == '$' && token.size <= COMMAND_MAX + 7) {
        if (!token.is_whole)
            return PARSED_SHORT;
        *word = token.text.start ? token.text : *word;
    }
    *offset += token.size;
    return PARSED_OK;
}

/* `known` is in capitals. */
static bool is_word(struct frame_text word, const char *known)
{
    size_t same = 0;
    while (same < word.length && known[same] && (word.start[same] & ~0x20) == known[same])
        same++;
    return same == word.length && !known[same];
}

/* Writes it in capitals, and returns its length; 0 if it could be no command, as of a module. */
static size_t copy_command(struct frame_text word, char *to)
{
    if (word.length > COMMAND_MAX)
        return 0;
    for (size_t i = 0; i < word.length; i++) {
        char letter = word.start[i];
        letter = (char)(letter >= 'a' && letter <= 'z' ? letter - 'a' + 'A' : letter);
        if ((letter < 'A' || letter > 'Z') && (!i || !letter || !strchr("._-", letter)))
            return 0;
        to[i] = letter;
    }
    to[word.length] = '\0';
    return word.length;
}

struct command {
    const char *name;
    unsigned traits;
};

static int compare_command(const void *name, const void *command)
{
    const char *a = name, *b = ((const struct command *)command)->name;
    return *a != *b ? *a - *b : strcmp(a, b);
}

static unsigned traits_of(const char *name)
{
    /* clang-format off */
    static const struct command sorted[] = {
        {"ACL", HAS_SUBCOMMAND}, {"AUTH", LOGS_IN}, {"BLMOVE", BLOCKS}, {"BLMPOP", BLOCKS},
        {"BLPOP", BLOCKS}, {"BRPOP", BLOCKS}, {"BRPOPLPUSH", BLOCKS}, {"BZMPOP", BLOCKS},
        {"BZPOPMAX", BLOCKS}, {"BZPOPMIN", BLOCKS}, {"CLIENT", HAS_SUBCOMMAND},
        {"CLUSTER", HAS_SUBCOMMAND}, {"COMMAND", HAS_SUBCOMMAND}, {"CONFIG", HAS_SUBCOMMAND},
        {"DEBUG", HAS_SUBCOMMAND}, {"FUNCTION", HAS_SUBCOMMAND}, {"HELLO", LOGS_IN},
        {"LATENCY", HAS_SUBCOMMAND}, {"MEMORY", HAS_SUBCOMMAND}, {"MODULE", HAS_SUBCOMMAND},
        {"OBJECT", HAS_SUBCOMMAND}, {"PING", FOR_LISTENERS}, {"PSUBSCRIBE", SUBSCRIBES},
        {"PSYNC", REPLICATES}, {"PUBSUB", HAS_SUBCOMMAND}, {"PUNSUBSCRIBE", SUBSCRIBES},
        {"QUIT", QUITS}, {"REPLCONF", HAS_SUBCOMMAND}, {"RESET", FOR_LISTENERS},
        {"SCRIPT", HAS_SUBCOMMAND}, {"SLOWLOG", HAS_SUBCOMMAND}, {"SSUBSCRIBE", SUBSCRIBES},
        {"SUBSCRIBE", SUBSCRIBES}, {"SUNSUBSCRIBE", SUBSCRIBES}, {"SYNC", REPLICATES},
        {"UNSUBSCRIBE", SUBSCRIBES}, {"WAIT", BLOCKS}, {"WAITAOF", BLOCKS},
        {"XGROUP", HAS_SUBCOMMAND}, {"XINFO", HAS_SUBCOMMAND}, {"XREAD", MAY_BLOCK},
        {"XREADGROUP", MAY_BLOCK},
    };
    /* clang-format on */
    const struct command *found =
        bsearch(name, sorted, ARRAY_SIZE(sorted), sizeof(*sorted), compare_command);
    return found ? found->traits : 0;
}

/* Takes the tokens of the party's current value, as far as they were seen. */
static enum parsed go_on(struct value *value, const struct frame_input *input, struct frame *frame)
{
    const uint8_t *end = input->bytes + input->size;
    while (value->parts_left && frame->size < input->size) {
        struct token token;
        enum parsed parsed = read_token(input->bytes + frame->size, end, &token);
        if (parsed != PARSED_OK && !frame->size)
            return parsed;
        if (parsed != PARSED_OK)
            break;
        if ((input->from == CLIENT && token.type != '$') || value->parts_left > LENGTH_MAX)
            return PARSED_BAD;
        value->parts_left += token.count - 1;
        frame->size += token.size;
    }
    frame->flags |= value->parts_left ? value->flags & (FRAME_ASIDE | FRAME_PUSHES) : value->flags;
    return PARSED_OK;
}

/* `options` are the arguments that follow the command's name. */
static void describe_command(struct redis *redis, unsigned traits, int64_t count,
                             const struct frame_text options[OPTIONS_MAX], struct frame *frame)
{
    size_t length = frame->name.length;
    size_t more = traits & HAS_SUBCOMMAND ? copy_command(options[0], redis->name + length + 1) : 0;
    redis->name[length] = more ? ' ' : '\0';
    frame->name.length += more ? more + 1 : 0;
    for (size_t i = 0; (traits & MAY_BLOCK) && i < OPTIONS_MAX && !is_word(options[i], "STREAMS");
         i += is_word(options[i], "GROUP") ? 3 : 1)
        traits |= is_word(options[i], "BLOCK") ? BLOCKS : 0;

    bool is_silent = redis->skips_reply;
    redis->skips_reply = false;
    if (more && strcmp(redis->name, "CLIENT REPLY") == 0) {
        is_silent = redis->skips_reply = is_word(options[1], "SKIP");
        redis->replies_are_off = is_silent ? redis->replies_are_off : is_word(options[1], "OFF");
    }
    is_silent |= redis->replies_are_off || (traits & REPLICATES) ||
                 (more && strcmp(redis->name, "REPLCONF ACK") == 0);
    redis->has_quit = traits & QUITS;
    frame->flags = redis->has_quit ? FRAME_ASIDE : FRAME_BEGINS | (is_silent ? FRAME_NO_REPLY : 0);
    redis->values[CLIENT].flags =
        redis->has_quit ? FRAME_ASIDE : FRAME_ENDS | (traits & REPLICATES ? FRAME_LEAVES : 0);
    frame->memo =
        traits | (traits & SUBSCRIBES ? (uint64_t)max_i64(count - 2, 0) << TRAIT_BITS : 0);
    frame->operation_flags = (traits & (BLOCKS | SUBSCRIBES) ? OPERATION_WAITS : 0) |
                             (traits & LOGS_IN ? OPERATION_SETS_UP : 0);
}

/* The first word of a line that was typed, as into telnet, may be anything, so it must be known. */
static size_t copy_known_command(const struct frame_input *input, char *to)
{
    static const char common[] =
        " APPEND DBSIZE DECR DEL ECHO EVAL EXEC EXISTS EXPIRE FLUSHALL FLUSHDB GET HDEL HGET "
        "HGETALL HSET INCR INCRBY INFO KEYS LLEN LPOP LPUSH LRANGE MGET MSET MULTI PUBLISH RPOP "
        "RPUSH SADD SAVE BGSAVE SCAN SELECT SET SETEX SMEMBERS SORT SPOP TTL UNLINK ZADD ZRANGE ";
    struct frame_text word = {(const char *)input->bytes, 0};
    while (word.length < input->size && isalpha(input->bytes[word.length]))
        word.length++;
    size_t length = copy_command(word, to);
    char spaced[COMMAND_MAX + 3];
    snprintf(spaced, sizeof(spaced), " %.*s ", (int)length, to);
    return length && (traits_of(to) || strstr(common, spaced)) ? length : 0;
}

static enum parsed begin_inline(struct redis *redis, const struct frame_input *input,
                                struct frame *frame)
{
    static const struct frame_text no_options[OPTIONS_MAX];
    const uint8_t *end = memchr(input->bytes, '\n', input->size);
    bool is_empty = *input->bytes == '\r' || *input->bytes == '\n';
    if (!isalpha(*input->bytes) && !is_empty)
        return PARSED_BAD;
    if (!end)
        return PARSED_SHORT;
    frame->size = (uint64_t)(end + 1 - input->bytes);
    frame->flags = FRAME_ASIDE;
    if (is_empty)
        return PARSED_OK;
    frame->name = (struct frame_text){redis->name, copy_known_command(input, redis->name)};
    describe_command(redis, frame->name.length ? traits_of(redis->name) : 0, 1, no_options, frame);
    frame->flags |= redis->values[CLIENT].flags | FRAME_PROVES_NOTHING;
    return PARSED_OK;
}

static enum parsed begin_command(struct redis *redis, const struct frame_input *input,
                                 struct frame *frame)
{
    if (*input->bytes != '*')
        return begin_inline(redis, input, frame);
    struct token array;
    struct frame_text word, options[OPTIONS_MAX];
    enum parsed parsed = read_token(input->bytes, input->bytes + input->size, &array);
    uint64_t offset = frame->size = array.size;
    if (parsed != PARSED_OK || !array.count) {
        frame->flags = FRAME_ASIDE;
        return parsed;
    }
    if ((parsed = read_word(input, &offset, &word)) != PARSED_OK)
        return parsed;
    frame->name = (struct frame_text){redis->name, copy_command(word, redis->name)};
    unsigned traits = frame->name.length ? traits_of(redis->name) : 0;
    int64_t wanted = traits & MAY_BLOCK ? OPTIONS_MAX : traits & HAS_SUBCOMMAND ? 2 : 0;
    if (wanted)
        memset(options, 0, sizeof(options));
    for (int64_t i = 0; i < min_i64(wanted, array.count - 1) && parsed == PARSED_OK; i++)
        parsed = read_word(input, &offset, &options[i]);
    if (parsed == PARSED_SHORT && !input->is_cut)
        return parsed;
    describe_command(redis, traits, array.count, options, frame);
    redis->values[CLIENT].parts_left = array.count;
    return go_on(&redis->values[CLIENT], input, frame);
}

/* A script can make up an error's first word, so only the server's own are kept. */
static struct frame_text error_status(struct frame_text error)
{
    static const char *const known[] = {
        "ASK",    "BUSY",      "BUSYGROUP", "BUSYKEY",    "CLUSTERDOWN", "CROSSSLOT",
        "DENIED", "EXECABORT", "LOADING",   "MASTERDOWN", "MISCONF",     "MOVED",
        "NOAUTH", "NOGROUP",   "NOPERM",    "NOPROTO",    "NOREPLICAS",  "NOSCRIPT",
        "OOM",    "READONLY",  "TRYAGAIN",  "UNBLOCKED",  "WRONGPASS",   "WRONGTYPE"};
    const char *space = error.length ? memchr(error.start, ' ', error.length) : NULL;
    error.length = space ? (size_t)(space - error.start) : error.length;
    for (size_t i = 0; i < ARRAY_SIZE(known); i++)
        if (is_word(error, known[i]))
            return (struct frame_text){known[i], error.length};
    return (struct frame_text){"ERR", 3};
}

static bool is_unknown_command(struct frame_text error)
{
    static const char start[] = "ERR unknown ";
    return error.length > strlen(start) && memcmp(error.start, start, strlen(start)) == 0;
}

static bool ends_with(struct frame_text word, const char *known)
{
    size_t length = strlen(known);
    return (word.length == length || word.length == length + 1) &&
           is_word((struct frame_text){word.start + word.length - length, length}, known);
}

/* For an array that may be no reply, by its first word. In RESP2 only that can tell. */
static unsigned notice_flags(struct redis *redis, uint64_t memo, bool is_push, bool may_listen,
                             struct frame_text word)
{
    redis->has_just_confirmed = ends_with(word, "SUBSCRIBE") || ends_with(word, "UNSUBSCRIBE");
    if (!redis->has_just_confirmed)
        return is_push || (may_listen && ends_with(word, "MESSAGE")) ? FRAME_PUSHES : FRAME_ENDS;
    if (redis->confirmations_left || !(memo & SUBSCRIBES)) {
        redis->confirmations_left -= redis->confirmations_left > 0;
        return FRAME_ASIDE;
    }
    redis->confirmations_left = memo >> TRAIT_BITS;
    return FRAME_ENDS;
}

static enum parsed begin_reply(struct redis *redis, const struct frame_input *input,
                               struct frame *frame)
{
    struct token token;
    enum parsed parsed = read_token(input->bytes, input->bytes + input->size, &token);
    if (parsed != PARSED_OK)
        return parsed;
    bool is_error = token.type == '-' || token.type == '!';
    uint64_t memo = input->awaited ? input->awaited->memo : 0;
    bool may_listen = !input->awaited || (memo & (SUBSCRIBES | FOR_LISTENERS));
    if (is_error && !token.is_whole && !input->is_cut)
        return PARSED_SHORT;
    unsigned flags = FRAME_ENDS;
    if (token.count &&
        (token.type == '>' || (token.type == '*' && (may_listen || redis->has_just_confirmed)))) {
        struct frame_text word;
        if ((parsed = read_word(input, &(uint64_t){token.size}, &word)) != PARSED_OK)
            return parsed;
        flags = notice_flags(redis, memo, token.type == '>', may_listen, word);
    } else if (!input->awaited && redis->has_quit) {
        flags = FRAME_ASIDE;
    } else if (token.type == '+' && token.text.length > 10 && token.text.start[10] == '.' &&
               isdigit((uint8_t)*token.text.start) && may_listen) {
        flags = FRAME_PUSHES; /* MONITOR's lines begin with the time */
    }
    redis->has_just_confirmed &= token.count > 0;
    frame->status = is_error ? error_status(token.text) : (struct frame_text){"OK", 2};
    /* What was taken for its name may then be anything that was typed. */
    if (is_error && is_unknown_command(token.text))
        frame->name = (struct frame_text){"(unknown)", 9};
    frame->operation_flags = is_error ? OPERATION_FAILED : 0;
    frame->size = token.size;
    redis->values[SERVER] = (struct value){token.count, flags};
    return go_on(&redis->values[SERVER], input, frame);
}

static enum parsed parse(void *state, const struct frame_input *input, struct frame *frame)
{
    struct redis *redis = state;
    if (redis->values[input->from].parts_left)
        return go_on(&redis->values[input->from], input, frame);
    return (input->from == CLIENT ? begin_command : begin_reply)(redis, input, frame);
}

/* In capitals only, as memcached's commands are the same in lower case. */
static enum parsed recognise_inline(const struct frame_input *input)
{
    static const char http[] = " HTTP/1.1\r";
    char name[COMMAND_MAX + 1];
    size_t capitals = 0, length = 0;
    while (capitals < input->size && isupper(input->bytes[capitals]))
        capitals++;
    if (capitals == input->size && capitals < COMMAND_MAX)
        return PARSED_SHORT;
    if (!capitals || copy_known_command(input, name) != capitals)
        return PARSED_BAD;
    while (length < input->size && input->bytes[length] >= ' ' && input->bytes[length] < 0x7f)
        length++;
    if (length + 2 > input->size)
        return length == input->size || input->bytes[length] == '\r' ? PARSED_SHORT : PARSED_BAD;
    bool is_http = length >= strlen(http) &&
                   memcmp(input->bytes + length + 1 - strlen(http), http, strlen(" HTTP/")) == 0;
    return !is_http && memcmp(input->bytes + length, "\r\n", 2) == 0 ? PARSED_OK : PARSED_BAD;
}

static enum parsed recognise(const struct frame_input *input)
{
    struct token array;
    struct frame_text word;
    char name[COMMAND_MAX + 1];
    if (input->from != CLIENT)
        return PARSED_BAD;
    if (*input->bytes != '*')
        return recognise_inline(input);
    enum parsed parsed = read_token(input->bytes, input->bytes + input->size, &array);
    if (parsed == PARSED_OK)
        parsed = array.count ? read_word(input, &array.size, &word) : PARSED_BAD;
    return parsed == PARSED_OK && copy_command(word, name) < 3 ? PARSED_BAD : parsed;
}

static enum parsed resume(void *state, const struct frame_input *input)
{
    struct redis *redis = state;
    enum parsed parsed = recognise(input);
    if (parsed == PARSED_OK)
        *redis = (struct redis){.replies_are_off = redis->replies_are_off};
    return parsed;
}

const struct parser redis_parser = {
    .protocol = PROTOCOL_REDIS,
    .has_replies_like_requests = true,
    .state_size = sizeof(struct redis),
    .recognise = recognise,
    .parse = parse,
    .resume = resume,
};
