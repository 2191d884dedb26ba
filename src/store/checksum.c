#include "store/format.h"

/* The table for four bits at a time, spelled out by the compiler. */
#define POLYNOMIAL 0x82f63b78U
#define STEP(crc) ((crc) >> 1 ^ ((crc)&1 ? POLYNOMIAL : 0))
#define NIBBLE(crc) STEP(STEP(STEP(STEP(crc))))
#define FOUR(crc) NIBBLE(crc), NIBBLE((crc) + 1), NIBBLE((crc) + 2), NIBBLE((crc) + 3)

static const uint32_t nibbles[16] = {FOUR(0U), FOUR(4U), FOUR(8U), FOUR(12U)};

static uint32_t portable_crc(uint32_t crc, const uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        crc ^= bytes[i];
        crc = crc >> 4 ^ nibbles[crc & 15];
        crc = crc >> 4 ^ nibbles[crc & 15];
    }
    return crc;
}

#if defined(__x86_64__) && defined(__GNUC__)
#include <nmmintrin.h>
#include <string.h>

__attribute__((target("sse4.2"))) static uint32_t crc_of_words(uint32_t crc, const uint8_t *bytes,
                                                               size_t words)
{
    for (size_t i = 0; i < words; i++) {
        uint64_t word;
        memcpy(&word, bytes + i * sizeof(word), sizeof(word));
        crc = (uint32_t)_mm_crc32_u64(crc, word);
    }
    return crc;
}
#endif

uint32_t checksum(const void *data, size_t size)
{
    uint32_t crc = UINT32_MAX;
    size_t done = 0;
#if defined(__x86_64__) && defined(__GNUC__)
    if (__builtin_cpu_supports("sse4.2")) {
        crc = crc_of_words(crc, data, size / 8);
        done = size / 8 * 8;
    }
#endif
    return ~portable_crc(crc, (const uint8_t *)data + done, size - done);
}
