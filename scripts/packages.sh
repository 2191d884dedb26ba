# shellcheck shell=bash
# Finds what ./dev lacks, and installs it from Debian where it may.

say() {
    echo "dev: $*" >&2
}

die() {
    say "$@"
    exit 1
}

# have THING: a program, or a C header.
have() {
    case $1 in
    *.h) echo "#include <$1>" | cc -x c -M - >/dev/null 2>&1 ;;
    *) PATH=$PATH:/usr/sbin:/sbin command -v "$1" >/dev/null ;;
    esac
}

# missing_packages THING=PACKAGE...
missing_packages() {
    local pair
    for pair in "$@"; do
        have "${pair%=*}" || echo "${pair#*=}"
    done | sort -u | xargs
}

install_packages() {
    local as_root=()
    if [ -n "${WHYLATE_NO_INSTALL:-}" ] || ! have apt-get; then
        return 1
    elif [ "$(id -u)" != 0 ]; then
        have sudo && sudo -n true 2>/dev/null || return 1
        as_root=(sudo -n)
    fi
    say "installing Debian packages: $*"
    # One unreachable source fails the update, though the others may have all that is needed.
    "${as_root[@]}" apt-get update -qq >&2 || true
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "$@" >&2 </dev/null
}

# provide THING=PACKAGE...: prints the packages that are still missing afterwards.
provide() {
    local packages
    read -ra packages <<<"$(missing_packages "$@")"
    if [ ${#packages[@]} -gt 0 ]; then
        install_packages "${packages[@]}" || true
        missing_packages "$@"
    fi
}

# need THING=PACKAGE...: stops without them.
need() {
    local missing
    missing=$(provide "$@")
    [ -z "$missing" ] || die "missing: $missing. On Debian: sudo apt-get install $missing"
}

# want THING=PACKAGE...: goes on without them, except in CI.
want() {
    local missing
    [ -z "${CI:-}" ] || need "$@"
    missing=$(provide "$@")
    [ -z "$missing" ] || say "going on without: $missing. On Debian: sudo apt-get install $missing"
}
