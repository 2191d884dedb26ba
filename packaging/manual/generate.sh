#!/bin/sh
# Writes man pages and shell completions from the program's own --help.
#
#   generate.sh DIRECTORY [EMULATOR...] PROGRAM
set -eu
here=$(dirname "$0")
directory=$1
shift

# Prints the help of every command, and of those inside it, as in "sched audit|run|compare".
all_help() {
    overview=$("$@" --help)
    printf '@\n%s\n' "$overview"
    for command in $(printf '%s\n' "$overview" | awk '/^  [a-z]/ { print $1 }'); do
        help=$("$@" "$command" --help)
        printf '@ %s\n%s\n' "$command" "$help"
        for inner in $(printf '%s\n' "$help" |
            awk 'NR == 1 && $4 ~ /^[a-z]+(\|[a-z]+)+$/ { gsub(/\|/, " ", $4); print $4 }'); do
            echo "@ $command $inner"
            "$@" "$command" "$inner" --help
        done
    done
}

version=$("$@" --version)
rm -rf "$directory/man1"
mkdir -p "$directory/man1"
all_help "$@" >"$directory/help.txt"
awk -v directory="$directory/man1" -v version="$version" -f "$here/help.awk" -f "$here/man.awk" \
    "$directory/help.txt"
awk -f "$here/help.awk" -f "$here/bash.awk" "$directory/help.txt" |
    cat "$here/completion.bash" - >"$directory/whylate.bash"
awk -f "$here/help.awk" -f "$here/zsh.awk" "$directory/help.txt" >"$directory/_whylate"
