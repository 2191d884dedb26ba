# shellcheck shell=bash
# What a cross build for arm64 needs. Its libraries are unpacked into the cache, not installed.

# Sets arm64_options to CMake's options.
prepare_arm64() {
    local scripts libraries libbpf
    scripts=$(dirname "${BASH_SOURCE[0]}")
    need make=make cmake=cmake clang=clang aarch64-linux-gnu-gcc=gcc-aarch64-linux-gnu \
        '/usr/aarch64-linux-gnu/include/stdio.h*=libc6-dev-arm64-cross' qemu-aarch64=qemu-user
    libraries=$("$scripts/debian.sh" unpack "$(debian_release)/arm64" libelf-dev libdw-dev \
        libiberty-dev zlib1g-dev libzstd-dev libpcap0.8-dev libmicrohttpd-dev libcmocka-dev \
        liblzma-dev libcmocka0 libnghttp2-dev)
    libbpf=$(debian_release)
    [ "$libbpf" != bookworm ] || libbpf+=-backports
    libbpf=$("$scripts/debian.sh" unpack "$libbpf/arm64" libbpf-dev)
    # shellcheck disable=SC2034 # used by the script that includes this one
    arm64_options=(-DCMAKE_TOOLCHAIN_FILE="$scripts/../cmake/arm64.toolchain.cmake"
        -DCMAKE_INSTALL_LIBDIR=lib/aarch64-linux-gnu
        -DWHYLATE_ARM64_ROOT="$libraries" -DWHYLATE_LIBBPF_ROOT="$libbpf/usr")
}
