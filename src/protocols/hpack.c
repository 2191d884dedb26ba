/*
 * libnghttp2 keeps the table and decodes the strings. It gives up for good at an index that it
 * lacks, so this finds where each field ends, and shows it only those that it can decode.
 */
#include "protocols/hpack.h"

#ifdef WHYLATE_HAS_NGHTTP2
#include <nghttp2/nghttp2.h>
#endif

enum form {
    FORM_INDEXED,
    FORM_ADDED, /* a literal that goes into the table */
    FORM_LITERAL,
    FORM_TABLE_SIZE,
};

/* A field as it was sent. */
struct field {
    enum form form;
    uint32_t index; /* of the field or its name, or 0 for a literal name; or the table's size */
    const uint8_t *start, *value, *end;
};

static uint32_t take_integer(struct cursor *block, unsigned bits)
{
    uint32_t full = (1U << bits) - 1;
    if (!cursor_left(block)) {
        block->failed = true;
        return 0;
    }
    uint32_t prefix = *block->at++ & full;
    return prefix < full ? prefix : full + (uint32_t)cursor_at_most(block, INT32_MAX);
}

static void skip_string(struct cursor *block)
{
    cursor_take(block, take_integer(block, 7));
}

/* False if it is malformed or cut. */
static bool take_field(struct cursor *block, struct field *field)
{
    static const unsigned index_bits[] = {7, 6, 4, 5};
    uint8_t first = *block->at;
    field->start = block->at;
    field->form = first & 0x80   ? FORM_INDEXED
                  : first & 0x40 ? FORM_ADDED
                  : first & 0x20 ? FORM_TABLE_SIZE
                                 : FORM_LITERAL;
    field->index = take_integer(block, index_bits[field->form]);
    bool has_value = field->form == FORM_ADDED || field->form == FORM_LITERAL;
    if (has_value && !field->index)
        skip_string(block);
    field->value = block->at;
    if (has_value)
        skip_string(block);
    field->end = block->at;
    return !block->failed && (field->index || field->form != FORM_INDEXED);
}

enum hpack_sign hpack_sign_of(struct cursor block, bool is_cut)
{
    /* The static table starts with the requests' pseudo-headers, and then has :status. */
    enum {
        FIRST_STATUS = 8,
        LAST_STATUS = 14
    };
    enum hpack_sign sign = HPACK_NO_SIGN;
    for (struct field field; cursor_left(&block);) {
        if (!take_field(&block, &field))
            return is_cut && block.failed ? sign : HPACK_NO_SIGN;
        if (field.form == FORM_INDEXED && field.index <= LAST_STATUS)
            sign = field.index < FIRST_STATUS ? HPACK_OF_REQUEST : HPACK_OF_REPLY;
    }
    return sign;
}

#ifdef WHYLATE_HAS_NGHTTP2

bool hpack_is_built(void)
{
    return true;
}

void hpack_forget(struct hpack *hpack)
{
    if (hpack->inflater)
        nghttp2_hd_inflate_del(hpack->inflater);
    hpack->inflater = NULL;
}

static struct frame_text name_of(const nghttp2_nv *header)
{
    return (struct frame_text){(const char *)header->name, header->namelen};
}

static void offer(const struct hpack_reader *reader, const nghttp2_nv *header)
{
    if (reader->wants(name_of(header)))
        reader->take(reader->context, name_of(header),
                     (struct frame_text){(const char *)header->value, header->valuelen});
}

static bool inflate(struct hpack *hpack, const uint8_t *start, const uint8_t *end,
                    const struct hpack_reader *reader)
{
    nghttp2_nv header;
    int flags = 0;
    if (nghttp2_hd_inflate_hd2(hpack->inflater, &header, &flags, start, (size_t)(end - start), 0) !=
        end - start)
        return false;
    if (flags & NGHTTP2_HD_INFLATE_EMIT)
        offer(reader, &header);
    return true;
}

static enum hpack_result read_field(struct hpack *hpack, const struct field *field,
                                    const struct hpack_reader *reader)
{
    if (field->form == FORM_TABLE_SIZE) {
        bool fits = field->index <= HPACK_TABLE_MAX;
        return !fits || inflate(hpack, field->start, field->end, reader) ? HPACK_WHOLE : HPACK_BAD;
    }
    const nghttp2_nv *entry = nghttp2_hd_inflate_get_table_entry(hpack->inflater, field->index);
    enum hpack_result result =
        !field->index || (entry && entry->namelen) ? HPACK_WHOLE : HPACK_PARTLY;
    if (field->form == FORM_INDEXED) {
        if (entry)
            offer(reader, entry);
        return result;
    }
    if (entry && field->form == FORM_LITERAL && !reader->wants(name_of(entry)))
        return result;
    if (entry || !field->index)
        return inflate(hpack, field->start, field->end, reader) ? result : HPACK_BAD;

    /* Its name is lost, but it must still take its place in the table. */
    const uint8_t nameless[] = {field->form == FORM_ADDED ? 0x40 : 0, 0};
    return inflate(hpack, nameless, nameless + sizeof(nameless), reader) &&
                   inflate(hpack, field->value, field->end, reader)
               ? result
               : HPACK_BAD;
}

enum hpack_result hpack_read(struct hpack *hpack, struct cursor block, bool is_cut,
                             const struct hpack_reader *reader)
{
    if (!hpack->inflater) {
        if (nghttp2_hd_inflate_new(&hpack->inflater) != 0)
            return HPACK_PARTLY;
        nghttp2_hd_inflate_change_table_size(hpack->inflater, HPACK_TABLE_MAX);
    }
    enum hpack_result result = is_cut ? HPACK_PARTLY : HPACK_WHOLE;
    while (result != HPACK_BAD && cursor_left(&block)) {
        struct field field;
        if (!take_field(&block, &field)) {
            result = is_cut ? HPACK_PARTLY : HPACK_BAD;
            break;
        }
        enum hpack_result read = read_field(hpack, &field, reader);
        result = read < result ? read : result;
    }
    /* The unseen fields may have added any number of entries. */
    if (is_cut || result == HPACK_BAD)
        hpack_forget(hpack);
    else
        nghttp2_hd_inflate_end_headers(hpack->inflater);
    return result;
}

#else

bool hpack_is_built(void)
{
    return false;
}

void hpack_forget(struct hpack *hpack)
{
    (void)hpack;
}

enum hpack_result hpack_read(struct hpack *hpack, struct cursor block, bool is_cut,
                             const struct hpack_reader *reader)
{
    (void)hpack, (void)block, (void)is_cut, (void)reader;
    return HPACK_PARTLY;
}

#endif
