/*
 * Reads the header blocks of one direction of HTTP/2 (RFC 7541), starting at any block.
 *
 * Indices count back from the newest entry of a table. Ours is always the newest part of the
 * sender's, so an index gives either the right field or none.
 */
#pragma once

#include "base/buffer.h"
#include "protocols/parser.h"

/* A table may grow to this, in HPACK's own measure. Older entries than fit are not known. */
#define HPACK_TABLE_MAX (64 * KIB)

/* Zero-initialise. */
struct hpack {
    struct nghttp2_hd_inflater *inflater;
};

struct hpack_reader {
    /* Says whether `take` wants a field. One whose name is not known has an empty one. */
    bool (*wants)(struct frame_text name);
    /* The texts last only for the call. */
    void (*take)(void *context, struct frame_text name, struct frame_text value);
    void *context;
};

enum hpack_result {
    HPACK_BAD,
    HPACK_PARTLY, /* some fields were cut off, or are older than our table */
    HPACK_WHOLE,
};

/* False in a build without libnghttp2, where no field can be read. */
bool hpack_is_built(void);
/* `block` has the bytes that were seen, and `is_cut` says that there were more. */
enum hpack_result hpack_read(struct hpack *hpack, struct cursor block, bool is_cut,
                             const struct hpack_reader *reader);
/* For when a block may have been missed. Frees all its memory. */
void hpack_forget(struct hpack *hpack);

enum hpack_sign {
    HPACK_NO_SIGN,
    HPACK_OF_REQUEST,
    HPACK_OF_REPLY,
};

/* What these bytes are a block of, so far as that shows without a table. */
enum hpack_sign hpack_sign_of(struct cursor block, bool is_cut);
