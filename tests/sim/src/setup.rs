//! What a simulated cluster is made of.

use std::ops::RangeInclusive;

use hidra_core::config::Timing;
use hidra_core::uapi::{self, NodeEntry, Up};
use zerocopy::FromZeros;

use crate::{Id, Time, MS, US};

/// A program that registers one step whenever its machine boots.
#[derive(Clone, Copy, Debug)]
pub struct Program {
    /// Where it runs.
    pub node: Id,
    /// Its step.
    pub step: u32,
    /// How long its work takes. Past the deadline it counts as hung.
    pub takes: Time,
    /// Its deadline.
    pub deadline_ms: u32,
    /// `STEP_LEAVE_*`.
    pub flags: u32,
}

impl Program {
    /// A program that meets its deadline.
    pub fn new(node: Id, step: u32, takes: Time) -> Self {
        Self { node, step, takes, deadline_ms: 10_000, flags: 0 }
    }
}

/// A cluster's configuration, and its machines.
#[derive(Clone, Debug)]
pub struct Setup {
    /// The votes of nodes 1, 2 and so on.
    pub votes: Vec<u32>,
    /// The node that decides a tie.
    pub tie_breaker: Id,
    /// The timing.
    pub timing: Timing,
    /// The largest frame.
    pub mtu: u32,
    /// Whether nodes that were never up vote from the start.
    pub bootstrap: bool,
    /// How far each clock's rate may be from true.
    pub drift_ppm: i64,
    /// How long a write to the state file takes.
    pub disk_time: RangeInclusive<Time>,
    /// The registered steps.
    pub programs: Vec<Program>,
}

impl Setup {
    /// So many equal nodes, with good clocks and disks.
    pub fn new(nodes: u32) -> Self {
        Self {
            votes: vec![1; nodes as usize],
            tie_breaker: 1,
            timing: Timing::DEFAULT,
            mtu: 1500,
            bootstrap: true,
            drift_ppm: 0,
            disk_time: 500 * US..=MS,
            programs: Vec::new(),
        }
    }

    /// The nodes.
    pub fn ids(&self) -> RangeInclusive<Id> {
        1..=self.votes.len() as Id
    }

    /// The rule of quorum, written apart from the core's so that it can check that one.
    pub fn is_quorum(&self, nodes: &[Id]) -> bool {
        let twice: u32 = nodes.iter().map(|&id| 2 * self.votes[id as usize - 1]).sum();
        let total = self.votes.iter().sum();
        twice > total || (twice == total && nodes.contains(&self.tie_breaker))
    }

    pub(crate) fn request(&self, node: Id, bootstrap: bool) -> (Up, Vec<NodeEntry>) {
        let mut up = Up {
            node,
            tie_breaker: self.tie_breaker,
            heartbeat_us: (self.timing.heartbeat().0 / US) as u32,
            lease_us: (self.timing.lease().0 / US) as u32,
            mtu: self.mtu,
            flags: if bootstrap { uapi::UP_BOOTSTRAP } else { 0 },
            ..Up::new_zeroed()
        };
        up.name[..3].copy_from_slice(b"sim");
        let entry = |(id, &votes)| NodeEntry { id, votes, ..NodeEntry::new_zeroed() };
        (up, self.ids().zip(&self.votes).map(entry).collect())
    }
}
