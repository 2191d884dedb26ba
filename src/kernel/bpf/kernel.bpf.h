/* SPDX-License-Identifier: GPL-2.0-only */
/* The kernel fields that the programs read. CO-RE finds each by name in the running kernel. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include <linux/bpf.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>
#include <bpf/libbpf_version.h>

#define PF_EXITING 0x4
#define PF_FORKNOEXEC 0x40
#define PF_KTHREAD 0x200000
#define AF_UNIX 1
#define AF_INET 2
#define AF_INET6 10
#define IPPROTO_TCP 6
#define IPPROTO_UDP 17
#define MSG_PEEK 0x2
#define MSG_ERRQUEUE 0x2000
#define MSG_MORE 0x8000
#define TCP_ESTABLISHED 1
#define TCP_SYN_SENT 2
#define TCP_FIN_WAIT1 4
#define TCP_CLOSE 7
#define TCP_CLOSE_WAIT 8
#define TCP_LISTEN 10
#define TCP_NAGLE_OFF 1
#define TCP_NAGLE_CORK 2
#define TCP_FLAG_FIN 0x01
#define TCP_FLAG_SYN 0x02
#define TCP_FLAG_PSH 0x08
#define NET_RX_SOFTIRQ 3
#define TASK_UNINTERRUPTIBLE 2
#define MAX_RT_PRIO 100

/* Headers as they are on the wire. */
struct tcp_header {
    uint16_t source, destination;
    uint32_t sequence, acknowledged;
    uint8_t offset, flags;
};

struct udp_header {
    uint16_t source, destination, length, checksum;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ns_common {
    unsigned inum;
};

struct net {
    struct ns_common ns;
};

typedef struct {
    struct net *net;
} possible_net_t;

struct in6_addr {
    union {
        uint32_t u6_addr32[4];
    } in6_u;
};

struct sock_common {
    uint32_t skc_daddr, skc_rcv_saddr;
    uint16_t skc_dport, skc_num;
    unsigned short skc_family;
    unsigned char skc_state;
    possible_net_t skc_net;
    struct in6_addr skc_v6_daddr, skc_v6_rcv_saddr;
};

struct sk_buff_head {
    struct sk_buff *prev;
    uint32_t qlen;
};

typedef struct {
    int counter;
} atomic_t;

struct sock {
    atomic_t sk_drops;
    struct sock_common __sk_common;
    struct sk_buff_head sk_receive_queue;
    struct socket *sk_socket;
    uint32_t sk_ack_backlog, sk_max_ack_backlog, sk_mark;
    uint16_t sk_protocol, sk_type;
    uint8_t sk_userlocks : 4;
};

struct super_block {
    char s_id[32];
};

struct inode {
    unsigned short i_mode;
    unsigned long i_ino;
    struct super_block *i_sb;
};

struct dentry {
    struct qstr {
        const unsigned char *name;
    } d_name;
};

struct file {
    struct path {
        struct dentry *dentry;
    } f_path;
    struct inode *f_inode;
};

struct fdtable {
    unsigned max_fds;
    struct file **fd;
};

struct files_struct {
    struct fdtable *fdt;
};

struct socket {
    struct file *file;
    struct sock *sk;
};

struct inet_sock {
    uint16_t inet_sport;
};

struct udp_sock {
    struct sk_buff_head reader_queue;
};

struct unix_address {
    int len;
    struct sockaddr_un {
        char sun_path[108];
    } name[1];
};

struct unix_sock {
    struct unix_address *addr;
    struct sock *peer;
};

struct minmax {
    struct minmax_sample {
        uint32_t v;
    } s[3];
};

struct tcp_rack {
    uint32_t rtt_us;
};

struct tcp_sock {
    struct minmax rtt_min;
    struct tcp_rack rack;
    uint32_t total_retrans, rcv_ooopack;
    uint32_t copied_seq, write_seq, snd_una, snd_wnd, snd_cwnd, packets_out, mss_cache, dsack_dups;
    uint8_t nonagle : 4;
};

struct tcphdr {
    uint16_t source;
};

struct iov_iter {
    unsigned long count;
};

struct msghdr {
    struct iov_iter msg_iter;
    unsigned msg_flags;
};

struct Qdisc {
    int (*enqueue)(struct sk_buff *, struct Qdisc *, struct sk_buff **);
};

struct netdev_queue {
    struct Qdisc *qdisc;
};

struct net_device {
    char name[16];
    int ifindex;
    possible_net_t nd_net;
    struct netdev_queue *_tx;
};

struct skb_shared_hwtstamps {
    int64_t hwtstamp;
};

struct skb_shared_info {
    struct skb_shared_hwtstamps hwtstamps;
};

struct sk_buff {
    struct net_device *dev;
    struct sock *sk;
    unsigned end;
    char cb[48];
    unsigned len, data_len;
    int skb_iif;
    uint8_t cloned : 1, pkt_type : 3;
    uint32_t mark;
    uint16_t transport_header, network_header;
    unsigned char *head, *data;
};

struct kernfs_node {
    const char *name;
    uint64_t id;
};

struct cgroup_root {
    int hierarchy_id;
};

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
};

struct cgroup {
    struct cgroup_subsys_state self;
    struct kernfs_node *kn;
    struct cgroup_root *root;
};

struct css_set {
    struct cgroup_subsys_state *subsys[1];
};

enum cgroup_subsys_id {
    memory_cgrp_id
};

enum node_stat_item {
    WORKINGSET_REFAULT_ANON
};

typedef struct {
    long counter;
} atomic_long_t;

/* It begins with its cgroup_subsys_state. */
struct mem_cgroup {
    struct page_counter {
        atomic_long_t usage;
        unsigned long high, max;
    } memory;
};

struct cfs_bandwidth {
    uint64_t throttled_time;
};

struct task_group {
    struct cgroup_subsys_state css;
    struct cfs_bandwidth cfs_bandwidth;
};

struct rt_rq {
    int rt_throttled; /* from Linux 6.12, only with real-time cgroups */
};

struct dl_rq {
    unsigned dl_nr_running;
};

struct rq {
    uint64_t clock, prev_steal_time_rq;
    struct rt_rq rt;
    struct dl_rq dl;
};

struct cfs_rq {
    struct rq *rq;
    struct task_group *tg;
    int throttle_count;
};

struct sched_entity {
    struct cfs_rq *cfs_rq;
};

struct sched_rt_entity {
    struct rt_rq *rt_rq;
};

struct sched_info {
    unsigned long long run_delay, last_queued;
};

struct pid_namespace {
    struct ns_common ns;
};

struct upid {
    int nr;
    struct pid_namespace *ns;
};

struct pid {
    unsigned level;
    struct upid numbers[1];
};

struct signal_struct {
    atomic_t live;
};

struct mm_struct {
    unsigned long start_stack;
};

struct task_struct {
    unsigned __state, flags;
    struct sched_entity se;
    struct sched_rt_entity rt;
    struct sched_info sched_info;
    int pid, tgid, prio, pagefault_disabled;
    unsigned long min_flt, maj_flt;
    struct task_struct *group_leader, *real_parent;
    unsigned in_iowait : 1;
    void *stack;
    struct files_struct *files;
    struct css_set *cgroups;
    struct mm_struct *mm;
    struct pid *thread_pid;
    struct signal_struct *signal;
    char comm[16];
    bool throttled; /* from Linux 6.18 */
};

struct thread_struct___x86 {
    unsigned long fsbase;
};

struct task_struct___x86 {
    struct thread_struct___x86 thread;
};

struct thread_struct___arm64 {
    struct {
        unsigned long tp_value;
    } uw;
};

struct task_struct___arm64 {
    struct thread_struct___arm64 thread;
};

struct task_struct___before_5_14 {
    long state;
};

struct irqaction {
    const char *name;
};

struct timerqueue_node {
    int64_t expires;
};

struct hrtimer {
    struct timerqueue_node node;
};

struct pt_regs___x86 {
    unsigned long ip, sp, bp, di, r10, r14, orig_ax;
};

struct pt_regs___arm64 {
    uint64_t regs[31], sp, pc, pstate, orig_x0;
    int syscallno;
};

#pragma clang attribute pop
