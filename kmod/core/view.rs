//! Views, and the ballots that decide them.

use core::cmp::{Ordering, Reverse};
use core::fmt;

use crate::node::{Identity, NodeId, NodeSet, PerNode};
use crate::wire::control::ViewRef;

/// One attempt to form a view. Its round becomes the view's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ballot {
    /// The round.
    pub round: u32,
    /// The node that began the attempt.
    pub beginner: Identity,
}

impl Ballot {
    /// Below every real ballot.
    pub const NONE: Self =
        Self { round: 0, beginner: Identity { id: NodeId::FIRST, incarnation: 0 } };
}

/// Within a round the lowest id wins, so rivals settle without another round.
impl Ord for Ballot {
    fn cmp(&self, other: &Self) -> Ordering {
        let key = |it: &Self| (it.round, Reverse(it.beginner.id), it.beginner.incarnation);
        key(self).cmp(&key(other))
    }
}

impl PartialOrd for Ballot {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Why a view was formed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    /// Nodes that had no view found a quorum.
    Formed,
    /// This node, and maybe others, asked to join.
    Join(NodeId),
    /// This node fell silent.
    Silence(NodeId),
    /// This node said goodbye.
    Goodbye(NodeId),
    /// This member had lost touch with the master.
    Resync(NodeId),
    /// Two members could not reach each other.
    BrokenLink {
        /// The end that had to leave.
        evicted: NodeId,
        /// The end that stayed.
        kept: NodeId,
    },
    /// The charter was to change.
    Charter,
}

/// A member's entry in a view.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct MemberEntry {
    /// The member's incarnation.
    pub incarnation: u32,
    /// The view since which it has been a member without a break.
    pub joined: u32,
}

/// A set of members under a number.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct View {
    /// The ballot that decided it.
    pub ballot: Ballot,
    /// Why it was formed.
    pub cause: Cause,
    /// Its members.
    pub members: NodeSet,
    /// Their entries. Those of other nodes are zero.
    pub entries: PerNode<MemberEntry>,
}

/// View 0, which has no members.
impl Default for View {
    fn default() -> Self {
        Self {
            ballot: Ballot::NONE,
            cause: Cause::Formed,
            members: NodeSet::EMPTY,
            entries: PerNode::default(),
        }
    }
}

impl View {
    /// The view's number. Numbers grow, and skip the rounds that failed.
    pub fn number(&self) -> u32 {
        self.ballot.round
    }

    /// The master: the member with the lowest id.
    pub fn master(&self) -> Option<Identity> {
        self.members.first().map(|id| Identity { id, incarnation: self.entries[id].incarnation })
    }

    /// Whether this very run of a node is a member.
    pub fn lists(&self, node: Identity) -> bool {
        self.members.contains(node.id) && self.entries[node.id].incarnation == node.incarnation
    }

    /// Overwrites this view with `other`, without a copy on the stack.
    pub fn copy_from(&mut self, other: &Self) {
        ViewRef::of(other).copy_to(self);
    }

    /// The nodes that are members of both views and never left in between.
    pub fn stayed_since(&self, earlier: &Self) -> NodeSet {
        (self.members & earlier.members).filter(|id| self.entries[id] == earlier.entries[id])
    }
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "view {} ({:?}) ", self.number(), self.cause)?;
        let entry = |id| (id, (self.entries[id].incarnation, self.entries[id].joined));
        f.debug_map().entries(self.members.into_iter().map(entry)).finish()
    }
}
