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
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{ensure, Result};
use hidra::{EventKind, Node, Wait};
use nix::poll::{poll, PollFd, PollFlags, PollTimeout};

pub use self::chatter::Chatter;
pub use self::cluster::Cluster;
pub use self::election::{Election, Reign};
pub use self::kv::{files_below, newest_file, KvServer};
pub use self::mailbox::{Got, Mailbox};
pub use self::plan::Plan;
pub use self::programs::{built, Running};

/// How long anything may take. It only bounds a failing test.
pub const PATIENCE: Duration = Duration::from_secs(90);
/// The same, for a call.
pub const PATIENTLY: Wait = Wait::For(PATIENCE);

/// Asks `look` until it finds something.
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(found) = look()? {
            return Ok(found);
        }
        ensure!(start.elapsed() < PATIENCE, "timed out waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// Asks until the answer is yes.
pub fn until(what: &str, mut is_so: impl FnMut() -> Result<bool>) -> Result<()> {
    eventually(what, || Ok(is_so()?.then_some(())))
}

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
