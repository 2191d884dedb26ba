#!/usr/bin/env bash
# Runs a command under Debian's kernels in QEMU. Run it through ./dev test --guests, which builds.
set -euo pipefail
shopt -s inherit_errexit
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
debian=$root/scripts/debian.sh
# shellcheck source=scripts/packages.sh
. "$root/scripts/packages.sh"
# shellcheck source=scripts/guest-nics.sh
. "$root/scripts/guest-nics.sh"
PATH=$PATH:/usr/sbin:/sbin

all_kernels=(5.10 6.1 6.12 newest)
# A suite and a metapackage for each, because the archive drops old versions.
declare -A sources=(
    [5.10]="bullseye linux-image-amd64"
    [6.1]="bookworm linux-image-amd64"
    [6.12]="bookworm-security linux-image-6.12-amd64"
    [newest]="trixie-backports linux-image-amd64"
)
kernels=()
seconds=1200
cpus=
icount=
nics=
export WHYLATE=${WHYLATE:-$root/build/bin/whylate}

usage() {
    cat <<END
Usage: ./dev test --guests [--kernel NAME]... [OPTIONS] [-- COMMAND...]

Boots each kernel in turn under QEMU's software emulation, and runs COMMAND in it as root.

  --kernel NAME       one of: ${all_kernels[*]} (default: all)
  --timeout SECONDS   for each guest, from boot to power-off (default: $seconds)
  --cpus N            the guest's CPUs (default: 2)
  --icount            one CPU, whose time is its count of instructions: this machine's load
                      does not show in it
  --nics              kernel $nic_kernel with NICs that have clocks: the test NIC, igb and e1000e,
                      each a pair on a wire of its own; implies --icount unless --cpus is given
  COMMAND             default: every tests/guests/test_*.py, or with --nics, nic_*.py. For one:
                      -- python3 tests/e2e/run.py test_netem

With no options, a --nics guest follows the others.
A guest can reach no network. It sees this machine's files read-only, with an
empty, writable /tmp, /var/tmp and /run; what those hide is under /run/host. WHYLATE is the
program's path, and WHYLATE_GUEST the kernel's name. The exit status is that of the first
failure: COMMAND's own, 124 for a timeout, or 125 for a guest that crashed.
END
}

usage_error() {
    say "$1; see ./dev test --guests --help"
    exit 2
}

parse_arguments() {
    while [ $# -gt 0 ] && [ "$1" != -- ]; do
        case $1 in
        --kernel)
            [[ -n ${2:-} && -n ${sources[$2]:-} ]] ||
                usage_error "--kernel takes one of: ${all_kernels[*]}"
            kernels+=("$2")
            ;;
        --timeout)
            [[ ${2:-} =~ ^[1-9][0-9]*$ ]] || usage_error "--timeout takes a number of seconds"
            seconds=$2
            ;;
        --cpus)
            [[ ${2:-} =~ ^[1-9][0-9]?$ ]] || usage_error "--cpus takes a number from 1 to 99"
            cpus=$2
            ;;
        --icount) icount=yes && shift && continue ;;
        --nics) nics=yes && shift && continue ;;
        -h | --help) usage && exit ;;
        *) usage_error "unknown option '$1'" ;;
        esac
        shift 2
    done
    [ -z "$nics" ] || [ ${#kernels[@]} -eq 0 ] || usage_error "--nics chooses its own kernel"
    [ -z "$icount" ] || [ "${cpus:-1}" = 1 ] || usage_error "--icount allows one CPU only"
    [ -n "$nics" ] || [ ${#kernels[@]} -gt 0 ] || kernels=("${all_kernels[@]}")
    given_command=("${@:2}")
}

# choose_command PREFIX: what was given, or else the tests whose names start so.
choose_command() {
    command=("${given_command[@]}")
    if [ ${#command[@]} -eq 0 ]; then
        mapfile -t command < <(basename -s .py "$root/tests/guests/$1"_*.py)
        command=(/usr/bin/python3 "$root/tests/e2e/run.py" "${command[@]}")
    fi
}

# fetch_kernel NAME: leaves vmlinuz and lib/modules/ under $cache/kernels/NAME.
fetch_kernel() {
    local suite metapackage image parts files
    [ ! -f "$cache/kernels/$1/vmlinuz" ] || return 0
    read -r suite metapackage <<<"${sources[$1]}"
    image=$("$debian" depends "$suite" "$metapackage" | grep '^linux-image-[0-9]') ||
        die "$suite has no kernel behind $metapackage"
    # Newer kernels come in several packages.
    mapfile -t parts < <("$debian" depends "$suite" "$image" |
        grep -E '^linux-(base|binary|modules)-[0-9]')
    files=$("$debian" unpack "$suite" "$image" "${parts[@]}")
    [ -e "$files/lib" ] || ln -s usr/lib "$files/lib"
    ln -sfr "$(find "$files" -type f -name 'vmlinuz*' -print -quit)" "$files/vmlinuz"
    depmod -b "$files" "$(ls "$files/lib/modules")"
    mkdir -p "$cache/kernels"
    ln -sfn "$files" "$cache/kernels/$1"
}

# make_initramfs NAME: prints an archive of guest-init.sh and all that it reads.
make_initramfs() {
    local kernel=$cache/kernels/$1 tree module count=10
    tree=$(mktemp -d -p "$work")
    chmod 755 "$tree"
    mkdir -p "$tree"/{bin,dev,modules}
    cp "$busybox/bin/busybox" "$tree/bin/"
    cp "$root/scripts/guest-init.sh" "$tree/init"
    modprobe -C /dev/null -d "$kernel" -S "$(ls "$kernel/lib/modules")" --show-depends \
        -a virtio_pci 9pnet_virtio 9p | sed -n 's/^insmod //p' | awk '!seen[$0]++' >"$work/modules"
    while read -r module; do
        xz -dcf "$module" >"$tree/modules/$count.ko"
        count=$((count + 1))
    done <"$work/modules"
    printf '%s\n' "$root" "$cache" "$PWD" "$(dirname "$WHYLATE")" | sort -u >"$tree/visible"
    # The kernel calls modprobe with no environment.
    printf '#!/bin/bash\nexec %q -d %q "$@"\n' "$(command -v modprobe)" "$kernel" >"$tree/modprobe"
    chmod +x "$tree/modprobe"
    {
        printf 'export %q\n' HOME=/tmp LANG=C.UTF-8 PATH=/run/guest/bin:/usr/sbin:/usr/bin:/sbin:/bin \
            PYTHONPATH="$root/tests/guests:$root/tests/e2e" PYTHONDONTWRITEBYTECODE=1 \
            PYTHONUNBUFFERED=1 WHYLATE="$WHYLATE" WHYLATE_GUEST="$1" \
            WHYLATE_TEST_NIC="${test_nic:-}"
        printf 'cd %q && exec --' "$PWD"
        printf ' %q' "${command[@]}"
    } >"$tree/command"
    (cd "$tree" && find . | cpio --quiet -o -H newc -R 0:0)
}

# boot NAME: the serial ports carry the kernel's log, the command's output and its exit status.
boot() {
    local machine=(-smp "${cpus:-2}")
    [ -z "$icount" ] || machine=(-smp 1 -icount "shift=0,sleep=off")
    # With thread=multi, QEMU 7.2 crashes guests that patch kernel text, as tracing does.
    # Without tsc=reliable, 5.10 and 6.1 fall back to the slow HPET clock.
    timeout --foreground --kill-after 5 "$seconds" "${qemu[@]}" \
        -accel tcg,thread=single -M q35 -cpu max -m 1024 "${machine[@]}" \
        -nodefaults -display none -no-reboot -nic none \
        -serial "file:$work/console" -serial file:/dev/stdout -serial "file:$work/status" \
        -kernel "$cache/kernels/$1/vmlinuz" -initrd "$work/initramfs" \
        -append "console=ttyS0 quiet panic=-1 oops=panic mitigations=off tsc=reliable" \
        -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
        "${devices[@]}" </dev/null | cat
}

# run_guest NAME [TITLE]: adds a line to results, and sets exit_status at the first failure.
run_guest() {
    local release status=0 outcome start=$SECONDS
    release=$(ls "$cache/kernels/$1/lib/modules")
    make_initramfs "$1" >"$work/initramfs"
    : >"$work/status"
    : >"$work/console"
    say "booting $release"
    boot "$1" || status=$?
    if [ "$status" = 124 ]; then
        status=124 outcome="FAIL  timed out; --timeout allows longer"
    elif ! status=$(grep -Eo '^[0-9]+' "$work/status"); then
        status=125 outcome="FAIL  the guest stopped before the command ended"
    elif [ "$status" != 0 ]; then
        outcome="FAIL  exit status $status"
    else
        outcome=pass
    fi
    if [ "$status" != 0 ] && [ -s "$work/console" ]; then
        say "the end of the kernel's log:"
        tail -n 60 "$work/console" >&2
    fi
    results+=("$(printf '%-7s %-24s %4d s  %s' "${2:-$1}" "$release" $((SECONDS - start)) "$outcome")")
    [ "$exit_status" != 0 ] || exit_status=$status
}

parse_arguments "$@"
[ $# -gt 0 ] || nics=yes
[ "$(uname -m)" = x86_64 ] || die "the guests run this machine's programs, so it must be x86-64"
need qemu-system-x86_64=qemu-system-x86 depmod=kmod cpio=cpio xz=xz-utils ip=iproute2
busybox=$("$debian" unpack bookworm busybox-static)
for name in "${kernels[@]}"; do
    fetch_kernel "$name"
done

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT
results=() exit_status=0 qemu=(qemu-system-x86_64) devices=()
choose_command test
for name in "${kernels[@]}"; do
    run_guest "$name"
done
if [ -n "$nics" ]; then
    fetch_kernel "$nic_kernel"
    test_nic=$(build_test_nic)
    add_emulated_nics
    [ -n "$cpus" ] || icount=yes
    choose_command nic
    run_guest "$nic_kernel" nics
fi
printf '%s\n' "${results[@]}"
exit "$exit_status"
