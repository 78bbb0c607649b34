//! The variables that fit every lab to another kernel or host. docs/lab.md lists them.

use std::env;
use std::path::PathBuf;

use crate::Backend;

/// The folder with the kernel and the `initrd` of a lab that asks for no backend.
pub fn image() -> PathBuf {
    env::var_os("HIDRA_LAB_IMAGE").map_or_else(|| built_image(Backend::Native), Into::into)
}

/// The same, for a lab that needs this backend.
pub(crate) fn image_for(backend: Backend) -> PathBuf {
    Some(image()).filter(|it| Backend::of(it) == backend).unwrap_or_else(|| built_image(backend))
}

/// Where `make lab-image` and `make native-image` leave their work.
fn built_image(backend: Backend) -> PathBuf {
    let folder = match backend {
        Backend::Native => "lab-native",
        Backend::Emulated => "lab",
    };
    [env!("CARGO_MANIFEST_DIR"), "../../target", folder].iter().collect()
}

/// How many times slower than usual the guests are. Every wait is that much longer.
pub fn slowdown() -> u32 {
    number("HIDRA_LAB_SLOWDOWN").unwrap_or(1).max(1)
}

/// How often a test repeats something: `full` times if `HIDRA_LAB_LONG` is 1, and else `short` times.
pub fn repetitions<T>(short: T, full: T) -> T {
    match number("HIDRA_LAB_LONG") {
        None | Some(0) => short,
        Some(_) => full,
    }
}

/// The memory that each guest gets beyond what its test asks for, which is for the kernel's detectors.
pub fn extra_mib() -> u32 {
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
