/*
 * A capture is all that a correlator was given, in order, with the host's answers.
 *
 * The file starts with the names of its records and of their fields, and each record is stored
 * field by field. So a struct can gain fields, or move them, and old captures still replay: a field
 * that they lack is 0.
 */
#pragma once

#include "activity/activity.h"
#include "base/buffer.h"
#include "kernel/payload_abi.h"
#include "requests/traced/correlator.h"

struct beginning {
    struct trace_settings settings;
    struct correlator_setup setup;
};

struct question {
    char name[16];
    uint64_t about[2];
};

struct answer {
    struct question question;
    int64_t numbers[4];
    struct found_name name;
    struct open_socket socket;
};

/* A garbage collection, which uprobes or libwhylate told of. */
struct collection {
    uint32_t pid;
    struct pause pause;
    char runtime[64];
};

/* A trace_payload, with room for its bytes. */
struct longest_payload {
    uint8_t fixed[offsetof(struct trace_payload, data)], data[PAYLOAD_PIECE_MAX];
};

enum item_class {
    ITEM_BEGINNING,
    ITEM_STEP,
    ITEM_ANSWER,
    ITEM_COLLECTION,
    ITEM_EVENT,
};

/* A record in memory. Only its first `size` bytes may exist. */
struct item {
    uint32_t class, size;
    union {
        struct beginning beginning;
        struct drain_step step;
        struct answer answer;
        struct collection collection;
        struct trace_header event;
        struct trace_unix unix_call;
        uint8_t longest_event[LANE_MARGIN];
    };
};

/* Zero-initialise. */
struct capture_writer {
    struct buffer bytes;
    int64_t latest_ns;
    bool has_feed;
};

/* How many bytes the kernel wrote. */
size_t capture_event_size(const struct trace_header *event);
/* The rest of the item must be zero. Fails if an event has a field that the format lacks. */
int capture_put(struct capture_writer *writer, const struct item *item, struct error *err);
/* Frees the writer's bytes. */
int capture_save(struct capture_writer *writer, const char *path, struct error *err);
/* Appends the items, of which the first is the beginning. "-" is standard input. */
int capture_load(const char *path, struct buffer *items, struct error *err);
