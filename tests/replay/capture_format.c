#include "capture_format.h"

#include <stdio.h>
#include <string.h>

#include "capture_fields.h"
#include "store/format.h"

/* After it: the layouts, the records, and a checksum of all that. */
#define MAGIC "whylate capture\n"
#define CHECKSUM_SIZE 4
#define LAYOUTS_MAX 64
#define BODY offsetof(struct item, event)
#define RENEW "; renew it as docs/developing.md says"

enum coding {
    CODING_NUMBER,
    CODING_TIME,
    CODING_BYTES, /* less the zeros at their end */
};

static enum coding coding_of(const struct field *field)
{
    return field->is_time ? CODING_TIME : field->size <= 8 ? CODING_NUMBER : CODING_BYTES;
}

static size_t count_fields(const struct record_layout *layout)
{
    size_t count = 0;
    while (count < FIELDS_MAX && layout->fields[count].name)
        count++;
    return count;
}

static void put_layouts(struct buffer *out)
{
    buffer_puts(out, MAGIC);
    buffer_varint(out, record_layout_count);
    for (size_t i = 0; i < record_layout_count; i++) {
        const struct record_layout *layout = &record_layouts[i];
        buffer_string(out, layout->name);
        buffer_varint(out, count_fields(layout));
        for (size_t j = 0; j < count_fields(layout); j++) {
            buffer_string(out, layout->fields[j].name);
            buffer_varint(out, coding_of(&layout->fields[j]));
        }
    }
}

static void put_field(struct capture_writer *writer, const struct field *field, const uint8_t *at)
{
    struct buffer *out = &writer->bytes;
    size_t size = field->size;
    if (coding_of(field) == CODING_BYTES) {
        while (size > 0 && !at[size - 1])
            size--;
        buffer_varint(out, size);
        buffer_add(out, at, size);
        return;
    }
    uint64_t value = load_le(at, size);
    if (!field->is_time || !value) {
        buffer_varint(out, value);
        return;
    }
    /* 0 is kept for a time that is absent. */
    int64_t difference = (int64_t)value - writer->latest_ns;
    buffer_signed(out, difference + (difference >= 0));
    if (field->offset == offsetof(struct trace_header, time_ns))
        writer->latest_ns = (int64_t)value;
}

static const struct record_layout *layout_of(const struct capture_writer *writer,
                                             enum item_class class,
                                             const struct trace_header *event)
{
    for (size_t i = 0; i < record_layout_count; i++) {
        const struct record_layout *layout = &record_layouts[i];
        if (layout->class != class || (class == ITEM_EVENT && layout->kind != event->kind))
            continue;
        bool is_datagram = class == ITEM_EVENT && event->kind == TRACE_ARRIVED &&
                           writer->has_feed && ((const struct trace_packet *)event)->flow.is_udp;
        if (is_datagram == (strcmp(layout->name, "datagram") == 0))
            return layout;
    }
    return NULL;
}

size_t capture_event_size(const struct trace_header *event)
{
    if (event->kind == TRACE_STACK)
        return offsetof(struct trace_stack, data) + ((const struct trace_stack *)event)->size;
    if (event->kind == TRACE_PAYLOAD)
        return offsetof(struct trace_payload, data) + ((const struct trace_payload *)event)->size;
    return event->size;
}

static int check_all_listed(const struct record_layout *layout, const struct item *item,
                            struct error *err)
{
    union {
        struct trace_header header;
        uint8_t bytes[sizeof(*item)];
    } rest;
    memcpy(&rest, &item->event, layout->size);
    rest.header.kind = 0;
    rest.header.size = 0;
    for (const struct field *field = layout->fields; field->name; field++)
        memset(rest.bytes + field->offset, 0, field->size);
    for (size_t at = 0; at < layout->size; at++)
        if (rest.bytes[at])
            return fail(err, -EINVAL,
                        "byte %zu of the event '%s' is in no field; list it in capture_fields.c",
                        at, layout->name);
    return 0;
}

int capture_put(struct capture_writer *writer, const struct item *item, struct error *err)
{
    const struct record_layout *layout = layout_of(writer, item->class, &item->event);
    if (!layout)
        return fail(err, -EINVAL, "events of kind %u are unknown; list them in capture_fields.c",
                    item->event.kind);
    if (item->class == ITEM_BEGINNING) {
        writer->has_feed = item->beginning.settings.feed.format != FEED_NONE;
        put_layouts(&writer->bytes);
    }
    buffer_varint(&writer->bytes, (uint64_t)(layout - record_layouts));
    for (const struct field *field = layout->fields; field->name; field++)
        put_field(writer, field, (const uint8_t *)item + BODY + field->offset);
    return item->class == ITEM_EVENT ? check_all_listed(layout, item, err) : 0;
}

int capture_save(struct capture_writer *writer, const char *path, struct error *err)
{
    struct buffer *bytes = &writer->bytes;
    uint8_t sum[CHECKSUM_SIZE];
    store_le(sum, checksum(bytes->data, bytes->size), sizeof(sum));
    buffer_add(bytes, sum, sizeof(sum));
    FILE *file = bytes->failed ? NULL : fopen(path, "wbe");
    bool is_written = file && fwrite(bytes->data, 1, bytes->size, file) == bytes->size;
    int code = file && fclose(file) == 0 && is_written ? 0 : last_error();
    buffer_free(bytes);
    return code ? fail(err, code, "cannot write %s: %s", path, strerror(-code)) : 0;
}

/* A layout of the file, matched to this build's. */
struct stored_layout {
    const struct record_layout *layout;
    size_t count;
    const struct field *fields[FIELDS_MAX];
    enum coding codings[FIELDS_MAX];
};

struct reading {
    const char *path;
    struct cursor in;
    int64_t latest_ns;
    size_t count;
    struct stored_layout layouts[LAYOUTS_MAX];
};

static int read_layout(struct reading *reading, struct stored_layout *stored, struct error *err)
{
    char name[64];
    cursor_string(&reading->in, name, sizeof(name));
    for (size_t i = 0; i < record_layout_count; i++)
        if (strcmp(record_layouts[i].name, name) == 0)
            stored->layout = &record_layouts[i];
    if (!stored->layout)
        return fail(err, -EINVAL, "%s has a record '%s' that this build lacks" RENEW, reading->path,
                    name);
    stored->count = cursor_at_most(&reading->in, FIELDS_MAX);
    for (size_t i = 0; i < stored->count; i++) {
        cursor_string(&reading->in, name, sizeof(name));
        stored->codings[i] = cursor_at_most(&reading->in, CODING_BYTES);
        for (const struct field *field = stored->layout->fields; field->name; field++)
            if (strcmp(field->name, name) == 0)
                stored->fields[i] = field;
        if (!stored->fields[i])
            return fail(err, -EINVAL,
                        "%s has a field '%s' of '%s' that this build lacks; say what became of it "
                        "in capture_fields.c",
                        reading->path, name, stored->layout->name);
    }
    return 0;
}

static void read_field(struct reading *reading, const struct field *field, enum coding coding,
                       uint8_t *at)
{
    uint64_t value = cursor_varint(&reading->in);
    if (coding == CODING_BYTES) {
        struct cursor bytes = cursor_take(&reading->in, value);
        memcpy(at, bytes.at, min_size(cursor_left(&bytes), field->size));
        return;
    }
    if (coding == CODING_TIME && value) {
        int64_t difference = zigzag_decode(value);
        value = (uint64_t)reading->latest_ns + (uint64_t)(difference - (difference > 0));
        if (field->size && field->offset == offsetof(struct trace_header, time_ns))
            reading->latest_ns = (int64_t)value;
    }
    store_le(at, value, min_size(field->size, sizeof(value)));
}

/* Returns NULL if it is malformed, or memory ran out. */
static const struct item *read_item(struct reading *reading, struct buffer *items)
{
    const struct stored_layout *stored =
        &reading->layouts[cursor_at_most(&reading->in, reading->count - 1)];
    const struct record_layout *layout = stored->layout;
    size_t size = BODY + (layout->size + 7) / 8 * 8;
    if (!buffer_reserve(items, sizeof(struct item)))
        return NULL;
    struct item *item = memset(items->data + items->size, 0, size);
    items->size += size;
    item->class = layout->class;
    item->size = (uint32_t)size;
    if (layout->class == ITEM_EVENT) {
        item->event.kind = (uint8_t)layout->kind;
        item->event.size = (uint32_t)(size - BODY);
    }
    for (size_t i = 0; i < stored->count; i++)
        read_field(reading, stored->fields[i], stored->codings[i],
                   (uint8_t *)item + BODY + stored->fields[i]->offset);
    if (layout->class == ITEM_EVENT && layout->kind == TRACE_PAYLOAD) {
        if (capture_event_size(&item->event) > layout->size)
            return NULL;
        item->event.size = (uint32_t)(capture_event_size(&item->event) + 7) / 8 * 8;
        item->size = (uint32_t)BODY + item->event.size;
        items->size -= size - item->size;
    }
    return reading->in.failed ? NULL : item;
}

static int read_items(struct reading *reading, struct buffer *items, struct error *err)
{
    reading->count = cursor_at_most(&reading->in, LAYOUTS_MAX);
    for (size_t i = 0; i < reading->count; i++) {
        int code = read_layout(reading, &reading->layouts[i], err);
        if (code)
            return code;
    }
    const struct item *item = reading->count ? read_item(reading, items) : NULL;
    bool is_sound = item && item->class == ITEM_BEGINNING, has_ended = false;
    uint32_t cpu_count = is_sound ? item->beginning.setup.cpu_count : 0;
    while (is_sound && cursor_left(&reading->in) > 0) {
        item = read_item(reading, items);
        is_sound = item && (item->class == ITEM_ANSWER || !has_ended) &&
                   (item->class != ITEM_EVENT || item->event.cpu < cpu_count);
        has_ended |= is_sound && item->class == ITEM_STEP && item->step.is_last &&
                     item->step.stage == DRAIN_END;
    }
    if (items->failed)
        return fail_memory(err);
    return is_sound && has_ended ? 0 : fail(err, -EINVAL, "%s is malformed" RENEW, reading->path);
}

static int read_file(const char *path, struct buffer *bytes, struct error *err)
{
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "rbe");
    while (file && !feof(file) && !ferror(file) && buffer_reserve(bytes, 64 * KIB))
        bytes->size += fread(bytes->data + bytes->size, 1, 64 * KIB, file);
    int code = file && feof(file) ? 0 : last_error();
    if (file && file != stdin)
        fclose(file);
    return code ? fail(err, code, "cannot read %s: %s", path, strerror(-code)) : 0;
}

static int decode(const char *path, const struct buffer *bytes, struct buffer *items,
                  struct error *err)
{
    if (bytes->size < strlen(MAGIC) + CHECKSUM_SIZE ||
        memcmp(bytes->data, MAGIC, strlen(MAGIC)) != 0)
        return fail(err, -EINVAL, "%s is not a capture; if it is compressed, pipe it through xzcat",
                    path);
    size_t size = bytes->size - CHECKSUM_SIZE;
    if (checksum(bytes->data, size) != load_le(bytes->data + size, CHECKSUM_SIZE))
        return fail(err, -EINVAL, "%s is cut short or corrupt" RENEW, path);
    struct reading reading = {.path = path,
                              .in = cursor_over(bytes->data + strlen(MAGIC), size - strlen(MAGIC))};
    return read_items(&reading, items, err);
}

int capture_load(const char *path, struct buffer *items, struct error *err)
{
    struct buffer bytes = {0};
    int code = read_file(path, &bytes, err);
    if (!code)
        code = decode(strcmp(path, "-") == 0 ? "standard input" : path, &bytes, items, err);
    buffer_free(&bytes);
    return code;
}
