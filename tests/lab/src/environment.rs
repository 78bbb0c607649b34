//! The variables that fit every lab to another kernel or host. docs/lab.md lists them.

use std::env;
use std::path::{Path, PathBuf};

use crate::Backend;

const TARGET: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target");

/// The folder with the kernel and the `initrd` of a lab that asks for no backend.
pub fn image() -> PathBuf {
    named_image().unwrap_or_else(|| built_image(Path::new(TARGET), Backend::Native))
}

/// The same, for a lab that needs this backend.
pub(crate) fn image_for(backend: Backend) -> PathBuf {
    choose_image(named_image(), Path::new(TARGET), backend)
}

fn named_image() -> Option<PathBuf> {
    env::var_os("HIDRA_LAB_IMAGE").map(Into::into)
}

fn choose_image(named: Option<PathBuf>, target: &Path, backend: Backend) -> PathBuf {
    named.filter(|it| Backend::of(it) == backend).unwrap_or_else(|| built_image(target, backend))
}

/// Where `make lab-image` and `make native-image` leave their work.
fn built_image(target: &Path, backend: Backend) -> PathBuf {
    target.join(match backend {
        Backend::Native => "lab-native",
        Backend::Emulated => "lab",
    })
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The first `make demo` builds only the image for QEMU.
    #[test]
    fn a_backend_gets_its_own_image_while_the_other_is_not_built() {
        let target = tempfile::tempdir().unwrap();
        for (backend, folder) in [(Backend::Emulated, "lab"), (Backend::Native, "lab-native")] {
            assert_eq!(choose_image(None, target.path(), backend), target.path().join(folder));
        }
    }
}
