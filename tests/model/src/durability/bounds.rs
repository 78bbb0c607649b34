//! The bounds of a durable object. `docs/verification.md` gives the size of each.

use self::Landmark::*;
use super::event::Event::{self, *};

/// An object with a replica on each of some nodes, and what may happen to it.
pub struct ObjectBound {
    pub name: &'static str,
    pub nodes: u32,
    pub min_replicas: Option<usize>,
    /// Any of these happen, at any moment.
    pub events: &'static [Event],
    /// Whether they happen only in this order, which leaves room for more of them.
    pub is_ordered: bool,
    /// Whether they can destroy so many disks that no recovery is possible.
    pub may_stay_dormant: bool,
    pub reaches: &'static [Landmark],
}

/// What a bound must reach, to show that its guarantees do not hold merely because nothing happens.
/// All but the last also need a committed write, and an object that is whole again.
pub enum Landmark {
    /// The object is back after a blackout.
    Recovery,
    /// A blank replica has taken the place of another on its node.
    Replacement,
    /// A replica on a further node is enrolled.
    Growth,
    /// A replica has retired and deleted its data.
    Retirement,
    /// A node has left the charter, and its replica is no longer enrolled.
    Removal,
    /// A frozen replica lacks a committed write.
    StaleReader,
}

const USUAL: ObjectBound = ObjectBound {
    name: "",
    nodes: 3,
    min_replicas: None,
    events: &[],
    is_ordered: false,
    may_stay_dormant: false,
    reaches: &[],
};

/// The bounds of `make test`.
pub const QUICK: &[ObjectBound] = &[
    ObjectBound {
        name: "blackout",
        events: &[Write, Crash, Blackout],
        reaches: &[Recovery],
        ..USUAL
    },
    ObjectBound { name: "frozen", events: &[Write, Freeze], reaches: &[StaleReader], ..USUAL },
    ObjectBound {
        name: "frozen-m1",
        min_replicas: Some(1),
        events: &[Write, Freeze],
        reaches: &[StaleReader],
        ..USUAL
    },
    ObjectBound {
        name: "pair",
        nodes: 2,
        events: &[Write, Crash, Blackout, Blackout],
        reaches: &[Recovery],
        ..USUAL
    },
    ObjectBound {
        name: "frozen-pair",
        nodes: 2,
        events: &[Write, Freeze, Freeze],
        reaches: &[StaleReader],
        ..USUAL
    },
    ObjectBound {
        name: "growth",
        nodes: 1,
        events: &[Write, NewNode, Blackout],
        reaches: &[Growth, Recovery],
        ..USUAL
    },
    ObjectBound {
        name: "mirror",
        nodes: 2,
        min_replicas: Some(2),
        events: &[Write, NewDisk, Freeze],
        reaches: &[Replacement],
        ..USUAL
    },
    ObjectBound {
        name: "shrinking",
        min_replicas: Some(3),
        events: &[Write, Retire, NodeLoss],
        reaches: &[Retirement, Removal],
        ..USUAL
    },
    ObjectBound {
        name: "last-replica",
        nodes: 2,
        min_replicas: Some(2),
        events: &[Write, Retire, Retire, NodeLoss],
        may_stay_dormant: true,
        reaches: &[Retirement, Removal],
        ..USUAL
    },
];

/// The further bounds of `make model`.
pub const LARGE: &[ObjectBound] = &[
    // Raft's figure 8: a write, a competing epoch, an epoch that spreads the write, and the competitor again.
    ObjectBound {
        name: "epochs",
        events: &[Write, Blackout, Blackout, Blackout],
        is_ordered: true,
        reaches: &[Recovery],
        ..USUAL
    },
    ObjectBound { name: "crashes", events: &[Crash, Crash, Blackout], reaches: &[], ..USUAL },
    ObjectBound {
        name: "new-disk",
        events: &[Write, NewDisk, Blackout],
        reaches: &[Replacement, Recovery],
        ..USUAL
    },
    ObjectBound {
        name: "retirement",
        events: &[Write, Retire, Blackout],
        reaches: &[Retirement, Recovery],
        ..USUAL
    },
    ObjectBound {
        name: "node-loss",
        events: &[Write, NodeLoss, Blackout],
        reaches: &[Removal, Recovery],
        ..USUAL
    },
    ObjectBound {
        name: "third",
        nodes: 2,
        events: &[Write, NewNode, Blackout],
        reaches: &[Growth, Recovery],
        ..USUAL
    },
    ObjectBound {
        name: "four",
        nodes: 4,
        events: &[Write, Blackout],
        reaches: &[Recovery],
        ..USUAL
    },
    ObjectBound {
        name: "frozen-crash",
        events: &[Write, Freeze, Crash],
        reaches: &[StaleReader],
        ..USUAL
    },
    ObjectBound {
        name: "frozen-third",
        nodes: 2,
        events: &[Write, NewNode, Freeze],
        reaches: &[Growth, StaleReader],
        ..USUAL
    },
    ObjectBound {
        name: "blackout-m1",
        min_replicas: Some(1),
        events: &[Write, Crash, Blackout],
        reaches: &[Recovery],
        ..USUAL
    },
    ObjectBound {
        name: "new-disk-m3",
        min_replicas: Some(3),
        events: &[Write, NewDisk, Blackout],
        reaches: &[Replacement, Recovery],
        ..USUAL
    },
    ObjectBound {
        name: "two-losses",
        min_replicas: Some(2),
        events: &[Write, NewDisk, NodeLoss],
        may_stay_dormant: true,
        reaches: &[Replacement, Removal],
        ..USUAL
    },
    ObjectBound {
        name: "move",
        nodes: 1,
        events: &[Write, NewNode, Retire, Blackout],
        reaches: &[Growth, Retirement, Recovery],
        ..USUAL
    },
];
