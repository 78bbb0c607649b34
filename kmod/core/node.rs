//! Names of nodes, and sets and tables of them.

use core::fmt;
use core::num::NonZeroU8;
use core::ops::{BitAnd, BitOr, Index, IndexMut};

use crate::host::{boxed, Boxed, NoMemory};

/// The largest cluster, and so the largest id.
pub const MAX_NODES: usize = crate::uapi::MAX_NODES;

/// A node's fixed id, from 1 to [`MAX_NODES`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(NonZeroU8);

impl NodeId {
    /// The lowest id.
    pub const FIRST: Self = Self(NonZeroU8::MIN);

    /// The id with this number, if it is in range.
    pub fn new(number: u32) -> Option<Self> {
        let number = NonZeroU8::new(u8::try_from(number).ok()?)?;
        (usize::from(number.get()) <= MAX_NODES).then_some(Self(number))
    }

    /// The id's number.
    pub fn get(self) -> u32 {
        self.0.get().into()
    }

    /// The number of `id`, or 0 for none, as the wire and the ABI write it.
    pub fn number_or_zero(id: Option<Self>) -> u32 {
        id.map_or(0, Self::get)
    }

    /// The id's place in a table, from 0.
    pub fn index(self) -> usize {
        usize::from(self.0.get()).wrapping_sub(1) % MAX_NODES
    }
}

impl fmt::Debug for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One run of a node. The incarnation grows each time the node is brought up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    /// The fixed id.
    pub id: NodeId,
    /// The run.
    pub incarnation: u32,
}

/// A set of nodes. It iterates from the lowest id.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct NodeSet(pub u128);

impl NodeSet {
    /// No nodes.
    pub const EMPTY: Self = Self(0);
    /// Every possible node.
    pub const ALL: Self = Self(u128::MAX);

    /// Only `id`.
    pub fn of(id: NodeId) -> Self {
        Self(1 << id.index())
    }

    /// Whether `id` is in the set.
    pub fn contains(self, id: NodeId) -> bool {
        !(self & Self::of(id)).is_empty()
    }

    /// Whether all of `other` is in the set.
    pub fn covers(self, other: Self) -> bool {
        other.minus(self).is_empty()
    }

    /// Whether the set has no nodes.
    pub fn is_empty(self) -> bool {
        self == Self::EMPTY
    }

    /// How many nodes the set has.
    pub fn len(self) -> u32 {
        self.0.count_ones()
    }

    /// Adds `id`.
    pub fn insert(&mut self, id: NodeId) {
        *self = self.with(id);
    }

    /// Takes `id` out, and says whether it was there.
    pub fn remove(&mut self, id: NodeId) -> bool {
        let was_there = self.contains(id);
        *self = self.without(id);
        was_there
    }

    /// The set with `id` added.
    pub fn with(self, id: NodeId) -> Self {
        self | Self::of(id)
    }

    /// The set with `id` taken out.
    pub fn without(self, id: NodeId) -> Self {
        self.minus(Self::of(id))
    }

    /// The nodes that are not in `other`.
    pub fn minus(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// The nodes that `keep` accepts.
    pub fn filter(self, mut keep: impl FnMut(NodeId) -> bool) -> Self {
        self.into_iter().filter(|&id| keep(id)).collect()
    }

    /// The lowest id.
    pub fn first(self) -> Option<NodeId> {
        NodeId::new(self.0.trailing_zeros().saturating_add(1))
    }

    /// Takes out the lowest id.
    pub fn pop_first(&mut self) -> Option<NodeId> {
        self.first().inspect(|&id| *self = self.without(id))
    }

    /// The nodes with an id lower than `id`.
    pub fn below(self, id: NodeId) -> Self {
        Self(self.0 & Self::of(id).0.wrapping_sub(1))
    }

    /// The other node that follows `id` when the set is a ring.
    pub fn after(self, id: NodeId) -> Option<NodeId> {
        let others = self.without(id);
        others.minus(self.below(id)).first().or(others.first())
    }

    /// The other node that precedes `id` when the set is a ring.
    pub fn before(self, id: NodeId) -> Option<NodeId> {
        let last = |set: Self| NodeId::new(u128::BITS.saturating_sub(set.0.leading_zeros()));
        last(self.below(id)).or(last(self.without(id)))
    }
}

impl BitOr for NodeSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for NodeSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

/// The iterator of a [`NodeSet`].
pub struct Nodes(NodeSet);

impl Iterator for Nodes {
    type Item = NodeId;

    fn next(&mut self) -> Option<NodeId> {
        self.0.pop_first()
    }
}

impl IntoIterator for NodeSet {
    type Item = NodeId;
    type IntoIter = Nodes;

    fn into_iter(self) -> Nodes {
        Nodes(self)
    }
}

impl FromIterator<NodeId> for NodeSet {
    fn from_iter<I: IntoIterator<Item = NodeId>>(ids: I) -> Self {
        ids.into_iter().fold(Self::EMPTY, Self::with)
    }
}

impl fmt::Debug for NodeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(*self).finish()
    }
}

/// A value for each possible node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PerNode<T>([T; MAX_NODES]);

impl<T: Default> Default for PerNode<T> {
    fn default() -> Self {
        Self(core::array::from_fn(|_| T::default()))
    }
}

impl<T: Default> PerNode<T> {
    /// A table of default values on the heap, since a kernel stack has little room for tables.
    pub fn boxed() -> Result<Boxed<Self>, NoMemory> {
        boxed(Self::default())
    }
}

impl<T: Clone> PerNode<T> {
    /// Gives every node `value`.
    pub fn fill(&mut self, value: T) {
        self.0.fill(value);
    }
}

#[expect(clippy::indexing_slicing, reason = "`index` is below the array's length")]
impl<T> Index<NodeId> for PerNode<T> {
    type Output = T;

    fn index(&self, id: NodeId) -> &T {
        &self.0[id.index()]
    }
}

#[expect(clippy::indexing_slicing, reason = "`index` is below the array's length")]
impl<T> IndexMut<NodeId> for PerNode<T> {
    fn index_mut(&mut self, id: NodeId) -> &mut T {
        &mut self.0[id.index()]
    }
}
