/* The layout of a recording. docs/recording-format.md describes it; only ever add to it. */
#pragma once

#include "base/util.h"

#define FORMAT_VERSION 1

/* The file header: the magic, the version (u32) and the checksum of those (u32). */
#define FILE_MAGIC "\x89WLAT\r\n\x1a"
#define FILE_MAGIC_SIZE 8
#define FILE_HEADER_SIZE 16

/* A block header: the magic, then these fields. */
#define BLOCK_MAGIC "\xb1WLB"
#define BLOCK_MAGIC_SIZE 4
#define BLOCK_CODEC_AT 4         /* u32 */
#define BLOCK_NUMBER_AT 8        /* u32, from 0, wrapping */
#define BLOCK_SIZE_AT 12         /* u32 */
#define BLOCK_CHECKSUM_AT 16     /* u32, of the payload */
#define BLOCK_HEADER_CHECK_AT 20 /* u32, of the header before it */
#define BLOCK_HEADER_SIZE 24
#define BLOCK_PAYLOAD_MAX (1 * MIB)

enum codec {
    CODEC_PLAIN,
    CODEC_PACKED, /* its messages are in runs, which the first release would skip without a word */
    CODEC_COUNT,
};

/* Of each sort of definition, in one block. */
#define DEFINITIONS_MAX 4096
#define TEXT_MAX 4096
#define STACK_TEXT_MAX (64 * KIB)

enum stored_type {
    STORED_END = 1,
    STORED_FACT,
    STORED_NOTE,
    STORED_CLOCK,
    STORED_TALLY,
    STORED_STRING,
    STORED_ORIGIN,
    STORED_SHAPE,
    STORED_MESSAGE,
    STORED_STREAM,
    STORED_STACK,
    STORED_OPERATION,
    STORED_FORM,
    STORED_RUN,
};

/* Which optional fields a message has, in this order. */
enum stored_field {
    HAS_SIZES = 1 << 0,
    HAS_SEQUENCE = 1 << 1,
    HAS_BOUND = 1 << 2,
    HAS_EVIDENCE = 1 << 3,
    HAS_PLACE = 1 << 4,
    HAS_ID = 1 << 5,
    HAS_EXTRAS = 1 << 6,
    HAS_OPERATION = 1 << 7,
    HAS_TRACE = 1 << 8,
    HAS_BEHALF = 1 << 9,
};

/* Which extras a piece of evidence has, in this order. */
enum stored_extra {
    EXTRA_INHERITED = 1 << 0,
    EXTRA_REASON = 1 << 1,
    EXTRA_OTHER = 1 << 2,
    EXTRA_STACK = 1 << 3,
    EXTRA_WORKERS = 1 << 4,
    EXTRA_HOLDER = 1 << 5,
};

/* Evidence packs its cause above these bits. */
enum stored_evidence {
    STORED_ESTIMATED = 1 << 0,
    STORED_ON_PEER = 1 << 1,
    STORED_CAUSE_SHIFT = 2,
};

/* And its stage above two bits that hold one of these. */
enum stored_detail {
    DETAIL_NONE,
    DETAIL_CULPRIT_LEFT_OUT,
    DETAIL_CULPRIT,
    DETAIL_FULL,
};

/* What a message of an origin is expected to have; only differences are stored. */
struct expected {
    uint64_t sequence, step, bytes, reply_bytes;
    size_t operation; /* an index plus one, or 0 for none */
};

static inline void expect_after(struct expected *expected, uint64_t sequence)
{
    expected->step = sequence - expected->sequence;
    expected->sequence = sequence;
}

/* CRC-32C (Castagnoli). */
uint32_t checksum(const void *data, size_t size);
