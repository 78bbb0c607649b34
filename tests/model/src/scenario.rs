//! The bounds. `docs/verification.md` gives the size of each.

use crate::fault::Fault::{self, *};
use crate::history::Goal::{self, *};

/// A cluster of equal nodes, and the faults that it may suffer.
pub struct Scenario {
    /// What the command line calls it.
    pub name: &'static str,
    pub(crate) nodes: usize,
    /// Further nodes, which are up but not in the charter.
    pub(crate) newcomers: usize,
    pub(crate) start: Start,
    /// One of these happens at the start. An idle cluster repeats itself, so a later one would add
    /// little.
    pub(crate) first: &'static [Fault],
    /// Any of these follow, in any order.
    pub(crate) then: &'static [Fault],
    /// For how long they may.
    pub(crate) heartbeats: u64,
    pub(crate) moments: Moments,
    pub(crate) reaches: &'static [Goal],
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

const USUAL: Scenario = Scenario {
    name: "",
    nodes: 3,
    newcomers: 0,
    start: Start::Formed,
    first: &[],
    then: &[],
    heartbeats: 0,
    moments: Moments::ViewChanges,
    reaches: &[],
};

/// The bounds of `make test`. Each mutant of `scripts/model-mutants` fails in one of them.
pub const QUICK: &[Scenario] = &[
    Scenario {
        name: "split",
        first: &[Partition, Pause],
        then: &[Loss, Healing, Resumption],
        heartbeats: 12,
        moments: Moments::All,
        reaches: &[Exclusion, LeaseWait, Rivals],
        ..USUAL
    },
    Scenario {
        name: "rivals",
        start: Start::Cold,
        first: &[BrokenLink],
        then: &[Loss, Loss, Delay],
        heartbeats: 5,
        reaches: &[Rivals, StaleFrame],
        ..USUAL
    },
    Scenario {
        name: "reboots",
        start: Start::Cold,
        first: &[Partition],
        then: &[Reboot, Reboot, Healing],
        heartbeats: 4,
        reaches: &[Rejoin, InterruptedWrite],
        ..USUAL
    },
    Scenario {
        name: "charter",
        first: &[Removal, Reweighting],
        then: &[Partition, Reboot],
        heartbeats: 8,
        reaches: &[NewCharter, RemovedNodeDown, InterruptedWrite],
        ..USUAL
    },
];

/// The further bounds of `make model`.
pub const LARGE: &[Scenario] = &[
    Scenario {
        name: "mixed",
        first: &[Partition],
        then: &[Loss, Delay, Crash, Restart, Healing],
        heartbeats: 7,
        reaches: &[Exclusion, Rejoin, InterruptedWrite],
        ..USUAL
    },
    Scenario {
        name: "return",
        first: &[Crash, Goodbye],
        then: &[Restart, Repetition, DiskStall],
        heartbeats: 12,
        reaches: &[Rejoin, Handover, StaleFrame],
        ..USUAL
    },
    Scenario {
        name: "slow-disk",
        nodes: 4,
        first: &[Goodbye],
        then: &[DiskStall, Restart, Partition],
        heartbeats: 14,
        moments: Moments::ViewChanges,
        reaches: &[Extension, Rejoin],
        ..USUAL
    },
    Scenario {
        name: "leases",
        first: &[Pause],
        then: &[Delay, Resumption],
        heartbeats: 8,
        moments: Moments::All,
        reaches: &[LeaseWait, StaleFrame],
        ..USUAL
    },
    Scenario {
        name: "one-way",
        first: &[OneWayLink],
        then: &[OneWayLink, OneWayLink, Healing],
        heartbeats: 12,
        moments: Moments::Timers,
        reaches: &[Exclusion, Rivals],
        ..USUAL
    },
    Scenario {
        name: "halves",
        nodes: 4,
        first: &[Partition],
        then: &[Partition, Healing],
        heartbeats: 12,
        reaches: &[Exclusion, Rivals],
        ..USUAL
    },
    Scenario {
        name: "five",
        nodes: 5,
        first: &[Crash],
        then: &[BrokenLink, Loss],
        heartbeats: 8,
        reaches: &[Exclusion, Rivals],
        ..USUAL
    },
    Scenario {
        name: "two-charters",
        first: &[Reweighting],
        then: &[Reweighting, Partition, Healing],
        heartbeats: 6,
        reaches: &[NewCharter, RivalCharters],
        ..USUAL
    },
    Scenario {
        name: "newcomers",
        newcomers: 2,
        first: &[Enlargement],
        then: &[Partition, Crash],
        heartbeats: 6,
        reaches: &[NewCharter, InterruptedWrite],
        ..USUAL
    },
    Scenario {
        name: "retiming",
        first: &[Retiming],
        then: &[Retiming, Pause, Reboot],
        heartbeats: 10,
        reaches: &[NewCharter, Rejoin],
        ..USUAL
    },
];
