/*
 * The yardstick: two pinned processes spin on a TCP connection and pass 64 bytes to and fro.
 * With "stamps", both also ask the kernel for the stamps that whylate takes, and discard them.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <linux/net_tstamp.h>

#include "base/os.h"
#include "support.h"

#define MESSAGE_BYTES 64
#define WARMUP_MESSAGES 200

struct end {
    int fd;
    bool stamps;
    uint8_t data[MESSAGE_BYTES];
};

static struct end open_end(int fd, int cpu, bool stamps)
{
    unsigned flags = SOF_TIMESTAMPING_SOFTWARE | SOF_TIMESTAMPING_RX_SOFTWARE |
                     SOF_TIMESTAMPING_TX_SOFTWARE | SOF_TIMESTAMPING_OPT_ID |
                     SOF_TIMESTAMPING_OPT_TSONLY;
    if (stamps)
        must(setsockopt(fd, SOL_SOCKET, SO_TIMESTAMPING, &flags, sizeof(flags)), "ask for stamps");
    pin_to(cpu);
    return (struct end){.fd = fd, .stamps = stamps};
}

static ssize_t receive_stamped(int fd, struct iovec part, int flags)
{
    _Alignas(struct cmsghdr) uint8_t control[256];
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof(control)};
    return recvmsg(fd, &message, flags);
}

static void send_message(const struct end *end)
{
    must((int)send(end->fd, end->data, MESSAGE_BYTES, 0), "send");
    if (end->stamps)
        receive_stamped(end->fd, (struct iovec){0}, MSG_ERRQUEUE);
}

/* Returns false once the other end has closed. */
static bool receive_message(struct end *end)
{
    for (size_t have = 0; have < MESSAGE_BYTES;) {
        struct iovec rest = {end->data + have, MESSAGE_BYTES - have};
        ssize_t count = end->stamps ? receive_stamped(end->fd, rest, MSG_DONTWAIT)
                                    : recv(end->fd, rest.iov_base, rest.iov_len, MSG_DONTWAIT);
        if (count == 0)
            return false;
        if (count > 0 || errno != EAGAIN)
            have += (size_t)must((int)count, "receive");
    }
    return true;
}

static int compare_times(const void *a, const void *b)
{
    int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;
    return (first > second) - (first < second);
}

static void measure(struct end *end, int64_t duration_ns)
{
    size_t capacity = (size_t)(duration_ns / MICROSECOND) + 1, count = 0;
    int64_t *times = alloc_touched(capacity * sizeof(*times));
    if (!times)
        exit(must(-1, "allocate"));
    for (int i = 0; i < WARMUP_MESSAGES; i++) {
        send_message(end);
        receive_message(end);
    }
    int64_t first_ns = monotonic_now(), now_ns;
    do {
        int64_t start_ns = monotonic_now();
        send_message(end);
        errno = ECONNRESET;
        must(receive_message(end) ? 0 : -1, "receive");
        now_ns = monotonic_now();
        times[count++] = now_ns - start_ns;
    } while (now_ns - first_ns < duration_ns && count < capacity);

    qsort(times, count, sizeof(*times), compare_times);
    printf("%" PRId64 " %" PRId64 " %.0f\n", times[count / 2], times[count * 99 / 100],
           (double)count * 1e9 / (double)(now_ns - first_ns));
    free(times);
}

int main(int argc, char **argv)
{
    if (argc != 5)
        usage("CLIENT_CPU SERVER_CPU MILLISECONDS plain|stamps\n"
              "Prints the median and p99 in nanoseconds, and the messages a second.");
    int client_cpu = (int)number_argument(argv[1]), server_cpu = (int)number_argument(argv[2]);
    int64_t duration_ns = number_argument(argv[3]) * MILLISECOND;
    bool stamps = strcmp(argv[4], "stamps") == 0;
    uint16_t port;
    int listener = loopback_listen(&port), client_fd = loopback_connect(port);

    if (must(fork(), "fork") == 0) {
        close(client_fd);
        struct end server =
            open_end(must(accept(listener, NULL, NULL), "accept"), server_cpu, stamps);
        while (receive_message(&server))
            send_message(&server);
        return 0;
    }
    close(listener);
    struct end client = open_end(client_fd, client_cpu, stamps);
    measure(&client, duration_ns);
    close(client_fd);
    wait(NULL);
    return 0;
}
