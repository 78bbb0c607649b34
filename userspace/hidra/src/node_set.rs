//! Node ids, and sets of them.

use std::fmt;
use std::ops::{BitOr, Sub};

use hidra_core::node as core;
use hidra_uapi::NodeBits;
use serde::{Serialize, Serializer};

/// A node's fixed id, from 1 to [`MAX_NODES`].
pub type NodeId = u32;

/// The largest cluster, and the largest node id.
pub const MAX_NODES: u32 = hidra_uapi::MAX_NODES as u32;

/// A set of nodes. It displays as its ids with spaces between them, and serializes as a list.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct NodeSet(core::NodeSet);

impl NodeSet {
    pub(crate) fn from_abi(bits: NodeBits) -> Self {
        Self(core::NodeSet(bits.into()))
    }

    pub(crate) fn to_abi(self) -> NodeBits {
        self.0 .0.into()
    }

    /// Whether `id` is in the set.
    pub fn contains(self, id: NodeId) -> bool {
        core::NodeId::new(id).is_some_and(|id| self.0.contains(id))
    }

    /// How many nodes the set has.
    pub fn len(self) -> usize {
        self.0.len() as usize
    }

    /// Whether the set has no nodes.
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// The lowest id. Among a view's members, that is the master.
    pub fn first(self) -> Option<NodeId> {
        self.iter().next()
    }

    /// The ids, from the lowest.
    pub fn iter(self) -> impl Iterator<Item = NodeId> {
        self.0.into_iter().map(core::NodeId::get)
    }
}

/// Numbers that are not ids are left out.
impl FromIterator<NodeId> for NodeSet {
    fn from_iter<I: IntoIterator<Item = NodeId>>(ids: I) -> Self {
        Self(ids.into_iter().filter_map(core::NodeId::new).collect())
    }
}

impl BitOr for NodeSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Sub for NodeSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.minus(other.0))
    }
}

impl fmt::Debug for NodeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for NodeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.iter().map(|id| id.to_string()).collect::<Vec<_>>().join(" "))
    }
}

impl Serialize for NodeSet {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(self.iter())
    }
}
