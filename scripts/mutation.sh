# shellcheck shell=bash
# Breaks the core in a copy of the tree, so that the product needs no switches for it. Sourcing this
# makes the copy and enters it. One script at a time may use it.
# shellcheck source=scripts/setup/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/setup/common.sh"

mkdir -p "$REPO/target/mutants"
cd "$REPO/target/mutants" || exit
exec 8>lock
flock 8
rm -rf tree
mkdir tree
cp -r "$REPO"/{.cargo,Cargo.toml,Cargo.lock,examples,kmod,tests,userspace} tree
export CARGO_TARGET_DIR=$PWD/target RUST_BACKTRACE=0
# A mutant differs from the last in two functions.
export CARGO_INCREMENTAL=1 CARGO_PROFILE_RELEASE_CODEGEN_UNITS=256
cd tree || exit

# What else to build than its programs.
targets=()

# build_mutant PACKAGE [FILE ORIGINAL REPLACEMENT]...
# Builds a package into $CARGO_TARGET_DIR/release, with these edits. Files are named from kmod/core.
build_mutant() {
    local package=$1 file source
    local -A intact=()
    shift
    while [ $# -gt 0 ]; do
        file=kmod/core/$1
        source=$(<"$file")
        [[ $source == *"$2"* ]] || die "$file no longer has: $2"
        : "${intact[$file]:=$source}"
        printf '%s\n' "${source/"$2"/"$3"}" >"$file"
        shift 3
    done
    quietly cargo build --release -p "$package" "${targets[@]}" || die "the mutant of ${!intact[*]} does not build"
    for file in "${!intact[@]}"; do
        printf '%s\n' "${intact[$file]}" >"$file"
    done
}
