/*
 * Input: a style, a number of copies, then the payload of a block. The file is built around that
 * many copies of it, since no mutation would get past the checksums. With 0, the rest is the file.
 * With the number's top bit, a size comes first, and splits the rest into two payloads to join.
 */
#include <sys/mman.h>
#include <unistd.h>

#include "base/os.h"
#include "cli/recordings.h"
#include "store/decoder.h"
#include "store/format.h"

#include "observer.h"

#define COPIES_MAX 7
#define TWO_FILES 0x80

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
    store_le(header + BLOCK_CODEC_AT, CODEC_PACKED, 4);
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

static void check_outline(void *context, const struct outline *outline)
{
    const struct cursor *payload = context;
    REQUIRE(payload->at <= outline->fields.at && outline->fields.end <= payload->end);
}

static void read_one(struct reading reading, size_t copies, struct cursor input)
{
    struct buffer file = {0};
    add_file_header(&file);
    for (size_t i = 0; i < copies; i++)
        add_block(&file, i, input);
    reading.file = open_bytes(copies ? cursor_over(file.data, file.size) : input);
    struct error err = {""};
    REQUIRE(recording_read(&reading, &err) == 0 || err.text[0]);
    fclose(reading.file);
    buffer_free(&file);

    /* In the reader's buffer, a read just past a block would go unseen. */
    struct decoder *decoder = decoder_new(reading.names);
    decoder_run(decoder, input, &(struct sink){ignore, NULL});
    decoder_skim(decoder, &(struct skimmer){.take = check_outline, .context = &input});
    decoder_run(decoder, input, &(struct sink){ignore, NULL});
    decoder_free(decoder);
}

static void join_two(const struct reading *reading, struct cursor input)
{
    size_t first_size = (size_t)cursor_varint(&input);
    struct cursor first = cursor_take(&input, min_size(first_size, cursor_left(&input)));
    struct label paths[2];
    int fds[2];
    for (size_t i = 0; i < 2; i++) {
        struct buffer file = {0};
        add_file_header(&file);
        add_block(&file, 0, i ? input : first);
        fds[i] = memfd_create("recording", 0);
        REQUIRE(os_write_all(fds[i], file.data, file.size) == 0);
        snprintf(paths[i].text, sizeof(paths[i].text), "/proc/self/fd/%d", fds[i]);
        buffer_free(&file);
    }
    recordings_join((const char *[]){paths[0].text, paths[1].text}, 2, reading,
                    (struct join_counts[JOINS_MAX]){{0}}, &(struct error){""});
    close(fds[0]);
    close(fds[1]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor input = cursor_over(data, size);
    struct observer *observer =
        observer_new(&(struct observer_settings){.style = take_byte(&input)});
    const struct source_context *context = observer_context(observer);
    struct reading reading = {.title = "input", .names = context->names, .sink = context->sink};
    uint8_t copies = take_byte(&input);
    if (copies & TWO_FILES)
        join_two(&reading, input);
    else
        read_one(reading, copies % (COPIES_MAX + 1), input);
    observer_finish(observer);
    return 0;
}
