#include "kernel/rings.h"

#include <linux/bpf.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/merge.h"
#include "kernel/go_abi.h"
#include "kernel/payload_abi.h"
#include "kernel/tls_abi.h"

/* libbpf's reader empties one ring at a time; these must be merged by time. */

#define RELEASE_EVERY 1024

static size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

int rings_add(struct rings *rings, int fd, size_t size)
{
    struct ring *ring = &rings->each[rings->count++];
    size_t page = page_size();
    *ring = (struct ring){.fd = fd, .size = size};
    ring->consumed = mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    /* The data is mapped twice over, so that an event never wraps. */
    ring->produced = mmap(NULL, page + 2 * size, PROT_READ, MAP_SHARED, fd, (off_t)page);
    if (ring->consumed == MAP_FAILED || ring->produced == MAP_FAILED)
        return last_error();
    ring->data = (const uint8_t *)ring->produced + page;
    return 0;
}

void rings_add_lane(struct rings *rings, struct trace_lane *lane, const struct lane_page *pages,
                    size_t page_count)
{
    rings->each[rings->count++] = (struct ring){.fd = -1,
                                                .size = page_count * LANE_PAGE_BYTES,
                                                .consumed = &lane->consumed,
                                                .produced = &lane->produced,
                                                .pages = pages};
}

static bool is_lane(const struct ring *ring)
{
    return ring->fd < 0;
}

void rings_close(struct rings *rings)
{
    while (rings->count > 0) {
        struct ring *ring = &rings->each[--rings->count];
        if (is_lane(ring))
            continue;
        if (ring->consumed != MAP_FAILED)
            munmap(ring->consumed, page_size());
        if (ring->produced != MAP_FAILED)
            munmap(ring->produced, page_size() + 2 * ring->size);
        close(ring->fd);
    }
}

static uint64_t produced(const struct ring *ring)
{
    return __atomic_load_n(ring->produced, __ATOMIC_ACQUIRE);
}

static void release(const struct ring *ring)
{
    __atomic_store_n(ring->consumed, ring->position, __ATOMIC_RELEASE);
}

#define SIZE_WITH(type, tail, is_used) \
    ((is_used) ? sizeof(struct type) : offsetof(struct type, tail))

/* The bytes that its readers may look at. SIZE_MAX for a kind that is not known. */
static size_t size_needed(const struct trace_header *event, bool has_feed)
{
    switch ((enum trace_kind)event->kind) {
    case TRACE_ARRIVED:
        return has_feed && event->size >= sizeof(struct trace_packet) &&
                       ((const struct trace_packet *)event)->flow.is_udp
                   ? sizeof(struct trace_datagram)
                   : sizeof(struct trace_packet);
    case TRACE_LEFT:
        return SIZE_WITH(trace_packet, device, event->flags & PACKET_HAS_QDISC);
    case TRACE_PASSED_ON:
        return SIZE_WITH(trace_hop, device, event->flags & PACKET_HAS_QDISC);
    case TRACE_ON_WIRE:
        return sizeof(struct trace_wire);
    case TRACE_UNIX:
        return SIZE_WITH(trace_unix, path, event->flags == UNIX_SENT);
    case TRACE_READ:
    case TRACE_SEND:
        return sizeof(struct trace_call);
    case TRACE_STATE:
        return sizeof(struct trace_state);
    case TRACE_WAKE:
        return SIZE_WITH(trace_wake, cgroup, event->flags & SWITCH_THROTTLED);
    case TRACE_SWITCH:
        return SIZE_WITH(trace_switch, cgroup, event->flags & SWITCH_THROTTLED);
    case TRACE_IRQ:
        return SIZE_WITH(trace_interrupt, name, event->flags == INTERRUPT_DEVICE);
    case TRACE_SOFTIRQ:
        return offsetof(struct trace_interrupt, name);
    case TRACE_FAULT:
        return sizeof(struct trace_fault);
    case TRACE_STACK: {
        const size_t fixed = offsetof(struct trace_stack, data);
        return fixed + (event->size < fixed ? 0 : ((const struct trace_stack *)event)->size);
    }
    case TRACE_PAYLOAD: {
        const size_t fixed = offsetof(struct trace_payload, data);
        return fixed + (event->size < fixed ? 0 : ((const struct trace_payload *)event)->size);
    }
    case TRACE_SLEEP:
        return sizeof(struct trace_sleep);
    case TRACE_MEMORY:
        return sizeof(struct trace_memory);
    case TRACE_GOROUTINE:
        return sizeof(struct trace_goroutine);
    case TRACE_TLS:
        return sizeof(struct trace_tls);
    case TRACE_FAULT_END:
    case TRACE_EXIT:
    case TRACE_EXEC:
        return sizeof(*event);
    }
    return SIZE_MAX;
}

/* Sets `next` and `next_size`. Returns false if that event is still being written. */
static bool find_next(struct ring *ring)
{
    size_t at = ring->position & (ring->size - 1);
    if (is_lane(ring)) {
        const uint64_t *words = ring->pages[at / LANE_PAGE_BYTES].words;
        ring->next = (const struct trace_header *)&words[at % LANE_PAGE_BYTES / sizeof(*words)];
        ring->next_size = ring->next->size;
        return true;
    }
    ring->next = (const struct trace_header *)(ring->data + at + BPF_RINGBUF_HDR_SZ);
    ring->next_size = __atomic_load_n((const uint32_t *)(ring->data + at), __ATOMIC_ACQUIRE);
    return !(ring->next_size & BPF_RINGBUF_BUSY_BIT);
}

static void pass(struct ring *ring)
{
    ring->position += (ring->next_size + (is_lane(ring) ? 0 : BPF_RINGBUF_HDR_SZ) + 7) & ~7U;
}

/* Leaves `next` at a whole event, or NULL. Returns false if one is still being written. */
static bool look_ahead(struct rings *rings, struct ring *ring)
{
    bool is_written = true;
    for (; ring->position < ring->end && (is_written = find_next(ring)); rings->malformed++) {
        const struct trace_header *event = ring->next;
        bool is_framed = ring->next_size >= sizeof(*event) && event->size <= ring->next_size &&
                         ring->next_size <= ring->end - ring->position;
        if (is_framed && event->size >= size_needed(event, rings->has_feed)) {
            /* Each is read once, so it should not push the tracer's tables out of the cache. */
            for (size_t ahead = 1024; ahead < 1024 + sizeof(struct trace_packet); ahead += 64)
                __builtin_prefetch((const char *)event + ahead, 0, 0);
            return true;
        }
        if (is_lane(ring) && !is_framed)
            ring->position = ring->end; /* nothing else says where the next one begins */
        else
            pass(ring);
    }
    ring->next = NULL;
    return is_written;
}

int64_t rings_drain(struct rings *rings, int64_t horizon_ns,
                    void (*take)(void *context, const struct trace_header *event), void *context)
{
    struct merge_head heads[ARRAY_SIZE(rings->each)];
    struct merge merge = {heads, 0};
    bool clear = true;
    for (struct ring *ring = rings->each; ring < rings->each + rings->count; ring++) {
        ring->end = produced(ring);
        clear &= look_ahead(rings, ring);
        if (ring->next)
            merge_add(&merge, ring, ring->next->time_ns);
    }
    int64_t reached_ns = 0;
    for (uint64_t taken = 1; clear && merge.count && (int64_t)heads[0].time < horizon_ns; taken++) {
        struct ring *ring = heads[0].source;
        reached_ns = (int64_t)heads[0].time;
        take(context, ring->next);
        pass(ring);
        if (taken % RELEASE_EVERY == 0)
            release(ring);
        clear = look_ahead(rings, ring);
        merge_advance(&merge, ring->next, ring->next ? ring->next->time_ns : 0);
    }
    for (size_t i = 0; i < rings->count; i++)
        release(&rings->each[i]);
    return clear ? horizon_ns : reached_ns;
}

double rings_fullness(const struct rings *rings)
{
    double fullest = 0;
    for (size_t i = 0; i < rings->count; i++) {
        const struct ring *ring = &rings->each[i];
        double used = (double)(produced(ring) - ring->position) / (double)ring->size;
        fullest = used > fullest && !is_lane(ring) ? used : fullest;
    }
    return fullest;
}
