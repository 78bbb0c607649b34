//! The processes that run services, around the protocol of `hidra-services-core`.
//!
//! ```text
//! manager -> holder of each service that runs here -> a keeper for each address and command
//!                                                  -> a helper for each other task
//! ```
//!
//! A holder does not depend on its manager, which can therefore be restarted. `hidractl elect` is a
//! holder with one command and no manager.

pub mod agents;
pub mod board;
pub mod confined;
pub mod control;
pub mod definition;
pub mod files;
pub mod holder;
pub mod manager;
pub mod records;
pub mod resources;
mod source;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use hidra::{Address, Delivery, Error, Gone, Membership, Port, SteadyTime, Wait};
use hidra_services_core::{Change, Departure, Peer, Time};

const NO_MANAGER: &str =
    "no service manager runs on this node; run: systemctl enable --now hidra-services";

/// Below `HIDRA_SERVICES_ROOT`, so that several nodes can share a machine.
fn rooted(path: &str) -> PathBuf {
    Path::new(&std::env::var_os("HIDRA_SERVICES_ROOT").unwrap_or("/".into())).join(path)
}

/// It is emptied by a boot, as the resources are.
fn runtime_path(name: &str) -> PathBuf {
    rooted("run/hidra-services").join(name)
}

/// A hidden command of this very program, even if an upgrade has replaced its file.
fn own_command(words: &[&str]) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("hidractl").arg("service").args(words);
    command
}

pub fn now() -> Time {
    SteadyTime::now().since_boot()
}

pub fn peer_of(Address { node, joined, port }: Address) -> Peer {
    Peer { node, joined, port }
}

pub fn change_of(delivery: Delivery) -> Option<(Membership, Change)> {
    let (membership, address, stamp, departure) = match delivery {
        Delivery::Joined { membership, address, stamp } => (membership, address, stamp, None),
        Delivery::Left { membership, address, stamp, reason } => {
            let departure = match reason {
                Gone::Closed => Departure::Closed,
                Gone::Died => Departure::Died,
                _ => Departure::Fenced,
            };
            (membership, address, stamp, Some(departure))
        }
        _ => return None,
    };
    Some((membership, Change { peer: peer_of(address), stamp, departure }))
}

/// Sends without waiting. Says whether that is settled, which it also is if the receiver has gone.
pub fn offer(port: &Port, Peer { node, joined, port: number }: Peer, bytes: &[u8]) -> bool {
    let sent = port.send(Address { node, joined, port: number }, bytes, Wait::Never);
    matches!(sent, Ok(()) | Err(Error::Fenced | Error::Unreachable(_) | Error::UnknownNode(_)))
}
