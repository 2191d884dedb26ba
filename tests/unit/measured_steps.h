/* For protocols whose frames have lengths: in a step, what is in braces gets its length before it.
 */
#pragma once

#include "protocol_rig.h"

struct length_field {
    size_t size;
    bool is_little_endian;
    int added; /* to the count of the bytes after it */
};

/* A brace that is left open closes after the step's unseen bytes. The result lasts for the test. */
static inline void measure_steps(struct step *steps, size_t count, struct length_field field)
{
    static uint8_t room[64 * KIB];
    uint8_t *out = room, *opened[4];
    for (struct step *step = steps; step < steps + count; step++) {
        const uint8_t *in = step->bytes, *end = in + step->size;
        step->bytes = out;
        for (size_t depth = 0; in < end || depth; in += in < end) {
            if (in < end && *in == '{') {
                opened[depth++] = out += field.size;
            } else if (in < end && (*in != '}' || !depth)) {
                *out++ = *in;
            } else {
                uint8_t *start = opened[--depth];
                size_t length =
                    (size_t)(out - start + field.added) + (in == end ? step->unseen : 0);
                for (size_t i = 0; i < field.size; i++, length >>= 8)
                    *(field.is_little_endian ? start - field.size + i : start - 1 - i) =
                        (uint8_t)length;
            }
        }
        step->size = (size_t)(out - (const uint8_t *)step->bytes);
    }
}
