/* Shows a parser the bytes at the start of one party's next frame, however chunks have cut them. */
#pragma once

#include "base/buffer.h"
#include "protocols/parser.h"
#include "requests/matcher.h"

/* Zero-initialise. */
struct frame_reader {
    uint64_t next;      /* the position of that frame */
    struct buffer kept; /* its first bytes, while they are too few */
    bool is_first;      /* of the connection */
};

/* Forgets what was kept. */
void frame_reader_move_to(struct frame_reader *reader, uint64_t position);
/* Fills in the bytes, and what is known of them. False if they were not seen. */
bool frame_reader_look(struct frame_reader *reader, const struct chunk *chunk, bool is_udp,
                       struct frame_input *input);
/* For input that was too short and is not cut. Returns whether the same chunk has more of it. */
bool frame_reader_keep(struct frame_reader *reader, const struct chunk *chunk,
                       const struct frame_input *input);
void frame_reader_skip(struct frame_reader *reader, const struct chunk *chunk, uint64_t size);
