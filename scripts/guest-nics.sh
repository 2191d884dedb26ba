# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154 # shares its variables with guests.sh
# The NICs of a guest that tests hardware stamps.

nic_kernel=6.12
nic_headers_suite=bookworm-security

# Prints the path of tests/guests/nic/test_nic.c as a module for the guest's kernel.
build_test_nic() {
    local source=$root/tests/guests/nic/test_nic.c release parts files directory
    release=$(ls "$cache/kernels/$nic_kernel/lib/modules")
    directory=$cache/test_nic/$release-$(cksum <"$source" | cut -d ' ' -f 1)
    if [ ! -f "$directory/test_nic.ko" ]; then
        need make=make gcc-12=gcc-12
        mapfile -t parts < <("$debian" depends "$nic_headers_suite" "linux-headers-$release" |
            grep -E '^linux-(headers|kbuild)-')
        [ ${#parts[@]} -gt 0 ] ||
            die "Debian no longer has the headers of $release; delete $cache to get a newer kernel"
        files=$("$debian" unpack "$nic_headers_suite" "linux-headers-$release" "${parts[@]}")
        sed -i "s| /usr/src/| $files/usr/src/|" "$files/usr/src/linux-headers-$release/Makefile"
        mkdir -p "$directory"
        cp "$source" "$directory"
        echo "obj-m := test_nic.o" >"$directory/Kbuild"
        make -s -C "$files/usr/src/linux-headers-$release" M="$directory" CC=gcc-12 \
            CONFIG_DEBUG_INFO_BTF_MODULES= modules >&2 || die "cannot build the test NIC"
    fi
    echo "$directory/test_nic.ko"
}

# Sets `qemu` and `devices`. Debian 12's own QEMU has no igb.
add_emulated_nics() {
    local files model end wire=0 port=0
    files=$("$debian" unpack bookworm-backports qemu-system-x86 qemu-system-common qemu-system-data)
    qemu=(env QEMU_MODULE_DIR="$files/usr/lib/x86_64-linux-gnu/qemu"
        "$files/usr/bin/qemu-system-x86_64" -L "$files/usr/share/qemu" -L /usr/share/seabios)
    for model in igb e1000e; do
        wire=$((wire + 1))
        for end in a b; do
            port=$((port + 1))
            devices+=(-netdev "hubport,id=$model$end,hubid=$wire"
                -device "pcie-root-port,id=port$port,chassis=$port"
                -device "$model,netdev=$model$end,bus=port$port,romfile=")
        done
    done
}
