//! What all nodes of a cluster must agree on. Quorums overlap only if all nodes count alike.

use crate::config::{ConfigError, NodeConfig, Timing};
use crate::errno::Errno;
use crate::host::hmac_sha256;
use crate::node::{NodeId, NodeSet, PerNode};
use crate::time::Span;
use crate::uapi;
use crate::wire::{Writer, CHARTER_BYTES};

/// A cluster's nodes, votes and timing, checked.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Charter {
    /// Every node.
    pub nodes: NodeSet,
    /// Those that only vote.
    pub witnesses: NodeSet,
    /// Their weights. Those of other nodes are zero.
    pub votes: PerNode<u8>,
    /// The node that decides a tie of votes.
    pub tie_breaker: NodeId,
    /// The timing.
    pub timing: Timing,
    /// The longest timeout that a node's watchdog may have, or 0 if nodes need none.
    pub watchdog_ms: u32,
}

impl Charter {
    /// A watchdog must outlast a view change, during which no lease is renewed.
    pub const LEASES_PER_WATCHDOG: u64 = 4;

    /// Checks a charter. The order of `nodes` does not matter.
    pub fn new(
        timing: Timing,
        watchdog_ms: u32,
        tie_breaker: NodeId,
        nodes: impl IntoIterator<Item = NodeConfig>,
    ) -> Result<Self, ConfigError> {
        let (none, votes) = (NodeSet::EMPTY, PerNode::default());
        let mut charter =
            Self { nodes: none, witnesses: none, votes, tie_breaker, timing, watchdog_ms };
        for NodeConfig { id, votes, witness } in nodes {
            if charter.nodes.contains(id) {
                return Err(ConfigError::DuplicateId);
            }
            charter.nodes.insert(id);
            charter.votes[id] = votes;
            if witness {
                charter.witnesses.insert(id);
            }
        }
        if charter.votes_of(charter.nodes) == 0 {
            Err(ConfigError::NoVotes)
        } else if !charter.nodes.contains(tie_breaker) {
            Err(ConfigError::TieBreaker)
        } else if watchdog_ms > uapi::MAX_WATCHDOG_MS || charter.is_too_short(watchdog_ms) {
            Err(ConfigError::Watchdog)
        } else {
            Ok(charter)
        }
    }

    /// Checks the charter in a `Reconfigure` request.
    pub fn from_request(
        request: &uapi::Reconfigure,
        entries: &[uapi::NodeEntry],
    ) -> Result<Self, Errno> {
        let valid = entries.iter().filter_map(|entry| {
            let (id, votes) = (NodeId::new(entry.id)?, entry.votes.try_into().ok()?);
            let witness = entry.flags == uapi::NODE_WITNESS;
            (witness || entry.flags == 0).then_some(NodeConfig { id, votes, witness })
        });
        if valid.clone().count() != entries.len() {
            return Err(Errno::Invalid);
        }
        let micros = |count: u32| Span::micros(count.into());
        let timing = Timing::new(micros(request.heartbeat_us), micros(request.lease_us))?;
        let tie_breaker = NodeId::new(request.tie_breaker).ok_or(Errno::Invalid)?;
        Ok(Self::new(timing, request.watchdog_ms, tie_breaker, valid)?)
    }

    /// Checks the charter in an `Up` request.
    pub fn from_up(up: &uapi::Up, entries: &[uapi::NodeEntry]) -> Result<Self, Errno> {
        let uapi::Up { tie_breaker, heartbeat_us, lease_us, watchdog_ms, .. } = *up;
        let rest = zerocopy::FromZeros::new_zeroed();
        let request =
            uapi::Reconfigure { tie_breaker, heartbeat_us, lease_us, watchdog_ms, ..rest };
        Self::from_request(&request, entries)
    }

    /// This charter with only `survivors`. If none of them has a vote, each gets one.
    pub fn restricted_to(&self, survivors: NodeSet) -> Option<Self> {
        let least = u8::from(self.votes_of(survivors) == 0);
        let node_config =
            |id| NodeConfig { votes: self.votes[id].max(least), ..self.node_config(id) };
        let kept = Some(self.tie_breaker).filter(|&id| survivors.contains(id));
        let (tie_breaker, node_configs) =
            (kept.or(survivors.first())?, survivors.into_iter().map(node_config));
        let charter = Self::new(self.timing, self.watchdog_ms, tie_breaker, node_configs).ok();
        charter.filter(|_| self.nodes.covers(survivors))
    }

    /// Whether this charter takes back any of what changed from `old` to `new`.
    pub fn undoes(&self, old: &Self, new: &Self) -> bool {
        fn back<T: PartialEq>([old, new, next]: [T; 3]) -> bool {
            old != new && next == old
        }
        let all = [old, new, self];
        let node_config =
            |it: &Self, id| (it.nodes.contains(id), it.votes[id], it.witnesses.contains(id));
        (old.nodes | new.nodes).into_iter().any(|id| back(all.map(|it| node_config(it, id))))
            || back(all.map(|it| it.tie_breaker))
            || back(all.map(|it| it.timing.heartbeat()))
            || back(all.map(|it| it.timing.lease()))
            || back(all.map(|it| it.watchdog_ms))
    }

    /// What the charter says of one of its nodes.
    pub fn node_config(&self, id: NodeId) -> NodeConfig {
        NodeConfig { id, votes: self.votes[id], witness: self.witnesses.contains(id) }
    }

    /// The longest timeout that a node's watchdog may have, or zero.
    pub fn watchdog(&self) -> Span {
        Span::millis(self.watchdog_ms.into())
    }

    /// Whether `id` may run with a watchdog of this timeout, where 0 is none.
    pub fn allows_watchdog(&self, id: NodeId, watchdog_ms: u32) -> bool {
        let is_exempt = self.watchdog_ms == 0 || self.witnesses.contains(id);
        let is_short_enough = is_exempt || (1..=self.watchdog_ms).contains(&watchdog_ms);
        (is_short_enough && !self.is_too_short(watchdog_ms)) || !self.nodes.contains(id)
    }

    fn is_too_short(&self, watchdog_ms: u32) -> bool {
        let shortest = self.timing.lease().times(Self::LEASES_PER_WATCHDOG);
        watchdog_ms != 0 && Span::millis(watchdog_ms.into()) < shortest
    }

    /// The digest of its wire form, and of `generation`.
    pub(crate) fn digest(&self, generation: u32) -> u64 {
        let mut bytes = [0; CHARTER_BYTES];
        Writer::new(&mut bytes).put(self);
        let hash = hmac_sha256(&[0; 32], &[&generation.to_be_bytes(), &bytes]);
        hash.first_chunk().map_or(0, |first| u64::from_be_bytes(*first))
    }

    /// The votes that `nodes` hold together.
    pub fn votes_of(&self, nodes: NodeSet) -> u32 {
        nodes.into_iter().map(|id| u32::from(self.votes[id])).fold(0, u32::saturating_add)
    }

    /// Whether `nodes` hold more than half the votes, or exactly half and the tie-breaker.
    /// Any two such sets share a node.
    pub fn is_quorum(&self, nodes: NodeSet) -> bool {
        let (ours, theirs) = (self.votes_of(nodes), self.votes_of(self.nodes.minus(nodes)));
        ours > theirs || (ours == theirs && nodes.contains(self.tie_breaker))
    }
}

/// A charter, with its place among the cluster's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Revision {
    /// The view in which it was proposed, or 0 for the first. Views under it have higher numbers.
    pub generation: u32,
    /// The charter.
    pub charter: Charter,
    digest: u64,
}

impl Revision {
    /// Numbers a charter.
    pub fn new(generation: u32, charter: Charter) -> Self {
        Self { generation, digest: charter.digest(generation), charter }
    }

    /// What tells it from any other.
    pub fn digest(&self) -> u64 {
        self.digest
    }
}

/// The charter in force, and the one that is to follow it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CharterState {
    /// The newest that a committed view is known to have had.
    pub current: Revision,
    /// It comes into force when a view commits with a quorum of both.
    pub pending: Option<Revision>,
    /// Whether the node has accepted a view under that one, which may have committed.
    pub bound: bool,
}

/// What every message says of its sender's charters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CharterTag {
    /// The digest of the target. Nodes with different targets take no part in each other's views.
    pub digest: u64,
    /// Whether the target is in force.
    pub settled: bool,
}

impl CharterState {
    /// `charter` in force, with nothing pending.
    pub fn settled(generation: u32, charter: Charter) -> Self {
        Self { current: Revision::new(generation, charter), pending: None, bound: false }
    }

    /// The charter in force.
    pub fn charter(&self) -> &Charter {
        &self.current.charter
    }

    /// The timing in force.
    pub fn timing(&self) -> Timing {
        self.charter().timing
    }

    /// What will be in force once the next view commits.
    pub fn target(&self) -> &Revision {
        self.pending.as_ref().unwrap_or(&self.current)
    }

    /// What messages say of these charters.
    pub fn charter_tag(&self) -> CharterTag {
        CharterTag { digest: self.target().digest, settled: self.pending.is_none() }
    }

    /// The nodes of either charter.
    pub fn nodes(&self) -> NodeSet {
        self.charter().nodes | self.target().charter.nodes
    }

    /// The longer hold of the two.
    pub fn hold(&self) -> Span {
        self.timing().hold().max(self.target().charter.timing.hold())
    }

    /// Whether `nodes` are a quorum of both.
    pub fn is_quorum(&self, nodes: NodeSet) -> bool {
        self.charter().is_quorum(nodes)
            && self.pending.as_ref().is_none_or(|next| next.charter.is_quorum(nodes))
    }

    /// Whether `nodes` are a quorum of either.
    pub fn is_any_quorum(&self, nodes: NodeSet) -> bool {
        self.charter().is_quorum(nodes) || self.target().charter.is_quorum(nodes)
    }

    /// Puts the pending charter in force, and says whether there was one.
    pub fn settle(&mut self) -> bool {
        self.bound = false;
        self.pending.take().map(|next| self.current = next).is_some()
    }
}
