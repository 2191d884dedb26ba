/*
 * A TCP relay that holds its first connection's data for 20 to 40 µs every few milliseconds, in
 * either direction. It has real-time priority, so that it can share a CPU with a spinning thread.
 */
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "plants.h"

/* ping's data connection and its report connection, two sockets each. */
#define SOCKETS 4

struct relay {
    struct pollfd watches[SOCKETS + 1]; /* the listener is last */
    size_t socket_count, open_count;
    uint64_t random;
    int64_t next_hold_ns;
    size_t hold_from; /* the socket whose data is held next */
    size_t plant_count;
    struct plant plants[PLANTS_MAX];
};

static void hold_if_due(struct relay *relay, size_t from)
{
    int64_t start_ns = monotonic_now(), now_ns = start_ns;
    if (from != relay->hold_from || start_ns < relay->next_hold_ns ||
        relay->plant_count == PLANTS_MAX)
        return;
    for (int64_t until_ns = start_ns + next_hold_ns(&relay->random); now_ns < until_ns;)
        now_ns = monotonic_now();
    relay->plants[relay->plant_count++] = (struct plant){start_ns, start_ns, now_ns, start_ns};
    relay->next_hold_ns = now_ns + next_spacing_ns(&relay->random);
    relay->hold_from ^= 1;
}

static void forward(struct relay *relay, size_t from)
{
    static uint8_t data[64 * KIB];
    struct pollfd *source = &relay->watches[from], *target = &relay->watches[from ^ 1];
    ssize_t size = recv(source->fd, data, sizeof(data), 0);
    if (size > 0)
        hold_if_due(relay, from);
    if (size > 0 && send(target->fd, data, (size_t)size, MSG_NOSIGNAL) == size)
        return;
    close(source->fd);
    close(target->fd);
    *source = *target = (struct pollfd){.fd = -1};
    relay->open_count -= 2;
}

static void accept_client(struct relay *relay, uint16_t server_port)
{
    struct pollfd *listener = &relay->watches[SOCKETS];
    relay->watches[relay->socket_count++].fd = must(accept(listener->fd, NULL, NULL), "accept");
    relay->watches[relay->socket_count++].fd = loopback_connect(server_port);
    relay->open_count += 2;
    if (relay->socket_count == SOCKETS)
        listener->fd = -1;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        usage("CPU SERVER_PORT\nPrints its own port, and its log once the client has gone.");
    static struct relay relay = {.random = 1};
    uint16_t port, server_port = (uint16_t)number_argument(argv[2]);
    for (size_t i = 0; i <= SOCKETS; i++)
        relay.watches[i] = (struct pollfd){.fd = -1, .events = POLLIN};
    relay.watches[SOCKETS].fd = loopback_listen(&port);
    pin_to((int)number_argument(argv[1]));
    become_real_time();
    printf("%u\n", port);
    fflush(stdout);

    while (relay.socket_count == 0 || relay.open_count > 0) {
        must(poll(relay.watches, SOCKETS + 1, -1), "poll");
        for (size_t i = 0; i < relay.socket_count; i++)
            if (relay.watches[i].revents)
                forward(&relay, i);
        if (relay.watches[SOCKETS].revents)
            accept_client(&relay, server_port);
    }
    print_plants(relay.plants, relay.plant_count);
    return 0;
}
