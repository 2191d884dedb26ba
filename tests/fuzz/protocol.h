/*
 * Input: a byte of enum wire_flag, where 8 leaves out the target's opening request. Then reads and
 * sends, each after a byte 0xfe, a byte 0xfd and a byte of enum step_flag.
 */
#pragma once

#include "../unit/wire.h"
#include "fuzz.h"

enum step_flag {
    STEP_IS_SERVER_S = 1 << 0,
    STEP_HAS_UNSEEN_END = 1 << 1,
    STEP_FOLLOWS_GAP = 1 << 2,
    STEP_REPEATS = 1 << 3,
    STEP_FOLLOWS_SILENCE = 1 << 4,
    STEP_FOLLOWS_LOSS = 1 << 5,
    STEP_HAS_HOLE = 1 << 6,
    STEP_COMES_OFTEN = 1 << 7,
};

static inline void fuzz_step(struct wire *wire, uint8_t flags, struct cursor bytes)
{
    enum party from = flags & STEP_IS_SERVER_S ? SERVER : CLIENT;
    size_t size = cursor_left(&bytes), half = size / 2, hole = flags & STEP_HAS_HOLE ? 9 : 0;
    uint8_t *head = exact_copy(cursor_over(bytes.at, half));
    uint8_t *tail = exact_copy(cursor_over(bytes.at + half, size - half));
    const struct seen_bytes pieces[] = {{0, head, half}, {half + hole, tail, size - half}};
    wire->positions[from] += flags & STEP_FOLLOWS_GAP ? 7 : 0;
    wire->positions[from] -= flags & STEP_REPEATS ? min_size(wire->positions[from], 11) : 0;
    if (flags & STEP_FOLLOWS_SILENCE)
        request_table_end(wire->table,
                          &(struct ending){OUTCOME_PENDING, .end_ns = wire->now_ns += 40 * SECOND},
                          true);
    if (flags & STEP_FOLLOWS_LOSS)
        request_table_abandon(wire->table);
    for (int i = 0; i < (flags & STEP_COMES_OFTEN ? 9 : 1); i++)
        wire_send_pieces(wire, from, size + hole + (flags & STEP_HAS_UNSEEN_END ? 100 : 0), pieces,
                         2);
    free(head);
    free(tail);
}

static inline int fuzz_protocol(struct cursor opening, const uint8_t *data, size_t size)
{
    struct cursor input = cursor_over(data, size);
    uint8_t flags = take_byte(&input);
    struct wire wire;
    wire_open(&wire, flags & 7);
    if (!(flags & 8))
        fuzz_step(&wire, 0, opening);
    for (flags = 0; cursor_left(&input); flags = take_byte(&input)) {
        const uint8_t *mark = memmem(input.at, cursor_left(&input), "\xfe\xfd", 2);
        struct cursor step = cursor_take(&input, (size_t)((mark ? mark : input.end) - input.at));
        input.at += mark ? 2 : 0;
        if (cursor_left(&step))
            fuzz_step(&wire, flags, step);
    }
    char *lines = wire_close(&wire);
    for (const char *at = lines; *at; at++)
        REQUIRE(*at == '\n' || ((uint8_t)*at >= ' ' && *at != 0x7f));
    free(lines);
    return 0;
}

/* `opening` is a string literal: a first request by which the protocol is recognised. */
#define FUZZ_PROTOCOL(opening)                                                       \
    int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)                     \
    {                                                                                \
        return fuzz_protocol(cursor_over(opening, sizeof(opening) - 1), data, size); \
    }
