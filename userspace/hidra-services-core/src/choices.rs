//! What operators have asked for. Every node stores all of it, and of two choices about one thing the
//! later one wins.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{NodeId, Nodes, Stamp};

/// A count that is above all that its maker knew of, and the maker's node to break a tie.
pub type Version = (u64, NodeId);

/// What is to become of a service.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// It runs wherever it can.
    #[default]
    Started,
    /// It runs nowhere.
    Stopped,
    /// It is neither started, stopped, checked nor moved.
    Unmanaged,
}

/// One request of an operator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Choice {
    /// A service's mode.
    Mode(String, Mode),
    /// The node on which a service runs whenever it can, or none.
    Move(String, Option<NodeId>),
    /// Whether a node is to be empty.
    Drain(NodeId, bool),
    /// All nodes read their files again.
    Reload,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Versioned<T> {
    version: Version,
    value: T,
}

/// The latest choice about each thing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choices {
    modes: BTreeMap<String, Versioned<Mode>>,
    moves: BTreeMap<String, Versioned<Option<NodeId>>>,
    drains: BTreeMap<NodeId, Versioned<bool>>,
    reload: Version,
}

impl Choices {
    /// A service's mode.
    pub fn mode(&self, service: &str) -> Mode {
        self.modes.get(service).map_or(Mode::Started, |it| it.value)
    }

    /// The node that a service has been moved to.
    pub fn moved_to(&self, service: &str) -> Option<NodeId> {
        self.moves.get(service)?.value
    }

    /// The nodes that are to be empty.
    pub fn drained(&self) -> Nodes {
        self.drains.iter().filter(|it| it.1.value).map(|it| *it.0).collect()
    }

    /// That of the last request to read the files again.
    pub fn reload(&self) -> Version {
        self.reload
    }

    /// It changes with each choice about a service.
    pub(crate) fn versions_of(&self, service: &str) -> [Option<Version>; 2] {
        [self.modes.get(service).map(|it| it.version), self.moves.get(service).map(|it| it.version)]
    }

    /// A choice that is later than all of these. A stamp also puts it after those of earlier views that
    /// never reached enough nodes.
    pub(crate) fn next(&self, choice: Choice, node: NodeId, seen: Stamp) -> Self {
        let latest =
            [latest(&self.modes), latest(&self.moves), latest(&self.drains), self.reload.0];
        let (version, mut next) =
            ((latest.into_iter().fold(seen, u64::max) + 1, node), Self::default());
        match choice {
            Choice::Mode(service, value) => {
                _ = next.modes.insert(service, Versioned { version, value })
            }
            Choice::Move(service, value) => {
                _ = next.moves.insert(service, Versioned { version, value })
            }
            Choice::Drain(node, value) => {
                _ = next.drains.insert(node, Versioned { version, value })
            }
            Choice::Reload => next.reload = version,
        }
        next
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        merge(&mut self.modes, &other.modes);
        merge(&mut self.moves, &other.moves);
        merge(&mut self.drains, &other.drains);
        self.reload = self.reload.max(other.reload);
    }

    /// Whether it has each of those, or a later one.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        let mut merged = self.clone();
        merged.merge(other);
        merged == *self
    }
}

fn latest<K, T>(choices: &BTreeMap<K, Versioned<T>>) -> u64 {
    choices.values().map(|it| it.version.0).max().unwrap_or(0)
}

fn merge<K: Ord + Clone, T: Copy>(
    ours: &mut BTreeMap<K, Versioned<T>>,
    theirs: &BTreeMap<K, Versioned<T>>,
) {
    for (key, choice) in theirs {
        if ours.get(key).is_none_or(|it| it.version < choice.version) {
            ours.insert(key.clone(), *choice);
        }
    }
}
