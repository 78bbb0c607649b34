//! A cluster's charter, kept apart from the core's so that it can check that one.

use std::collections::{BTreeMap, BTreeSet};

use hidra_core::config::Timing;
use hidra_core::time::Span;
use hidra_core::uapi::{self, NodeBits, NodeEntry, Reconfigure, Status};
use zerocopy::FromZeros;

use crate::{Id, US};

/// What all nodes must agree on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Charter {
    /// The nodes, and their votes.
    pub votes: BTreeMap<Id, u32>,
    /// The nodes that host nothing.
    pub witnesses: BTreeSet<Id>,
    /// The node that decides a tie.
    pub tie_breaker: Id,
    /// The timing.
    pub timing: Timing,
    /// The watchdogs' timeout, or 0 for no fencing.
    pub watchdog_ms: u32,
}

impl Charter {
    /// The nodes.
    pub fn ids(&self) -> Vec<Id> {
        self.votes.keys().copied().collect()
    }

    /// This charter with the node in it, with so many votes.
    pub fn with(mut self, id: Id, votes: u32) -> Self {
        self.votes.insert(id, votes);
        self
    }

    /// This charter without the node. If that was the tie-breaker, the lowest id takes over.
    pub fn without(mut self, id: Id) -> Self {
        self.votes.remove(&id);
        self.witnesses.remove(&id);
        if self.tie_breaker == id {
            self.tie_breaker = self.votes.keys().next().copied().unwrap_or(id);
        }
        self
    }

    /// The rule of quorum.
    pub fn is_quorum(&self, nodes: &[Id]) -> bool {
        let twice =
            self.votes.iter().filter(|it| nodes.contains(it.0)).map(|it| 2 * it.1).sum::<u32>();
        let total = self.votes.values().sum();
        twice > total || (twice == total && nodes.contains(&self.tie_breaker))
    }

    pub(crate) fn of(status: &Status) -> Self {
        let micros = |count: u32| Span::micros(count.into());
        let votes = |id| (id, status.node_votes[id as usize - 1].into());
        Self {
            votes: ids_in(status.configured).map(votes).collect(),
            witnesses: ids_in(status.witnesses).collect(),
            tie_breaker: status.tie_breaker,
            timing: Timing::new(micros(status.heartbeat_us), micros(status.lease_us)).unwrap(),
            watchdog_ms: status.watchdog_ms,
        }
    }

    pub(crate) fn request(&self) -> (Reconfigure, Vec<NodeEntry>) {
        let entry = |(&id, &votes): (&Id, &u32)| {
            let flags = if self.witnesses.contains(&id) { uapi::NODE_WITNESS } else { 0 };
            NodeEntry { id, votes, flags, ..NodeEntry::new_zeroed() }
        };
        let request = Reconfigure {
            node_count: self.votes.len() as u32,
            tie_breaker: self.tie_breaker,
            heartbeat_us: (self.timing.heartbeat().0 / US) as u32,
            lease_us: (self.timing.lease().0 / US) as u32,
            watchdog_ms: self.watchdog_ms,
            ..Reconfigure::new_zeroed()
        };
        (request, self.votes.iter().map(entry).collect())
    }
}

/// The ids in one of the ABI's sets.
pub fn ids_in(nodes: NodeBits) -> impl Iterator<Item = Id> {
    (1..=uapi::MAX_NODES as Id).filter(move |id| (u128::from(nodes) >> (id - 1)) & 1 == 1)
}
