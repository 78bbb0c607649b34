# shellcheck shell=bash
# Shared by every script: where things are, and how to talk to the user.
set -euo pipefail

REPO=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
export HIDRA_CACHE=${HIDRA_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/hidra}
# Named after its package list, so that editing the list builds a new one.
SYSROOT=$HIDRA_CACHE/sysroot-$(sha256sum <"$REPO/scripts/setup/packages" | cut -c1-8)
export REPO SYSROOT

progress() { printf '==> %s\n' "$*" >&2; }

die() {
    printf 'error: %s\n' "$1" >&2
    shift
    [ $# -eq 0 ] || printf '       %s\n' "$@" >&2
    exit 1
}

# Runs a noisy command, with a dot a second while it works and its last lines if it fails.
quietly() {
    local log ticker status
    log=$(mktemp)
    while sleep 1 && kill -0 $$ 2>/dev/null; do printf . >&2; done >&2 &
    ticker=$!
    # Not `|| status=$?`, which would switch `set -e` off inside a function.
    set +e
    (
        set -e
        "$@"
    ) >"$log" 2>&1
    status=$?
    set -e
    kill "$ticker"
    echo >&2
    [ "$status" -eq 0 ] || tail -n 40 "$log" >&2
    rm "$log"
    return "$status"
}

# Holds a lock until this script ends, so that two builds can share the cache.
lock_cache() {
    mkdir -p "$HIDRA_CACHE"
    exec 9>"$HIDRA_CACHE/lock"
    flock 9
}
