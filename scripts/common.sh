# shellcheck shell=bash
# What the scripts share. Each one sources this, and then works from the top of the repository.
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.."

# Programs that no package provides are kept here, and come last on PATH: the user's own win.
tools=${XDG_CACHE_HOME:-$HOME/.cache}/troupe
export PATH=$PATH:$tools/bin:/usr/sbin:/sbin

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

have() {
    [[ -x $(command -v "$1") ]]
}

# as_root [NAME=VALUE]... COMMAND...
as_root() {
    if ((EUID == 0)); then
        env "$@"
    elif have sudo; then
        sudo env "$@"
    else
        fail "this step needs root, and sudo is not installed: run it as root"
    fi
}
