/* Unpacks the payload of one block. */
#pragma once

#include "base/buffer.h"
#include "base/names.h"
#include "model/record.h"

/* What can be told of a run of messages without decoding it. */
struct outline {
    uint64_t count;
    int64_t earliest_ns;  /* of their starts */
    struct cursor fields; /* among which each trace id stands as it is */
};

/* Takes the place of the sink for runs of messages. */
struct skimmer {
    bool is_on;                                                 /* from the next block */
    void (*take)(void *context, const struct outline *outline); /* may be NULL */
    void *context;
};

struct decoder;

/* The strings of messages are kept in `names`. */
struct decoder *decoder_new(struct names *names);
void decoder_free(struct decoder *decoder);
/* Gives the sink each record. Returns false at the first that makes no sense. */
bool decoder_run(struct decoder *decoder, struct cursor payload, const struct sink *sink);
/* For the blocks from now on. */
void decoder_skim(struct decoder *decoder, const struct skimmer *skimmer);
/* Whether the last block said that the recording ends there. */
bool decoder_saw_end(const struct decoder *decoder);
