# shellcheck shell=bash
# Finds what ./dev lacks, and installs it from Debian where it may.

# shellcheck disable=SC2034 # used by the scripts that include this one
cache=${XDG_CACHE_HOME:-$HOME/.cache}/whylate

say() {
    echo "dev: $*" >&2
}

die() {
    say "$@"
    exit 1
}

debian_release() {
    sed -n 's/^VERSION_CODENAME=//p' /etc/os-release
}

# have THING: a program, a pattern for a program's path, or a C header.
have() {
    case $1 in
    *\**) compgen -G "$1" >/dev/null ;;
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

# Debian starts a server as it installs it, and at every boot. The tests start their own, so the
# packages' scripts find programs that do nothing in place of those that start or set up a server.
install_without_services() {
    local idle program service before result=0
    idle=$(mktemp -d)
    for program in invoke-rc.d deb-systemd-invoke pg_createcluster; do
        ln -s /bin/true "$idle/$program"
    done
    before=$(compgen -G '/etc/init.d/*' || true)
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -o "DPkg::Path=$idle:/usr/sbin:/usr/bin:/sbin:/bin" \
        install -y -qq --no-install-recommends "$@" >&2 </dev/null || result=1
    rm -r "$idle"
    for service in nginx postgresql redis-server prometheus; do
        if [ -e "/etc/init.d/$service" ] && ! grep -qxF "/etc/init.d/$service" <<<"$before"; then
            "${as_root[@]}" /usr/sbin/update-rc.d "$service" disable >&2 ||
                say "$service will start at boot. To prevent it: sudo systemctl disable $service"
        fi
    done
    return "$result"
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
    install_without_services "$@"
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
