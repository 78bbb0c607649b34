//! Guests on a switch that misbehaves on request, for trying and testing the HIDRA module.
//!
//! Start at [`Lab::builder`]. Nodes are numbered from 1.

mod agent;
mod builder;
mod cargo;
mod child;
mod cluster;
mod console;
mod disk;
mod environment;
mod error;
mod guest;
mod hardware;
mod lab;
mod link;
mod machine;
mod native;
mod process;
pub mod protocol;
mod qemu;
mod shared_disk;
mod switch;
mod wait;

pub use builder::{Builder, Preset, Watchdog};
pub use cargo::Built;
pub use cluster::WATCHDOG_TIMEOUT;
pub use console::KernelWarning;
pub use environment::{extra_mib, image, repetitions, slowdown};
pub use error::{Error, Result};
pub use guest::State;
pub use lab::Lab;
pub use link::{mac_address, Link};
pub use machine::Backend;
pub use nix::sys::signal::Signal;
pub use process::{Activity, Line, Output, Process, Stdin};
pub use switch::{read_capture, Counters, Rule, Switch, ETHERNET_HEADER_BYTES};
pub use wait::{agreement, eventually, until, until_within, within, PATIENCE};
