#include "sources/import/input.h"

#include <stdlib.h>
#include <string.h>

#ifdef WHYLATE_HAS_ZLIB
#define ZLIB_CONST
#include <zlib.h>
#endif
#ifdef WHYLATE_HAS_ZSTD
#include <zstd.h>
#endif

#include "base/os.h"

#define RAW_BYTES (64 * KIB)
#define HEAD_BYTES 512

struct input {
    FILE *file;
    /* Moves bytes from `raw` on, as far as it can, and returns how many it made. */
    size_t (*decode)(struct input *input, uint8_t *into, size_t capacity);
    bool at_file_end, in_frame, ended;
    char problem[160];
#ifdef WHYLATE_HAS_ZLIB
    z_stream gzip;
#endif
#ifdef WHYLATE_HAS_ZSTD
    ZSTD_DStream *zstd;
#endif
    struct cursor raw, head;
    uint8_t raw_bytes[RAW_BYTES], head_bytes[HEAD_BYTES];
};

static void note_problem(struct input *input, const char *what, const char *detail)
{
    if (!input->problem[0])
        snprintf(input->problem, sizeof(input->problem), "%s (%s)", what, detail);
}

/* What was read before a stop is still used, so that Ctrl-C on a pipe loses nothing. */
static bool refill(struct input *input)
{
    size_t size = 0;
    while (size < RAW_BYTES && !input->at_file_end && !input->problem[0] && !stop_requested()) {
        int64_t got = stop_aware_read(input->file, input->raw_bytes + size, RAW_BYTES - size);
        if (got < 0 && got != -EINTR)
            note_problem(input, "cannot be read", strerror((int)-got));
        input->at_file_end = got == 0;
        size += (size_t)max_i64(got, 0);
    }
    if (stop_requested() && !input->at_file_end)
        note_problem(input, "was not read to its end", "stopped by a signal");
    input->raw = cursor_over(input->raw_bytes, size);
    return size > 0;
}

static size_t copy_out(struct cursor *from, uint8_t *into, size_t capacity)
{
    size_t size = min_size(cursor_left(from), capacity);
    memcpy(into, from->at, size);
    from->at += size;
    return size;
}

static size_t decode_plain(struct input *input, uint8_t *into, size_t capacity)
{
    return copy_out(&input->raw, into, capacity);
}

#ifdef WHYLATE_HAS_ZLIB
static size_t decode_gzip(struct input *input, uint8_t *into, size_t capacity)
{
    z_stream *stream = &input->gzip;
    if (!input->in_frame) {
        /* Members may follow one another, and tapes and archives pad the last with zeros. */
        while (cursor_left(&input->raw) && *input->raw.at == 0)
            input->raw.at++;
        if (!cursor_left(&input->raw))
            return 0;
        inflateReset(stream);
    }
    stream->next_in = input->raw.at;
    stream->avail_in = (uInt)cursor_left(&input->raw);
    stream->next_out = into;
    stream->avail_out = (uInt)min_size(capacity, MIB);
    int result = inflate(stream, Z_NO_FLUSH);
    input->raw.at = stream->next_in;
    input->in_frame = result != Z_STREAM_END;
    if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR) {
        note_problem(input, "has damaged gzip data", stream->msg ? stream->msg : zError(result));
        input->ended = true;
    }
    return (size_t)(stream->next_out - into);
}
#endif

#ifdef WHYLATE_HAS_ZSTD
static size_t decode_zstd(struct input *input, uint8_t *into, size_t capacity)
{
    if (!input->in_frame && !cursor_left(&input->raw))
        return 0;
    ZSTD_inBuffer from = {input->raw.at, cursor_left(&input->raw), 0};
    ZSTD_outBuffer to = {into, capacity, 0};
    size_t result = ZSTD_decompressStream(input->zstd, &to, &from);
    input->raw.at += from.pos;
    input->in_frame = result != 0;
    if (ZSTD_isError(result)) {
        note_problem(input, "has zstd data that cannot be unpacked", ZSTD_getErrorName(result));
        input->ended = true;
    }
    return to.pos;
}
#endif

static size_t read_decoded(struct input *input, uint8_t *into, size_t capacity)
{
    while (!input->ended) {
        size_t size = input->decode(input, into, capacity);
        if (size > 0)
            return size;
        if (!cursor_left(&input->raw) && !input->ended && !refill(input)) {
            input->ended = true;
            if (input->in_frame)
                note_problem(input, "is cut short", "its compressed data has no end");
        }
    }
    return 0;
}

static int choose_decoder(struct input *input, const char *title, struct error *err)
{
    uint64_t magic = cursor_left(&input->raw) >= 4 ? load_le(input->raw.at, 4) : 0;
    bool is_gzip = (magic & 0xffff) == 0x8b1f;
    /* The second is a skippable frame, with which pzstd begins. */
    bool is_zstd = magic == 0xfd2fb528 || (magic & ~UINT64_C(15)) == 0x184d2a50;
#ifdef WHYLATE_HAS_ZLIB
    if (is_gzip) {
        input->decode = decode_gzip;
        return inflateInit2(&input->gzip, MAX_WBITS + 16) == Z_OK ? 0 : fail_memory(err);
    }
#endif
#ifdef WHYLATE_HAS_ZSTD
    if (is_zstd) {
        input->decode = decode_zstd;
        input->zstd = ZSTD_createDStream();
        return input->zstd ? 0 : fail_memory(err);
    }
#endif
    if (is_gzip || is_zstd)
        return fail(err, -ENOTSUP,
                    "%s is compressed, and this whylate was built without %s; use '%s -dc FILE | "
                    "whylate import -'",
                    title, is_gzip ? "zlib" : "libzstd", is_gzip ? "gzip" : "zstd");
    input->decode = decode_plain;
    return 0;
}

int input_open(FILE *file, const char *title, struct input **out, struct error *err)
{
    struct input *input = calloc(1, sizeof(*input));
    if (!input)
        return fail_memory(err);
    input->file = file;
    refill(input);
    int code = choose_decoder(input, title, err);
    if (code) {
        input_free(input);
        return code;
    }
    size_t size = 0;
    while (size < HEAD_BYTES && !input->ended)
        size += read_decoded(input, input->head_bytes + size, HEAD_BYTES - size);
    input->head = cursor_over(input->head_bytes, size);
    *out = input;
    return 0;
}

void input_free(struct input *input)
{
    if (!input)
        return;
#ifdef WHYLATE_HAS_ZLIB
    inflateEnd(&input->gzip);
#endif
#ifdef WHYLATE_HAS_ZSTD
    ZSTD_freeDStream(input->zstd);
#endif
    free(input);
}

struct cursor input_head(const struct input *input)
{
    return (struct cursor){.at = input->head_bytes, .end = input->head.end};
}

size_t input_read(struct input *input, void *into, size_t capacity)
{
    if (cursor_left(&input->head))
        return copy_out(&input->head, into, capacity);
    return read_decoded(input, into, capacity);
}

const char *input_problem(const struct input *input)
{
    return input->problem[0] ? input->problem : NULL;
}
