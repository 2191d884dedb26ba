/* Packs records into the payload of one block. */
#pragma once

#include "base/buffer.h"
#include "model/record.h"
#include "store/format.h"

enum detail {
    KEEP_TIMES,    /* the time per cause, and links to other messages */
    KEEP_CULPRITS, /* and who did it, why, and in what code */
    KEEP_WINDOWS,  /* and when and where */
};

struct encoder;

struct encoder *encoder_new(enum codec codec);
void encoder_free(struct encoder *encoder);
/* Empties the payload and forgets every definition, so that the next block stands alone. */
void encoder_reset(struct encoder *encoder);
void encoder_add(struct encoder *encoder, const struct record *record, enum detail detail);
void encoder_add_end(struct encoder *encoder);

const struct buffer *encoder_payload(struct encoder *encoder);
/* Whether to end the block, which should hold about `target` bytes of messages. */
bool encoder_full(const struct encoder *encoder, size_t target);
