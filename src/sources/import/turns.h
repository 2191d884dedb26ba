/* Pairs a capture's TCP segments into requests and replies. It parses no protocol. */
#ifndef WHYLATE_SOURCES_IMPORT_TURNS_H
#define WHYLATE_SOURCES_IMPORT_TURNS_H

#include "sources/import/frame.h"
#include "sources/import/job.h"

struct turns;

/* NULL when memory runs out. */
struct turns *turns_new(const struct job *job);
void turns_free(struct turns *turns);
int turns_add(struct turns *turns, const struct segment *segment, int64_t time_ns,
              struct error *err);
/* Sends the turns that are still open when the capture ends, and says what was left out. */
void turns_finish(struct turns *turns, int64_t end_ns);

#endif
