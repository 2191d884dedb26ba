/*
 * Packs numbers into few bits. Each is stored as its difference from the last of its series, in an
 * Exp-Golomb code whose order follows the size of recent differences. docs/recording-format.md has
 * the rules.
 */
#pragma once

#include <string.h>

#include "base/buffer.h"
#include "model/message.h"

/* The most bits of a code. With the 7 before it in its first byte, one load reads it. */
#define CODE_BITS_MAX 56
#define ORDER_MAX 24
/* In place of a longer code come this many zeros, and then all 64 bits. */
#define ESCAPE_BITS 32
/* After the last code, so that no load passes the end. */
#define PADDING_BYTES 8

/* What is known of a series of numbers. Zero-initialise. */
struct forecast {
    uint64_t last;
    uint32_t width; /* of recent differences, in sixteenths of a bit */
};

/* Those of one block. */
struct forecasts {
    struct forecast origin, form, start;
    struct forecast stages[16][MESSAGE_STAGES_MAX]; /* by shape and place */
    struct forecast evidence[32][32];               /* by stage and cause */
};

static inline struct forecast *stage_forecasts(struct forecasts *forecasts, uint64_t shape)
{
    return forecasts->stages[shape % ARRAY_SIZE(forecasts->stages)];
}

static inline struct forecast *evidence_forecast(struct forecasts *forecasts, uint8_t stage,
                                                 uint64_t cause)
{
    return &forecasts->evidence[stage % ARRAY_SIZE(forecasts->evidence)]
                               [cause % ARRAY_SIZE(forecasts->evidence[0])];
}

/* 1 for 0. */
static inline unsigned bit_length(uint64_t value)
{
#ifdef __GNUC__
    return 64U - (unsigned)__builtin_clzll(value | 1);
#else
    unsigned length = 1;
    while (value >>= 1)
        length++;
    return length;
#endif
}

static inline uint64_t zigzag(uint64_t difference)
{
    return difference << 1 ^ (0 - (difference >> 63));
}

static inline unsigned forecast_order(const struct forecast *forecast)
{
    return (unsigned)min_size(forecast->width / 16, ORDER_MAX);
}

static inline void forecast_learn(struct forecast *forecast, uint64_t value, uint64_t error)
{
    forecast->last = value;
    forecast->width += 4 * bit_length(error) - forecast->width / 4;
}

/* Zero-initialise. */
struct packer {
    struct buffer bytes;
    uint64_t latest; /* the bits so far; the last `spare` of them are not counted in `bytes` */
    unsigned spare;
};

static inline void pack_bits(struct packer *packer, uint64_t value, unsigned count)
{
    if (!buffer_reserve(&packer->bytes, 8))
        return;
    packer->latest = packer->latest << count | value;
    count += packer->spare;
    uint64_t word = packer->latest << (64 - count);
    const uint8_t bytes[] = {(uint8_t)(word >> 56), (uint8_t)(word >> 48), (uint8_t)(word >> 40),
                             (uint8_t)(word >> 32), (uint8_t)(word >> 24), (uint8_t)(word >> 16),
                             (uint8_t)(word >> 8),  (uint8_t)word};
    memcpy(packer->bytes.data + packer->bytes.size, bytes, sizeof(bytes));
    packer->bytes.size += count / 8;
    packer->spare = count % 8;
}

static inline void pack(struct packer *packer, struct forecast *forecast, uint64_t value)
{
    uint64_t error = zigzag(value - forecast->last);
    unsigned order = forecast_order(forecast);
    uint64_t code = error + (UINT64_C(1) << order);
    unsigned length = 2 * bit_length(code | error) - order - 1; /* too long if the sum wraps */
    forecast_learn(forecast, value, error);
    if (length <= CODE_BITS_MAX) {
        pack_bits(packer, code, length);
        return;
    }
    pack_bits(packer, 0, ESCAPE_BITS);
    pack_bits(packer, error >> 32, 32);
    pack_bits(packer, error & UINT32_MAX, 32);
}

/* Ends the bits with zeros. Empty `bytes` before packing more. */
static inline void pack_finish(struct packer *packer)
{
    for (size_t i = 0; i < PADDING_BYTES; i++)
        pack_bits(packer, 0, 8);
    packer->spare = 0;
}

struct unpacker {
    const uint8_t *bytes;
    size_t size, position; /* in bytes, and in bits */
    bool failed;           /* a read went past the end */
};

/* The next bits, from the top down. */
static inline uint64_t peek_bits(struct unpacker *unpacker)
{
    if (unpacker->position / 8 + 8 > unpacker->size) {
        unpacker->failed = true;
        return 0;
    }
    const uint8_t *at = unpacker->bytes + unpacker->position / 8;
    uint64_t word = (uint64_t)at[0] << 56 | (uint64_t)at[1] << 48 | (uint64_t)at[2] << 40 |
                    (uint64_t)at[3] << 32 | (uint64_t)at[4] << 24 | (uint64_t)at[5] << 16 |
                    (uint64_t)at[6] << 8 | at[7];
    return word << unpacker->position % 8;
}

static inline uint64_t unpack_bits(struct unpacker *unpacker, unsigned count)
{
    uint64_t value = peek_bits(unpacker) >> (64 - count);
    unpacker->position += count;
    return value;
}

static inline uint64_t unpack(struct unpacker *unpacker, struct forecast *forecast)
{
    unsigned order = forecast_order(forecast);
    uint64_t word = peek_bits(unpacker), error;
    unsigned length = 2 * (64 - bit_length(word)) + order + 1;
    if (length <= CODE_BITS_MAX) {
        error = (word >> (64 - length)) - (UINT64_C(1) << order);
        unpacker->position += length;
    } else {
        unpacker->position += ESCAPE_BITS;
        error = unpack_bits(unpacker, 32) << 32;
        error |= unpack_bits(unpacker, 32);
    }
    uint64_t value = forecast->last + (uint64_t)zigzag_decode(error);
    forecast_learn(forecast, value, error);
    return value;
}

/* The time of a piece's stage that the pieces before it leave. */
static inline int64_t time_left_for(const struct message *message, const struct evidence *piece)
{
    int64_t ns = message->stages[piece->stage].ns;
    for (const struct evidence *before = message->evidence; before < piece; before++)
        ns -= before->stage == piece->stage ? before->ns : 0;
    return ns;
}
