//! The system calls that `std` lacks, and all `unsafe` code.

mod host;
pub mod watchdog;

pub use self::host::*;
