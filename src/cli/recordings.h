/* Opens the recordings that a command names, and joins a client's with its servers'. */
#pragma once

#include "analysis/summary.h"
#include "store/reader.h"

/* Sets the file and the title; "-" is standard input. */
int recordings_open(const char *path, struct reading *reading, struct error *err);
/* Puts a temporary copy in the place of a pipe. */
int recordings_make_rewindable(struct reading *reading, struct error *err);
void recordings_close(struct reading *reading);
/* Opens, reads and closes it. */
int recordings_read(const char *path, struct reading reading, struct error *err);
/* Whether it can be read twice, as a pipe cannot. */
bool recordings_is_file(const char *path);

/*
 * If each of the files but one served another's calls, gives the sink of `reading` the joined
 * records, and sets `counts[0].client`. If not, the caller is to read them; the sink gets a warning
 * if they look meant to be joined.
 */
int recordings_join(const char *const *paths, size_t count, const struct reading *reading,
                    struct join_counts counts[JOINS_MAX], struct error *err);
