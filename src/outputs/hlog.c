#include "outputs/hlog.h"

#include <inttypes.h>
#include <string.h>

#include "outputs/text.h"

/* The second version of HdrHistogram's encoding, plain and compressed. */
#define PLAIN_COOKIE 0x1c849313
#define COMPRESSED_COOKIE 0x1c849314
#define SIGNIFICANT_DIGITS 3
#define ONE_AS_DOUBLE UINT64_C(0x3ff0000000000000)
#define STORED_BLOCK_MAX 65535

/* With three digits and a unit of 1, its buckets are the same as ours. */
_Static_assert(HISTOGRAM_BITS == 10, "the buckets must be converted");
#define COLUMNS ((size_t)1 << HISTOGRAM_BITS)

static void release_intervals(void *state)
{
    for (size_t i = 0; i < HLOG_OPEN_INTERVALS; i++)
        histogram_free(&((struct open_intervals *)state)->times[i]);
}

static void displace_intervals(void *state, struct service *pool);
static const struct service_state intervals_state = {sizeof(struct open_intervals),
                                                     release_intervals, displace_intervals};

static void displace_intervals(void *state, struct service *pool)
{
    struct open_intervals *from = state, *into = service_attach(pool, &intervals_state);
    for (size_t i = 0; i < HLOG_OPEN_INTERVALS; i++)
        from->hlog->failed |= !into || !histogram_merge(&into->times[i], &from->times[i]);
}

void hlog_free(struct hlog *hlog)
{
    release_intervals(&hlog->pooled);
}

static void put_big_endian(struct buffer *out, uint64_t value, size_t size)
{
    while (size-- > 0)
        buffer_add(out, &(uint8_t){(uint8_t)(value >> (8 * size))}, 1);
}

/* A run of empty buckets is one negative number. */
static void put_counts(struct buffer *out, const struct histogram *times)
{
    int64_t empty = 0;
    for (size_t row = 0; row < HISTOGRAM_ROWS; row++) {
        empty += times->rows[row] ? 0 : (int64_t)COLUMNS;
        for (size_t column = 0; times->rows[row] && column < COLUMNS; column++) {
            uint64_t count = times->rows[row][column];
            if (count && empty)
                buffer_signed(out, empty == 1 ? 0 : -empty);
            if (count)
                buffer_signed(out, (int64_t)count);
            empty = count ? 0 : empty + 1;
        }
    }
}

static void put_encoded(struct buffer *out, const struct histogram *times)
{
    struct buffer counts = {0};
    put_counts(&counts, times);
    put_big_endian(out, PLAIN_COOKIE, 4);
    put_big_endian(out, counts.size, 4);
    put_big_endian(out, 0, 4); /* the offset of the first bucket */
    put_big_endian(out, SIGNIFICANT_DIGITS, 4);
    put_big_endian(out, 1, 8); /* the lowest and highest values that it can hold */
    put_big_endian(out, (uint64_t)max_i64(times->max, 3600 * SECOND), 8);
    put_big_endian(out, ONE_AS_DOUBLE, 8);
    buffer_add(out, counts.data, counts.size);
    out->failed |= counts.failed;
    buffer_free(&counts);
}

/* The format asks for a zlib stream (RFC 1950). Stored blocks make one without the library. */
static void put_zlib(struct buffer *out, const struct buffer *plain)
{
    put_big_endian(out, 0x7801, 2);
    for (size_t at = 0, size; at < plain->size; at += size) {
        size = min_size(plain->size - at, STORED_BLOCK_MAX);
        uint8_t header[5] = {at + size == plain->size};
        store_le(header + 1, size, 2);
        store_le(header + 3, ~size, 2);
        buffer_add(out, header, sizeof(header));
        buffer_add(out, plain->data + at, size);
    }
    uint32_t sum = 1, sum_of_sums = 0;
    for (size_t i = 0; i < plain->size; i++) {
        sum = (sum + plain->data[i]) % 65521;
        sum_of_sums = (sum_of_sums + sum) % 65521;
    }
    put_big_endian(out, sum_of_sums << 16 | sum, 4);
}

static void put_base64(struct buffer *out, const struct buffer *bytes)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t at = 0; at < bytes->size; at += 3) {
        size_t size = min_size(bytes->size - at, 3);
        uint32_t group = 0;
        for (size_t i = 0; i < size; i++)
            group |= (uint32_t)bytes->data[at + i] << (16 - 8 * i);
        for (size_t i = 0; i < 4; i++)
            buffer_add(out, i <= size ? &digits[group >> (18 - 6 * i) & 63] : "=", 1);
    }
}

static void put_histogram(struct buffer *out, const struct histogram *times)
{
    struct buffer plain = {0}, deflated = {0}, framed = {0};
    put_encoded(&plain, times);
    put_zlib(&deflated, &plain);
    put_big_endian(&framed, COMPRESSED_COOKIE, 4);
    put_big_endian(&framed, deflated.size, 4);
    buffer_add(&framed, deflated.data, deflated.size);
    put_base64(out, &framed);
    out->failed |= plain.failed || deflated.failed || framed.failed;
    buffer_free(&plain);
    buffer_free(&deflated);
    buffer_free(&framed);
}

/* A tag can hold no comma or space, and readers differ on what is not ASCII. */
static void put_tag(struct buffer *out, const struct service_summary *service)
{
    buffer_printf(out, "Tag=%s/", kind_info(service->kind)->name);
    for (const uint8_t *at = (const uint8_t *)service->name; at && *at; at++) {
        bool is_plain = *at > ' ' && *at < 0x7f && !strchr(",%\"", *at);
        buffer_printf(out, is_plain ? "%c" : "%%%02X", *at);
    }
    buffer_puts(out, ",");
}

static void put_seconds(struct buffer *out, int64_t ns)
{
    buffer_printf(out, "%" PRId64 ".%03d", ns / SECOND, (int)(ns % SECOND / MILLISECOND));
}

static void put_header(struct buffer *out, int64_t realtime_ns)
{
    buffer_puts(out, "#[Message times in nanoseconds, from whylate]\n"
                     "#[Histogram log format version 1.3]\n#[StartTime: ");
    put_seconds(out, realtime_ns);
    buffer_printf(out,
                  " (seconds since epoch), %s]\n#[BaseTime: ", format_wall_time(realtime_ns).text);
    put_seconds(out, realtime_ns);
    buffer_puts(out, " (seconds since epoch)]\n\"StartTimestamp\",\"Interval_Length\","
                     "\"Interval_Max\",\"Interval_Compressed_Histogram\"\n");
}

/* Writes the intervals before `end`. */
static void close_intervals(struct hlog *hlog, struct buffer *out, const struct summary *summary,
                            int64_t end)
{
    for (int64_t at = hlog->oldest; at < min_i64(end, hlog->oldest + HLOG_OPEN_INTERVALS); at++) {
        for (size_t i = 0; i < (hlog->by_service ? summary->service_count : 1); i++) {
            struct open_intervals *open =
                hlog->by_service ? service_attached(summary->services[i]->entry, &intervals_state)
                                 : &hlog->pooled;
            struct histogram *times = open ? &open->times[at % HLOG_OPEN_INTERVALS] : NULL;
            if (!times || !times->count)
                continue;
            if (hlog->by_service)
                put_tag(out, summary->services[i]);
            put_seconds(out, at * hlog->interval_ns);
            buffer_puts(out, ",");
            put_seconds(out, hlog->interval_ns);
            buffer_printf(out, ",%.6f,", (double)times->max / 1e6);
            put_histogram(out, times);
            buffer_puts(out, "\n");
            histogram_free(times);
        }
    }
    hlog->oldest = max_i64(hlog->oldest, end);
}

void hlog_message(struct hlog *hlog, struct buffer *out, const struct judged *judged,
                  const struct summary *so_far, int64_t elapsed_ns)
{
    const struct message *message = judged->message;
    if (!hlog->begun) {
        int64_t realtime_ns =
            clamp_i64(message->start_ns + so_far->realtime_offset_ns, 0, TIME_MAX);
        put_header(out, so_far->has_clock ? max_i64(realtime_ns - elapsed_ns, 0) : 0);
        hlog->begun = true;
    }
    if (!message_is_in_totals(message) || (message_is_guessed(message) && !hlog->by_service))
        return;
    int64_t interval = max_i64(elapsed_ns / hlog->interval_ns, hlog->oldest);
    close_intervals(hlog, out, so_far, interval - HLOG_OPEN_INTERVALS + 1);
    struct open_intervals *open =
        hlog->by_service ? service_attach(judged->service, &intervals_state) : &hlog->pooled;
    if (open)
        open->hlog = hlog;
    hlog->failed |=
        !open || !histogram_add(&open->times[interval % HLOG_OPEN_INTERVALS], message->total_ns, 1);
}

void hlog_finish(struct hlog *hlog, struct buffer *out, const struct summary *summary)
{
    out->failed |= hlog->failed;
    if (!hlog->begun)
        put_header(out, 0);
    close_intervals(hlog, out, summary, hlog->oldest + HLOG_OPEN_INTERVALS);
}
