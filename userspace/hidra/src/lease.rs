//! The node's lease, read from shared memory.

use std::mem::offset_of;

use hidra_uapi::{LeasePage, MAP_LEASE_PAGE};

use crate::abi::non_zero;
use crate::sys::{Handle, Page};
use crate::{BootTime, Error, Result};

/// The node's lease. Reading it makes no system call.
#[derive(Debug)]
pub struct Lease(Page);

/// A lease at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeaseReading {
    /// The clock, just before the rest was read.
    pub now: BootTime,
    /// The node may serve until then. It is in the past while the view is not open.
    pub serve_until: BootTime,
    /// No view without this node commits before then. It may be cut short, but never to before
    /// the moment at which that is done.
    pub member_until: BootTime,
    /// The view since which the node has been a member, or `None` once it knows that it is out.
    pub joined: Option<u32>,
    /// The number of its latest view.
    pub view: u32,
}

impl Lease {
    pub(crate) fn map(handle: &Handle) -> Result<Self> {
        handle.map(MAP_LEASE_PAGE).map(Self).map_err(|errno| Error::general("map the lease", errno))
    }

    /// Reads the clock and the lease.
    pub fn read(&self) -> LeaseReading {
        // The ABI prescribes this order.
        LeaseReading {
            now: BootTime::now(),
            serve_until: BootTime::from_nanos(self.0.load(offset_of!(LeasePage, serve_until_ns))),
            member_until: BootTime::from_nanos(self.0.load(offset_of!(LeasePage, member_until_ns))),
            joined: non_zero(self.0.load(offset_of!(LeasePage, joined)) as u32),
            view: self.0.load(offset_of!(LeasePage, view)) as u32,
        }
    }

    /// Whether the node is in an open view that a quorum stands behind.
    pub fn may_serve(&self) -> bool {
        self.read().may_serve()
    }
}

impl LeaseReading {
    /// Whether the holder could serve when this was read.
    pub fn may_serve(&self) -> bool {
        self.now < self.serve_until
    }
}
