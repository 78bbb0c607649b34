//! The driver of a node: it feeds the core's state machines and carries out what they ask for.
//!
//! The kernel module, the daemon and the fuzzers all run this code. Each is a [`Platform`], which
//! supplies the clock, the locks, the sockets and a way to wake a thread. The driver never waits by
//! itself. Each of a node's three threads calls a `turn` over and over, and waits as [`Next`] says:
//!
//! - [`Heartbeat::turn`] runs the membership monitor,
//! - [`Driver::transport_turn`] runs the transport's timers and takes in data frames,
//! - [`StateWriter::turn`] writes the state file.
//!
//! A program's own thread calls [`answer`] with each of its requests.
//!
//! The module mounts this file in its own crate, beside the core.

#![forbid(unsafe_code)]
// A panic is a kernel oops, so nothing that can panic is allowed to compile.
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unreachable,
    clippy::unwrap_used
)]

#[cfg(not(MODULE))]
use hidra_core::{clocks, errno, host, link, membership, node, time, transport, uapi, wire};

mod arguments;
mod data_path;
mod heartbeat;
mod intake;
mod monitor;
mod platform;
mod port;
mod requests;
mod sockets;
mod state_file;

pub use self::arguments::{Call, Keys, Nodes};
pub use self::heartbeat::Heartbeat;
pub use self::platform::{DataPath, Driver, Next, Platform, PortOwner, Summary, Waiter};
pub use self::port::Port;
pub use self::requests::{answer, Descriptor};
pub use self::sockets::{ReceivedFrame, Sockets};
pub use self::state_file::{StateFile, StateWriter};
