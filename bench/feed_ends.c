/* The ends of an MDP 3 feed on loopback: a paced sender, and a bare recvmmsg loop. */
#include <netinet/in.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include <linux/net_tstamp.h>

#include "base/buffer.h"
#include "support.h"

#define BATCH 64
#define PACKET_BYTES 64
#define BUFFER_BYTES (4 << 20)

static struct sockaddr_in loopback(const char *port)
{
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)number_argument(port)),
                                .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

/* The kernel cuts a burst into packets, which is the only way for one CPU to outrun a reader. */
static int send_feed(int fd, const struct sockaddr_in *to, int64_t rate, int64_t duration_ns,
                     size_t burst)
{
    static uint8_t packets[BATCH][PACKET_BYTES];
    must(connect(fd, (const struct sockaddr *)to, sizeof(*to)), "connect");
    if (burst > 1)
        must(setsockopt(fd, SOL_UDP, UDP_SEGMENT, &(int){PACKET_BYTES}, sizeof(int)), "segment");
    int64_t start_ns = monotonic_now(), elapsed_ns, sent = 0;
    while ((elapsed_ns = monotonic_now() - start_ns) < duration_ns) {
        if (elapsed_ns < sent * SECOND / rate)
            continue;
        int64_t now_ns = realtime_now();
        for (size_t i = 0; i < burst; i++) {
            store_le(packets[i], (uint64_t)++sent, 4);
            store_le(packets[i] + 4, (uint64_t)now_ns, 8);
            packets[i][12] = PACKET_BYTES - 12;
        }
        must((int)send(fd, packets, burst * PACKET_BYTES, 0), "send");
    }
    printf("%lld %.0f\n", (long long)sent, (double)sent * 1e9 / (double)elapsed_ns);
    return 0;
}

/* Prints how many packets came before a tenth of a second of silence. */
static int receive_feed(int fd, const struct sockaddr_in *at, bool stamps)
{
    static uint8_t controls[BATCH][128];
    static struct sockaddr_in sources[BATCH];
    static uint8_t payloads[BATCH][2048];
    struct iovec parts[BATCH];
    struct mmsghdr messages[BATCH];
    for (size_t i = 0; i < BATCH; i++) {
        parts[i] = (struct iovec){payloads[i], sizeof(payloads[i])};
        messages[i] = (struct mmsghdr){.msg_hdr = {.msg_iov = &parts[i], .msg_iovlen = 1}};
        if (stamps)
            messages[i].msg_hdr = (struct msghdr){.msg_name = &sources[i],
                                                  .msg_namelen = sizeof(sources[i]),
                                                  .msg_iov = &parts[i],
                                                  .msg_iovlen = 1,
                                                  .msg_control = controls[i],
                                                  .msg_controllen = sizeof(controls[i])};
    }
    int flags = stamps ? SOF_TIMESTAMPING_SOFTWARE | SOF_TIMESTAMPING_RX_SOFTWARE : 0;
    setsockopt(fd, SOL_SOCKET, SO_TIMESTAMPING, &flags, sizeof(flags));
    if (setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &(int){BUFFER_BYTES}, sizeof(int)) != 0)
        setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){BUFFER_BYTES}, sizeof(int));
    must(bind(fd, (const struct sockaddr *)at, sizeof(*at)), "bind");
    fputs("listening on loopback\n", stderr);
    int64_t total = 0;
    for (int count; (count = recvmmsg(fd, messages, BATCH, MSG_WAITFORONE, NULL)) > 0;
         total += count)
        if (total == 0)
            setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_usec = 100000},
                       sizeof(struct timeval));
    printf("{\"messages\": %lld}\n", (long long)total);
    return 0;
}

int main(int count, char **words)
{
    bool sends = count == 6 && strcmp(words[1], "send") == 0;
    if (!sends && (count != 4 || strcmp(words[1], "receive") != 0))
        usage("send PORT RATE MILLISECONDS BURST | receive PORT plain|stamps");
    struct sockaddr_in address = loopback(words[2]);
    int fd = must(socket(AF_INET, SOCK_DGRAM, 0), "socket");
    return sends ? send_feed(fd, &address, number_argument(words[3]),
                             number_argument(words[4]) * MILLISECOND,
                             (size_t)clamp_i64(number_argument(words[5]), 1, BATCH))
                 : receive_feed(fd, &address, strcmp(words[3], "stamps") == 0);
}
