#!/usr/bin/env bash
# Runs a busybox script under Debian's arm64 kernels in QEMU. ./dev arm64 builds and runs it.
#
#   guest-arm64.sh BUILD_DIRECTORY [SCRIPT]     by default, tests/guests/arm64.sh
#
# This machine's programs cannot run there, so the guest has only busybox and the cross build.
set -euo pipefail
shopt -s inherit_errexit
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
debian=$root/scripts/debian.sh
# shellcheck source=scripts/packages.sh
. "$root/scripts/packages.sh"

[ -x "${1:-}/bin/whylate_standalone" ] || die "usage: guest-arm64.sh BUILD_DIRECTORY [SCRIPT]"
need qemu-system-aarch64=qemu-system-arm cpio=cpio
busybox=$("$debian" unpack bookworm/arm64 busybox-static)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/tree/{bin,dev,lib,proc,sys,tmp}
cp "$busybox/bin/busybox" "$work/tree/bin/"
cp "$1/bin/whylate_standalone" "$work/tree/bin/whylate"
cp "$1/tests/unit/test_symbols" "$1/bin/bench_faulty_server" "$work/tree/bin/"
cp /usr/aarch64-linux-gnu/lib/{ld-linux-aarch64.so.1,libc.so.6,libm.so.6} "$work/tree/lib/"
cp "$(sed -n 's/^CMOCKA_LIBRARY:[A-Z]*=//p' "$1/CMakeCache.txt").0" "$work/tree/lib/"
cp "${2:-$root/tests/guests/arm64.sh}" "$work/tree/script"
cat >"$work/tree/init" <<'END'
#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tracefs tracefs /sys/kernel/tracing
ip link set lo up
cd /tmp
{ PATH=/bin sh /script </dev/null 2>&1; echo "guest: exit status $?"; } | cat
poweroff -f
END
chmod +x "$work/tree/init"
(cd "$work/tree" && find . | cpio --quiet -o -H newc -R 0:0) >"$work/initramfs"

# boot SUITE METAPACKAGE. Time is the count of instructions, so this machine's load does not show.
boot() {
    local image kernel
    image=$("$debian" depends "$1/arm64" "$2")
    kernel=$("$debian" unpack "$1/arm64" "$image")
    say "booting ${image#linux-image-}"
    timeout --foreground --kill-after 5 900 qemu-system-aarch64 \
        -accel tcg -icount shift=0,sleep=off -M virt -cpu cortex-a72 -m 1024 \
        -nodefaults -display none -no-reboot -nic none -serial file:/dev/stdout \
        -kernel "$kernel"/boot/vmlinuz-* -initrd "$work/initramfs" \
        -append "console=ttyAMA0 quiet panic=-1 oops=panic mitigations=off" </dev/null |
        tee "$work/console" || die "the guest timed out, or QEMU failed"
    grep -q '^guest: exit status 0' "$work/console" || die "the guest failed"
}

# Function hooks came to arm64 in 6.4, so these two take different paths through the tracer.
boot bookworm-security linux-image-6.12-arm64
boot bookworm linux-image-arm64
