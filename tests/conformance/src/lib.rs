//! What the conformance suite stands on. It sees a backend only through the `hidra` crate's public
//! API, and `hidractl`.
//!
//! Each test gets a new [`Cluster`] of four `hidrad` processes. If `HIDRA_CONFORMANCE_NAMESPACES`
//! lists the files of four network namespaces, the tests take turns on the module's nodes in
//! those instead. Node N's `eth0` then has the address `02:00:00:00:00:0N`, and its `eth1`
//! `02:00:00:00:01:0N`.

mod chatter;
mod cluster;
mod election;
mod kv;
mod loopback;
mod mailbox;
mod plan;
mod programs;

use std::os::fd::AsFd;

use anyhow::Result;
use hidra::{EventKind, Node, Wait};
use nix::poll::{poll, PollFd, PollFlags, PollTimeout};

pub use hidra_lab::{eventually, until, PATIENCE};

pub use self::chatter::Chatter;
pub use self::cluster::Cluster;
pub use self::election::{Election, Reign};
pub use self::kv::{files_below, newest_file, KvServer};
pub use self::mailbox::{Got, Mailbox};
pub use self::plan::Plan;
pub use self::programs::{built, Running};

/// How long a call may take. It only bounds a failing test.
pub const PATIENTLY: Wait = Wait::For(PATIENCE);

/// Reads events until `pick` likes one.
pub fn await_event<T>(node: &Node, mut pick: impl FnMut(EventKind) -> Option<T>) -> Result<T> {
    while let Some(event) = node.next_event(PATIENTLY)? {
        if let Some(picked) = pick(event.kind) {
            return Ok(picked);
        }
    }
    anyhow::bail!("timed out waiting for an event")
}

/// Whether `poll` reports `flag` at this moment.
pub fn polls(source: impl AsFd, flag: PollFlags) -> Result<bool> {
    let mut fds = [PollFd::new(source.as_fd(), flag)];
    poll(&mut fds, PollTimeout::ZERO)?;
    Ok(fds[0].revents() == Some(flag))
}
