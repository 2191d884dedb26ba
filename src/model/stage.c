#include "model/stage.h"

#include <string.h>

static const struct stage_info stages[] = {
    [STAGE_UNKNOWN] = {"unknown", "?", "?"},
    [STAGE_RX_REST] = {"rx_rest", "first packet", "last packet"},
    [STAGE_RX_NIC] = {"rx_nic", "wire", "driver"},
    [STAGE_RX_DRIVER] = {"rx_driver", "driver", "kernel stack"},
    [STAGE_RX_IP] = {"rx_ip", "arrival", "transport"},
    [STAGE_RX_TRANSPORT] = {"rx_transport", "transport", "readable"},
    [STAGE_RX_WAKEUP] = {"rx_wakeup", "readable", "reader running"},
    [STAGE_RX_QUEUE] = {"rx_queue", "waiting", "read"},
    [STAGE_RX_COPY] = {"rx_copy", "read", "read returns"},
    [STAGE_APP] = {"app", "program", "send call"},
    [STAGE_TX_COPY] = {"tx_copy", "send call", "transport"},
    [STAGE_TX_TRANSPORT] = {"tx_transport", "transport", "IP"},
    [STAGE_TX_IP] = {"tx_ip", "IP", "device queue"},
    [STAGE_TX_QUEUE] = {"tx_queue", "device queue", "driver"},
    [STAGE_TX_DRIVER] = {"tx_driver", "driver", "NIC"},
    [STAGE_TX_NIC] = {"tx_nic", "NIC", "wire"},
    [STAGE_TX_REST] = {"tx_rest", "first packet", "last packet"},
    [STAGE_NETWORK] = {"network", "one host", "the other"},
    [STAGE_REMOTE] = {"remote", "this host", "far end and back"},
    [STAGE_CONNECT] = {"connect", "connect call", "connected"},
    [STAGE_ACCEPT_QUEUE] = {"accept_queue", "waiting", "accepted"},
    [STAGE_RX_FORWARD] = {"rx_forward", "host's device", "container's"},
    [STAGE_TX_FORWARD] = {"tx_forward", "container's device", "host's"},
};
_Static_assert(ARRAY_SIZE(stages) == STAGE_COUNT, "a stage has no row");

static const struct side_info sides[] = {
    [SIDE_UNKNOWN] = {"unknown", "unknown", "on an unknown side",
                      "no one side provably held these: the delay was spread over several, or "
                      "stamps were missing; see --each, and keep one small message in flight"},
    [SIDE_LOCAL] = {"local", "this host", "on this host",
                    "without tracing, look again with it (as root: trace, phase, or ping --stamps "
                    "trace); with it, see what it did find with 'whylate report --explain'"},
    [SIDE_NETWORK] = {"network", "network", "in the network",
                      "check the links and switches between the hosts, and both NICs"},
    [SIDE_PEER] = {"peer", "the peer", "on the peer",
                   "without tracing, look again with --stamps trace and a privileged server; with "
                   "it, see what it did find with 'whylate report --explain'"},
    [SIDE_REMOTE] = {"remote", "remote", "in the network or on the far host",
                     "to tell the network from the far host, trace there too and report both "
                     "recordings; for ping, run 'whylate serve' there with one message in flight; "
                     "a feed needs send times (--feed)"},
};
_Static_assert(ARRAY_SIZE(sides) == SIDE_COUNT, "a side has no row");

const struct stage_info *stage_info(enum stage_id id)
{
    return &stages[id];
}

const struct side_info *side_info(enum side side)
{
    return &sides[side];
}

struct label stage_name(const struct stage *stage)
{
    /* Exports name every stage of every message, and snprintf() would double their time. */
    struct label label;
    const char *first = stages[stage->first].name, *last = stages[stage->last].name;
    size_t length = strlen(first);
    memcpy(label.text, first, length + 1);
    if (stage->first != stage->last) {
        label.text[length] = label.text[length + 1] = '.';
        memcpy(label.text + length + 2, last, strlen(last) + 1);
    }
    return label;
}

enum side side_merge(enum side a, enum side b)
{
    if (a == b)
        return a;
    bool both_far = a != SIDE_LOCAL && a != SIDE_UNKNOWN && b != SIDE_LOCAL && b != SIDE_UNKNOWN;
    return both_far ? SIDE_REMOTE : SIDE_UNKNOWN;
}
