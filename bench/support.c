#include "support.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

void usage(const char *synopsis)
{
    fprintf(stderr, "Usage: %s %s\n", program_invocation_short_name, synopsis);
    exit(2);
}

int must(int result, const char *what)
{
    if (result >= 0)
        return result;
    fprintf(stderr, "%s: cannot %s: %s\n", program_invocation_short_name, what, strerror(errno));
    exit(1);
}

int64_t number_argument(const char *text)
{
    char *end;
    int64_t value = strtoll(text, &end, 10);
    if (end == text || *end || value < 0) {
        fprintf(stderr, "%s: '%s' is not a whole number\n", program_invocation_short_name, text);
        exit(2);
    }
    return value;
}

void pin_to(int cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET((size_t)cpu, &set);
    must(sched_setaffinity(0, sizeof(set), &set), "pin to the CPU");
}

void become_real_time(void)
{
    must(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1}),
         "take real-time priority");
}

static int open_socket(uint16_t port, struct sockaddr_in *address)
{
    *address = (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = must(socket(AF_INET, SOCK_STREAM, 0), "open a socket");
    /* Accepted sockets inherit it. */
    must(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)), "set TCP_NODELAY");
    return fd;
}

int loopback_listen(uint16_t *port)
{
    struct sockaddr_in address;
    int fd = open_socket(0, &address);
    must(bind(fd, (struct sockaddr *)&address, sizeof(address)), "bind");
    must(listen(fd, 8), "listen");
    must(getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}),
         "find the port");
    *port = ntohs(address.sin_port);
    return fd;
}

int loopback_connect(uint16_t port)
{
    struct sockaddr_in address;
    int fd = open_socket(port, &address);
    must(connect(fd, (struct sockaddr *)&address, sizeof(address)), "connect");
    return fd;
}

/* SplitMix64. */
int64_t random_between(uint64_t *state, int64_t low, int64_t high)
{
    uint64_t bits = *state += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return low + (int64_t)((bits ^ bits >> 31) % (uint64_t)(high - low + 1));
}
