//! What a simulated cluster is made of.

use std::ops::RangeInclusive;

use hidra_core::config::Timing;
use hidra_core::wire::VERSIONS;

use crate::{Charter, Config, Id, Time, MS, US};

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
    /// `STEP_*`.
    pub flags: u32,
}

impl Program {
    /// A program that meets its deadline.
    pub fn new(node: Id, step: u32, takes: Time) -> Self {
        Self { node, step, takes, deadline_ms: 10_000, flags: 0 }
    }
}

/// A cluster's first configuration, and its machines.
#[derive(Clone, Debug)]
pub struct Setup {
    /// The votes of nodes 1, 2 and so on.
    pub votes: Vec<u32>,
    /// The node that decides a tie.
    pub tie_breaker: Id,
    /// The timing.
    pub timing: Timing,
    /// The nodes that host nothing.
    pub witnesses: Vec<Id>,
    /// The watchdogs' timeout, or 0 for no fencing.
    pub watchdog_ms: u32,
    /// How many more machines there are, for later charters.
    pub spares: u32,
    /// The keys, as in [`Config`].
    pub keys: Vec<u8>,
    /// Whether each machine has two links.
    pub second_link: bool,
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
    /// So many equal nodes, with good clocks and disks, one link and no keys.
    pub fn new(nodes: u32) -> Self {
        Self {
            votes: vec![1; nodes as usize],
            tie_breaker: 1,
            timing: Timing::DEFAULT,
            witnesses: Vec::new(),
            watchdog_ms: 0,
            spares: 0,
            keys: Vec::new(),
            second_link: false,
            mtu: 1500,
            bootstrap: true,
            drift_ppm: 0,
            disk_time: 500 * US..=MS,
            programs: Vec::new(),
        }
    }

    /// The same with a key.
    pub fn keyed(nodes: u32) -> Self {
        Self { keys: vec![1], ..Self::new(nodes) }
    }

    /// The first charter's nodes.
    pub fn ids(&self) -> RangeInclusive<Id> {
        1..=self.votes.len() as Id
    }

    /// Those and the spares.
    pub fn machines(&self) -> RangeInclusive<Id> {
        1..=self.votes.len() as Id + self.spares
    }

    /// The first charter.
    pub fn charter(&self) -> Charter {
        Charter {
            votes: self.ids().zip(self.votes.iter().copied()).collect(),
            witnesses: self.witnesses.iter().copied().collect(),
            tie_breaker: self.tie_breaker,
            timing: self.timing,
            watchdog_ms: self.watchdog_ms,
        }
    }

    pub(crate) fn config(&self, id: Id) -> Config {
        Config {
            name: "sim",
            charter: self.charter(),
            keys: self.keys.clone(),
            versions: VERSIONS,
            mtu: self.mtu,
            bootstrap: self.bootstrap && self.ids().contains(&id),
        }
    }
}
