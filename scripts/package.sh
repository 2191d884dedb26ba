#!/usr/bin/env bash
# Makes the .deb and the tarball from a finished build. Run it through ./dev package, which builds.
#
#   package.sh BUILD_DIRECTORY OUTPUT_DIRECTORY
set -euo pipefail
shopt -s inherit_errexit
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=scripts/packages.sh
. "$root/scripts/packages.sh"

[ $# = 2 ] || die "usage: package.sh BUILD_DIRECTORY OUTPUT_DIRECTORY"
build=$(realpath "$1") dist=$(realpath -m "$2")

cached() {
    sed -n "s/^$1:[A-Z]*=//p" "$build/CMakeCache.txt"
}

# Symbols stay, so that whylate's own frames have names in stacks.
strip_debug() {
    "$(cached CMAKE_STRIP)" --strip-debug "$@"
}

# add_notices DIRECTORY LIBRARY...: the copyright file of the Debian package of each LIBRARY that
# CMake found. It is in the same tree as the library, installed or unpacked.
add_notices() {
    local library path
    cp "$root/packaging/THIRD-PARTY" "$1/"
    for library in "${@:2}"; do
        path=$(cached "${library%=*}")
        path=${path%/usr/lib/*}/usr/share/doc/${library#*=}/copyright
        [ -f "$path" ] || path=/usr/share/doc/${library#*=}/copyright
        [ ! -f "$path" ] || cp "$path" "$1/LICENSES/${library#*=}.txt"
    done
}

make_tarball() {
    local name=whylate-$version-linux-$machine tree
    tree=$work/$name
    mkdir "$tree"
    strip_debug -o "$tree/whylate" "$build/bin/whylate_standalone"
    cp -r "$root"/{LICENSE,LICENSES} "$tree/"
    add_notices "$tree" "${linked[@]}" MICROHTTPD_ARCHIVE=libmicrohttpd-dev LIBC=libc6
    cp /usr/share/common-licenses/{LGPL-2.1,LGPL-3,GPL-3} "$tree/LICENSES/"
    tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" \
        -cf - "$name" | gzip -n >"$dist/$name.tar.gz"
    echo "$dist/$name.tar.gz"
}

# lay_out TREE: CMake's install, and what Debian does otherwise.
lay_out() {
    local share=$1/usr/share
    DESTDIR=$1 cmake --install "$build" >/dev/null
    strip_debug "$1/usr/bin/whylate" "$1"/usr/lib/*/libwhylate.{so.*.*,a}
    gzip -9n "$share"/man/man1/*
    mv "$share/zsh/site-functions" "$share/zsh/vendor-completions"
    add_notices "$share/doc/whylate" "${linked[@]}"
    cat "$root/LICENSE" <(echo) "$root/packaging/THIRD-PARTY" >"$share/doc/whylate/copyright"
    install -Dm644 "$root/packaging/debian/default" "$1/etc/default/whylate"
    install -Dm644 -t "$1/usr/lib/systemd/system" "$root/packaging/monitor/whylate-monitor.service"
}

# shared_dependencies FILE...: dpkg-shlibdeps insists on a source package around it.
shared_dependencies() {
    local cross=/usr/$machine-linux-gnu/lib
    [ "$machine" = "$(uname -m)" ] || set -- "-l$cross" "$@"
    mkdir "$work/debian"
    : >"$work/debian/control"
    (cd "$work" && DEB_HOST_ARCH=$architecture dpkg-shlibdeps -O "$@") |
        sed "s/^shlibs:Depends=//; s/:$architecture//g"
}

make_deb() {
    local tree=$work/deb file=$dist/whylate_${version}_$architecture.deb size depends
    lay_out "$tree"
    size=$(du -sk --apparent-size "$tree" | cut -f 1)
    mkdir "$tree/DEBIAN"
    depends=$(shared_dependencies "$tree/usr/bin/whylate" "$tree"/usr/lib/*/libwhylate.so.*.*)
    install -m755 "$root"/packaging/debian/{postinst,prerm,postrm} "$tree/DEBIAN/"
    install -m644 "$root"/packaging/debian/{conffiles,triggers} "$tree/DEBIAN/"
    echo "libwhylate 1 whylate (>= $version)" >"$tree/DEBIAN/shlibs"
    sed -e "s/@version@/$version/; s/@architecture@/$architecture/; s/@size@/$size/" \
        -e "s/@depends@/${depends//\//\\/}/" \
        -e "s/@maintainer@/${DEBFULLNAME:-The whylate authors}${DEBEMAIL:+ <$DEBEMAIL>}/" \
        "$root/packaging/debian/control" >"$tree/DEBIAN/control"
    (cd "$tree" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
    dpkg-deb --root-owner-group --build "$tree" "$file" >/dev/null
    echo "$file"
}

version=$(cached CMAKE_PROJECT_VERSION)
case $(readelf -h "$build/bin/whylate") in
*X86-64*) machine=x86_64 architecture=amd64 ;;
*AArch64*) machine=aarch64 architecture=arm64 ;;
*) die "packages are made for x86-64 and arm64 only; elsewhere, use cmake --install" ;;
esac
linked=(LIBBPF_LIBRARY=libbpf-dev LIBELF_LIBRARY=libelf-dev IMPORT_PCAP_LIBRARY=libpcap0.8-dev
    LIBZ_LIBRARY=zlib1g-dev IMPORT_ZSTD_LIBRARY=libzstd-dev LIBIBERTY_LIBRARY=libiberty-dev
    LIBLZMA_LIBRARY=liblzma-dev
    NGHTTP2_LIBRARY=libnghttp2-dev)
# A build goes on without a library, but a package must not quietly lack a command.
for part in "${linked[@]}" BPF_CLANG=clang LIBDW_LIBRARY=libdw-dev \
    MICROHTTPD_ARCHIVE=libmicrohttpd-dev; do
    [ -f "$(cached "${part%=*}")" ] || die "a package needs every part; install ${part#*=}"
done
[ -d "$build/html/package" ] || say "uPlot is missing, so this package's HTML reports have no charts"

: "${SOURCE_DATE_EPOCH:=$(git -C "$root" log -1 --format=%ct 2>/dev/null || date +%s)}"
export SOURCE_DATE_EPOCH
umask 022
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$dist"
make_deb
make_tarball
