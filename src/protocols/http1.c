/*
 * HTTP/1.0 and 1.1 (RFC 9112). A frame is a head with its body, if the head gives its length, or
 * else a head, a chunk or the trailers.
 *
 * The HTTP/1 libraries must be fed every byte of a body, and most bodies are never copied to us.
 * Debian 12's only one, http-parser, is also no longer maintained. So this reads the few lines
 * that framing needs, and passes over the rest with memchr().
 */
#include "protocols/http.h"

#include "protocols/http_fields.h"
#include "protocols/traceparent.h"

#define METHOD_MAX 20
#define VERSION "HTTP/1."
#define VERSION_LENGTH 8
#define STATUS_LINE_MIN 12
/* Of a target whose end was not seen: enough that other bytes do not pass for a request. */
#define CUT_TARGET_MIN 16
#define LENGTH_MAX (UINT64_C(1) << 56)

enum memo {
    MEMO_HEAD = 1,
    MEMO_CONNECT,
};

enum step {
    AT_START,
    AT_HEADER,
    IN_HEADER, /* a line too long to be shown whole */
    AT_BODY,   /* that the client holds back until it is told to continue */
    AT_CHUNK,
    AT_TRAILER,
    UNMEASURED, /* in a request whose head was cut, so that its end is not known */
};

/* One party's message under way. */
struct message_state {
    uint64_t length;
    uint16_t status;
    uint8_t step; /* enum step */
    bool has_length, is_encoded, is_chunked, expects_continue, upgrades_to_h2;
};

struct http1 {
    struct message_state messages[2]; /* by enum party */
    bool pipelines;
};

static struct frame_text text_of(const struct frame_input *input)
{
    return (struct frame_text){(const char *)input->bytes, input->size};
}

static void advance(struct frame_text *text, size_t count)
{
    text->start += count;
    text->length -= count;
}

/* Moves the next line out of `rest`, without its ending. False if that was not seen. */
static bool take_line(struct frame_text *rest, struct frame_text *line)
{
    const char *end = memchr(rest->start, '\n', rest->length);
    if (!end)
        return false;
    *line = (struct frame_text){rest->start, (size_t)(end - rest->start)};
    advance(rest, line->length + 1);
    line->length -= line->length && end[-1] == '\r';
    return true;
}

struct request_line {
    struct frame_text method, target;
    bool is_target_cut;
};

/* If it is short, `line` has what there is so far. */
static enum parsed take_request_line(struct frame_text *rest, struct request_line *line)
{
    const char *at = rest->start, *end = at + rest->length;
    while (at < end && at - rest->start < METHOD_MAX && ((*at >= 'A' && *at <= 'Z') || *at == '-'))
        at++;
    *line = (struct request_line){.method = {rest->start, (size_t)(at - rest->start)}};
    if (at == end)
        return PARSED_SHORT;
    if (*at != ' ' || !line->method.length)
        return PARSED_BAD;

    const char *target = ++at;
    while (at < end && (uint8_t)*at > ' ')
        at++;
    line->target = (struct frame_text){target, (size_t)(at - target)};
    line->is_target_cut = at == end;
    if (at == end)
        return PARSED_SHORT;
    if (*at++ != ' ' || !line->target.length)
        return PARSED_BAD;

    struct frame_text after = {at, (size_t)(end - at)}, version;
    if (memcmp(at, VERSION, min_size(after.length, strlen(VERSION))) != 0)
        return PARSED_BAD;
    if (!take_line(&after, &version))
        return after.length <= VERSION_LENGTH + 1 ? PARSED_SHORT : PARSED_BAD;
    if (version.length != VERSION_LENGTH)
        return PARSED_BAD;
    *rest = after;
    return PARSED_OK;
}

static enum parsed read_status(struct frame_text text, struct frame_text *status)
{
    if (memcmp(text.start, VERSION, min_size(text.length, strlen(VERSION))) != 0)
        return PARSED_BAD;
    if (text.length < STATUS_LINE_MIN)
        return PARSED_SHORT;
    *status = (struct frame_text){text.start + VERSION_LENGTH + 1, 3};
    return text.start[VERSION_LENGTH] == ' ' && http_status_code(*status) ? PARSED_OK : PARSED_BAD;
}

static enum parsed starts_request(const struct frame_input *input)
{
    struct frame_text rest = text_of(input);
    struct request_line line;
    enum parsed parsed = take_request_line(&rest, &line);
    if (parsed != PARSED_SHORT)
        return parsed;
    /* Most other protocols' commands can be told from a request without waiting. */
    if (!http_find_method(line.method, line.target.start).start)
        return PARSED_BAD;
    if (!input->is_cut)
        return PARSED_SHORT;
    return line.target.length >= CUT_TARGET_MIN && *line.target.start == '/' ? PARSED_OK
                                                                             : PARSED_BAD;
}

static enum parsed recognise(const struct frame_input *input)
{
    struct frame_text status;
    return input->from == CLIENT ? starts_request(input) : read_status(text_of(input), &status);
}

static enum parsed resume(void *state, const struct frame_input *input)
{
    struct http1 *http = state;
    enum parsed parsed = starts_request(input);
    if (parsed == PARSED_OK)
        memset(http->messages, 0, sizeof(http->messages));
    return parsed;
}

/* Whether `line` is this header. If so, it is left with the value alone. */
static bool take_header(struct frame_text *line, struct frame_text name_and_colon)
{
    if (!http_starts_with(*line, name_and_colon))
        return false;
    advance(line, name_and_colon.length);
    while (line->length && (*line->start == ' ' || *line->start == '\t'))
        advance(line, 1);
    while (line->length && (uint8_t)line->start[line->length - 1] <= ' ')
        line->length--;
    return true;
}

/* Takes the digits at the start of `text`. False if there are none, or too many. */
static bool take_number(struct frame_text *text, unsigned base, uint64_t *number)
{
    size_t before = text->length;
    for (*number = 0; text->length && *number < LENGTH_MAX; advance(text, 1)) {
        unsigned digit = (unsigned)(*text->start - '0');
        unsigned letter = (unsigned)((*text->start | 0x20) - 'a');
        if (digit > 9 && letter >= base - 10)
            break;
        *number = *number * base + (digit <= 9 ? digit : letter + 10);
    }
    return text->length < before && *number < LENGTH_MAX;
}

static bool read_length(struct message_state *message, struct frame_text value)
{
    uint64_t length;
    if (!take_number(&value, 10, &length) || (value.length && *value.start != ',') ||
        (message->has_length && length != message->length))
        return false;
    message->length = length;
    message->has_length = true;
    return true;
}

static void read_encoding(struct message_state *message, struct frame_text value)
{
    struct frame_text chunked = HTTP_TEXT("chunked");
    advance(&value, value.length - min_size(value.length, chunked.length));
    message->is_encoded = true;
    message->is_chunked = http_starts_with(value, chunked);
}

/* False if the message cannot be framed. */
static bool read_header(struct message_state *message, struct frame_text line, struct frame *frame)
{
    bool is_reply = message->status;
    switch (*line.start | 0x20) {
    case 'c':
        if (take_header(&line, HTTP_TEXT("content-length:")))
            return read_length(message, line);
        if (is_reply && take_header(&line, HTTP_TEXT("content-type:")) &&
            http_is_event_stream(line))
            frame->operation_flags |= OPERATION_WAITS;
        break;
    case 't':
        if (take_header(&line, HTTP_TEXT("transfer-encoding:")))
            read_encoding(message, line);
        else if (!is_reply && take_header(&line, HTTP_TEXT("traceparent:")))
            traceparent_read(line, &frame->trace);
        break;
    case 'e':
        message->expects_continue |= take_header(&line, HTTP_TEXT("expect:"));
        break;
    case 'u':
        if (take_header(&line, HTTP_TEXT("upgrade:")))
            message->upgrades_to_h2 = http_starts_with(line, HTTP_TEXT("h2c"));
        break;
    default:
        break;
    }
    return true;
}

static void end_message(struct message_state *message, uint64_t more_bytes, struct frame *frame)
{
    frame->size += more_bytes;
    frame->flags |= FRAME_ENDS;
    *message = (struct message_state){0};
}

static enum parsed end_request_head(struct message_state *request, struct frame *frame)
{
    if (request->is_encoded && !request->is_chunked)
        return PARSED_BAD;
    if (request->expects_continue && (request->is_chunked || request->length))
        request->step = AT_BODY;
    else if (request->is_chunked)
        request->step = AT_CHUNK;
    else
        end_message(request, request->length, frame);
    return PARSED_OK;
}

static bool is_interim(unsigned status)
{
    return status >= 100 && status < 200 && status != 101;
}

static void end_reply_head(struct message_state *reply, uint64_t memo, struct frame *frame)
{
    unsigned status = reply->status;
    if (is_interim(status)) {
        *reply = (struct message_state){0};
    } else if (status == 101 && reply->upgrades_to_h2) {
        frame->flags = FRAME_ASIDE;
        frame->successor = &http2_parser;
    } else if (status == 101 || (memo == MEMO_CONNECT && status / 100 == 2)) {
        frame->flags |= FRAME_LEAVES;
        end_message(reply, 0, frame);
    } else if (memo == MEMO_HEAD || status == 204 || status == 304) {
        end_message(reply, 0, frame);
    } else if (reply->is_chunked) {
        reply->step = AT_CHUNK;
    } else if (reply->has_length && !reply->is_encoded) {
        end_message(reply, reply->length, frame);
    } else {
        end_message(reply, 0, frame);
        frame->size = FRAME_ENDLESS;
    }
}

static enum parsed begin_request(struct message_state *request, const struct frame_input *input,
                                 struct frame_text *rest, struct frame *frame)
{
    struct request_line line;
    enum parsed parsed = take_request_line(rest, &line);
    if (parsed == PARSED_BAD || !line.target.length)
        return parsed;
    *request = (struct message_state){.step = parsed == PARSED_OK ? AT_HEADER : IN_HEADER};
    frame->flags = FRAME_BEGINS;
    frame->name = http_method_name(line.method);
    if (http_equals(line.method, HTTP_TEXT("CONNECT")))
        frame->memo = MEMO_CONNECT;
    else
        http_read_target(frame, line.target, line.is_target_cut);
    if (http_equals(line.method, HTTP_TEXT("HEAD")))
        frame->memo = MEMO_HEAD;
    return input->is_cut ? PARSED_OK : parsed;
}

static enum parsed begin_reply(struct message_state *reply, struct frame_text text,
                               struct frame *frame)
{
    struct frame_text status;
    enum parsed parsed = read_status(text, &status);
    if (parsed != PARSED_OK)
        return parsed;
    *reply = (struct message_state){.step = IN_HEADER};
    reply->status = (uint16_t)http_status_code(status);
    if (!is_interim(reply->status))
        frame->status = status;
    if (reply->status >= 500)
        frame->operation_flags |= OPERATION_FAILED;
    return PARSED_OK;
}

/* Gives a frame for as much of a head as there will ever be. `rest` is its unfinished line. */
static enum parsed cut_head(const struct http1 *http, struct message_state *message,
                            const struct frame_input *input, struct frame_text rest,
                            struct frame *frame)
{
    bool is_unseen = input->size < FRAME_SEEN_MAX;
    bool pipelines = http->pipelines || ((frame->flags & FRAME_BEGINS) && input->awaited);
    if (is_unseen && input->from == CLIENT && !pipelines) {
        /* This client waits for each reply, so the unseen bytes hold no other request. */
        message->step = UNMEASURED;
        frame->size = input->sent;
        return PARSED_OK;
    }
    frame->size = input->size - rest.length;
    if (frame->size)
        return PARSED_OK;
    if (is_unseen && !(frame->flags & FRAME_BEGINS))
        return PARSED_SHORT;
    message->step = IN_HEADER;
    frame->size = input->size;
    return PARSED_OK;
}

static enum parsed parse_head(const struct http1 *http, struct message_state *message,
                              const struct frame_input *input, struct frame *frame)
{
    struct frame_text rest = text_of(input), line;
    if (message->step == AT_START) {
        enum parsed parsed = input->from == CLIENT ? begin_request(message, input, &rest, frame)
                                                   : begin_reply(message, rest, frame);
        if (parsed != PARSED_OK)
            return parsed;
    }
    if (is_interim(message->status))
        frame->flags = FRAME_ASIDE;
    while (take_line(&rest, &line)) {
        if (message->step == IN_HEADER) {
            message->step = AT_HEADER;
        } else if (!line.length) {
            frame->size = input->size - rest.length;
            if (input->from == CLIENT)
                return end_request_head(message, frame);
            end_reply_head(message, input->awaited ? input->awaited->memo : 0, frame);
            return PARSED_OK;
        } else if (!read_header(message, line, frame)) {
            return PARSED_BAD;
        }
    }
    return input->is_cut ? cut_head(http, message, input, rest, frame) : PARSED_SHORT;
}

/* The last chunk's trailers are part of its frame, so far as they have come. */
static enum parsed parse_chunk(struct message_state *message, const struct frame_input *input,
                               struct frame *frame)
{
    struct frame_text rest = text_of(input), line;
    uint64_t length = 0;
    if (message->step == AT_CHUNK) {
        if (!take_line(&rest, &line))
            return PARSED_SHORT;
        if (!take_number(&line, 16, &length) ||
            (line.length && *line.start != ';' && *line.start != ' ' && *line.start != '\t'))
            return PARSED_BAD;
        if (length) {
            frame->size = input->size - rest.length + length + strlen("\r\n");
            return PARSED_OK;
        }
        message->step = AT_TRAILER;
    }
    while (message->step == AT_TRAILER && take_line(&rest, &line)) {
        if (!line.length)
            end_message(message, 0, frame);
    }
    frame->size = input->size - rest.length;
    return frame->size ? PARSED_OK : PARSED_SHORT;
}

/* Where a request may be over without our knowing: a request line says so. */
static enum parsed parse_doubtful(const struct http1 *http, struct message_state *request,
                                  const struct frame_input *input, struct frame *frame)
{
    bool is_body_due = request->step == AT_BODY && input->awaited;
    enum parsed begins = is_body_due ? PARSED_BAD : starts_request(input);
    if (begins == PARSED_SHORT && !input->awaited)
        return PARSED_SHORT;
    if (begins == PARSED_OK) {
        /* It pipelines after all, so there may be requests that we never saw. */
        if (input->awaited)
            return PARSED_BAD;
        request->step = AT_START;
        return parse_head(http, request, input, frame);
    }
    if (request->step == UNMEASURED) {
        frame->size = input->sent;
    } else if (request->is_chunked) {
        request->step = AT_CHUNK;
        return parse_chunk(request, input, frame);
    } else {
        end_message(request, request->length, frame);
    }
    return PARSED_OK;
}

static enum parsed parse_step(const struct http1 *http, struct message_state *message,
                              const struct frame_input *input, struct frame *frame)
{
    if (message->step == AT_START && (*input->bytes == '\r' || *input->bytes == '\n')) {
        *frame = (struct frame){.size = 1, .flags = FRAME_ASIDE};
        return PARSED_OK;
    }
    if (message->step == AT_CHUNK || message->step == AT_TRAILER)
        return parse_chunk(message, input, frame);
    if (message->step == AT_BODY || message->step == UNMEASURED)
        return parse_doubtful(http, message, input, frame);
    return parse_head(http, message, input, frame);
}

static enum parsed parse(void *state, const struct frame_input *input, struct frame *frame)
{
    struct http1 *http = state;
    struct message_state message = http->messages[input->from];
    enum parsed parsed = parse_step(http, &message, input, frame);
    if (parsed != PARSED_OK)
        return parsed;
    http->messages[input->from] = message;
    http->pipelines |= (frame->flags & FRAME_BEGINS) && input->awaited;
    /* A server may say this before it closes an idle connection. */
    if (!input->awaited && http_equals(frame->status, HTTP_TEXT("408")))
        *frame = (struct frame){.size = FRAME_ENDLESS, .flags = FRAME_ASIDE};
    return PARSED_OK;
}

const struct parser http1_parser = {
    .protocol = PROTOCOL_HTTP1,
    .state_size = sizeof(struct http1),
    .recognise = recognise,
    .parse = parse,
    .resume = resume,
};
