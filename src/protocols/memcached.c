/*
 * A quiet command is answered only now and then. One that reads is paired if its reply would echo
 * its key or its opaque token. Any other gets no reply here, and what comes for it is set aside.
 */
#include "protocols/memcached.h"

#include "protocols/fields.h"

#define KEY_LENGTH_MAX 250
#define VALUE_SIZE_MAX (1 << 30)
/* A longer line can only be a list of keys. */
#define LINE_LENGTH_MAX 2048

enum kind {
    KIND_GET = 1, /* values, and then END */
    KIND_STORE,
    KIND_CHANGE,
    KIND_META_GET,
    KIND_META_STORE,
    KIND_META_CHANGE,
    KIND_META_NOOP,
    KIND_REPORT, /* lines, and then END or the like */
    KIND_OTHER,
    KIND_QUIT,
};

/* A request's memo: its kind, whether it is quiet, and a fingerprint of what its reply echoes. */
#define MEMO_KIND 0xff
#define MEMO_QUIET 0x100
#define MEMO_ECHO (~UINT64_C(0xffff))

static const struct command {
    const char *name;
    enum kind kind;
    uint8_t numbers; /* that follow the key */
} commands[] = {
    {"get", KIND_GET, 0},         {"set", KIND_STORE, 3},
    {"mg", KIND_META_GET, 0},     {"ms", KIND_META_STORE, 1},
    {"gets", KIND_GET, 0},        {"gat", KIND_GET, 0},
    {"gats", KIND_GET, 0},        {"add", KIND_STORE, 3},
    {"replace", KIND_STORE, 3},   {"append", KIND_STORE, 3},
    {"prepend", KIND_STORE, 3},   {"cas", KIND_STORE, 4},
    {"delete", KIND_CHANGE, 0},   {"incr", KIND_CHANGE, 1},
    {"decr", KIND_CHANGE, 1},     {"touch", KIND_CHANGE, 1},
    {"md", KIND_META_CHANGE, 0},  {"ma", KIND_META_CHANGE, 0},
    {"mn", KIND_META_NOOP, 0},    {"me", KIND_OTHER, 0},
    {"stats", KIND_REPORT, 0},    {"lru_crawler", KIND_REPORT, 0},
    {"version", KIND_OTHER, 0},   {"flush_all", KIND_OTHER, 0},
    {"verbosity", KIND_OTHER, 0}, {"slabs", KIND_OTHER, 0},
    {"lru", KIND_OTHER, 0},       {"cache_memlimit", KIND_OTHER, 0},
    {"quit", KIND_QUIT, 0},
};

struct memcached {
    bool is_in_keys; /* of a get whose line is too long to be seen at once */
    bool has_hit;    /* the reply under way has had a value */
};

struct line {
    struct cursor words; /* without the line's end */
    size_t size;         /* with it; 0 if that is not seen */
};

static struct line read_line(const struct frame_input *input, size_t at)
{
    const uint8_t *start = input->bytes + at, *end = memchr(start, '\n', input->size - at);
    if (!end)
        return (struct line){cursor_over(start, input->size - at), 0};
    size_t length = (size_t)(end - start);
    return (struct line){cursor_over(start, length - (length && end[-1] == '\r')), length + 1};
}

/* Empty after the last. */
static struct cursor take_word(struct cursor *words)
{
    while (words->at < words->end && *words->at == ' ')
        words->at++;
    const uint8_t *start = words->at;
    while (words->at < words->end && *words->at != ' ')
        words->at++;
    return cursor_over(start, (size_t)(words->at - start));
}

static bool read_number(struct cursor word, uint64_t *number)
{
    *number = 0;
    word.at += cursor_left(&word) > 1 && *word.at == '-';
    for (const uint8_t *at = word.at; at < word.end; at++) {
        if (*at < '0' || *at > '9')
            return false;
        *number = *number * 10 + (*at - '0');
    }
    return word.at < word.end;
}

static const struct command *find_command(struct cursor word)
{
    for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
        if (cursor_left(&word) && *word.at == (uint8_t)commands[i].name[0] &&
            cursor_is(word, commands[i].name))
            return &commands[i];
    return NULL;
}

static bool is_meta(enum kind kind)
{
    return kind >= KIND_META_GET && kind <= KIND_META_NOOP;
}

/* The memo's bits for a meta line's flags. A request gives its key, which the flag k echoes. */
static uint64_t read_flags(struct cursor words, const struct cursor *key)
{
    uint64_t by_key = 0, by_token = 0, quiet = 0;
    for (struct cursor flag; flag = take_word(&words), cursor_left(&flag);) {
        uint8_t letter = *flag.at++;
        if (letter == 'q')
            quiet = MEMO_QUIET;
        if (letter == 'k' && key)
            flag = *key;
        if (letter == 'k' || letter == 'O')
            *(letter == 'k' ? &by_key : &by_token) = fingerprint(flag.at, cursor_left(&flag));
    }
    return quiet | (((by_token ? by_token : by_key) << 16) & MEMO_ECHO);
}

static bool ends_with_noreply(struct cursor words)
{
    return cursor_is(take_word(&words), "noreply") ||
           (cursor_left(&words) && cursor_is(take_word(&words), "noreply"));
}

static enum parsed read_request(const struct frame_input *input, struct frame *frame,
                                bool *is_in_keys)
{
    struct line line = read_line(input, 0);
    const struct command *command = find_command(take_word(&line.words));
    *is_in_keys = !line.size && input->size > LINE_LENGTH_MAX;
    if (!line.size && !*is_in_keys)
        return PARSED_SHORT;
    if (!command || (*is_in_keys && command->kind != KIND_GET))
        return PARSED_BAD;
    enum kind kind = command->kind;
    frame->size = *is_in_keys ? input->size : line.size;
    frame->flags = kind == KIND_QUIT ? FRAME_ASIDE : FRAME_BEGINS | (*is_in_keys ? 0 : FRAME_ENDS);
    frame->flags |= FRAME_PROVES_NOTHING;
    frame->name = frame_text_of(command->name);
    frame->memo = kind;
    if (kind == KIND_GET)
        return PARSED_OK;
    struct cursor key = kind < KIND_META_NOOP ? take_word(&line.words) : line.words;
    for (uint64_t i = 1, number; i <= command->numbers; i++) {
        if (!read_number(take_word(&line.words), &number))
            return PARSED_BAD;
        if ((kind == KIND_STORE && i == 3) || kind == KIND_META_STORE) {
            if (number > VALUE_SIZE_MAX)
                return PARSED_BAD;
            frame->size += number + strlen("\r\n");
        }
    }
    if (is_meta(kind))
        frame->memo |= read_flags(line.words, &key);
    bool can_be_paired = kind == KIND_META_GET && (frame->memo & MEMO_ECHO);
    if (is_meta(kind) ? (frame->memo & MEMO_QUIET) && !can_be_paired
                      : ends_with_noreply(line.words))
        frame->flags |= FRAME_NO_REPLY;
    return PARSED_OK;
}

static enum parsed parse_request(struct memcached *state, const struct frame_input *input,
                                 struct frame *frame)
{
    if (!state->is_in_keys)
        return read_request(input, frame, &state->is_in_keys);
    struct line line = read_line(input, 0);
    state->is_in_keys = !line.size;
    frame->size = line.size ? line.size : input->size;
    frame->flags = line.size ? FRAME_ENDS : 0;
    return PARSED_OK;
}

#define OF(kind) (1U << (kind))
#define OF_META_WRITES (OF(KIND_META_STORE) | OF(KIND_META_CHANGE))
#define OF_ANY UINT32_MAX

static const struct reply {
    const char *word;
    uint32_t kinds;    /* of the commands that it can answer */
    uint8_t size_word; /* which later word is the size of a value that follows; 0 for none */
    bool goes_on;
} replies[] = {
    {"VALUE", OF(KIND_GET), 3, true},
    {"END", OF(KIND_GET) | OF(KIND_REPORT), 0, false},
    {"STORED", OF(KIND_STORE), 0, false},
    {"VA", OF(KIND_META_GET) | OF(KIND_META_CHANGE), 1, false},
    {"HD", OF(KIND_META_GET) | OF_META_WRITES, 0, false},
    {"EN", OF(KIND_META_GET) | OF(KIND_OTHER), 0, false},
    {"MN", OF(KIND_META_NOOP), 0, false},
    {"NS", OF_META_WRITES, 0, false},
    {"EX", OF_META_WRITES, 0, false},
    {"NF", OF_META_WRITES, 0, false},
    {"NOT_STORED", OF(KIND_STORE), 0, false},
    {"EXISTS", OF(KIND_STORE), 0, false},
    {"NOT_FOUND", OF(KIND_STORE) | OF(KIND_CHANGE), 0, false},
    {"DELETED", OF(KIND_CHANGE), 0, false},
    {"TOUCHED", OF(KIND_CHANGE), 0, false},
    {"OK", OF(KIND_REPORT) | OF(KIND_OTHER), 0, false},
    {"RESET", OF(KIND_REPORT), 0, false},
    {"BUSY", OF(KIND_REPORT) | OF(KIND_OTHER), 0, false},
    {"ERROR", OF_ANY, 0, false},
    {"CLIENT_ERROR", OF_ANY, 0, false},
    {"SERVER_ERROR", OF_ANY, 0, false},
};

/* NULL for what no such command gets. */
static const struct reply *find_reply(struct cursor word, enum kind kind)
{
    static const struct reply number = {"OK", OF(KIND_CHANGE), 0, false},
                              report = {"", OF(KIND_REPORT), 0, true},
                              other = {"OK", OF(KIND_OTHER), 0, false};
    uint64_t value;
    for (size_t i = 0; i < ARRAY_SIZE(replies); i++)
        if (cursor_left(&word) && *word.at == (uint8_t)replies[i].word[0] &&
            cursor_is(word, replies[i].word))
            return &replies[i];
    if (read_number(word, &value))
        return &number;
    if (kind == KIND_OTHER || cursor_is(word, "VERSION"))
        return &other;
    return kind == KIND_REPORT || cursor_is(word, "STAT") ? &report : NULL;
}

static enum parsed parse_reply(struct memcached *state, const struct frame_input *input,
                               struct frame *frame)
{
    uint64_t memo = input->awaited ? input->awaited->memo : 0, size = 0;
    enum kind kind = (enum kind)(memo & MEMO_KIND);
    struct line line = read_line(input, 0);
    if (!line.size)
        return input->size > LINE_LENGTH_MAX ? PARSED_BAD : PARSED_SHORT;
    const struct reply *reply = find_reply(take_word(&line.words), kind);
    if (!reply)
        return PARSED_BAD;
    for (int i = 1; i <= reply->size_word; i++)
        if (!read_number(take_word(&line.words), &size) && i == reply->size_word)
            return PARSED_BAD;
    if (size > VALUE_SIZE_MAX)
        return PARSED_BAD;
    frame->size = line.size + (reply->size_word ? size + strlen("\r\n") : 0);

    bool is_error = reply->kinds == OF_ANY;
    bool may_be_quiet = !is_error && (reply->kinds & (OF(KIND_META_GET) | OF_META_WRITES));
    uint64_t echo = may_be_quiet ? read_flags(line.words, NULL) & MEMO_ECHO : 0;
    /* A server need not echo anything in a miss. */
    bool is_its = (reply->kinds & OF(kind)) &&
                  (echo == (memo & MEMO_ECHO) ||
                   (!echo && !(memo & MEMO_QUIET) && strcmp(reply->word, "EN") == 0) || is_error);
    if (!is_its && (memo & MEMO_QUIET) && !(reply->kinds == OF_META_WRITES)) {
        *frame = (struct frame){.flags = FRAME_NO_REPLY, .status = frame_text_of("EN")};
        return PARSED_OK;
    }
    if (!is_its && may_be_quiet) {
        frame->flags = FRAME_ASIDE;
        return PARSED_OK;
    }
    if (!is_its && kind)
        return PARSED_BAD;
    if (!reply->goes_on) {
        frame->flags = FRAME_ENDS;
        frame->status = frame_text_of(state->has_hit && !is_error ? "VALUE" : reply->word);
        frame->operation_flags = is_error ? OPERATION_FAILED : 0;
    }
    state->has_hit = reply->goes_on && reply->size_word;
    return PARSED_OK;
}

static enum parsed parse(void *state, const struct frame_input *input, struct frame *frame)
{
    return input->from == CLIENT ? parse_request(state, input, frame)
                                 : parse_reply(state, input, frame);
}

/* Whether it starts with a command's name, and goes on as a line of such words does. */
static enum parsed check_line(const struct frame_input *input, const struct command **command)
{
    struct line line = read_line(input, 0);
    struct cursor name = take_word(&line.words);
    if (input->from != CLIENT || name.at != input->bytes || *input->bytes < 'a')
        return PARSED_BAD;
    for (const uint8_t *at = name.at; at < line.words.end; at++)
        if (*at < ' ' && !(*at == '\r' && !line.size && at + 1 == line.words.end))
            return PARSED_BAD;
    if (!line.size && !cursor_left(&line.words))
        return input->size <= strlen("cache_memlimit\r") ? PARSED_SHORT : PARSED_BAD;
    if (!(*command = find_command(name)) || (line.size && *line.words.end != '\r'))
        return PARSED_BAD;
    struct frame frame = {0};
    bool is_in_keys;
    return read_request(input, &frame, &is_in_keys);
}

/* Other protocols have "stats", "quit" and "delete 7" too, so it takes a command with a key. */
static enum parsed recognise(const struct frame_input *input)
{
    const struct command *command = NULL;
    if (input->bytes[0] < 'a' || input->bytes[0] > 'z')
        return PARSED_BAD;
    enum parsed parsed = check_line(input, &command);
    if (parsed != PARSED_OK)
        return parsed;
    struct line line = read_line(input, 0);
    take_word(&line.words);
    struct cursor key = take_word(&line.words);
    uint64_t number;
    bool has_key = command->kind < KIND_META_NOOP && cursor_left(&key) &&
                   cursor_left(&key) <= KEY_LENGTH_MAX && cursor_is_printable(key) &&
                   (command->kind != KIND_CHANGE || !read_number(key, &number));
    return has_key ? PARSED_OK : PARSED_BAD;
}

static enum parsed resume(void *state, const struct frame_input *input)
{
    const struct command *command = NULL;
    enum parsed parsed = check_line(input, &command);
    if (parsed == PARSED_OK)
        *(struct memcached *)state = (struct memcached){0};
    return parsed;
}

const struct parser memcached_parser = {
    .protocol = PROTOCOL_MEMCACHED,
    .state_size = sizeof(struct memcached),
    .recognise = recognise,
    .parse = parse,
    .resume = resume,
};
