//! The links between nodes, and the keys that protect them.

use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

use super::NodeBits;

/// The number of `LinkList`.
pub const NR_LINK_LIST: u32 = 32;
/// The number of `SetKeys`.
pub const NR_SET_KEYS: u32 = 33;

/// The most links of a node.
pub const MAX_LINKS: usize = 2;
/// The most keys that a node holds: one, and its successor.
pub const MAX_KEYS: usize = 2;
/// The size of a key.
pub const KEY_BYTES: usize = 32;

/// A node's address on the second link.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct LinkAddress {
    /// As in `NodeEntry`.
    pub address: [u8; 16],
    /// As in `NodeEntry`.
    pub udp_port: u32,
    /// Zero.
    pub reserved: u32,
}

/// A secret that all nodes share. No request gives it back.
#[repr(C)]
#[derive(FromBytes, Immutable, IntoBytes)]
pub struct Key {
    /// Random bytes.
    pub bytes: [u8; KEY_BYTES],
}

/// Replaces this node's keys. It takes frames made with any of them, and sends with the newest that
/// the others hold too. Needs `CAP_NET_ADMIN`.
///
/// Errors: `ENETDOWN` the node is down; `EINVAL` there are no keys, too many or the same twice, or
/// the node came up without any; `EBUSY` the member `node` would be cut off, since it sends with a
/// key that is not among these or holds none of them.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct SetKeys {
    /// The address of `key_count` `Key` structs, oldest first.
    pub keys: u64,
    /// From 1 to `MAX_KEYS`.
    pub key_count: u32,
    /// Zero.
    pub flags: u32,
    /// Out: the node that `EBUSY` is about.
    pub node: u32,
    /// Zero.
    pub reserved: u32,
}

/// The other node's frames arrive on this link.
pub const LINK_IN: u32 = 1;
/// It answers the probes that this node sends on this link.
pub const LINK_OUT: u32 = 2;
/// Only frames smaller than this node's `mtu` reach it.
pub const LINK_NARROW: u32 = 4;
/// It has said that it does not hold this node's newest key.
pub const LINK_LACKS_KEY: u32 = 8;

/// The path between this node and another, on one link.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct LinkEntry {
    /// The nodes that the other one hears on this link, as it last said. It is empty once no link
    /// has `LINK_IN`.
    pub hears: NodeBits,
    /// The smoothed round trip of probes, or 0 if none was answered.
    pub round_trip_ns: u64,
    /// The other node.
    pub node: u32,
    /// The link, from 1.
    pub link: u32,
    /// `LINK_*`.
    pub flags: u32,
    /// The largest frame that is known to reach it, or 0.
    pub frame_bytes: u32,
    /// How many recent probes `lost` is about, up to 64.
    pub probes: u32,
    /// How many of them got no answer. Those that only tried a larger size do not count.
    pub lost: u32,
}

/// Lists the paths to the charter's other nodes, by node and link. A node that is down has none.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
pub struct LinkList {
    /// The address of room for `capacity` `LinkEntry` structs.
    pub entries: u64,
    /// How many fit.
    pub capacity: u32,
    /// Out: how many there are.
    pub count: u32,
}
