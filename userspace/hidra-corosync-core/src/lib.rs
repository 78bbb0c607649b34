//! Corosync's rings, process groups and quorum, as a state machine without I/O or clocks.
//!
//! `hidra-corosync` drives a [`Daemon`] over an ordered broadcast, and so does the simulator. Nothing here
//! is stable but the wire format. `docs/rings.md` has the protocol.

#![forbid(unsafe_code)]

mod charter;
mod daemon;
mod groups;
mod outgoing;
mod wire;

use std::collections::BTreeSet;

pub use self::charter::Charter;
pub use self::daemon::Daemon;
pub use self::groups::Groups;
pub use self::wire::{Part, Request};

/// The broadcast that all daemons join. Only an administrator can.
pub const BROADCAST: &str = "admin:corosync";
/// A node that has no lease tells its clients that it is alone within so many of a lease's lengths.
pub const HOLD_LEASES: u32 = 2;

/// A node's id.
pub type NodeId = u32;
/// Some nodes.
pub type Nodes = BTreeSet<NodeId>;

/// A daemon's port. It has a new one whenever it has been alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Peer {
    /// Its node.
    pub node: NodeId,
    /// The view since which that has been a member.
    pub joined: u32,
    /// Its number there.
    pub port: u32,
}

/// A member of a process group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Process {
    /// Its node.
    pub node: NodeId,
    /// Its id there.
    pub pid: u32,
}

/// Why a group has changed, with Corosync's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// A process has asked to join.
    Join = 1,
    /// One has asked to leave.
    Leave = 2,
    /// Some have left the ring with their nodes.
    NodeDown = 3,
    /// Some have come with theirs.
    NodeUp = 4,
    /// One has ended without leaving.
    ProcessDown = 5,
}

/// The nodes whose daemons hear each other, from one change to the next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ring {
    /// It is larger than that of any earlier ring of its members. It is odd if a daemon has made the ring up, so
    /// that it is not also that of the ring in which the others go on.
    pub number: u64,
    /// There is at least one.
    pub members: Nodes,
}

/// What a daemon tells its clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Event<'a> {
    /// A message to a group, or a part of one.
    Message { group: &'a [u8], from: Process, part: Part, bytes: &'a [u8] },
    /// The `changed` have joined or left a group, which now has these `members`.
    Group {
        group: &'a [u8],
        members: &'a BTreeSet<Process>,
        changed: &'a [Process],
        reason: Reason,
    },
    /// A new ring, after the changes of its groups. A node that has been away is among both `left` and `joined`.
    Ring { ring: &'a Ring, left: &'a Nodes, joined: &'a Nodes },
    /// It follows each ring, and comes alone if only the votes have changed.
    Quorum { ring: &'a Ring, is_quorate: bool },
    /// A client on node `by` wants this daemon to end.
    Kill { by: NodeId, reason: &'a [u8] },
    /// A client wants all daemons to read their files.
    Reload,
}

/// Takes the events.
pub trait Emit: FnMut(Event<'_>) {}

impl<F: FnMut(Event<'_>)> Emit for F {}

impl Reason {
    /// Whether processes have come, and not gone.
    pub fn is_arrival(self) -> bool {
        matches!(self, Self::Join | Self::NodeUp)
    }
}

impl Ring {
    /// The node that names the ring, together with its number.
    pub fn representative(&self) -> NodeId {
        self.members.first().copied().unwrap_or_default()
    }
}
