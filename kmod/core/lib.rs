//! HIDRA's protocols, as state machines.
//!
//! Nothing here does I/O, reads a clock or takes a lock. A driver passes in frames, commands and
//! the time through `handle_*` methods, and takes out frames, records and the next deadline
//! through `poll_*` methods. `kmod/driver` is that of a real node, and the simulator is another.
//!
//! The module mounts this file in its own crate and supplies `crate::host` and `crate::uapi`.

#![forbid(unsafe_code)]
// A panic is a kernel oops, so nothing that can panic is allowed to compile.
#![cfg_attr(
    not(test),
    deny(
        clippy::arithmetic_side_effects,
        clippy::expect_used,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::unreachable,
        clippy::unwrap_used
    )
)]

#[cfg(not(MODULE))]
pub mod host;
#[cfg(not(MODULE))]
pub use hidra_uapi as uapi;

pub mod charter;
pub mod clocks;
pub mod config;
pub mod errno;
pub mod link;
mod list;
pub mod map;
pub mod membership;
pub mod node;
pub mod queue;
pub mod time;
pub mod transport;
pub mod tree;
pub mod view;
pub mod watchdog;
pub mod wire;
