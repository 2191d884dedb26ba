/*
 * An MDP 3 feed on loopback with 20 µs faults in it. Of every CYCLE packets, one is held up after
 * its stamp, one leaves late, and one comes while the consumer is busy.
 */
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/buffer.h"
#include "support.h"

#define PERIOD_NS (250 * MICROSECOND)
#define FAULT_NS (20 * MICROSECOND)
#define CYCLE 300
#define ON_PATH 100
#define AT_SENDER 200
#define PACKET_BYTES 22

static void wait_until(int64_t time_ns)
{
    while (realtime_now() < time_ns)
        continue;
}

static void send_feed(int fd, int64_t count)
{
    int64_t start_ns = realtime_now() / PERIOD_NS * PERIOD_NS;
    for (int64_t number = 1; number <= count; number++) {
        uint8_t packet[PACKET_BYTES] = {[12] = PACKET_BYTES - 12};
        wait_until(start_ns + number * PERIOD_NS + (number % CYCLE == AT_SENDER ? FAULT_NS : 0));
        int64_t now_ns = realtime_now();
        store_le(packet, (uint64_t)number, 4);
        store_le(packet + 4, (uint64_t)now_ns, 8);
        if (number % CYCLE == ON_PATH)
            wait_until(now_ns + FAULT_NS);
        must((int)send(fd, packet, sizeof(packet), 0), "send");
    }
}

static __attribute__((noinline)) void rebuild_book(int64_t until_ns)
{
    wait_until(until_ns);
}

/* Prints the packets that were to find it busy, but were sent too late for that. */
static void consume(int fd, int64_t count)
{
    fputs("listening on loopback\n", stderr);
    int64_t usual_ns = 0, due_ns = 0;
    for (int64_t number = 0; number < count;) {
        uint8_t packet[PACKET_BYTES];
        if (recv(fd, packet, sizeof(packet), MSG_DONTWAIT) != PACKET_BYTES)
            continue;
        number = (int64_t)load_le(packet, 4);
        int64_t sent_ns = (int64_t)load_le(packet + 4, 8);
        usual_ns += realtime_now() - sent_ns > usual_ns ? 50 : -50; /* creeps to the median */
        if (number % CYCLE == 0 && (sent_ns < due_ns || sent_ns > due_ns + FAULT_NS / 4))
            printf("%lld\n", (long long)number);
        due_ns = sent_ns / PERIOD_NS * PERIOD_NS + PERIOD_NS;
        if ((number + 1) % CYCLE == 0)
            rebuild_book(due_ns + usual_ns + FAULT_NS);
    }
}

int main(int count, char **words)
{
    if (count != 5)
        usage("send|consume PORT COUNT CPU");
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)number_argument(words[2])),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = must(socket(AF_INET, SOCK_DGRAM, 0), "socket");
    pin_to((int)number_argument(words[4]));
    if (strcmp(words[1], "send") == 0) {
        must(connect(fd, (const struct sockaddr *)&address, sizeof(address)), "connect");
        send_feed(fd, number_argument(words[3]));
    } else {
        must(bind(fd, (const struct sockaddr *)&address, sizeof(address)), "bind");
        consume(fd, number_argument(words[3]));
    }
    return 0;
}
