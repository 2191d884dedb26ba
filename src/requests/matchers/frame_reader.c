#include "requests/matchers/frame_reader.h"

void frame_reader_move_to(struct frame_reader *reader, uint64_t position)
{
    if (reader->kept.capacity || reader->kept.failed)
        buffer_free(&reader->kept);
    reader->next = position;
}

/* The seen bytes from that position to the end of their piece; none if it was not seen. */
static struct seen_bytes seen_from(const struct chunk *chunk, uint64_t position)
{
    for (size_t i = 0; i < chunk->seen_count && position < chunk->range.end; i++) {
        const struct seen_bytes *piece = &chunk->seen[i];
        uint64_t into = position - chunk->range.start - piece->offset;
        if (position >= chunk->range.start + piece->offset && into < piece->size)
            return (struct seen_bytes){0, piece->bytes + into,
                                       min_size(piece->size - into, chunk->range.end - position)};
    }
    return (struct seen_bytes){0};
}

static struct seen_bytes top_up(struct frame_reader *reader, const struct chunk *chunk)
{
    struct buffer *kept = &reader->kept;
    for (struct seen_bytes more; kept->size < FRAME_SEEN_MAX && !kept->failed &&
                                 (more = seen_from(chunk, reader->next + kept->size)).size;)
        buffer_add(kept, more.bytes, min_size(more.size, FRAME_SEEN_MAX - kept->size));
    return (struct seen_bytes){0, kept->data, kept->size};
}

bool frame_reader_look(struct frame_reader *reader, const struct chunk *chunk, bool is_udp,
                       struct frame_input *input)
{
    struct seen_bytes view =
        reader->kept.size ? top_up(reader, chunk) : seen_from(chunk, reader->next);
    size_t size = min_size(view.size, FRAME_SEEN_MAX);
    uint64_t end = reader->next + size;
    *input = (struct frame_input){
        .from = chunk->from,
        .bytes = view.bytes,
        .size = size,
        .sent = (end > chunk->range.end ? end : chunk->range.end) - reader->next,
        .is_cut = size == FRAME_SEEN_MAX ||
                  (end < chunk->range.end ? !seen_from(chunk, end).size : is_udp),
        .is_first = reader->is_first,
        .is_udp = is_udp,
    };
    return size > 0 && !reader->kept.failed;
}

bool frame_reader_keep(struct frame_reader *reader, const struct chunk *chunk,
                       const struct frame_input *input)
{
    if (!reader->kept.size)
        buffer_add(&reader->kept, input->bytes, input->size);
    return reader->next + input->size < chunk->range.end || reader->kept.failed;
}

void frame_reader_skip(struct frame_reader *reader, const struct chunk *chunk, uint64_t size)
{
    uint64_t next = size > UINT64_MAX - reader->next ? UINT64_MAX : reader->next + size;
    reader->is_first &= size == 0;
    if (next < chunk->range.start && size < reader->kept.size) {
        buffer_drop_front(&reader->kept, (size_t)size);
        reader->next = next;
    } else {
        frame_reader_move_to(reader, next);
    }
}
