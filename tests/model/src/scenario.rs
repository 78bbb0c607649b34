//! The bounds. `docs/verification.md` gives the size of each.

use crate::fault::Fault::{self, *};
use crate::history::Landmark::{self, *};

/// A cluster of equal nodes, and the faults that it may suffer.
pub struct Scenario {
    /// What the command line calls it.
    pub name: &'static str,
    pub(crate) nodes: usize,
    pub(crate) start: Start,
    /// One of these happens at the start. An idle cluster repeats itself, so a later one would add
    /// little.
    pub(crate) first: &'static [Fault],
    /// Any of these follow, in any order.
    pub(crate) then: &'static [Fault],
    /// For how long they may.
    pub(crate) heartbeats: u64,
    pub(crate) moments: Moments,
    pub(crate) reaches: &'static [Landmark],
}

#[derive(Clone, Copy)]
pub(crate) enum Start {
    /// The nodes are new, and about to look for their first view.
    Cold,
    /// All nodes serve in one view.
    Formed,
}

/// Before which inputs a fault may come.
#[derive(Clone, Copy)]
pub(crate) enum Moments {
    Timers,
    /// Those too, and the writes and frames that change a view.
    ViewChanges,
    All,
}

/// The bounds of `make test`.
pub const QUICK: &[Scenario] = &[
    Scenario {
        name: "split",
        nodes: 3,
        start: Start::Formed,
        first: &[Partition, Pause],
        then: &[Loss, Healing, Resumption],
        heartbeats: 12,
        moments: Moments::All,
        reaches: &[Exclusion, LeaseWait, Rivals],
    },
    Scenario {
        name: "rivals",
        nodes: 3,
        start: Start::Cold,
        first: &[BrokenLink],
        then: &[Loss, Loss, Delay],
        heartbeats: 5,
        moments: Moments::ViewChanges,
        reaches: &[Rivals],
    },
    Scenario {
        name: "reboots",
        nodes: 3,
        start: Start::Cold,
        first: &[Partition],
        then: &[Reboot, Reboot, Healing],
        heartbeats: 4,
        moments: Moments::ViewChanges,
        reaches: &[Comeback, InterruptedWrite],
    },
];

/// The further bounds of `make model`.
pub const LARGE: &[Scenario] = &[
    Scenario {
        name: "everything",
        nodes: 3,
        start: Start::Formed,
        first: &[Partition],
        then: &[Delay, Reboot, Healing],
        heartbeats: 12,
        moments: Moments::ViewChanges,
        reaches: &[Comeback, InterruptedWrite],
    },
    Scenario {
        name: "return",
        nodes: 3,
        start: Start::Formed,
        first: &[Crash, Goodbye],
        then: &[Restart, Repetition, DiskStall],
        heartbeats: 12,
        moments: Moments::ViewChanges,
        reaches: &[Comeback, Handover, StaleFrame],
    },
    Scenario {
        name: "links",
        nodes: 3,
        start: Start::Formed,
        first: &[OneWayLink],
        then: &[OneWayLink, OneWayLink, Healing],
        heartbeats: 12,
        moments: Moments::Timers,
        reaches: &[Exclusion],
    },
];
