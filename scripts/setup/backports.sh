# shellcheck shell=bash
# Finding a kernel's packages in Debian's backports. The caller holds the cache's lock.
# shellcheck source=scripts/setup/cache.sh
. "$(dirname "${BASH_SOURCE[0]}")/cache.sh"

update_package_lists() {
    [ -z "${APT_CONFIG:-}" ] || return 0
    export APT_CONFIG=$SYSROOT/apt.conf
    printf 'Dir "%s";\nAPT::Sandbox::User "%s";\n' "$SYSROOT" "$(id -un)" >"$APT_CONFIG"
    progress "Reading Debian's package lists"
    quietly apt-get update
}

versions_of() { apt-cache madison "$1" | awk '{ print $3 }'; }

# Prints the package version at which a release's image, headers and source all exist.
complete_version() {
    local version
    version=$(versions_of "linux-headers-$1" | head -n 1)
    [ -n "$version" ] && [ -n "$(versions_of "linux-binary-unsigned-$1")" ] &&
        versions_of "$(source_package "$1")" | grep -Fx "$version"
}
