/* What to trace, and how to pair it. */
#pragma once

#include "clock/nic_check.h"
#include "feed/layout.h"
#include "model/source.h"
#include "requests/link_mode.h"

#define TRACE_PIDS_MAX 256

/* A message must pass every filter that is set. */
struct trace_settings {
    size_t pid_count;
    uint32_t pids[TRACE_PIDS_MAX];        /* any of these, or their descendants */
    char **command;                       /* to start and trace; NULL for none */
    const char *cgroup, *container, *pod; /* at most one */
    const char *netns;
    uint16_t port;
    bool includes_self; /* whylate leaves its own process out, unless this is set */
    bool has_mark;
    uint32_t mark;

    struct endpoint input, output; /* of reactions; ports of 0 for none, and addresses for any */

    struct feed_layout feed;
    enum link_mode link_mode;
    bool reads_payloads;   /* without them, requests are paired by turns */
    bool reads_tls;        /* its plaintext, through uprobes */
    bool has_plain_stages; /* none for set-up or forwarding, and no guess at the far end */
    bool uses_nics;        /* their hardware stamps, as `hw_mode` allows */
    enum hw_mode hw_mode;
    bool shows_packets;
    bool skips_uprobes;      /* so collections are not seen */
    bool threads_only;       /* no messages: only timelines are kept */
    bool replies_are_prompt; /* so a turn ends soon after its reply, not a second later */
    bool needs_target;       /* it is a failure if the traced processes end first */
    int64_t duration_ns;     /* 0 for no limit */
};
