# shellcheck shell=bash
# What every script starts from. The scripts never leave the caller's folder on the way to the
# program, so relative paths in flags keep their meaning, and only results reach standard output.
set -euo pipefail

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
may_install=true
arguments=()

say() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
}

# fail STATUS MESSAGE
fail() {
    say "error: $2"
    exit "$1"
}

has_command() {
    command -v "$1" >/dev/null
}

# Takes --no-install for itself and leaves the rest in `arguments`.
read_arguments() {
    local word
    for word in "$@"; do
        case $word in
        --no[-_]install) may_install=false ;;
        *) arguments+=("$word") ;;
        esac
    done
}

# shellcheck source=scripts/packages.sh
source "$root/scripts/packages.sh"
# shellcheck source=scripts/build.sh
source "$root/scripts/build.sh"
