/* Pairs a capture's datagrams, where their protocol is one of questions and answers. */
#pragma once

#include "sources/import/frame.h"
#include "sources/import/job.h"

struct udp_capture;

/* NULL when memory runs out. */
struct udp_capture *udp_capture_new(const struct job *job);
void udp_capture_free(struct udp_capture *capture);
/* Returns 1 if it took the datagram, 0 if that is of no such protocol, or -errno. */
int udp_capture_add(struct udp_capture *capture, const struct segment *segment, int64_t time_ns,
                    struct error *err);
/* Sends the requests that are still open when the capture ends, and says what was left out. */
void udp_capture_finish(struct udp_capture *capture, int64_t end_ns);
