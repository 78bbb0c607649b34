//! The settings of a node, and their limits.

use crate::errno::Errno;
use crate::node::NodeId;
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
    /// Two nodes have one id.
    DuplicateId,
    /// No node has a vote.
    NoVotes,
    /// The tie-breaker is not one of the nodes.
    TieBreaker,
    /// The watchdog's timeout is too long, or spans too few leases.
    Watchdog,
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

    /// The allowance for oscillators whose rates differ, by up to 1.5%.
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

/// One node's entry in a charter.
#[derive(Clone, Copy, Debug)]
pub struct NodeConfig {
    /// Its id.
    pub id: NodeId,
    /// Its weight in a quorum.
    pub votes: u8,
    /// Whether it only votes.
    pub witness: bool,
}

/// Checks a node's largest frame, in bytes, without the link's own header.
pub fn check_mtu(mtu: u32) -> Result<u16, ConfigError> {
    (uapi::MIN_MTU..=uapi::MAX_MTU).contains(&mtu).then_some(mtu as u16).ok_or(ConfigError::Mtu)
}
