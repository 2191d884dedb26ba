/* Reads a recording from start to end, in bounded memory. */
#pragma once

#include <stdio.h>

#include "base/names.h"
#include "store/decoder.h"

struct reading {
    FILE *file;
    const char *title; /* what to call the file in messages */
    struct names *names;
    struct sink sink;
    bool (*should_stop)(void);     /* may be NULL; asked between blocks */
    const struct skimmer *skimmer; /* may be NULL */
};

/*
 * Gives the sink every intact record, and a NOTE_INCOMPLETE if the recording is cut or damaged.
 * Fails only when nothing in the file can be used.
 */
int recording_read(const struct reading *reading, struct error *err);

/* The same, a block at a time. A step returns false at the end; closing frees the reader. */
struct reader;
int recording_open(const struct reading *reading, struct reader **out, struct error *err);
bool recording_step(struct reader *reader);
int recording_close(struct reader *reader, struct error *err);
