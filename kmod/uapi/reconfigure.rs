//! Changing the charter of a running cluster. Both requests need `CAP_NET_ADMIN`.

use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

use super::NodeBits;

/// The number of `Reconfigure`.
pub const NR_RECONFIGURE: u32 = 34;
/// The number of `ForceQuorum`.
pub const NR_FORCE_QUORUM: u32 = 35;

/// Refuses a charter that this node has lived under before, and one that takes back a change which
/// was made since this node was last given a charter. Either is probably from an old file.
pub const RECONFIGURE_FORWARD_ONLY: u32 = 1;

/// Gives this node the others' addresses, and proposes the charter if it is not the one in force.
/// It does not wait. The change is over once `STATUS_CHARTER_PENDING` is clear, and it took effect
/// if `STATUS_CHARTER_DIFFERS` is too. A refused request changes nothing.
///
/// Errors: `EINVAL` the configuration is invalid, or has another number of links; `EAFNOSUPPORT`
/// the addresses are for the other backend; `EADDRNOTAVAIL` this node's own would change;
/// `ENETDOWN` the node is down, or has no lease and the charter is neither in force nor pending;
/// `EINPROGRESS` another change is under way, or this one would excuse a node whose reset is
/// awaited; `ESTALE` it goes back, and `RECONFIGURE_FORWARD_ONLY` is set;
/// `EDEADLK` the present members would be no quorum; `EBUSY` the member `node` would become a
/// witness, or stop being one; `ENOLCK` the member `node` has no watchdog, or one whose
/// timeout is above `watchdog_ms` or below four leases.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct Reconfigure {
    /// As in `Up`. They need not include this node, which then goes down.
    pub nodes: u64,
    /// As in `Up`.
    pub second_link: u64,
    /// As in `Up`.
    pub node_count: u32,
    /// As in `Up`.
    pub tie_breaker: u32,
    /// As in `Up`.
    pub heartbeat_us: u32,
    /// As in `Up`.
    pub lease_us: u32,
    /// As in `Up`.
    pub watchdog_ms: u32,
    /// `RECONFIGURE_*`.
    pub flags: u32,
    /// Out: the node that an error is about, or 0.
    pub node: u32,
    /// Zero.
    pub reserved: u32,
}

/// Cuts the charter down to `survivors`, without a quorum. The operator vouches that all other
/// nodes have stopped; if they have not, the cluster splits. One survivor makes the request, and the
/// rest learn of it. View numbers then jump by 65,536, past those that only lost nodes knew.
///
/// Errors: `EINVAL` the survivors lack this node, or are not all in the charter; `ENETDOWN` the
/// node is down; `EAGAIN` it has not looked for a view for long enough; `EISCONN` it has a view, or
/// hears one.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct ForceQuorum {
    /// The nodes that remain.
    pub survivors: NodeBits,
    /// Zero.
    pub flags: u32,
    /// Zero.
    pub reserved: u32,
}
