# Everything runs in a cached toolchain, which the first use installs. See docs/contributing.md.
# Cargo and Kbuild count their own jobs, and would complain of this make's.
TOOLCHAIN := env -u MAKEFLAGS scripts/toolchain
CARGO := $(TOOLCHAIN) cargo
STOCK_MODULE = $(TOOLCHAIN) bash -ec \
	'kernel=$$(scripts/setup/kernel); scripts/build-module "$$kernel/build" "$$@"' module

.PHONY: demo module tools packages lab-image test test-programs lint lint-crates lint-module test-host test-guests test-long test-install test-kernels test-watchdogs test-upgrade debug-image test-debug soak overload chaos endurance bench seeds replay orb-seeds orb-replay mutants model fuzz clean

demo:
	@scripts/lab demo

# With KDIR, for that kernel and with the host's compiler. Without, for the lab's stock kernel.
module:
ifdef KDIR
	@scripts/build-module "$(KDIR)" target/module
else
	@$(STOCK_MODULE) target/module
endif
	@echo "Built target/module/hidra.ko"

# With the whole workspace selected, cargo builds nothing again for other features.
TOOLS := hidractl hidrad hidra-kv hidra-traffic lab lab-agent
tools:
	@$(CARGO) build --release --workspace $(addprefix --bin=,$(TOOLS))

packages: TOOLS := hidractl hidrad hidra-kv hidra-idl
packages: tools
	@$(TOOLCHAIN) scripts/packages $(TOOLS)

# The kernel's tree and the crates each keep about one processor busy.
lab-image:
	@scripts/setup/sysroot
	@$(MAKE) --no-print-directory -j2 module tools
	@$(TOOLCHAIN) scripts/setup/guest-image

# The crates are built while the kernel's tree is prepared, and the host's tests run beside the guests'.
test:
	@scripts/setup/sysroot
	@$(MAKE) --no-print-directory -j3 lint module test-programs
	@$(MAKE) --no-print-directory test-guests BESIDE=test-host

test-programs:
	$(CARGO) test --release --workspace --no-run

lint: lint-crates lint-module

lint-crates:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --release --workspace --all-targets -- -D warnings
	$(TOOLCHAIN) shellcheck -x $$(grep -rlE '^(#!.*sh$$|# shellcheck shell)' .ci packaging scripts tests examples)
	$(TOOLCHAIN) scripts/header --check

lint-module:
	$(TOOLCHAIN) rustfmt --check --edition 2021 kmod/module.rs
	@$(STOCK_MODULE) target/module-clippy CLIPPY=1 KRUSTFLAGS=-Dwarnings KCFLAGS=-Werror

# The daemon's tests mostly wait, so more of them run at once than there are processors.
test-host:
	$(CARGO) test --release --workspace --exclude hidra-lab --exclude hidra-guest-tests --exclude hidra-chaos --exclude hidra-manual -- --test-threads 6

# Suites run two at a time, but for those that load the guests and must see no view change.
GUEST_SUITES := $(basename $(notdir $(wildcard tests/guest/tests/*.rs tests/lab/tests/*.rs))) chaos manual
SOLITARY_SUITES := flood transport
# The longest start first, so that none is left running alone.
EARLY_SUITES := conformance tutorial chaos manual elect failures ports reload steps
# These wait out watchdogs, stalls and quarantines, which `test` has no time for.
LONG_SUITES := abuse exclusions fencing machines successors two_links two_nodes
LATE_SUITES := $(filter-out $(EARLY_SUITES) $(SOLITARY_SUITES) $(LONG_SUITES),$(GUEST_SUITES))

test-guests: lab-image test-programs
	$(CARGO) test --release --workspace --lib --bin soak
	@$(MAKE) --no-print-directory -j2 --output-sync \
		$(BESIDE) $(addprefix suite-,$(EARLY_SUITES) $(LATE_SUITES))
	@$(MAKE) --no-print-directory -j1 $(addprefix suite-,$(SOLITARY_SUITES))

test-long: lab-image
	@$(MAKE) --no-print-directory -j1 --keep-going $(addprefix suite-,$(LONG_SUITES))

# It shows each command as it ends, since a guest takes long over some.
test-install: export RUST_TEST_NOCAPTURE := 1
test-install: lab-image
	@$(MAKE) --no-print-directory packages suite-cargo
	@scripts/setup/debian-disk
	@rm -f target/debian-installed.disk
	@$(MAKE) --no-print-directory suite-install

# The module on the older series that it supports.
test-kernels: export HIDRA_KERNEL_SERIES := 7.2
test-kernels: export HIDRA_LAB_IMAGE := $(CURDIR)/target/lab-7.2
test-kernels: tools
	@$(STOCK_MODULE) target/module-7.2
	@$(TOOLCHAIN) scripts/setup/guest-image "" target/module-7.2 target/lab-7.2
	@$(MAKE) --no-print-directory -j1 suite-failures suite-messages

# Intel's and IPMI's watchdogs, whose drivers the cloud kernel lacks.
test-watchdogs: export HIDRA_KERNEL_FLAVOUR := amd64
test-watchdogs: export HIDRA_LAB_IMAGE := $(CURDIR)/target/lab-amd64
test-watchdogs: export EXTRA_MODULES := ext4 lpc_ich iTCO_wdt ipmi_si ipmi_watchdog
test-watchdogs: tools
	@$(STOCK_MODULE) target/module-amd64
	@$(TOOLCHAIN) scripts/setup/guest-image "" target/module-amd64 target/lab-amd64
	@$(MAKE) --no-print-directory suite-drivers

# From the last release, which is built from the history, to this tree.
RELEASE := 21b45b8
test-upgrade: export HIDRA_RELEASE_TREE := $(CURDIR)/target/release-$(RELEASE)
test-upgrade: lab-image
	@scripts/setup/release $(RELEASE) "$(HIDRA_RELEASE_TREE)"
	@$(MAKE) --no-print-directory suite-upgrade

suite-%:
	$(CARGO) test --release --workspace --test $*

# The guests' suites on a kernel with KASAN, lockdep and kmemleak. See docs/debug-kernel.md.
SUITES ?= $(basename $(notdir $(wildcard tests/guest/tests/*.rs))) injection

debug-image: tools
	@$(TOOLCHAIN) bash -ec 'kernel=$$(scripts/setup/debug-kernel); \
		scripts/build-module "$$kernel/build" target/module-debug CC=clang; \
		scripts/setup/guest-image "$$kernel" target/module-debug target/lab-debug'

test-debug: export HIDRA_LAB_IMAGE := $(CURDIR)/target/lab-debug
test-debug: export HIDRA_LAB_SLOWDOWN ?= 4
test-debug: export HIDRA_LAB_EXTRA_MIB := 512
test-debug: export HIDRA_SCAN_FOR_LEAKS := 1
# A cache with checks has no sheaves, whose stale pointers would hide a leak from kmemleak.
test-debug: export HIDRA_LAB_KERNEL_ARGS += slub_debug=Z,kmalloc-*
test-debug: debug-image
	@$(MAKE) --no-print-directory -j1 --keep-going $(addprefix suite-,$(SUITES))

# Longer than `test` has time for.
SEEDS ?= 100000
seeds:
	$(CARGO) run --release --bin hidra-sim -- run $(SEEDS)

# Each takes DURATION=10m and the like. The soak also takes SEED, LEASE and SABOTAGE.
soak overload: lab-image
	@$(CARGO) run --quiet --release --bin $@ -- $(DURATION:%=--duration %) \
		$(SEED:%=--seed %) $(LEASE:%=--lease %) $(SABOTAGE:%=--sabotage %)

replay:
	$(CARGO) run --release --bin hidra-sim -- replay $(SEED)

ORB_SEEDS ?= 50000
WORKLOAD ?= objects
orb-seeds:
	$(CARGO) run --release --bin hidra-orb-sim -- run $(ORB_SEEDS) --workload $(WORKLOAD)

orb-replay:
	$(CARGO) run --release --bin hidra-orb-sim -- replay $(SEED) --workload $(WORKLOAD)

# It takes OPERATIONS, FAULTS, POWER_CUTS, SEED and SABOTAGE. See docs/verification.md.
chaos: lab-image
	@$(CARGO) run --quiet --release --bin hidra-chaos -- $(OPERATIONS:%=--operations %) \
		$(FAULTS:%=--faults %) $(POWER_CUTS:%=--power-cuts %) $(SEED:%=--seed %) $(SABOTAGE:%=--sabotage %)

# ONLY names the benchmarks to run, with commas between them.
bench: TOOLS += hidra-bench hidra-probe
bench:
	@scripts/setup/sysroot
	@$(MAKE) --no-print-directory -j2 module tools TOOLS="$(TOOLS)"
	@$(TOOLCHAIN) scripts/bench $(ONLY:%=--only %)

# ONLY names the parts to run, likewise. KEYS, OVERWRITES and OBJECTS set their sizes.
endurance:
	$(CARGO) run --release --bin endurance -- $(ONLY:%=--only %) $(KEYS:%=--keys %) \
		$(OVERWRITES:%=--overwrites %) $(OBJECTS:%=--objects %)

mutants:
	$(TOOLCHAIN) scripts/mutants

# See docs/verification.md for both.
model:
	$(CARGO) run --release --bin hidra-model
	$(TOOLCHAIN) scripts/model-mutants

FUZZ_SECONDS ?= 120
fuzz:
	$(TOOLCHAIN) scripts/fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)

clean:
	rm -rf target
