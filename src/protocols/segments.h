/* What a segment of a path may be, judged by its spelling alone. */
#pragma once

#include "protocols/parser.h"

enum segment_kind {
    SEGMENT_ID,     /* a number, a token, an address, or anything else that is not words */
    SEGMENT_FILE,   /* a file's name */
    SEGMENT_ACTION, /* listed words with a verb, as export-orders */
    SEGMENT_LETTER, /* an id, or short for a holder, as in /u/ann */
    SEGMENT_WORD,   /* a part of a route, or else a value that reads like one */
    SEGMENT_COMMON, /* a word that routes are often made of */
    SEGMENT_HOLDER, /* a common one that a value follows, as in /users/alice */
    SEGMENT_PREFIX, /* a common one that routes follow, as in /api/v1 */
};

enum segment_kind segment_kind(struct frame_text segment);
/* Whether it could be a gRPC service's or method's name, as a programmer would write one. */
bool segment_is_identifier(struct frame_text segment);
