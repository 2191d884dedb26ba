#include "store/reader.h"

#include <stdlib.h>

#include "base/os.h"
#include "store/format.h"

#define READ_BYTES (64 * KIB)
/* With no header, look this far for a block before deciding that it is some other file. */
#define SEARCH_BYTES (2 * BLOCK_PAYLOAD_MAX)

struct reader {
    const struct reading *reading;
    struct decoder *decoder;
    struct buffer input;
    size_t used;      /* of `input` */
    uint64_t dropped; /* the bytes before `input` */
    uint64_t checked_in_vain;
    int failure;
    bool has_header, at_end, stopped;
    uint32_t next_number;
    uint64_t stray; /* the bytes since the last block */
    uint64_t blocks, skipped_bytes, bad_blocks, foreign_blocks;
};

/* The next `size` bytes, or NULL where the file ends sooner. */
static const uint8_t *peek(struct reader *reader, size_t size)
{
    struct buffer *input = &reader->input;
    while (input->size - reader->used < size && !reader->at_end && !reader->failure) {
        buffer_drop_front(input, reader->used);
        reader->dropped += reader->used;
        reader->used = 0;
        size_t wanted = max_size(size - input->size, READ_BYTES);
        int64_t got = -ENOMEM;
        if (buffer_reserve(input, wanted))
            got = stop_aware_read(reader->reading->file, input->data + input->size, wanted);
        input->size += (size_t)max_i64(got, 0);
        reader->failure = (int)min_i64(got, 0);
        reader->at_end = got == 0;
    }
    return input->size - reader->used >= size ? input->data + reader->used : NULL;
}

static int read_header(struct reader *reader, struct error *err)
{
    const uint8_t *header = peek(reader, FILE_HEADER_SIZE);
    if (!header || memcmp(header, FILE_MAGIC, FILE_MAGIC_SIZE) != 0)
        return 0;
    reader->has_header = true;
    if (load_le(header + FILE_MAGIC_SIZE + 4, 4) != checksum(header, FILE_MAGIC_SIZE + 4))
        return 0;
    uint64_t version = load_le(header + FILE_MAGIC_SIZE, 4);
    if (version > FORMAT_VERSION)
        return fail(err, -ENOTSUP,
                    "%s has format version %u, and this whylate reads up to %d; upgrade it",
                    reader->reading->title, (unsigned)version, FORMAT_VERSION);
    reader->used += FILE_HEADER_SIZE;
    return 0;
}

static bool is_block_header(const uint8_t *header)
{
    return memcmp(header, BLOCK_MAGIC, BLOCK_MAGIC_SIZE) == 0 &&
           load_le(header + BLOCK_HEADER_CHECK_AT, 4) == checksum(header, BLOCK_HEADER_CHECK_AT) &&
           load_le(header + BLOCK_SIZE_AT, 4) <= BLOCK_PAYLOAD_MAX;
}

/*
 * Whole blocks can lie inside a damaged one, as where a cut file has another appended. But a file
 * of nothing but headers would have each byte checked thousands of times.
 */
static void pass_damaged_block(struct reader *reader, size_t size)
{
    reader->checked_in_vain += size;
    if (reader->checked_in_vain > 2 * (reader->dropped + reader->used) + SEARCH_BYTES) {
        reader->used += size;
        reader->stray += size;
    }
}

/* Returns false if no whole block starts here. */
static bool read_block(struct reader *reader, const uint8_t *header)
{
    if (!is_block_header(header))
        return false;
    size_t size = (size_t)load_le(header + BLOCK_SIZE_AT, 4);
    const uint8_t *block = peek(reader, BLOCK_HEADER_SIZE + size);
    if (!block)
        return false;
    if (load_le(block + BLOCK_CHECKSUM_AT, 4) != checksum(block + BLOCK_HEADER_SIZE, size)) {
        pass_damaged_block(reader, size);
        return false;
    }
    reader->used += BLOCK_HEADER_SIZE + size;

    uint32_t number = (uint32_t)load_le(block + BLOCK_NUMBER_AT, 4);
    reader->bad_blocks += number != reader->next_number;
    reader->next_number = number + 1;
    if (load_le(block + BLOCK_CODEC_AT, 4) >= CODEC_COUNT) {
        reader->foreign_blocks++;
        return true;
    }
    reader->blocks++;
    if (reader->reading->skimmer && reader->reading->skimmer->is_on)
        decoder_skim(reader->decoder, reader->reading->skimmer);
    struct cursor payload = cursor_over(block + BLOCK_HEADER_SIZE, size);
    reader->bad_blocks += !decoder_run(reader->decoder, payload, &reader->reading->sink);
    return true;
}

bool recording_step(struct reader *reader)
{
    for (const uint8_t *header; (header = peek(reader, BLOCK_HEADER_SIZE)) != NULL;) {
        reader->stopped = reader->reading->should_stop && reader->reading->should_stop();
        if (reader->stopped ||
            (!reader->has_header && !reader->blocks && reader->stray > SEARCH_BYTES))
            break;
        if (read_block(reader, header)) {
            reader->skipped_bytes += reader->stray;
            reader->stray = 0;
            return true;
        }
        reader->used++;
        reader->stray++;
    }
    return false;
}

static int explain_nothing_read(const struct reader *reader, uint64_t stray, struct error *err)
{
    const char *title = reader->reading->title;
    if (reader->failure)
        return fail(err, reader->failure, "cannot read %s: %s", title, strerror(-reader->failure));
    if (reader->foreign_blocks)
        return fail(err, -ENOTSUP, "%s uses a codec from a later whylate; upgrade this one", title);
    if (reader->has_header)
        return fail(err, -EBADMSG, "%s is cut or damaged, and no part is intact; record it again",
                    title);
    return fail(err, -EBADMSG, "%s is %s; make one with 'whylate ping -o FILE'", title,
                stray ? "not a whylate recording" : "empty, not a recording");
}

static void note_gaps(const struct reader *reader, uint64_t stray)
{
    const struct sink *sink = &reader->reading->sink;
    const char *title = reader->reading->title;
    bool ended = decoder_saw_end(reader->decoder);
    uint64_t skipped = reader->skipped_bytes + (ended ? stray : 0);
    if (!skipped && reader->bad_blocks)
        sink_note(sink, NOTE_INCOMPLETE,
                  "%s is damaged: blocks are missing, or hold values out of range; these results "
                  "are from the rest",
                  title);
    if (skipped)
        sink_note(sink, NOTE_INCOMPLETE,
                  "%s is damaged (%s bytes skipped); these results are from its intact blocks",
                  title, format_count(skipped).text);
    if (reader->foreign_blocks)
        sink_note(sink, NOTE_INCOMPLETE,
                  "%s blocks of %s use a codec from a later whylate; upgrade to read them",
                  format_count(reader->foreign_blocks).text, title);
    if (reader->failure)
        sink_note(sink, NOTE_INCOMPLETE, "cannot read the rest of %s: %s", title,
                  strerror(-reader->failure));
    else if (reader->stopped)
        sink_note(sink, NOTE_INCOMPLETE, "stopped before the end of %s", title);
    else if (!ended)
        sink_note(sink, NOTE_INCOMPLETE,
                  "%s is cut short: its run was killed or is still going, or its end is missing; "
                  "these results are from the part before that",
                  title);
}

static void reader_free(struct reader *reader)
{
    decoder_free(reader->decoder);
    buffer_free(&reader->input);
    free(reader);
}

int recording_open(const struct reading *reading, struct reader **out, struct error *err)
{
    struct reader *reader = malloc(sizeof(*reader));
    if (!reader)
        return fail_memory(err);
    *reader = (struct reader){.reading = reading, .decoder = decoder_new(reading->names)};
    int code = reader->decoder ? read_header(reader, err) : fail_memory(err);
    if (code)
        reader_free(reader);
    else
        *out = reader;
    return code;
}

int recording_close(struct reader *reader, struct error *err)
{
    uint64_t stray = reader->stray + (reader->input.size - reader->used);
    if (reader->failure == -EINTR) {
        reader->stopped = true;
        reader->failure = 0;
    }
    int code = 0;
    if (reader->blocks || reader->stopped)
        note_gaps(reader, stray);
    else
        code = explain_nothing_read(reader, stray, err);
    reader_free(reader);
    return code;
}

int recording_read(const struct reading *reading, struct error *err)
{
    struct reader *reader;
    int code = recording_open(reading, &reader, err);
    if (code)
        return code;
    while (recording_step(reader))
        continue;
    return recording_close(reader, err);
}
