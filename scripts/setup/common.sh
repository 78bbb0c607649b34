# shellcheck shell=bash
# Shared by every script: where the source is, and how to talk to the user.
set -euo pipefail

REPO=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
export REPO

progress() { printf '==> %s\n' "$*" >&2; }

die() {
    printf 'error: %s\n' "$1" >&2
    shift
    [ $# -eq 0 ] || printf '       %s\n' "$@" >&2
    exit 1
}

as_root() { if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi; }

# The Debian package with the source of a kernel release.
source_package() { echo "linux-source-$(grep -oE '^[0-9]+\.[0-9]+' <<<"$1")"; }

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
