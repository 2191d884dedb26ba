/* Reads a recording from start to end, in bounded memory. */
#ifndef WHYLATE_STORE_READER_H
#define WHYLATE_STORE_READER_H

#include <stdio.h>

#include "base/names.h"
#include "model/record.h"

struct reading {
    FILE *file;
    const char *title; /* what to call the file in messages */
    struct names *names;
    struct sink sink;
    bool (*should_stop)(void); /* may be NULL; asked between blocks */
};

/*
 * Gives the sink every intact record, and a NOTE_INCOMPLETE if the recording is cut or damaged.
 * Fails only when nothing in the file can be used.
 */
int recording_read(const struct reading *reading, struct error *err);

#endif
