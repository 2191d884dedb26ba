/* Text from outside, made safe for each kind of output, and the wording that they share. */
#ifndef WHYLATE_OUTPUTS_TEXT_H
#define WHYLATE_OUTPUTS_TEXT_H

#include "analysis/verdict.h"
#include "base/buffer.h"

/* Control codes and invalid UTF-8 become visible escapes. */
void put_plain(struct buffer *out, const char *text);
/* A quoted string, or null. Invalid UTF-8 becomes U+FFFD. */
void put_json(struct buffer *out, const char *text);
/* Quoted where needed, and never taken for a formula by a spreadsheet. */
void put_csv(struct buffer *out, const char *text);

/* RFC 3339, in UTC, to the nanosecond. */
struct label format_wall_time(int64_t realtime_ns);

struct culprit_text {
    char text[256];
};

/* "backup (pid 812)", or "not recorded". Returns NULL when there is no culprit. */
const char *culprit_text(const struct blame *blame, struct culprit_text *storage);
/* What the user should do about it. */
const char *blame_next_step(const struct blame *blame);

#endif
