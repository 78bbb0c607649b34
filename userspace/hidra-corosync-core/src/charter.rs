//! Which rings have a quorum.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{NodeId, Nodes};

/// What a daemon needs of its node's status.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Charter {
    /// The votes of each node.
    pub votes: BTreeMap<NodeId, u8>,
    /// The witnesses that are in the view. They run no daemon, and vote with the ring that is in the view too.
    pub witnesses: Nodes,
    /// The node that decides a tie.
    pub tie_breaker: NodeId,
    /// The lease's length.
    pub lease: Duration,
}

impl Charter {
    /// The votes of these nodes together.
    pub fn votes_of(&self, nodes: &Nodes) -> u32 {
        nodes.iter().filter_map(|it| self.votes.get(it)).copied().map(u32::from).sum()
    }

    /// The votes of all.
    pub fn total_votes(&self) -> u32 {
        self.votes.values().copied().map(u32::from).sum()
    }

    pub(crate) fn is_quorum(&self, nodes: &Nodes) -> bool {
        (2 * self.votes_of(nodes), nodes.contains(&self.tie_breaker)) > (self.total_votes(), false)
    }
}
