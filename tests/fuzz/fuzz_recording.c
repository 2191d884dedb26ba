/*
 * Input: a style, a number of copies, then the payload of a block. The file is built around that
 * many copies of it, since no mutation would get past the checksums. With 0, the rest is the file.
 */
#include "store/decoder.h"
#include "store/format.h"
#include "store/reader.h"

#include "observer.h"

#define COPIES_MAX 7

static void add_file_header(struct buffer *file)
{
    uint8_t header[FILE_HEADER_SIZE] = FILE_MAGIC;
    store_le(header + FILE_MAGIC_SIZE, FORMAT_VERSION, 4);
    store_le(header + FILE_MAGIC_SIZE + 4, checksum(header, FILE_MAGIC_SIZE + 4), 4);
    buffer_add(file, header, sizeof(header));
}

static void add_block(struct buffer *file, size_t number, struct cursor payload)
{
    uint8_t header[BLOCK_HEADER_SIZE] = BLOCK_MAGIC;
    store_le(header + BLOCK_NUMBER_AT, number, 4);
    store_le(header + BLOCK_SIZE_AT, cursor_left(&payload), 4);
    store_le(header + BLOCK_CHECKSUM_AT, checksum(payload.at, cursor_left(&payload)), 4);
    store_le(header + BLOCK_HEADER_CHECK_AT, checksum(header, BLOCK_HEADER_CHECK_AT), 4);
    buffer_add(file, header, sizeof(header));
    buffer_add(file, payload.at, cursor_left(&payload));
}

static void ignore(void *context, const struct record *record)
{
    (void)context;
    (void)record;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor input = cursor_over(data, size);
    struct observer *observer =
        observer_new(&(struct observer_settings){.style = take_byte(&input)});
    size_t copies = take_byte(&input) % (COPIES_MAX + 1);
    struct buffer file = {0};
    add_file_header(&file);
    for (size_t i = 0; i < copies; i++)
        add_block(&file, i, input);

    const struct source_context *context = observer_context(observer);
    struct reading reading = {
        .file = open_bytes(copies ? cursor_over(file.data, file.size) : input),
        .title = "input",
        .names = context->names,
        .sink = context->sink,
    };
    struct error err = {""};
    REQUIRE(recording_read(&reading, &err) == 0 || err.text[0]);
    fclose(reading.file);
    observer_finish(observer);

    /* In the reader's buffer, a read just past a block would go unseen. */
    struct names *names = names_new();
    struct decoder *decoder = decoder_new(names);
    decoder_run(decoder, input, &(struct sink){ignore, NULL});
    decoder_free(decoder);
    names_free(names);
    buffer_free(&file);
    return 0;
}
