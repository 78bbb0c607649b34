//! The charters of the model, and what an operator may change in them.

use hidra_core::charter::Charter;
use hidra_core::config::{NodeConfig, Timing};
use hidra_core::node::{NodeId, NodeSet};
use hidra_core::time::Span;

/// With the lease, the shortest timing that the core takes. It leaves the fewest moments for faults.
pub const HEARTBEAT: Span = Timing::MIN_HEARTBEAT;
pub const LEASE: Span = HEARTBEAT.times(*Timing::HEARTBEATS_PER_LEASE.start());

/// The nodes from 1 to `count`.
pub fn first_nodes(count: usize) -> NodeSet {
    NodeSet((1 << count) - 1)
}

/// Gives each of `nodes` one vote.
pub fn equal(nodes: NodeSet) -> Charter {
    let node_configs = nodes.into_iter().map(|id| NodeConfig { id, votes: 1, witness: false });
    Charter::new(Timing::new(HEARTBEAT, LEASE).unwrap(), 0, nodes.first().unwrap(), node_configs)
        .unwrap()
}

/// The rule of quorum, written apart from the core's so that it can check that one.
pub fn is_quorum(charter: &Charter, members: NodeSet) -> bool {
    let votes = |nodes: NodeSet| nodes.into_iter().map(|id| charter.votes[id]).sum::<u8>();
    let (twice, total) = (2 * votes(members & charter.nodes), votes(charter.nodes));
    twice > total || (twice == total && members.contains(charter.tie_breaker))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CharterChange {
    /// Exactly these nodes, with one vote each.
    Nodes(NodeSet),
    /// This node alone is a quorum, which need not overlap one of the old charter.
    SoleQuorum(NodeId),
    /// A lease of twice the length, or of the first length again.
    Lease,
}

impl CharterChange {
    pub fn applied_to(self, old: &Charter) -> Charter {
        let mut new = old.clone();
        match self {
            Self::Nodes(nodes) => new = Charter { timing: old.timing, ..equal(nodes) },
            Self::SoleQuorum(id) => new.votes[id] = old.votes_of(old.nodes) as u8,
            Self::Lease => {
                let lease = if old.timing.lease() == LEASE { LEASE.times(2) } else { LEASE };
                new.timing = Timing::new(HEARTBEAT, lease).unwrap();
            }
        }
        new
    }
}
