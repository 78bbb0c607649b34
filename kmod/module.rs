// SPDX-License-Identifier: GPL-2.0-only

//! HIDRA: cluster membership and reliable messaging behind `/dev/hidra`.
//!
//! The protocols are in `core/`, and `driver/` runs them. The files beside this one are the driver's
//! platform: a network, a disk, a clock, threads and callers. All `unsafe` is in `sys/`, which wraps the
//! kernel, and in `exports.rs`, through which other modules call in.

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

#[path = "driver/lib.rs"]
pub mod driver;
#[path = "core/lib.rs"]
mod protocol;
#[path = "uapi/lib.rs"]
pub mod uapi;

mod addresses;
mod checksum;
mod client;
mod device;
#[allow(unsafe_code)]
mod exports;
mod fencing;
mod goodbye;
pub mod host;
mod lifecycle;
mod local;
mod network;
mod power;
#[allow(unsafe_code)]
mod sys;
mod threads;
mod user;
mod waiters;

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
    _sleep: sys::Notifier<power::PowerEvents>,
    _reverts: sys::Notifier<power::PowerEvents>,
    _nodes: sys::Notifier<power::PowerEvents>,
    _bursts: sys::Segmentation,
    /// It keeps the cipher's driver loaded, so that no peer's first frame waits for that.
    _cipher: Option<sys::Aead>,
}

impl kernel::Module for Hidra {
    fn init(_: &'static ThisModule) -> Result<Self> {
        checksum::calibrate();
        let cipher = sys::Aead::new(true);
        let bursts = sys::Segmentation::register(network::DATA_SOCKET.ethertype)?;
        let namespaces = Arc::new(sys::Namespaces::watch()?, GFP_KERNEL)?;
        let sleep = sys::Notifier::on_sleep(power::PowerEvents(namespaces.clone()))?;
        let reverts = sys::Notifier::on_revert(power::PowerEvents(namespaces.clone()))?;
        let nodes = sys::Notifier::on_reboot(power::PowerEvents(namespaces))?;
        // Anyone may read the view. Each request that changes something checks its caller.
        let device = sys::MiscDevice::register::<device::OpenFile>(c"hidra", 0o666)?;
        Ok(Self {
            _device: device,
            _sleep: sleep,
            _reverts: reverts,
            _nodes: nodes,
            _bursts: bursts,
            _cipher: cipher,
        })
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
