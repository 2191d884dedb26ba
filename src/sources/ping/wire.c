#include "sources/ping/wire.h"

#include <string.h>
#include <sys/ioctl.h>
#include <time.h>

#include <linux/errqueue.h>
#include <linux/net_tstamp.h>
#include <linux/sockios.h>
#include <linux/tcp.h>

#define RETRANSMIT_CHECK_NS (200 * MICROSECOND)
/* A stamp read this soon after an empty poll is close enough, even if it is of later data. */
#define JUST_EMPTY_NS (5 * MICROSECOND)
#define ARRIVAL_STAMPS (SOF_TIMESTAMPING_SOFTWARE | SOF_TIMESTAMPING_RX_SOFTWARE)

struct control {
    _Alignas(struct cmsghdr) uint8_t bytes[256];
};

static int set_stamping(int fd, unsigned flags)
{
    return setsockopt(fd, SOL_SOCKET, SO_TIMESTAMPING, &flags, sizeof(flags)) ? last_error() : 0;
}

void wire_want_arrival_stamps(int fd)
{
    set_stamping(fd, ARRIVAL_STAMPS);
}

static int unacknowledged_bytes(const struct wire *wire)
{
    int bytes = 0;
    if (wire->is_stream)
        ioctl(wire->fd, SIOCOUTQ, &bytes);
    return bytes;
}

static bool retransmit_count(int fd, uint32_t *count)
{
    struct tcp_info info = {0};
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)}) != 0)
        return false;
    /* Segments that the receiver reported as duplicates had not been lost. */
    *count = info.tcpi_total_retrans - info.tcpi_dsack_dups;
    return true;
}

int wire_start_stamps(struct wire *wire, bool shared)
{
    unsigned flags = ARRIVAL_STAMPS | SOF_TIMESTAMPING_OPT_ID | SOF_TIMESTAMPING_OPT_TSONLY |
                     (shared ? 0 : SOF_TIMESTAMPING_TX_SOFTWARE);
    wire_collect_stamps(wire, NULL, true);
    /* TCP keys count from the first unacknowledged byte, which must hold still while we ask. */
    int code, unacknowledged;
    do {
        unacknowledged = unacknowledged_bytes(wire);
        set_stamping(wire->fd, ARRIVAL_STAMPS);
        code = set_stamping(wire->fd, flags);
    } while (!code && unacknowledged != unacknowledged_bytes(wire));
    wire->stamping = code == 0;
    wire->next_key = (uint32_t)unacknowledged;
    wire->awaited_count = 0;
    return code;
}

static int64_t software_stamp(const struct cmsghdr *header)
{
    struct timespec stamp;
    memcpy(&stamp, CMSG_DATA(header), sizeof(stamp));
    return stamp.tv_sec * SECOND + stamp.tv_nsec;
}

static bool is_control(const struct cmsghdr *header, int level, int type)
{
    return header->cmsg_level == level && header->cmsg_type == type;
}

static void keep_local_address(struct route *route, struct cmsghdr *header)
{
    /* Routing chooses the interface; only the source address is fixed. */
    size_t index_at = header->cmsg_level == IPPROTO_IP ? offsetof(struct in_pktinfo, ipi_ifindex)
                                                       : offsetof(struct in6_pktinfo, ipi6_ifindex);
    memset(CMSG_DATA(header) + index_at, 0, sizeof(int));
    route->control_size = CMSG_ALIGN(header->cmsg_len);
    memcpy(route->control, header, route->control_size);
}

int64_t wire_receive(struct wire *wire, void *data, size_t size, struct route *route,
                     struct arrival *arrival)
{
    *arrival = (struct arrival){0};
    if (!wire->stamping && !route)
        return net_receive(wire->fd, data, size);

    struct control control;
    struct iovec part = {data, size};
    struct msghdr message = {
        .msg_name = route ? &route->from.any : NULL,
        .msg_namelen = route ? sizeof(route->from.v6) : 0,
        .msg_iov = &part,
        .msg_iovlen = 1,
        .msg_control = control.bytes,
        .msg_controllen = sizeof(control.bytes),
    };
    ssize_t received = recvmsg(wire->fd, &message, 0);
    if (received < 0)
        return last_error();
    if (route) {
        route->from.size = message.msg_namelen;
        route->control_size = 0;
    }
    for (struct cmsghdr *at = CMSG_FIRSTHDR(&message); at; at = CMSG_NXTHDR(&message, at)) {
        if (is_control(at, SOL_SOCKET, SCM_TIMESTAMPING))
            arrival->realtime_ns = software_stamp(at);
        else if (route && (is_control(at, IPPROTO_IP, IP_PKTINFO) ||
                           is_control(at, IPPROTO_IPV6, IPV6_PKTINFO)))
            keep_local_address(route, at);
    }
    return received;
}

void wire_check_queue(const struct wire *wire, int64_t since_empty_ns, struct arrival *arrival)
{
    int bytes = 0;
    if (!wire->is_stream || !arrival->realtime_ns || since_empty_ns <= JUST_EMPTY_NS)
        return;
    arrival->more_queued = ioctl(wire->fd, SIOCINQ, &bytes) != 0 || bytes > 0;
    arrival->emptied = !arrival->more_queued;
}

static ssize_t send_by_route(const struct wire *wire, const void *data, size_t size,
                             const struct route *route, bool stamped)
{
    struct control control;
    size_t used = route->control_size;
    memcpy(control.bytes, route->control, used);
    if (stamped) {
        struct cmsghdr request = {.cmsg_len = CMSG_LEN(sizeof(uint32_t)),
                                  .cmsg_level = SOL_SOCKET,
                                  .cmsg_type = SO_TIMESTAMPING};
        uint32_t flags[2] = {SOF_TIMESTAMPING_TX_SOFTWARE};
        memcpy(control.bytes + used, &request, sizeof(request));
        memcpy(control.bytes + used + CMSG_LEN(0), flags, sizeof(flags));
        used += CMSG_SPACE(sizeof(uint32_t));
    }
    struct iovec part = {(void *)data, size};
    struct msghdr message = {
        .msg_name = (void *)&route->from.any,
        .msg_namelen = route->from.size,
        .msg_iov = &part,
        .msg_iovlen = 1,
        .msg_control = control.bytes,
        .msg_controllen = used,
    };
    return sendmsg(wire->fd, &message, MSG_NOSIGNAL);
}

static struct awaited *oldest_awaited(struct wire *wire)
{
    return &wire->awaited[wire->awaited_first % AWAITED_MAX];
}

static void forget_oldest(struct wire *wire)
{
    wire->awaited_first++;
    wire->awaited_count--;
}

int64_t wire_send(struct wire *wire, const void *data, size_t size, const struct route *route,
                  const struct message_tag *tag)
{
    bool stamped = wire->stamping && (tag || !route);
    /* MSG_EOR keeps TCP from merging two messages, which would lose the first one's stamp. */
    int flags = MSG_NOSIGNAL | (stamped && tag && wire->is_stream ? MSG_EOR : 0);
    ssize_t sent =
        route ? send_by_route(wire, data, size, route, stamped) : send(wire->fd, data, size, flags);
    if (sent < 0) {
        int code = last_error();
        /* Whether a datagram that failed used up a key depends on where, so count afresh. */
        if (stamped && !wire->is_stream)
            wire_start_stamps(wire, route != NULL);
        return code;
    }
    if (stamped)
        wire->next_key += wire->is_stream ? (uint32_t)sent : 1;
    if (stamped && tag && (size_t)sent == size) {
        if (wire->awaited_count == AWAITED_MAX)
            forget_oldest(wire);
        wire->awaited[(wire->awaited_first + wire->awaited_count++) % AWAITED_MAX] =
            (struct awaited){*tag, wire->next_key - 1};
    }
    return sent;
}

/* Returns false when the queue is empty. `realtime_ns` stays 0 for an entry that is no stamp. */
static bool read_error_queue(int fd, uint32_t *key, int64_t *realtime_ns)
{
    struct control control;
    struct msghdr message = {.msg_control = control.bytes, .msg_controllen = sizeof(control.bytes)};
    if (recvmsg(fd, &message, MSG_ERRQUEUE) < 0)
        return false;
    struct sock_extended_err entry = {0};
    int64_t stamp = 0;
    for (struct cmsghdr *at = CMSG_FIRSTHDR(&message); at; at = CMSG_NXTHDR(&message, at)) {
        if (is_control(at, SOL_SOCKET, SCM_TIMESTAMPING))
            stamp = software_stamp(at);
        else if (is_control(at, IPPROTO_IP, IP_RECVERR) ||
                 is_control(at, IPPROTO_IPV6, IPV6_RECVERR))
            memcpy(&entry, CMSG_DATA(at), sizeof(entry));
    }
    bool is_stamp = entry.ee_origin == SO_EE_ORIGIN_TIMESTAMPING && entry.ee_info == SCM_TSTAMP_SND;
    *key = entry.ee_data;
    *realtime_ns = is_stamp ? stamp : 0;
    return true;
}

void wire_collect_stamps(struct wire *wire, const struct timebase *timebase, bool all)
{
    uint32_t key;
    int64_t realtime_ns;
    while ((all || wire->awaited_count) && read_error_queue(wire->fd, &key, &realtime_ns)) {
        if (!realtime_ns || !timebase)
            continue;
        /* Older keys that are still awaited never got a stamp; a repeated key matches nothing. */
        while (wire->awaited_count && (int32_t)(oldest_awaited(wire)->key - key) < 0)
            forget_oldest(wire);
        const struct awaited *awaited = oldest_awaited(wire);
        if (!wire->awaited_count || awaited->key != key)
            continue;
        event_log_add(awaited->tag.log,
                      (struct event){.kind = EVENT_LEFT,
                                     .flow = awaited->tag.flow,
                                     .amount = awaited->tag.number,
                                     .start_ns = timebase_from_realtime(timebase, realtime_ns)});
        forget_oldest(wire);
    }
}

static bool check_retransmits(const struct wire *wire, int64_t now_ns, uint32_t *count,
                              struct event *event)
{
    *count = (uint32_t)atomic_load_explicit(&wire->retransmits, memory_order_relaxed);
    uint32_t before = *count;
    event->kind = EVENT_RETRANSMIT;
    event->start_ns = atomic_load_explicit(&wire->retransmits_read_ns, memory_order_relaxed);
    event->end_ns = now_ns;
    return retransmit_count(wire->fd, count) && (int32_t)(*count - before) > 0 && event->start_ns &&
           event->start_ns < now_ns;
}

bool wire_retransmitted(const struct wire *wire, int64_t now_ns, struct event *event)
{
    uint32_t count;
    return check_retransmits(wire, now_ns, &count, event);
}

void wire_log_retransmits(struct wire *wire, const struct message_tag *tag, int64_t now_ns)
{
    int64_t last_ns = atomic_load_explicit(&wire->retransmits_read_ns, memory_order_relaxed);
    if (!wire->is_stream || now_ns - last_ns < RETRANSMIT_CHECK_NS)
        return;
    uint32_t count;
    struct event event = {.flow = tag->flow};
    if (check_retransmits(wire, now_ns, &count, &event))
        event_log_add(tag->log, event);
    atomic_store_explicit(&wire->retransmits, count, memory_order_relaxed);
    atomic_store_explicit(&wire->retransmits_read_ns, now_ns, memory_order_relaxed);
}
