//! The handle on this host's node.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::OnceLock;

use hidra_uapi as uapi;
use nix::errno::Errno;

use crate::sys::{Flat, Handle};
use crate::{Backend, Counters, Endpoint, Error, Event, Lease, NodeSet, Result};
use crate::{Status, Version, Wait};

/// A handle on a node.
///
/// Each handle has its own place in the stream of events, and its own step registrations. `poll`
/// reports its descriptor readable while an event waits. Dropping it leaves the node running.
#[derive(Debug)]
pub struct Node {
    pub(crate) handle: Handle,
    /// A mapping keeps the descriptor's registrations alive, so it must not outlive the handle.
    lease: OnceLock<Lease>,
}

impl Node {
    /// Opens a handle, which sees the events that follow.
    pub fn open() -> Result<Self> {
        Self::open_at(&Endpoint::find()?)
    }

    /// Like [`open`](Self::open), on the node at `endpoint`.
    pub fn open_at(endpoint: &Endpoint) -> Result<Self> {
        let handle = Handle::for_events(endpoint).map_err(|it| Error::opening(endpoint, it))?;
        Ok(Self { handle, lease: OnceLock::new() })
    }

    fn ask<R: Flat>(&self, action: &'static str) -> Result<R> {
        self.handle.call(R::new_zeroed()).map_err(|errno| Error::general(action, errno))
    }

    /// Says what runs the node.
    pub fn version(&self) -> Result<Version> {
        let uapi::Version { abi, backend } = self.ask("read the version")?;
        Ok(Version { abi, backend: Backend::from_code(backend) })
    }

    /// Says goodbye and stops the node at once. A [`Drain`](crate::Drain) lets its services stop first.
    /// A node that is down stays so. Needs `CAP_NET_ADMIN`.
    pub fn down(&self) -> Result<()> {
        self.ask::<uapi::Down>("take the node down").map(drop)
    }

    /// Cuts the charter down to `survivors`, without a quorum. The caller vouches that all other
    /// nodes have stopped; if they have not, the cluster splits. Needs `CAP_NET_ADMIN`.
    pub fn force_quorum(&self, survivors: NodeSet) -> Result<()> {
        let request = uapi::ForceQuorum { survivors: survivors.to_abi(), flags: 0, reserved: 0 };
        match self.handle.call(request) {
            Ok(_) => Ok(()),
            Err(Errno::EINVAL) => {
                let status = self.status()?;
                Err(Error::BadSurvivors { node: status.node, configured: status.configured })
            }
            Err(Errno::ENETDOWN) => Err(Error::NodeDown),
            Err(Errno::EAGAIN) => Err(Error::TooSoonToForce),
            Err(Errno::EISCONN) => Err(Error::ViewExists),
            Err(errno) => Err(Error::general("force a quorum", errno)),
        }
    }

    /// Reads the node's state, view and lease.
    pub fn status(&self) -> Result<Status> {
        Ok(Status::from(&self.ask("read the status")?))
    }

    /// Reads what the node has counted since it came up.
    pub fn counters(&self) -> Result<Counters> {
        Ok(Counters::from(&self.ask("read the counters")?))
    }

    /// The node's lease. The first call maps it.
    pub fn lease(&self) -> Result<&Lease> {
        match self.lease.get() {
            Some(lease) => Ok(lease),
            None => Lease::map(&self.handle).map(|lease| self.lease.get_or_init(|| lease)),
        }
    }

    /// Takes the next event, or returns `None` if there is none within `wait`.
    pub fn next_event(&self, wait: Wait) -> Result<Option<Event>> {
        match self.handle.read_event(wait.to_abi()) {
            Ok(event) => Ok(Some(Event::from(&event))),
            Err(Errno::EAGAIN) => Ok(None),
            Err(errno) => Err(Error::general("read events", errno)),
        }
    }

    /// Takes the events that wait, without blocking.
    pub fn pending_events(&self) -> Result<Vec<Event>> {
        std::iter::from_fn(|| self.next_event(Wait::Never).transpose()).collect()
    }

    /// Makes events start again from the oldest that the node remembers.
    pub fn rewind(&self) -> Result<()> {
        self.ask::<uapi::Rewind>("rewind the events").map(drop)
    }
}

impl AsFd for Node {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handle.as_fd()
    }
}
