#include "store/writer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "store/contents.h"
#include "store/encoder.h"
#include "store/format.h"

/* Blocks start small, so that even a short recording survives being cut. */
#define FIRST_BLOCK_BYTES KIB
#define BLOCK_BYTES (128 * KIB)
/* Windows are kept for one piece of evidence in this many messages, after a first allowance. */
#define WINDOW_COST 4
#define WINDOW_CREDIT_MAX ((int64_t)WINDOW_COST * 20000)

struct writer {
    char *path;
    struct output_file file;
    int failure;
    struct encoder *encoder;
    uint32_t block_number;
    size_t block_target, block_records;
    int64_t window_credit;
    struct record clock; /* repeated in each block, once there is one */
};

static void writer_free(struct writer *writer)
{
    encoder_free(writer->encoder);
    free(writer->path);
    free(writer);
}

int writer_open(const char *path, struct writer **out, struct error *err)
{
    struct writer *writer = calloc(1, sizeof(*writer));
    if (!writer)
        return fail_memory(err);
    writer->path = strdup(path);
    writer->encoder = encoder_new(CODEC_PACKED);
    writer->block_target = FIRST_BLOCK_BYTES;
    writer->window_credit = WINDOW_CREDIT_MAX;
    static const struct output_kind kind = {"a recording", recording_contents};
    int code = writer->path && writer->encoder ? output_file_open(&writer->file, path, &kind, err)
                                               : fail_memory(err);
    if (code)
        writer_free(writer);
    else
        *out = writer;
    return code;
}

static void write_bytes(struct writer *writer, const void *data, size_t size)
{
    if (!writer->failure && fwrite(data, 1, size, writer->file.stream) != size)
        writer->failure = last_error();
}

static void start_file(struct writer *writer)
{
    writer->failure = output_file_begin(&writer->file);
    uint8_t header[FILE_HEADER_SIZE] = FILE_MAGIC;
    store_le(header + FILE_MAGIC_SIZE, FORMAT_VERSION, 4);
    store_le(header + FILE_MAGIC_SIZE + 4, checksum(header, FILE_MAGIC_SIZE + 4), 4);
    write_bytes(writer, header, sizeof(header));
}

static void write_block(struct writer *writer)
{
    const struct buffer *payload = encoder_payload(writer->encoder);
    if (payload->failed && !writer->failure)
        writer->failure = -ENOMEM;
    if (!writer->failure && !writer->file.has_begun)
        start_file(writer);
    uint8_t header[BLOCK_HEADER_SIZE] = BLOCK_MAGIC;
    store_le(header + BLOCK_CODEC_AT, CODEC_PACKED, 4);
    store_le(header + BLOCK_NUMBER_AT, writer->block_number++, 4);
    store_le(header + BLOCK_SIZE_AT, payload->size, 4);
    store_le(header + BLOCK_CHECKSUM_AT, checksum(payload->data, payload->size), 4);
    store_le(header + BLOCK_HEADER_CHECK_AT, checksum(header, BLOCK_HEADER_CHECK_AT), 4);
    write_bytes(writer, header, sizeof(header));
    write_bytes(writer, payload->data, payload->size);
    if (!writer->failure && fflush(writer->file.stream) != 0)
        writer->failure = last_error();

    encoder_reset(writer->encoder);
    writer->block_records = 0;
    writer->block_target = min_size(writer->block_target * 3 / 2, BLOCK_BYTES);
    if (writer->clock.type == RECORD_CLOCK)
        encoder_add(writer->encoder, &writer->clock, KEEP_TIMES);
}

static enum detail choose_detail(struct writer *writer, const struct message *message, bool notable)
{
    int64_t cost = (int64_t)message->evidence_count * WINDOW_COST;
    writer->window_credit = min_i64(writer->window_credit + 1, WINDOW_CREDIT_MAX);
    /* A message that is on time can still be the root of another's delay. */
    if (!notable)
        return message->serial ? KEEP_CULPRITS : KEEP_TIMES;
    if (writer->window_credit < cost)
        return KEEP_CULPRITS;
    writer->window_credit -= cost;
    return KEEP_WINDOWS;
}

void writer_put(struct writer *writer, const struct record *record, bool notable)
{
    if (writer->failure)
        return;
    bool is_message = record->type == RECORD_MESSAGE;
    if (record->type == RECORD_CLOCK)
        writer->clock = *record;
    encoder_add(writer->encoder, record,
                is_message ? choose_detail(writer, record->message, notable) : KEEP_TIMES);
    writer->block_records++;
    if (encoder_full(writer->encoder, is_message ? writer->block_target : BLOCK_BYTES))
        write_block(writer);
}

static int report_failure(const struct writer *writer, struct error *err)
{
    if (!writer->failure)
        return 0;
    return fail(err, writer->failure,
                "cannot write %s: %s; it holds the run only up to that point, so make room or "
                "choose another path",
                writer->path, output_problem(writer->failure));
}

int writer_flush(struct writer *writer, struct error *err)
{
    if (!writer->failure && writer->block_records > 0)
        write_block(writer);
    return report_failure(writer, err);
}

FILE *writer_stream(const struct writer *writer)
{
    return writer->failure ? NULL : writer->file.stream;
}

int writer_close(struct writer *writer, struct error *err)
{
    if (!writer->failure) {
        encoder_add_end(writer->encoder);
        write_block(writer);
    }
    int closing = output_file_close(&writer->file);
    if (!writer->failure)
        writer->failure = closing;
    int code = report_failure(writer, err);
    writer_free(writer);
    return code;
}

void writer_abandon(struct writer *writer)
{
    output_file_close(&writer->file);
    writer_free(writer);
}
