/* Text from outside, made safe for each kind of output, and the wording that they share. */
#pragma once

#include <string.h>

#include "analysis/summary.h"
#include "base/buffer.h"
#include "base/moment.h"

/* As buffer_puts(), for what is written for every message: a literal is copied without a call. */
static inline void put_word(struct buffer *out, const char *word)
{
    size_t size = strlen(word);
    if (size == 0 || !buffer_reserve(out, size))
        return;
    memcpy(out->data + out->size, word, size);
    out->size += size;
}

/* Control codes and invalid UTF-8 become visible escapes. */
void put_plain(struct buffer *out, const char *text);
/* A quoted string, or null. Invalid UTF-8 becomes U+FFFD. */
void put_json(struct buffer *out, const char *text);
/* Quoted where needed, and never taken for a formula by a spreadsheet. */
void put_csv(struct buffer *out, const char *text);

const char *plural(uint64_t count, const char *one, const char *many);
struct label format_share(double part, double whole); /* "7.1%" */

/* "wait" or "setup", for those flags of an operation; NULL for an ordinary request. */
const char *role_name(unsigned operation_flags);

/* The columns that a line or a sentence has for an operation's name. */
#define OPERATION_IN_TEXT 60

struct operation_text {
    char text[OPERATION_SIZE + sizeof("…")];
};

/* An operation's name, cut to that many columns with "…". */
struct operation_text shorten_operation(const char *name, int columns);

struct culprit_text {
    char text[256];
};

struct frame_text {
    char text[1024];
};

/* Takes the innermost frame off a stack, which may be NULL. Returns false when none is left. */
bool next_frame(const char **stack, struct frame_text *frame);
/* "a < b < …", as raw text, with at most that many frames. Returns false if it has none. */
bool put_stack(struct buffer *out, const char *stack, size_t frames);

/* "backup (pid 812)", or "not recorded". Returns NULL when there is no culprit. */
const char *culprit_text(const struct blame *blame, struct culprit_text *storage);
const char *evidence_culprit_text(const struct evidence *evidence, struct culprit_text *storage);
/* "preempted: backup (pid 812)". */
struct culprit_text cause_title(const struct blame *blame);
/* Of every sure service; KIND_UNKNOWN if they differ. */
enum message_kind common_kind(const struct summary *summary);
/* Lists the services whose weight is above 0, the heaviest first, and returns how many. */
size_t rank_services(const struct summary *summary,
                     uint64_t (*weight)(const struct service_summary *service),
                     const struct service_summary *ranked[SERVICES_MAX]);
