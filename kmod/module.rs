// SPDX-License-Identifier: GPL-2.0-only

//! HIDRA: cluster membership and reliable messaging behind `/dev/hidra`.
//!
//! The protocols are in `core/`. The files beside this one give them a network, a disk, a clock
//! and callers. All `unsafe` is in `sys/`.

#![deny(unsafe_code)]
// A panic is an oops.
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unreachable,
    clippy::unwrap_used
)]

#[path = "core/lib.rs"]
mod protocol;
#[path = "uapi/lib.rs"]
pub mod uapi;

mod addresses;
mod client;
mod data_path;
mod device;
mod farewell;
mod fencing;
mod heartbeat;
pub mod host;
mod keys;
mod local;
mod network;
mod port;
mod sleep;
mod state_file;
#[allow(unsafe_code)]
mod sys;
mod user;

use kernel::prelude::*;
use kernel::sync::Arc;
pub use protocol::*;

module! {
    type: Hidra,
    name: "hidra",
    description: "Cluster membership and reliable messaging",
    license: "GPL",
}

/// The fields drop in this order: first the way in, then the nodes, which say goodbye.
struct Hidra {
    _device: sys::MiscDevice,
    _sleep: sys::Notifier<sleep::Sleep>,
    _reverts: sys::Notifier<sleep::Sleep>,
    _nodes: sys::Notifier<farewell::Shutdown>,
}

/// Proof that the module is being loaded. Only `init` makes one.
struct Loading(());

impl kernel::Module for Hidra {
    fn init(_: &'static ThisModule) -> Result<Self> {
        let namespaces = Arc::new(sys::Namespaces::watch(Loading(()))?, GFP_KERNEL)?;
        let sleep = sys::Notifier::on_sleep(sleep::Sleep(namespaces.clone()))?;
        let reverts = sys::Notifier::on_revert(sleep::Sleep(namespaces.clone()))?;
        let nodes = sys::Notifier::on_reboot(farewell::Shutdown(namespaces))?;
        // Anyone may read the view. Each request that changes something checks its caller.
        let device = sys::MiscDevice::register::<device::Descriptor>(c"hidra", 0o666)?;
        Ok(Self { _device: device, _sleep: sleep, _reverts: reverts, _nodes: nodes })
    }
}

impl From<errno::Errno> for Error {
    fn from(errno: errno::Errno) -> Self {
        sys::error(errno as u32)
    }
}

impl From<host::NoMemory> for Error {
    fn from(_: host::NoMemory) -> Self {
        ENOMEM
    }
}
