// SPDX-License-Identifier: GPL-2.0-only
/*
 * Test code for guest kernels: two NICs, tn0 and tn1, on one wire. Each has a PTP clock of known
 * offset and drift, and the true time of every stamp is logged. Never load it on a real machine.
 *
 * A message is a TCP or UDP payload of 64 bytes over IPv4 that starts with its number. Those whose
 * number modulo 60 is 0, 10 or 20 are delayed by `plant_ns` when tn0 sends them: before the
 * transmit stamp, on the wire, or after the receive stamp. 30, 40 and 50 are the same for tn1.
 */
#include <linux/debugfs.h>
#include <linux/etherdevice.h>
#include <linux/ethtool.h>
#include <linux/ip.h>
#include <linux/module.h>
#include <linux/net_tstamp.h>
#include <linux/ptp_clock_kernel.h>
#include <linux/tcp.h>
#include <linux/udp.h>
#include <linux/unaligned.h>

#define MESSAGE_BYTES 64
#define TRUTHS_MAX 65536

/* A clock reads offset_ns + raw * (1 + drift_ppm / 1e6). Writing an offset steps it. */
static long offset_ns[2], drift_ppm[2];
static long plant_ns;
static unsigned int skip_every; /* messages whose number it divides get no stamps */
static long stamp_ppm;          /* how much faster than its clock the stamps run */
static bool precise;
static unsigned int truth_count;
module_param_array(offset_ns, long, NULL, 0644);
module_param_array(drift_ppm, long, NULL, 0644);
module_param(plant_ns, long, 0644);
module_param(skip_every, uint, 0644);
module_param(stamp_ppm, long, 0644);
module_param(precise, bool, 0644);
module_param(truth_count, uint, 0644);

/* Times are CLOCK_MONOTONIC. */
static struct truth {
    s64 number, sender, left_ns, arrived_ns;
} truths[TRUTHS_MAX];
static struct debugfs_blob_wrapper truth_file = {truths, sizeof(truths)};
static DEFINE_SPINLOCK(truth_lock);

struct nic {
    int index;
    struct net_device *device;
    struct napi_struct napi;
    struct sk_buff_head received;
    struct hwtstamp_config setting;
    struct ptp_clock_info clock_info;
    struct ptp_clock *clock;
};

static struct nic *nics[2];

enum place {
    IN_SENDER,
    ON_WIRE,
    IN_RECEIVER,
    PLACES,
};

struct flight {
    struct hrtimer timer;
    enum place place;
    struct sk_buff *packet;
    struct truth truth; /* its number is negative for other packets */
};

static s64 clock_at(int index, ktime_t raw, long extra_ppm)
{
    return offset_ns[index] + raw + raw * (drift_ppm[index] + extra_ppm) / 1000000;
}

static struct skb_shared_hwtstamps stamp_now(int index, s64 *true_ns)
{
    struct system_time_snapshot now;
    ktime_get_snapshot(&now);
    *true_ns = now.real - ktime_mono_to_real(0);
    return (struct skb_shared_hwtstamps){.hwtstamp = clock_at(index, now.raw, stamp_ppm)};
}

static bool is_skipped(const struct flight *flight)
{
    return skip_every && flight->truth.number >= 0 && flight->truth.number % skip_every == 0;
}

static void leave_sender(struct flight *flight)
{
    struct sk_buff *sent = flight->packet;
    struct skb_shared_hwtstamps stamp = stamp_now(flight->truth.sender, &flight->truth.left_ns);
    if ((skb_shinfo(sent)->tx_flags & SKBTX_IN_PROGRESS) && !is_skipped(flight))
        skb_tstamp_tx(sent, &stamp);
    flight->packet = netdev_alloc_skb_ip_align(nics[!flight->truth.sender]->device, sent->len);
    if (flight->packet)
        skb_copy_bits(sent, 0, skb_put(flight->packet, sent->len), sent->len);
    dev_consume_skb_any(sent);
}

static void reach_receiver(struct flight *flight, struct nic *receiver)
{
    struct skb_shared_hwtstamps stamp = stamp_now(receiver->index, &flight->truth.arrived_ns);
    if (receiver->setting.rx_filter == HWTSTAMP_FILTER_ALL && !is_skipped(flight))
        *skb_hwtstamps(flight->packet) = stamp;
    spin_lock(&truth_lock);
    if (flight->truth.number >= 0 && truth_count < TRUTHS_MAX)
        truths[truth_count++] = flight->truth;
    spin_unlock(&truth_lock);
}

static ktime_t time_in_place(const struct flight *flight)
{
    s64 turn = 10 * (PLACES * flight->truth.sender + flight->place);
    bool planted = flight->truth.number >= 0 && flight->truth.number % 60 == turn;
    return (flight->place == ON_WIRE ? 5000 : 1000) + (planted ? plant_ns : 0);
}

static enum hrtimer_restart move_on(struct hrtimer *timer)
{
    struct flight *flight = container_of(timer, struct flight, timer);
    struct nic *receiver = nics[!flight->truth.sender];
    if (flight->place == IN_SENDER) {
        leave_sender(flight);
    } else if (flight->place == ON_WIRE) {
        reach_receiver(flight, receiver);
    } else {
        skb_queue_tail(&receiver->received, flight->packet);
        napi_schedule(&receiver->napi);
    }
    if (++flight->place == PLACES || !flight->packet) {
        kfree(flight);
        return HRTIMER_NORESTART;
    }
    hrtimer_set_expires(timer, ktime_get() + time_in_place(flight));
    return HRTIMER_RESTART;
}

static s64 message_number(struct sk_buff *packet)
{
    u8 number[8];
    if (packet->protocol != htons(ETH_P_IP) ||
        (ip_hdr(packet)->protocol != IPPROTO_TCP && ip_hdr(packet)->protocol != IPPROTO_UDP))
        return -1;
    int start =
        skb_transport_offset(packet) +
        (ip_hdr(packet)->protocol == IPPROTO_TCP ? tcp_hdrlen(packet) : sizeof(struct udphdr));
    if (packet->len - start != MESSAGE_BYTES || skb_copy_bits(packet, start, number, 8))
        return -1;
    return get_unaligned_le64(number);
}

static netdev_tx_t transmit(struct sk_buff *packet, struct net_device *device)
{
    struct nic *nic = netdev_priv(device);
    struct flight *flight = kzalloc(sizeof(*flight), GFP_ATOMIC);
    if (!flight) {
        dev_kfree_skb_any(packet);
        return NETDEV_TX_OK;
    }
    flight->packet = packet;
    flight->truth = (struct truth){message_number(packet), nic->index};
    if ((skb_shinfo(packet)->tx_flags & SKBTX_HW_TSTAMP) && nic->setting.tx_type != HWTSTAMP_TX_OFF)
        skb_shinfo(packet)->tx_flags |= SKBTX_IN_PROGRESS;
    skb_tx_timestamp(packet);
    hrtimer_init(&flight->timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_SOFT);
    flight->timer.function = move_on;
    hrtimer_start(&flight->timer, time_in_place(flight), HRTIMER_MODE_REL_SOFT);
    return NETDEV_TX_OK;
}

static int poll_packets(struct napi_struct *napi, int budget)
{
    struct nic *nic = container_of(napi, struct nic, napi);
    struct sk_buff *packet;
    int count = 0;
    for (; count < budget && (packet = skb_dequeue(&nic->received)); count++) {
        packet->protocol = eth_type_trans(packet, nic->device);
        napi_gro_receive(napi, packet);
    }
    if (count < budget)
        napi_complete_done(napi, count);
    return count;
}

static int configure(struct net_device *device, struct ifreq *request, int command)
{
    struct nic *nic = netdev_priv(device);
    if (command != SIOCSHWTSTAMP && command != SIOCGHWTSTAMP)
        return -EOPNOTSUPP;
    if (command == SIOCSHWTSTAMP &&
        copy_from_user(&nic->setting, request->ifr_data, sizeof(nic->setting)))
        return -EFAULT;
    return copy_to_user(request->ifr_data, &nic->setting, sizeof(nic->setting)) ? -EFAULT : 0;
}

static int describe_stamps(struct net_device *device, struct kernel_ethtool_ts_info *info)
{
    struct nic *nic = netdev_priv(device);
    info->so_timestamping = SOF_TIMESTAMPING_TX_SOFTWARE | SOF_TIMESTAMPING_TX_HARDWARE |
                            SOF_TIMESTAMPING_RX_HARDWARE | SOF_TIMESTAMPING_RAW_HARDWARE;
    info->phc_index = ptp_clock_index(nic->clock);
    info->tx_types = BIT(HWTSTAMP_TX_OFF) | BIT(HWTSTAMP_TX_ON) | BIT(HWTSTAMP_TX_ONESTEP_SYNC);
    info->rx_filters =
        BIT(HWTSTAMP_FILTER_NONE) | BIT(HWTSTAMP_FILTER_ALL) | BIT(HWTSTAMP_FILTER_PTP_V2_EVENT);
    return 0;
}

static int index_of(struct ptp_clock_info *info)
{
    return container_of(info, struct nic, clock_info)->index;
}

static int read_basic(struct ptp_clock_info *info, struct timespec64 *time)
{
    *time = ns_to_timespec64(clock_at(index_of(info), ktime_get_raw(), 0));
    return 0;
}

static int read_extended(struct ptp_clock_info *info, struct timespec64 *time,
                         struct ptp_system_timestamp *system)
{
    ptp_read_system_prets(system);
    read_basic(info, time);
    ptp_read_system_postts(system);
    return 0;
}

static int read_precise(struct ptp_clock_info *info, struct system_device_crosststamp *pair)
{
    struct system_time_snapshot now;
    ktime_get_snapshot(&now);
    pair->device = clock_at(index_of(info), now.raw, 0);
    pair->sys_realtime = now.real;
    pair->sys_monoraw = now.raw;
    return precise ? 0 : -EOPNOTSUPP;
}

/* whylate never adjusts a clock, and this stops the guest if it does. */
static int forbid_set(struct ptp_clock_info *info, const struct timespec64 *time)
{
    BUG();
}

static int forbid_step(struct ptp_clock_info *info, s64 ns)
{
    BUG();
}

static int forbid_trim(struct ptp_clock_info *info, long scaled_ppm)
{
    BUG();
}

static const struct net_device_ops device_ops = {.ndo_start_xmit = transmit,
                                                 .ndo_eth_ioctl = configure};
static const struct ethtool_ops tool_ops = {.get_ts_info = describe_stamps};

static int add_nic(int index)
{
    struct net_device *device =
        alloc_netdev(sizeof(struct nic), "tn%d", NET_NAME_ENUM, ether_setup);
    if (!device)
        return -ENOMEM;
    struct nic *nic = nics[index] = netdev_priv(device);
    nic->index = index;
    nic->device = device;
    nic->clock_info = (struct ptp_clock_info){
        .owner = THIS_MODULE,
        .name = "test_nic",
        .max_adj = 1000000,
        .gettime64 = read_basic,
        .gettimex64 = index == 0 ? read_extended : NULL,
        .getcrosststamp = read_precise,
        .settime64 = forbid_set,
        .adjtime = forbid_step,
        .adjfine = forbid_trim,
    };
    nic->clock = ptp_clock_register(&nic->clock_info, NULL);
    if (IS_ERR(nic->clock))
        return PTR_ERR(nic->clock);
    skb_queue_head_init(&nic->received);
    device->netdev_ops = &device_ops;
    device->ethtool_ops = &tool_ops;
    eth_hw_addr_random(device);
    netif_napi_add(device, &nic->napi, poll_packets);
    napi_enable(&nic->napi);
    return register_netdev(device);
}

/* There is no way out: the guest powers off with it loaded. */
static int __init start(void)
{
    debugfs_create_blob("test_nic_truths", 0400, NULL, &truth_file);
    return add_nic(0) ?: add_nic(1);
}

module_init(start);
MODULE_DESCRIPTION("Two back-to-back NICs with known clocks, for whylate's tests");
MODULE_LICENSE("GPL");
