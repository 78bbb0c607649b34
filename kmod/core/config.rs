//! What all nodes of a cluster must agree on.

use crate::errno::{name_in, only_flags, Errno};
use crate::host::crc32c;
use crate::node::{NodeId, NodeSet, PerNode};
use crate::time::Span;
use crate::uapi;

/// Why a configuration cannot run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfigError {
    /// The heartbeat is outside its limits.
    Heartbeat,
    /// The lease is too long, or spans too few or too many heartbeats.
    Lease,
    /// The frame size is outside its limits.
    Mtu,
    /// Two nodes have this id.
    DuplicateId(NodeId),
    /// No node has a vote.
    NoVotes,
    /// The tie-breaker is not one of the nodes.
    TieBreaker,
}

impl From<ConfigError> for Errno {
    fn from(_: ConfigError) -> Self {
        Self::Invalid
    }
}

/// How often nodes speak, and how long they trust what they heard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Timing {
    heartbeat: Span,
    lease: Span,
}

impl Timing {
    /// Safe on a busy host.
    pub const DEFAULT: Self = Self { heartbeat: Span::millis(25), lease: Span::millis(250) };
    /// For hosts that never stall for long.
    pub const FAST: Self = Self { heartbeat: Span::millis(8), lease: Span::millis(80) };

    /// The shortest heartbeat.
    pub const MIN_HEARTBEAT: Span = Span::millis(1);
    /// The longest lease.
    pub const MAX_LEASE: Span = Span::millis(60_000);
    /// How many heartbeats a lease may span. A renewal takes two, and some must be spare.
    pub const HEARTBEATS_PER_LEASE: core::ops::RangeInclusive<u64> = 6..=100;

    /// Checks a pair of settings.
    pub fn new(heartbeat: Span, lease: Span) -> Result<Self, ConfigError> {
        if heartbeat < Self::MIN_HEARTBEAT {
            return Err(ConfigError::Heartbeat);
        }
        let heartbeats = lease.over(heartbeat.0).0;
        if lease > Self::MAX_LEASE || !Self::HEARTBEATS_PER_LEASE.contains(&heartbeats) {
            return Err(ConfigError::Lease);
        }
        Ok(Self { heartbeat, lease })
    }

    /// The period of heartbeats and of every repetition.
    pub fn heartbeat(self) -> Span {
        self.heartbeat
    }

    /// The longest that a node may serve without hearing from a quorum.
    pub fn lease(self) -> Span {
        self.lease
    }

    /// The allowance for clocks whose rates differ, by up to 1.5%.
    pub fn drift(self) -> Span {
        self.lease.over(64)
    }

    /// How long after its last renewal a lease has surely ended, on any node's clock.
    pub fn hold(self) -> Span {
        self.lease.plus(self.drift())
    }

    /// How many heartbeats a node may miss. It is two short of the lease, so that the rounds of a
    /// view change overlap the wait for the lease's end.
    pub fn patience(self) -> u16 {
        let heartbeats = self.lease.over(self.heartbeat.0).0;
        u16::try_from(heartbeats.saturating_sub(2)).unwrap_or(u16::MAX)
    }
}

/// One node's line of the configuration.
#[derive(Clone, Copy, Debug)]
pub struct NodeConfig<'a> {
    /// Its id.
    pub id: NodeId,
    /// Its weight in a quorum.
    pub votes: u8,
    /// Its address, which only drivers interpret.
    pub address: &'a [u8],
}

/// A checked configuration.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cluster {
    /// Every configured node.
    pub nodes: NodeSet,
    /// The timing.
    pub timing: Timing,
    /// The largest frame, in bytes, without the link's own header.
    pub mtu: u16,
    /// A digest of the name. Frames with another belong to another cluster.
    pub name_digest: u32,
    /// A digest of everything else. Quorums overlap only if all nodes count alike, so frames with
    /// another are refused.
    pub fingerprint: u32,
    votes: PerNode<u8>,
    tie_breaker: NodeId,
}

impl Cluster {
    /// Checks a configuration. The order of `nodes` does not matter.
    pub fn new<'a>(
        name: &[u8],
        timing: Timing,
        mtu: u32,
        tie_breaker: NodeId,
        nodes: impl IntoIterator<Item = NodeConfig<'a>>,
    ) -> Result<Self, ConfigError> {
        if !(uapi::MIN_MTU..=uapi::MAX_MTU).contains(&mtu) {
            return Err(ConfigError::Mtu);
        }
        let settings = [timing.heartbeat.0, timing.lease.0, mtu.into(), tie_breaker.get().into()];
        let mut cluster = Self {
            nodes: NodeSet::EMPTY,
            timing,
            mtu: mtu as u16,
            name_digest: crc32c(0, name),
            fingerprint: settings.iter().fold(0, |crc, value| crc32c(crc, &value.to_be_bytes())),
            votes: PerNode::default(),
            tie_breaker,
        };
        for node in nodes {
            if cluster.nodes.contains(node.id) {
                return Err(ConfigError::DuplicateId(node.id));
            }
            cluster.nodes.insert(node.id);
            cluster.votes[node.id] = node.votes;
            // Added, not XORed: a CRC is linear, so XOR would miss two nodes swapping their votes.
            let line = crc32c(crc32c(node.id.get(), &[node.votes]), node.address);
            cluster.fingerprint = cluster.fingerprint.wrapping_add(line.wrapping_mul(line | 1));
        }
        if cluster.votes_of(cluster.nodes) == 0 {
            return Err(ConfigError::NoVotes);
        }
        if !cluster.nodes.contains(tie_breaker) {
            return Err(ConfigError::TieBreaker);
        }
        Ok(cluster)
    }

    /// Checks the configuration in an `Up` request.
    pub fn from_request(up: &uapi::Up, entries: &[uapi::NodeEntry]) -> Result<Self, Errno> {
        only_flags(up.flags, uapi::UP_BOOTSTRAP | uapi::UP_PORT_GID)?;
        let valid = entries.iter().filter_map(|entry| {
            let (id, votes) = (NodeId::new(entry.id)?, entry.votes.try_into().ok()?);
            (entry.flags == 0).then_some(NodeConfig { id, votes, address: &entry.address })
        });
        if valid.clone().count() != entries.len() {
            return Err(Errno::Invalid);
        }
        let micros = |count: u32| Span::micros(count.into());
        let timing = Timing::new(micros(up.heartbeat_us), micros(up.lease_us))?;
        let tie_breaker = NodeId::new(up.tie_breaker).ok_or(Errno::Invalid)?;
        Ok(Self::new(name_in(&up.name)?, timing, up.mtu, tie_breaker, valid)?)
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
