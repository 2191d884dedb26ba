#include "outputs/text.h"

#include <stdio.h>
#include <string.h>

#include "base/utf8.h"

#define ASCII_RUN_MAX 256

static inline bool is_plain_ascii(uint8_t byte)
{
    return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
}

/* Copies the ASCII that no output escapes, up to a limit. Returns what follows. */
static inline const uint8_t *put_ascii(struct buffer *out, const uint8_t *at)
{
    if (!buffer_reserve(out, ASCII_RUN_MAX))
        return at;
    uint8_t *to = out->data + out->size;
    size_t size = 0;
    for (uint8_t byte; size < ASCII_RUN_MAX && is_plain_ascii(byte = at[size]); size++)
        to[size] = byte;
    out->size += size;
    return at + size;
}

void put_plain(struct buffer *out, const char *text)
{
    for (const uint8_t *at = (const uint8_t *)text; *(at = put_ascii(out, at));) {
        const uint8_t *start = at;
        uint32_t point = utf8_next(&at);
        if (point != UTF8_INVALID && !utf8_is_control(point))
            buffer_add(out, start, (size_t)(at - start));
        else
            for (; start < at; start++)
                buffer_printf(out, "\\x%02x", *start);
    }
}

static const uint8_t *put_json_point(struct buffer *out, const uint8_t *at)
{
    const uint8_t *start = at;
    uint32_t point = utf8_next(&at);
    if (point == '"' || point == '\\')
        buffer_printf(out, "\\%c", (char)point);
    else if (point == UTF8_INVALID || utf8_is_control(point))
        buffer_printf(out, "\\u%04x", point == UTF8_INVALID ? 0xfffd : point);
    else
        buffer_add(out, start, (size_t)(at - start));
    return at;
}

void put_json(struct buffer *out, const char *text)
{
    if (!text) {
        put_word(out, "null");
        return;
    }
    put_word(out, "\"");
    for (const uint8_t *at = (const uint8_t *)text; *(at = put_ascii(out, at));)
        at = put_json_point(out, at);
    put_word(out, "\"");
}

void put_csv(struct buffer *out, const char *text)
{
    if (!text || !*text)
        return;
    bool quoted = strpbrk(text, ",\";") != NULL;
    buffer_add(out, "\"", quoted);
    buffer_add(out, "'", strchr("=+-@", text[0]) != NULL);
    if (!quoted) {
        put_plain(out, text);
        return;
    }
    struct buffer plain = {0};
    put_plain(&plain, text);
    for (size_t i = 0; i < plain.size; i++) {
        buffer_add(out, &plain.data[i], 1);
        buffer_add(out, "\"", plain.data[i] == '"');
    }
    put_word(out, "\"");
    out->failed |= plain.failed;
    buffer_free(&plain);
}

bool next_frame(const char **stack, struct frame_text *frame)
{
    if (!*stack || !**stack)
        return false;
    size_t length = strcspn(*stack, "\n");
    snprintf(frame->text, sizeof(frame->text), "%.*s", (int)length, *stack);
    *stack += length + ((*stack)[length] == '\n');
    return true;
}

bool put_stack(struct buffer *out, const char *stack, size_t frames)
{
    size_t count = 0;
    for (struct frame_text frame; count <= frames && next_frame(&stack, &frame); count++)
        buffer_printf(out, "%s%s", count ? " < " : "", count < frames ? frame.text : "…");
    return count > 0;
}

const char *role_name(unsigned operation_flags)
{
    if (operation_flags & OPERATION_WAITS)
        return "wait";
    return (operation_flags & OPERATION_SETS_UP) ? "setup" : NULL;
}

struct operation_text shorten_operation(const char *name, int columns)
{
    const uint8_t *start = (const uint8_t *)name, *at = start, *last = start;
    for (; *at && columns > 0 && at - start < OPERATION_SIZE; columns--) {
        last = at;
        utf8_next(&at);
    }
    struct operation_text cut;
    snprintf(cut.text, sizeof(cut.text), "%.*s%s", (int)((*at ? last : at) - start), name,
             *at ? "…" : "");
    return cut;
}

const char *culprit_text(const struct blame *blame, struct culprit_text *storage)
{
    if (blame->culprit_unrecorded)
        return "not recorded";
    if (!blame->culprit.name || !blame->culprit.pid)
        return blame->culprit.name;
    snprintf(storage->text, sizeof(storage->text), "%.200s (pid %u)", blame->culprit.name,
             (unsigned)blame->culprit.pid);
    return storage->text;
}

const char *evidence_culprit_text(const struct evidence *evidence, struct culprit_text *storage)
{
    struct blame named = {.culprit = evidence->culprit,
                          .culprit_unrecorded = evidence->flags & EVIDENCE_NO_CULPRIT};
    return culprit_text(&named, storage);
}

const char *plural(uint64_t count, const char *one, const char *many)
{
    return count == 1 ? one : many;
}

struct label format_share(double part, double whole)
{
    struct label label;
    double percent = whole > 0 ? 100 * part / whole : 0;
    if (percent > 0 && percent < 0.01)
        return (struct label){"<0.01%"};
    snprintf(label.text, sizeof(label.text), "%.*f%%",
             percent < 1    ? 2
             : percent < 10 ? 1
                            : 0,
             percent);
    return label;
}

struct culprit_text cause_title(const struct blame *blame)
{
    struct culprit_text title, storage;
    const char *culprit = culprit_text(blame, &storage);
    snprintf(title.text, sizeof(title.text), "%s%s%.200s", cause_info(blame->cause)->name,
             culprit ? ": " : "", culprit ? culprit : "");
    return title;
}

enum message_kind common_kind(const struct summary *summary)
{
    const struct service_summary *last = NULL;
    for (size_t i = 0; i < summary->service_count; i++) {
        const struct service_summary *service = summary->services[i];
        if (service->is_guessed)
            continue;
        if (last && service->kind != last->kind)
            return KIND_UNKNOWN;
        last = service;
    }
    return last ? last->kind : KIND_UNKNOWN;
}

size_t rank_services(const struct summary *summary,
                     uint64_t (*weight)(const struct service_summary *service),
                     const struct service_summary *ranked[SERVICES_MAX])
{
    size_t count = 0;
    for (size_t i = 0; i < summary->service_count; i++) {
        uint64_t own = weight(summary->services[i]);
        if (!own)
            continue;
        size_t at = count++;
        for (; at > 0 && weight(ranked[at - 1]) < own; at--)
            ranked[at] = ranked[at - 1];
        ranked[at] = summary->services[i];
    }
    return count;
}
