/* The kernel's event rings, read as one stream in time order. */
#ifndef WHYLATE_SOURCES_TRACE_RINGS_H
#define WHYLATE_SOURCES_TRACE_RINGS_H

#include "base/util.h"
#include "sources/trace/abi.h"

#define RINGS_MAX 64

struct ring {
    int fd;
    size_t size;
    void *consumer_page, *producer_page;
    const uint8_t *data;
    uint64_t position, end;
    const struct trace_header *next;
};

struct rings {
    size_t count;
    struct ring each[RINGS_MAX];
};

/* Takes over the ring buffer's descriptor. Returns 0 or -errno. */
int rings_add(struct rings *rings, int fd, size_t size);
void rings_close(struct rings *rings);

/*
 * Hands over the events stamped before `horizon_ns`, which must be in the past, so that a cause
 * always comes before its effect. Returns the time up to which it is sure to have given them all.
 */
int64_t rings_drain(struct rings *rings, int64_t horizon_ns,
                    void (*take)(void *context, const struct trace_header *event), void *context);
/* The share of the fullest ring that is in use. */
double rings_fullness(const struct rings *rings);

#endif
