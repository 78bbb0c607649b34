# Everything runs in a cached toolchain, which the first use installs. See docs/contributing.md.
TOOLCHAIN := scripts/toolchain
CARGO := $(TOOLCHAIN) cargo
STOCK_MODULE = $(TOOLCHAIN) bash -ec \
	'kernel=$$(scripts/setup/kernel); scripts/build-module "$$kernel/build" "$$@"' module

.PHONY: demo module tools lab-image test lint test-host test-guests seeds replay mutants clean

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

tools:
	@$(CARGO) build --release --workspace

# The kernel's tree and the crates each keep about one processor busy.
lab-image:
	@scripts/setup/sysroot
	@$(MAKE) --no-print-directory -j2 module tools
	@$(TOOLCHAIN) scripts/setup/guest-image

test: lab-image
	@$(MAKE) --no-print-directory -j1 lint test-host test-guests

lint:
	$(CARGO) fmt --all --check
	$(TOOLCHAIN) rustfmt --check --edition 2021 kmod/module.rs
	$(CARGO) clippy --release --workspace --all-targets -- -D warnings
	@$(STOCK_MODULE) target/module-clippy CLIPPY=1 KRUSTFLAGS=-Dwarnings KCFLAGS=-Werror
	$(TOOLCHAIN) shellcheck -x $$(grep -rlE '^(#!.*sh$$|# shellcheck shell)' .ci scripts tests examples)
	$(TOOLCHAIN) scripts/header --check

test-host:
	$(CARGO) test --release --workspace --exclude hidra-lab --exclude hidra-guest-tests

test-guests: lab-image
	$(CARGO) test --release -p hidra-lab -p hidra-guest-tests

# Longer than `test` has time for.
SEEDS ?= 100000
seeds:
	$(CARGO) run --release -p hidra-sim -- run $(SEEDS)

replay:
	$(CARGO) run --release -p hidra-sim -- replay $(SEED)

mutants:
	$(TOOLCHAIN) scripts/mutants

clean:
	rm -rf target
