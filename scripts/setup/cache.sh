# shellcheck shell=bash
# Where the toolchain and the kernels are kept.
# shellcheck source=scripts/setup/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"

export HIDRA_CACHE=${HIDRA_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/hidra}
# Named after its package list, so that editing the list builds a new one.
SYSROOT=$HIDRA_CACHE/sysroot-$(sha256sum <"$REPO/scripts/setup/packages" | cut -c1-8)
export SYSROOT

# Holds a lock until this script ends, so that two builds can share the cache.
lock_cache() {
    mkdir -p "$HIDRA_CACHE"
    exec 9>"$HIDRA_CACHE/lock"
    flock 9
}
