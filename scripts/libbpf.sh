# shellcheck shell=bash
# Chooses the libbpf to link. Before 1.4, a sched_ext scheduler outlives the program that loaded it.

system_libbpf_is_recent() {
    [ "$(cc -print-file-name=libbpf.a)" != libbpf.a ] && cc -x c -E - >/dev/null 2>&1 <<'END'
#include <bpf/libbpf_version.h>
#if LIBBPF_MAJOR_VERSION * 100 + LIBBPF_MINOR_VERSION < 104
#error
#endif
END
}

# Prints the prefix that holds include/bpf, or nothing for the system's own.
find_libbpf() {
    local unpacked
    # Without clang there is no tracer to link it to.
    grep -qE '^clang(-[0-9]+)?$' <<<"$(compgen -c clang)" || return 0
    ! system_libbpf_is_recent || return 0
    if [ "$(debian_release)" = bookworm ] && unpacked=$(
        "$(dirname "${BASH_SOURCE[0]}")/debian.sh" unpack bookworm-backports libbpf-dev
    ); then
        echo "$unpacked/usr"
        return
    fi
    want bpf/libbpf.h=libbpf-dev
    if have bpf/libbpf.h && ! system_libbpf_is_recent; then
        say "found no static libbpf 1.4 or newer; using the system's, which traces if it is 1.1 or newer"
    fi
}
