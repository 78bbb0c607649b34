//! What a manager needs of its node's status.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{NodeId, Nodes};

/// A view in which this node holds a lease. It must be read after the changes of groups that have
/// been handed over, so that it is no older than any of them.
#[derive(Clone, Debug, Default)]
pub struct View {
    /// Its number.
    pub number: u32,
    /// Its members, each with the view since which it has been one.
    pub members: BTreeMap<NodeId, u32>,
    /// The charter's nodes, and their votes.
    pub votes: BTreeMap<NodeId, u8>,
    /// Those that run nothing.
    pub witnesses: Nodes,
    /// The node that decides a tie.
    pub tie_breaker: NodeId,
    /// The lease's length.
    pub lease: Duration,
    /// Whether all steps are done.
    pub is_open: bool,
    /// Whether the charter demands watchdogs.
    pub has_watchdogs: bool,
    /// How long the nodes that dropped out may still run before those reset them.
    pub fencing_left: Duration,
}

impl View {
    /// The nodes that can run services.
    pub fn hosts(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.votes.keys().copied().filter(|it| !self.witnesses.contains(it))
    }

    pub(crate) fn has(&self, node: NodeId) -> bool {
        self.members.contains_key(&node)
    }

    /// Any two sets that are enough share a node, unless the quorum of one rests on a witness.
    pub(crate) fn is_enough(&self, nodes: &Nodes) -> bool {
        let votes = |is_in| -> u32 {
            let counted = self.votes.iter().filter(|(node, _)| nodes.contains(node) == is_in);
            counted.map(|(_, &votes)| u32::from(votes)).sum()
        };
        let is_quorum = (votes(true), nodes.contains(&self.tie_breaker)) > (votes(false), false);
        is_quorum || self.hosts().all(|it| nodes.contains(&it) || !self.has(it))
    }
}
