//! QEMU guests on a switch that misbehaves on request, for trying and testing the HIDRA module.
//!
//! Start at [`Lab::builder`]. Nodes are numbered from 1.

mod agent;
mod builder;
mod cluster;
mod console;
mod error;
mod guest;
mod lab;
mod process;
pub mod protocol;
mod qemu;
mod switch;
mod wait;

pub use builder::{Builder, Preset};
pub use console::KernelWarning;
pub use error::{Error, Result};
pub use guest::State;
pub use lab::Lab;
pub use nix::sys::signal::Signal;
pub use process::{Activity, Line, Output, Process, Stdin};
pub use switch::{mac_address, Counters, Rule, Switch};
pub use wait::wait_until;
