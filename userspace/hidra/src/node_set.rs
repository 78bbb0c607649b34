//! Node ids, and sets of them.

use std::fmt;
use std::ops::{BitOr, Sub};

use hidra_uapi::NodeBits;
use serde::{Serialize, Serializer};

/// A node's fixed id, from 1 to [`MAX_NODES`].
pub type NodeId = u32;

/// The largest cluster, and the largest node id.
pub const MAX_NODES: u32 = hidra_uapi::MAX_NODES as u32;

/// A set of nodes. It displays as its ids with spaces between them, and serializes as a list.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct NodeSet(u128);

impl NodeSet {
    pub(crate) fn from_abi(bits: NodeBits) -> Self {
        Self(bits.into())
    }

    pub(crate) fn to_abi(self) -> NodeBits {
        self.0.into()
    }

    /// Whether `id` is in the set.
    pub fn contains(self, id: NodeId) -> bool {
        self.0 & bit(id) != 0
    }

    /// How many nodes the set has.
    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    /// Whether the set has no nodes.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The lowest id. Among a view's members, that is the master.
    pub fn first(self) -> Option<NodeId> {
        self.iter().next()
    }

    /// The ids, from the lowest.
    pub fn iter(self) -> impl Iterator<Item = NodeId> {
        (1..=u128::BITS - self.0.leading_zeros()).filter(move |&id| self.contains(id))
    }
}

/// Node 1 has the lowest bit. A number that is no id has none.
fn bit(id: NodeId) -> u128 {
    if (1..=MAX_NODES).contains(&id) {
        1 << (id - 1)
    } else {
        0
    }
}

/// Numbers that are not ids are left out.
impl FromIterator<NodeId> for NodeSet {
    fn from_iter<I: IntoIterator<Item = NodeId>>(ids: I) -> Self {
        Self(ids.into_iter().map(bit).fold(0, BitOr::bitor))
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
        Self(self.0 & !other.0)
    }
}

impl fmt::Debug for NodeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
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

#[cfg(test)]
mod tests {
    use hidra_core::node as core;

    use super::*;

    #[test]
    fn a_set_has_the_bits_and_the_text_of_the_nodes_own() {
        let ids = [0, 1, 2, 64, 65, MAX_NODES, MAX_NODES + 1, u32::MAX];
        let expected = core::NodeSet::from_iter(ids.into_iter().filter_map(core::NodeId::new));
        let set = NodeSet::from_iter(ids);
        assert_eq!((set.0, set.len()), (expected.0, 5));
        assert_eq!(format!("{set:?}"), format!("{expected:?}"));
        assert_eq!(Vec::from_iter((set - NodeSet::from_iter([1, 3])).iter()), ids[2..6]);
    }
}
