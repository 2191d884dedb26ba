#!/bin/busybox sh
# shellcheck shell=dash
# The first process of a guest; guests.sh packs it. If it fails, the kernel panics and QEMU exits.
set -eu
[ $$ = 1 ] || exit 1

# Runs in the initramfs, and ends by running this script again with the host's files as the root.
mount_host() {
    /bin/busybox --install -s /bin
    for module in /modules/*.ko; do
        insmod "$module"
    done
    mkdir /host /new
    mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
    mount --bind /host /new
    mount -t proc proc /new/proc
    mount -t sysfs sysfs /new/sys
    mount -t cgroup2 cgroup2 /new/sys/fs/cgroup
    mount -t bpf bpf /new/sys/fs/bpf
    mount -t tracefs tracefs /new/sys/kernel/tracing
    mount -t debugfs debugfs /new/sys/kernel/debug
    mount -t devtmpfs devtmpfs /new/dev
    mkdir /new/dev/pts /new/dev/shm
    mount -t devpts devpts /new/dev/pts
    ln -s /proc/self/fd /new/dev/fd
    ln -s fd/0 /new/dev/stdin
    ln -s fd/1 /new/dev/stdout
    ln -s fd/2 /new/dev/stderr
    for directory in /tmp /var/tmp /run /dev/shm; do
        mount -t tmpfs tmpfs "/new$directory"
    done
    # The checkout or the cache may lie in one of those.
    while read -r directory; do
        if [ ! -d "/new$directory" ] && [ -d "/host$directory" ]; then
            mkdir -p "/new$directory"
            mount --bind "/host$directory" "/new$directory"
        fi
    done </visible
    mkdir -p /new/run/host /new/run/guest/bin
    mount --move /host /new/run/host
    cp /init /command /bin/busybox /new/run/guest/
    cp /modprobe /new/run/guest/bin/
    echo /run/guest/bin/modprobe >/new/proc/sys/kernel/modprobe
    ip link set lo up
    # A chroot would forbid user namespaces, and hide modprobe from the kernel.
    exec switch_root /new /run/guest/busybox sh /run/guest/init run_command
}

run_command() {
    local status=0 copier
    cd /run/guest
    ./busybox stty -F /dev/ttyS1 raw 115200
    # Through a pipe, so that programs do not take their output for a terminal.
    ./busybox mkfifo output
    ./busybox cat output >/dev/ttyS1 &
    copier=$!
    /bin/bash command </dev/null >output 2>&1 || status=$?
    # A process that the command left behind may hold the pipe open for ever.
    (./busybox sleep 5 && kill "$copier") &
    wait "$copier" || true
    echo "$status" >/dev/ttyS2
    ./busybox poweroff -f
}

case ${1:-} in
run_command) run_command ;;
*) mount_host ;;
esac
