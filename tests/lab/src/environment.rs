//! The variables that fit every lab to another kernel or host. docs/lab.md lists them.

use std::env;
use std::path::PathBuf;

/// Where `scripts/setup/guest-image` leaves its work, unless told otherwise.
const STOCK_IMAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/lab");

/// The folder with the guests' `vmlinux` and `initrd`.
pub fn image() -> PathBuf {
    env::var_os("HIDRA_LAB_IMAGE").unwrap_or(STOCK_IMAGE.into()).into()
}

/// How many times slower than the stock kernel the guests are. Every wait is that much longer.
pub fn slowdown() -> u32 {
    number("HIDRA_LAB_SLOWDOWN").unwrap_or(1).max(1)
}

pub(crate) fn extra_mib() -> u32 {
    number("HIDRA_LAB_EXTRA_MIB").unwrap_or(0)
}

pub(crate) fn kernel_args() -> String {
    env::var("HIDRA_LAB_KERNEL_ARGS").unwrap_or_default()
}

pub(crate) fn accelerator() -> String {
    env::var("HIDRA_LAB_ACCEL").unwrap_or_else(|_| "tcg".into())
}

fn number(name: &str) -> Option<u32> {
    let text = env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}
