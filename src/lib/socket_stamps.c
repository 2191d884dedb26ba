/* The kernel's and the NIC's stamps of what a socket receives. */
#include "lib/library.h"

#ifdef __linux__
#include <sys/socket.h>
#include <time.h>

#include <linux/net_tstamp.h>

/* The forms with 64-bit seconds on every architecture, which older headers lack. */
#ifndef SO_TIMESTAMPING_NEW
#define SO_TIMESTAMPNS_NEW 64
#define SO_TIMESTAMPING_NEW 65
#define SO_TIMESTAMPNS_OLD SO_TIMESTAMPNS
#define SO_TIMESTAMPING_OLD SO_TIMESTAMPING
#endif

/* Its three times are the software stamp, an unused one, and the hardware stamp. */
#define HARDWARE_AT 2

int whylate_socket_enable_stamps(int fd)
{
    int saved = errno, flags = 0;
    getsockopt(fd, SOL_SOCKET, SO_TIMESTAMPING, &flags, &(socklen_t){sizeof(flags)});
    flags |= SOF_TIMESTAMPING_RX_SOFTWARE | SOF_TIMESTAMPING_SOFTWARE |
             SOF_TIMESTAMPING_RX_HARDWARE | SOF_TIMESTAMPING_RAW_HARDWARE;
    int code =
        setsockopt(fd, SOL_SOCKET, SO_TIMESTAMPING, &flags, sizeof(flags)) ? last_error() : 0;
    errno = saved;
    return code;
}

/* 0 if the control message was cut before that time, or holds no time there. */
static int64_t time_at(const struct cmsghdr *header, size_t index)
{
    bool is_wide =
        header->cmsg_type == SO_TIMESTAMPING_NEW || header->cmsg_type == SO_TIMESTAMPNS_NEW;
    int64_t wide[2];
    long narrow[2];
    size_t size = is_wide ? sizeof(wide) : sizeof(narrow);
    if (header->cmsg_len < CMSG_LEN((index + 1) * size))
        return 0;
    memcpy(is_wide ? (void *)wide : (void *)narrow, CMSG_DATA(header) + index * size, size);
    int64_t seconds = is_wide ? wide[0] : narrow[0], ns = is_wide ? wide[1] : narrow[1];
    bool is_time = seconds >= 0 && seconds < INT64_MAX / SECOND && ns >= 0 && ns < SECOND;
    return is_time ? seconds * SECOND + ns : 0;
}

int whylate_socket_read_stamps(const struct msghdr *header, struct whylate_message *message)
{
    int64_t now = realtime_now();
    if (!header || tagged_size(message) < MESSAGE_SIZE_MIN)
        return -EINVAL;
    message->read_ns = now;
    message->kernel_ns = message->nic_ns = 0;
    struct msghdr walked = *header;
    for (struct cmsghdr *at = CMSG_FIRSTHDR(&walked); at; at = CMSG_NXTHDR(&walked, at)) {
        int type = at->cmsg_level == SOL_SOCKET ? at->cmsg_type : 0;
        bool has_both = type == SO_TIMESTAMPING_OLD || type == SO_TIMESTAMPING_NEW;
        if (has_both)
            message->nic_ns = time_at(at, HARDWARE_AT);
        if ((has_both || type == SO_TIMESTAMPNS_OLD || type == SO_TIMESTAMPNS_NEW) &&
            !message->kernel_ns)
            message->kernel_ns = time_at(at, 0);
    }
    return message->kernel_ns || message->nic_ns ? 0 : -ENODATA;
}
#else
int whylate_socket_enable_stamps(int fd)
{
    (void)fd;
    return -ENOTSUP;
}

int whylate_socket_read_stamps(const struct msghdr *header, struct whylate_message *message)
{
    (void)header;
    (void)message;
    return -ENOTSUP;
}
#endif
