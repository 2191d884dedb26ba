#include "store/contents.h"

#include <string.h>

#include "store/decoder.h"
#include "store/format.h"

static void notice_message(void *found, const struct record *record)
{
    *(bool *)found |= record->type == RECORD_MESSAGE;
}

/* False at a block that has a message or cannot be read, and true at the end of the file. */
static bool has_only_empty_blocks(FILE *file, struct decoder *decoder, struct buffer *payload)
{
    uint8_t header[BLOCK_HEADER_SIZE];
    bool found = false;
    while (fread(header, sizeof(header), 1, file) == 1) {
        size_t size = (size_t)load_le(header + BLOCK_SIZE_AT, 4);
        if (load_le(header + BLOCK_CODEC_AT, 4) >= CODEC_COUNT || size > BLOCK_PAYLOAD_MAX ||
            !buffer_reserve(payload, size + 1) || fread(payload->data, 1, size, file) != size ||
            checksum(payload->data, size) != load_le(header + BLOCK_CHECKSUM_AT, 4) ||
            !decoder_run(decoder, cursor_over(payload->data, size),
                         &(struct sink){notice_message, &found}) ||
            found)
            return false;
    }
    return !ferror(file);
}

enum contents recording_contents(FILE *file)
{
    uint8_t header[FILE_HEADER_SIZE] = {0};
    if (fread(header, 1, sizeof(header), file) < FILE_MAGIC_SIZE ||
        memcmp(header, FILE_MAGIC, FILE_MAGIC_SIZE) != 0)
        return CONTENTS_FOREIGN;
    struct buffer payload = {0};
    struct names *names = names_new();
    struct decoder *decoder = names ? decoder_new(names) : NULL;
    bool is_empty = decoder && load_le(header + FILE_MAGIC_SIZE, 4) <= FORMAT_VERSION &&
                    has_only_empty_blocks(file, decoder, &payload);
    decoder_free(decoder);
    names_free(names);
    buffer_free(&payload);
    return is_empty ? CONTENTS_SLIGHT : CONTENTS_VALUABLE;
}
