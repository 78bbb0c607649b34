# Everything runs in a cached toolchain, which the first use installs. See docs/contributing.md.
# Cargo and Kbuild count their own jobs, and would complain of this make's.
TOOLCHAIN := env -u MAKEFLAGS -u MFLAGS scripts/toolchain
CARGO := $(TOOLCHAIN) cargo
TEST := $(CARGO) test --release --workspace
SUBMAKE = $(MAKE) --no-print-directory
STOCK_MODULE = $(TOOLCHAIN) bash -ec \
	'kernel=$$(scripts/setup/kernel); scripts/build-module "$$kernel/build" "$$@"' module
# User-Mode Linux is an ordinary program, and its loader knows only the relocations of one.
NATIVE_FLAGS := ARCH=um KRUSTFLAGS="-Crelocation-model=static -Ccode-model=large -Zplt=yes"

.PHONY: demo module native-module bench-module debug-module tools packages images lab-image native-image test test-programs lint lint-crates lint-module test-host test-lab test-guests test-long test-stock test-shared test-solitary test-emulated test-etcd test-services test-corosync test-install test-kernels test-watchdogs test-upgrade debug-image test-debug soak overload chaos endurance bench seeds replay orb-seeds orb-replay mutants model fuzz clean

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
TOOLS := hidractl hidrad hidra-corosync hidra-kv hidra-traffic lab lab-agent
tools:
	@$(CARGO) build --release --workspace $(addprefix --bin=,$(TOOLS))

packages bench: export HIDRA_LTO := 1
PACKAGED := hidractl hidrad hidra-corosync hidra-kv hidra-idl
packages: TOOLS := $(PACKAGED)
packages: tools
	@$(TOOLCHAIN) scripts/packages $(TOOLS)

native-module bench-module: %-module:
	@$(TOOLCHAIN) bash -ec 'kernel=$$(scripts/setup/native-kernel $*); \
		scripts/build-module "$$kernel/build" target/module-$* $(NATIVE_FLAGS)'

debug-module:
	@$(TOOLCHAIN) bash -ec 'kernel=$$(scripts/setup/native-kernel debug); \
		scripts/build-module "$$kernel/build" target/module-debug $(NATIVE_FLAGS) CC=clang \
		KCFLAGS=-Wno-null-pointer-arithmetic'

# What the guests boot: on QEMU, natively, and natively with the debug kernel. The module and the crates
# each keep about one processor busy.
lab-image:
	@scripts/setup/sysroot
	@$(SUBMAKE) -j2 module tools
	@$(TOOLCHAIN) scripts/setup/guest-image

native-image debug-image: %-image:
	@scripts/setup/sysroot
	@$(SUBMAKE) -j2 $*-module tools
	@$(TOOLCHAIN) bash -ec \
		'scripts/setup/guest-image "$$(scripts/setup/native-kernel $*)" target/module-$* target/lab-$*'

images: lab-image native-image

# The crates are built while the kernels are. An emulated guest is costly even while it waits, so those go
# first, two labs at a time. Most tests on native guests wait, so the host's run beside them.
test:
	@scripts/setup/sysroot
	@$(SUBMAKE) -j4 lint module native-module test-programs
	@$(SUBMAKE) images
	@$(SUBMAKE) -j2 --output-sync test-lab test-stock
	@$(SUBMAKE) -j2 --output-sync test-host test-shared
	@$(SUBMAKE) test-solitary

test-programs:
	$(TEST) --no-run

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
	$(TEST) --exclude hidra-lab --exclude hidra-guest-tests -- --test-threads 6
	$(TEST) --lib --bin soak

test-lab:
	$(TEST) --test lab

# A suite is a module of tests/guest/tests/guest. These have targets of their own.
OTHER_SUITES := cargo drivers emulated injection install kubernetes pacemaker patroni recipes upgrade
# These load their guests and must see no view change, so nothing else runs meanwhile.
SOLITARY_SUITES := flood
# Each test boots a lab of its own.
LABS ?= 8

test-guests: images test-programs
	@$(SUBMAKE) -j1 test-stock test-shared test-solitary

test-long: export HIDRA_LAB_LONG := 1
test-long: test-guests

test-stock:
	$(TEST) --test guest -- --test-threads 1 emulated::

test-shared:
	$(TEST) --test guest -- --test-threads $(LABS) $(patsubst %,--skip %::,$(OTHER_SUITES) $(SOLITARY_SUITES))

test-solitary:
	$(TEST) --test guest -- --test-threads 1 $(SOLITARY_SUITES:%=%::)

suite-%:
	$(TEST) --test guest -- --test-threads $(LABS) $*::

# All those suites on QEMU and the stock kernel.
test-emulated: export HIDRA_LAB_IMAGE := $(CURDIR)/target/lab
test-emulated: images test-programs
	@$(SUBMAKE) -j1 --keep-going test-lab test-stock test-shared test-solitary LABS=2 SOLITARY_SUITES="flood transport"

# It shows each command as it ends, since a guest takes long over some.
test-install: export RUST_TEST_NOCAPTURE := 1
test-install: lab-image
	@$(SUBMAKE) packages suite-cargo
	@scripts/setup/debian-disk
	@rm -f target/debian-installed.disk
	@$(SUBMAKE) suite-install LABS=1

# etcd's real clients on hidra-kv. Installing them needs root, and micromamba.
test-etcd: export HIDRA_LAB_LONG := 1
test-etcd: native-image
	@scripts/setup/etcd-clients
	@$(SUBMAKE) -j1 --keep-going suite-etcd suite-chaos suite-kubernetes suite-patroni LABS=2 RUST_TEST_NOCAPTURE=1

# Services with Debian's PostgreSQL, nginx, systemd and agents. Installing those needs root.
test-services: export HIDRA_LAB_LONG := 1
test-services: native-image
	@scripts/setup/service-tree
	@$(SUBMAKE) -j1 --keep-going suite-services suite-recipes LABS=2 RUST_TEST_NOCAPTURE=1

# Debian's Pacemaker, DLM and GFS2 on hidra-corosync. Installing those needs root.
test-corosync: export HIDRA_LAB_LONG := 1
test-corosync: TOOLS += hidra-idl
test-corosync: native-image tools
	@scripts/setup/service-tree
	@HIDRA_PACKAGES=$(CURDIR)/target/test-packages $(TOOLCHAIN) scripts/packages $(PACKAGED)
	@$(SUBMAKE) -j1 --keep-going suite-corosync suite-pacemaker LABS=2 RUST_TEST_NOCAPTURE=1

# The module on the older series that it supports.
test-kernels: export HIDRA_KERNEL_SERIES := 7.2
test-kernels: export HIDRA_LAB_IMAGE := $(CURDIR)/target/lab-7.2
test-kernels: tools
	@$(STOCK_MODULE) target/module-7.2
	@$(TOOLCHAIN) scripts/setup/guest-image "" target/module-7.2 target/lab-7.2
	@$(SUBMAKE) -j1 suite-failures suite-messages LABS=1

# Intel's and IPMI's watchdogs, whose drivers the cloud kernel lacks.
test-watchdogs: export HIDRA_KERNEL_FLAVOUR := amd64
test-watchdogs: export HIDRA_LAB_IMAGE := $(CURDIR)/target/lab-amd64
test-watchdogs: export EXTRA_MODULES := ext4 lpc_ich iTCO_wdt ipmi_si ipmi_watchdog
test-watchdogs: tools
	@$(STOCK_MODULE) target/module-amd64
	@$(TOOLCHAIN) scripts/setup/guest-image "" target/module-amd64 target/lab-amd64
	@$(SUBMAKE) suite-drivers LABS=1

# From the last release, which is built from the history, to this tree.
RELEASE := 21b45b8
test-upgrade: export HIDRA_RELEASE_TREE := $(CURDIR)/target/release-$(RELEASE)
test-upgrade: lab-image
	@scripts/setup/release $(RELEASE) "$(HIDRA_RELEASE_TREE)"
	@$(SUBMAKE) suite-upgrade LABS=1

# The suites on a kernel with KASAN, lockdep and kmemleak. See docs/debug-kernel.md.
test-debug: export HIDRA_LAB_IMAGE := $(CURDIR)/target/lab-debug
test-debug: export HIDRA_LAB_SLOWDOWN ?= 2
test-debug: export HIDRA_LAB_EXTRA_MIB := 256
test-debug: export HIDRA_SCAN_FOR_LEAKS := 1
# A cache with checks has no sheaves, whose stale pointers would hide a leak from kmemleak.
test-debug: export HIDRA_LAB_KERNEL_ARGS += slub_debug=Z,kmalloc-*
# KASAN gives freed memory back only when an allocation may sleep, and that of a frame never may.
test-debug: export HIDRA_LAB_KERNEL_ARGS += sysctl.vm.min_free_kbytes=24576
test-debug: debug-image test-programs
ifdef SUITES
	@$(SUBMAKE) -j1 --keep-going $(SUITES:%=suite-%) LABS=6
else
	@$(SUBMAKE) -j1 --keep-going test-shared test-solitary LABS=6 \
		OTHER_SUITES="$(filter-out injection,$(OTHER_SUITES))"
endif

# Longer than `test` has time for.
SEEDS ?= 100000
seeds:
	$(CARGO) run --release --bin hidra-sim -- run $(SEEDS)

# Each takes DURATION=10m and the like. The soak also takes SEED, LEASE and SABOTAGE.
soak overload: native-image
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
chaos: native-image
	@$(CARGO) run --quiet --release --bin chaos -- $(OPERATIONS:%=--operations %) \
		$(FAULTS:%=--faults %) $(POWER_CUTS:%=--power-cuts %) $(SEED:%=--seed %) $(SABOTAGE:%=--sabotage %)

# ONLY names the benchmarks to run, with commas between them. PAIRS sets how many turns each contender has.
bench: TOOLS += hidra-bench hidra-probe
bench:
	@scripts/setup/sysroot
	@$(if $(or $(findstring services,$(or $(ONLY),services)),$(findstring pacemaker,$(ONLY))),scripts/setup/service-tree)
	@$(SUBMAKE) -j2 module bench-module tools TOOLS="$(TOOLS)"
	@$(TOOLCHAIN) scripts/bench $(ONLY:%=--only %) $(PAIRS:%=--pairs %)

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
