#!/usr/bin/env bash
# Unpacks packages of any Debian suite into a cache. It installs nothing and needs no root.
#
#   debian.sh unpack SUITE PACKAGE...   prints the directory that holds their files
#   debian.sh depends SUITE PACKAGE     prints the names of what its newest version depends on
#
# SUITE may name an architecture other than this machine's, as in bookworm/arm64.
# What is unpacked stays as it is; delete the cache to get newer versions.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=scripts/packages.sh
. "$(dirname "${BASH_SOURCE[0]}")/packages.sh"

[ $# -ge 3 ] || die "usage: debian.sh unpack|depends SUITE PACKAGE..."
action=$1 suite=${2%/*} shelf=${2/\//-} architecture=
[[ $2 != */* ]] || architecture=${2#*/}
shift 2
state=$cache/apt/$shelf
keyring=/usr/share/keyrings/debian-archive-keyring.gpg

# The system's own mirror for the suite. Security updates have an archive of their own.
mirror() {
    local release found
    release=$(debian_release)
    [[ $suite != *-security ]] || release+=-security
    # The origin is known only once the system's lists have been fetched.
    # shellcheck disable=SC2016 # apt expands it
    found=$(apt-get indextargets --format '$(REPO_URI)' "Release: $release" "Origin: Debian"
        apt-get indextargets --format '$(REPO_URI)' --no-release-info "Release: $release" \
            "Component: main")
    [ -n "$found" ] || die "cannot fetch from $suite: apt has no source for Debian $release"
    echo "${found%%$'\n'*}"
}

# Keeps the system's proxy settings, but none of its sources, pins, state or hooks.
configure() {
    local uri
    uri=$(mirror)
    mkdir -p "$state"/{lists/partial,cache/archives/partial,empty}
    : >"$state/status"
    echo "deb [signed-by=$keyring] $uri $suite main" >"$state/sources.list"
    cat >"$state/apt.conf" <<END
Dir::Etc::SourceList "$state/sources.list";
Dir::Etc::SourceParts "$state/empty";
Dir::Etc::Preferences "$state/empty/none";
Dir::Etc::PreferencesParts "$state/empty";
Dir::State::Lists "$state/lists";
Dir::State::status "$state/status";
Dir::Cache "$state/cache";
APT::Default-Release "";
APT::Sandbox::User "$(id -un)";
Acquire::Languages "none";
Acquire::Retries "1";
Acquire::http::Timeout "20";
#clear APT::Architectures;
#clear APT::Update;
#clear Acquire::IndexTargets::deb::DEP-11;
END
    [ -z "$architecture" ] ||
        printf 'APT::%s "%s";\n' Architecture "$architecture" Architectures:: "$architecture" \
            >>"$state/apt.conf"
}

# Lists older than an hour may name files that the archive has dropped.
refresh_lists() {
    [ -z "$(find "$state/updated" -mmin -60 2>/dev/null)" ] || return 0
    [ -z "${WHYLATE_NO_INSTALL:-}" ] || die "not fetching from $suite: WHYLATE_NO_INSTALL is set"
    configure
    apt-get -c "$state/apt.conf" -qq --error-on=any update >&2 ||
        die "cannot fetch the package list of $suite"
    touch "$state/updated"
}

depends() {
    refresh_lists
    apt-cache -c "$state/apt.conf" --no-all-versions show "$1" | sed -n 's/^Depends: //p' |
        tr , '\n' | awk '{ print $1 }'
}

unpack() {
    local directory archive
    directory=$cache/packages/$shelf/$1-$(echo "$*" | cksum | cut -d ' ' -f 1)
    if [ ! -d "$directory" ]; then
        [ -z "${WHYLATE_NO_INSTALL:-}" ] || die "not fetching $* from $suite: WHYLATE_NO_INSTALL is set"
        say "unpacking $* from $shelf into $cache"
        refresh_lists
        # An interrupted run must not leave a directory that looks whole.
        rm -rf "$directory.partial"
        mkdir -p "$directory.partial"
        (cd "$directory.partial" && apt-get -c "$state/apt.conf" -qq download "$@" >&2) ||
            die "cannot download $* from $suite"
        for archive in "$directory.partial"/*.deb; do
            dpkg -x "$archive" "$directory.partial"
            rm "$archive"
        done
        mv "$directory.partial" "$directory"
    fi
    echo "$directory"
}

if ! have apt-get || [ ! -r "$keyring" ]; then
    die "cannot fetch from $suite: that needs apt and debian-archive-keyring"
fi
mkdir -p "$state"
exec 9>"$state/lock"
flock 9
case $action in
unpack) unpack "$@" ;;
depends) depends "$1" ;;
*) die "unknown action '$action'; use unpack or depends" ;;
esac
