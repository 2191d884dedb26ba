/* Echoes the socket on its standard input through io_uring, so with no read or send system call. */
#include <linux/io_uring.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXIT_UNSUPPORTED 77
#define RING_BYTES 4096

struct ring {
    int fd;
    struct io_uring_params layout;
    char *queues;
    struct io_uring_sqe *entry;
};

static uint32_t *field(const struct ring *ring, uint32_t offset)
{
    return (uint32_t *)(ring->queues + offset);
}

/* Submits one operation, and waits for its result. */
static int run(const struct ring *ring, uint8_t operation, uintptr_t data, uint32_t size)
{
    const struct io_cqring_offsets *done = &ring->layout.cq_off;
    *ring->entry = (struct io_uring_sqe){.opcode = operation, .addr = data, .len = size};
    __atomic_add_fetch(field(ring, ring->layout.sq_off.tail), 1, __ATOMIC_RELEASE);
    uint32_t head = *field(ring, done->head);
    while (__atomic_load_n(field(ring, done->tail), __ATOMIC_ACQUIRE) == head)
        syscall(SYS_io_uring_enter, ring->fd, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0);
    const struct io_uring_cqe *results = (const void *)field(ring, done->cqes);
    int result = results[head & *field(ring, done->ring_mask)].res;
    __atomic_store_n(field(ring, done->head), head + 1, __ATOMIC_RELEASE);
    return result;
}

static void *map(int fd, off_t part)
{
    return mmap(NULL, RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, part);
}

int main(void)
{
    struct ring ring = {0};
    ring.fd = (int)syscall(SYS_io_uring_setup, 1, &ring.layout);
    if (ring.fd < 0 || !(ring.layout.features & IORING_FEAT_FAST_POLL))
        return EXIT_UNSUPPORTED;
    ring.queues = map(ring.fd, IORING_OFF_SQ_RING);
    ring.entry = map(ring.fd, IORING_OFF_SQES);
    if (ring.queues == MAP_FAILED || ring.entry == MAP_FAILED)
        return EXIT_UNSUPPORTED;
    static char data[4096];
    int size;
    while ((size = run(&ring, IORING_OP_RECV, (uintptr_t)data, sizeof(data))) > 0)
        if (run(&ring, IORING_OP_SEND, (uintptr_t)data, (uint32_t)size) != size)
            return 1;
    return size < 0;
}
